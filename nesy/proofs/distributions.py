"""Whether scores that are said to be probabilities form a distribution on every input."""

from collections import defaultdict
from collections.abc import Iterable

from nesy.logic.floats import Floats
from nesy.logic.formula import MILLION, Connective, FloatScore, Formula, Score, any_of, negation
from nesy.logic.graph import to_table
from nesy.logic.scoring import Scoring
from nesy.logic.vocabulary import Value
from nesy.model.scoring import TOLERANCE

_ROUNDING = 1e-9


def no_distribution(scoring: Scoring) -> Formula:
    """Where one of the probabilities is below 0, or they do not add up to 1."""
    total, room = _sum(scoring, scoring.scores), TOLERANCE + _ROUNDING
    sides = [(total, _number(1 - room)), (_number(1 + room), total)]
    for value, score in scoring.scores.items():
        if min(score.constant, scoring.links[value].intercept, *score.weights) < 0:
            sides.append((_sum(scoring, [value]), _number(-_ROUNDING)))
    return any_of(negation(Connective("highest", pair)) for pair in sides)


def _sum(scoring: Scoring, values: Iterable[Value]) -> FloatScore:
    """Of these classes. A leaf that they share is one term, so that each tree is constant."""
    scores = {value: scoring.scores[value] for value in values}
    rows = iter(to_table([arg for score in scores.values() for arg in score.args])[1])
    constant, weights, args = 0.0, defaultdict[object, float](float), dict[object, Formula]()
    for value, score in scores.items():
        scale = scoring.slope / (MILLION if isinstance(score, Score) else score.floats.divisor)
        constant += scale * score.constant + scoring.links[value].intercept
        for place, (weight, arg) in enumerate(zip(score.weights, score.args, strict=True)):
            key = place, next(rows)
            weights[key] += scale * weight
            args[key] = arg
    return FloatScore(constant, (*weights.values(),), (*args.values(),), Floats("float64"))


def _number(number: float) -> FloatScore:
    return FloatScore(number, (), (), Floats("float64"))
