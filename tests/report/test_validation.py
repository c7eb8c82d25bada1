"""The report's points, ranking and groups, against figures worked out from the table."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.ensemble import GradientBoostingClassifier

import nesy

CARD = """
loan = granted scores 4.
loan = refused scores 1 + 5 * (late_payments > 2) + 1 * (late_payments >= 1) + 2 * (missing(income))
    - 3 * (income > 2500 and job = employed) + 2.5 * (job in {none, student}).
logit(loan = refused) = 0.5 * score - 2.
"""


def risk_of(loans):
    total = 1 + 5 * (loans.late_payments > 2) + (loans.late_payments >= 1) + 2 * loans.income.isna()
    total -= 3 * ((loans.income > 2500) & (loans.job == "employed"))
    return 1 / (1 + np.exp(2 - 0.5 * (total + 2.5 * loans.job.isin(["none", "student"]))))


def test_the_points_of_terms_and_columns(report, loans):
    figures, words = report(CARD, loans)
    [card], is_refused = figures["points"], loans.loan == "refused"
    late = loans.late_payments
    assert (card["class"], card["constant"]) == ("refused", 1)
    assert card["terms"][0] == {
        "condition": "late_payments > 2",
        "points": 5,
        "rows": (late > 2).sum(),
        "observed": is_refused[late > 2].mean(),
    }
    columns = {x["column"]: x["levels"] for x in card["columns"]}
    assert [(x["values"], x["points"], x["rows"]) for x in columns["late_payments"]] == [
        ("under 1", 0, (late < 1).sum()),
        ("from 1, up to 2", 1, late.between(1, 2).sum()),
        ("over 2", 6, (late > 2).sum()),
        ("missing", 0, 0),
    ]
    shared = -3 * (loans.job == "employed").mean()
    assert [x["points"] for x in columns["income"]] == pytest.approx([0, shared, 2])
    assert "450.0%granted 4.556.2%refused" in words  # The totals on both sides of the cut-off.
    figures, words = report(CARD, None)
    assert [x["column"] for x in figures["points"][0]["columns"]] == ["late_payments"]
    assert "can be drawn only with a table" in words


def test_samples_have_their_points_and_reasons(report, loans):
    figures, words = report(CARD, loans[loans.late_payments > 2][:20])
    first = figures["examples"][0]["reasons"][0]
    assert f"{first['column']} is {first['value']} rather than {first['reference']}: +" in words
    assert "= 1 + 5 * (late_payments > 2)" in words


def test_ranking_and_calibration(report, loans):
    found, risk, true = report(CARD, loans)[0]["ranking"], risk_of(loans), loans.loan == "refused"
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(true, risk))
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(true, risk))
    [curve] = found["roc"]
    expected = metrics.roc_curve(true, risk, drop_intermediate=False)[:2]
    np.testing.assert_allclose(np.transpose(curve["points"]), expected, atol=1e-4)
    assert curve["decisions"] == [(risk[~true] > 0.5).mean(), (risk[true] > 0.5).mean()]
    assert len(found["cutoffs"]) > 2
    for row in found["cutoffs"]:
        flagged = risk >= row["cutoff"] - 1e-12
        rates = [flagged.mean(), flagged[true].mean(), true[flagged].mean()]
        assert [row["flagged"], row["recall"], row["precision"]] == pytest.approx(rates)
    other = report(CARD, loans, positive="granted")[0]["ranking"]
    assert other["observed"] == pytest.approx(1 - true.mean())


def test_groups_are_those_named_or_those_of_independence(report, loans):
    loans["branch"] = np.where(loans.index % 3, "north", "<south>")
    claim = "property blind: independent(loan, branch)."
    figures, words = report(CARD, loans, properties=claim)
    assert figures["groups"] == report(CARD, loans, groups="branch")[0]["groups"]
    assert "<south>134" in words
    for group in figures["groups"]["columns"][0]["groups"]:
        own = loans[loans.branch == group["group"]]
        risk, true = risk_of(own), own.loan == "refused"
        expected = {
            "flagged": (risk > 0.5).mean(),
            "auc": metrics.roc_auc_score(true, risk),
            "recall": metrics.recall_score(true, risk > 0.5),
            "precision": metrics.precision_score(true, risk > 0.5),
            "false_alarms": (risk[~true] > 0.5).mean(),
            "predicted": risk.mean(),
            "observed": true.mean(),
        }
        assert {name: group[name] for name in expected} == pytest.approx(expected)
    assert "groups" not in report(CARD, loans)[0]
    with pytest.raises(nesy.InputError, match="no column 'brunch' to group by. Did you mean"):
        report(CARD, loans, groups="brunch")


def test_small_groups_among_many_are_pooled_and_need_no_labels(report, loans):
    loans["town"] = [f"town {n if n < 30 else 0}" for n in range(len(loans))]
    found = report(CARD, loans.drop(columns="loan"), groups="town", positive="refused")[0]["groups"]
    large, rest = found["columns"][0]["groups"]
    assert (large["rows"], rest["group"], rest["rows"]) == (371, "all the others", 29)
    assert (rest["auc"], rest["predicted"]) == (None, pytest.approx(risk_of(loans)[1:30].mean()))


def test_a_refuted_claim_about_a_probability_shows_both(report, loans):
    claim = "property m: monotone(probability(loan = refused), income)."
    figures, words = report(CARD, loans, properties=claim)
    [first], [second] = (row.values() for row in figures["properties"][0]["probabilities"])
    assert f"probability(loan = refused){first:.4g}{second:.4g}" in words
    assert "the probability that loan is refused never falls when only income is raised" in words


def test_the_headline_says_when_it_finds_few(loans, tmp_path):
    rules = "loan = refused if late_payments > 2. loan = granted otherwise."
    headline = nesy.write_report(rules, loans, tmp_path / "r.html").headlines[1]
    recall = (loans.late_payments[loans.loan == "refused"] > 2).mean()
    assert headline.answer.endswith("%, but it misses most refused")
    assert headline.detail.startswith(f"It finds only {recall:.1%} of the rows that are refused.")
    assert headline.tone == "caution"


def test_a_converted_model_is_drawn_and_not_listed(report):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(5, size=300) * 1.0, "b": rng.normal(size=300)})
    y = (X.a + X.b + rng.normal(size=300) > 2).astype(int)
    booster = GradientBoostingClassifier(n_estimators=50, max_depth=2, random_state=0).fit(X, y)
    figures, words = report(nesy.convert(booster, target="y"), X.assign(y=y))
    [card] = figures["points"]
    assert (len(card["terms"]), "too many to add by hand" in words) == (10, True)
    [levels] = (x["levels"] for x in card["columns"] if x["column"] == "a")
    means = [booster.decision_function(X.assign(a=a)).mean() for a in range(5)]
    np.testing.assert_allclose(np.diff([x["points"] for x in levels[:5]]), np.diff(means))
    area = metrics.roc_auc_score(y, booster.decision_function(X))
    assert figures["ranking"]["auc"] == pytest.approx(area)
