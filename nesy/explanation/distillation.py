"""A global surrogate: a decision list that imitates any classifier, with its fidelity measured."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from nesy.errors import InputError
from nesy.fitting.estimator import RuleClassifier
from nesy.model.opening import as_model

_FEWEST_ROWS = 20


def distil(
    predict: Callable[[Any], Any],
    X: Any,
    *,
    max_literals: int | None = 40,
    name: str = "class",
    random_state: int = 0,
    **options: Any,
) -> RuleClassifier:
    """Rules learnt from `predict`'s answers for four fifths of the rows of `X`.

    `agreement_` is the share of the other rows on which they give its answer, and their text says
    so. `predict` takes `X` and gives a class for each row; `name` is what the rules call that.
    The `options` are those of `RuleClassifier`.
    """
    if not callable(predict):
        raise InputError(f"distil takes a function, such as model.predict, not {predict!r:.60}.")
    if len(X) < _FEWEST_ROWS:
        raise InputError(f"Measuring agreement takes at least {_FEWEST_ROWS} rows, not {len(X)}.")
    said = np.asarray(predict(X))
    is_score = said.dtype.kind == "f" and (said % 1 != 0).any()
    if said.shape not in ((len(X),), (len(X), 1)) or is_score:
        found = "scores" if is_score else f"an array of shape {list(said.shape)}"
        raise InputError(
            f"predict must give one class for each of the {len(X):,} rows, not {found}."
        )
    labels = pd.Series(said.ravel(), name=name)
    test, train = np.split(np.random.default_rng(random_state).permutation(len(X)), [len(X) // 5])
    rules = RuleClassifier(max_literals=max_literals, random_state=random_state, **options)
    # The frequencies are of the box's answers, and no risks, so only a cut-off needs them ranked.
    rules._ranks = rules.cutoff is not None
    rules.fit(_safe_indexing(X, train), labels.iloc[train])
    # A held-out row may have a blank that the others lack. No answer there is a disagreement.
    model = as_model(rules)
    [positions] = model.run(model.dataset(model.table(_safe_indexing(X, test)))).answers.values()
    answers = np.array([*rules.classes_, None], object)[positions]
    rules.agreement_ = float((answers == labels.iloc[test].to_numpy()).mean())
    measured = (("black_box_agreement", rules.agreement_),)
    theory = replace(model.theory(), measured=measured)
    rules._keep(replace(model, decider=theory, tabulate=None))
    return rules
