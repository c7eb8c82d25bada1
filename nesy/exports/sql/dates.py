"""Reading a cell in SQL as a date or a time, stored as one or written in digits."""

from nesy.exports.sql.numbers import spells_missing
from nesy.exports.sql.steps import Column, case, is_in
from nesy.logic.cells import missing_codes
from nesy.logic.dates import DAY, SPANS
from nesy.logic.numerals import plain_number
from nesy.logic.vocabulary import Concept

_TWO = "[0-9][0-9]"
_YEAR = 2 * _TWO


def read_moment(column: Column, concept: Concept, name: str) -> str:
    """As days or seconds from 1970, or seconds from midnight."""
    dialect, text = column.dialect, column.text(is_iso=True)
    is_missing = spells_missing(column, concept, text)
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
