import re

import numpy as np
import pandas as pd
import pytest

import nesy
from tests.conversion.tables import assert_converts, assert_same, categories, edge_rows, numbers

lightgbm = pytest.importorskip("lightgbm")
SMALL = {"num_leaves": 7, "min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1}
QUIET = {"verbose": -1, "n_jobs": 1}
EXTREMES = [np.nan, np.inf, -np.inf, 0, 1e-36, -1e-36, -0.5, 2.5, 2.0**32 + 1]


def classifier(**settings):
    return lightgbm.LGBMClassifier(**{"n_estimators": 5} | SMALL | QUIET | settings)


def thresholds_of(booster):
    nodes = booster.trees_to_dataframe().query("decision_type == '<='")
    found = zip(nodes.split_feature.map(booster.feature_name().index), nodes.threshold, strict=True)
    return [*found, *((i, x) for i in range(2) for x in (-1e-35, 1e-35))]


@pytest.mark.parametrize(
    ("classes", "blanks", "settings"),
    [
        (2, False, {}),
        (2, True, {"sigmoid": 0.3}),
        (3, True, {}),
        (2, True, {"zero_as_missing": True}),
        (2, True, {"use_missing": False}),
        (2, True, {"objective": "cross_entropy"}),
        (2, True, {"boosting_type": "dart", "drop_rate": 0.5}),
        (2, True, {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        (3, False, {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
        (2, False, {"min_child_samples": 500}),
    ],
)
def test_predictions_are_identical_at_thresholds_and_blanks(classes, blanks, settings):
    X, y = numbers(classes, blanks=blanks)
    estimator = classifier(**settings).fit(X, np.array(["low", "mid", "high"])[y])
    assert_converts(estimator, edge_rows(X, thresholds_of(estimator.booster_), EXTREMES))


def test_a_booster_stops_at_its_best_round():
    (X, y), held_out = numbers(3), lightgbm.Dataset(*numbers(3, seed=1))
    settings = {"objective": "multiclass", "num_class": 3, "learning_rate": 1} | SMALL | QUIET
    options = {"valid_sets": [held_out], "keep_training_booster": True}
    stopping = lightgbm.early_stopping(3, verbose=False)
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), callbacks=[stopping], **options)
    assert booster.best_iteration < booster.current_iteration()
    assert_same(nesy.convert(booster), X, booster.predict(X).argmax(axis=1), booster.predict(X))


@pytest.mark.parametrize("sigmoid", [1, 0.3])
def test_a_margin_just_over_zero_is_still_the_first_class(sigmoid):
    X, y = numbers()
    estimator = classifier(n_estimators=1, min_child_samples=500, sigmoid=sigmoid).fit(X, y)
    cutoff = nesy.convert(estimator).theory().rules[0].body.args[0].constant
    text = re.sub("tree_sizes=.*\n", "", estimator.booster_.model_to_string())
    assert cutoff > 0
    for margin, answer in [(cutoff, 0), (float(np.nextafter(cutoff, 1)), 1)]:
        estimator.booster_.model_from_string(re.sub("(?<=leaf_value=).*", repr(margin), text))
        assert assert_converts(estimator, X).predict(X.head(1)) == {"y": [answer]}


@pytest.mark.parametrize("classes", [2, 3])
def test_categories_blanks_and_unseen_ones(classes):
    X, y = categories(classes)
    estimator = classifier().fit(X, y)
    rows = pd.concat([X, X.assign(job="judge"), X.assign(zone=3)])
    model = assert_converts(estimator, rows.astype({"job": "category", "zone": "category"}))
    assert {"job", "zone"} <= model.theory().names_read
    reopened = lightgbm.Booster(model_str=estimator.booster_.model_to_string())
    assert nesy.convert(reopened).theory() == model.theory()


def test_numbers_declared_as_categories():
    X, y = numbers(blanks=True)
    X["late"] += 2
    estimator = classifier().fit(X, y, categorical_feature=["late"])
    assert_converts(estimator, edge_rows(X, [(1, x) for x in range(-1, 7)], EXTREMES))


def test_ordered_categories_need_the_table():
    X, y = categories()
    X["zone"] = X.zone.cat.reorder_categories([20, 1, 7, 2], ordered=True)
    estimator = classifier().fit(X, y)
    with pytest.raises(nesy.InputError, match="which of its columns.*columns=X"):
        nesy.convert(estimator)
    assert "zone" in assert_converts(estimator, X, columns=X).theory().names_read


def test_categories_are_not_given_to_a_column_that_merely_has_as_many_codes():
    X, y = numbers()
    X["late"] += 2
    X["debt"] = pd.qcut(X.debt, 6, labels=range(1, 7))
    estimator = classifier().fit(X, y, categorical_feature=["late"])
    with pytest.raises(nesy.InputError, match="which of its columns.*columns=X"):
        nesy.convert(estimator)
    assert_converts(estimator, X, columns=X)


def test_a_column_of_categories_that_was_always_blank():
    X, y = categories()
    X["note"] = pd.Categorical([None] * len(X))
    assert_converts(classifier().fit(X, y), X)


def test_names_with_spaces():
    X, y = numbers()
    X = X.rename(columns={"debt": "total debt"})
    estimator = classifier().fit(X, y)
    assert "total_debt" in assert_converts(estimator, X).theory().vocabulary
    assert "total debt" in assert_converts(estimator, X, columns=X).theory().vocabulary


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (classifier(objective="multiclassova", num_class=2), "objective multiclassova"),
        (classifier(objective=lambda y, p: (p - y, 1 + 0 * p)), "objective of its own"),
        (classifier(linear_tree=True), "linear functions"),
        (classifier(pred_early_stop=True), "pred_early_stop"),
        (lightgbm.LGBMRegressor(n_estimators=1, **QUIET), "LGBMRegressor is a regressor"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(estimator, message):
    with pytest.raises(nesy.InputError, match="not fitted|regressor"):
        nesy.convert(estimator)
    with pytest.raises(nesy.InputError, match=message):
        nesy.convert(estimator.fit(*numbers()))
