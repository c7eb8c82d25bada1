"""Measuring a model's predictions on labelled rows, with its probabilities if they are cheap."""

import math
import warnings

import numpy as np

from nesy.data.cells import Categories
from nesy.errors import InputError, InputWarning, LimitError
from nesy.logic.formula import score_of, size_of
from nesy.logic.vocabulary import MISSING
from nesy.model.predictions import Predictions
from nesy.model.scores import Scores, rarer
from nesy.model.tabular import concepts_needed

_MOST_PROBABILITIES, _MOST_EVALUATIONS, _MOST_LITERALS = 2**24, 2**22, 300


def measured(found: Predictions, labels: Categories, weights: np.ndarray | None = None) -> Scores:
    """Of a model with one output. Which class is positive is left for the caller to say."""
    [(output, answers)] = found.answers.items()
    return Scores.of(labels, answers, weights, probs=cheap_probabilities(found).get(output))


def positive_class(found: Predictions, output: str, labels: Categories | None) -> int | None:
    """Of two classes, that of the cut-off, or else the rarer: in training, if that is on record."""
    concept, fitted = found.theory.outputs[output], found.fitted
    if len(concept.values) != 2:
        return None
    if fitted is not None and fitted.cutoff is not None:
        return concept.position(fitted.cutoff.positive)
    if fitted is not None and fitted.counts is not None:
        return rarer(fitted.counts.sum(axis=0))
    if labels is None and not len(found):
        return 1
    codes = found.answers[output].ravel() if labels is None else labels.codes
    return rarer(np.bincount(codes[codes != MISSING], minlength=2))


def cheap_probabilities(found: Predictions) -> dict[str, np.ndarray]:
    """As `found.probabilities()`, or nothing if the model has none or they would take long."""
    theory = found.theory
    if len(found) * sum(len(output.values) for output in theory.outputs) > _MOST_PROBABILITIES:
        return {}
    if found.given is None:
        sizes = (len(theory.vocabulary[name].values) for name in concepts_needed(theory))
        bodies = [rule.body for rule in theory.rules]
        is_rulebook = theory.relation == "exact" and not any(map(score_of, bodies))
        is_short = is_rulebook and size_of(bodies) <= _MOST_LITERALS
        if not is_short and math.prod(sizes) * len(found) > _MOST_EVALUATIONS:
            return {}
    try:
        # An encoder's caveats are for those who asked for probabilities.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return found.probabilities()
    except (InputError, LimitError):
        return {}
