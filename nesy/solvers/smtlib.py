"""A theory as SMT-LIB2 in linear arithmetic. z3 reads the very text that is exported."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from nesy.language.printing import value_text
from nesy.logic.cells import missing_codes
from nesy.logic.dates import SPANS
from nesy.logic.formula import (
    NEGATIONS,
    ClassShare,
    Comparison,
    Count,
    FloatScore,
    Formula,
    Literal,
    Score,
)
from nesy.logic.numerals import LARGEST
from nesy.logic.theory import Theory, selection
from nesy.logic.vocabulary import Concept, Value, World, another, exact, tidy

Assignment = Mapping[str, Any]
"""The value of each constant that matters. Any other may be false, or 0."""
_LARGEST = exact(LARGEST)
_COUNTED = {"date": "days from 1970", "datetime": "seconds from 1970", "time": "seconds"}


@dataclass(frozen=True)
class _Cell:
    """A concept or an output. `equals` is false, and `number` means nothing, unless `present`."""

    present: str
    equals: Callable[[Any], str]
    number: Callable[[], str]
    read: Callable[[Assignment], Value | None]
    count: str = ""
    """The integer constant of a date or a time."""


class Encoding:
    """Writes `lines` for what the formulas given to `term` need, and no more.

    If `switched`, a rule fires when its body holds only while its switch is on, so that a proof
    shows which it needs.
    """

    def __init__(self, theory: Theory, *, switched: bool = True) -> None:
        self._switched, self.logic = switched, "QF_LRA"
        self.lines: list[str] = []
        self.switches: dict[str, list[int]] = {}
        self.numbers: list[str] = []
        self._theory, self._names = theory, theory.vocabulary + theory.choices + theory.outputs
        self._cells: dict[str, _Cell] = {}
        self._terms: dict[int, tuple[str, Formula]] = {}  # The node is kept so that its id lasts.
        self._firing: dict[int, tuple[str, str]] = {}

    def term(self, root: Formula) -> str:
        terms, stack = self._terms, [root]
        while stack:
            node = stack[-1]
            if id(node) in terms:
                stack.pop()
            elif waiting := [arg for arg in node.args if id(arg) not in terms]:
                stack += waiting
            else:
                text = self._node(node, [terms[id(arg)][0] for arg in node.args])
                sort = "Real" if node.op == "score" else "Bool"
                terms[id(node)] = self._defined(text, sort) if node.args else text, node
        return terms[id(root)][0]

    def flag(self, sort: str = "Bool", note: str = "") -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"(declare-const {name} {sort})" + (f" ; {note}" if note else ""))
        return name

    def guarded(self, text: str, note: str = "") -> str:
        """A switch that makes the term hold."""
        switch = self.flag(note=note)
        self.lines.append(f"(assert (=> {switch} {text}))")
        return switch

    def standing_for(self, formula: Formula) -> Literal:
        """A switch for the formula, as a formula that `term` knows."""
        switch = Literal(self.guarded(self.term(formula)), "=", True)
        self._terms[id(switch)] = switch.concept, switch
        return switch

    def world(self, model: Assignment) -> World:
        """A concept that no formula has read takes its first value, or 0."""
        return {
            c.name: self._cells[c.name].read(model) if c.name in self._cells else (*c.values, 0)[0]
            for c in self._theory.vocabulary
        }

    def _defined(self, text: str, sort: str = "Bool") -> str:
        name = f"f{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () {sort} {text})")
        return name

    def _cell(self, name: str) -> _Cell:
        if name not in self._cells:
            concept = self._names[name]
            kind = self._open if concept.open else self._closed
            self._cells[name] = (self._output if name in self._theory.outputs else kind)(concept)
        return self._cells[name]

    def _closed(self, concept: Concept) -> _Cell:
        """The order encoding: a flag says that the value comes later, so just one case holds."""
        name = value_text(concept.name)
        past = [self.flag(note=f"{name} is past {value_text(v)}") for v in concept.values[:-1]]
        self.lines += [f"(assert (=> {later} {earlier}))" for earlier, later in pairwise(past)]
        steps = pairwise([None, *past, None])
        cases = [_all([*filter(None, [this, more and f"(not {more})"])]) for this, more in steps]
        return _listed(
            concept, cases, "true", lambda m: concept.values[sum(m.get(x, 0) for x in past)]
        )

    def _open(self, concept: Concept) -> _Cell:
        name = value_text(concept.name)
        present = self.flag(note=f"{name} is present")
        if concept.is_boolean:
            true = self.flag(note=name)
            cases = [f"(and {present} (not {true}))", f"(and {present} {true})"]
            return _listed(
                concept, cases, present, lambda m: m.get(true, False) if m.get(present) else None
            )
        if concept.values:
            return self._categories(concept, present)
        if concept.unit in SPANS:
            constant = self.flag("Int", f"{name}, as a count of {_COUNTED[concept.unit]}")
            number, self.logic = f"(to_real {constant})", "QF_LIRA"
            first, last = map(_integer, SPANS[concept.unit])
            self.lines.append(f"(assert (<= {first} {constant} {last}))")
        else:
            self.numbers.append(constant := self.flag("Real", name))
            number = constant
        for code in missing_codes(concept):  # No cell is read as one of these.
            self.lines.append(f"(assert (not (= {number} {_real(exact(code))})))")

        def equals(value: Any) -> str:
            return f"(and {present} (= {number} {_real(exact(value))}))"

        def read(model: Assignment) -> Value | None:
            found = max(-_LARGEST, min(model.get(constant, Fraction(0)), _LARGEST))
            return tidy(float(found)) if model.get(present) else None

        return _Cell(present, equals, lambda: number, read, constant if constant != number else "")

    def _categories(self, concept: Concept, present: str) -> _Cell:
        """A lazy at-most-one ladder. A value gets its flag when named, and none need be true."""
        flags: dict[Value, str] = {}
        room = present

        def equals(value: Any) -> str:
            nonlocal room
            if value not in flags:
                note = f"{value_text(concept.name)} = {value_text(value)}"
                flags[value], rest = self.flag(note=note), self.flag()
                self.lines.append(f"(assert (=> {flags[value]} (and {room} (not {rest}))))")
                self.lines.append(f"(assert (=> {rest} {room}))")
                room = rest
            return flags[value]

        def read(model: Assignment) -> Value | None:
            if not model.get(present):
                return None
            named = [value for value, flag in flags.items() if model.get(flag)]
            unnamed = [value for value in concept.values if value not in flags]
            return [*named, *unnamed, another([*flags, *concept.missing])][0]

        return _Cell(present, equals, str, read)

    def _output(self, output: Concept) -> _Cell:
        theory, earlier = self._theory, "false"
        ways: list[list[str]] = [[] for _ in output.values]
        own = [(n, rule) for n, rule in enumerate(theory.rules) if rule.output == output.name]
        for place, (number, rule) in enumerate(own):
            fires = self._fires(number, rule.body)
            if theory.relation == "selected":
                turn = self._cell(selection(output.name)).equals(place)
            else:
                # z3 would flatten a chain of definitions, at a cost of the rules' number squared.
                turn, so_far = f"(not {earlier})", self.flag()
                self.lines.append(f"(assert (= {so_far} (or {earlier} {fires})))")
                earlier = so_far
            ways[output.position(rule.value)].append(f"(and {turn} {fires})")
        cases = [self._defined(_any(some)) for some in ways]
        return _listed(output, cases, self._defined(_any(cases)), lambda _: None)

    def _fires(self, number: int, body: Formula) -> str:
        if not self._switched:
            return self.term(body)
        if id(body) not in self._firing:
            holds, fires = self.term(body), self.flag(note=f"rule {number + 1} holds")
            self._firing[id(body)] = fires, self.guarded(f"(= {fires} {holds})")
        fires, switch = self._firing[id(body)]
        self.switches.setdefault(switch, []).append(number)
        return fires

    def _node(self, node: Formula, args: list[str]) -> str:
        if isinstance(node, Literal):
            return f"(not {self._test(node)})" if node.negated else self._test(node)
        if isinstance(node, Comparison):
            coefficients, constant = node.difference()
            cells = [(self._cell(name), factor) for name, factor in coefficients.items()]
            if cells and all(cell.count for cell, _ in cells):
                test = _compared_counts(cells, node.op, -constant)
                return _all([*(cell.present for cell, _ in cells), test])
            total = _sum([_real(constant), *(f"(* {_real(k)} {c.number()})" for c, k in cells)])
            return _all([*(cell.present for cell, _ in cells), f"({node.op} {total} 0.0)"])
        if isinstance(node, Count):
            return self._count(node, args)
        if isinstance(node, Score):
            pairs = zip(args, node.weights, strict=True)
            return _sum([_real(node.constant), *(f"(ite {x} {_real(w)} 0.0)" for x, w in pairs)])
        if isinstance(node, FloatScore):
            return self._rounded_sum(node, args)
        if isinstance(node, ClassShare):
            return self.flag("Real", "a softmax, which is not linear, and so is left free")
        match node.op:
            case "highest":
                return _all([f"(>= {args[0]} {other})" for other in args[1:]])
            case "and":
                return _all(args)
            case "or":
                return _any(args)
            case "xor":
                return reduce(lambda a, b: self._defined(f"(xor {a} {b})"), args, "false")
        return f"({ {'->': '=>', '<->': '='}.get(node.op, node.op) } {' '.join(args)})"

    def _rounded_sum(self, score: FloatScore, args: list[str]) -> str:
        """The exact sum, plus any error that rounding could make. A world found may so be false."""
        constant, *weights = (
            Fraction(x) / score.floats.divisor for x in (score.constant, *score.weights)
        )
        if not args and not score.floats.softmax:
            return _real(Fraction(score.floats.total(score.constant, ())))
        size = abs(score.constant) + sum(map(abs, score.weights))
        error, most = self.flag("Real", "rounding"), Fraction(score.floats.error(len(args), size))
        self.lines.append(f"(assert (<= {_real(-most)} {error} {_real(most)}))")
        terms = (f"(ite {x} {_real(weight)} 0.0)" for x, weight in zip(args, weights, strict=True))
        return _sum([_real(constant), error, *terms])

    def _count(self, node: Count, args: list[str]) -> str:
        """A sequential counter, which suits a solver better than a sum unless it is very large."""
        if node.bound > len(args):
            return "true" if node.op == "<=" else "false"
        if len(args) * node.bound > 100_000:
            return f"({node.op} {_sum([f'(ite {x} 1.0 0.0)' for x in args])} {_real(node.bound)})"
        least = ["true", *["false"] * (node.bound + 1)]
        for arg in args:
            steps = (f"(or {has} (and {fewer} {arg}))" for fewer, has in pairwise(least))
            least = ["true", *map(self._defined, steps)]
        enough, not_more = least[node.bound], f"(not {least[node.bound + 1]})"
        return {">=": enough, "<=": not_more, "=": f"(and {enough} {not_more})"}[node.op]

    def _test(self, literal: Literal) -> str:
        """The literal's test, before any negation."""
        cell, concept = self._cell(literal.concept), self._names[literal.concept]
        op = NEGATIONS.get(literal.op, literal.op)
        if op == "decided":
            return cell.present
        values = literal.constants
        if concept.open and not concept.values and LARGEST in map(abs, values):
            # Nothing lies beyond an infinity, nor between it and the next float64.
            x, finite = cell.number(), exact(math.nextafter(LARGEST, 0))
            ends = (f"(= {x} {_real(end)})" for end in (-_LARGEST, _LARGEST))
            self.lines.append(
                f"(assert (or (<= {_real(-finite)} {x} {_real(finite)}) {' '.join(ends)}))"
            )
        if op in ("=", "in"):
            return _any([*map(cell.equals, values)])
        if concept.open:
            return f"(and {cell.present} ({op} {cell.number()} {_real(exact(literal.value))}))"
        return _any([cell.equals(value) for value in concept.values if literal.holds(value)])


def is_flag(name: str) -> bool:
    """Whether a constant was declared, and not defined."""
    return name[0] == "v"


def _listed(
    concept: Concept, cases: list[str], present: str, read: Callable[[Assignment], Value | None]
) -> _Cell:
    pairs: list[tuple[Any, str]] = list(zip(concept.values, cases, strict=True))
    return _Cell(
        present,
        lambda value: cases[concept.position(value)],
        lambda: _sum([f"(ite {case} {_real(exact(value))} 0.0)" for value, case in pairs]),
        read,
    )


def _compared_counts(cells: Sequence[tuple[_Cell, int]], op: str, bound: Fraction) -> str:
    """In integers. Over reals, z3 would branch for ever to find that no day lies between two."""
    if op == "=" and bound % 1:
        return "false"
    whole = math.ceil(bound) if op in ("<", ">=") else math.floor(bound)
    total = _sum([f"(* {_integer(factor)} {cell.count})" for cell, factor in cells])
    return f"({op} {total} {_integer(whole)})"


def _integer(number: int) -> str:
    return f"(- {-number})" if number < 0 else str(number)


def _joined(op: str, unit: str, args: Sequence[str]) -> str:
    return f"({op} {' '.join(args)})" if len(args) > 1 else args[0] if args else unit


_all = partial(_joined, "and", "true")
_any = partial(_joined, "or", "false")
_sum = partial(_joined, "+", "0.0")


def _real(number: Fraction | int) -> str:
    size = f"{abs(number.numerator)}.0"
    text = size if number.denominator == 1 else f"(/ {size} {number.denominator}.0)"
    return f"(- {text})" if number < 0 else text
