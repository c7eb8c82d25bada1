"""Formulas as SQL conditions, over the values that are read from a row's cells.

A condition may be NULL where it is false. `AND`, `OR` and `WHEN` cannot tell the two apart, and
everything else reads a condition through `WHEN`.
"""

from collections.abc import Sequence
from typing import Any

from nesy.errors import InputError, LimitError
from nesy.exports.decisions import BOUND, Decisions, grouped, in_millionths, largest_sum, times
from nesy.exports.spellings import Spellings
from nesy.exports.sql.cells import label, read_category, read_moment, read_number
from nesy.exports.sql.dialects import Dialect
from nesy.exports.sql.scores import ScoreSteps
from nesy.exports.sql.steps import Column, RowSteps, case
from nesy.logic.dates import SPANS, moment_text
from nesy.logic.formula import MILLION, AnyScore, Comparison
from nesy.logic.vocabulary import Value

ALWAYS = "1 = 1"
_MOST_CHARACTERS = 10**7
INSTEAD = "Export as smt2, problog or sympy, which can name the parts of a formula."
_OPPOSITES = {"=": "<>", "IN": "NOT IN", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Conditions:
    """Every `AND` and `OR` has its own brackets."""

    def __init__(self, decisions: Decisions, dialect: Dialect, output: str, spent: int) -> None:
        self.dialect, self._concepts = dialect, decisions.columns
        self.steps = RowSteps(dialect, decisions.columns.names)
        self.characters = spent
        self._opposites: dict[str, str] = {}
        self._columns: dict[str, str] = {}
        self._spellings: dict[str, Spellings] = {}
        first: dict[bytes, str] = {}
        doubts: list[str] = []
        for place, concept in enumerate(decisions.columns, 1):
            name, column = concept.name, Column(self.steps, concept.name, place)
            if (other := first.setdefault(dialect.identity(name), name)) != name:
                raise InputError(
                    f"{dialect.title} cannot tell the column {name!r} from {other!r}. Rename one."
                )
            # SQLite gives a subquery's column another name than these.
            is_truth = name.lower() in ("true", "false")
            alias = self.steps.unused(name.lower()) if is_truth else column.cell
            if decisions.holds_text(concept):
                self._spellings[name] = Spellings.of(decisions, concept)
                read = read_category(column, self._spellings[name], alias)
            elif concept.unit in SPANS:
                read = read_moment(column, concept, alias)
            else:
                read = read_number(column, concept, decisions.constants(name), alias)
            self._columns[name] = read
            doubts += column.doubts
        self.refusals: list[str] = []
        """When a row's cells cannot be read, or cannot be added exactly."""
        if doubts:
            readable = self.steps.last("readable", case(((x, "0") for x in doubts), "1"))
            self.refusals.append(f"{readable} = 0")
        self.refusals += (inexact := [x for name in decisions.inexact for x in self._inexact(name)])
        self.scores = ScoreSteps(self.steps, decisions.rules[output], inexact)

    def score(self, score: AnyScore, conditions: list[str]) -> str:
        texts = [self.spent(bare(condition)) for condition in conditions]
        return self.scores.total(score, texts)

    def test(self, name: str, op: str, value: Any) -> str:
        column = self._columns[name]
        if op == "decided":
            self._opposites[f"{column} IS NOT NULL"] = f"{column} IS NULL"
            return f"{column} IS NOT NULL"
        if op != "in":
            sign, operand = op, self._constant(name, value)
        elif not (constants := [self._constant(name, x) for x in value if self._occurs(name, x)]):
            return "1 = 0"
        elif len(constants) == 1:
            sign, operand = "=", constants[0]
        else:
            sign, operand = "IN", f"({', '.join(constants)})"
        text = f"{column} {sign} {operand}"
        self._opposites[text] = f"({column} IS NULL OR {column} {_OPPOSITES[sign]} {operand})"
        return text

    def _occurs(self, name: str, value: Value) -> bool:
        if isinstance(value, str) and "\0" in value and not self.dialect.has_nul:
            return False
        is_listed = name in self._spellings and not self._concepts[name].cuts
        return not is_listed or value in self._spellings[name].values

    def _constant(self, name: str, value: Any) -> str:
        concept = self._concepts[name]
        if concept.unit in SPANS:
            return f"{self.dialect.number(value)} /* {moment_text(value, concept.unit)} */"
        if concept.is_numeric:
            return self.dialect.number(value)
        return label(self.dialect, concept, value)

    def comparison(self, node: Comparison) -> str:
        coefficients, bound = in_millionths(node, self._concepts)
        _check_size(largest_sum(coefficients, self._concepts))
        terms = []
        for name, k in coefficients.items():
            if self._concepts[name].unit in SPANS:
                term = f"{self.dialect.as_integer(self._columns[name])} * {MILLION}"
            else:
                term = self.dialect.as_integer(f"ROUND({self._columns[name]} * 1e6)")
            terms.append(times(k, term))
        return f"{self._chain('+', terms or ['0'])} {node.op} {bound}"

    def _inexact(self, name: str) -> list[str]:
        """When a cell does not fit in millionths. They are tested in order, as one may overflow."""
        x = self._columns[name]
        return [f"ABS({x}) >= {BOUND}", f"ROUND({x} * 1e6) / 1e6 <> {x}"]

    def negation(self, condition: str) -> str:
        return self._opposites.get(condition) or f"{self.total(0, [1], [condition])} = 0"

    def joined(self, op: str, conditions: Sequence[str]) -> str:
        if op == "xor":
            return f"({self.total(0, [1] * len(conditions), conditions)} & 1) = 1"
        return self._chain(op.upper(), conditions or [ALWAYS if op == "and" else "1 = 0"])

    def total(self, constant: int, weights: Sequence[int], conditions: Sequence[str]) -> str:
        size = abs(constant) + sum(map(abs, weights))
        _check_size(size)
        # A small literal may be a 32-bit integer.
        whole = self.dialect.as_integer if size >= 2**30 else str
        pairs = zip(conditions, weights, strict=True)
        terms = [f"CASE WHEN {bare(x)} THEN {whole(str(w))} ELSE 0 END" for x, w in pairs]
        if constant or not terms:
            terms.insert(0, whole(str(constant)))
        return self._chain("+", terms)

    def ordered(self, total: str, op: str, other: str | int) -> str:
        return self.spent(f"{total} {op} {other}")

    def named(self, text: str, *, is_total: bool = False) -> str:
        return text

    def spent(self, text: str) -> str:
        """The text, counted against the limit on all that is written along the way."""
        self.characters += len(text)
        if self.characters > 10 * _MOST_CHARACTERS or len(text) > _MOST_CHARACTERS:
            raise LimitError(
                "SQL repeats a shared formula at each use, and these rules would pass the limit of "
                f"{_MOST_CHARACTERS:,} characters. {INSTEAD}"
            )
        return text

    def _chain(self, op: str, texts: Sequence[str]) -> str:
        def join(some: Sequence[str]) -> str:
            return self.spent(f"({f' {op} '.join(some)})" if len(some) > 1 else some[0])

        return join(grouped(texts, join))


def bare(condition: str) -> str:
    """Without outer brackets. No condition but an `AND` or `OR` has one at each end."""
    is_chain = condition.startswith("(") and condition.endswith(")")
    return condition[1:-1] if is_chain else condition


def _check_size(size: int) -> None:
    if size >= 2**62:
        raise LimitError("A sum in these rules could overflow in SQL. Export as smt2 or sympy.")
