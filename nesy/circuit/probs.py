"""Checking that an array holds concept probabilities, with messages that say what is wrong."""

from collections.abc import Sequence

import numpy as np

from nesy.errors import InputError, listed
from nesy.logic.vocabulary import Vocabulary

TOLERANCE = 1e-4
"""How far from one a categorical concept's probabilities may sum, in float32 or float64."""


def check_width(shape: Sequence[int], vocabulary: Vocabulary, kind: str) -> None:
    if len(shape) == 0 or shape[-1] != vocabulary.width:
        raise InputError(
            f"Expected {kind} of shape [..., {vocabulary.width}], but got {list(shape)}. There is "
            "one column for each Boolean concept and for each value of a categorical one: "
            f"{listed(vocabulary.columns, most=6)}."
        )


def check_probs(probs: np.ndarray, vocabulary: Vocabulary, tolerance: float = TOLERANCE) -> None:
    """Raise unless each row of `[rows, columns]` is a distribution for each concept."""
    check_numbers(probs, vocabulary, "probabilities")
    if (outside := (probs < 0) | (probs > 1)).any():
        row, column = np.argwhere(outside)[0]
        raise InputError(
            f"Probabilities lie in [0, 1], but row {row} has {probs[row, column]!s} for "
            f"{vocabulary.columns[column]!r}. If these are logits, pass them to a layer as "
            "logits=, or apply a sigmoid or softmax first."
        )
    for concept in vocabulary:
        if not concept.is_boolean:
            totals = probs[:, vocabulary.span(concept.name)].sum(axis=1, dtype=np.float64)
            if len(wrong := np.flatnonzero(abs(totals - 1) > tolerance)):
                raise InputError(
                    f"The probabilities of {concept.name!r} sum to {totals[wrong[0]]:.6g} in row "
                    f"{wrong[0]}, not to 1. Apply a softmax over its {concept.width} columns, or "
                    "pass logits to a layer as logits=."
                )


def check_numbers(array: np.ndarray, vocabulary: Vocabulary, kind: str) -> None:
    if (bad := np.isnan(array)).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"The {kind} hold NaN in row {row}, for {vocabulary.columns[column]!r}. Check the "
            "inputs for missing values, and the training for too high a learning rate."
        )
