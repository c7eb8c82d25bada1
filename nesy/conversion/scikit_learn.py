"""scikit-learn's trees and their ensembles.

A tree narrows its input to float32 and tests `<=`. HistGradientBoosting has trees of its own, which
stay in float64. All of them add in float64.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier

from nesy.conversion.columns import GivenColumns, InputColumn, Split
from nesy.conversion.ensemble import (
    Leaves,
    LibraryAnswers,
    TreeEnsemble,
    TreeSum,
    check_size,
    leaves_of,
)
from nesy.conversion.rounding import float32_cuts
from nesy.errors import InputError
from nesy.logic.floats import Floats
from nesy.logic.formula import Formula
from nesy.logic.vocabulary import UNLISTED

_LARGEST = float(np.finfo(np.float32).max)


def read(model: Any, given: GivenColumns) -> TreeEnsemble | None:
    """None if it is no model of trees."""
    reader = next((reader for kind, reader in _READERS if isinstance(model, kind)), None)
    if reader is None:
        return None
    if getattr(model, "n_outputs_", 1) > 1:
        raise InputError("The model has several outputs. Fit and convert a model for each.")
    names = given.names_for(model.n_features_in_, getattr(model, "feature_names_in_", None))
    return reader(model, names)


def _tree(model: Any, names: list[str]) -> TreeEnsemble:
    return _mean(model, names, [(model, range(len(names)), range(len(model.classes_)))])


def _forest(model: Any, names: list[str]) -> TreeEnsemble:
    model = copy.copy(model)
    model.n_jobs, model.verbose = 1, 0  # Threads add the trees in whichever order they finish.
    places, classes = range(len(names)), range(len(model.classes_))
    return _mean(model, names, [(tree, places, classes) for tree in model.estimators_])


def _bagging(model: Any, names: list[str]) -> TreeEnsemble:
    _require_trees(model)
    if model.n_jobs not in (None, 1):
        raise InputError(
            "With several jobs, a BaggingClassifier adds its trees in groups, which can change a "
            "tie. Call set_params(n_jobs=1) on the fitted model, and convert that."
        )
    members = zip(model.estimators_, model.estimators_features_, strict=True)
    return _mean(model, names, [(tree, places, tree.classes_) for tree, places in members])


def _mean(
    model: Any, names: list[str], members: list[tuple[Any, Sequence[int], Sequence[int]]]
) -> TreeEnsemble:
    """The mean of trees' probabilities. Each comes with the places of its columns and classes."""
    count = len(model.classes_)
    check_size(count * sum(tree.tree_.n_leaves for tree, _, _ in members))
    columns = _columns(model, names)
    sums: list[list[Leaves]] = [[] for _ in range(count)]
    for tree, places, classes in members:
        leaves, found = _leaves(tree, [columns[place] for place in places])
        values = np.zeros((len(leaves), count))
        values[:, classes] = found
        for trees, own in zip(sums, values.T, strict=True):
            trees.append(Leaves(leaves, own))
    return TreeEnsemble(
        columns=columns,
        classes=model.classes_,
        sums=[TreeSum(0, trees) for trees in sums],
        floats=Floats("float64", len(members)),
        ask=_asking(model, model.predict_proba),
        kind="probability",
        largest=_LARGEST,
    )


def _adaboost(model: Any, names: list[str]) -> TreeEnsemble:
    """SAMME: a tree adds its weight to the class that it picks, and takes it from the other."""
    _require_trees(model)
    if len(model.classes_) > 2:
        raise InputError(
            "With over two classes, AdaBoost compares its votes after a division whose rounding "
            "can tie them, which a converted model cannot match. Fit a gradient booster instead."
        )
    check_size(sum(tree.tree_.n_leaves for tree in model.estimators_))
    columns, trees = _columns(model, names), []
    # After a perfect fit there are more weights than trees.
    for tree, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        leaves, shares = _leaves(tree, columns)
        trees.append(Leaves(leaves, np.where(shares.argmax(axis=1), weight, -weight)))
    return TreeEnsemble(
        columns=columns,
        classes=model.classes_,
        sums=[TreeSum(0, trees)],
        floats=Floats("float64"),
        ask=_asking(model, lambda rows: None),
        slope=2 / model.estimator_weights_.sum(),
        largest=_LARGEST,
    )


def _gradient_boosting(model: Any, names: list[str]) -> TreeEnsemble:
    if model.init not in (None, "zero"):
        raise InputError(
            f"The model starts from a {type(model.init).__name__}, given as init, which is no "
            "tree. Fit it with the default init."
        )
    check_size(sum(tree.tree_.n_leaves for tree in model.estimators_.flat))
    columns = _columns(model, names)
    [constants] = model._raw_predict_init(np.zeros((1, len(names)), np.float32))

    def scaled(tree: Any) -> Leaves:
        leaves, values = _leaves(tree, columns)
        return Leaves(leaves, model.learning_rate * values[:, 0])

    stages = zip(constants, model.estimators_.T, strict=True)
    return TreeEnsemble(
        columns=columns,
        classes=model.classes_,
        sums=[TreeSum(constant, list(map(scaled, trees))) for constant, trees in stages],
        floats=Floats("float64"),
        ask=_asking(model, model.decision_function),
        slope=2 if model.loss == "exponential" else 1,
        wins_tie=True,
        largest=_LARGEST,
    )


def _histogram_boosting(model: Any, names: list[str]) -> TreeEnsemble:
    if not isinstance(model.loss, str):
        raise InputError("The model has a loss of its own. Fit it with loss='log_loss'.")
    check_size(sum(tree.get_n_leaf_nodes() for stage in model._predictors for tree in stage))
    is_categorical = model.is_categorical_
    categories: dict[int, Any] = {}
    if is_categorical is not None:
        known = model._preprocessor.named_transformers_["encoder"].categories_
        categories = dict(zip(np.flatnonzero(is_categorical).tolist(), known, strict=True))
    columns = [_encoded(name, categories.get(place, ())) for place, name in enumerate(names)]
    # Its trees count the categorical columns first.
    inner = [columns[i] for i in sorted(range(len(names)), key=lambda i: i not in categories)]
    stages = zip(model._baseline_prediction[0], zip(*model._predictors, strict=True), strict=True)
    # Its encoder cannot look numbers up among objects, as those of True, False and NaN are.
    objects = {names[place]: object for place, own in categories.items() if own.dtype == object}
    ask = _asking(model, model.decision_function)
    return TreeEnsemble(
        columns=columns,
        classes=model.classes_,
        sums=[
            TreeSum(start, [_histogram_tree(x, inner) for x in trees]) for start, trees in stages
        ],
        floats=Floats("float64"),
        ask=lambda frame: ask(frame.astype(objects)),
    )


def _encoded(name: str, categories: Sequence[Any]) -> InputColumn:
    """The encoder lists a blank after the categories, and NaN alone stays a blank."""
    if any(category is None for category in categories):
        raise InputError(
            f"The model takes None in {name!r} for a category, and NaN for a blank, which a table "
            "cannot tell apart. Give that column the type 'category', and fit the model again."
        )
    present = [category for category in categories if not pd.isna(category)]
    is_text = getattr(categories, "dtype", None) == np.dtype(object)
    return InputColumn(name, [UNLISTED] if is_text and not present else present)


def _histogram_tree(tree: Any, columns: list[InputColumn]) -> Leaves:
    def split(place: int) -> Split:
        node = tree.nodes[place]
        column, blank_goes_left = columns[node["feature_idx"]], bool(node["missing_go_to_left"])
        if not node["is_categorical"]:
            return column.at_most(float(node["num_threshold"]), blank_goes_left)
        words = tree.raw_left_cat_bitsets[node["bitset_idx"]].tolist()

        def goes_left(code: float) -> bool:
            if math.isnan(code):
                return blank_goes_left
            return bool(words[int(code) // 32] >> int(code) % 32 & 1)

        return column.split((), goes_left)

    left = np.where(tree.nodes["is_leaf"], -1, tree.nodes["left"].astype(int))
    leaves, nodes = leaves_of(left.tolist(), tree.nodes["right"].tolist(), split)
    return Leaves(leaves, tree.nodes["value"][nodes])


def _leaves(model: Any, columns: list[InputColumn]) -> tuple[list[Formula], np.ndarray]:
    """A tree's leaves, and `[leaves, values]`."""
    tree = model.tree_
    cuts, features = float32_cuts(tree.threshold), tree.feature.tolist()
    blanks = tree.missing_go_to_left.astype(bool).tolist()

    def split(node: int) -> Split:
        column = columns[features[node]]
        return column.at_most(cuts[node], blanks[node] and column.takes_blanks)

    leaves, nodes = leaves_of(tree.children_left.tolist(), tree.children_right.tolist(), split)
    return leaves, tree.value[nodes, 0]


def _columns(model: Any, names: list[str]) -> list[InputColumn]:
    """Whether a model takes blanks depends on its settings and its version, so it is asked."""
    try:
        model.predict(_input(model, pd.DataFrame(np.full((1, len(names)), np.nan))))
    except ValueError:
        return [InputColumn(name, takes_blanks=False) for name in names]
    return [InputColumn(name) for name in names]


def _require_trees(model: Any) -> None:
    for member in model.estimators_:
        if not isinstance(member, DecisionTreeClassifier):
            raise InputError(
                f"The model's members are of the class {type(member).__name__}, and only decision "
                "trees are converted."
            )


def _input(model: Any, rows: pd.DataFrame) -> Any:
    if hasattr(model, "feature_names_in_"):
        return rows.set_axis(model.feature_names_in_, axis=1)
    return rows.to_numpy()


def _asking(model: Any, sums: Callable[[Any], Any]) -> Callable[[pd.DataFrame], LibraryAnswers]:
    def ask(frame: pd.DataFrame) -> LibraryAnswers:
        rows = _input(model, frame)
        classes = (model.predict(rows)[:, None] == model.classes_).argmax(axis=1)
        return LibraryAnswers(classes, model.predict_proba(rows), sums(rows))

    return ask


_READERS = (
    (DecisionTreeClassifier, _tree),
    (ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier, _forest),
    (ensemble.BaggingClassifier, _bagging),
    (ensemble.AdaBoostClassifier, _adaboost),
    (ensemble.GradientBoostingClassifier, _gradient_boosting),
    (ensemble.HistGradientBoostingClassifier, _histogram_boosting),
)
