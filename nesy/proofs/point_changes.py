"""How two scorecards differ, term by term. Regions of inputs would be too many to read."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from nesy.language.printing import formula_text, scoring_lines, value_text
from nesy.logic.formula import MILLION, Score, score_of
from nesy.logic.theory import Theory

_MOST_LISTED = 40


def point_changes(first: Theory, second: Theory) -> Iterator[str]:
    """A line for each term whose points differ, and for what the points mean."""
    old, new = _points(first), _points(second)
    if not old or not new:
        return
    changed = [key for key in {**old, **new} if old[key] != new[key]]
    for head, condition in changed[:_MOST_LISTED]:
        before, after = (f"{Decimal(x[head, condition]) / MILLION:f}" for x in (old, new))
        term = f"for {condition}" if condition else "to start with"
        yield f"{head} scores {before} {term} in the first, and {after} in the second."
    if more := changed[_MOST_LISTED:]:
        yield f"The points of {len(more):,} more terms differ."
    lines = scoring_lines(first), scoring_lines(second)
    for side, own, other in (("first", *lines), ("second", *lines[::-1])):
        yield from (f"Only the {side} has: {line}" for line in own if line not in other)


def _points(theory: Theory) -> Counter[tuple[str, str]]:
    points: Counter[tuple[str, str]] = Counter()
    for rule in theory.rules:
        if isinstance(score := score_of(rule.body), Score):
            head = value_text(rule.value)
            if len(theory.outputs) > 1:
                head = f"{value_text(rule.output)} = {head}"
            points[head, ""] += score.constant
            for weight, formula in zip(score.weights, score.args, strict=True):
                points[head, formula_text(formula, theory.vocabulary)] += weight
    return points
