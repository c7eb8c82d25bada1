"""Scorecards with requirements, which are checked again by predicting every kind of row."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import nesy
from nesy.logic.formula import size_of
from nesy.logic.scoring import scores_of

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning", "error::RuntimeWarning")

AXES = {
    "debt": [*np.arange(-1, 8, 0.5), np.nan],
    "late": list(range(-1, 7)),
    "grade": ["a", "b", "c", "d"],
    "sex": ["f", "m"],
}
ALL = pd.DataFrame(product(*AXES.values()), columns=list(AXES))
BAD = "probability(y = bad)"


def table(classes=2, rows=1500):
    """Risk rises with each column but for a dip, and a blank debt is safe."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "debt": np.where(rng.random(rows) < 0.15, np.nan, rng.integers(7, size=rows)),
            "late": rng.integers(6, size=rows),
            "grade": rng.choice(AXES["grade"], rows),
            "sex": rng.choice(AXES["sex"], rows),
        }
    )
    risk = 0.5 * X.debt.fillna(-2) - 2 * (X.debt == 4) + 0.5 * X.late - 2.5 * (X.late == 5)
    risk += X.grade.map({"a": -1, "b": 0.7, "c": -0.3, "d": 1}) + (X.sex == "m") - 3
    drawn = risk + rng.logistic(size=rows)
    y = np.where(drawn > 0, "bad", np.where((drawn > -2) & (classes > 2), "fair", "good"))
    return X, pd.Series(y, name="y")


def fit(*claims, classes=2, X=None, **options):
    lines = (x if x.startswith("assume") else f"property p{n}: {x}" for n, x in enumerate(claims))
    required = "".join(f"{line}.\n" for line in lines) or None
    own, y = table(classes)
    classifier = nesy.RuleClassifier(reasoner="linear", require=required, **options)
    return classifier.fit(own if X is None else X, y)


def risks(classifier):
    """The probability of `bad`, with an axis for each column."""
    return classifier.predict_proba(ALL)[:, 0].reshape([len(x) for x in AXES.values()])


def answers(classifier):
    return classifier.predict(ALL).reshape([len(x) for x in AXES.values()])


def test_without_requirements_the_properties_fail():
    probs = risks(fit())
    for axis in range(3):
        assert (np.diff(probs[:-1], axis=axis) < -0.01).any()
    assert (probs[-1] < probs[:-1] - 0.1).any()
    assert probs[:, 5:].min() < 0.1


@pytest.mark.parametrize(("classes", "points"), [(2, None), (2, 3), (3, None), (3, 5)])
def test_claims_about_two_inputs_hold_of_the_probability(classes, points):
    classifier = fit(
        f"monotone({BAD}, debt)",
        "monotone(probability(y = good), late, decreasing)"
        if classes == 2
        else f"monotone({BAD}, late)",
        f"monotone({BAD}, grade, [a, b, c, d])",
        f"independent({BAD}, sex)",
        classes=classes,
        points=points,
    )
    probs, (X, y) = risks(classifier), table(classes)
    assert all((np.diff(probs[:-1], axis=axis) >= -1e-12).all() for axis in range(3))
    assert (probs[..., 0] == probs[..., 1]).all()
    assert roc_auc_score(y == "bad", classifier.predict_proba(X)[:, 0]) > 0.75


@pytest.mark.parametrize("subject", ["y = good", "probability(y = good)"])
def test_a_blank_never_helps_even_where_training_had_none(subject):
    classifier = fit(*(f"blank_never_helps({subject}, {x})" for x in ("debt", "late", "grade")))
    probs = classifier.predict_proba(ALL)[:, 0]
    for name in ("debt", "late", "grade"):
        assert (classifier.predict_proba(ALL.assign(**{name: None}))[:, 0] >= probs).all()
    assert {"late", "grade"} <= classifier.theory().names_read


def test_an_assumption_leaves_the_other_values_free():
    probs = risks(fit("assume late <= 4", f"monotone({BAD}, late)"))
    assert (np.diff(probs[:, :6], axis=1) >= 0).all()
    assert (probs[:, 6] < probs[:, 5]).all()


def test_with_no_column_left_the_constant_meets_a_threshold():
    classifier = fit("independent(y, debt, late, grade, sex)", f"{BAD} > 0.9", points=3)
    assert risks(classifier) == pytest.approx(0.905, abs=0.005)


def test_a_copy_of_a_protected_column_is_not_read():
    X = table()[0]
    classifier = fit("independent(y, sex)", X=X.assign(title=X.sex.map({"f": "Ms", "m": "Mr"})))
    assert classifier.theory().names_read == {"debt", "late", "grade"}


@pytest.mark.parametrize(("classes", "points"), [(2, None), (2, 5), (3, None)])
def test_thresholds_on_the_probability_hold_and_are_nearly_reached(classes, points):
    claims = f"late > 3 -> {BAD} >= 0.3", f"late < 1 and grade = a -> {BAD} < 0.1"
    options = {"class_weight": {"bad": 2}, "max_literals": 12}
    classifier = fit(*claims, f"monotone({BAD}, late)", classes=classes, points=points, **options)
    probs = risks(classifier)
    assert 0.3 <= probs[:, 5:].min() < (0.45 if points else 0.32)
    assert probs[:, :2, 0].max() < 0.1
    assert size_of(list(scores_of(classifier.theory(), "y").values())) <= 12


def test_a_premise_on_a_protected_column_binds_everyone():
    probs = risks(
        fit(f"independent({BAD}, sex)", "sex = f and late > 3 -> probability(y = good) <= 0.6")
    )
    assert probs[:, 5:].min() >= 0.4
    assert probs[:, :5].min() < 0.2


def test_a_requirement_on_the_decision_bends_no_probability():
    classifier = fit("late > 3 -> y = bad")
    assert (answers(classifier)[:, 5:] == "bad").all()
    assert (risks(classifier) == risks(fit())).all()


@pytest.mark.parametrize("cutoff", [None, 0.8])
def test_rules_before_the_scores_keep_a_decision_monotone(cutoff):
    claims = "late = 2 and grade = b -> y = bad", "monotone(y = bad, late)"
    is_bad = (
        answers(fit(*claims, rules="y = bad if late = 1 and grade = d.", cutoff=cutoff)) == "bad"
    )
    assert is_bad[:, 3:, 1].all()
    assert (is_bad[:, 1:] >= is_bad[:, :-1]).all()
    assert not is_bad[:, :, 0].all()


@pytest.mark.usefixtures("brief_search")
def test_one_of_three_classes_is_barred():
    given = answers(fit("late > 2 -> y != good", classes=3))
    assert set(given[:, 4:].ravel()) == {"bad", "fair"}
    assert "good" in given[:, :4]


@pytest.mark.parametrize(
    ("claims", "options", "message"),
    [
        (
            [
                f"late > 3 -> {BAD} >= 0.3",
                f"{BAD} < 0.99",
                "debt > 2 -> probability(y = good) > 0.8",
            ],
            {},
            "No probabilities meet the requirements 'p0', 'p2' where",
        ),
        ([f"late > 3 -> {BAD} >= 1"], {}, "never exactly one number"),
        (["late > 3 -> y = bad", "debt > 2 -> y = good"], {}, "'p0', 'p1' contradict each other"),
        (
            [f"late > 3 -> {BAD} < 0.1", f"late < 2 -> {BAD} > 0.2", f"monotone({BAD}, late)"],
            {"max_literals": 4},
            "No scorecard was found that meets the requirements 'p0', 'p1'",
        ),
    ],
)
def test_contradictions_are_named(claims, options, message):
    with pytest.raises(nesy.NesyError, match=message):
        fit(*claims, **options)


def concept_table():
    rng = np.random.default_rng(0)
    known = pd.DataFrame(rng.integers(2, size=(400, 4)), columns=list("abcd"))
    inputs = (known + rng.normal(0, 0.05, known.shape)).add_prefix("seen_")
    y = rng.random(400) < expit(6 * (known.a + known.b - known.c) - 3)
    return pd.concat([known, inputs], axis=1).assign(y=np.where(y, "yes", "no"))


def test_behind_an_encoder_the_scorecard_reads_predicted_concepts(tmp_path):
    frame, path = concept_table(), tmp_path / "m.nesy"
    required = "property p: d and c -> y = no. property m: monotone(y = yes, a)."
    options = {"concepts": list("abcd"), "reasoner": "linear", "epochs": 15, "progress": False}
    nesy.fit_table(
        frame, target="y", output=path, max_literals=5, points=2, require=required, **options
    )
    model = nesy.load(path)
    assert all(verdict.proved for verdict in nesy.verify(path))
    assert " scores " in str(model)
    assert (np.asarray(model.predict(frame)["y"]) == frame.y).mean() > 0.8
    with pytest.raises(nesy.InputError, match="'p' is about a probability"):
        nesy.fit_table(
            frame, target="y", require="property p: probability(y = no) > 0.1.", **options
        )


def test_scores_over_many_concepts_have_probabilities(monkeypatch):
    """Few are enumerated, and more are compiled or, if that takes too long, sampled."""
    rng, names = np.random.default_rng(0), [f"c{n}" for n in range(13)]
    logits = torch.tensor(rng.normal(size=(3, 13)))
    worlds = np.array(list(product([0, 1], repeat=13)))
    chances = np.where(worlds[:, None], (p := expit(logits.numpy())), 1 - p).prod(axis=2)

    def layer(weights):
        terms = " ".join(f"+ {w} * {c}" for w, c in zip(weights, names, strict=False))
        text = f"y = no if c0 and c1. y = no scores 9. y = yes scores 0 {terms}."
        vocabulary, outputs = dict.fromkeys(names, bool), {"y": ["no", "yes"]}
        theory = nesy.parse_theory(
            text, nesy.Vocabulary(vocabulary), outputs=nesy.Vocabulary(outputs)
        )
        is_yes = (worlds[:, : len(weights)] @ weights > 9) & ~worlds[:, :2].all(axis=1)
        return nesy.nn.RuleLayer(theory), is_yes @ chances

    for count in (6, 13):
        rules, expected = layer(rng.integers(1, 4, count))
        np.testing.assert_allclose(rules.predict_proba(logits)["y"][:, 1], expected, atol=1e-6)

    def give_up(theory):
        raise nesy.LimitError("the time ran out")

    monkeypatch.setattr(nesy.Circuit, "from_theory", give_up)
    rules, expected = layer(rng.integers(1, 4, 13))
    with pytest.raises(nesy.LimitError, match="approximate=True"):
        rules.predict_proba(logits)
    estimate = rules.predict_proba(logits, approximate=True)["y"][:, 1]
    np.testing.assert_allclose(estimate, expected, atol=0.05)
