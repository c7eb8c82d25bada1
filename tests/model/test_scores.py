"""Held-out figures against scikit-learn's, and what `fit` and `predict` say of them."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import nesy
from nesy.data.cells import Categories
from nesy.model.scores import Scores, forecast_in

CARD = """
y = bad if fraud = yes.
y = good scores 4.
y = bad scores 1 + 5 * (late > 2) - 2 * (income > 20 and job = a) + 0.5 * (job = b).
logit(y = bad) = 0.5 * score - 2.
"""


def drawn(classes, seed, rows=300):
    """Labels, probabilities with many ties, and weights."""
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.ones(classes), 25)[rng.integers(25, size=rows)]
    labels = (rng.random((rows, 1)) > probs.cumsum(axis=1)).sum(axis=1)
    return labels, probs, rng.choice([0, 0.5, 1, 7], rows)


def scores_of(labels, probs, weights, predicted=None, **options):
    predicted = probs.argmax(axis=1) if predicted is None else predicted
    truth, padded = (
        Categories(tuple(range(probs.shape[1])), labels),
        np.pad(probs, [(0, 0), (0, 1)]),
    )
    return Scores.of(truth, predicted, weights, probs=padded, **options)


@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_agree_with_scikit_learn(positive):
    labels, probs, weights = drawn(2, positive)
    scores, said = scores_of(labels, probs, weights, positive=positive), probs.argmax(axis=1)
    true, risk, weighted = labels == positive, probs[:, positive], {"sample_weight": weights}
    assert [scores.auc, scores.brier, scores.recall, scores.precision] == pytest.approx(
        [
            metrics.roc_auc_score(true, risk, **weighted),
            metrics.brier_score_loss(true, risk, **weighted),
            metrics.recall_score(true, said == positive, **weighted),
            metrics.precision_score(true, said == positive, **weighted),
        ]
    )
    curve = metrics.roc_curve(true, risk, drop_intermediate=False, **weighted)
    np.testing.assert_allclose(forecast_in(scores).roc.T, curve[:2])
    assert sum(band.rows for band in scores.calibration) == (weights > 0).sum()
    for band in scores.calibration:
        rows = (band.low <= risk) & (risk <= band.high)
        means = [np.average(x[rows], weights=weights[rows]) for x in (risk, true)]
        assert [band.predicted, band.observed] == pytest.approx(means)
    baseline, rate = scores.of_always(1 - positive), np.average(true, weights=weights)
    assert (baseline.auc, baseline.recall, baseline.precision) == (0.5, 0, None)
    assert baseline.brier == pytest.approx(rate * (1 - rate))


@pytest.mark.parametrize("absent", [None, 2])
def test_several_classes_agree_with_scikit_learn(absent):
    labels, probs, weights = drawn(4, 0)
    weights[labels == absent] = 0
    scores, said = scores_of(labels, probs, weights), probs.argmax(axis=1)
    present, weighted = [k for k in range(4) if k != absent], {"sample_weight": weights}
    areas = [metrics.roc_auc_score(labels == k, probs[:, k], **weighted) for k in present]
    macro = {"average": "macro", "labels": present, **weighted}
    assert [scores.auc, scores.brier, scores.recall, scores.precision] == pytest.approx(
        [
            np.mean(areas),
            metrics.brier_score_loss(labels, probs, **weighted),
            metrics.recall_score(labels, said, **macro),
            metrics.precision_score(labels, said, **macro),
        ]
    )
    each = json.loads(json.dumps(scores.to_json(), allow_nan=False))["by_class"]
    assert [own["auc"] for own in each if own["recall"] is not None] == pytest.approx(areas)


def test_an_abstention_is_a_miss_and_has_no_probability():
    labels, probs, _ = drawn(2, 0)
    said = np.where(np.arange(len(labels)) % 3, probs.argmax(axis=1), -1)
    scores, kept = scores_of(labels, probs, None, said, positive=1), said >= 0
    assert scores.recall == pytest.approx(metrics.recall_score(labels, said == 1))
    assert scores.auc == pytest.approx(metrics.roc_auc_score(labels[kept], probs[kept, 1]))
    silent = scores_of(labels, probs, None, np.full(len(labels), -1), positive=1)
    assert (silent.recall, silent.auc, silent.brier, silent.calibration) == (0, None, None, [])


@pytest.fixture
def risky():
    """Most positives are among rows in which they are the minority."""
    rng = np.random.default_rng(0)
    group = rng.choice(["low", "mid", "top"], 2000, p=[0.6, 0.39, 0.01])
    risk = pd.Series(group).map({"low": 0.02, "mid": 0.35, "top": 0.95})
    return pd.DataFrame({"group": group, "y": np.where(rng.random(2000) < risk, "bad", "good")})


RULES = "y = bad if group = top. y = good if group = mid. y = good otherwise."


def test_fit_measures_what_the_model_predicts_and_says_that_it_finds_few(risky):
    train, test = risky[:1000], risky[1000:]
    options = {"target": "y", "rules": RULES, "learn": False, "progress": False}
    model = nesy.fit_table(train, validation=test, **options)
    risk, figures = model.predict_proba(test)["y"][:, 0], model.training.to_json()["held_out"]
    assert figures["positive"] == "bad"
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(test.y == "bad", risk))
    assert figures["brier"] == pytest.approx(metrics.brier_score_loss(test.y == "bad", risk))
    recall = (test.group[test.y == "bad"] == "top").mean()
    assert f"It finds only {recall:.1%} of the rows that are bad. To" in str(model.training)
    other = nesy.fit_table(train, validation=test, positive="good", **options).training.held_out
    assert other.recall == (test.group[test.y == "good"] != "top").mean()
    without = nesy.fit_table(train, validation=test[test.y == "good"], **options).training
    assert (without.held_out.auc, without.held_out.recall) == (None, None)
    assert "None of these rows is bad" in str(without)
    with pytest.raises(nesy.InputError, match=r"positive= names 'bda'.*Did you mean 'bad'"):
        nesy.fit_table(train, positive="bda", **options)


def test_predict_measures_labelled_rows(risky, command, write, tmp_path):
    table, model = write("t.csv", risky.to_csv(index=False)), tmp_path / "m.nesy"
    nesy.fit_table(risky, target="y", rules=RULES, learn=False, output=model, progress=False)
    _, output, errors = command("predict", model, table, "--scores")
    area = metrics.roc_auc_score(risky.y == "bad", pd.read_csv(io.StringIO(output)).score_bad)
    assert f"AUC {area:.3f}" in errors
    assert "of the rows that are bad." in errors
    assert command("predict", model, table)[2] == errors


def test_predict_gives_a_written_score_s_probabilities_and_the_terms_that_held(command, write):
    table = write("t.csv", "fraud,late,income,job\nno,3,30,a\nno,3,1,b\nno,0,1,c\nyes,0,1,c\n")
    status, output, _ = command("predict", write("c.rules", CARD), table, "--scores", "--rule")
    rows = list(csv.DictReader(io.StringIO(output)))
    assert status == 0
    assert [float(row["score_bad"]) for row in rows] == pytest.approx(
        1 / (1 + np.exp(2 - 0.5 * np.array([4, 6.5, 1, 1]))), rel=1e-5
    )
    assert [row["rule"] for row in rows] == [
        "y = good scores 4; bad scores 4 = 1 + 5 * (late > 2) - 2 * (income > 20 and job = a).",
        "y = bad scores 6.5 = 1 + 5 * (late > 2) + 0.5 * (job = b); good scores 4.",
        "y = good scores 4; bad scores 1.",
        "y = bad if fraud = yes.",
    ]


def test_predict_names_just_the_largest_terms_of_a_float_score(command, write):
    terms = " ".join(f"+ {n} * (x > {n})" for n in range(1, 300))
    rules = f"y = a scores 0. y = b scores -1 {terms}. float32(y)."
    _, output, _ = command("predict", write("c.rules", rules), write("t.csv", "x\n6\n"), "--rule")
    assert output.splitlines()[1] == (
        "b,y = b scores 14 = -1 + 5 * (x > 5) + 4 * (x > 4) + 3 * (x > 3) + 3 from 2 smaller "
        "terms; a scores 0."
    )
