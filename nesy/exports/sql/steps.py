"""Named intermediate values inside one expression, as a chain of steps on one row."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from nesy.base.names import fresh_name
from nesy.errors import LimitError
from nesy.exports.spellings import SPACES
from nesy.exports.sql.dialects import Dialect, Duckdb, Mysql

_MYSQL_TEXT = "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
_MOST_JOINED = 60


class _Definition(NamedTuple):
    name: str
    sql: str
    is_number: bool


class RowSteps:
    """A step's values can use those of earlier steps. Only step 1 reads the user's table."""

    def __init__(self, dialect: Dialect, columns: Iterable[str]) -> None:
        self.dialect = dialect
        self._taken = {name.lower() for name in columns}
        self._steps: list[list[_Definition]] = []
        self._row = self.unused("cells")
        self.spaces = self.define(0, self.unused("spaces"), dialect.trimmable(SPACES))

    def unused(self, name: str) -> str:
        self._taken.add(name := fresh_name(name, self._taken))
        return name

    def define(self, step: int, name: str, sql: str, *, is_number: bool = False) -> str:
        """What later steps call the value."""
        self._steps += [[] for _ in range(step + 1 - len(self._steps))]
        self._steps[step].append(_Definition(name, sql, is_number))
        return f"{self._row}.{name}" if isinstance(self.dialect, Duckdb) else name

    @property
    def count(self) -> int:
        return len(self._steps)

    def last(self, name: str, sql: str) -> str:
        return self.define(len(self._steps), self.unused(name), sql, is_number=True)

    def around(self, expression: str) -> str:
        """One expression that works out the values, and then this one of them."""
        if len(self._steps) == 1:
            return expression
        if isinstance(self.dialect, Mysql):
            return self._in_json_tables(expression)
        if isinstance(self.dialect, Duckdb):
            return self._in_lambdas(expression)
        return self._in_subqueries(expression)

    def _in_json_tables(self, expression: str) -> str:
        """In MariaDB, no other table in a subquery can read the outer row."""
        if len(self._steps) > _MOST_JOINED:
            raise LimitError("These rules take too many steps for MySQL. Export them for DuckDB.")
        tables = ",\n".join(map(_json_table, count(), self._steps))
        # It would also reuse the answer for Red on red, if their collation holds them equal.
        uncached = "WHERE RAND() >= 0 /* So that no row gets the cached answer of another. */"
        return f"(SELECT {expression}\nFROM {tables}\n{uncached})"

    def _in_lambdas(self, expression: str) -> str:
        """In a subquery, DuckDB takes a column called user for the function, even in quotes."""
        first, *later = (",\n  ".join(f"{x.name} := {x.sql}" for x in own) for own in self._steps)
        bodies = [*(f"struct_insert({self._row},\n  {fields}\n)" for fields in later), expression]
        chain = "".join(f".list_transform(lambda {self._row}: {body})" for body in bodies)
        return f"([struct_pack(\n  {first}\n)]){chain}[1]"

    def _in_subqueries(self, expression: str) -> str:
        query, later = "", expression
        for step in reversed(range(len(self._steps))):
            earlier = (x.name for own in self._steps[:step] for x in own)
            words = set(re.findall(r"\w+", later))
            kept = [x for x in earlier if x in words or (not x.isidentifier() and x in later)]
            own = [f"{x.sql} AS {x.name}" for x in self._steps[step]]
            if len(kept) + len(own) > self.dialect.most_columns:
                raise LimitError(
                    f"These rules read too many columns for {self.dialect.title}. Export them for "
                    "DuckDB, or as smt2, problog or sympy."
                )
            lines = (", ".join(kept[at : at + 8]) for at in range(0, len(kept), 8))
            items = ",\n  ".join([*lines, *own])
            end = f"{f'FROM step_{step - 1} ' if step else ''}{self.dialect.fence}".strip()
            query = f"step_{step} AS (SELECT\n  {items}\n{end}){', ' if query else ''}{query}"
            later += items
        return f"(WITH {query}\nSELECT {expression} FROM step_{len(self._steps) - 1})"


class Column:
    """The values that are worked out from one cell, each in the step after the last."""

    def __init__(self, steps: RowSteps, name: str, place: int) -> None:
        self.dialect, self.cell = steps.dialect, steps.dialect.name(name)
        self.doubts: list[str] = []
        """Conditions under which the cell cannot be read as `predict` does."""
        self._steps, self._place, self._step = steps, place, 1

    def text(self, as_text: Callable[[str], str] | None = None) -> str:
        return self.first("text", self.trimmed((as_text or self.dialect.as_text)(self.cell)))

    def trimmed(self, text: str) -> str:
        return self.dialect.trim(text, self._steps.spaces)

    def stored(self, *, verbatim: bool = False) -> str:
        number = self.dialect.stored_number(self.cell)
        if verbatim and self.dialect.stored_float32:
            number = f"COALESCE({self.dialect.stored_float32(self.cell)},\n    {number})"
        return self.first("stored", number, is_number=True)

    def first(self, role: str, sql: str, *, is_number: bool = False) -> str:
        """A value of the cell itself."""
        return self._steps.define(1, self._name(role), sql, is_number=is_number)

    def then(self, role: str, sql: str, *, is_number: bool = False) -> str:
        self._step += 1
        return self.also(role, sql, is_number=is_number)

    def also(self, role: str, sql: str, *, is_number: bool = False) -> str:
        """In the same step as the last value, which it cannot use."""
        return self._steps.define(self._step, self._name(role), sql, is_number=is_number)

    def finish(self, name: str, sql: str, *, is_number: bool) -> str:
        """The value that the rules test."""
        return self._steps.define(self._step + 1, name, sql, is_number=is_number)

    def among(self, text: str, values: Iterable[str]) -> str:
        held = [x for x in values if self.dialect.has_nul or "\0" not in x]
        return is_in(text, [self.dialect.text(x) for x in dict.fromkeys(held)])

    def _name(self, role: str) -> str:
        return self._steps.unused(f"{role}_{self._place}")


def is_in(sql: str, constants: Sequence[str]) -> str:
    if len(constants) > 1:
        return f"{sql} IN ({', '.join(constants)})"
    return f"{sql} = {constants[0]}" if constants else "1 = 0"


def case(branches: Iterable[tuple[str, str]], otherwise: str = "NULL") -> str:
    lines = [f"WHEN {condition} THEN {value}" for condition, value in branches]
    if not lines:
        return otherwise
    if otherwise != "NULL":
        lines.append(f"ELSE {otherwise}")
    between = " " if sum(map(len, lines)) < 70 else "\n    "
    return f"CASE {between.join(lines)} END"


def _json_table(step: int, own: Sequence[_Definition]) -> str:
    values = ",\n  ".join(x.sql for x in own)
    columns = ",\n  ".join(
        f"{x.name} {'DOUBLE' if x.is_number else _MYSQL_TEXT} PATH '$[{place}]'"
        for place, x in enumerate(own)
    )
    return f"JSON_TABLE(JSON_ARRAY(\n  {values}\n), '$' COLUMNS (\n  {columns}\n)) AS step_{step}"
