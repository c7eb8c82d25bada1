"""Constants and applications in SMT-LIB2."""

from collections.abc import Sequence
from fractions import Fraction

from nesy.errors import InputError
from nesy.logic.vocabulary import Value, exact

LAST_CHARACTER = "\U0002ffff"


def applied(op: str, args: Sequence[str], unit: str) -> str:
    return f"({op} {' '.join(args)})" if len(args) > 1 else [*args, unit][0]


def cell_term(value: Value | None) -> str:
    if value is None:
        return "missing"
    kind = "text" if isinstance(value, str) else "truth" if isinstance(value, bool) else "number"
    return f"({kind} {as_term(value)})"


def as_term(value: Value) -> str:
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else real_term(exact(value))
    if any(c > LAST_CHARACTER for c in value):
        raise InputError(f"SMT-LIB has no string for {value!r}. Export as sympy or sql.")
    spelt = (c if " " <= c <= "~" and c != "\\" else f"\\u{{{ord(c):x}}}" for c in value)
    return '"' + "".join(spelt).replace('"', '""') + '"'


def whole_term(number: int) -> str:
    return f"(- {-number})" if number < 0 else str(number)


def real_term(number: Fraction) -> str:
    """In full, since every number here is a decimal."""
    places = 1
    while 10**places % number.denominator:
        places += 1
    whole, rest = divmod(int(abs(number) * 10**places), 10**places)
    size = f"{whole}.{rest:0{places}}"
    return f"(- {size})" if number < 0 else size
