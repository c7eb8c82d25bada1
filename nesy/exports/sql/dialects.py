"""How each database spells names, constants and the few functions that an export needs.

No constant is written with a percent sign or a `:name`, which drivers take for parameters.
"""

import math
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import groupby

from nesy.errors import InputError, suggestion
from nesy.exports.spellings import SPACES
from nesy.logic.numerals import LARGEST
from nesy.logic.vocabulary import exact

_PARAMETER = re.compile(r"%|(?<![\w:]):(?=\w)")


class Dialect:
    """Templates and methods take and give SQL, but `value`, `characters` and `glob` are text."""

    title: str
    quote = '"'
    double = "DOUBLE"
    length, position, greatest = "length", "instr", "GREATEST"
    truths = ("FALSE", "TRUE")
    fence = ""
    """Keeps the planner from copying a step's expressions to each of their uses."""
    most_columns = 2000
    """In one subquery."""
    has_nan = False
    has_nul = True
    lowers_unicode = False
    normalises = False
    """Whether `lower` also brings a text to NFKC."""

    as_text: Callable[[str], str]
    """A cell of any type as text that compares by its characters alone."""
    as_iso_text: Callable[[str], str] | None = None
    """The same with a date or a time in ISO 8601, where `as_text` does not give that."""
    stored_number: Callable[[str], str]
    """The cell as a float64 if the database holds it as a number, and otherwise NULL."""
    stored_float32: Callable[[str], str] | None = None
    """The exact value of a float32, which `stored_number` reads as it is printed, or NULL."""
    is_boolean: Callable[[str], str] | None = None
    """Whether a column has a Boolean type, if the database has one."""
    days: Callable[[str], str]
    """From 1970 to a YYYY-MM-DD. If there is no such day, it is NULL or an error."""
    as_double = "CAST({} AS DOUBLE)".format
    as_integer = "CAST({} AS BIGINT)".format
    trim = "trim({}, {})".format
    after_digits = "ltrim({}, '0123456789')".format
    lower = "lower({})".format
    search = "regexp_matches({}, {})".format

    def name(self, value: str) -> str:
        if "\0" in value:
            raise InputError(f"SQL cannot name the column {value!r}. Rename it.")
        return self.quote + value.replace(self.quote, 2 * self.quote) + self.quote

    def identity(self, value: str) -> bytes:
        """What two names share if the database takes them for one."""
        return value.encode().lower()

    def text(self, value: str) -> str:
        runs = _runs(value)
        return self.concat(*(self.coded(x) if is_odd else _quoted(x) for x, is_odd in runs))

    def coded(self, characters: str) -> str:
        return self.concat(*(f"chr({ord(c)})" for c in characters))

    def number(self, value: float) -> str:
        if value % 1 == 0 and abs(value) <= 2**53:
            return str(int(value))
        # Without an exponent it is a decimal, and a long one may be rounded twice.
        text = repr(float(value))
        return f"{text}e0" if len(text) > 15 and "e" not in text else text

    def concat(self, *texts: str) -> str:
        return f"({' || '.join(texts)})" if len(texts) > 1 else texts[0]

    def trimmable(self, characters: str) -> str:
        """The characters as `trim` takes them."""
        return self.text(characters)

    def like(self, text: str, glob: str) -> str:
        """Whether the text matches a pattern of `*`, `?` and `[..]`."""
        signs = {"*": ".*", "?": ".", ".": "[.]"}
        pattern = re.sub(r"\[.*?\]|.", lambda x: signs.get(x[0], x[0]), glob, flags=re.DOTALL)
        return self.search(text, self.text(f"^{pattern}$".removeprefix("^.*").removesuffix(".*$")))

    def is_numeral(self, text: str, mark: str, group: str) -> str:
        """Whether a text in lower case is a number, perhaps with `group` between thousands."""
        whole = f"[0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+"
        digits = f"({whole})([{mark}][0-9]*)?|[{mark}][0-9]+"
        return self.search(text, self.text(f"^[+-]?({digits})(e[+-]?[0-9]+)?$"))

    def misread(self, numbers: Sequence[float]) -> list[float]:
        """Those whose shortest decimal the database may read as another float."""
        return []


class Sqlite(Dialect):
    title = "SQLite"
    quote = "`"  # In double quotes, a column that the table lacks would be read as text.
    truths, greatest = ("0", "1"), "max"
    fence = "LIMIT 1 OFFSET 0"
    as_text = "CAST({} AS TEXT)".format
    stored_number = "CASE WHEN typeof({0}) IN ('integer', 'real') THEN {0} + 0.0 END".format
    days = "CASE date({0}, '+0 days') WHEN {0} THEN julianday({0}) - 2440587.5 END".format
    as_double = "CAST({} AS REAL)".format
    as_integer = "CAST({} AS INTEGER)".format

    def coded(self, characters: str) -> str:
        return f"char({', '.join(str(ord(c)) for c in characters)})"

    def number(self, value: float) -> str:
        if (value % 1 == 0 and abs(value) <= 2**53) or abs(value) == LARGEST:
            return super().number(value)
        if not 1e-280 < abs(value) < 1e280:
            raise InputError(f"SQLite does not read {value!r} exactly. Export as smt2 or sympy.")
        return f"{value:.17e}" if self.misread([value]) else repr(value)

    def misread(self, numbers: Sequence[float]) -> list[float]:
        # SQLite rounds twice, so it can misread a decimal that lies nearly between two floats.
        return [
            x
            for x in numbers
            if 1e-280 < abs(x) < 1e280
            and abs(exact(x) - Fraction(x)) >= 0.49 * math.ulp(math.nextafter(x, 0))
        ]

    def like(self, text: str, glob: str) -> str:
        return f"{text} GLOB {self.text(glob)}"

    def is_numeral(self, text: str, mark: str, group: str) -> str:
        # Beside a number, a text is converted only if all of it is a numeral.
        plain = without_groups(text, mark, group)
        whole = f"printf(char(37) || ',d', CAST({plain} AS INTEGER))"
        if group != ",":
            whole = f"replace({whole}, ',', '{group}')"
        in_threes = f"ltrim({text}, '+') || 'e' GLOB {whole} || '[{mark}e]*'"
        return (
            f"CAST({plain} AS REAL) = {plain}\n"
            f"      AND ({text} NOT GLOB '*{group}*' OR {text} NOT GLOB '*[{mark}e]*{group}*'\n"
            f"        AND {in_threes})"
        )


class Postgresql(Dialect):
    title = "PostgreSQL"
    double, position = "float8", "strpos"
    fence, most_columns = "OFFSET 0", 1664
    has_nan, has_nul, normalises = True, False, True
    as_text = 'CAST({} AS text) COLLATE "C"'.format
    as_iso_text = "(to_jsonb({}) #>> '{{}}') COLLATE \"C\"".format  # A cast would go by DateStyle.
    # COALESCE sees through a domain. By way of text, a real keeps its shortest decimal.
    stored_number = (
        "CASE WHEN pg_typeof(COALESCE({0})) = "
        "ANY(CAST('{{int2,int4,int8,float4,float8,numeric}}' AS regtype[]))\n"
        "    THEN CAST(CAST({0} AS text) AS float8) END"
    ).format
    stored_float32 = (
        "CASE WHEN pg_typeof(COALESCE({0})) = CAST('float4' AS regtype)\n"
        "    THEN CAST(CAST(CAST({0} AS text) AS float4) AS float8) END"
    ).format
    is_boolean = "jsonb_typeof(to_jsonb({})) = 'boolean'".format
    days = "CAST({} AS date) - DATE '1970-01-01'".format
    as_double = "CAST({} AS float8)".format
    trim = "btrim({}, {})".format
    lower = "lower(btrim(normalize({}, NFKC)))".format
    search = "{} ~ {}".format

    def identity(self, value: str) -> bytes:
        return value.encode()[:63]

    def text(self, value: str) -> str:
        if "\0" in value:
            raise InputError(f"PostgreSQL has no text with NUL, such as {value!r}. Rename it.")
        runs = _runs(value)
        if not any(is_odd for _, is_odd in runs):
            return _quoted(value)
        # Only with E does a backslash mean the same under either standard_conforming_strings.
        return "E" + _quoted("".join(self.coded(x) if is_odd else x for x, is_odd in runs))

    def coded(self, characters: str) -> str:
        codes = map(ord, characters)
        return "".join(f"\\u{x:04X}" if x <= 0xFFFF else f"\\U{x:08X}" for x in codes)


class Mysql(Dialect):
    title = "MySQL or MariaDB"
    quote = "`"
    length = "char_length"
    lowers_unicode = True
    as_text = "CONVERT({} USING utf8mb4) COLLATE utf8mb4_bin".format
    stored_number = (
        "CASE WHEN JSON_TYPE(JSON_EXTRACT(JSON_ARRAY({0}), '$[0]'))\n"
        "    IN ('INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'DECIMAL') "
        "THEN CAST(CONCAT({0}) AS DOUBLE) END"
    ).format
    stored_float32 = (  # No function tells a FLOAT from the other numbers, which this keeps too.
        "CASE WHEN JSON_TYPE(JSON_EXTRACT(JSON_ARRAY({0}), '$[0]')) IN ('INTEGER', 'DOUBLE')\n"
        "    THEN CAST({0} AS DOUBLE) END"
    ).format
    days = (
        "CASE WHEN {0} <= CONCAT(LAST_DAY(CONCAT(LEFT({0}, 8), '01'))) "
        "THEN DATEDIFF({0}, '1970-01-01') END"
    ).format
    as_integer = "CAST({} AS SIGNED)".format
    trim = "REGEXP_REPLACE({}, {}, '')".format
    after_digits = "REGEXP_REPLACE({}, '^[0-9]+', '')".format
    search = "({} REGEXP {})".format

    def name(self, value: str) -> str:
        if len(value) > 64 or value[-1] in SPACES[:10] or max(value) > "\uffff":
            raise InputError(f"MySQL cannot name the column {value!r}. Rename it.")
        return super().name(value)

    def identity(self, value: str) -> bytes:
        return value.lower().encode()

    def text(self, value: str) -> str:
        runs = _runs(value)
        if value.isascii() and not any(is_odd for _, is_odd in runs):
            return _quoted(value)
        # So neither NO_BACKSLASH_ESCAPES nor the connection's character set changes it.
        return self.concat(*(self.coded(x) if odd else f"_utf8mb4{_quoted(x)}" for x, odd in runs))

    def coded(self, characters: str) -> str:
        return f"_utf8mb4 X'{characters.encode().hex().upper()}'"

    def concat(self, *texts: str) -> str:
        return f"CONCAT({', '.join(texts)})" if len(texts) > 1 else texts[0]

    def trimmable(self, characters: str) -> str:
        return self.text(f"^[{characters}]+|[{characters}]+$")


class Duckdb(Dialect):
    title = "DuckDB"
    has_nan = lowers_unicode = True
    as_text = 'CAST({} AS VARCHAR) COLLATE "binary"'.format
    stored_number = (
        "CASE WHEN regexp_matches(typeof({0}), '^([A-Z]*INT(EGER)?$|FLOAT|DOUBLE|DECIMAL)')\n"
        "    THEN TRY_CAST(CAST({0} AS VARCHAR) AS DOUBLE) END"
    ).format
    stored_float32 = "CASE WHEN typeof({0}) = 'FLOAT' THEN TRY_CAST({0} AS DOUBLE) END".format
    is_boolean = "typeof({0}) = 'BOOLEAN' AND {0} IS NOT NULL".format
    days = "TRY_CAST({} AS DATE) - DATE '1970-01-01'".format
    as_double = "TRY_CAST({} AS DOUBLE)".format


DIALECTS = {"sqlite": Sqlite(), "postgresql": Postgresql(), "mysql": Mysql(), "duckdb": Duckdb()}
_SPELLINGS = {"postgres": "postgresql", "mariadb": "mysql"}


def dialect_named(name: str) -> Dialect:
    key = str(name).lower()
    if (found := DIALECTS.get(_SPELLINGS.get(key, key))) is None:
        raise InputError(f"There is no SQL dialect {name!r}. {suggestion(name, DIALECTS)}")
    return found


def without_groups(text: str, mark: str, group: str) -> str:
    """A numeral with no marks between thousands, and with a decimal point."""
    plain = f"replace({text}, '{group}', '')"
    return plain if mark == "." else f"replace({plain}, '{mark}', '.')"


def without_parameters(comment: str) -> str:
    comment = re.sub(r"(?<=[0-9])%(?= )", " percent", comment)
    return _PARAMETER.sub(lambda x: f"\\u{{{ord(x[0]):x}}}", comment)


def _runs(value: str) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it is unsafe or invisible between quotes."""
    parameters = {found.start() for found in _PARAMETER.finditer(value)}
    odd = (c == "\\" or not c.isprintable() or at in parameters for at, c in enumerate(value))
    runs = groupby(zip(value, odd, strict=True), lambda pair: pair[1])
    return [("".join(c for c, _ in run), is_odd) for is_odd, run in runs] or [("", False)]


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
