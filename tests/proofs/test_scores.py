"""Verdicts on probabilities and on large sums, against enumeration and a second solver."""

import math
import random
from functools import cache
from itertools import pairwise

import pandas as pd
import pytest

import nesy
from benchmarks.generated_scores import KINDS, ROWS, Case
from nesy.model.opening import as_model
from nesy.proofs import probabilities, sampling
from nesy.proofs.scores import factors, inequalities, steps, sums
from nesy.proofs.scores.solver import ScoreSolver
from tests.proofs.test_generated import second_opinion

CARD = """
y = good scores 7.
y = bad scores 0 + 5 * (late > 2) + 4 * (debt > 40) - 2 * (debt > 60) + 1 * (sex = m).
logit(y = bad) = 0.5 * score - 3.5.
"""
case_of = cache(Case)


def verdict(rules, claim, **options):
    return nesy.verify(rules, f"property p: {claim}.", **options)[0]


@pytest.mark.parametrize("kind", range(len(KINDS)), ids=KINDS)
def test_verdicts_agree_with_enumeration(kind):
    cases = map(case_of, range(kind, 30 * len(KINDS), len(KINDS)))
    verdicts = [(case, case.verdict()) for case in cases]
    assert [str(found) for case, found in verdicts if not case.agrees(found)] == []
    assert {"proved", "refuted"} <= {found.verdict for _, found in verdicts}


def test_a_second_solver_confirms_the_linear_obligations():
    cases = [case_of(seed) for seed in range(100) if seed % len(KINDS) in (0, 1, 3)]
    said = [second_opinion(case.verdict().smt2()) for case in cases]
    assert said == ["sat" if case.violation() else "unsat" for case in cases]


def changing(owner, name, change):
    real = getattr(owner, name)
    return owner, name, lambda *args: change(real(*args))


BREAKS = {
    "a factor leaves inputs out": (factors, "_rest", lambda *_: []),
    "the upper bound is the lower": changing(sums.Margin, "bounds", lambda x: (x[0], x[0])),
    "a step is skipped": (steps, "pairwise", lambda cells: pairwise(cells[1:])),
    "a lead never falls": (inequalities.Gain, "bounds", lambda *_: (0, 0)),
    "the odds are halved": changing(inequalities.Odds, "terms", lambda x: x / 2),
    "a softmax never falls": (inequalities.Likelier, "bounds", lambda *_: (0, 0)),
    "frequencies are equal": (probabilities._Frequencies, "below", lambda *_: probabilities.FALSE),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_search_is_caught(fault, monkeypatch):
    monkeypatch.setattr(*BREAKS[fault])

    def is_right(case):
        try:
            return case.agrees(case.verdict())
        except (AssertionError, StopIteration, ValueError):
            return False

    assert not all(is_right(case_of(seed)) for seed in range(1000))


def test_differences_agree_with_enumeration():
    answers = set()
    for seed in range(3 * len(KINDS)):
        one, other = case_of(seed), case_of(seed + 2 * len(KINDS) * (seed % 3))
        found = nesy.diff(one.model(), other.model(), seconds=5)
        same = [said[0] for said in one.said] == [said[0] for said in other.said]
        assert found.equivalent == same
        answers.add(same)
    assert answers == {True, False}


def test_a_proof_of_the_decision_does_not_cover_the_score():
    rules = CARD.replace("1 * (sex", "0.1 * (sex").replace("scores 7", "scores 7.5")
    decision = verdict(rules, "independent(y, sex)")
    assert decision.proved
    assert "does not cover the score" in str(decision)
    score = verdict(rules, "independent(probability(y = bad), sex)")
    assert score.verdict == "refuted"
    rows = pd.DataFrame([score.counterexample, score.other])
    real = as_model(rules).predict_proba(rows)["y"][:, 1]
    assert [x["probability(y = bad)"] for x in score.probabilities] == real.tolist()
    assert real[0] != real[1]


def test_a_threshold_is_met_exactly_where_predict_proba_meets_it():
    premise = "late > 2 and debt > 60 -> probability(y = bad)"
    assert verdict(CARD, f"{premise} >= 0.5").proved  # 7 points are even odds.
    assert verdict(CARD, f"{premise} > 50%").verdict == "refuted"
    assert verdict(CARD, "probability(y != good) <= 0.82").proved  # The most is 10 points: 0.8176.
    assert verdict(CARD, "0.81 >= probability(y = bad)").verdict == "refuted"


def test_a_blank_that_helps_is_found_for_each_column():
    late, debt, sex = nesy.verify(
        CARD.replace("(late > 2)", "(not late <= 2)"),
        "property b: blank_never_helps(probability(y = good), late, debt, sex).",
    )
    assert (late.name, late.verdict, debt.verdict) == ("b (late)", "proved", "refuted")
    assert debt.counterexample["debt"] > 40
    assert debt.other["debt"] is None
    assert sex.counterexample["sex"] == "m"


def test_rows_of_a_table_that_break_a_claim_on_the_score_are_counted():
    table = {"late": [0, 3, 3, 0], "debt": [50, 10, 70, None], "sex": ["f", "m", "f", "m"]}
    found = verdict(CARD, "late > 2 -> probability(y = bad) >= 0.45", table=table)
    assert (found.violations, found.row) == (1, 1)
    assert verdict(CARD, "monotone(probability(y = bad), debt)", table=table).violations == 1
    assert (
        verdict(CARD, "blank_never_helps(probability(y = good), debt)", table=table).violations == 2
    )


def test_monotonicity_is_checked_across_a_gap_in_the_assumptions():
    rules = "y = a scores 0. y = b scores 0 + 1 * (x > 1) - 2 * (x > 2) + 0.5 * (x > 3)."
    claims = "assume not (x > 1 and x <= 3). property p: monotone(probability(y = b), x)."
    assert nesy.verify(rules, claims)[0].verdict == "refuted"
    assert nesy.verify(rules.replace("0.5", "1"), claims)[0].proved


def test_a_cell_with_no_float_in_it_neither_hides_a_step_nor_refutes():
    above = repr(math.nextafter(1, 2))
    rules = f"y = a scores 0. y = b scores 0 - 2 * (x > 1) + {{}} * (x >= {above})."
    assert verdict(rules.format(1), "monotone(probability(y = b), x)").verdict == "refuted"
    assert verdict(rules.format(2), "monotone(probability(y = b), x)").proved


def test_arithmetic_in_a_score_is_decided():
    rules = "y = a scores 0. y = b scores -1 + 2 * (income - debt > 100) - 1 * (debt > 500)."
    assert verdict(rules, "monotone(probability(y = b), income)").proved
    assert verdict(rules, "monotone(probability(y = b), debt)").verdict == "refuted"
    assert verdict(rules, "income > 700 and debt < 500 -> y = b").proved


def test_a_violation_that_only_rounding_makes_is_found():
    # Exactly, the second and third terms cancel. In float32, 1 + 5e-8 is 1, and 1 - 5e-8 is not.
    rules = (
        "y = a scores 0. y = b scores 1 + 5e-8 * (x > 1) - 5e-8 * (x > 1). logit(y = b) = score."
    )
    found = verdict(f"{rules} float32(y).", "monotone(probability(y = b), x)")
    assert found.verdict == "refuted"


def test_a_large_sum_is_proved_within_its_exact_range():
    rng = random.Random(0)
    points = [[rng.randint(-9, 9) for _ in range(4)] for _ in range(40)]
    terms = (f"{w:+} * (x{i} > {cut})" for i, own in enumerate(points) for cut, w in enumerate(own))
    rules = f"y = a scores {{}}. y = b scores 0 {' '.join(terms)}."
    most = sum(max(sum(own[:count]) for count in range(5)) for own in points)
    assert verdict(rules.format(most), "y = a").proved
    assert verdict(rules.format(most - 1), "y = a").verdict == "refuted"


def test_a_proof_lists_only_the_assumptions_that_it_needs():
    claims = "assume late > 2. assume sex = m. assume debt < 100. "
    claims += "property p: probability(y = bad) > 0.3."
    assert nesy.verify(CARD, claims)[0].assumptions == ("late > 2", "sex = m")


def test_diff_lists_the_points_that_changed():
    found = nesy.diff(CARD, CARD.replace("+ 4 *", "+ 3 *").replace("3.5", "3"))
    assert found.equivalent is False
    assert "bad scores 4 for debt > 40 in the first, and 3 in the second." in found.notes
    assert "Only the second has: logit(y = bad) = 0.5 * score - 3." in found.notes


@pytest.mark.parametrize(
    ("rules", "claim", "message"),
    [
        ("y = a if x > 1.", "probability(y = a) > 0.5", "neither scores nor training counts"),
        (CARD, "probability(y = bad) > 30", "from 0 to 1"),
        (CARD, "probability(late > 2) > 0.5", "one class of an output"),
        (CARD, "probability(y = bda) > 0.5", "not a value"),
        (CARD, "probability(y = bad) > probability(y = good)", "one number"),
        (CARD, "probability(y = bad) + late > 1", "never in a sum"),
        (CARD, "probability(y = bad)", "Compare it"),
        (CARD, "blank_never_helps(y = good)", "then a column"),
    ],
)
def test_a_claim_that_makes_no_sense_is_refused(rules, claim, message):
    with pytest.raises(nesy.InputError, match=message):
        verdict(rules, claim)


def test_a_networks_probabilities_are_left_to_the_bounds():
    head = nesy.nn.Linear({"a": bool}, {"y": ["u", "v"]})
    with pytest.raises(nesy.InputError, match="probability_bounds"):
        verdict(head, "a -> probability(y = u) >= 0.5")


@pytest.mark.filterwarnings("ignore::nesy.InputWarning")
def test_the_generated_models_give_the_enumerated_probabilities():
    table = pd.DataFrame(ROWS)
    for case in map(case_of, range(2 * len(KINDS))):
        model = case.model()
        expected = [[*probs.values(), float(answer is None)] for answer, probs in case.said]
        assert model.predict(table)["y"] == [answer for answer, _ in case.said]
        assert model.predict_proba(table)["y"].tolist() == [pytest.approx(x) for x in expected]


@pytest.mark.parametrize(
    "scores",
    [
        "y = u scores 0.7 + 1.3 * (x > 1) - 2.9 * (z > 1). y = v scores 0.1 + 4.1 * (x > 2).",
        "y = u scores 0.3 * (x > 1). y = v scores 1.7 * (z > 1). y = w scores 0.9 - 2.3 * (x > 2).",
    ],
)
def test_a_bound_that_is_a_predicted_probability_is_met_exactly(scores):
    model = as_model(scores)
    [found] = model.predict_proba({"x": [0, 2, 3] * 2, "z": [0] * 3 + [2] * 3}).values()
    for value, probs in zip(model.theory().outputs["y"].values, found.T.tolist(), strict=False):
        for op, bound in (("<", max(probs)), (">", min(probs))):
            assert verdict(model, f"probability(y = {value}) {op}= {bound!r}").proved
            assert verdict(model, f"probability(y = {value}) {op} {bound!r}").verdict == "refuted"


def test_probabilities_that_round_to_one_hide_no_violation():
    terms = " ".join(f"+ 50 * (z > {cut})" for cut in range(1, 5))
    rules = f"y = u scores 0. y = v scores 0 - 1 * (x > 1) {terms} + 50 * (z <= 0 or missing(z))."
    assert verdict(rules, "monotone(probability(y = v), x)").verdict == "refuted"


def test_a_class_with_two_scores_has_no_probability():
    with pytest.raises(nesy.InputError, match="no class may have two"):
        verdict("y = u scores 0. y = v scores 1 * a. y = v scores 2 * b.", "probability(y = u) < 1")


def random_score(rng, count, unit):
    terms = (f"{rng.choice('+-')} {rng.randint(1, 60) * unit:.2f} * b{n}" for n in range(count))
    return f"{rng.randint(-3, 3)} {' '.join(terms)}"


@pytest.mark.parametrize("floats", ["", "float32(y).", "float32(y). logit(y = b) = score."])
def test_a_decision_is_tied_to_its_probability_however_many_terms_there_are(floats):
    rules = f"y = a scores 0. y = b scores {random_score(random.Random(0), 60, 0.02)}. {floats}"
    assert verdict(rules, "probability(y = b) > 0.501 -> y = b").proved
    assert verdict(rules, "y = b -> probability(y = a) <= 0.501").proved
    assert verdict(rules, "probability(y = b) > 0.45 -> y = b").verdict == "refuted"


def test_the_class_that_is_given_is_among_the_likely_ones():
    rng = random.Random(0)
    rules = " ".join(f"y = {y} scores {random_score(rng, 40, 0.01)}." for y in "abc")
    assert verdict(rules, "probability(y = b) > 0.5 -> y = b").proved
    assert verdict(rules, "y = c -> probability(y = c) > 0.33").proved


@pytest.mark.parametrize("seed", range(12))
def test_ties_of_decision_and_probability_agree_with_enumeration(seed):
    rng, rows = random.Random(seed), [[bool(n >> i & 1) for i in range(4)] for n in range(16)]
    scores = [random_score(rng, 4, rng.choice([0.02, 0.05])) for _ in "abc"]
    scores = [["-1", scores[0]], [scores[0], "0.5"], scores[:2], scores][seed % 4]
    rules = " ".join(f"y = {y} scores {x}." for y, x in zip("abc", scores, strict=False))
    if seed % 3 == 0:
        rules += " float32(y)." + " logit(y = b) = score." * (seed % 4 == 0)
    table = pd.DataFrame(rows, columns=[f"b{n}" for n in range(4)])
    model, filled = as_model(rules), " and ".join(f"decided({x})" for x in table)
    probs = model.predict_proba(table)["y"][:, 1]
    given = pd.Series(model.predict(table)["y"]) == "b"
    for bound in {*probs[given].min(initial=1, keepdims=True), probs[~given].max(initial=0), 0.5}:
        for op, reached in ((">=", probs >= bound), (">", probs > bound)):
            claim = f"not ({filled}) or (y = b <-> probability(y = b) {op} {float(bound)!r})"
            assert verdict(model, claim).verdict == (
                "proved" if (reached == given).all() else "refuted"
            )


def test_random_testing_refutes_only_what_enumeration_does(monkeypatch):
    monkeypatch.setattr(sampling, "_FEWEST_TERMS", 1)
    monkeypatch.setattr(ScoreSolver, "find", give_up)
    verdicts = [(case, case.verdict()) for case in map(case_of, range(60))]
    refuted = [case for case, found in verdicts if found.verdict == "refuted"]
    assert len(refuted) > 10
    assert all(case.violation() for case in refuted)


def give_up(*_, **__):
    raise nesy.LimitError("No search")


@pytest.mark.parametrize(
    ("scores", "is_distribution"),
    [
        (("0.9 - 0.3 * x", "0.1 + 0.3 * x"), True),
        (("0.9", "0.1 + 0.3 * x"), False),
        (("0.9 - 0.5 * x", "0.1 + 0.3 * x"), False),
        (("0.9 + 0.3 * x", "0.1 - 0.3 * x"), False),
    ],
)
@pytest.mark.parametrize("added", ["", "float64(y)."])
def test_nothing_is_proved_of_scores_that_are_no_distribution(scores, is_distribution, added):
    rules = "y = a scores {}. y = b scores {}. ".format(*scores)
    rules += f"probability(y = a) = score. probability(y = b) = score. {added}"
    if is_distribution:
        assert verdict(rules, "probability(y = b) <= 0.5").proved
    else:
        with pytest.raises(nesy.InputError, match="do not add up to 1"):
            verdict(rules, "probability(y = b) <= 0.5")


def test_a_proof_of_a_linear_heads_decision_does_not_cover_its_score():
    head = nesy.nn.Linear({"a": bool}, {"y": ["u", "v"]})
    assert "does not cover the score" in str(verdict(head, "independent(y, a)"))
