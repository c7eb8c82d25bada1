import json

import numpy as np
import pandas as pd
import pytest

import nesy
from tests.conversion.tables import assert_converts, assert_same, categories, edge_rows, numbers

xgboost = pytest.importorskip("xgboost")
FLOAT32 = 1e-6


def classifier(**settings):
    return xgboost.XGBClassifier(**{"n_estimators": 5, "max_depth": 3, "n_jobs": 1} | settings)


def saved_trees(saved):
    booster = saved["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]["trees"]


def thresholds_of(booster):
    return [
        (feature, np.float32(condition))
        for tree in saved_trees(json.loads(booster.save_raw("json")))
        for feature, condition, child in zip(
            tree["split_indices"], tree["split_conditions"], tree["left_children"], strict=True
        )
        if child >= 0
    ]


def with_leaves(estimator, values):
    """The same model, in which each leaf of a tree has that tree's value."""
    saved = json.loads(estimator.get_booster().save_raw("json"))
    for tree, value in zip(saved_trees(saved), values, strict=True):
        for node in np.flatnonzero(np.array(tree["left_children"]) < 0):
            tree["split_conditions"][node] = float(value)
    estimator.get_booster().load_model(bytearray(json.dumps(saved), "ascii"))
    return estimator


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {}),
        (3, {}),
        (2, {"base_score": 0.13, "tree_method": "exact", "gamma": 2}),
        (3, {"objective": "multi:softmax"}),
        (2, {"booster": "dart", "rate_drop": 0.5}),
        (3, {"booster": "dart", "rate_drop": 0.5}),
        (3, {"num_parallel_tree": 2, "subsample": 0.6, "n_estimators": 2}),
        (3, {"multi_strategy": "multi_output_tree"}),
        (2, {"missing": 1}),
        (2, {"missing": 0, "feature_types": ["q", "c", "q"], "enable_categorical": True}),
    ],
)
def test_predictions_are_identical_at_thresholds_and_blanks(classes, settings):
    X, y = numbers(classes, blanks=True)
    X["late"] += 2
    estimator = classifier(**settings).fit(X.to_numpy(), y)
    thresholds = [*thresholds_of(estimator.get_booster()), *((1, x) for x in range(-1, 7)), (0, 1)]
    rows = edge_rows(X, thresholds, [np.nan, np.inf, -np.inf, 1e300, 0, 2.5, -0.5])
    assert_converts(estimator, rows.to_numpy(), FLOAT32)


def test_a_random_forest():
    X, y = numbers()
    assert_converts(xgboost.XGBRFClassifier(n_estimators=4, n_jobs=1).fit(X, y), X, FLOAT32)


def test_the_wrapper_stops_at_the_best_round_and_its_booster_does_not():
    (X, y), held_out = numbers(), numbers(seed=1)
    estimator = classifier(n_estimators=30, learning_rate=1, early_stopping_rounds=3)
    booster = estimator.fit(X, y, eval_set=[held_out], verbose=False).get_booster()
    assert estimator.best_iteration + 1 < booster.num_boosted_rounds()
    assert_converts(estimator, X, FLOAT32)
    probs = booster.predict(xgboost.DMatrix(X))
    assert_same(nesy.convert(booster), X, probs > 0.5, np.stack([1 - probs, probs], 1), FLOAT32)


@pytest.mark.parametrize("kind", ["gbtree", "dart"])
def test_a_booster_of_several_classes(kind):
    X, y = numbers(3, blanks=True)
    settings = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2, "booster": kind}
    settings |= {"rate_drop": 0.5} if kind == "dart" else {}
    booster = xgboost.train(settings, xgboost.DMatrix(X, y), 4)
    rows = edge_rows(X, thresholds_of(booster), [np.nan])
    probs = booster.predict(xgboost.DMatrix(rows))
    model = nesy.convert(booster, classes=["a", "b", "c"])
    assert_same(model, rows, np.array(["a", "b", "c"])[probs.argmax(axis=1)], probs, FLOAT32)


def test_dart_with_classes_of_unequal_weight():
    X, y = numbers(3)
    estimator = classifier(booster="dart", rate_drop=0.5).fit(X, y, sample_weight=1 + y)
    assert_converts(estimator, X, FLOAT32)


def test_a_margin_just_over_zero_is_still_the_first_class():
    X, y = numbers()
    estimator = classifier(n_estimators=1, base_score=0.5).fit(X, y)
    cutoff = np.float32(nesy.convert(estimator).theory().rules[0].body.args[0].constant)
    assert cutoff > 0
    for margin, answer in [(cutoff, 0), (np.nextafter(cutoff, np.float32(1)), 1)]:
        model = assert_converts(with_leaves(estimator, [margin]), X.head(1), FLOAT32)
        assert model.predict(X.head(1)) == {"y": [answer]}


def test_rounding_decides_as_in_the_library():
    X, y = numbers()
    # Exactly, this sum is 0.001.
    lost = with_leaves(classifier(n_estimators=3, base_score=0.5).fit(X, y), [1e6, 1e-3, -1e6])
    assert assert_converts(lost, X.head(1), FLOAT32).predict(X.head(1)) == {"y": [0]}
    X, y = numbers(3)
    for objective, answer in [("multi:softprob", 0), ("multi:softmax", 1)]:
        estimator = classifier(n_estimators=1, base_score=0, objective=objective).fit(X, y)
        model = assert_converts(with_leaves(estimator, [0, 1e-9, -1]), X.head(1), FLOAT32)
        assert model.predict(X.head(1)) == {"y": [answer]}


@pytest.mark.parametrize("settings", [{"max_cat_to_onehot": 1}, {"max_cat_to_onehot": 9}])
def test_categories_are_matched_by_name_and_an_unseen_one_gets_no_answer(settings):
    X, y = categories()
    estimator = classifier(enable_categorical=True, **settings).fit(X, y)
    model = assert_converts(estimator, X, FLOAT32)
    assert_converts(estimator, X.assign(zone=X.zone.cat.reorder_categories([7, 20, 2, 1])), FLOAT32)
    row = X.head(1).assign(job=pd.Categorical(["zoologist"]))
    with pytest.raises(xgboost.core.XGBoostError, match="category"):
        estimator.predict(row)
    with pytest.warns(nesy.InputWarning, match="unseen"):
        assert model.predict(row) == {"y": [None]}


def test_categories_whose_names_the_model_lacks_come_from_the_table():
    X, y = categories()
    X["job"] = X.job.cat.rename_categories({"Co": "caf\xe9"})
    estimator = classifier(enable_categorical=True).fit(X, y)
    with pytest.raises(nesy.InputError, match="categories of 'job'.*columns=X"):
        nesy.convert(estimator)
    assert_converts(estimator, X, FLOAT32, columns=X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (classifier(objective="binary:hinge"), "objective binary:hinge"),
        (classifier(objective=lambda y, p: (p - y, 1 + 0 * p)), "objective of its own"),
        (xgboost.XGBClassifier(booster="gblinear", n_estimators=1), "gblinear has no trees"),
        (xgboost.XGBRegressor(n_estimators=1), "XGBRegressor is a regressor"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(estimator, message):
    with pytest.raises(nesy.InputError, match="not fitted|regressor"):
        nesy.convert(estimator)
    with pytest.raises(nesy.InputError, match=message):
        nesy.convert(estimator.fit(*numbers()))


def test_a_missing_value_that_is_also_a_code_is_refused():
    X, y = categories()
    assert_converts(classifier(enable_categorical=True, missing=-999).fit(X, y), X, FLOAT32)
    with pytest.raises(nesy.InputError, match="missing=0.*category of 'job'"):
        nesy.convert(classifier(enable_categorical=True, missing=0).fit(X.fillna({"debt": 0}), y))


def test_several_labels_are_refused():
    X, y = numbers()
    with pytest.raises(nesy.InputError, match="several outputs"):
        nesy.convert(classifier().fit(X, np.stack([y, 1 - y], axis=1)))
