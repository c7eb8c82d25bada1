"""Numbers as people write them."""

import math
import re
import sys
from decimal import Decimal

LARGEST = sys.float_info.max
"""An infinity is read as this. It is beyond every threshold, and a real number to a solver."""
CURRENCIES = "$\u20ac\xa3\xa5"
MOST_CHARACTERS = 400
"""A longer text is no number. A float64 written out in full has up to 309 digits."""

_GROUPS = " \xa0\u202f'\u2019"
"""What may stand between groups of digits, besides the mark that is not the decimal one."""
_AMOUNT = re.compile(rf"([+-]?)[{CURRENCIES}]\s*(.*)|(.*?)\s*[{CURRENCIES}]")
_INFINITY = re.compile(r"[+-]?(?:inf|infinity|\u221e)", re.IGNORECASE | re.ASCII)
_NUMERIC = re.compile(
    rf"(?:\([{CURRENCIES}]?)?[+-]?[.,]?[0-9][0-9.,\s'\u2019]*+(?:[eE][+-]?[0-9]+)?\s*[%)-]?"
)


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    between, mark = f"[{group}{_GROUPS}]", re.escape(mark)
    grouped = f"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{2,3}}(?=[{group}]))*(?:{between}[0-9]{{3}})+"
    digits = f"(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+"
    return re.compile(rf"([+-]?(?:{digits}))(?:([eE][+-]?[0-9]+)|\s*(%))?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    mark: str.maketrans({mark: ".", **dict.fromkeys(_GROUPS + group)})
    for mark, group in (".,", ",.")
}


def number_in(text: str, mark: str = ".") -> float:
    """The number, or NaN if the text is none. `mark` is the decimal mark. 8.6% is 0.086."""
    text = _bare(text)
    if found := _PATTERNS[mark].fullmatch(text):
        digits, exponent, percent = found.groups("")
        number = float(digits.translate(_TO_PLAIN[mark]) + ("e-2" if percent else exponent))
        return max(-LARGEST, min(number, LARGEST))
    if _INFINITY.fullmatch(text):
        return -LARGEST if text[0] == "-" else LARGEST
    return math.nan


def _bare(text: str) -> str:
    """The text with a plain minus, and without a currency sign that stands before or after it."""
    if len(text) > MOST_CHARACTERS:
        return ""
    text = text.replace("\u2212", "-").strip()
    amount = _AMOUNT.fullmatch(text) if not text[:1].isdigit() or text[-1] in CURRENCIES else None
    return "".join(amount.groups("")) if amount else text


def looks_numeric(text: str) -> bool:
    """Whether the text is a number in some spelling, even one that cannot be read safely."""
    text = _bare(text)
    if re.fullmatch(r"[0-9]+(?:\.[0-9]+){2,}", text):  # Unless in threes, a date or a version.
        return _PATTERNS[","].fullmatch(text) is not None
    return bool(_NUMERIC.fullmatch(text) or _INFINITY.fullmatch(text))


def plain_number(text: str) -> int | float | None:
    """The number that is spelt exactly so, if there is one."""
    if not re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", text):
        return None
    number = float(text) if "." in text else int(text)
    return number if repr(number) == text else None


def has_leading_zero(text: str) -> bool:
    """Whether it is a code such as 007, or 042.1."""
    return re.fullmatch(r"0[0-9]+(\.[0-9]+)?", text) is not None


def is_rounded(text: str) -> bool:
    """Whether it is a whole number that no float64 stands for."""
    if not 15 < len(text) <= MOST_CHARACTERS or not re.fullmatch("[+-]?[0-9]+", text):
        return False
    return Decimal(text) != Decimal(repr(float(text)))


def percent_text(number: float) -> str:
    return f"{Decimal(repr(number)).scaleb(2).normalize():f}%"
