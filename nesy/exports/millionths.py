"""Exact decimal sums for languages that have only floats and integers.

If a float is the nearest to `n / MILLION`, and `n` has at most 15 digits, then that quotient is its
shortest decimal. Sums of such cells can be taken in whole millionths.
"""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction

from nesy.errors import listed
from nesy.exports.decisions import Decisions
from nesy.language.printing import value_text
from nesy.logic.dates import SPANS
from nesy.logic.formula import MILLION, Comparison, names_in, walk
from nesy.logic.vocabulary import Vocabulary, exact

BOUND = 10**9


def in_millionths(node: Comparison, columns: Vocabulary) -> tuple[dict[str, int], int]:
    """Coefficients for the cells' millionths, and what `node.op` compares their sum with."""
    coefficients, constant = node.difference()
    beyond = largest_sum(coefficients, columns) + 1
    bound = max(Fraction(-beyond), min(-constant * MILLION, Fraction(beyond)))
    if node.op == "=" and bound % 1:
        return coefficients, beyond
    return coefficients, math.ceil(bound) if node.op in ("<", ">=") else math.floor(bound)


def largest_sum(coefficients: Mapping[str, int], columns: Vocabulary) -> int:
    """In millionths. A date or a time is a whole number, and may be over `BOUND`."""
    sizes = {name: SPANS.get(columns[name].unit, (0, BOUND))[1] for name in coefficients}
    return MILLION * sum(abs(k) * sizes[name] for name, k in coefficients.items())


def doubtful(decisions: Decisions) -> list[str]:
    """The columns in sums that can hold a number which is not a whole count of millionths."""
    nodes = walk([*decisions.theory.assumptions, *decisions.bodies])
    summed = names_in(node for node in nodes if isinstance(node, Comparison))
    columns = (c for c in decisions.columns if c.name in summed and c.unit not in SPANS)
    return [c.name for c in columns if c.open or not all(_fits(float(x)) for x in c.values)]


def condition(names: Iterable[str]) -> list[str]:
    """The sentence that tells the user, if there is need of one."""
    shown = listed(map(value_text, names), most=40)
    return [
        f"Sums are exact, in whole millionths. There is no answer if a cell of {shown} has over "
        "six decimals, or is a billion or more in size."
    ] * bool(shown)


def _fits(number: float) -> bool:
    return abs(number) < BOUND and (exact(number) * MILLION).denominator == 1
