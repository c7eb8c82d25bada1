"""LightGBM, read from its text model. It tests `<=` and adds in float64."""

import math
import re
from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from nesy.conversion.columns import GIVE_COLUMNS, GivenColumns, InputColumn, Split
from nesy.conversion.ensemble import (
    Leaves,
    LibraryAnswers,
    TreeEnsemble,
    TreeSum,
    check_size,
    leaves_of,
)
from nesy.conversion.rounding import below, last_failing
from nesy.errors import InputError, listed
from nesy.logic.floats import Floats
from nesy.logic.vocabulary import UNLISTED, is_number

_OBJECTIVES = ("binary", "cross_entropy", "multiclass")
_ZERO = float(np.float32(1e-35))
"""A number of at most this size is read as 0."""
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
"""The lowest bits of a node's decision type. The next two say what counts as missing."""
_ZEROS, _NANS = 1, 2
_Fields = Mapping[str, str]


def read(model: Any, given: GivenColumns) -> TreeEnsemble | None:
    """None if it is neither a classifier nor a Booster."""
    is_wrapper = isinstance(model, lightgbm.LGBMClassifier)
    if not is_wrapper and not isinstance(model, lightgbm.Booster):
        return None
    booster = model.booster_ if is_wrapper else model
    # Like `predict`, this stops at the best iteration.
    text, _, settings = booster.model_to_string().partition("\nend of trees\n")
    header, *trees = map(_fields, re.split(r"\nTree=[0-9]+\n", text))
    objective, *options = header.get("objective", "custom").split()
    _check_kind(objective, trees, model.get_params() if is_wrapper else {})
    check_size(sum(int(tree["num_leaves"]) for tree in trees))

    count = int(header["num_tree_per_iteration"])
    columns = _columns(booster, header, settings, given)
    rounds = len(trees) // count if "average_output" in header else 1
    slope = float(dict(option.split(":") for option in options).get("sigmoid", 1))

    def is_positive(margin: float) -> bool:
        return 1 / (1 + math.exp(-slope * margin)) > 0.5

    def ask(frame: pd.DataFrame) -> LibraryAnswers:
        rows = frame.set_axis(booster.feature_name(), axis=1)
        sums = booster.predict(rows, raw_score=True) / rounds
        if is_wrapper:
            classes = (model.predict(rows)[:, None] == model.classes_).argmax(axis=1)
            return LibraryAnswers(classes, model.predict_proba(rows), sums)
        found = booster.predict(rows)
        probs = found if count > 1 else np.stack([1 - found, found], axis=1)
        return LibraryAnswers(probs.argmax(axis=1), probs, sums)

    cutoff = last_failing(is_positive, "float64", 1 / slope) if count == 1 else 0
    return TreeEnsemble(
        columns=columns,
        classes=model.classes_ if is_wrapper else range(max(2, count)),
        sums=[TreeSum(0, [_tree(x, columns) for x in trees[k::count]]) for k in range(count)],
        floats=Floats("float64", rounds, softmax=count > 1),
        ask=ask,
        slope=slope,
        cutoff=cutoff,
    )


def _fields(block: str) -> _Fields:
    return {key: value for key, _, value in (x.partition("=") for x in block.split("\n"))}


def _check_kind(objective: str, trees: list[_Fields], parameters: Mapping[str, Any]) -> None:
    if objective not in _OBJECTIVES:
        raise InputError(
            f"The model has the objective {objective.replace('custom', 'of its own')}. Only "
            f"classifiers are converted, with one of {listed(_OBJECTIVES)}."
        )
    if not trees:
        raise InputError("The model has no trees. Fit it first.")
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise InputError("The model's leaves are linear functions. Fit it without linear_tree.")
    if parameters.get("pred_early_stop"):
        raise InputError(
            "With pred_early_stop, the model leaves out trees for some rows. Turn that off with "
            "set_params, and convert it again."
        )


def _columns(
    booster: Any, header: _Fields, settings: str, given: GivenColumns
) -> list[InputColumn]:
    own = booster.feature_name()
    is_unnamed = own == [f"Column_{place}" for place in range(len(own))]
    names = given.names_for(len(own), None if is_unnamed else own)
    # The model lists the categories of its DataFrame's columns, but not which columns those were.
    lists = booster.pandas_categorical or []
    if given.categories is not None:
        places = list(given.categories)
        if len(places) != len(lists):
            raise InputError(
                f"The model was fitted to {len(lists)} columns of the type 'category', and columns "
                f"has {len(places)}. {GIVE_COLUMNS}"
            )
    else:
        places = _categorical_places(header, settings, lists) if lists else []
    # A column that was always blank has no categories, and must still have that type.
    categories = {place: own or [UNLISTED] for place, own in zip(places, lists, strict=True)}
    return [InputColumn(name, categories.get(place, ())) for place, name in enumerate(names)]


def _categorical_places(header: _Fields, settings: str, lists: list[list[Any]]) -> list[int]:
    """The columns that it splits by category, if those can be just the ones with these lists."""
    found = re.search(r"^\[categorical_feature: ([0-9,]+)\]$", settings, re.MULTILINE)
    places = sorted(map(int, found[1].split(","))) if found else []
    ranges = header["feature_infos"].split()

    def is_sure(place: int, categories: list[Any]) -> bool:
        """With `categorical_feature`, the list may be that of a column which is split by order."""
        last, top = (
            len(categories) - 1,
            max(map(int, re.findall("-?[0-9]+", ranges[place]) or [-1])),
        )
        if top > last or f"[0:{last}]" not in ranges or categories == [*range(last + 1)]:
            return top <= last
        # Text that is given to the wrong column is an error, and a number would not be.
        return top == last and not any(map(is_number, categories))

    if len(places) != len(lists) or not all(map(is_sure, places, lists)):
        raise InputError(
            f"The model does not say which of its columns had the type 'category'. {GIVE_COLUMNS}"
        )
    return places


def _tree(tree: _Fields, columns: list[InputColumn]) -> Leaves:
    def whole(key: str) -> list[int]:
        return list(map(int, tree.get(key, "").split()))

    features, types = whole("split_feature"), whole("decision_type")
    thresholds = list(map(float, tree.get("threshold", "").split()))
    starts, words = whole("cat_boundaries"), whole("cat_threshold")

    def split(node: int) -> Split:
        column, threshold = columns[features[node]], thresholds[node]
        if not types[node] & _CATEGORICAL:
            return _numeric_split(column, threshold, types[node])
        own = words[starts[int(threshold)] : starts[int(threshold) + 1]]
        codes = {32 * i + bit for i, word in enumerate(own) for bit in range(32) if word >> bit & 1}
        # A number stands for the code that it is cut down to, towards 0.
        cuts = [-1, *(below(code + step) for code in codes for step in (0, 1))]
        return column.split(cuts, lambda x: not math.isnan(x) and int(x) in codes)

    # A negative child is a leaf, by its complement. Here the leaves follow the inner nodes.
    values, inner = np.array(tree["leaf_value"].split(), float), len(features)
    left, right = (
        [x if x >= 0 else inner + ~x for x in whole(side)] + [-1] * len(values)
        for side in ("left_child", "right_child")
    )
    leaves, nodes = leaves_of(left, right, split)
    return Leaves(leaves, values[np.array(nodes) - inner])


def _numeric_split(column: InputColumn, threshold: float, decision_type: int) -> Split:
    missing, default = decision_type >> 2 & 3, bool(decision_type & _DEFAULT_LEFT)

    def goes_left(x: float) -> bool:
        if abs(x) <= _ZERO or (math.isnan(x) and missing != _NANS):
            return default if missing == _ZEROS else threshold >= 0
        return default if math.isnan(x) else x <= threshold

    return column.split([threshold, below(-_ZERO), _ZERO], goes_left)
