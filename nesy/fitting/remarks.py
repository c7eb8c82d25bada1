"""What `fit` says under its figures: which class is positive, and what to do about a low recall."""

import numpy as np

from nesy.base.options import option, spelt
from nesy.model.figures_text import class_text
from nesy.model.model import Model
from nesy.model.scores import Scores, seldom_found, shortfall_text

_RANKS = 0.6
"""The AUC below which a cut-off finds more positives only by flagging about as many others."""


def remarks_on(model: Model, scores: Scores, totals: np.ndarray) -> list[str]:
    """`totals` is the weight of each class in training."""
    assert model.fitted is not None
    remarks, positive = [], scores.positive
    if scores.rows and positive is not None:
        name = class_text(scores.classes[positive])
        why = ", the rarer class" if len(totals) == 2 and totals[positive] < totals.max() else ""
        if len(totals) > 2 and scores.brier is not None:
            remarks.append(
                f"AUC, recall, precision and Brier score are of {name} against the rest."
            )
        else:
            remarks.append(f"Recall and precision are of {name}{why}.")
        if not scores.confusion[positive].any():
            remarks.append(f"None of these rows is {name}, so they cannot show how many it finds.")
    # A cut-off gives up rows of the other class on purpose.
    if (seldom := seldom_found(scores)) and (model.fitted.cutoff is None or positive in seldom):
        remarks.append(f"{shortfall_text(scores)} {_remedy(model, scores, len(totals))}")
    if scores.brier is not None and model.fitted.class_weights is not None:
        remarks.append("Class weights move the probabilities away from the observed rates.")
    return remarks


def _remedy(model: Model, scores: Scores, classes: int) -> str:
    assert model.fitted is not None
    if scores.auc is not None and scores.auc < _RANKS:
        return "It hardly ranks them above the others, so it needs better columns or more rows."
    if model.fitted.cutoff is not None:
        return "A lower cut-off finds more, with more false alarms."
    if classes == 2 and not model.encodes_table:
        named = scores.positive in (seldom := seldom_found(scores))
        other = "" if named else f" with {option('positive', scores.classes[seldom[0]])}"
        return (
            f"To find more, with more false alarms, set {option('cutoff', 'recall=0.8')} or "
            f"{option('cutoff', 'cost=5')}{other}."
        )
    if model.fitted.class_weights is not None:
        return f"A larger weight in {option('class_weight')} finds more."
    balanced = spelt("class_weight='balanced'", "--class-weight balanced")
    return f"With {balanced}, errors on rarer classes count more."
