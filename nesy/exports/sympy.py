"""Rules as Python text that builds sympy formulas. Nothing here imports sympy or simplifies."""

import ast
import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from nesy.exports.decisions import Decisions, times
from nesy.logic.formula import MILLION, AnyScore, Comparison, Score
from nesy.logic.vocabulary import Vocabulary, folded
from nesy.model.model import Model
from nesy.model.scoring import scoring_for

_ORDERS = {"=": "Eq", "<": "Lt", "<=": "Le", ">": "Gt", ">=": "Ge"}
_USAGE = """Run this as Python, then call decide({"size": 2.5, "colour": "red"}). Leave a missing
cell out, or give None. Cells are read by a copy of the model's own code, at the end, and one that
it refuses raises InputError. An output of None is no answer. `rules` has a value and a sympy
formula for each rule, in order. The first that holds decides, provided that `admissible` holds."""
_START = """
from sympy import Add, And, Dummy, Eq, Ge, Gt, Le, Lt, Not, Or, Rational, S, Symbol, Xor

cells = {}  # For a symbol, its column and how to read it from the cell.
parts = {}  # For a symbol, the formula that it stands for.
bits = set()  # The parts that count as 1 or 0.


def cell(label, name, read):
    symbol = Symbol(label.replace("_", name if name.isidentifier() else repr(name), 1))
    cells[symbol] = name, read
    return symbol


def equals(name, value):
    return cell("_" if value is True else f"_ = {value!r}", name, lambda x: x == value)


def decided(name):
    return cell("decided(_)", name, lambda x: x is not None)


def number(name):
    return cell("_", name, lambda x: Rational(repr(float(x or 0))))


def part(formula):
    symbol = Dummy(f"part{len(parts)}")
    parts[symbol] = formula
    return symbol


def bit(formula):
    symbol = part(formula)
    bits.add(symbol)
    return symbol


def values_of(row):
    values = {}
    for key, given in row.items():
        alike = [key] if key in columns else [x for x in columns if folded(x) == folded(str(key))]
        if len(alike) == 1 and key not in unread:
            column = columns[alike[0]]
            if column.name in untyped:
                values[column.name] = None if is_blank(column, given) else 0
            else:
                value = read_cell(column, given)
                is_listed = column.open or column.lists(value)
                values[column.name] = column.checked(value) if is_listed else None
    return values


def known_of(row):
    row = values_of(row)
    known = {symbol: S(read(row.get(name))) for symbol, (name, read) in cells.items()}
    for symbol, formula in parts.items():
        value = formula.xreplace(known)
        known[symbol] = S(1 if value else 0) if symbol in bits else value
    return known


def decide(row):
    known = known_of(row)
    if not admissible.xreplace(known):
        return dict.fromkeys(rules)
    return {
        output: next((value for value, formula in own if formula.xreplace(known)), None)
        for output, own in rules.items()
    }

"""
_LINKED_USAGE = """probabilities(row) gives each class's probability, by the formulas in `links`, or
None for no answer."""
_PROBABILITIES = """

def probabilities(row):
    known, found = known_of(row), dict.fromkeys(links)
    for output, (kind, own) in links.items() if admissible.xreplace(known) else ():
        values = {value: formula.xreplace(known) for value, formula in own.items()}
        if kind == "logit":
            top = max(values.values())
            odds = {value: (S.Exp1 ** (x - top)).evalf(20) for value, x in values.items()}
            values = {value: x / sum(odds.values()) for value, x in odds.items()}
        found[output] = {value: float(x) for value, x in values.items()}
    return found"""


def sympy_text(model: Model) -> str:
    decisions = Decisions.of(model)
    python = _Python(decisions.columns)
    totals: dict[int, str] = {}

    def scored(score: AnyScore, conditions: list[str]) -> str:
        assert isinstance(score, Score)
        total = python.total(score.constant, score.weights, conditions)
        return totals.setdefault(id(score), python.named(total))

    required, lists = decisions.translated(decisions.required, python, scored)
    lines = ["admissible = And(", *(f"    {text}," for text in required), ")", "rules = {"]
    for output, rules in lists.items():
        pairs = (f"        ({rule.value!r}, {text})," for rule, text in rules)
        lines += [f"    {output!r}: [", *pairs, "    ],"]
    linked = [*_linked(model, totals)]
    notes = [_LINKED_USAGE] if linked else decisions.notes_on_probabilities()
    lines += ["}", "links = {", *linked, "}", _PROBABILITIES] if linked else ["}"]
    comment = decisions.comment("#", [_USAGE, *notes])
    return "\n".join([*comment, _START, *python.lines, *lines, *_reading(decisions)])


def _linked(model: Model, totals: Mapping[int, str]) -> Iterator[str]:
    """For each output, the kind of its links and each class's logit or probability."""
    theory = model.theory()
    for output in dict.fromkeys(link.output for link in theory.links):
        scoring = scoring_for(theory, model.fitted, output)
        if scoring is None or not {*map(id, scoring.scores.values())} <= totals.keys():
            continue
        yield f"    {output!r}: ({scoring.kind!r}, {{"
        for value, score in scoring.scores.items():
            text = "S.Zero"
            if link := scoring.links.get(value):
                points = f"{totals[id(score)]} / {MILLION}"
                text = f"{_number(link.slope)} * {points} + {_number(link.intercept)}"
            yield f"        {value!r}: {text},"
        yield "    }),"


def _reading(decisions: Decisions) -> list[str]:
    columns, names = decisions.columns, {folded(name) for name in decisions.columns.names}
    twins = [
        x for x in decisions.theory.vocabulary.names if x not in columns and folded(x) in names
    ]
    return [
        "\n\n# How the model reads a cell.",
        _reader(),
        "\n\ncolumns = {",
        *(f"    {concept.name!r}: {concept!r}," for concept in columns),
        "}",
        f"untyped = {sorted(decisions.untyped)}  # The rules only ask whether these are missing.",
        f"unread = {twins}  # Other columns, with names like those above.",
    ]


@cache
def _reader() -> str:
    """The source of nesy's own cell reader and all that it uses, to run without nesy."""
    imports: dict[str, None] = {}
    definitions: dict[str, None] = {}
    _copy("nesy.logic.cells", {"read_cell", "is_blank"}, imports, definitions)
    return "\n\n\n".join(["\n".join(sorted(imports)), *definitions])


class _Python:
    """A shared formula is a symbol of its own, since sympy walks a graph as if it were a tree."""

    def __init__(self, columns: Vocabulary) -> None:
        self._columns = columns
        self.lines: list[str] = []

    def test(self, name: str, op: str, value: Any) -> str:
        if op == "decided":
            return f"decided({name!r})"
        if op != "in":
            return self._given([name], f"{_ORDERS[op]}(number({name!r}), {_number(value)})")
        if not self._columns[name].is_numeric:
            return self.joined("or", [f"equals({name!r}, {x!r})" for x in value])
        return self.joined("or", [self.test(name, "=", x) for x in value])

    def comparison(self, node: Comparison) -> str:
        coefficients, constant = node.difference()
        terms = ", ".join(times(k, f"number({n!r})") for n, k in coefficients.items())
        test = f"{_ORDERS[node.op]}(Add({terms}), Rational('{-constant}'))"
        return self._given(list(coefficients), test)

    def negation(self, condition: str) -> str:
        return f"Not({condition})"

    def joined(self, op: str, conditions: Sequence[str]) -> str:
        if not conditions:
            return "S.true" if op == "and" else "S.false"
        return conditions[0] if len(conditions) == 1 else f"{op.title()}({', '.join(conditions)})"

    def total(self, constant: int, weights: Sequence[int], conditions: Sequence[str]) -> str:
        terms = [times(w, f"bit({x})") for w, x in zip(weights, conditions, strict=True)]
        if constant:
            terms.insert(0, str(constant))
        return f"Add({', '.join(terms)})"

    def ordered(self, total: str, op: str, other: str | int) -> str:
        return f"{_ORDERS[op]}({total}, {other})"

    def named(self, text: str, *, is_total: bool = False) -> str:
        name = f"part_{len(self.lines)}"
        self.lines.append(f"{name} = part({text})")
        return name

    def _given(self, names: Sequence[str], test: str) -> str:
        return self.joined("and", [*(f"decided({name!r})" for name in names), test])


def _number(value: int | float) -> str:
    return str(value) if isinstance(value, int) else f"Rational('{value!r}')"


def _copy(
    module: str, wanted: set[str], imports: dict[str, None], definitions: dict[str, None]
) -> None:
    """Add the module's definitions of the `wanted` names, after all that they use."""
    lines = inspect.getsource(import_module(module)).splitlines()
    statements, kept = ast.parse("\n".join(lines)).body, set[int]()
    while more := {i for i, x in enumerate(statements) if _defined(x) & wanted} - kept:
        kept |= more
        used = (x for i in more for x in ast.walk(statements[i]) if isinstance(x, ast.Name))
        wanted |= {x.id for x in used}
    for place, statement in enumerate(statements):
        if place in kept:
            start = min(x.lineno for x in [statement, *getattr(statement, "decorator_list", [])])
            definitions["\n".join(lines[start - 1 : statement.end_lineno])] = None
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [x for x in statement.names if (x.asname or x.name) in wanted]
            origin = getattr(statement, "module", "")
            if statement.names and origin.startswith("nesy."):
                _copy(origin, {x.name for x in statement.names}, imports, definitions)
            elif statement.names:
                imports[ast.unparse(statement)] = None


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {x.id for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)}
    return set()
