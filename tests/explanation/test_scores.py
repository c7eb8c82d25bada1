"""Explanations of scorecards and of sums in floating point, against enumeration."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.tree import DecisionTreeClassifier

import nesy
from nesy.base.budget import Budget
from nesy.explanation import class_formulas, searches
from nesy.logic.floats import Floats
from nesy.logic.formula import MILLION, FloatScore, highest, score_of
from nesy.logic.vocabulary import Concept
from nesy.model.model import Model
from tests.explanation.test_rows import check
from tests.explanation.worlds import answers, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")
DOMAINS = {
    "p": [False, True, None],
    "c": ["red", "green", "blue", "new", None],
    "x": [0, 1, 2, 3, None],
    "z": [0, 1, 2, None],
    "w": [0, 1, None],
}
TESTS = [
    *("p", "not p", "missing(x)", "c = red", "c not in {green, blue}", "c in {red, green}"),
    *(
        "x > 0",
        "x > 1",
        "x <= 2",
        "x > 0 and x <= 1",
        "not x > 2",
        "z > 0",
        "z <= 1",
        "w > 0",
        "w <= 0",
    ),
    *("(p or z > 1)", "(w > 0 xor x > 1)", "at_least(2, p, z > 0, w > 0)"),
]
VOCABULARY = nesy.Vocabulary(
    Concept(name, values, True, True)
    for name, values in {
        "p": (False, True),
        "c": ("red", "green", "blue"),
        **dict.fromkeys("xzw", ()),
    }.items()
)


def scorecard(seed):
    """Whole points tie often. In float32, their tenths tie or not as rounding has it."""
    rng = random.Random(seed)

    def condition():
        return " and ".join(rng.sample(TESTS, rng.choice([1, 1, 2, 3])))

    classes = rng.sample("abc", rng.choice([2, 2, 3]))
    lines = [f"y = {rng.choice('abc')} if {condition()}." for _ in range(rng.choice([0, 0, 1, 2]))]
    for value in classes:
        terms = (f"{rng.choice('+-')} {rng.randint(1, 4)} * ({condition()})" for _ in range(5))
        lines.append(f"y = {value} scores {rng.randint(0, 2)} {' '.join(terms)}.")
    lines += rng.choice([[], [], ["assume decided(z)."], ["assume x > 0 or w <= 0."]])
    theory = nesy.parse_theory("\n".join(lines), VOCABULARY, outputs={"y": ["a", "b", "c"]})
    if seed % 2:
        return theory
    floats = Floats("float32", rng.choice([1, 3]), softmax=rng.random() < 0.5)

    def narrowed(score):
        first, *rest = (floats.rounded(x / MILLION / 10) for x in (score.constant, *score.weights))
        return FloatScore(first, tuple(rest), score.args, floats)

    written, scored = theory.rules[: -len(classes)], theory.rules[-len(classes) :]
    bodies = highest([narrowed(score_of(rule.body)) for rule in scored])
    scored = [replace(rule, body=body) for rule, body in zip(scored, bodies, strict=True)]
    return replace(theory, rules=(*written, *scored))


@pytest.mark.parametrize("seed", range(24))
def test_sufficient_values_and_changes_are_minimal(seed):
    theory, rng, every = scorecard(seed), random.Random(seed), rows_of(DOMAINS)
    assert searches._by_scores(theory, "y", (), Budget(60)) is not None
    table = [(row, y) for row, y in zip(every, answers(theory, every), strict=True) if y]
    toward, fixed = rng.choice([None, None, *"abc"]), rng.sample(list(DOMAINS), rng.randrange(3))
    rows = [*rng.sample(every, 6), {"p": True, "c": "red", "x": 0, "z": 0, "w": 0}]
    found = nesy.explain(theory, pd.DataFrame(rows, dtype=object), toward=toward, fixed=fixed)
    for row, why in zip(rows, found, strict=True):
        asked = {"toward": toward, "fixed": fixed, "never": [None, "new"]}
        check(why, row, table, lambda world: theory.decide(world)["y"], **asked)


CARD = """
loan = refused if fraud.
loan = granted scores 4.
loan = refused scores 1
    + 5 * (late > 2) + 1 * (late > 0) - 3 * (income > 2000) - 1 * (age > 30)
    + 4 * (debt > 0.5 and job = none) - 2 * (owner and years > 3).
logit(loan = refused) = 0.5 * score - 2.
"""
ROW = {"fraud": False, "late": 3, "income": 900, "age": 45, "debt": 0.75, "job": "none"}
ROW |= {"owner": False, "years": 1}


def test_reasons_are_the_points_lost_with_pairs_shared():
    table = pd.DataFrame([ROW, ROW | {"job": "clerk"}])
    why = nesy.explain(CARD, table, row=0)
    assert [(x.column, x.value, x.amount, x.reference) for x in why.reasons] == [
        ("late", 3, 6, 0),
        ("income", 900, 3, 2001),
        ("debt", 0.75, 2, 0.5),
        ("job", "none", 2, "clerk"),
        ("years", 1, 1, 4),
        ("owner", False, 1, True),
    ]
    assert (why.measure, why.points) == ("points", {"granted": 4, "refused": 10})
    assert why.probability == pytest.approx(1 / (1 + np.exp(-3)))
    assert "+6  late = 3 rather than 0" in str(why)
    assert nesy.explain(CARD, table, row=0, fixed="late", only_down="years").reasons == why.reasons


def test_a_table_of_refusals_alone_has_the_same_reasons():
    [why, *_] = nesy.explain(CARD, pd.DataFrame([ROW] * 20))
    assert why.reasons == nesy.explain(CARD, ROW).reasons
    assert why.reasons[0].column == "late"


def test_a_fact_that_helped_is_no_reason_though_it_is_in_a_pair():
    card = "y = no scores 9 - 5 * (x > 1) + 2 * (x > 1 and z > 1) - 8 * (x <= 1 and w > 1). "
    why = nesy.explain(card + "y = yes scores 0.", {"x": 2, "z": 2, "w": 0})
    assert [(x.column, x.amount) for x in why.reasons] == [("z", 2)]


def test_a_written_rule_is_the_reason_where_it_decides():
    why = nesy.explain(CARD, ROW | {"fraud": True})
    assert [(x.column, x.amount) for x in why.reasons] == [("fraud", 1)]
    assert why.measure == "shares of the decision"


@pytest.mark.parametrize("seed", range(12))
def test_reasons_add_up_to_the_distance_from_their_reference(seed):
    theory = scorecard(seed)
    theory = replace(theory, rules=tuple(x for x in theory.rules if score_of(x.body)))
    rows, model = random.Random(seed).sample(rows_of(DOMAINS), 12), Model(theory)

    def lead(row, own, rival):
        points = model.run(model.dataset(row)).points["y"][0]
        return points["abc".index(own)] - points["abc".index(rival)]

    for row, why in zip(rows, nesy.explain(theory, pd.DataFrame(rows, dtype=object)), strict=True):
        if why.prediction is None:
            assert not why.reasons
            continue
        rival = max(sorted(why.points.keys() - {why.prediction}), key=why.points.get)
        contest, amounts = (why.prediction, rival), [x.amount for x in why.reasons]
        reference = row | {x.column: x.reference for x in why.reasons}
        assert amounts == sorted(amounts, reverse=True)
        assert all(x.amount > 0 and x.value == row[x.column] for x in why.reasons)
        if why.measure != "shares of the decision":
            lost = lead(row, *contest) - lead(reference, *contest)
            assert sum(amounts) == pytest.approx(lost, abs=1e-6)


def test_a_rulebook_s_reasons_go_by_its_frequencies():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(10, size=(600, 4)), columns=["late", "debt", "pay", "age"])
    risk = np.select([X.late > 6, (X.debt > 4) & (X.pay < 5), X.age < 3], [0.9, 0.7, 0.3], 0.05)
    rules = (
        "class = no if late > 6. class = no if debt > 4 and pay < 5. class = yes if age < 3. "
        "class = yes otherwise."
    )
    y = np.where(rng.random(600) < risk, "no", "yes")
    model = nesy.RuleClassifier(rules=rules, learn=False).fit(X, y)
    rows = pd.DataFrame([[8, 9, 1, 7], [8, 1, 9, 7], [0, 1, 9, 7]], columns=X.columns)
    worst, late, best = nesy.explain(model, rows)
    chances = model.predict_proba(rows)[:, 0]
    assert worst.probability == pytest.approx(chances[0])
    assert worst.reasons[0].column == "late"
    assert "age" not in {x.column for x in worst.reasons}
    assert len(worst.reasons) > 1
    assert sum(x.amount for x in worst.reasons) == pytest.approx(chances[0] - chances[2])
    assert [(x.column, x.reference) for x in late.reasons] == [("late", 6)]
    assert (best.prediction, best.measure) == ("yes", "probability")


def test_a_scorecard_with_arithmetic_has_reasons_too():
    card = "y = no scores 3 * (debt - pay > 10) + 1 * (late > 0). y = yes scores 2."
    why = nesy.explain(card, {"debt": 50, "pay": 20, "late": 1})
    assert {x.column: x.amount for x in why.reasons} == {"debt": 1.5, "pay": 1.5, "late": 1}
    assert why.contrastive in ({"debt": 30}, {"pay": 40})


def test_preparing_the_search_counts_toward_the_time_limit(monkeypatch):
    monkeypatch.setattr(searches, "_LEAST_SETUP", 0)
    card = "y = a scores 1. y = b scores 2 * (x > 0) + 3 * (z > 0)."
    why = nesy.explain(card, {"x": 1, "z": 1}, seconds=1e-9)
    assert (why.minimal, why.sufficient, why.contrastive) == (False, {"x": 1, "z": 1}, None)
    assert [(x.column, x.amount) for x in why.reasons] == [("z", 3), ("x", 2)]


def test_past_the_time_limit_an_explanation_is_still_true():
    rng, names = random.Random(0), [f"x{n}" for n in range(10)]
    terms = (
        f"{rng.choice('+-')} 1 * ({' and '.join(f'{x} > 0' for x in rng.sample(names, 3))})"
        for _ in range(60)
    )
    theory = nesy.parse_theory(f"y = a scores 0 {' '.join(terms)}. y = b scores 4.")
    every, cut_short = rows_of(dict.fromkeys(names, (0, 1))), 0
    table = list(zip(every, answers(theory, every), strict=True))
    rows = pd.DataFrame(rng.sample(every, 10))
    for row, why in zip(
        rows.to_dict("records"), nesy.explain(theory, rows, seconds=1e-9), strict=True
    ):
        assert {y for x, y in table if why.sufficient.items() <= x.items()} == {why.prediction}
        assert not why.contrastive or theory.decide(row | why.contrastive)["y"] != why.prediction
        cut_short += not why.minimal
    assert cut_short


@pytest.mark.parametrize("seed", range(10))
def test_the_whole_model_and_its_shorter_form(seed, monkeypatch):
    if seed > 3:  # These are too small to stay as scores otherwise.
        monkeypatch.setattr("nesy.explanation.whole_scores._MOST_CELLS", 0)
    monkeypatch.setattr(class_formulas, "influences", lambda _, x, *__: [None] * len(x))
    theory, every = scorecard(seed), rows_of(DOMAINS)
    found, expected = nesy.explain(theory), answers(theory, every)
    parsed = partial(nesy.parse_theory, vocabulary=VOCABULARY, outputs=theory.outputs)
    assert answers(parsed(str(found)), every) == expected
    for one in found.classes:
        own = [row for row, y in zip(every, expected, strict=True) if y == one.value]
        allowed = {name: {row[name] for row in own} for name in DOMAINS}
        necessary = parsed(f"y = a if {' and '.join(['true', *one.necessary])}.")
        for row, y, holds in zip(every, expected, answers(necessary, every), strict=True):
            assert not (y and own) or bool(holds) == all(row[x] in allowed[x] for x in row)
    table, short = pd.DataFrame(every, dtype=object), nesy.shorten(theory)
    assert answers(short.theory(), every) == expected
    assert (short.predict_proba(table)["y"] == Model(theory).predict_proba(table)["y"]).all()


def test_simplifying_counted_scores_keeps_their_probabilities():
    rules, table = (
        "y = a scores 1. y = b scores 9 * (x > 0).",
        {"x": [0, 1] * 4, "y": [*"abba"] * 2},
    )
    model = nesy.fit_table(table, target="y", rules=rules, learn=False)
    assert (nesy.shorten(model).predict_proba(table)["y"] == model.predict_proba(table)["y"]).all()


def test_simplifying_merges_terms():
    card = (
        "y = a scores 1 + 2 * (x > 1 and x > 0) + 1 * (x > 1) + 5 * (x > 2 and x < 1) "
        "+ 4 * (p or not p). y = b scores 6."
    )
    assert "y = a scores 5 + 3 * (x > 1)." in str(nesy.shorten(card))


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, GradientBoostingClassifier])
def test_a_converted_model_s_advice_is_round_and_holds_in_its_library(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"late": rng.integers(6, size=200), "ratio": rng.integers(900, size=200) / 10})
    X = X.join(pd.get_dummies(rng.choice(["own", "rent", "free"], 200), prefix="home", dtype=int))
    y = X.late + X.ratio / 20 + 2 * X.home_rent + rng.normal(size=200) > 5.5
    library = kind(max_depth=4, random_state=0).fit(X, y)
    model, rows = nesy.convert(library, target="y"), X[:30]
    found = nesy.explain(model, rows)
    pairs = zip(rows.to_dict("records"), found, strict=True)
    advised = pd.DataFrame([row | why.contrastive for row, why in pairs])
    assert (library.predict(advised) != library.predict(rows)).all()
    assert advised.late.isin(range(6)).all()
    assert (advised.ratio.round(1) == advised.ratio).all()
    assert advised.ratio.between(rows.ratio.min(), rows.ratio.max()).all()
    assert (advised.filter(like="home").sum(axis=1) == 1).all()
    assert [x.probability for x in found] == pytest.approx(library.predict_proba(rows).max(axis=1))
    assert all(why.reasons for why in found)
    whole = nesy.explain(model)
    assert bool(whole.scores) == (kind is GradientBoostingClassifier)
    again = Model(nesy.parse_theory(str(whole)))
    assert again.predict(X)["y"] == library.predict(X).tolist()
