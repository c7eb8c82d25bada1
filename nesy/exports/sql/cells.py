"""Reading a cell in SQL as `read_cell` does, whether it is stored with a type or as text.

Each reader adds steps to a `Column`, and `doubts` for the cells that it cannot be sure of.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial

from nesy.exports.spellings import Spellings, inverted, ranges
from nesy.exports.sql.dialects import Dialect, without_groups
from nesy.exports.sql.steps import Column, case, is_in
from nesy.logic.cells import ALWAYS_MISSING, as_digit, cell_text, missing_codes
from nesy.logic.dates import DAY, SPANS
from nesy.logic.numerals import CURRENCIES, LARGEST, plain_number
from nesy.logic.vocabulary import Concept, Value, folded

_MOST_NESTED = 10
"""SQLite's parser has a shallow stack."""
_TRUTHS = {"yes", "no", "y", "n", "t", "f", "on", "off", "0", "1"}
"""What a loader may turn into a Boolean, besides true and false."""
_TWO = "[0-9][0-9]"
_YEAR = 2 * _TWO


def label(dialect: Dialect, concept: Concept, value: Value | None) -> str:
    """What stands for a value once it is read. A column's labels are all of one type."""
    if value is None:
        return "NULL"
    if _has_numbers(concept):
        return "-1" if isinstance(value, str) else dialect.number(value)
    return dialect.text(cell_text(value))


def read_category(column: Column, spellings: Spellings, name: str) -> str:
    """A category, a Boolean, or anything that is not missing, as its `label`."""
    dialect, concept = column.dialect, spellings.concept
    text = column.text()
    numbers = {x: value for x, value in spellings.numbers.items() if abs(x) < 1e15}
    needs_number = bool(numbers or spellings.codes or concept.cuts or missing_codes(concept))
    stored = column.stored(verbatim=concept.verbatim) if needs_number or dialect.has_nan else ""
    key = _folded(column, text, spellings) if spellings.loose else text
    labelled = partial(label, dialect, concept)

    def lookup(sql: str, table: Mapping[str, Value | None]) -> list[tuple[str, str]]:
        held = {x: v for x, v in table.items() if dialect.has_nul or "\0" not in x}
        return [(column.among(sql, xs), labelled(v)) for v, xs in inverted(held).items()]

    other = labelled(spellings.other)
    branches = [(f"{text} IS NULL", "NULL")]
    if dialect.has_nan:
        branches.append((f"{stored} = 'NaN'", "NULL"))
    if missing_codes(concept):
        branches.append((_is_missing_code(column, concept, text, stored), "NULL"))
    elif numbers and not concept.cuts:
        # A stored number prints in many ways, and not always in full.
        known = {dialect.number(x): v for x, v in numbers.items()}
        branches += [(is_in(stored, xs), labelled(v)) for v, xs in inverted(known).items()]
        branches.append((f"abs({stored}) < 1e15", other))
    if spellings.codes:
        column.doubts.append(is_in(stored, [dialect.number(x) for x in spellings.codes]))
    branches += [*lookup(text, spellings.exact), *lookup(key, spellings.loose)]
    if concept.cuts and not concept.unit:  # One of dates or percentages goes by its name.
        amount = f"COALESCE({stored}, {_numeral(dialect, text, '.')})"
        amount = column.then("number", amount, is_number=True)
        tests = [*(f"<= {dialect.number(cut)}" for cut in concept.cuts), "IS NOT NULL"]
        pairs = zip(tests, concept.values, strict=True)
        branches += [(f"{amount} {test}", labelled(value)) for test, value in pairs]
    if all(value == "NULL" for _, value in branches) and other == "NULL":
        other = "''"  # Nothing tests it, but it needs a type.
    read = column.finish(name, case(branches, other), is_number=_has_numbers(concept))
    if concept.open and concept.is_boolean:
        column.doubts.append(f"{read} = {other}")
    elif concept.open:
        column.doubts += _doubts(column, spellings, text, key)
    return read


def _doubts(column: Column, spellings: Spellings, text: str, key: str) -> Iterable[str]:
    dialect = column.dialect
    if spellings.doubtful and not dialect.normalises:
        tests = [dialect.like(key, _holding(ranges(spellings.doubtful)))]
        if foreign := [span for span in spellings.foreign if not span[0].isupper()]:
            tests.append(f"NOT ({dialect.like(key, _holding(foreign))})")
        tests.append(f"NOT ({column.among(key, spellings.loose)})")
        if odd := [x for x in spellings.exact if not spellings.doubtful.isdisjoint(x)]:
            tests.append(f"NOT ({column.among(text, odd)})")
        yield "\n      AND ".join(tests)
    if not dialect.normalises:
        for piece in spellings.deceptive:
            yield f"{dialect.position}({text}, {dialect.text(piece)}) > 0"
    listed = set(map(folded, spellings.concept.spellings[0]))
    is_read = spellings.takes_truths or listed & {"true", "false"}
    if dialect.is_boolean and listed & _TRUTHS and not is_read:
        truth = case([(dialect.is_boolean(column.cell), "1")])
        yield f"{column.first('boolean', truth, is_number=True)} = 1"


def _holding(spans: Iterable[tuple[str, str]]) -> str:
    return f"*[{''.join(a if a == b else f'{a}-{b}' for a, b in spans)}]*"


def _has_numbers(concept: Concept) -> bool:
    return concept.is_boolean or (concept.is_numeric and not concept.open)


def _folded(column: Column, text: str, spellings: Spellings) -> str:
    """As much of `folded` as can make the text one of the keys."""
    dialect, pairs = column.dialect, dict[str, str]()
    for variant, fold in spellings.variants.items():
        if dialect.normalises and len(variant) > 1:
            continue
        # The others' ASCII letters are lowered first. Old Unicode tables lack later letters.
        is_lowered = dialect.lowers_unicode and variant < "\u0460" and variant.lower() == fold
        if not is_lowered or len(variant) > 1 or len(fold) > 1:
            pairs[_lowered(dialect, variant)] = fold
    if dialect.lowers_unicode and any("i" in key for key in spellings.loose):
        text = f"replace({text}, {dialect.text(chr(0x130))}, {dialect.text(folded(chr(0x130)))})"
    replacements = list(pairs.items())
    if any(" " in key for key in spellings.loose):
        if dialect.normalises:
            replacements += [(c, " ") for c in sorted(spellings.doubtful) if _stays_space(c)]
        # A run of spaces becomes one. No capital is left in the text, so X can mark them.
        replacements += [(" ", " X"), ("X ", ""), ("X", "")]
    key = dialect.lower(text)
    for place, (old, new) in enumerate(replacements, 1):
        key = f"replace({key}, {dialect.text(old)}, {dialect.text(new)})"
        if place % _MOST_NESTED == 0 and place < len(replacements):
            key = column.then("key", key)
    return column.then("key", key)


def _lowered(dialect: Dialect, variant: str) -> str:
    is_apart = dialect.lowers_unicode and len(variant) > 1
    return "".join(c.lower() if c.isascii() or is_apart else c for c in variant)


def _stays_space(character: str) -> bool:
    """Whether it is white space that NFKC does not turn into a plain space."""
    return character.isspace() and (character < "\xa0" or character in "\u1680\u2028\u2029")


def read_number(column: Column, concept: Concept, constants: Sequence[float], name: str) -> str:
    """A number or a percentage. `constants` are those that the rules compare it with."""
    dialect, codes = column.dialect, missing_codes(concept)
    text, stored = column.text(), column.stored(verbatim=concept.verbatim)
    skipped = [(f"{stored} IS NOT NULL OR {_spells_missing(column, concept, text)}", "NULL")]
    if concept.unit == "percent":
        digits = column.trimmed(f"substr({text}, 1, {dialect.length}({text}) - 1)")
        scaled = (dialect.like(text, "*%"), dialect.concat(digits, "'e-2'"))
        bare = column.then("bare", case([*skipped, scaled], f"lower({text})"))
    else:
        amount = column.trimmed(dialect.trim(f"lower({text})", dialect.trimmable(CURRENCIES)))
        twice = dialect.like(text, f"*[{CURRENCIES}]*[{CURRENCIES}]*")
        bare = column.then("bare", case([*skipped, (twice, text)], amount))
    point = column.then("point", _numeral(dialect, bare, "."), is_number=True)
    comma = column.also("comma", _numeral(dialect, bare, ","), is_number=True)
    readings = [comma, point] if concept.decimal == "," else [point, comma]
    if concept.verbatim:
        truths = [(f"lower({text}) = '{word}'", as_digit(word)) for word in ("true", "false")]
        readings.append(case(truths))
    compared = [*constants, *codes]
    if dialect.has_nan:
        stored = f"NULLIF({stored}, 'NaN')"
    number = _any_number(column, stored, bare, f"COALESCE({', '.join(readings)})", compared)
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


def _spells_missing(column: Column, concept: Concept, text: str) -> str:
    """Whether the text means missing. Rarer spellings are no number either, so get no answer."""
    words = [folded(x) for x in concept.missing if x.lower() != x.upper()]
    exactly = column.among(text, [*ALWAYS_MISSING, *concept.missing])
    return f"{exactly} OR {column.among(f'lower({text})', words)}" if words else exactly


def _numeral(dialect: Dialect, text: str, mark: str) -> str:
    """The number that a text spells with this decimal mark, or NULL."""
    group = "," if mark == "." else "."
    number = dialect.as_double(without_groups(text, mark, group))
    return f"CASE WHEN {dialect.is_numeral(text, mark, group)}\n    THEN {number} END"


def _is_missing_code(column: Column, concept: Concept, text: str, stored: str) -> str:
    """Whether a cell that may hold anything is a number that stands for missing."""
    dialect, codes = column.dialect, missing_codes(concept)
    bare = column.then("bare", f"lower({text})")
    number = _any_number(column, stored, bare, _numeral(dialect, bare, "."), codes)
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


def _any_number(
    column: Column, stored: str, bare: str, parsed: str, constants: Sequence[float]
) -> str:
    """The stored number, or else the one `parsed` from the text `bare`, or else an infinity."""
    written = _as_written(column.dialect, bare, parsed, constants)
    words = ("inf", "infinity", "\u221e")
    above = column.among(bare, [sign + word for word in words for sign in ("", "+")])
    below = column.among(bare, [f"-{word}" for word in words])
    infinity = case([(above, repr(LARGEST)), (below, repr(-LARGEST))])
    return f"COALESCE({stored}, {written},\n    {infinity})"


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


def read_moment(column: Column, concept: Concept, name: str) -> str:
    """A date or a time, as days or seconds from 1970, or seconds from midnight."""
    dialect, text = column.dialect, column.text(column.dialect.as_iso_text)
    is_missing = _spells_missing(column, concept, text)
    numbers = [x for x in map(plain_number, concept.missing) if x is not None]
    codes = [dialect.number(x) for x in numbers]
    if dialect.has_nan:
        codes.append("'NaN'")
    if codes:
        stored = column.stored()
        is_missing += "".join(f" OR {stored} = {code}" for code in codes)
    bare = column.then("bare", case([(is_missing, "NULL")], f"lower({text})"))
    if concept.unit == "time":
        seconds, zone = _clock(column, bare)
        count = case([(f"{zone} = ''", seconds)])
    else:
        spaced = dialect.concat(f"replace({bare}, 't', ' ')", "' '")
        end = f"{dialect.position}({spaced}, ' ')"
        day = column.then("day", f"substr({bare}, 1, {end} - 1)")
        is_bare = f"{dialect.length}({bare}) < {end}"
        clock = column.also("clock", case([(is_bare, "'00:00'")], f"substr({bare}, {end} + 1)"))
        days = _days(column, concept, day)
        seconds, zone = _clock(column, clock)
        moment = f"{dialect.as_double(days)} * {DAY} + {seconds} - {_offset(column, zone)}"
        moment = column.then("moment", moment, is_number=True)
        # A date is the one that is written, whatever its zone.
        count = case([(f"{moment} IS NOT NULL", days)]) if concept.unit == "date" else moment
    count = column.then("count", count, is_number=True)
    first, last = SPANS[concept.unit]
    column.doubts.append(f"{bare} IS NOT NULL AND {count} IS NULL")
    column.doubts.append(f"{count} NOT BETWEEN {first} AND {last}")
    absent = [str(x) for x in missing_codes(concept)]
    branches = [(is_in(count, absent), "NULL")] if absent else []
    return column.finish(name, case(branches, count), is_number=True)


def _days(column: Column, concept: Concept, day: str) -> str:
    dialect = column.dialect

    def padded(text: str, *shapes: tuple[str, int]) -> str:
        """With a zero after the given number of characters, if it has that shape."""
        branches = [
            (dialect.like(text, glob), dialect.concat(*_split(text, at))) for glob, at in shapes
        ]
        return column.then("day", case(branches, text))

    day = padded(day, ("[0-9][-/.]*", 0), (f"{_YEAR}?[0-9][-/.]*", 5))
    day = padded(day, (f"{_TWO}[-/.][0-9][-/.]*", 3), (f"{_YEAR}?{_TWO}?[0-9]", 8))
    first, second, year = f"substr({day}, 1, 2)", f"substr({day}, 4, 2)", f"substr({day}, 7)"
    dmy = dialect.concat(year, "'-'", second, "'-'", first)
    mdy = dialect.concat(year, "'-'", first, "'-'", second)
    is_ymd = dialect.like(day, f"{_YEAR}[-/.]{_TWO}[-/.]{_TWO}")
    is_ymd += f" AND substr({day}, 5, 1) = substr({day}, 8, 1)"
    is_other = dialect.like(day, f"{_TWO}[-/.]{_TWO}[-/.]{_YEAR}")
    is_other += f" AND substr({day}, 3, 1) = substr({day}, 6, 1)"
    branches = [
        (is_ymd, f"replace(replace({day}, '/', '-'), '.', '-')"),
        (f"NOT ({is_other})", "NULL"),
        (f"substr({day}, 3, 1) = '.' OR {first} > '12' OR {first} = {second}", dmy),
        (f"{second} > '12'", mdy),
    ]
    either = {"dmy": dmy, "mdy": mdy}.get(concept.date_order, "NULL")
    iso = column.then("iso", case(branches, either))
    is_day = f"{iso} > '0001' AND substr({iso}, 6, 2) BETWEEN '01' AND '12'"
    is_day += f" AND substr({iso}, 9) BETWEEN '01' AND '31'"
    return column.then("days", case([(is_day, dialect.days(iso))]), is_number=True)


def _split(text: str, at: int) -> list[str]:
    return [f"substr({text}, 1, {at})", "'0'", f"substr({text}, {at + 1})"] if at else ["'0'", text]


def _clock(column: Column, clock: str) -> tuple[str, str]:
    """The seconds from midnight, and what follows them and their fraction."""
    dialect = column.dialect
    short = (dialect.like(clock, "[0-9]:*"), dialect.concat("'0'", clock))
    clock = column.then("clock", case([short], clock))
    has_seconds = dialect.like(clock, "?????:[0-5][0-9]*")
    hours, minutes, rest = (dialect.as_integer(f"substr({clock}, {at}, 2)") for at in (1, 4, 7))
    is_clock = f"{dialect.like(clock, f'{_TWO}:[0-5][0-9]*')} AND {clock} < '24'"
    whole = f"3600 * {hours} + 60 * {minutes}"
    branches = [(f"NOT ({is_clock})", "NULL"), (has_seconds, f"{whole} + {rest}")]
    seconds = column.then("seconds", case(branches, whole), is_number=True)
    has_fraction = dialect.like(clock, "?????:[0-5][0-9][.,][0-9]*")
    ends = [(has_fraction, dialect.after_digits(f"substr({clock}, 10)"))]
    ends.append((has_seconds, f"substr({clock}, 9)"))
    return seconds, column.also("zone", f"ltrim({case(ends, f'substr({clock}, 6)')})")


def _offset(column: Column, zone: str) -> str:
    dialect = column.dialect
    digits = f"replace({zone}, ':', '')"
    hours, minutes = (dialect.as_integer(f"substr({digits}, {at}, 2)") for at in (2, 4))
    sign = case([(f"substr({zone}, 1, 1) = '-'", "-60")], "60")
    shapes = (dialect.like(zone, f"[+-][01][0-9]{mark}[0-5][0-9]") for mark in (":", ""))
    return case(
        [
            (column.among(zone, ["", "z", "utc", "gmt"]), "0"),
            (dialect.like(zone, "[+-][01][0-9]"), f"{sign} * 60 * {hours}"),
            (" OR ".join(shapes), f"{sign} * (60 * {hours} + {minutes})"),
        ]
    )
