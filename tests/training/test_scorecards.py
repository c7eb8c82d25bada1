"""Scorecards that are learnt: against planted models, scikit-learn, and their own printed text."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import nesy
from nesy.logic.formula import MILLION, size_of
from nesy.logic.scoring import scores_of
from nesy.training.scorecards.stepwise import EITHER, Pool, Stepwise

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning", "error::RuntimeWarning")


def fit(X, y, weights=None, **options):
    return nesy.RuleClassifier(reasoner="linear", **options).fit(X, y, weights)


def scores(classifier):
    return list(scores_of(classifier.theory(), classifier.theory().outputs.names[0]).values())


def loans(rows, seed=0, base=-1.5):
    """The columns, the labels and their true probabilities."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": np.where(rng.random(rows) < 0.15, np.nan, rng.uniform(0, 100, rows).round(2)),
            "late": rng.poisson(1.5, rows),
            "job": rng.choice(["clerk", "farmer", "nurse", "none", "pilot"], rows),
            "owner": rng.random(rows) < 0.5,
            "noise": rng.normal(size=rows),
        }
    )
    logits = base + 1.5 * (X.debt > 60) + 2 * X.debt.isna() + X.job.isin(["none", "farmer"])
    probs = expit(logits - 2.5 * (X.owner & (X.late <= 1))).to_numpy()
    return X, pd.Series(np.where(rng.random(rows) < probs, "bad", "good"), name="y"), probs


@pytest.fixture(scope="module")
def planted():
    X, y, _ = loans(6000)
    return X, y, fit(X, y)


def test_a_planted_scorecard_is_found(planted):
    new, _, truth = loans(2000, seed=1)
    classifier = planted[2]
    assert abs(classifier.predict_proba(new)[:, 0] - truth).mean() < 0.02
    for term in ("job in {farmer, none}", "late <= 1 and owner"):
        assert f"({term})" in classifier.rules_
    assert re.search(r"\(debt (>|<=) 60\)", classifier.rules_)
    assert size_of(scores(classifier)) <= 10


@pytest.mark.parametrize("points", [None, 3])
def test_a_person_who_adds_up_the_printed_points_gets_the_models_answers(points):
    X, y, _ = loans(800)
    classifier = fit(X, y, points=points)
    text, total = classifier.rules_, np.zeros(len(X))
    for sign, size, condition in re.findall(r"^ +([+-]) +([\d.]+) \* (.*?)\.?$", text, re.M):
        query = re.sub(r"missing\((\w+)\)", r"\1.isna()", condition).replace(" = ", " == ")
        query = re.sub(r"\b(clerk|farmer|nurse|none|pilot)\b", r"'\1'", query)
        total += float(sign + size) * X.eval(query.replace("{", "[").replace("}", "]"))
    link = re.search(r"logit\(y = bad\) = (.*)\.$", text, re.M)[1]
    odds = pd.eval(link, local_dict={"score": total})
    np.testing.assert_allclose(classifier.predict_proba(X)[:, 0], expit(odds), atol=1e-12)
    np.testing.assert_allclose(classifier.decision_function(X), -odds, atol=1e-12)
    cutoff = float(re.search(r"y = good scores (\S+)\.$", text, re.M)[1])
    assert ((total.round(6) > cutoff) == (classifier.predict(X) == "bad")).all()


def test_the_points_are_those_of_a_logistic_regression_on_the_terms(planted):
    X, y, classifier = planted
    _, own = scores(classifier)
    rows = [{k: None if pd.isna(x) else x for k, x in row.items()} for row in X.to_dict("records")]
    design = [nesy.logic.formula.evaluate(own.args, row) for row in rows]
    peer = LogisticRegression(C=1e6, max_iter=500).fit(design, y == "bad")
    np.testing.assert_allclose(np.array(own.weights) / MILLION, peer.coef_[0], atol=0.2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("points", [None, 1, 5])
@pytest.mark.parametrize("positive", [0, 1])
def test_the_decision_is_the_likeliest_class(classes, points, positive):
    X, y = load_wine(return_X_y=True)
    classifier = fit(X, y := y % classes, points=points, positive=positive)
    new = np.random.default_rng(0).permuted(np.tile(X, (5, 1)), axis=0)
    assert (classifier.predict_proba(new).argmax(axis=1) == classifier.predict(new)).all()
    assert classifier.score(X, y) > 0.9
    for score in scores(classifier) if points else ():
        assert all(x % MILLION == 0 for x in (score.constant, *score.weights))
        assert all(0 < abs(x) <= points * MILLION for x in score.weights)


@pytest.mark.parametrize("positive", [0, 1])
def test_even_odds_go_to_the_first_class(positive):
    classifier = fit(np.ones((10, 2)), [0, 1] * 5, positive=positive)
    assert classifier.predict_proba([[1, 1]]).tolist() == [[0.5, 0.5]]
    assert classifier.predict([[1, 1]]) == [0]


@pytest.mark.parametrize("points", [5, 10**7])
def test_whole_points_cost_little(planted, points):
    X, y, free = planted
    assert log_loss(y, fit(X, y, points=points).predict_proba(X)) < 1.01 * log_loss(
        y, free.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("literals", "terms"), [(0, None), (1, None), (3, None), (None, 2), (4, 3)]
)
def test_budgets_hold(literals, terms):
    for X, y in (loans(600)[:2], load_wine(return_X_y=True)):
        own = scores(fit(X, y, max_literals=literals, max_rules=terms))
        assert literals is None or size_of(own) <= literals
        assert terms is None or sum(len(x.args) for x in own) <= terms
        assert size_of(own) or literals == 0


def test_the_order_of_rows_and_the_scale_of_weights_change_nothing():
    X, y, _ = loans(700)
    rng = np.random.default_rng(0)
    weights, order = rng.lognormal(size=700), rng.permutation(700)
    first = fit(X, y, weights).rules_
    assert fit(X.iloc[order], y.iloc[order], 1e-7 * weights[order]).rules_ == first
    assert fit(X, y, np.full(700, 11)).rules_ == fit(X, y).rules_ != first


def test_a_class_weight_multiplies_the_odds(planted):
    X, y, plain = planted
    heavy = fit(X, y, class_weight={"bad": 4})
    moved = logit(heavy.predict_proba(X)[:, 0]) - logit(plain.predict_proba(X)[:, 0])
    np.testing.assert_allclose(moved, np.log(4), atol=0.05)
    assert (heavy.predict(X) == "bad").sum() > 1.5 * (plain.predict(X) == "bad").sum()
    assert set(fit(X, y, class_weight={"bad": 0}).predict(X)) == {"good"}


def test_a_rare_class_is_ranked_and_not_boosted():
    (X, y, _), (new, labels, truth) = loans(6000, base=-5.7), loans(30_000, seed=1, base=-5.7)
    probs = fit(X, y).predict_proba(new)[:, 0]
    assert (y == "bad").mean() < 0.015
    assert probs.mean() == pytest.approx((y == "bad").mean(), rel=0.1)
    assert roc_auc_score(labels == "bad", probs) > roc_auc_score(labels == "bad", truth) - 0.04


def test_fitting_noise_costs_under_a_hundredth_of_the_brier_score():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "code": rng.integers(60, size=3000).astype(str)})
    probs = fit(X, rng.random(3000) < 0.3, categorical="code").predict_proba(X)[:, 1]
    assert ((probs - 0.3) ** 2).mean() < 0.01 * 0.3 * 0.7


def test_classes_that_are_apart_get_the_round_threshold_between_them():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=list("abc"))
    assert re.findall(r"\* \((.*)\)", fit(X, X.b > 0.37).rules_) == ["b > 0.37"]
    assert fit(X, y := (X.a > 0) ^ (X.c > 0)).score(X, y) == 1


def test_dates_infinities_and_tiny_tables():
    days = pd.DataFrame({"day": pd.date_range("2020-01-03", periods=90, freq="9D")})
    assert "(day > 2020-12-31)" in fit(days, days.day.dt.year > 2020).rules_
    x = np.concatenate([np.arange(40.0), [np.inf, -np.inf, np.nan] * 10])[:, None]
    for X, y in ((x, np.isinf(x[:, 0])), ([[0], [1]], [0, 1]), ([[0], [1], [2]], list("abc"))):
        assert fit(X, y).score(X, y) == 1


def test_written_rules_come_first_and_move_no_probability(planted):
    X, y, plain = planted
    classifier = fit(X, y, rules="y = bad if late > 4.")
    assert set(classifier.predict(X[X.late > 4])) == {"bad"}
    assert (classifier.apply(X) == 0).tolist() == (X.late > 4).tolist()
    assert (classifier.predict_proba(X) == plain.predict_proba(X)).all()


def test_a_written_scorecard_is_kept(planted):
    X, y, learnt = planted
    again = fit(X, y, rules=str(learnt.rules_), learn=False)
    assert (again.predict_proba(X) == learnt.predict_proba(X)).all()
    bare = fit(X, y, rules="y = good scores 0. y = bad scores -1 + 2 * (late > 2).", learn=False)
    np.testing.assert_allclose(bare.predict_proba(X)[:, 0], expit(2.0 * (X.late > 2) - 1))


def test_a_blank_that_training_never_had_gets_no_answer(planted):
    X, y, classifier = planted
    with pytest.raises(nesy.InputError, match="late"):
        classifier.predict(X.assign(late=np.nan))
    assert len(fit(X, y, strict=True).predict(X.assign(late=np.nan))) == len(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reasoner": "lineal"}, "reasoner='linear' for a scorecard"),
        ({"reasoner": None, "points": 5}, "rounds a scorecard that is learnt"),
        ({"points": 0}, "from 1 up"),
        ({"points": True}, "size of the largest points"),
        ({"rules": "y = bad otherwise."}, "no row for the scores"),
        ({"rules": "y = bad scores 1. y = good scores 0."}, "learn=False"),
        ({"rules": "y = bad if owner.", "learn": False}, "is no scorecard"),
        ({"rules": "y = bad if owner and late > 1.", "max_literals": 1}, "past the budget"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.RuleClassifier(**{"reasoner": "linear"} | options).fit(*loans(50)[:2])


def test_a_black_box_is_distilled_into_points():
    X = loans(500)[0]
    rules = nesy.distil(
        lambda X: (X.late > 2) * 1 + X.owner + (X.debt > 50) >= 2, X, reasoner="linear"
    )
    assert rules.agreement_ > 0.97
    assert " scores " in rules.rules_


@pytest.mark.parametrize("seed", range(5))
def test_stepwise_selection_solves_the_terms_that_it_chose(seed):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(80), rng.normal(size=(80, 9))])
    design[:, 1] = design[:, 4] + design[:, 7] + rng.normal(size=80)  # A decoy, to be swapped out.
    y = 2 * design[:, 4] + 3 * design[:, 7] + rng.normal(size=80) / 10
    pool = Pool(np.ones(10), np.array([0] + [1] * 9), np.full(10, EITHER))
    stepwise = Stepwise(design.T @ design, design.T @ y, pool, 3)
    stepwise.improve(4, most_literals=2, most_terms=2)
    assert np.flatnonzero(stepwise.chosen).tolist() == [0, 4, 7]
    np.testing.assert_allclose(stepwise.points, np.linalg.lstsq(design[:, [0, 4, 7]], y)[0])
