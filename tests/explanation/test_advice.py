"""Advice is a change that a real case could have."""

import numpy as np
import pandas as pd
import pytest

import nesy
from nesy.fitting.other_columns import one_hot_groups
from nesy.records.ranges import range_of

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")


def test_it_is_never_to_leave_a_cell_blank():
    theory = nesy.parse_theory("y = a if missing(job) or pay > 9 and age > 9. y = b otherwise.")
    row = {"job": "nurse", "pay": 1, "age": 1}
    assert nesy.explain(theory, row).contrastive == {"pay": 10, "age": 10}
    assert nesy.explain(theory, row, fixed="age").contrastive is None
    assert nesy.explain(theory, row | {"job": None}).contrastive.keys() == {"job"}


def test_a_column_tested_only_for_blanks_is_filled_from_the_rows():
    rules = "y = a if missing(job) or missing(pay). y = b otherwise."
    table = pd.DataFrame({"job": [None, "vet", "cook", "vet"], "pay": [None, 900, 9e6, 1500]})
    why = nesy.explain(rules, table, row=0)
    assert why.contrastive == {"job": "vet", "pay": 1500}
    assert {x.column: x.reference for x in why.reasons} == why.contrastive
    fitted = nesy.RuleClassifier(rules=rules, learn=False).fit(
        table, pd.Series([*"abbb"], name="y")
    )
    assert nesy.explain(fitted, table, row=0).contrastive["pay"] == 1500
    assert "Any value will do for pay" in str(nesy.explain(rules, {"job": "vet", "pay": None}))


def test_nor_to_write_a_missing_code_or_half_a_day():
    theory = nesy.parse_theory("read 10 as missing. y = a if x > 9. y = b otherwise.")
    assert theory.decide(nesy.explain(theory, {"x": 1}).contrastive) == {"y": "a"}
    theory = nesy.parse_theory("y = a if day > 2024-02-28 and day < 2024-03-01. y = b otherwise.")
    assert nesy.explain(theory, {"day": "2020-01-01"}).contrastive == {"day": "2024-02-29"}


@pytest.mark.parametrize("form", ["int", "bool", "dropped", "array", "shuffled"])
def test_one_hot_columns_stay_possible(form):
    rng = np.random.default_rng(0)
    kinds = pd.DataFrame(
        {"by": rng.choice(["air", "rail", "road"], 200), "to": rng.choice([*"nesw"], 200)}
    )
    X = pd.get_dummies(kinds, dtype=bool if form == "bool" else int, drop_first=form == "dropped")
    X["urgent"] = rng.integers(2, size=200)
    X = X[rng.permutation(X.columns)] if form == "shuffled" else X
    y = np.where((kinds.by == "road") | ((kinds.to == "s") & (X.urgent == 1)), "low", "high")
    possible = set(map(tuple, X.to_numpy(int)))
    names = [f"x{i}" for i in range(X.shape[1])] if form == "array" else list(X.columns)
    model = nesy.RuleClassifier().fit(X.to_numpy() if form == "array" else X, y)
    rows = X.set_axis(names, axis=1).drop_duplicates()
    for row, why in zip(rows.to_dict("records"), nesy.explain(model, rows), strict=True):
        changed = row | why.contrastive
        assert tuple(changed.values()) in possible
        assert model.decide(changed)["class"] == why.changed_prediction != why.prediction
        assert tuple((row | nesy.explain(model, row).contrastive).values()) in possible


def test_independent_flags_are_no_group():
    flags = np.random.default_rng(0).random((30, 300)) < 0.2
    groups = one_hot_groups({f"has_{i}": column * 1.0 for i, column in enumerate(flags)})
    assert {len(group.names) for group in groups} == {1}


@pytest.mark.parametrize(
    "rules",
    [
        "y = yes if debt > 90 or age < 30 or pay > 20. y = no otherwise.",
        "y = no scores 1. y = yes scores 2 * (debt > 90) + 2 * (age < 30) + 2 * (pay > 20).",
        "y = yes if debt - pay > 80 or age < 30 or pay > 20. y = no otherwise.",
    ],
)
def test_a_column_moves_only_its_own_way(rules, command, write):
    row = {"debt": 85, "age": 33, "pay": 10}
    assert nesy.explain(rules, row, fixed="pay").contrastive == {"debt": 91}
    assert nesy.explain(rules, row, fixed="pay", only_down="debt").contrastive == {"age": 29}
    ways = {"only_down": "debt", "only_up": ["age", "pay"]}
    assert nesy.explain(rules, row, **ways).contrastive == {"pay": 21}
    table = write("t.csv", "debt,age,pay\n85,33,10\n")
    flags = ["--only-down", "debt", "--only-up", "age", "--fixed", "pay"]
    status, out, _ = command("explain", write("a.rules", rules), table, *flags)
    assert status == 0
    assert "with pay fixed and age only going up and debt only going down" in out


def test_categories_have_no_direction():
    with pytest.raises(nesy.InputError, match="no order.*fixed='job'"):
        nesy.explain("y = a if job = none. y = b otherwise.", {"job": "none"}, only_up="job")


def test_a_fitted_model_keeps_to_what_training_saw(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "late": rng.integers(6, size=60),
            "ratio": rng.uniform(20, 60, 60),
            "rate": rng.integers(10, 90, 60) / 10,
            "unread": rng.integers(987654, 987660, 60),
        }
    )
    rules = (
        "class = a if late < 0 or late > 2.5 and late < 2.9 or late > 9. class = a if late > 4.2. "
        "class = a if ratio > 43.7. class = a if rate > 7.123. class = b otherwise."
    )
    model = nesy.RuleClassifier(rules=rules, learn=False).fit(X, ["a", "b"] * 30)
    nesy.save(model, path := tmp_path / "m.nesy")
    assert b"98765" not in path.read_bytes()
    row = {"late": 1, "ratio": 30.123456789, "rate": 2}
    for name, value in {"late": 5, "ratio": 43.71, "rate": 7.2}.items():
        assert nesy.explain(path, row, fixed=row.keys() - {name}).contrastive == {name: value}
    stuck = nesy.explain(path, row, fixed=["ratio", "rate"], only_down="late")
    assert (stuck.contrastive, stuck.minimal) == (None, True)


def test_bare_rules_go_by_the_table():
    rules = "y = a if late < 0 or pay > 500 or job != none and late > 2.5. y = b otherwise."
    table = pd.DataFrame({"late": [0, 1, 4] * 10, "pay": range(30), "job": ["none", "cook"] * 15})
    assert nesy.explain(rules, table, row=0).contrastive == {"late": 3, "job": "cook"}
    beyond = nesy.explain(rules, table, row=0, fixed="job")
    assert beyond.contrastive == {"pay": 501}
    assert "beyond the values that the rows show" in str(beyond)
    assert nesy.explain(rules, table, row=0, fixed=["job", "pay"]).contrastive is None


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([0, 3, np.nan], (0, 3, 0)),
        ([-1.5, 2.25, 7], (-1.5, 7, 2)),
        ([1, 2, 29.69911764], (1, 29.69911764, 0)),
        (np.float32([43.7, 0.1]), (float(np.float32(0.1)), float(np.float32(43.7)), 1)),
        ([np.nan], None),
    ],
)
def test_a_column_s_range(numbers, expected):
    assert range_of(np.array(numbers, float)) == expected
