import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nesy
from tests.conversion.tables import assert_converts, categories, edge_rows, numbers

SMALL = tree.DecisionTreeClassifier(max_depth=3)
TAKE_BLANKS = [
    tree.DecisionTreeClassifier(),
    tree.ExtraTreeClassifier(max_depth=5, class_weight="balanced"),
    ensemble.RandomForestClassifier(6, max_depth=4),
    ensemble.ExtraTreesClassifier(3, max_depth=4),
    ensemble.BaggingClassifier(SMALL, 4, max_samples=6, max_features=2),
    ensemble.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=5, max_depth=4),
]
REFUSE_BLANKS = [
    ensemble.GradientBoostingClassifier(n_estimators=5),
    ensemble.GradientBoostingClassifier(n_estimators=3, init="zero", subsample=0.5),
]
TWO_CLASSES = [
    ensemble.GradientBoostingClassifier(n_estimators=3, loss="exponential"),
    ensemble.AdaBoostClassifier(SMALL, n_estimators=5),
]


def fitted(estimator, X, y):
    return clone(estimator).set_params(random_state=0).fit(X, y)


def thresholds_of(model):
    if hasattr(model, "_predictors"):
        nodes = np.concatenate([x.nodes for stage in model._predictors for x in stage])
        return zip(nodes["feature_idx"], nodes["num_threshold"], strict=True)
    trees = np.array(getattr(model, "estimators_", [model]), object).ravel()
    places = getattr(model, "estimators_features_", [range(3)] * len(trees))
    return [
        (own[feature], threshold)
        for member, own in zip(trees, places, strict=True)
        for feature, threshold in zip(member.tree_.feature, member.tree_.threshold, strict=True)
        if feature >= 0
    ]


@pytest.mark.filterwarnings("ignore:Using the fractional value|The number of samples")
@pytest.mark.parametrize(("classes", "blanks"), [(2, False), (3, True)])
@pytest.mark.parametrize("estimator", TAKE_BLANKS, ids=lambda x: type(x).__name__)
def test_predictions_are_identical_at_thresholds_and_blanks(estimator, classes, blanks):
    X, y = numbers(classes, blanks=blanks)
    estimator = fitted(estimator, X, y)
    assert_converts(estimator, edge_rows(X, thresholds_of(estimator), [np.nan, -3e38, 3e38]))


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [*((x, n) for x in REFUSE_BLANKS for n in (2, 3)), *((x, 2) for x in TWO_CLASSES)],
)
def test_a_blank_that_the_library_refuses_gets_no_answer(estimator, classes):
    X, y = numbers(classes)
    estimator = fitted(estimator, X, y)
    model = assert_converts(estimator, edge_rows(X, thresholds_of(estimator)))
    row = X.head(1).assign(debt=np.nan)
    with pytest.raises(ValueError, match="NaN"):
        estimator.predict(row)
    with pytest.warns(nesy.InputWarning, match="'debt' is blank"):
        assert model.predict(row) == {"y": [None]}


@pytest.mark.parametrize(
    ("estimator", "winner"),
    [
        (tree.DecisionTreeClassifier(), "a"),
        (ensemble.RandomForestClassifier(3, bootstrap=False), "a"),
        (ensemble.GradientBoostingClassifier(n_estimators=2), "b"),
        (ensemble.HistGradientBoostingClassifier(max_iter=2), "a"),
    ],
)
def test_each_model_settles_a_tie_in_its_own_way(estimator, winner):
    X = np.array([[0.0], [0], [1], [1]])
    model = assert_converts(fitted(estimator, X, ["a", "b", "a", "b"]), X)
    assert model.predict(X) == {"y": [winner] * 4}


def test_a_forest_has_the_same_probabilities_to_the_bit():
    X, y = numbers(3)
    assert_converts(fitted(ensemble.RandomForestClassifier(7, min_samples_leaf=3), X, y), X, 0)


@pytest.mark.parametrize("classes", [2, 3])
def test_categories_blanks_and_unseen_ones(classes):
    X, y = categories(classes)
    X["note"] = pd.Categorical([None] * len(X), ["urgent"])
    estimator = fitted(TAKE_BLANKS[-1], X, y)
    unseen = X.assign(job="judge"), X.assign(zone=3), X.assign(zone=1.5, debt=np.inf)
    model = assert_converts(estimator, pd.concat([X, *unseen]))
    assert {"job", "zone"} <= model.theory().names_read


def test_numbers_declared_as_categories():
    X, y = numbers(blanks=True)
    estimator = clone(TAKE_BLANKS[-1]).set_params(categorical_features=[1]).fit(X.to_numpy(), y)
    assert_converts(estimator, edge_rows(X, [(1, 2)], [np.nan, 9]).to_numpy())


def test_a_search_and_a_bare_pipeline_are_their_model():
    X, y = numbers()
    search = GridSearchCV(make_pipeline("passthrough", SMALL), {}, cv=2).fit(X, y)
    assert_converts(search, X)


class Cautious(tree.DecisionTreeClassifier):
    def predict(self, X):
        return self.predict_proba(X)[:, 1] > 0.9


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (tree.DecisionTreeRegressor(), "DecisionTreeRegressor is a regressor"),
        (LogisticRegression(), "LogisticRegression is not converted.*nesy.distil"),
        (make_pipeline(StandardScaler(), SMALL), "step 'standardscaler', a StandardScaler"),
        (ensemble.GradientBoostingClassifier(n_estimators=1, init=SMALL), "given as init"),
        (ensemble.BaggingClassifier(LogisticRegression(), 1), "class LogisticRegression"),
        (ensemble.AdaBoostClassifier(n_estimators=2), "over two classes"),
        (Cautious(), "its own predict"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(estimator, message):
    X, y = numbers(3)
    with pytest.raises(nesy.InputError, match=message):
        nesy.convert(clone(estimator).fit(X[["debt"]], y))


def test_unfitted_and_degenerate_models_are_refused():
    X, y = numbers()
    for given, message in [
        (clone(SMALL), "not fitted"),
        (tree.DecisionTreeClassifier, "is a class"),
        ("model.pkl", "A str is not converted"),
        (clone(SMALL).fit(X, np.stack([y, y], axis=1)), "several outputs"),
        (clone(SMALL).fit(X, 0 * y), "one class"),
        (clone(TAKE_BLANKS[4]).fit(X, y).set_params(n_jobs=2), "n_jobs=1"),
    ]:
        with pytest.raises(nesy.InputError, match=message):
            nesy.convert(given)
