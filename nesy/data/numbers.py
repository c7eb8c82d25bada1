"""Numbers as people write them."""

import re
from collections.abc import Sequence

import numpy as np

_GROUPS = " \xa0\u202f'\u2019"
"""What may stand between groups of digits, besides the mark that is not the decimal one."""
CURRENCIES = "$\u20ac\xa3\xa5"
_AMOUNT = re.compile(rf"([+-]?)[{CURRENCIES}]\s*(.*)|(.*?)\s*[{CURRENCIES}]")
MOST_CHARACTERS = 400
"""A longer text is no number. A float64 written out in full has up to 309 digits."""


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    between, mark = f"[{group}{_GROUPS}]", re.escape(mark)
    grouped = f"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{2,3}}(?=[{group}]))*(?:{between}[0-9]{{3}})+"
    digits = f"(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+"
    return re.compile(f"[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_NUMERIC = re.compile(
    rf"(?:\([{CURRENCIES}]?)?[+-]?[.,]?[0-9][0-9.,\s'\u2019]*+(?:[eE][+-]?[0-9]+)?\s*[%)-]?"
)


def parse_numbers(texts: Sequence[str], mark: str) -> np.ndarray:
    """The numbers, with NaN for a text that is none. `mark` is the decimal mark, "." or ","."""
    pattern = _PATTERNS[mark]
    plain = str.maketrans({mark: ".", **dict.fromkeys(_GROUPS + ".,".replace(mark, ""))})
    if mark == "." and re.fullmatch(r"[0-9.eE+\-\n]*", "\n".join(texts)):
        try:
            return np.array(list(map(float, texts)), float)
        except ValueError:
            pass
    bare = map(_bare, texts)
    return np.array([float(x.translate(plain)) if pattern.fullmatch(x) else np.nan for x in bare])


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
    return _NUMERIC.fullmatch(text) is not None


def plain_number(text: str) -> int | float | None:
    """The number that is spelt exactly so, if there is one."""
    if not re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", text):
        return None
    number = float(text) if "." in text else int(text)
    return number if repr(number) == text else None
