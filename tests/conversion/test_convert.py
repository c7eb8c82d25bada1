"""What holds of a converted model, whichever library it came from."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import GradientBoostingClassifier as Boosting
from sklearn.ensemble import HistGradientBoostingClassifier as HistogramBoosting
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import nesy
from nesy.conversion import ensemble, scikit_learn
from nesy.model.opening import as_model
from tests.conversion.tables import assert_converts, assert_same, categories, numbers


@pytest.fixture(scope="module", params=["forest", "boosting", "categories"])
def case(request):
    X, y = categories(3) if request.param == "categories" else numbers()
    estimator = {
        "forest": RandomForestClassifier(3, max_depth=3, random_state=0),
        "boosting": Boosting(n_estimators=3, random_state=0),
        "categories": HistogramBoosting(max_iter=2, min_samples_leaf=5, max_depth=3),
    }[request.param].fit(X, np.array(["good", "bad", "so-so"])[y])
    return estimator, X, nesy.convert(estimator, target="loan")


def test_it_is_the_same_model_saved_pickled_and_printed(case, tmp_path):
    estimator, X, model = case
    nesy.save(model, tmp_path / "m.nesy")
    assert nesy.load(tmp_path / "m.nesy").theory() == model.theory()
    printed = as_model(str(model))
    assert sorted(str(printed).splitlines()) == sorted(str(model).splitlines())
    order = [printed.theory().outputs["loan"].position(x) for x in estimator.classes_]
    probs = estimator.predict_proba(X)
    assert_same(printed, X, estimator.predict(X), probs[:, np.argsort(order)])
    for same in (nesy.load(tmp_path / "m.nesy"), pickle.loads(pickle.dumps(model))):
        assert_same(same, X, estimator.predict(X), probs)


def test_one_row_at_a_time(case):
    estimator, X, model = case
    answers = [model.decide(row)["loan"] for row in X.head(30).to_dict("records")]
    assert answers == list(estimator.predict(X.head(30)))


def test_the_commands_take_it(case, tmp_path, command):
    estimator, X, model = case
    nesy.save(model, path := str(tmp_path / "m.nesy"))
    X.to_csv(table := str(tmp_path / "rows.csv"), index=False)
    _, output, _ = command("predict", path, table, "--json")
    assert [row["prediction"] for row in json.loads(output)] == list(estimator.predict(X))
    assert command("rules", path)[1].strip() == str(model)
    assert "loan" in command("info", path)[1]


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (np.array([True, False]), [True, False]),
        (np.array([7, -1]), [7, -1]),
        (np.array([2.0, 1.0]), [2, 1]),
        (np.array(["NA", "007"]), ["NA", "007"]),
        (np.array(["2024-01-31", "2023-01-01"], "M8[D]"), ["2024-01-31", "2023-01-01"]),
    ],
)
def test_labels_of_any_type(labels, values):
    found = nesy.convert(DecisionTreeClassifier().fit([[0], [1]], labels)).predict([[0], [1]])["y"]
    assert list(map(repr, found)) == list(map(repr, values))


def test_columns_go_by_name_or_else_by_place(tmp_path):
    X, y = numbers()
    named = DecisionTreeClassifier(max_depth=3).fit(X, y)
    bare = DecisionTreeClassifier(max_depth=3).fit(X.to_numpy(), y)
    nesy.save(nesy.convert(bare), tmp_path / "m.nesy")
    shuffled = X[["pay", "late", "debt"]].assign(other=1)
    for model, rows in [
        (nesy.convert(named), shuffled),
        (nesy.convert(named), X.to_numpy()),
        (nesy.convert(bare, columns=X.columns), shuffled),
        (nesy.convert(bare), X),
        (nesy.load(tmp_path / "m.nesy"), X.to_numpy().tolist()),
    ]:
        assert_same(model, rows, named.predict(X), named.predict_proba(X))
    for rows, message in [
        (X.drop(columns="debt"), "no column 'debt'"),
        (X.to_numpy()[:, :2], "X has 2 columns, and the model reads 3"),
        (X.to_numpy()[0], "array of rows"),
        (sparse.csr_array(X.to_numpy()), "0 or blank"),
        (X.astype("Sparse[float]"), "0 or blank"),
    ]:
        with pytest.raises(nesy.InputError, match=message):
            nesy.convert(named).predict(rows)


def test_an_array_of_codes_is_not_taken_for_categories():
    X, y = categories()
    model = nesy.convert(HistogramBoosting(max_iter=1).fit(X, y))
    with pytest.raises(nesy.InputError, match="categories of 'job' or their codes"):
        model.predict(np.zeros((1, 3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Debt"}, "A column is named 'Debt'"),
        ({"target": None}, "name is text"),
        ({"columns": ["a"]}, "columns has 1 name, and the model reads 3"),
        ({"columns": "abc"}, "a list of the columns' names"),
        (
            {"columns": ["late", "debt", "pay"]},
            "'late' in place 1, and the model has it in place 2",
        ),
        ({"classes": ["a"]}, "classes must list 2 names"),
        ({"classes": 2}, "classes must list 2 names"),
        ({"classes": [1, "1"]}, "spelt alike"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.convert(DecisionTreeClassifier(max_depth=1).fit(*numbers()), **options)


def test_a_model_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(ensemble, "MOST_LEAVES", 7)
    with pytest.raises(nesy.LimitError, match="has 8 values in its leaves"):
        nesy.convert(DecisionTreeClassifier(max_leaf_nodes=4).fit(*numbers()))


@pytest.mark.parametrize("direction", [-np.inf, np.inf])
def test_the_check_notices_thresholds_that_are_one_float_out(monkeypatch, direction):
    estimator, right = Boosting(n_estimators=3).fit(*numbers()), scikit_learn.float32_cuts
    monkeypatch.setattr(
        scikit_learn, "float32_cuts", lambda x: np.nextafter(right(x), direction).tolist()
    )
    with pytest.raises(nesy.InputError, match="would not be exact.*another score"):
        nesy.convert(estimator)


def test_the_check_notices_a_library_that_fills_in_blanks(monkeypatch):
    estimator, read = HistogramBoosting(max_iter=2).fit(*numbers(blanks=True)), "_preprocess_X"
    monkeypatch.setattr(HistogramBoosting, read, lambda _, X, reset: X.fillna(-9).to_numpy())
    with pytest.raises(nesy.InputError, match="would not be exact.*debt is missing"):
        nesy.convert(estimator)


def test_a_feature_given_the_estimator_itself_names_convert():
    estimator = DecisionTreeClassifier(max_depth=1).fit(*numbers())
    for call in (
        lambda: nesy.verify(estimator, "property p: y = 1."),
        lambda: nesy.diff(estimator, estimator),
        lambda: nesy.explain(estimator),
    ):
        with pytest.raises(nesy.InputError, match="nesy.convert"):
            call()


def test_no_other_library_is_imported():
    script = (
        "import sys, nesy, sklearn.tree\n"
        "nesy.convert(sklearn.tree.DecisionTreeClassifier().fit([[0], [1]], [0, 1]))\n"
        "print({'xgboost', 'lightgbm', 'interpret', 'torch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_table_with_no_rows():
    X, y = numbers()
    model = assert_converts(DecisionTreeClassifier(max_depth=2).fit(X, y), X)
    assert model.predict(pd.DataFrame(columns=X.columns)) == {"y": []}


def test_columns_that_are_numbered_from_one_do_not_shift(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["X1", "X2", "X3"])
    X.to_csv(file := tmp_path / "rows.csv", index=False)
    model = nesy.convert(DecisionTreeClassifier().fit(X.to_numpy(), X["X2"] > 0))
    for rows in (X.rename(columns=str.lower), file, X.to_dict("list")):
        with pytest.raises(nesy.InputError, match="with no x0"):
            model.predict(rows)
    with pytest.raises(nesy.InputError, match="with no x0"):
        nesy.explain(model, X.iloc[0].to_dict())
