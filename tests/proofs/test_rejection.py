"""A model whose encoder rejects inputs, against running it on every input that there is."""

import subprocess
import sys
from dataclasses import replace
from itertools import product

import pytest
import torch

import nesy
from nesy.alignment import inference_equivariance, sufficient_concepts
from nesy.errors import InputError
from nesy.logic.theory import Theory
from nesy.nn import CMR, DCR, LEN, SENN, ConceptModel, Concepts, Linear, RuleLayer
from tests.exports.engines import by_sympy

CONCEPTS, OUTPUTS = {"a": bool, "b": bool}, {"y": ["stop", "go"]}
RULES = "y = stop if a. y = go otherwise."
WORLDS = [{"a": a, "b": b, "rejected": r} for a, b, r in product((False, True), repeat=3)]
INPUTS = torch.tensor([[*world.values()] for world in WORLDS]).float()


class Doubting(torch.nn.Module):
    """Its inputs are the concepts, and then whether to reject."""

    rejects = True

    def forward(self, rows):
        return Concepts(4 * rows[:, :2] - 2, rejected=rows[:, 2] > 0)


def model_of(kind="rules", concepts=CONCEPTS):
    if kind == "rules":
        return ConceptModel(Doubting(), RuleLayer(nesy.parse_theory(RULES, concepts)))
    if kind == "linear":
        head = Linear(concepts, OUTPUTS)
        head.weight.data[0, 1], head.bias.data[1] = 2, 1
    elif kind == "selected":
        head = CMR(concepts, OUTPUTS, selector="concepts")
        head.add("y = stop if a.")
    else:
        head = {"dcr": DCR, "len": LEN, "senn": SENN}[kind](concepts, OUTPUTS)
    return ConceptModel(Doubting(), head).eval()


def outcomes(model):
    said = model.predict(INPUTS)["y"].tolist()
    return [w | {"y": ["stop", "go", None][y]} for w, y in zip(WORLDS, said, strict=True)]


def pairs(rows, same):
    other = "ab".replace(same, "")
    return [(p, q) for p in rows for q in rows if p[same] == q[same] and p[other] < q[other]]


CLAIMS = {
    "decided(y)": lambda rows: all(r["y"] for r in rows),
    "a -> y = stop": lambda rows: all(r["y"] == "stop" for r in rows if r["a"]),
    "a -> y != go": lambda rows: all(r["y"] != "go" for r in rows if r["a"]),
    "b -> y != go": lambda rows: all(r["y"] != "go" for r in rows if r["b"]),
    "y = go -> not a": lambda rows: not any(r["a"] for r in rows if r["y"] == "go"),
    "rejected xor decided(y)": lambda rows: all(r["rejected"] != bool(r["y"]) for r in rows),
    "independent(y, b)": lambda rows: all(p["y"] == q["y"] for p, q in pairs(rows, "a")),
    "independent(y, a)": lambda rows: all(p["y"] == q["y"] for p, q in pairs(rows, "b")),
    "monotone(y = stop, a)": lambda rows: all(
        q["y"] == "stop" for p, q in pairs(rows, "b") if p["y"] == "stop"
    ),
    "monotone(y != go, b)": lambda rows: all(
        q["y"] != "go" for p, q in pairs(rows, "a") if p["y"] != "go"
    ),
}


@pytest.mark.parametrize("kind", ["rules", "linear", "selected", "dcr", "len", "senn"])
def test_verdicts_match_enumeration(kind, tmp_path):
    model, is_exact = model_of(kind), kind in ("rules", "linear")
    nesy.save(model, tmp_path / "m.nesy")
    every, claims = outcomes(model), CLAIMS
    if not is_exact:  # Each claim that stays unknown would cost hundreds of replays.
        claims = {claim: CLAIMS[claim] for claim in ("decided(y)", "a -> y = stop")}
    text = " ".join(f"property p{n}: {claim}." for n, claim in enumerate(claims))
    for subject, assumed in product([model, nesy.load(tmp_path / "m.nesy")], {False, is_exact}):
        rows = [row for row in every if not (assumed and row["rejected"])]
        verdicts = nesy.verify(subject, "assume not rejected. " * assumed + text)
        for verdict, holds in zip(verdicts, claims.values(), strict=True):
            assert verdict.verdict == ("proved" if holds(rows) else "refuted")
            for row, said in [
                (verdict.counterexample, verdict.prediction),
                (verdict.other, verdict.other_prediction),
            ]:
                assert row is None or row | said in rows
            assert "rejected and" not in " ".join(verdict.rules)


def test_under_a_selector_safety_is_still_proved():
    model = model_of("selected")
    model.reasoner.forbid("y = go if a. y = go if not a. y = go if true.")
    assert nesy.verify(model, "property p: a -> y != go.")[0].proved


def test_a_fault_of_the_rules_is_shown_before_a_rejection():
    fault, silent = nesy.verify(model_of(), "property p: y = go. property q: decided(y).")
    assert (fault.counterexample["rejected"], silent.counterexample["rejected"]) == (False, True)
    assert "assume not rejected." in str(silent)
    [alone] = nesy.verify(model_of().reasoner, "property q: decided(y).")
    assert alone.proved
    assert "Verify the whole model" in str(alone)


def test_a_concept_or_a_value_keeps_the_name():
    rules = "loan = rejected if rejected. loan = granted otherwise."
    model = ConceptModel(
        Doubting(), RuleLayer(nesy.parse_theory(rules, {"rejected": bool, "b": bool}))
    )
    claim = "property p: not rejected -> loan = granted."
    assert nesy.verify(model, claim)[0].counterexample["rejected_"]
    assert nesy.verify(model, f"assume not rejected_. {claim}")[0].proved
    theory = nesy.parse_theory("loan = rejected if a. loan = granted otherwise.", CONCEPTS)
    claim = "property p: a and not rejected -> loan = rejected."
    assert nesy.verify(replace(theory, rejects=True), claim)[0].proved


def test_a_file_is_refuted_without_torch(tmp_path):
    nesy.save(model_of(), tmp_path / "m.nesy")
    script = (
        "import sys, nesy; [v] = nesy.verify(nesy.load(sys.argv[1]), 'property p: decided(y).');"
        "assert v.counterexample['rejected'] and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.nesy"], check=True)
    loaded = nesy.load(tmp_path / "m.nesy", networks={"encoder": Doubting()})
    assert loaded.predict(INPUTS)["y"] == [row["y"] for row in outcomes(model_of())]


def test_only_a_theory_that_rejects_is_stored_differently():
    plain, flagged = model_of().reasoner.theory(), model_of().theory()
    assert plain.to_json() | {"relation": "exact unless rejected"} == flagged.to_json()
    assert Theory.from_json(flagged.to_json()) == flagged != plain
    assert Theory.from_json(flagged.to_json()).relation == "exact"


@pytest.mark.parametrize("kind", ["rules", "linear"])
def test_other_proofs(kind):
    model = model_of(kind)
    plain = model.reasoner.theory()
    found = nesy.diff(plain, model)
    assert (found.equivalent, found.complete, found.example["rejected"]) == (False, True, True)
    assert {(x.second, "rejected" in x.condition) for x in found.rules} == {(None, True)}
    assert "equal concepts and rejections" in nesy.diff(model, model_of()).reason
    assert [x.kind for x in nesy.check_rules(model) if "rejects" in x.text] == ["abstains"]

    intervals = {"a": (0.7, 0.9)}
    assert nesy.probability_bounds(model, "y = stop", intervals).low == 0
    assert nesy.probability_bounds(model, "not decided(y)", intervals).high == 1
    bounds = nesy.probability_bounds(model, "y = stop", intervals | {"rejected": 0})
    assert (bounds.low, bounds.high) == pytest.approx((0.7, 0.9), abs=1e-4)

    assert inference_equivariance(model, RULES).counterexample.inputs["rejected"]
    assert inference_equivariance(plain, model).verdict == "refuted"
    assert inference_equivariance(model, RULES, assuming="not rejected").proved
    person = "y = stop if a and not rejected. y = go if not rejected."
    for human in (person, model.theory()):
        found = inference_equivariance(model, human, rows=INPUTS)
        assert (found.proved, found.commuting) == (True, len(INPUTS))
    assert "that the encoder accepts" in sufficient_concepts(model).covers
    assert "that the encoder accepts" in nesy.explain(model).covers


@pytest.mark.parametrize("kind", ["rules", "linear", "selected", "dcr", "len", "senn"])
def test_every_reasoner_abstains_and_says_why(kind):
    model, rejected = model_of(kind), INPUTS[:, 2] > 0
    head, found = model.reasoner, model.concepts(INPUTS)
    assert torch.equal(
        model.predict(INPUTS)["y"], head.predict(found.logits)["y"].where(~rejected, -1)
    )
    for probs, free in [
        (model.predict_proba(INPUTS)["y"], head.predict_proba(found.logits)["y"]),
        (model.eval()(INPUTS)["y"].exp(), head(found.logits)["y"].exp()),
    ]:
        assert probs[rejected].tolist() == [[0, 0, 1]] * 4
        assert torch.equal(probs[~rejected], free[~rejected])
    if kind not in ("len", "senn"):
        assert head.local_rules(found)["y"][1::2] == [None] * 4
    accepted, refused = nesy.explain(model, INPUTS[4:6])
    assert (refused.prediction, refused.rule, refused.contrastive) == (None, None, None)
    assert refused.sufficient == {"rejected": True}
    assert "rejects this input" in str(refused)
    assert "that the encoder accepts" in str(accepted)

    labels = {"y": 1 - INPUTS[:, 0].long()}
    assert torch.equal(head.loss(found, labels), head.loss(found.logits, labels))
    masked = head.extract(found, labels, held_out=(found, labels))
    assert masked == head.extract(found.logits, labels, held_out=(found.logits, labels))


def test_only_giving_every_concept_lifts_a_rejection():
    model, row = model_of(), INPUTS[1:2]
    assert model.predict(row, intervene={"a": True})["y"].tolist() == [-1]
    assert model.predict(row, intervene={"a": True, "b": True})["y"].tolist() == [0]
    assert model.predict(row, intervene={"a": True}, do={"b": True})["y"].tolist() == [0]
    head = SENN(CONCEPTS, OUTPUTS, features=3)
    found = replace(model.concepts(row), features=row)
    assert head.intervene(found, {"a": True, "b": True}).rejected.all()


def test_printed_rules_and_exports_say_so():
    model = model_of()
    for form in ("text", "json", "problog", "sympy", "smt2", "sql", "latex"):
        assert "its encoder rejects" in nesy.export(model, form)
    assert "its encoder rejects" in str(nesy.shorten(model))
    answers = [{"y": row["y"]} for row in outcomes(model)]
    assert by_sympy(model, WORLDS) == answers
    assert "rejected" in nesy.export(model, "sql").partition("CASE")[2]


def test_an_undeclared_or_misshapen_mask():
    model = model_of()
    model.encoder.rejects = False
    for use in (model, model.predict, lambda x: model.loss(x, {"y": x[:, 0].long()})):
        with pytest.raises(InputError, match="rejects = True"):
            use(INPUTS)
    head = Linear(CONCEPTS, OUTPUTS)
    with pytest.raises(InputError, match="its proofs leave out"):
        head.predict(Doubting()(INPUTS))
    with pytest.raises(InputError, match=r"torch.bool of shape \[8\]"):
        head.predict(Concepts(INPUTS[:, :2], rejected=INPUTS[:, 2]))
