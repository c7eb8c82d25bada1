"""Points and probabilities in exports, against `predict` and `predict_proba`."""

import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import nesy
from nesy.logic.floats import Floats
from nesy.logic.formula import FloatScore, Literal, highest
from nesy.logic.links import Link
from nesy.logic.theory import Rule
from nesy.model.model import Model
from tests.explanation.worlds import rows_of
from tests.exports.databases import DIALECTS, execute, load

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
PARTS = ["decision", "points", "probability"]
ROWS = rows_of({"late": [0, 1, 3, None], "pay": [900.5, 2500, None], "job": ["none", "vet", None]})
TYPES = {"late": "INTEGER", "pay": "DOUBLE PRECISION", "job": "TEXT"}
CARD = """
y = no if late = 1 and missing(pay).
y = yes scores 3.
y = no scores 1 + 5 * (late > 2) + 2 * (job != vet) - 3 * (pay > 2000 and not missing(job)).
logit(y = no) = 0.31 * score - 2.4.
assume decided(late).
"""
CARDS = [
    CARD,
    CARD.replace("0.31", "400"),
    "y = 'a b' scores 0.1 + 0.2 * (late > 0). y = 'A-b' scores 0.3 - 0.25 * (pay - late > 900). "
    "y = c scores 0.3 * (job = none).",
    "y = a scores 3000.000001 * (late > 0). y = b scores 3000 * (job = vet).",
]


def check(dialect, model, parts=PARTS):
    load(dialect, TYPES, ROWS)
    sql = nesy.export(model, "sql", dialect=dialect, select=parts)
    found = execute(dialect, f"SELECT {sql} FROM t ORDER BY place")
    table = pd.DataFrame(ROWS)
    [said], [probs] = model.predict(table).values(), model.predict_proba(table).values()
    assert [row[0] for row in found] == said
    numbers, has_answer = np.array([row[1:] for row in found], float), probs[:, -1] == 0
    classes = probs.shape[1] - 1
    assert np.isnan(numbers[~has_answer]).all()
    assert numbers[has_answer, -classes:] == pytest.approx(probs[has_answer, :-1], rel=1e-9)
    if "points" in parts:
        [points] = model.run(model.dataset(table)).points.values()
        varying = points[:, np.ptp(points, axis=0) > 0]
        assert (numbers[has_answer, :-classes] == varying[has_answer]).all()


@each_dialect
@pytest.mark.parametrize("card", CARDS, ids=["ties", "steep", "classes", "large"])
def test_a_scorecard(dialect, card):
    check(dialect, Model(nesy.parse_theory(card)))


@each_dialect
def test_a_rulebook_s_frequencies(dialect):
    table = pd.DataFrame(ROWS * 2).assign(
        y=random.Random(0).choices(["no", "yes"], k=2 * len(ROWS))
    )
    rules = "y = no if late > 2. y = yes if job = vet. y = no if pay > 1000."
    model = nesy.fit_table(table, target="y", rules=rules, learn=False)
    check(dialect, model, ["decision", "probability"])


def in_floats(floats):
    """Two sums of the same terms in different orders, so that rounding alone decides."""
    rng, theory = random.Random(0), nesy.parse_theory(CARD)
    tests = [Literal("late", ">", 0), Literal("pay", ">", 1000), Literal("job", "!=", "vet")]
    terms = [(floats.rounded(rng.uniform(-1, 1)), rng.choice(tests)) for _ in range(210)]
    scores = [FloatScore(0.5, *zip(*own, strict=True), floats) for own in (terms, terms[::-1])]
    rules = tuple(Rule("y", *pair) for pair in zip(["no", "yes"], highest(scores), strict=True))
    return Model(replace(theory, rules=rules, links=(Link("y", "no"),)))


@each_dialect
def test_float64_sums_round_as_the_model_does(dialect):
    model = in_floats(Floats("float64", 3))
    assert {"no", "yes"} <= set(model.predict(pd.DataFrame(ROWS))["y"])
    check(dialect, model)


@each_dialect
@pytest.mark.parametrize("categories", [None, ["b"]])
def test_a_converted_model_reads_a_float32_exactly_and_a_truth_as_a_number(dialect, categories):
    X = pd.DataFrame({"x": [0.69999999, 0.7] * 40, "b": [False, False, True, True] * 20})
    booster = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=2)
    booster.set_params(categorical_features=categories).fit(X.astype(float), (X.x == 0.7) | X.b)
    sql = nesy.export(nesy.convert(booster), "sql", dialect=dialect)
    rows = pd.DataFrame({"x": [0.7, 0.7, 0.8], "b": [False, True, False]})
    for kind in ("DOUBLE PRECISION", "FLOAT" if dialect == "mysql" else "REAL"):
        load(dialect, {"x": kind, "b": "BOOLEAN"}, rows.to_dict("records"))
        is_narrow = kind != "DOUBLE PRECISION" and dialect != "sqlite"
        expected = booster.predict(rows.astype({"x": "float32" if is_narrow else float})).tolist()
        assert expected == [not is_narrow, True, True]
        assert [x for (x,) in execute(dialect, f"SELECT {sql} FROM t ORDER BY place")] == expected


def test_what_cannot_match_is_refused_by_name():
    for floats, name in ((Floats("float32"), "float32"), (Floats("float64", 1, True), "softmax")):
        with pytest.raises(nesy.InputError, match=name):
            nesy.export(in_floats(floats), "sql")
    for form in ("smt2", "sympy", "problog"):
        with pytest.raises(nesy.InputError, match=f"{form} cannot match"):
            nesy.export(in_floats(Floats("float64")), form)
    assert "in float32" in nesy.export(in_floats(Floats("float32")), "latex")


def test_sql_has_a_line_for_each_term_and_needs_no_exp(command, write):
    status, sql, _ = command(
        "rules", write("a.rules", CARD), "--format=sql", "--select=probability"
    )
    assert status == 0
    assert "\n    + CASE WHEN `late` > 2 THEN 5 ELSE 0 END\n" in sql
    assert re.findall(r"AS `(probability\w+)`", sql) == ["probability_no", "probability_yes"]
    assert "exp(" not in sql.lower()


@pytest.mark.parametrize(
    ("rules", "form", "part", "message"),
    [
        (CARD, "sql", "probabilty", "Did you mean 'probability'"),
        (CARD, "smt2", "points", "Only SQL"),
        ("y = a if x.", "sql", "points", "no scores"),
        ("y = a if x.", "sql", "probability", "no training counts"),
    ],
)
def test_what_is_not_there_to_select(rules, form, part, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.export(rules, form, select=part)


def test_other_formats_carry_the_link_or_say_that_they_do_not():
    space, model = {}, Model(nesy.parse_theory(CARD))
    exec(nesy.export(model, "sympy"), space)
    for row, (no, yes, abstains) in zip(
        ROWS, model.predict_proba(pd.DataFrame(ROWS))["y"], strict=True
    ):
        expected = None if abstains else pytest.approx({"no": no, "yes": yes})
        assert space["probabilities"](row)["y"] == expected
    assert r"0.31 \cdot \text{score} - 2.4" in nesy.export(model, "latex")
    for form in ("smt2", "problog"):
        assert "holds only the decisions" in nesy.export(model, form)
