"""A cut-off changes decisions, exactly as asked, and no probability."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

import nesy
from nesy.fitting.cutoffs import OperatingPoint
from nesy.fitting.target_recall import PositiveRows, cutoff_for

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")
GRID = pd.DataFrame(product(range(4), repeat=3), columns=list("abc"))
SUM = "-1 + 2 * (a > 0) + 4 * (a > 2) - 6 * (b > 1) + 2 * (b > 0 and c > 1)"
CARDS = {
    "positive first": f"y = bad scores {SUM}. y = good scores 0. logit(y = bad) = 0.5 * score.",
    "positive last": f"y = good scores 0. y = bad scores {SUM}. logit(y = bad) = 0.3 * score - 1.",
    "points for good": f"y = good scores {SUM}. y = bad scores 3. logit(y = good) = score + 0.2.",
    "no link": f"y = good scores 0.25. y = bad scores {SUM}.",
    "points for both": f"y = good scores 1 + 0.5 * (c > 0). y = bad scores {SUM}.",
    "floats": f"y = good scores 0. y = bad scores {SUM} + 0.1 * (c > 2). float32(y). "
    "logit(y = bad) = score.",
}


def table_of(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = GRID.sample(rows, replace=True, random_state=seed).reset_index(drop=True)
    logits = -2.5 + (X.a > 0) + 2 * (X.a > 2) - 2 * (X.b > 1) + (X.c > 1)
    is_bad = rng.random(rows) < 1 / (1 + np.exp(-logits))
    return X, pd.Series(np.where(is_bad, "bad", "good"), name="y")


def kept(rules, **options):
    options = {"reasoner": "linear"} | options if "scores" in rules else options
    return nesy.RuleClassifier(rules=rules, learn=False, **options).fit(*table_of(600))


def recall_of(classifier, X, y):
    return (classifier.predict(X)[y == "bad"] == "bad").mean()


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("positive", ["bad", "good"])
def test_a_scorecard_decides_by_the_probability_also_in_a_tie(card, positive, write):
    written = nesy.load(write("card.rules", CARDS[card]))
    before = written.predict_proba(GRID)["y"][:, written.theory().outputs["y"].position(positive)]
    column = ["bad", "good"].index(positive)
    levels = np.unique(kept(CARDS[card], cutoff=0.5).predict_proba(GRID)[:, column])
    for cutoff in [1e-9, 0.2, 1 - 1e-9, levels[2], np.nextafter(levels[2], 1)]:
        moved = kept(CARDS[card], cutoff=cutoff, positive=positive)
        probs = moved.predict_proba(GRID)[:, column]
        np.testing.assert_allclose(probs, before, rtol=1e-12)
        assert ((moved.predict(GRID) == positive) == (probs >= cutoff)).all()


def test_scores_whose_probabilities_are_counts_take_no_cut_off():
    with pytest.raises(nesy.InputError, match="no logit line"):
        nesy.RuleClassifier(rules=CARDS["no link"], learn=False, cutoff=0.2).fit(*table_of(600))


@pytest.mark.parametrize("cutoff", [0.2, 0.8])
def test_a_tied_rule_keeps_its_probability(cutoff, tmp_path):
    X = pd.DataFrame({"a": [0] * 100 + [1] * 100 + [2] * 100})
    y = pd.Series(["good"] * 100 + ["good", "bad"] * 50 + ["bad"] * 100, name="y")
    plain, moved = (nesy.RuleClassifier(cutoff=x, positive="bad").fit(X, y) for x in (None, cutoff))
    assert plain.predict_proba(X)[150, 0] == pytest.approx(0.5, abs=1e-4)
    assert (moved.predict(X)[150] == "bad") == (cutoff < 0.5)
    nesy.save(moved, tmp_path / "m.nesy")
    saved = nesy.load(tmp_path / "m.nesy").predict_proba(X)["y"]
    assert (saved[:, :2] == plain.predict_proba(X)).all()


def test_a_cost_allows_for_no_class_weights_where_the_probabilities_are_written():
    card = "y = good scores 0. y = bad scores 1 * (a > 9). logit(y = bad) = score - 1."
    assert "probability of 20%" in str(kept(card, cutoff="cost=4", class_weight={"bad": 9}).rules_)


def test_it_is_saved_and_shown_and_can_be_moved_again(command, write, tmp_path):
    table = write("t.csv", pd.concat(table_of(600), axis=1).to_csv(index=False))
    rules, model = write("card.rules", CARDS["positive last"]), tmp_path / "m.nesy"
    fit = "fit", table, "--target", "y", "--no-learn", "-o", model, "--rules"
    status, output, _ = command(*fit, rules, "--cutoff", "cost=4")
    assert (status, nesy.load(model).fitted.cutoff) == (0, ("bad", 0.2, "cost=4"))
    assert "y = good scores -3." in output  # -1 gives 21%, and -3 is the next lower total.
    assert "bad from a probability of 20%" in output
    assert "bad from a probability of 20%" in command("info", model)[1]
    probs = nesy.load(model).predict_proba(GRID)["y"]
    assert command(*fit, write("m.rules", command("rules", model)[1]), "--cutoff", "60%")[0] == 0
    assert (nesy.load(model).predict_proba(GRID)["y"] == probs).all()
    assert (np.equal(nesy.load(model).predict(GRID)["y"], "bad") == (probs[:, 0] >= 0.6)).all()


def test_a_cost_heeds_the_rows_where_written_points_are_no_log_odds():
    X, y = table_of(600)
    shifted = kept(f"y = good scores 9. y = bad scores {SUM}.", cutoff="cost=5")
    points = shifted.predict_proba(X)[:, 0]

    def cost(flagged):
        return 5 * (~flagged & (y == "bad")).sum() + (flagged & (y == "good")).sum()

    assert cost(shifted.predict(X) == "bad") == min(cost(points >= x) for x in np.unique(points))


def test_a_rulebook_changes_its_learnt_rules_and_keeps_the_written():
    X, y = table_of(3000)
    options = {"rules": "y = good if a = 3 and b = 0 and c = 0.", "class_weight": {"bad": 2}}
    plain = nesy.RuleClassifier(**options).fit(X, y)
    moved = nesy.RuleClassifier(cutoff="cost=38", **options).fit(X, y)
    probs, is_written = moved.predict_proba(GRID)[:, 0], moved.apply(GRID) == 0
    assert (probs == plain.predict_proba(GRID)[:, 0]).all()
    assert probs[is_written] > 0.05  # The weight doubled the odds, so the cut-off is 2 in 40.
    assert ((moved.predict(GRID) == "bad") == ((probs >= 0.05) & ~is_written)).all()
    assert (moved.predict(GRID) != plain.predict(GRID)).any()
    assert "against the frequencies" in moved.rules_.split("\n", 2)[2]


def test_a_recall_counts_written_rules_and_goes_no_lower_than_it_must():
    X, y = table_of(600)
    rules = f"y = good if a = 3 and c = 0. y = bad if b = 3. {CARDS['positive last']}"
    found = kept(rules, cutoff="recall=0.6")
    probs, is_scored = found.predict_proba(X)[:, 0], found.apply(X) > 1
    least = probs[is_scored & (found.predict(X) == "bad")].min()
    assert recall_of(found, X, y) >= 0.6 > recall_of(kept(rules, cutoff=least + 1e-6), X, y)
    most = 1 - ((X.a == 3) & (X.c == 0))[y == "bad"].mean()
    with pytest.raises(nesy.InputError, match=f"No cut-off finds 99.0%.*{most:.1%} at most"):
        kept(rules, cutoff="recall=0.99")


def test_a_recall_makes_up_for_overfitting():
    """Rows that a model learnt from score higher by a standard deviation."""
    rng = np.random.default_rng(0)

    def rows(count, mean):
        return PositiveRows(1 / (1 + np.exp(-rng.normal(mean, 1, count))), np.ones(count))

    own, new = rows(2000, 1), rows(100_000, 0)
    folds = [(rows(1500, 1), rows(500, 0)) for _ in range(4)]
    assert new.recall(cutoff_for(0.8, own, [])) < 0.5
    assert new.recall(cutoff_for(0.8, own, folds)) == pytest.approx(0.8, abs=0.03)


def test_a_slight_shortfall_is_better_than_flagging_every_row():
    def rows(high):
        return PositiveRows(np.where(np.arange(100) < high, 0.6, 0.01), np.ones(100))

    assert cutoff_for(0.8, rows(82), [(rows(82), rows(78))]) == 0.6
    assert cutoff_for(0.8, rows(82), [(rows(82), rows(60))]) == 0.01
    assert cutoff_for(0.8, rows(79), [(rows(79), rows(79))]) == 0.01


def test_the_held_out_rows_have_no_say_in_their_cut_off(monkeypatch):
    chosen_on, applied = [], OperatingPoint.applied

    def noting(self, model, examples, groups):
        chosen_on.append(len(examples))
        return applied(self, model, examples, groups)

    monkeypatch.setattr(OperatingPoint, "applied", noting)
    table = pd.concat(table_of(500), axis=1)
    model = nesy.fit_table(table, target="y", cutoff="recall=0.7", progress=False)
    assert chosen_on == [500, 500 - model.training.held_out.rows]
    assert (np.equal(model.predict(table)["y"], "bad")[table.y == "bad"]).mean() >= 0.7


def test_a_requirement_wins_in_a_rulebook():
    require = "property safe: a = 0 -> y = good."
    with pytest.warns(nesy.InputWarning, match="requirements keep .* from following the cut-off"):
        found = nesy.RuleClassifier(cutoff=0.001, require=require).fit(*table_of(600))
    assert all(verdict.proved for verdict in nesy.verify(found, require))
    assert (found.predict(GRID[GRID.a == 0]) == "good").all()
    with pytest.raises(nesy.InputError, match="No cut-off finds 100.0%.* The requirements let"):
        nesy.RuleClassifier(cutoff="recall=1", require=require).fit(*table_of(600))


def test_a_learnt_scorecard_keeps_its_requirements_and_whole_points():
    require = "property safe: a = 0 -> y = good. property m: monotone(probability(y = bad), c)."
    options, (X, y) = {"reasoner": "linear", "points": 5, "require": require}, table_of(1000)
    found = nesy.RuleClassifier(cutoff="recall=0.8", **options).fit(X, y)
    probs = nesy.RuleClassifier(**options).fit(X, y).predict_proba(GRID)
    assert (found.predict_proba(GRID) == probs).all()
    assert all(verdict.proved for verdict in nesy.verify(found, require))
    assert re.search(r"y = good scores -?\d+\.$", found.rules_, re.MULTILINE)
    assert 0.75 < recall_of(found, *table_of(20_000, seed=1)) < 0.95


def test_a_clash_with_written_scores_is_named():
    options = {"require": "property safe: a = 0 and b = 0 -> y = good."}
    assert kept(CARDS["positive last"], cutoff=0.3, **options).verdicts_[0].proved
    with pytest.raises(nesy.InputError, match=r"(?s)safe.*Without the cut-off, all are proved"):
        kept(CARDS["positive last"], cutoff=0.1, **options)


@pytest.mark.parametrize(
    "cutoff", [0, 1, 20, -0.1, np.nan, True, "recall=80", "recall=0", "cost=inf", "f1=0.5", "", []]
)
def test_a_cut_off_that_means_nothing_is_refused(cutoff):
    with pytest.raises(nesy.InputError, match="cutoff= takes a probability between 0 and 1"):
        nesy.RuleClassifier(cutoff=cutoff).fit(*table_of(50))


def test_models_that_cannot_have_one_are_refused():
    X, y = table_of(100)
    with pytest.raises(nesy.InputError, match="is for two classes, and 'a' has 4"):
        nesy.RuleClassifier(cutoff=0.2).fit(X[["b", "c"]], X.a)
    with pytest.raises(nesy.InputError, match="rules stay as they are written"):
        kept("y = bad if a > 1. y = good otherwise.", cutoff=0.2)
    with pytest.raises(nesy.InputError, match="a class has points but no logit"):
        kept(f"{CARDS['points for both']} logit(y = bad) = score.", cutoff=0.2)
    with pytest.raises(nesy.InputError, match="Behind an encoder"):
        nesy.fit_table(X.assign(y=y), target="y", concepts="a", cutoff=0.2)


def test_figures_say_that_they_are_of_one_class_among_several(command, write, tmp_path):
    table = write("t.csv", table_of(200)[0].assign(y=lambda x: x.a % 3).to_csv(index=False))
    fit = "fit", table, "--target", "y", "--positive", "2", "-o", tmp_path / "m.nesy"
    assert "Brier score are of class 2 against the rest" in command(*fit)[1]
    report = "report", tmp_path / "m.nesy", table, "--positive", "2", "-o", tmp_path / "m.html"
    assert "Both are of class 2 against the rest" in command(*report)[1]
