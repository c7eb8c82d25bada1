import itertools
import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

import nesy
from nesy.alignment import inference_equivariance
from nesy.errors import InputError
from nesy.logic.vocabulary import Concept
from nesy.model.tabular import columns_read

EVEN = "even = true if not one. even = false otherwise."
ROWS = {"x1": [0, 0, 1], "x2": [1, 0, 0]}
NAMES = {"x1": "one", "x2": "red", "y": "even"}
SWAPPED = {"x1": "red", "x2": "one", "y": "even"}
MODEL = nesy.parse_theory("y = 0 if x1. y = 1 otherwise.", {"x1": bool, "x2": bool})


def looked_up(row):
    return {"y": {(0, 1): True, (0, 0): True, (1, 0): False}[row["x1"], row["x2"]]}


@pytest.mark.parametrize("model", [looked_up, MODEL])
def test_the_tutorials_square(model):
    found = inference_equivariance(model, EVEN, translation=NAMES, rows=ROWS)
    assert (found.commuting, found.rows, found.share.value) == (3, 3, 1)
    assert found.share.low < 0.5
    assert found.verdict == ("proved" if model is MODEL else "unknown")
    swapped = inference_equivariance(model, EVEN, translation=SWAPPED, rows=ROWS)
    assert (swapped.verdict, swapped.commuting, swapped.counterexample.row) == ("refuted", 1, 0)
    assert "1 of 3 rows" in str(swapped)
    assert json.loads(json.dumps(swapped.to_json()))["counterexample"]["row"] == 0
    with pytest.raises(TypeError, match="proved"):
        bool(found)


# Each kind of column: its tests, and values that stand for all that it can hold.
KINDS = {
    "truth": (["{}", "not {}"], [False, True]),
    "colour": (["{} = red", "{} != blue", "{} in {{red, green}}"], ["red", "green", "blue"]),
    "number": (["{} > 1", "{} = 2", "{} <= 0", "{} + 1 >= 3"], [0, 1, 2]),
}
MORE = {"truth": [None], "colour": ["pink", None], "number": [-1, 0.5, 1.5, 3, None]}


def random_rules(rng, kinds, is_open):
    def test():
        name = rng.choice(list(kinds))
        return rng.choice(KINDS[kinds[name]][0] + ["missing({})"] * is_open).format(f"<{name}>")

    def body():
        return f" {rng.choice(['and', 'or', 'xor'])} ".join(
            test() for _ in range(rng.randint(1, 2))
        )

    lines = [f"assume {body()}."] * (rng.random() < 0.2)
    lines += [f"y = {rng.choice('uvw')} if {body()}." for _ in range(rng.randint(1, 2))]
    return " ".join(lines + ["y = w otherwise."] * (rng.random() < 0.7))


def theory_for(text, names, kinds, is_open):
    for old, new in names.items():
        text = text.replace(f"<{old}>", new)
    concepts = [
        Concept(names[old], () if is_open and kind == "number" else tuple(KINDS[kind][1]), is_open)
        for old, kind in kinds.items()
    ]
    return nesy.parse_theory(text, nesy.Vocabulary(concepts), outputs={"y": list("uvw")})


def test_verdicts_agree_with_enumeration():
    verdicts = []
    for seed in range(80):
        rng = random.Random(seed)
        kinds = {name: rng.choice(list(KINDS)) for name in "ab"}
        is_open, human_is_open = rng.random() < 0.6, rng.random() < 0.8
        text = random_rules(rng, kinds, is_open and human_is_open)
        model = theory_for(text, {"a": "a", "b": "b"}, kinds, is_open)
        names = dict(zip("ab", rng.choice(["ab", "ba", "pq", "bq"]), strict=True))
        theirs = text if rng.random() < 0.8 else random_rules(rng, kinds, human_is_open)
        human = theory_for(theirs, names, kinds, human_is_open)
        if model.untyped or human.untyped:  # These hold any kind of value; see below.
            continue
        if rng.random() < 0.3:
            names = dict(zip("ba", names.values(), strict=True))
        domains = {x: KINDS[kind][1] + MORE[kind] * is_open for x, kind in kinds.items()}
        maps = {name: {} for name in "aby"}
        for name in (name for name in "ab" if rng.random() < 0.35):
            images = [*(human.vocabulary[names[name]].values or (0, 1, 2)), None]
            keys = rng.sample([*KINDS[kinds[name]][1], None], rng.randint(1, 3))
            maps[name] = {key: rng.choice(images) for key in keys}
        if rng.random() < 0.2:
            maps["y"] = {rng.choice(["u", "v", None]): rng.choice(["u", "w", None])}
        read = columns_read(human)

        def commutes(world, names=names, maps=maps, model=model, human=human, read=read):
            seen = {c.name: (*c.values, 0)[0] for c in human.vocabulary}
            for old, new in (pair for pair in names.items() if pair[1] in read):
                value, concept = maps[old].get(world[old], world[old]), human.vocabulary[new]
                seen[new] = int(value) if type(value) is bool and not concept.is_boolean else value
            said = model.decide(world)["y"]
            try:
                return human.decide(seen)["y"] == maps["y"].get(said, said)
            except InputError:
                return None

        worlds = [dict(zip("ab", x, strict=True)) for x in itertools.product(*domains.values())]
        truths = list(map(commutes, worlds))
        translation = {old: (new, maps[old]) for old, new in (names | {"y": "y"}).items()}
        found = inference_equivariance(model, human, translation=translation)
        verdicts.append(found.verdict)
        if found.verdict == "refuted":
            assert commutes(worlds[0] | found.counterexample.inputs) is False, seed
        else:
            assert False not in truths, seed
            assert found.verdict in (["unknown"] if None in truths else ["proved", "vacuous"]), seed
        if seed % 3 == 0 and None not in truths:
            rows = pd.DataFrame(worlds, dtype=object)
            found = inference_equivariance(model, human, translation=translation, rows=rows)
            assert found.commuting == sum(truths), seed
    assert min(map(verdicts.count, ["proved", "refuted"])) > 15
    assert "unknown" in verdicts


@pytest.mark.parametrize(
    ("model", "human", "translation", "verdict"),
    [
        ("y = a if x > 1.", "y = a if n >= 1.", {"x": "n"}, "refuted"),
        ("y = a if x > 1. y = b otherwise.", "y = b if x <= 1. y = a otherwise.", None, "refuted"),
        ("y = a if p + q > 1.", "y = a if s > 1 - r.", {"p": "r", "q": "s"}, "proved"),
        ("y = a if c = red.", "y = a if c in {red, pink}.", None, "refuted"),
        ("y = a if c in {red, pink}.", "y = a if c = red.", {"c": {"pink": "red"}}, "proved"),
        ("y = a if c = red.", "y = a if c = red.", {"c": {"pink": "red"}}, "refuted"),
        ("y = a if n = 2.", "y = a if n in {'2', '3', many}.", None, "refuted"),
        ("y = a if missing(c).", "y = a if missing(c) or c = red.", None, "refuted"),
        ("y = a if missing(c).", "y = a if missing(c) or c = red.", {"c": {1: "x"}}, "refuted"),
        ("y = a if missing(c).", "y = a if not (c or c = false).", None, "proved"),
        ("y = a if c = red or c != red.", "y = a if decided(c).", None, "refuted"),
        ("y = a if p.", "y = a if p and q.", None, "refuted"),
        ("assume p. y = a otherwise.", "y = a otherwise.", None, "refuted"),
        ("y = a if p. y = b otherwise.", "z = c otherwise.", {"y": {"a": "c", "b": "c"}}, "proved"),
        ("assume p and not p. y = a if p.", "y = a if p and not p.", None, "vacuous"),
        ("y = a if x = 1.", "y = a if x.", None, "unknown"),
        ("y = a if x > 1.", "y = a if big.", {"x": ("big", lambda x: x > 1)}, "unknown"),
        ("y = a if p.", "y = a if q = false.", {"p": ("q", lambda p: not p)}, "proved"),
    ],
)
def test_bare_rules(model, human, translation, verdict):
    assert inference_equivariance(model, human, translation=translation).verdict == verdict


def test_assuming_narrows_the_claim():
    pair = "y = a if x = 1.", "y = a if x."
    assert "assuming=" in inference_equivariance(*pair).reason
    found = inference_equivariance(*pair, assuming="x in {0, 1}")
    assert found.proved
    assert "assuming x in {0, 1}" in str(found)
    assert inference_equivariance(*pair, assuming="x > 1 and x < 1").verdict == "vacuous"


def test_a_time_out_and_a_summary_prove_nothing():
    late = inference_equivariance(MODEL, EVEN, translation=NAMES, seconds=1e-9)
    assert (late.verdict, "time" in late.reason) == ("unknown", True)
    for relation in ("approximate", "local", "selected"):
        found = inference_equivariance(replace(MODEL, relation=relation), EVEN, translation=NAMES)
        assert found.verdict == "unknown"


@pytest.mark.filterwarnings("ignore:.c. alone gives")
def test_a_row_outside_the_proof_still_refutes():
    table = pd.DataFrame({"c": ["red", "blue"] * 20})
    model = nesy.RuleClassifier(random_state=0).fit(table, ["stop", "go"] * 20)
    partial = "y = stop if c = red. y = go if c = blue."
    assert inference_equivariance(model, partial, rows=table).verdict == "refuted"
    human = str(model.rules_).split("assume")[0]
    assert inference_equivariance(model, human, rows=table).proved
    assert inference_equivariance(model, human, strict=True).verdict == "refuted"
    found = inference_equivariance(model, human, rows={"c": ["red", None]})
    assert (found.verdict, found.counterexample.row) == ("refuted", 1)
    assert "outside the proof" in str(found)


def test_files_and_programs(write):
    program = write("even.pl", "0.5::one. even :- \\+ one. query(even).")
    rules = write("m.rules", "y = true if not x1. y = false otherwise.")
    rows, names = write("rows.csv", "x1,x2\n0,1\n1,0\n"), {"x1": "one"}
    assert inference_equivariance(MODEL, program, translation=names).proved
    assert inference_equivariance(program, EVEN).proved
    assert inference_equivariance(str(rules), EVEN, translation=names, rows=rows).commuting == 2


def test_estimators_and_functions(write):
    frame, labels = pd.DataFrame(ROWS), [1, 1, 0]
    named, bare = (DecisionTreeClassifier().fit(x, labels) for x in (frame, frame.to_numpy()))
    for model, rows, name in [
        (named, frame.assign(label=labels), "x1"),
        (named, write("rows.csv", frame.to_csv(index=False)), "x1"),
        (bare, frame.to_numpy(), "x0"),
        (bare, frame, "x1"),
    ]:
        found = inference_equivariance(model, EVEN, translation={name: "one"}, rows=rows)
        assert (found.commuting, found.verdict) == (3, "unknown")
    found = inference_equivariance(
        named,
        lambda row: "odd" if row["one"] else "even",
        translation=lambda row: {"one": row["x1"] > 0.5},
        outputs={"prediction": {1: "even", 0: "odd"}},
        rows=frame,
    )
    assert found.commuting == 3


def test_the_person_reads_predicted_concepts():
    encoder = torch.nn.Identity()
    model = nesy.nn.ConceptModel(encoder, nesy.nn.RuleLayer(MODEL))
    inputs = np.array([[-1.0, 1], [-1, -1], [1, -1]], np.float32)
    assert inference_equivariance(model, EVEN, translation=NAMES, rows=inputs).proved
    assert inference_equivariance(model, EVEN, translation=SWAPPED, rows=inputs).commuting == 1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (looked_up, {}, "Give rows"),
        (3, {}, "not int"),
        ("assume p.", {}, "decides nothing"),
        (MODEL, {"translation": {"x11": "one"}}, "Did you mean 'x1'"),
        (MODEL, {"translation": {"x11": "one"}, "rows": ROWS}, "Did you mean 'x1'"),
        (MODEL, {"translation": {"x1": "one", "x2": "one"}}, "both 'x1' and 'x2'"),
        (MODEL, {"translation": {"x1": ("one", {2: True})}}, "2 is not a value of 'x1'"),
        (MODEL, {"translation": {"x1": "one", "y": {5: True}}}, "5 is not a value of 'y'"),
        (MODEL, {"translation": {"x1": "one", "y": "odd"}}, "The person decides 'even'"),
        (MODEL, {"translation": {"x1": 3}}, "'x1' has 3"),
        (MODEL, {"rows": ROWS}, "no input 'one'"),
        (MODEL, {"translation": NAMES, "rows": {"x1": [], "x2": []}}, "no rows"),
        (MODEL, {"translation": NAMES, "rows": {"x1": [1], "x2": [1, 0]}}, "one length"),
        ("y = a if one.", {"translation": {"one": "red"}}, "nothing becomes 'one'"),
        ("one = true if p. even = true if p.", {}, "model's own answer"),
        (lambda row: 1, {"rows": {"one": [0, 7]}}, "row 1, from 0.* 7"),
        (looked_up, {"rows": ROWS, "translation": lambda row: {"red": 1}}, "must give it"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(InputError, match=message):
        inference_equivariance(model, EVEN, **options)


def test_rules_need_neither_torch_nor_scikit_learn():
    code = (
        "import sys, nesy.alignment as a; rules = 'y = a if p.'; a.CausalModel, a.concept_closure;"
        "a.inference_equivariance(rules, rules, rows={'p': [0]}), a.sufficient_concepts(rules);"
        "a.concept_equivariance(list, [1], list); assert not {'torch', 'sklearn'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
