import json
import random

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nesy
from nesy.explanation import networks
from nesy.nn import CMR, DCR, LEN, ConceptModel, ProgramModel, RuleLayer
from tests.corpus import DOMAINS, WORLDS, rulebooks
from tests.explanation.worlds import Open, answers, rows_of


def check(found, row, table, decide, *, toward=None, fixed=(), never=()):
    """`table` pairs each row that meets the assumptions with its answer.

    No change leads to a value in `never`.
    """
    assert (found.prediction, found.minimal) == (decide(row), True)
    breaks = not any(world == row for world, _ in table)

    def forces(names):
        alike = [y for world, y in table if all(world[n] == row[n] for n in names)]
        return not alike if breaks else set(alike) == {found.prediction}

    assert found.sufficient.items() <= row.items()
    assert forces(found.sufficient)
    assert not any(forces(found.sufficient.keys() - {name}) for name in found.sufficient)
    sizes = [
        sum(world[name] != row[name] for name in row)
        for world, y in table
        if (y != found.prediction if toward is None else y == toward)
        and all(world[name] == row[name] for name in fixed)
        and not any(x in never and x != row[name] for name, x in world.items())
    ]
    if not sizes:
        assert found.contrastive is None
        assert "No change" in str(found)
        return
    assert len(found.contrastive) == min(sizes)
    assert found.contrastive.keys().isdisjoint(fixed)
    assert decide(row | found.contrastive) == found.changed_prediction
    assert (
        found.changed_prediction == toward
        if toward is not None
        else found.changed_prediction != found.prediction
    )


@pytest.mark.usefixtures("either_way")
@settings(max_examples=80)
@given(
    rulebooks(),
    st.sampled_from(WORLDS),
    st.sampled_from([None, None, 0, 1]),
    st.sets(st.sampled_from(list(DOMAINS)), max_size=2),
)
def test_reasons_and_changes_are_minimal_by_enumeration(book, row, toward, fixed):
    found = nesy.explain(book.theory, row, toward=toward, fixed=fixed)
    table = [(world, book.decide(world)) for world in WORLDS if book.allows(world)]
    check(found, row, table, book.decide, toward=toward, fixed=fixed)
    assert not found.contrastive or book.allows(row | found.contrastive)


@pytest.mark.usefixtures("either_way")
@pytest.mark.filterwarnings("ignore::nesy.InputWarning")
def test_a_whole_table_of_open_columns():
    for seed in range(40):
        case = Open(seed)
        rows, theory = rows_of(case.domains), case.theory
        assumed = case.parse("y = a otherwise.").rules
        allowed = answers(
            type(theory)(theory.vocabulary, theory.outputs, assumed, theory.assumptions), rows
        )
        table = [
            pair for *pair, fine in zip(rows, answers(theory, rows), allowed, strict=True) if fine
        ]
        some = random.Random(seed).sample(rows, 8)
        for row, found in zip(
            some, nesy.explain(theory, pd.DataFrame(some, dtype=object)), strict=True
        ):
            never = [None] if seed % 2 else [None, "new"]
            check(found, row, table, lambda world, t=theory: t.decide(world)["y"], never=never)
            assert not any(x in never for x in (found.contrastive or {}).values())


@pytest.mark.parametrize(
    ("rule", "row", "change"),
    [
        ("x > 7000", {"x": 0}, {"x": 7001}),
        ("x >= 7000", {"x": 0}, {"x": 7000}),
        ("x > 0.5", {"x": 0.25}, {"x": 0.51}),
        ("x > 1 and x < 2", {"x": 0}, {"x": 1.1}),
        ("x < 10 or x > 100", {"x": 90}, {"x": 101}),
        ("x > 1e17", {"x": 0}, {"x": 1.0000000000000002e17}),
        ("x > 1000 or z > 40", {"x": 10, "z": 39}, {"z": 41}),
        ("x - z >= 0.3 and z = 0.1", {"x": 0, "z": 0.1}, {"x": 0.4}),
        ("x > 2 and z < 0", {"x": 1, "z": 5}, {"x": 3, "z": -1}),
    ],
)
def test_a_change_goes_just_far_enough(rule, row, change):
    found = nesy.explain(nesy.parse_theory(f"y = a if {rule}. y = b otherwise."), row)
    assert found.contrastive == pytest.approx(change, rel=1e-15)


@pytest.mark.filterwarnings("ignore:'x' looks like an identifier:nesy.InputWarning")
@pytest.mark.filterwarnings("ignore:'c' alone gives:nesy.InputWarning")
@pytest.mark.filterwarnings("ignore:The category .new. of .c. is unseen")
def test_a_row_outside_what_training_had(tmp_path):
    X = pd.DataFrame({"x": range(40), "c": ["u", "v"] * 20})
    rules = "class = a if x > 9 and c != u. class = b otherwise."
    model = nesy.RuleClassifier(rules=rules, learn=False).fit(X, ["a", "b"] * 20)
    assert nesy.explain(model, {"x": None, "c": "v"}).sufficient == {"x": None}
    assert nesy.explain(model, {"x": 20, "c": "new", "id": 1}).sufficient == {"x": 20, "c": "new"}
    assert nesy.explain(model, X.iloc[11]).contrastive == {"x": 9}


SMALL = {"a": bool, "b": bool, "s": ["u", "v", "w"]}


@pytest.mark.parametrize("kind", [LEN, DCR, CMR])
def test_a_network_is_explained_by_running_it(kind):
    head = kind(SMALL, {"y": [0, 1]}, **{"selector": "concepts"} if kind is CMR else {})
    for weight in head.parameters():
        torch.nn.init.normal_(weight)
    rows = rows_of({"a": [False, True], "b": [False, True], "s": SMALL["s"]})
    table = [(row, head.decide(row)["y"]) for row in rows]
    for row in rows:
        check(found := nesy.explain(head, row), row, table, lambda w: head.decide(w)["y"])
        assert "running" in str(found)


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(networks, "_MOST_TRIED", 1)
    found = nesy.explain(LEN(SMALL, {"y": [0, 1]}), {"a": True, "b": True, "s": "u"})
    assert not found.minimal
    assert "may not be minimal" in str(found)


def test_behind_an_encoder_the_doubt_that_matters_is_named():
    theory = nesy.parse_theory("y = 1 if a and s != u. y = 0 otherwise.", SMALL)
    model = ConceptModel(torch.nn.Identity(), RuleLayer(theory))
    probs = torch.tensor([[0.9, 0.55, 0.2, 0.5, 0.3]])
    [found] = nesy.explain(model, torch.cat([probs[:, :2].logit(), probs[:, 2:].log()], dim=1))
    assert found.confidence == pytest.approx({"a": 0.9, "b": 0.55, "s": 0.5})
    assert (found.correction.concept, found.correction.value, found.correction.prediction) == (
        "s",
        "u",
        0,
    )
    assert found.correction.chance == pytest.approx(0.2)
    assert (found.sufficient, found.contrastive) == ({"a": True, "s": "v"}, {"s": "u"})


def test_a_program_is_explained_by_its_neural_concepts():
    text = "nn(net, [X], Y, [0, 1, 2]) :: digit(X, Y). big :- digit(a, X), digit(b, Y), X + Y > 1."
    model = ProgramModel(nesy.Program(text), "big", networks={"net": torch.nn.Identity()})
    inputs = {
        "a": torch.tensor([[0.1, 0.3, 0.6]]).log(),
        "b": torch.tensor([[0.8, 0.1, 0.1]]).log(),
    }
    found = nesy.explain(model, inputs, row=0)
    assert (found.prediction, found.sufficient) == (True, {"digit(a)": 2})
    assert found.correction.chance == pytest.approx(0.4)


def test_the_command(command, write):
    rules = write("a.rules", "y = a if x > 2. y = b if c = u. y = c otherwise.")
    table = write("t.csv", "x,c\n1,u\n5,v\n")
    status, out, _ = command("explain", rules, table, "--row", 0, "--json")
    expected = {"prediction": "b", "sufficient": {"x": 1, "c": "u"}, "contrastive": {"x": 3}}
    assert status == 0
    assert json.loads(out).items() >= expected.items()
    out = command("explain", rules, table, "--toward", "B", "--json")[1]
    assert [x["contrastive"] for x in json.loads(out)] == [{}, {"x": 2, "c": "u"}]
    assert (
        "No change alters the answer with x fixed"
        in command("explain", rules, table, "--row", 1, "--fixed", "x")[1]
    )
    assert (
        "any input"
        in command("explain", write("b.rules", "y = a otherwise."), table, "--row", 0)[1]
    )
    for arguments, message in [
        ((table, "--row", 2), "has 2 rows"),
        ((table, "--row", -1), "no row -1"),
        ((write("other.csv", "z,c\n1,u\n"), "--row", 0), "no column 'x'"),
        ((table, "--toward", "d"), "not a value of 'y'"),
        ((table, "--fixed", "cc"), "Did you mean 'c'"),
    ]:
        status, _, err = command("explain", rules, *arguments)
        assert (status, message in err) == (2, True), err
