"""A theory in z3, which nothing else imports."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import z3

from nesy.errors import LimitError
from nesy.logic.formula import NEGATIONS, ORDERS, Comparison, Count, Formula, Literal, Score, fold
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, Value, World, exact


@dataclass(frozen=True)
class _Cell:
    """A concept or an output. `equals` is false, and `number` means nothing, unless `present`."""

    present: Any
    equals: Callable[[Any], Any]
    number: Callable[[], Any]
    read: Callable[[Any], Value | None]


class Solver:
    """Asks for worlds of a theory's concepts and choices in which `assumptions` hold."""

    def __init__(self, theory: Theory, assumptions: Sequence[Formula]) -> None:
        self._context = z3.Context()
        self._solver = z3.Solver(ctx=self._context)
        self._names = theory.vocabulary + theory.choices + theory.outputs
        self._concepts = theory.vocabulary
        self._true = z3.BoolVal(True, self._context)
        self._cells = {
            concept.name: self._open(concept) if concept.open else self._closed(concept)
            for concept in theory.vocabulary + theory.choices
        }
        for name, conditions in theory.definitions.items():
            cases = self._encode(conditions)
            self._cells[name] = self._listed(theory.outputs[name], cases, self._any(cases))
        self._switches = [self._flag() for _ in assumptions]
        for switch, assumed in zip(self._switches, self._encode(assumptions), strict=True):
            self._solver.add(z3.Implies(switch, assumed))

    def find(self, formula: Formula, deadline: float) -> World | list[int]:
        """The concepts' values in a world where the formula holds.

        If there is none, the positions of the assumptions that were needed to show that.
        Raises `LimitError` if z3 cannot tell by the deadline, a `time.monotonic` reading.
        """
        self._solver.push()
        try:
            self._solver.add(*self._encode([formula]))
            if self._check(deadline) == z3.unsat:
                core = {switch.get_id() for switch in self._solver.unsat_core()}
                return [i for i, switch in enumerate(self._switches) if switch.get_id() in core]
            model = self._with_short_numbers(self._solver.model(), deadline)
            return {name: self._cells[name].read(model) for name in self._concepts.names}
        finally:
            self._solver.pop()

    def _check(self, deadline: float, *extra: Any) -> Any:
        left = deadline - time.monotonic()
        if left <= 0:
            raise LimitError("z3 ran out of time")
        self._solver.set("timeout", int(min(left * 1000 + 1, 2**31)))
        result = self._solver.check(*self._switches, *extra)
        if result != z3.unknown:
            return result
        reason = self._solver.reason_unknown()
        if "keyboard" in reason:
            raise KeyboardInterrupt
        timed_out = reason in ("timeout", "canceled")
        raise LimitError("z3 ran out of time" if timed_out else f"z3 gave up ({reason})")

    def _with_short_numbers(self, model: Any, deadline: float) -> Any:
        """z3 likes thirds, which no cell can hold. Short decimals are exact, and easier to read."""
        numbers = [self._cells[c.name].number() for c in self._concepts if not c.values]
        for scale in (1, 100, 10**6, 10**12) if numbers else ():
            switch = self._flag()
            self._solver.add(z3.Implies(switch, z3.And([z3.IsInt(n * scale) for n in numbers])))
            try:
                if self._check(min(deadline, time.monotonic() + 1), switch) == z3.sat:
                    return self._solver.model()
            except LimitError:
                break
        return model

    def _flag(self) -> Any:
        return z3.FreshBool(ctx=self._context)

    def _any(self, args: Sequence[Any]) -> Any:
        return z3.Or(*args) if args else z3.Not(self._true)

    def _real(self, number: Fraction | int) -> Any:
        return z3.RealVal(str(number), self._context)

    def _closed(self, concept: Concept) -> _Cell:
        if concept.is_boolean:
            true = self._flag()
            return self._listed(concept, [z3.Not(true), true], self._true)
        cases = [self._flag() for _ in concept.values]
        self._solver.add(z3.Or(cases), z3.AtMost(*cases, 1))
        return self._listed(concept, cases, self._true)

    def _listed(self, concept: Concept, cases: list[Any], present: Any) -> _Cell:
        pairs: list[tuple[Any, Any]] = list(zip(concept.values, cases, strict=True))
        return _Cell(
            present,
            lambda value: cases[concept.position(value)],
            lambda: z3.Sum([z3.If(case, self._real(exact(v)), self._real(0)) for v, case in pairs]),
            lambda model: next((v for v, case in pairs if _holds(model, case)), None),
        )

    def _open(self, concept: Concept) -> _Cell:
        present = self._flag()
        if concept.is_boolean:
            true = self._flag()
            cases = [z3.And(present, z3.Not(true)), z3.And(present, true)]
            return self._listed(concept, cases, present)
        # A category is a number too: its place among the values named so far, or any other.
        number = z3.FreshReal(ctx=self._context)
        codes = {value: code for code, value in enumerate(concept.values)}

        def equals(value: Any) -> Any:
            code = codes.setdefault(value, len(codes)) if concept.values else exact(value)
            return z3.And(present, number == self._real(code))

        def read(model: Any) -> Value | None:
            if not _holds(model, present):
                return None
            found = model.eval(number, model_completion=True).as_fraction()
            if not concept.values:
                whole = found.denominator == 1 and abs(found) < 2**53
                return int(found) if whole else float(max(-_LARGEST, min(found, _LARGEST)))
            other = "other"
            while other in codes:
                other += "_"
            return next((value for value, code in codes.items() if code == found), other)

        return _Cell(present, equals, lambda: number, read)

    def _encode(self, formulas: Sequence[Formula]) -> list[Any]:
        return fold(formulas, self._node)

    def _node(self, node: Formula, args: list[Any]) -> Any:
        if isinstance(node, Literal):
            return z3.Not(self._test(node)) if node.negated else self._test(node)
        if isinstance(node, Comparison):
            coefficients, constant = node.difference()
            cells = [(self._cells[name], factor) for name, factor in coefficients.items()]
            total = z3.Sum([self._real(constant), *(cell.number() * k for cell, k in cells)])
            return z3.And(*(cell.present for cell, _ in cells), ORDERS[node.op](total, 0))
        if isinstance(node, Count):
            if not args or node.bound > len(args):
                return z3.BoolVal(ORDERS[node.op](0, node.bound), self._context)
            count = {"<=": z3.PbLe, ">=": z3.PbGe, "=": z3.PbEq}[node.op]
            return count([(arg, 1) for arg in args], node.bound)
        if isinstance(node, Score):
            zero, pairs = self._real(0), zip(args, node.weights, strict=True)
            terms = (z3.If(arg, self._real(weight), zero) for arg, weight in pairs)
            return z3.Sum([self._real(node.constant), *terms])
        match node.op:
            case "highest":
                return z3.And(self._true, *(args[0] >= other for other in args[1:]))
            case "not":
                return z3.Not(*args)
            case "and":
                return z3.And(*args) if args else self._true
            case "or":
                return self._any(args)
            case "xor":
                return reduce(z3.Xor, args, z3.Not(self._true))
            case "->":
                return z3.Implies(*args)
        return args[0] == args[1]

    def _test(self, literal: Literal) -> Any:
        """The literal's test, before any negation."""
        cell, concept = self._cells[literal.concept], self._names[literal.concept]
        op = NEGATIONS.get(literal.op, literal.op)
        if op == "decided":
            return cell.present
        if op in ("=", "in"):
            return self._any([*map(cell.equals, literal.value if op == "in" else [literal.value])])
        if concept.open:
            return z3.And(cell.present, ORDERS[op](cell.number(), self._real(exact(literal.value))))
        return self._any([cell.equals(value) for value in concept.values if literal.holds(value)])


_LARGEST = Fraction(1.7976931348623157e308)


def _holds(model: Any, case: Any) -> bool:
    return z3.is_true(model.eval(case, model_completion=True))
