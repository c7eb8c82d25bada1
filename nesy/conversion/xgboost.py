"""XGBoost, read from its JSON model. It narrows its input, tests `<` and adds, all in float32."""

import json
import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from nesy.conversion.columns import GIVE_COLUMNS, GivenColumns, InputColumn, Split
from nesy.conversion.ensemble import (
    Leaves,
    LibraryAnswers,
    TreeEnsemble,
    TreeSum,
    check_size,
    leaves_of,
)
from nesy.conversion.rounding import float32_cuts, last_failing
from nesy.errors import InputError, listed
from nesy.logic.floats import Floats

_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
_Json = Mapping[str, Any]


def read(model: Any, given: GivenColumns) -> TreeEnsemble | None:
    """None if it is neither a classifier nor a Booster."""
    is_wrapper = isinstance(model, xgboost.XGBClassifier)
    if not is_wrapper and not isinstance(model, xgboost.Booster):
        return None
    booster = model.get_booster() if is_wrapper else model
    if not booster.num_boosted_rounds():
        raise InputError("The model has no trees. Fit it first.")
    saved = json.loads(booster.save_raw("json"))
    learner, sizes = saved["learner"], saved["learner"]["learner_model_param"]
    _check_kind(learner, is_custom=is_wrapper and callable(model.objective))
    objective, count = learner["objective"]["name"], max(1, int(sizes["num_class"]))
    dart_weights = learner["gradient_booster"].get("weight_drop")
    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
    trees = forest["trees"]
    if is_wrapper and hasattr(model, "best_iteration"):  # A bare Booster predicts with all trees.
        trees = trees[: forest["iteration_indptr"][model.best_iteration + 1]]
    widths = [max(1, int(tree["tree_param"]["size_leaf_vector"])) for tree in trees]
    check_size(sum(x["left_children"].count(-1) * n for x, n in zip(trees, widths, strict=True)))

    missing = float(model.missing) if is_wrapper and model.missing is not None else math.nan
    columns = _columns(learner, forest, given)
    for column in columns:
        if missing in range(len(column.categories)):
            raise InputError(
                f"With missing={missing:g}, the model takes a category of {column.name!r} for a "
                "blank, by its code in the table at hand. Fit it with NaN for blanks."
            )
    base = _base_alone(saved, forest)
    row = np.zeros((1, len(columns)))
    constants = base.inplace_predict(row, predict_type="margin").ravel()
    sums: list[list[Leaves]] = [[] for _ in range(count)]
    for place, (tree, width) in enumerate(zip(trees, widths, strict=True)):
        leaves, values = _leaves(tree, width, columns, missing)
        for group, own in enumerate(values.T, forest["tree_info"][place]):
            if dart_weights:
                # The wrapper predicts in place, where each tree's value passes through the base.
                own = (own + constants[group]) - constants[group] if is_wrapper else own
                own = own * np.float32(dart_weights[place])
            sums[group].append(Leaves(leaves, own))

    def is_positive(margin: float) -> bool:
        return bool(base.inplace_predict(row, base_margin=np.array([margin]))[0] > 0.5)

    def ask(frame: pd.DataFrame) -> LibraryAnswers:
        # An array holds the categories' codes.
        rows = frame.apply(_codes).to_numpy(float)
        if is_wrapper:
            margins = model.predict(rows, output_margin=True, validate_features=False)
            probs = model.predict_proba(rows, validate_features=False)
            found = model.predict(rows, validate_features=False)
            return LibraryAnswers(
                found if found.ndim == 1 else probs.argmax(axis=1), probs, margins
            )
        matrix = xgboost.DMatrix(rows)
        margins = booster.predict(matrix, output_margin=True, validate_features=False)
        found = booster.predict(matrix, validate_features=False)
        if objective == "multi:softmax":
            powers = np.exp(margins - margins.max(axis=1, keepdims=True))
            return LibraryAnswers(found, powers / powers.sum(axis=1, keepdims=True), margins)
        probs = found if count > 1 else np.stack([1 - found, found], axis=1)
        return LibraryAnswers(probs.argmax(axis=1), probs, margins)

    return TreeEnsemble(
        columns=columns,
        classes=model.classes_ if is_wrapper else range(max(2, count)),
        sums=[TreeSum(constant, own) for constant, own in zip(constants, sums, strict=True)],
        floats=Floats("float32", softmax=objective == "multi:softprob"),
        ask=ask,
        cutoff=last_failing(is_positive, "float32", 1) if count == 1 else 0,
        largest=float(np.finfo(np.float32).max),
    )


def _check_kind(learner: _Json, *, is_custom: bool) -> None:
    objective = "of its own" if is_custom else learner["objective"]["name"]
    if objective not in _OBJECTIVES:
        raise InputError(
            f"The model has the objective {objective}. Only classifiers are converted, with one of "
            f"{listed(_OBJECTIVES)}."
        )
    if learner["gradient_booster"]["name"] == "gblinear":
        raise InputError("The booster gblinear has no trees. Fit it with booster='gbtree'.")
    if int(learner["learner_model_param"].get("num_target", 1)) > 1:
        raise InputError("The model has several outputs. Fit and convert a model for each.")


def _base_alone(saved: _Json, forest: _Json) -> xgboost.Booster:
    """The model with one tree of zeros, to ask how the library rounds its base score and link."""
    tree = dict(forest["trees"][0])
    for key in tree.keys() & {"split_conditions", "base_weights", "leaf_weights"}:
        tree[key] = [0.0] * len(tree[key])
    sizes = {"num_parallel_tree": "1", "num_trees": "1"}
    model = {"gbtree_model_param": sizes, "iteration_indptr": [0, 1], "tree_info": [0]}
    model["trees"] = [tree]
    learner = {**saved["learner"], "gradient_booster": {"name": "gbtree", "model": model}}
    learner |= {"attributes": {}, "feature_names": [], "feature_types": []}
    text = json.dumps({**saved, "learner": learner})
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(text, "ascii"))


def _columns(learner: _Json, forest: _Json, given: GivenColumns) -> list[InputColumn]:
    """Given an unseen category, the library raises an error or takes it for a known one."""
    count = int(learner["learner_model_param"]["num_feature"])
    names = given.names_for(count, learner["feature_names"] or None)
    encodings = forest.get("cats", {}).get("enc") or [None] * count
    columns = []
    for place, (name, encoding) in enumerate(zip(names, encodings, strict=True)):
        categories = _categories(encoding) if encoding else None
        is_categorical = learner["feature_types"][place : place + 1] == ["c"]
        if is_categorical and not categories and given.categories is not None:
            categories = given.categories.get(place, [])
        elif is_categorical and not categories and learner["feature_names"]:
            raise InputError(
                f"The model does not hold the names of the categories of {name!r}. {GIVE_COLUMNS}"
            )
        columns.append(InputColumn(name, categories or (), takes_unseen=False))
    return columns


def _categories(encoding: _Json) -> list[Any] | None:
    """None where the names are damaged: XGBoost 3.2 takes their lengths in characters for bytes."""
    if "offsets" not in encoding:
        return encoding["values"]
    text = bytes(x % 256 for x in encoding["values"])
    if not text.isascii():
        return None
    return [text[start:end].decode() for start, end in pairwise(encoding["offsets"])]


def _codes(column: pd.Series) -> pd.Series:
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return column.cat.codes.where(column.notna()) if is_categorical else column


def _leaves(tree: _Json, width: int, columns: list[InputColumn], missing: float) -> Any:
    """A tree's leaves, and `[leaves, width]` of float32. The number `missing` is a blank too."""
    conditions = np.array(tree["split_conditions"], np.float32)
    cuts = float32_cuts(conditions, strict=True)
    with np.errstate(over="ignore"):
        code = np.array([missing], np.float32)
    [under], [upto] = float32_cuts(code, strict=True), float32_cuts(code)
    places = (tree[f"categories_{x}"] for x in ("nodes", "segments", "sizes"))
    members = {node: tree["categories"][at : at + n] for node, at, n in zip(*places, strict=True)}

    def split(node: int) -> Split:
        column, default = columns[tree["split_indices"][node]], bool(tree["default_left"][node])
        if node not in members and math.isnan(missing):
            return column.at_most(cuts[node], default)
        codes = set(members.get(node, ()))

        def goes_left(x: float) -> bool:
            if math.isnan(x) or under < x <= upto:
                return default
            if node not in members:
                return x <= cuts[node]
            return not (abs(x) < 2**25 and (narrow := np.float32(x)) >= 0 and int(narrow) in codes)

        # A number stands for the code that its whole part is.
        edges = np.array([code + step for code in codes for step in (0, 1)], float)
        return column.split([cuts[node], under, upto, *float32_cuts(edges, strict=True)], goes_left)

    leaves, nodes = leaves_of(tree["left_children"], tree["right_children"], split)
    if width == 1:
        return leaves, conditions[nodes, None]
    if "leaf_weights" not in tree:
        return leaves, np.array(tree["base_weights"], np.float32).reshape(-1, width)[nodes]
    vectors = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)
    return leaves, vectors[[tree["right_children"][node] for node in nodes]]
