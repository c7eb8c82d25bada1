"""Constants that ProbLog 2.3 and nesy read alike."""

import re

from nesy.errors import InputError
from nesy.logic.vocabulary import Value
from nesy.programs.operators import INFIX, PREFIX
from nesy.programs.printing import term_text

OPERATORS = {*INFIX, *PREFIX, "as"}


def as_term(value: Value) -> str:
    if not isinstance(value, str):
        if round(value, 15) != value:
            raise InputError(
                f"ProbLog would round {value!r} to 15 decimals. Export as smt2, sympy or sql."
            )
        return repr(value).lower()
    if re.fullmatch("[a-z][a-zA-Z0-9_]*", value) and value not in OPERATORS:
        return value
    spelt = term_text(f" {value}")[2:-1]  # The space makes sure of quotes.
    # To ProbLog any backslash escapes the last quote, so an escaped line end, which is nothing,
    # stands between them.
    return f"'{spelt}\\\n'" if spelt.endswith("\\") else f"'{spelt}'"
