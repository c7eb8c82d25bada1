import numpy as np
import pandas as pd
import pytest

import nesy
from tests.conversion.tables import assert_converts, categories, edge_rows, numbers

glassbox = pytest.importorskip("interpret.glassbox")
pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected|For multiclass")
SMALL = {"outer_bags": 1, "max_rounds": 8, "max_bins": 12, "max_interaction_bins": 6, "n_jobs": 1}


def fitted(X, y, **settings):
    return glassbox.ExplainableBoostingClassifier(**SMALL | settings).fit(X, y)


def thresholds_of(model):
    levels = ((i, bins) for i, own in enumerate(model.bins_) for bins in own)
    return [(i, cut) for i, bins in levels if not isinstance(bins, dict) for cut in bins]


@pytest.mark.parametrize(("classes", "interactions"), [(2, 0), (2, [(0, 1), (2, 0)]), (3, 1)])
def test_predictions_are_identical_at_cuts_and_blanks(classes, interactions):
    X, y = numbers(classes, blanks=True)
    estimator = fitted(X.to_numpy(), y, interactions=interactions)
    rows = edge_rows(X, thresholds_of(estimator), [np.nan, np.inf, -np.inf])
    model = assert_converts(estimator, rows.to_numpy())
    assert model.theory().vocabulary.names == ("x0", "x1", "x2")


def test_blanks_and_unseen_categories_have_bins_of_their_own():
    X, y = categories()
    estimator = fitted(X, y, interactions=[(0, 1), (1, 2)])
    estimator.term_scores_[1][-1] = 0.7
    rows = edge_rows(X, thresholds_of(estimator), [np.nan])
    assert_converts(estimator, pd.concat([rows, X.assign(job="judge"), X.assign(zone=3)]))


def test_an_edited_model_and_a_tie():
    X, y = numbers()
    estimator = fitted(X, y, interactions=0)
    assert_converts(estimator.monotonize("debt"), X)
    estimator.intercept_[:] = 0
    for table in estimator.term_scores_:
        table[:] = 0
    assert set(assert_converts(estimator, X).predict(X)["y"]) == {0}


def test_a_regressor_is_refused():
    estimator = glassbox.ExplainableBoostingRegressor(**SMALL, interactions=0).fit(*numbers())
    with pytest.raises(nesy.InputError, match="is a regressor"):
        nesy.convert(estimator)


@pytest.mark.parametrize("kind", ["category", object])
@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024-01-01", periods=3, freq="12h"),
        pd.date_range("2024-01-01", periods=3, tz="UTC"),
        pd.to_timedelta([0, 1, 20], "D"),
        pd.Index(["2024-01-01T00:00:00", "2024-01-02 00:00:00", "30 seconds"]),
    ],
    ids=["dates", "zoned", "durations", "text"],
)
def test_dates_and_durations_as_categories(values, kind):
    X = pd.DataFrame({"when": values.repeat(20)}).astype(kind)
    y = np.repeat([0, 1, 0], 20)
    assert_converts(fitted(X, y, feature_types=["nominal"], interactions=0), X)
