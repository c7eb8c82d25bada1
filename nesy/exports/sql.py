"""Rules as a SQL `CASE` expression.

A condition may be NULL where it is false. `AND`, `OR` and `WHEN` cannot tell the two apart, and
everything else reads a condition through `WHEN`.
"""

import math
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from fractions import Fraction
from typing import Any

from nesy.errors import InputError, LimitError, listed
from nesy.exports.decisions import Decisions
from nesy.exports.millionths import BOUND, condition, doubtful, in_millionths
from nesy.exports.notation import grouped, translated
from nesy.language.printing import value_text
from nesy.logic.cells import ALWAYS_MISSING
from nesy.logic.formula import MILLION, Comparison
from nesy.logic.vocabulary import Value, exact
from nesy.model.model import Stored

_MOST_CHARACTERS = 10**7
_INSTEAD = "Export as smt2, problog or sympy, which can name the parts of a formula."
_OPPOSITES = {"=": "<>", "IN": "NOT IN", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_FUNCTIONS = r"user|(current|session|system)_\w+|localtime(stamp)?|true|false|oid|rowid"
"""Words that, if bare, some databases read as something other than a column."""


def sql_text(stored: Stored) -> str:
    decisions = Decisions.of(stored)
    sql, doubted = _Sql(decisions.columns.names), doubtful(decisions)
    required = [*decisions.domains, *decisions.theory.assumptions]
    texts = iter(translated([*required, *decisions.bodies], sql))
    guards = [f"  WHEN {sql.inexact(name)} THEN NULL" for name in doubted]
    guards += [f"  WHEN {_bare(sql.negation(next(texts)))} THEN NULL" for _ in required]
    cases = []
    for output, rules in decisions.rules.items():
        lines = list(guards)
        for rule, text in zip(rules, texts, strict=False):
            start = "ELSE" if rule.is_default and lines else f"WHEN {_bare(text)} THEN"
            lines.append(f"  {start} {_value(rule.value)}")
        end = f"END AS {_name(output)}" if len(decisions.rules) > 1 else "END"
        cases.append(sql.spent("\n".join(["CASE", *(lines or ["  WHEN 1 = 0 THEN NULL"]), end])))
    if not cases:
        raise InputError("These rules have no output for SQL to select. Export them as smt2.")
    expression = ",\n".join(cases)
    _check(expression, list(sql.columns.values()))
    missing = (*ALWAYS_MISSING, *(stored.fitted.missing if stored.fitted else ()))
    outputs = listed(map(value_text, decisions.rules))
    usage = [
        f"Use as SELECT <this> FROM your_table. It gives {outputs}, or NULL for no answer.",
        "Cells must be clean: text trimmed and spelt as here, letter case included; numbers as "
        "integers or 64-bit floats, never text; true and false as 1 and 0; and NULL for a missing "
        f"cell, which in a file is any of {', '.join(map(value_text, dict.fromkeys(missing)))}.",
        *condition(doubted),
    ]
    return "\n".join([*decisions.comment("--", usage), expression])


class _Sql:
    """Every `AND` and `OR` has its own brackets."""

    def __init__(self, names: Sequence[str]) -> None:
        self.columns = {name: _name(name) for name in names}
        self._characters = 0
        self._opposites: dict[str, str] = {}
        first: dict[bytes, str] = {}
        for name in names:
            if (other := first.setdefault(name.encode().lower(), name)) != name:
                raise InputError(f"SQL cannot tell the column {name!r} from {other!r}. Rename one.")

    def test(self, name: str, op: str, value: Any) -> str:
        column = self.columns[name]
        if op == "decided":
            self._opposites[f"{column} IS NOT NULL"] = f"{column} IS NULL"
            return f"{column} IS NOT NULL"
        if op != "in":
            sign, operand = op, _value(value)
        elif len(value) == 1:
            sign, operand = "=", _value(value[0])
        else:
            sign, operand = "IN", f"({', '.join(map(_value, value))})"
        text = f"{column} {sign} {operand}"
        self._opposites[text] = f"({column} IS NULL OR {column} {_OPPOSITES[sign]} {operand})"
        return text

    def comparison(self, node: Comparison) -> str:
        coefficients, bound = in_millionths(node)
        terms = [
            f"{k} * " * (k != 1) + f"CAST(ROUND({self.columns[name]} * {MILLION}.0) AS BIGINT)"
            for name, k in coefficients.items()
        ]
        return f"{self._chain('+', terms or ['0'])} {node.op} {bound}"

    def inexact(self, name: str) -> str:
        x = self.columns[name]
        return f"ABS({x}) >= {BOUND} OR ROUND({x} * {MILLION}.0) / {MILLION}.0 <> {x}"

    def negation(self, condition: str) -> str:
        return self._opposites.get(condition) or f"{self.total(0, [1], [condition])} = 0"

    def joined(self, op: str, conditions: Sequence[str]) -> str:
        if op == "xor":
            return f"{self.total(0, [1] * len(conditions), conditions)} % 2 = 1"
        return self._chain(op.upper(), conditions or ["1 = 1" if op == "and" else "1 = 0"])

    def total(self, constant: int, weights: Sequence[int], conditions: Sequence[str]) -> str:
        pairs = zip(conditions, weights, strict=True)
        terms = [f"CASE WHEN {_bare(text)} THEN {weight} ELSE 0 END" for text, weight in pairs]
        return self._chain("+", [str(constant)] * bool(constant or not terms) + terms)

    def ordered(self, total: str, op: str, other: str | int) -> str:
        if isinstance(other, str):
            total, other = f"{total} - {other}", 0
        return self.spent(f"{total} {op} {other}")

    def named(self, text: str, *, is_total: bool = False) -> str:
        return text

    def spent(self, text: str) -> str:
        """The text, counted against the limit on all that is written along the way."""
        self._characters += len(text)
        if self._characters > 10 * _MOST_CHARACTERS or len(text) > _MOST_CHARACTERS:
            raise LimitError(
                "SQL repeats a shared formula at each use, and these rules would pass the limit of "
                f"{_MOST_CHARACTERS:,} characters. {_INSTEAD}"
            )
        return text

    def _chain(self, op: str, texts: Sequence[str]) -> str:
        def join(some: Sequence[str]) -> str:
            return self.spent(f"({f' {op} '.join(some)})" if len(some) > 1 else some[0])

        return join(grouped(texts, join))


def _bare(condition: str) -> str:
    """Without outer brackets. No condition but an `AND` or `OR` has one at each end."""
    is_chain = condition.startswith("(") and condition.endswith(")")
    return condition[1:-1] if is_chain else condition


def _name(name: str) -> str:
    """Never in double quotes, which SQLite reads as text if the table lacks the column."""
    if "\0" in name:
        raise InputError(f"SQL cannot name the column {name!r}. Rename it.")
    quoted = "`" + name.replace("`", "``") + "`"
    if not re.fullmatch("[a-z][a-z0-9_]*", name) or re.fullmatch(_FUNCTIONS, name):
        return quoted
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            found = database.execute(f"SELECT ({name} + 1) FROM (SELECT 6 AS {name})").fetchone()
        except sqlite3.OperationalError:
            return quoted
    return name if found == (7,) else quoted


def _value(value: Value) -> str:
    if isinstance(value, str):
        text = value.replace("'", "''")
        return f"'{''.join(c if c.isprintable() else _coded(c) for c in text)}'"
    if value % 1 == 0 and abs(value) <= 2**53:
        return str(int(value))
    if not 1e-280 < abs(value) < 1e280:
        raise InputError(f"SQLite does not read {value!r} exactly. Export as smt2 or sympy.")
    # SQLite rounds twice, so it can misread a decimal that lies nearly between two floats.
    is_safe = abs(exact(value) - Fraction(value)) < 0.49 * math.ulp(math.nextafter(value, 0))
    return repr(value) if is_safe else f"{value:.17e}"


def _coded(character: str) -> str:
    return f"' || char({ord(character)}) || '"


def _check(expression: str, columns: Sequence[str]) -> None:
    """SQLite limits nesting and width. A level is kept spare for the user's own query."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute(f"CREATE TABLE t ({', '.join(columns) or 'unread'})")
            database.execute(f"EXPLAIN SELECT 1 FROM (SELECT {expression} FROM t)")
        except (sqlite3.Error, MemoryError) as error:
            raise LimitError(f"These rules pass a limit of SQLite: {error}. {_INSTEAD}") from None
