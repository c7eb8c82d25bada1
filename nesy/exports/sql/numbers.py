"""Reading a cell in SQL as a number or a percentage, whether it is stored as one or as text."""

import math
from collections.abc import Sequence
from decimal import Decimal

from nesy.exports.sql.dialects import Dialect, without_groups
from nesy.exports.sql.steps import Column, case, is_in
from nesy.logic.cells import ALWAYS_MISSING, missing_codes
from nesy.logic.numerals import CURRENCIES, LARGEST
from nesy.logic.vocabulary import Concept, folded


def read_number(column: Column, concept: Concept, constants: Sequence[float], name: str) -> str:
    """`constants` are those that the rules compare it with."""
    dialect, codes = column.dialect, missing_codes(concept)
    text, stored = column.text(), column.stored()
    skipped = [(f"{stored} IS NOT NULL OR {spells_missing(column, concept, text)}", "NULL")]
    if concept.unit == "percent":
        digits = column.trimmed(f"substr({text}, 1, {dialect.length}({text}) - 1)")
        scaled = (dialect.like(text, "*%"), dialect.concat(digits, "'e-2'"))
        bare = column.then("bare", case([*skipped, scaled], f"lower({text})"))
    else:
        amount = column.trimmed(dialect.trim(f"lower({text})", dialect.trimmable(CURRENCIES)))
        twice = dialect.like(text, f"*[{CURRENCIES}]*[{CURRENCIES}]*")
        bare = column.then("bare", case([*skipped, (twice, text)], amount))
    point = column.then("point", numeral(dialect, bare, "."), is_number=True)
    comma = column.also("comma", numeral(dialect, bare, ","), is_number=True)
    readings = [comma, point] if concept.decimal == "," else [point, comma]
    compared = [*constants, *codes]
    written = _as_written(dialect, bare, f"COALESCE({', '.join(readings)})", compared)
    if dialect.has_nan:
        stored = f"NULLIF({stored}, 'NaN')"
    number = f"COALESCE({stored}, {written},\n    {_infinity(column, bare)})"
    branches = []
    if codes or LARGEST in map(abs, constants) or concept.unit == "percent":
        number = column.then("number", number, is_number=True)
        for sign, limit in ((">", LARGEST), ("<", -LARGEST)):
            if limit in compared:
                end = "NULL" if limit in codes else dialect.number(limit)
                branches.append((f"{number} {sign}= {dialect.number(limit)}", end))
        if codes:
            branches.append((is_in(number, [dialect.number(x) for x in codes]), "NULL"))
        read = column.finish(name, case(branches, number), is_number=True)
    else:
        read = number = column.finish(name, number, is_number=True)

    column.doubts.append(f"{bare} IS NOT NULL AND {number} IS NULL")
    if not concept.decimal:
        column.doubts.append(f"{point} <> {comma} AND {dialect.position}({bare}, ',') > 0")
    if concept.unit == "percent":
        is_large = f"abs({read}) > 1 AND abs({read}) < {dialect.number(LARGEST)}"
        column.doubts.append(f"{is_large} AND NOT ({dialect.like(text, '*%')})")
    if huge := [x for x in compared if 2**53 <= abs(x) < LARGEST]:
        # A long integer may have been rounded to one of these.
        in_full = column.among(text, (f"{Decimal(repr(x)):.0f}" for x in huge))
        is_tied = is_in(number, [dialect.number(x) for x in huge])
        is_float = dialect.like(text, "*[.eE]*")
        column.doubts.append(f"{is_tied} AND NOT ({is_float} OR {in_full})")
    return read


def spells_missing(column: Column, concept: Concept, text: str) -> str:
    """Rarer spellings are no number or date either, so they get no answer."""
    words = [folded(x) for x in concept.missing if x.lower() != x.upper()]
    exactly = column.among(text, [*ALWAYS_MISSING, *concept.missing])
    return f"{exactly} OR {column.among(f'lower({text})', words)}" if words else exactly


def numeral(dialect: Dialect, text: str, mark: str) -> str:
    """The number that a text spells with this decimal mark, or NULL."""
    group = "," if mark == "." else "."
    number = dialect.as_double(without_groups(text, mark, group))
    return f"CASE WHEN {dialect.is_numeral(text, mark, group)}\n    THEN {number} END"


def is_missing_code(column: Column, concept: Concept, text: str, stored: str) -> str:
    """Whether a cell that may hold anything is a number that stands for missing."""
    dialect, codes = column.dialect, missing_codes(concept)
    bare = column.then("bare", f"lower({text})")
    written = _as_written(dialect, bare, numeral(dialect, bare, "."), codes)
    number = f"COALESCE({stored}, {written},\n    {_infinity(column, bare)})"
    number = column.then("number", number, is_number=True)
    is_rare = dialect.like(bare, f"*[{CURRENCIES}%\u2212 \xa0\u202f'\u2019,]*")
    is_word = dialect.like(bare, "*[a-df-z:/]*")
    has_digit = dialect.like(bare, "*[0-9]*")
    column.doubts.append(f"{number} IS NULL AND {is_rare} AND {has_digit} AND NOT ({is_word})")
    if LARGEST in map(abs, codes):
        is_infinite = " OR ".join(dialect.like(bare, glob) for glob in ("*inf*", "*\u221e*"))
        column.doubts.append(f"{number} IS NULL AND {is_rare} AND ({is_infinite})")
    signs = {LARGEST: ">=", -LARGEST: "<="}
    return " OR ".join(f"{number} {signs.get(x, '=')} {dialect.number(x)}" for x in codes)


def _infinity(column: Column, bare: str) -> str:
    words = ("inf", "infinity", "\u221e")
    above = column.among(bare, [sign + word for word in words for sign in ("", "+")])
    below = column.among(bare, [f"-{word}" for word in words])
    return case([(above, repr(LARGEST)), (below, repr(-LARGEST))])


def _as_written(dialect: Dialect, bare: str, number: str, constants: Sequence[float]) -> str:
    """The number, put right where the database could round it to the wrong side of a constant."""
    near = [math.nextafter(x, end) for x in constants for end in (-math.inf, x, math.inf)]
    branches = []
    for x in dialect.misread(list(dict.fromkeys(near))):
        is_it = f"{bare} = '{x!r}'"
        if float(f"{x:.15g}") == x:  # No other short decimal is as near.
            is_it = f"{is_it} OR {number} = {x!r} AND {dialect.length}({bare}) < 17"
        branches.append((is_it, dialect.number(x)))
    return case(branches, number)
