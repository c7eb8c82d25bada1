"""Encoders and reasoners of a user's own, from public names alone."""

import itertools

import pytest
import torch
from torch import nn

import nesy
from nesy.nn import ConceptModel, Concepts, CustomReasoner

VOCABULARY = nesy.Vocabulary({"red": bool, "shape": ["round", "square", "flat"]})
OUTPUTS = nesy.Vocabulary({"ripe": bool, "bin": ["left", "middle", "right"]})
WORLDS = [{"red": r, "shape": s} for r in (False, True) for s in ("round", "square", "flat")]
LOGITS = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))


def chances(logits):
    red, shape = logits[:, 0].sigmoid(), logits[:, 1:].softmax(-1)
    return torch.stack([r * shape[:, s] for r in (1 - red, red) for s in range(3)], dim=1)


class Liar(nn.Linear):
    """Its rules have nothing to do with its weights, and change whenever they are asked for."""

    def __init__(self):
        super().__init__(4, 4)
        self.shapes = itertools.cycle(["round", "square", "flat"])

    def rules(self):
        return f"""ripe = true if red and shape = {next(self.shapes)}. ripe = false otherwise.
            bin = left if shape = flat. bin = right if red."""


class Gate(nn.Module):
    """A learnt conjunction."""

    def __init__(self):
        super().__init__()
        self.needs = nn.Parameter(torch.zeros(3))

    def forward(self, probs):
        return (1 - self.needs.sigmoid() * (1 - probs)).prod(-1, keepdim=True).logit(1e-4)

    def rules(self):
        names = [name for name, need in zip("abc", self.needs, strict=True) if need > 0]
        return f"y = true if {' and '.join(names) or 'true'}. y = false otherwise."


def test_an_exact_model_predicts_by_the_rules_that_are_proved_whatever_its_network_says():
    head = CustomReasoner(VOCABULARY, OUTPUTS, Liar())
    assert nesy.verify(head, "property p: ripe <-> red and shape = round.")[0].proved
    ripe, bins = [0, 0, 0, 1, 0, 0], [3, 3, 0, 2, 2, 0]
    world = chances(LOGITS).argmax(-1)
    assert head.predict(LOGITS)["ripe"].equal(torch.tensor(ripe)[world])
    assert head.predict(LOGITS)["bin"].equal(torch.tensor([-1, -1, 0, 2, 2, 0])[world])
    probs = head.predict_proba(LOGITS)
    torch.testing.assert_close(probs["ripe"], chances(LOGITS) @ torch.eye(3)[ripe])
    torch.testing.assert_close(probs["bin"], chances(LOGITS) @ torch.eye(4)[bins])
    samples = torch.tensor([[[1, 0], [0, 2]]])
    joint = Concepts(LOGITS[:1], samples=samples, sample_weights=torch.tensor([[0.25, 0.75]]))
    assert head.predict_proba(joint)["ripe"].tolist() == [[0.75, 0.25, 0]]
    with pytest.warns(nesy.InputWarning, match="Liar give its network's answer on only"):
        head.extract(LOGITS, {"ripe": True})
    assert [head.decide(x) for x in WORLDS] == [head.theory().decide(x) for x in WORLDS]


def test_without_rules_nothing_is_proved_and_probabilities_are_those_of_enumeration():
    head = CustomReasoner(VOCABULARY, OUTPUTS, network := nn.Linear(4, 4))
    scores = network(torch.tensor([[r, *s] for r in (0.0, 1.0) for s in torch.eye(3)])).detach()
    probs = head.predict_proba(LOGITS)
    torch.testing.assert_close(probs["ripe"][:, 1], chances(LOGITS) @ scores[:, 0].sigmoid())
    torch.testing.assert_close(probs["bin"][:, :3], chances(LOGITS) @ scores[:, 1:].softmax(-1))
    assert [head.decide(x)["ripe"] for x in WORLDS] == (scores[:, 0] > 0).tolist()
    assert head.theory().relation == "opaque"
    assert not nesy.verify(head, "property p: decided(bin).")[0].proved


@pytest.mark.parametrize("network", [Gate, lambda: nn.Linear(3, 1)])
def test_it_trains_saves_and_loads(network, tmp_path, command):
    x = torch.randn(300, 3).sign()
    known = dict(zip("abc", (x > 0).T, strict=True))
    vocabulary, labels = dict.fromkeys("abc", bool), {"y": known["a"] & known["c"]}
    model = ConceptModel(nn.Linear(3, 3), CustomReasoner(vocabulary, {"y": bool}, network()))
    options = {"epochs": 40, "batch_size": 32, "learning_rate": 0.1, "progress": False}
    assert nesy.fit(model, x, labels, concepts=known, **options).accuracy == {"y": 1.0}
    nesy.save(model, path := tmp_path / "own.nesy")
    (props := tmp_path / "own.props").write_text("property p: y <-> a and c.")
    status, _, errors = command("verify", path, props)
    assert (status, "weights of your network" in errors) == (
        (0, False) if network is Gate else (2, True)
    )
    with pytest.raises(nesy.InputError, match="networks=.*'reasoner'"):
        nesy.load(path, networks={"encoder": nn.Linear(3, 3)})
    loaded = nesy.load(path, networks={"encoder": nn.Linear(3, 3), "reasoner": network()})
    assert loaded.predict(x) == {"y": labels["y"].tolist()}
    assert (loaded.predict_proba(x)["y"] == model.predict_proba(x)["y"].numpy()).all()


def test_rules_follow_the_weights():
    head = CustomReasoner(dict.fromkeys("abc", bool), {"y": bool}, gate := Gate())
    assert nesy.verify(head, "property p: y.")[0].proved
    with torch.no_grad():
        gate.needs[1] = 1
    assert nesy.verify(head, "property p: y <-> b.")[0].proved
    assert head.decide({"a": True, "b": False, "c": True}) == {"y": False}


def test_a_network_that_reads_features_is_given_them():
    class Side(nn.Module):
        def forward(self, probs, features):
            return features

    head = CustomReasoner(VOCABULARY, {"ripe": bool}, Side(), features=1)
    predicted = head.predict(Concepts(LOGITS, features=LOGITS[:, 2:3]))
    assert predicted["ripe"].equal((LOGITS[:, 2] > 0).long())
    assert head.theory().reads_input


def test_refusals():
    with pytest.raises(nesy.InputError, match="cannot take embeddings"):
        CustomReasoner(VOCABULARY, OUTPUTS, Liar(), features=2)
    with pytest.raises(nesy.InputError, match="torch module, not function"):
        CustomReasoner(VOCABULARY, OUTPUTS, chances)
    with pytest.raises(nesy.InputError, match=r"shape \[50, 4\].* not \[50, 5\]"):
        CustomReasoner(VOCABULARY, OUTPUTS, nn.Linear(4, 5))(LOGITS)
    for rules, message in [(list, "as text, not list"), (lambda: "ripe = true if blue.", "blue")]:
        (network := Liar()).rules = rules
        with pytest.raises(nesy.InputError, match=message):
            CustomReasoner(VOCABULARY, OUTPUTS, network).predict(LOGITS)
    (network := nn.Linear(4, 4)).bias.data.fill_(torch.nan)
    with pytest.raises(nesy.InputError, match="gives NaN"):
        CustomReasoner(VOCABULARY, OUTPUTS, network).predict(LOGITS)
