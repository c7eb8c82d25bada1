"""Dates and times as people write them, and as the whole numbers that rules compare.

A "date" counts days and a "datetime" seconds from the start of 1970, in UTC where a zone is given.
A "time" counts seconds from midnight. What is finer than the unit is dropped.
"""

import re
from datetime import date, datetime, time, timedelta, timezone

Moment = date | datetime | time

DAY = 24 * 3600
SPANS = {
    "date": (-719_162, 2_932_896),
    "datetime": (-719_162 * DAY, 2_932_897 * DAY - 1),
    "time": (0, DAY - 1),
}
"""For each unit, its first and last number: the years 1 to 9999, or one day."""
DATE_ORDERS = ("dmy", "mdy")

_EPOCH = datetime(1970, 1, 1)
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], *(["sept"] if number == 9 else []))
}
_CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,][0-9]+)?)?"
    r"|(?= ?[ap]\.?m))(?: ?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"(?: ?(?P<zone>z|utc|gmt|[+-][0-9]{2}(?::?[0-9]{2})?)(?: utc)?)?"
_DAY, _YEAR = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?", r"(?P<year>[0-9]{4}|[0-9]{2})"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_DATES = (
    r"(?P<year>[0-9]{4})(?P<mark>[-/.])(?P<month>[0-9]{1,2}|[a-z]{3})(?P=mark)(?P<day>[0-9]{1,2})",
    rf"(?P<day>[0-9]{{1,2}})(?P<either>[-/])(?P<month>[0-9]{{1,2}})(?P=either){_YEAR}",
    # With points the day always comes first. 1.2.10 is rather a version.
    r"(?P<day>[0-9]{1,2})\. ?(?P<month>[0-9]{1,2})\. ?(?P<year>[0-9]{4})",
    r"(?P<day>[0-9]{2})\.(?P<month>[0-9]{2})\.(?P<year>[0-9]{2})",
    rf"{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
    rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMS = [re.compile(rf"{_WEEKDAY}{form}(?:(?:t|:|,? ){_CLOCK}{_ZONE})?") for form in _DATES]
_FULL_YEAR = r"(?P<year>[12][0-9]{3})"
_PERIODS = [
    re.compile(rf"{_FULL_YEAR}[-/](?P<month>[0-9]{{2}})"),
    re.compile(rf"(?P<month>[0-9]{{2}})/{_FULL_YEAR}"),
    re.compile(rf"{_MONTH}[-/ ]{_FULL_YEAR}"),
    re.compile(r"(?P<month>[a-z]{3})-(?P<year>[0-9]{2})"),  # A spreadsheet's Jan-24.
    re.compile(rf"{_FULL_YEAR}[- ]?q(?P<quarter>[1-4])"),
    re.compile(rf"q(?P<quarter>[1-4])[-/ ]{_FULL_YEAR}"),
    re.compile(rf"{_FULL_YEAR}-?w(?P<week>[0-9]{{2}})"),
]
_STAMPS = [
    re.compile(rf"{_WEEKDAY}{_MONTH} {_DAY} {_CLOCK}{_ZONE} {_FULL_YEAR}"),
    re.compile(
        rf"{_FULL_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})t(?P<hour>[0-9]{{2}})"
        rf"(?P<minute>[0-9]{{2}})(?P<second>[0-9]{{2}}){_ZONE}"
    ),
]
_ALL_FORMS = [*_FORMS, *_PERIODS, *_STAMPS, re.compile(_CLOCK)]
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}:[0-9]{2})?")
_LONGEST = 60


def moment_in(text: str, order: str = "dmy") -> Moment | None:
    """The date or time that the text is, if any. A week, month or quarter is its first day.

    `order` says whether 01/02/2024 starts with the day or the month.
    """
    if len(text) > _LONGEST or text.replace(".", "", 1).isdecimal():
        return None
    try:
        if _ISO.fullmatch(text):
            return datetime.fromisoformat(text) if len(text) > 10 else date.fromisoformat(text)
        text = " ".join(text.lower().split())
        found = next(filter(None, (form.fullmatch(text) for form in _ALL_FORMS)), None)
        return _moment(found.groupdict(), order) if found else None
    except ValueError:
        return None


def _moment(parts: dict[str, str | None], order: str) -> Moment:
    clock = None
    if parts.get("hour"):
        hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
        if parts.get("half"):
            if not 1 <= hour <= 12:
                raise ValueError("no such hour")
            hour = hour % 12 + (12 if parts["half"] == "p" else 0)
        clock = time(hour, minute, second, tzinfo=_zone(parts.get("zone")))
    if not (year := parts.get("year")):
        assert clock is not None
        return clock
    if week := parts.get("week"):
        return date.fromisocalendar(int(year), int(week), 1)
    if quarter := parts.get("quarter"):
        return date(int(year), 3 * int(quarter) - 2, 1)
    month, day = parts["month"] or "", parts.get("day") or "1"
    if parts.get("either") and order == "mdy":
        month, day = day, month
    found = date(_full_year(year), _MONTHS.get(month) or int(month), int(day))
    return found if clock is None else datetime.combine(found, clock)


def _full_year(digits: str) -> int:
    year = int(digits)
    if len(digits) == 4:
        return year
    if 40 <= year < 69:  # A birth in 1955, or a loan that runs until 2055.
        raise ValueError("the century is in doubt")
    return year + (2000 if year < 40 else 1900)


def _zone(text: str | None) -> timezone | None:
    if not text or text[0] not in "+-":
        return None
    offset = timedelta(hours=int(text[1:3]), minutes=int(text[3:].lstrip(":") or 0))
    return timezone(-offset if text[0] == "-" else offset)


def days_in(text: str) -> int:
    """How many days a text spans, of which `moment_in` gives the first."""
    found = next(filter(None, (form.fullmatch(text.lower()) for form in _PERIODS)), None)
    if not found or not isinstance(first := moment_in(text), date):
        return 1
    if found.groupdict().get("week"):
        return 7
    months = first.month - 1 + (3 if found.groupdict().get("quarter") else 1)
    return (date(first.year + months // 12, months % 12 + 1, 1) - first).days


def unit_of(moment: Moment) -> str:
    if isinstance(moment, datetime):
        return "datetime" if moment.time() != time() else "date"
    return "date" if isinstance(moment, date) else "time"


def count_of(moment: Moment, unit: str) -> int | None:
    """The moment in the unit, or None if it has no such part."""
    if isinstance(moment, time):
        return 3600 * moment.hour + 60 * moment.minute + moment.second if unit == "time" else None
    if unit == "time":
        return None
    count = moment.toordinal() - _EPOCH.toordinal()
    if unit == "datetime":
        count *= DAY
        if isinstance(moment, datetime):
            count += 3600 * moment.hour + 60 * moment.minute + moment.second
            count -= int((moment.utcoffset() or timedelta()).total_seconds())
    return count if SPANS[unit][0] <= count <= SPANS[unit][1] else None


def moment_text(count: float, unit: str) -> str:
    """In ISO 8601."""
    first, last = SPANS[unit]
    count = max(first, min(int(count), last))
    moment = _EPOCH + timedelta(seconds=count * DAY if unit == "date" else count)
    if unit == "datetime":
        return moment.isoformat()
    return moment.date().isoformat() if unit == "date" else moment.time().isoformat()
