"""A converted model reads a cell as its library does, also once it is saved or printed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import nesy
from nesy.model.opening import as_model

pytestmark = pytest.mark.filterwarnings("ignore:.*unseen in training")


def assert_answers(estimator, rows, expected, folder, file=None):
    assert list(estimator.predict(rows)) == expected
    model = nesy.convert(estimator)
    nesy.save(model, folder / "m.nesy")
    [name] = rows.columns
    for same in (model, nesy.load(folder / "m.nesy"), as_model(str(model))):
        assert same.predict(rows)["y"] == same.predict(file or rows)["y"] == expected
        assert [same.decide({name: cell})["y"] for cell in rows[name].to_numpy()] == expected


def fitted(cells, labels):
    estimator = HistGradientBoostingClassifier(max_iter=1, learning_rate=1, min_samples_leaf=1)
    return estimator.fit(pd.concat([cells] * 20), labels * 20)


def test_a_stored_float32_is_its_exact_value(tmp_path):
    # The float32 of 0.7 is 0.69999999, which is under the threshold.
    estimator = fitted(pd.DataFrame({"x": [0.69999999, 0.7]}), [0, 1])
    rows = pd.DataFrame({"x": np.array([0.7, 0.8], np.float32)})
    rows.to_parquet(file := tmp_path / "rows.parquet")
    assert_answers(estimator, rows, [0, 1], tmp_path, file)


def test_true_and_false_are_numbers(tmp_path):
    rows = pd.get_dummies(pd.Series(["a", "b"]))[["b"]]
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    assert_answers(fitted(rows, [0, 1]), rows, [0, 1], tmp_path, file)


def test_a_category_in_another_letter_case_is_unseen(tmp_path):
    estimator = fitted(pd.DataFrame({"job": pd.Categorical(["cook", "nurse", None])}), [1, 0, 0])
    assert_answers(estimator, pd.DataFrame({"job": ["cook", "Cook", "COOK"]}), [1, 0, 0], tmp_path)


@pytest.mark.parametrize("cells", [[False, True], np.array([0.1, 0.7], np.float32)])
def test_categories_that_the_library_stores_as_float64(cells, tmp_path):
    rows = pd.DataFrame({"x": pd.Categorical(cells)})
    assert_answers(fitted(rows, [1, 0]), rows, [1, 0], tmp_path)
    assert_answers(fitted(rows, [0, 1]), rows, [0, 1], tmp_path)


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(pd.date_range("2024-01-01", periods=2, freq="12h")),
        pd.Series(pd.to_timedelta([1, 2], "D")),
        pd.Series([False, True, np.nan], dtype=object),
    ],
    ids=["dates", "durations", "objects"],
)
def test_categories_that_are_neither_text_nor_numbers(cells):
    rows, labels = pd.DataFrame({"x": cells}), [0, 1, 0][: len(cells)]
    estimator = HistGradientBoostingClassifier(
        max_iter=1, learning_rate=1, min_samples_leaf=1, categorical_features=["x"]
    ).fit(pd.concat([rows] * 20), labels * 20)
    assert nesy.convert(estimator).predict(rows)["y"] == list(estimator.predict(rows)) == labels
