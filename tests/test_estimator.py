import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import nesy

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")


@parametrize_with_checks([nesy.RuleClassifier()])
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


def test_a_proof_says_whether_it_holds_beyond_training():
    X = pd.DataFrame({"light": ["red", "green"] * 9})
    written = "class = stop if light = red. class = go otherwise."
    classifier = nesy.RuleClassifier(rules=written, learn=False).fit(X, ["stop", "go"] * 9)
    claims = "property a: class = go -> light = green. property b: light = red -> class = stop."
    found = [(v.verdict, v.strictly) for v in nesy.verify(classifier, claims)]
    assert found == [("proved", False), ("proved", True)]
    strict = nesy.verify(classifier, claims, strict=True)
    assert [v.verdict for v in strict] == ["refuted", "proved"]
    assert strict[0].counterexample["light"] not in ("red", "green")
