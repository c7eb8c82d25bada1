import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import nesy

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")


@pytest.mark.usefixtures("brief_search")
# scikit-learn casts the NaN labels that one of its own checks makes.
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast:RuntimeWarning:sklearn.*")
@parametrize_with_checks([nesy.RuleClassifier(), nesy.RuleClassifier(reasoner="linear")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "it's text": rng.choice(["a b", "None", "if", None], 160),
            "kind": pd.Categorical(rng.choice([1, 2, 3], 160)),
            "count": pd.array(rng.choice([1, 5, 20, None], 160), "Int64"),
            "flag": rng.random(160) < 0.5,
        }
    )
    y = np.select([X["it's text"] == "None", X["count"].isna() & X.flag, X.kind == 2], [1, 2, 3], 4)
    return X, y


@pytest.mark.usefixtures("brief_search")
def test_frames_in_a_search_and_a_pickle(frame):
    pipeline = make_pipeline(FunctionTransformer(), nesy.RuleClassifier())
    search = GridSearchCV(pipeline, {"ruleclassifier__max_rules": [1, 5]}, cv=2).fit(*frame)
    assert search.best_params_ == {"ruleclassifier__max_rules": 5}
    X, y = frame
    copy = pickle.loads(pickle.dumps(search.best_estimator_[-1]))
    assert (copy.predict(X.iloc[:, ::-1].assign(extra=0)) == y).all()
    assert roc_auc_score(y, copy.predict_proba(X), multi_class="ovr") == 1


def test_printed_saved_and_row_by_row_rules_agree(frame, tmp_path, write):
    X, y = frame
    classifier = nesy.RuleClassifier().fit(X, y)
    nesy.save(classifier, tmp_path / "m.nesy")
    for path in (tmp_path / "m.nesy", write("m.rules", classifier.rules_)):
        assert nesy.load(path).predict(X) == {"class": y.tolist()}
    rows = X.astype(object).where(X.notna(), None).to_dict("records")
    assert [classifier.decide(row)["class"] for row in rows] == y.tolist()


def test_a_proof_covers_unseen_categories_and_a_blank_is_an_error():
    X, y = pd.DataFrame({"light": ["red", "green"] * 9}), ["stop", "go"] * 9
    written = "class = stop if light = red. class = go otherwise."
    classifier = nesy.RuleClassifier(rules=written, learn=False).fit(X, y)
    claims = "property a: class = go -> light = green. property b: light = red -> class = stop."
    refuted, proved = nesy.verify(classifier, claims)
    assert (refuted.verdict, proved.verdict, proved.strictly) == ("refuted", "proved", True)
    assert refuted.counterexample["light"] not in ("red", "green", None)
    blank = pd.DataFrame({"light": ["red", None]})
    for method in (classifier.predict, classifier.predict_proba):
        with pytest.raises(ValueError, match="'light' is blank in row 2 .* strict=True"):
            method(blank)
    declared = f"class = stop if missing(light). {written}"
    for options, last in (({"strict": True}, "go"), ({"rules": declared}, "stop")):
        assert clone(classifier).set_params(**options).fit(X, y).predict(blank)[1] == last


def test_the_scale_of_sample_weights_does_not_matter():
    x = np.arange(500.0)
    y = (x > 101) & (x <= 110)
    for weight in (1 / 500, 1e-200):
        assert nesy.RuleClassifier().fit(x[:, None], y, weight).score(x[:, None], y) == 1


def test_class_weights_give_a_rare_class_a_rule_under_weights_that_sum_to_one():
    x, classifier = np.arange(2000), nesy.RuleClassifier(class_weight="balanced")
    classifier.fit(x[:, None] // 200, (x >= 1800) & (x % 10 == 0), 1 / 2000)
    assert classifier.predict([[0], [9]]).tolist() == [False, True]


def test_class_weights_do_not_let_rounding_spoil_a_clean_threshold():
    X = np.arange(800)[:, None] / 800
    y = X[:, 0] > 0.985
    assert nesy.RuleClassifier(class_weight="balanced").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_for_the_highest_count_covers_higher_ones(seed):
    X = np.arange(80)[:, None] % 4
    classifier = nesy.RuleClassifier(random_state=seed).fit(X, X[:, 0] == 3)
    assert classifier.predict([[2], [3], [7]]).tolist() == [False, True, True]


def test_a_failed_fit_leaves_no_rules_for_other_columns():
    X = pd.DataFrame({"a": [0, 1] * 10, "b": [1, 0] * 10})
    classifier = nesy.RuleClassifier().fit(X, X.a.to_numpy())
    with pytest.raises(nesy.InputError, match="NaN, in row 2"):
        classifier.fit(X[["b", "a"]], ["yes", np.nan] * 10)
    with pytest.raises(NotFittedError):
        classifier.predict(X)


@pytest.mark.usefixtures("brief_search")
def test_options_as_people_give_them(write):
    X = pd.DataFrame({"id": [f"c{i}" for i in range(20)], "a": [1, -999] * 10})
    path = str(write("m.rules", "class = 1 if id = c0 or missing(a). class = 0 otherwise."))
    classifier = nesy.RuleClassifier(rules=path, learn=False, missing=-999, categorical="id")
    classifier.fit(X, [0, 1] * 10)
    assert classifier.predict(X[:3].join(pd.DataFrame({0: [1]}))).tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("column", "message"),
    [([None] * 200, "has no values"), ([f"c{i // 2}" for i in range(200)], "100 categories")],
)
@pytest.mark.usefixtures("brief_search")
def test_columns_that_cannot_be_used_in_full_get_a_warning(column, message):
    with pytest.warns(nesy.InputWarning, match=message):
        nesy.RuleClassifier().fit(pd.DataFrame({"a": column, "b": 1}), [0, 1] * 100)


def test_a_requirement_on_an_ignored_column_warns_that_it_binds_every_row():
    X = pd.DataFrame({"age": range(20, 60), "pay": [1, 2, 3, 4] * 10})
    require = "property adult: age < 18 -> class = 0."
    with pytest.warns(nesy.InputWarning, match="'adult' tests 'age', which the rules cannot read"):
        classifier = nesy.RuleClassifier(require=require, ignore=["age"]).fit(X, X.pay.values // 3)
    assert not classifier.predict(X).any()
