"""The points and the probabilities that a model's scores give to rows."""

from collections.abc import Mapping

import numpy as np

from nesy.data.cells import Cells
from nesy.data.crisp import totals_of
from nesy.errors import InputError
from nesy.logic.formula import MILLION, Score
from nesy.logic.scoring import Scoring, scores_of, scoring_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import exact
from nesy.records.fitted import Fitted

TOLERANCE = 1e-4
"""How far from 1 the probabilities that scores give directly may add up to."""


def scoring_for(theory: Theory, fitted: Fitted | None, output: str) -> Scoring | None:
    """What gives a plain table's probabilities, unless its rules' training counts do."""
    is_counted = fitted is not None and fitted.counts is not None
    return None if is_counted or theory.relation != "exact" else scoring_of(theory, output)


def points_of(theory: Theory, output: str, cells: Mapping[str, Cells], rows: int) -> np.ndarray:
    """`[rows, classes]`: each class's score, or NaN if it has none."""
    concept, scores = theory.outputs[output], scores_of(theory, output)
    points = np.full((rows, len(concept.values)), np.nan)
    totals = totals_of(list(scores.values()), cells, rows)
    for (value, score), total in zip(scores.items(), totals, strict=True):
        points[:, concept.position(value)] = total / MILLION if isinstance(score, Score) else total
    return points


def linked_probabilities(scoring: Scoring, totals: list[np.ndarray]) -> np.ndarray:
    """`[rows, classes]`, from what `totals_of` gives for the scored classes."""
    values = linked_values(scoring, totals)
    if scoring.kind == "logit":
        values = softmax(values)
    elif (values < 0).any() or (abs(values.sum(axis=1) - 1) > TOLERANCE).any():
        raise InputError(
            f"The scores of {scoring.output.name!r} are said to be probabilities, but some are "
            "below 0 or do not add up to 1. Scale them, or say that they give logits."
        )
    probs = np.zeros((len(values), len(scoring.output.values)))
    probs[:, [scoring.output.position(value) for value in scoring.scores]] = values
    return probs


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def linked_values(scoring: Scoring, totals: list[np.ndarray]) -> np.ndarray:
    """`[rows, scored classes]` of logits or probabilities."""
    values = np.zeros((len(totals[0]), len(totals)))
    for column, (value, score), total in zip(values.T, scoring.scores.items(), totals, strict=True):
        if (link := scoring.links.get(value)) is None:
            continue
        if not isinstance(score, Score):
            column[:] = link.slope * total.astype(float) + link.intercept
            continue
        # Python's integers keep this exact until one division, so even odds are just even.
        slope, intercept = exact(link.slope) / MILLION, exact(link.intercept)
        distinct, places = np.unique(total, return_inverse=True)
        scaled = distinct.astype(object) * (slope.numerator * intercept.denominator)
        scaled += intercept.numerator * slope.denominator
        column[:] = (scaled / (slope.denominator * intercept.denominator)).astype(float)[places]
    return values
