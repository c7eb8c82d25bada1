"""Scores as text: a sum on one line, a table of points, and what the points mean."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from nesy.logic.floats import Floats
from nesy.logic.formula import MILLION, AnyScore, Score
from nesy.logic.links import Link
from nesy.logic.scoring import Scoring
from nesy.logic.vocabulary import Value, exact, tidy


def sum_text(score: AnyScore, conditions: Sequence[str], *, as_table: bool = False) -> str:
    """`conditions` are the texts of its formulas. A table has a line for each."""
    constant, *points = (_size_text(score, x) for x in (score.constant, *score.weights))
    if as_table and isinstance(score, Score):
        decimals = max((len(x.partition(".")[2]) for x in points), default=0)
        points = [f"{Decimal(x):.{decimals}f}" for x in points]
    width = max(map(len, points), default=0) if as_table else 0
    terms = [f"-{constant}" if score.constant < 0 else constant]
    for weight, size, condition in zip(score.weights, points, conditions, strict=True):
        factor = condition if re.fullmatch(r"[^\W\d]\w*", condition) else f"({condition})"
        terms.append(f"{'-' if weight < 0 else '+'} {size:>{width}} * {factor}")
    return ("\n    " if as_table else " ").join(terms)


def _size_text(score: AnyScore, weight: float) -> str:
    if isinstance(score, Score):
        return f"{Decimal(abs(weight)) / MILLION:f}"
    # A float32 has a shorter decimal that reads back as it does.
    shorter = (float(f"{abs(weight):.{digits}g}") for digits in range(6, 10))
    return repr(
        tidy(next((x for x in shorter if score.floats.rounded(x) == abs(weight)), abs(weight)))
    )


def link_text(link: Link, head: str) -> str:
    slope = "" if link.slope == 1 else f"{tidy(link.slope)!r} * "
    sign = "-" if link.intercept < 0 else "+"
    intercept = f" {sign} {tidy(abs(link.intercept))!r}" if link.intercept else ""
    return f"{link.kind}({head}) = {slope}score{intercept}."


def floats_text(floats: Floats, output: str) -> str:
    options = [output]
    if floats.divisor != 1:
        options.append(str(floats.divisor))
    if floats.softmax:
        options.append("softmax")
    return f"{floats.dtype}({', '.join(options)}).  % Scores are added in floating point, in order."


def cutoff_in(scoring: Scoring) -> tuple[Value, float] | None:
    """Of two classes, the linked one and the probability at which its score meets the other's.

    It is None if the class of the larger probability is always the one that is given.
    """
    if len(scoring.scores) != 2 or len(scoring.links) != 1:
        return None
    [(value, link)] = scoring.links.items()
    [rival] = (score for other, score in scoring.scores.items() if other != value)
    own = scoring.scores[value]
    if rival.args or not isinstance(own, Score) or not isinstance(rival, Score):
        return None

    def logit(total: int) -> float:
        return float(exact(link.slope) * total / MILLION + exact(link.intercept))

    # Totals lie a whole number of steps apart, and a tie goes to the first class.
    step = math.gcd(*own.weights) or 1
    least = rival.constant + (value != next(iter(scoring.scores)))
    least += (own.constant - least) % step
    if logit(least - step) <= 0 <= logit(least):
        return None
    return value, (1 + math.tanh(logit(least) / 2)) / 2


def against_probabilities(scoring: Scoring, head_of: Mapping[Value, str]) -> Iterator[str]:
    """Where the scores may decide for the less likely class."""
    if cutoff := cutoff_in(scoring):
        value, probability = cutoff
        yield (
            f"The least score that would give {head_of[value]} stands for "
            f"{100 * probability:.3g}%, so the decision may go against the likelier class."
        )
    elif len(scoring.links) > 1 and len({x.intercept for x in scoring.links.values()}) > 1:
        yield "The highest score may not be that of the likeliest class."
