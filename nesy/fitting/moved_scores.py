"""Moving the constant of a two-class scorecard, so that it decides at a given probability."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nesy.base.options import option
from nesy.errors import InputError
from nesy.logic.formula import MILLION, AnyScore, FloatScore, Score, fold, with_args
from nesy.logic.links import Link
from nesy.logic.scoring import Scoring
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value, exact
from nesy.model.scoring import linked_probabilities


def with_moved_constant(
    theory: Theory, scoring: Scoring, positive: Value, probability: float
) -> Theory:
    """Its scores give `positive` just where that has at least this probability.

    Whole points keep a whole constant. The search asks for the very probabilities that prediction
    gives, so the two cannot disagree by rounding.
    """
    check_movable(scoring)
    scoring = _without_link_of_constant(scoring)
    scores, links = scoring.scores, dict(scoring.links)
    rival, own = sorted(scores, key=lambda value: (value in links, value == positive))
    old, column = scores[rival], scoring.output.position(positive)
    low, high, total_at = _totals(scores[own], old)
    while low < high:  # Bisection, for the least total at which `own` is to be given.
        middle = (low + high) // 2
        totals = [np.array([total_at(middle) if x == own else old.constant]) for x in scores]
        is_positive = linked_probabilities(scoring, totals)[0, column] >= probability
        low, high = (low, middle) if is_positive == (own == positive) else (middle + 1, high)
    wins_ties = own == next(iter(scores))
    new = replace(old, constant=total_at(low if wins_ties else low - 1))
    if rival in links:
        links[rival] = _shifted(links[rival], old.constant - new.constant)
    bodies = fold(
        [rule.body for rule in theory.rules],
        lambda node, args: new if node is old else with_args(node, args),
    )
    rules = (replace(rule, body=body) for rule, body in zip(theory.rules, bodies, strict=True))
    return replace(theory, rules=tuple(rules), links=tuple(links.values()))


def check_movable(scoring: Scoring | None) -> None:
    """Raise unless the difference of the two scores settles the probability."""
    if scoring is None:
        raise InputError(
            f"{option('cutoff')} needs one score for each class, as in 'y = good scores 0.'"
        )
    unlinked = [score for value, score in scoring.scores.items() if value not in scoring.links]
    if any(score.args for score in unlinked):
        raise InputError(
            f"{option('cutoff')} needs scores that decide by the probability, and here a class has "
            "points but no logit. Give it a line such as 'logit(y = good) = score.'"
        )
    floats = [x.floats for x in scoring.scores.values() if isinstance(x, FloatScore)]
    is_rounded = floats and (not unlinked or floats[0].softmax or floats[0].divisor != 1)
    if scoring.kind != "logit" or is_rounded:
        raise InputError(
            f"{option('cutoff')} moves a constant that stands against a sum of log-odds, and these "
            "scores have none. Compare their probabilities with the cut-off yourself."
        )


def _without_link_of_constant(scoring: Scoring) -> Scoring:
    """The same probabilities, with the logit 0 for a class whose score is a bare number."""
    bare = [value for value, score in scoring.scores.items() if not score.args]
    if len(scoring.links) < 2 or not bare:
        return scoring
    [(own, link)] = ((value, link) for value, link in scoring.links.items() if value != bare[0])
    dropped = _shifted(scoring.links[bare[0]], scoring.scores[bare[0]].constant)
    intercept = float(exact(link.intercept) - exact(dropped.intercept))
    return replace(scoring, links={own: replace(link, intercept=intercept)})


def _shifted(link: Link, millionths: float) -> Link:
    """The link that gives the same logits to a score which is lower by so much."""
    shift = exact(link.slope) * int(millionths) / MILLION
    return replace(link, intercept=float(exact(link.intercept) + shift))


def _totals(own: AnyScore, rival: AnyScore) -> tuple[int, int, Callable[[int], Any]]:
    """Whole numbers from `low` to `high`, and the total that each stands for, in rising order.

    They include every value of `own` less the terms of `rival`, and the last is above them all.
    """
    if isinstance(own, Score):
        weights = [*own.weights, *(-int(weight) for weight in rival.weights)]
        step = math.gcd(*weights) or MILLION
        low, high = (sum(pick(x, 0) for x in weights) // step for pick in (min, max))
        return low, high + 1, lambda place: own.constant + place * step
    # Floats of one sign are in the order of their bits.
    dtype = own.floats.dtype
    bits = dtype.replace("float", "int")
    most = np.array(2 * sum(map(abs, (own.constant, *own.weights))) + 1, dtype).view(bits).item()
    return -most, most, lambda x: math.copysign(np.array(abs(x), bits).view(dtype).item(), x)
