import math
from itertools import product
from pathlib import Path

import pytest
import torch
from torch import nn

import nesy
from nesy.nn import Ensemble, ProgramModel, Reconstruction, diversity_loss, entropy_loss

MIXED = nesy.Vocabulary({"red": bool, "shape": ["round", "square", "star"]})
DIGITS = nesy.Vocabulary({"a": range(3), "b": range(3)})
ADDITION = nesy.Program.from_file(Path(__file__).parents[2] / "rules/addition.pl")
ODD = nesy.parse_theory("odd = true if a xor b. odd = false otherwise.", {"a": bool, "b": bool})


def reader(digits):
    """Reads the one-hot input `i` as `digits[i]`."""
    network = nn.Linear(len(digits), 10, bias=False)
    network.weight.data = 30 * torch.eye(10)[digits].T
    return network


def adder(digits):
    return ProgramModel(ADDITION, "add(a, b, Sum)", networks={"reader": reader(digits)})


def parity(*signs):
    encoder = nn.Linear(2, 2, bias=False)
    encoder.weight.data = 30 * torch.tensor(signs).float().diag()
    return nesy.nn.ConceptModel(encoder, nesy.nn.RuleLayer(ODD))


def test_entropy_is_of_the_batch_and_not_of_each_row():
    inf = math.inf
    rows = torch.tensor([[inf, 0, -inf, -inf], [-inf, -inf, 0, -inf], [0, -inf, -inf, 0]])
    assert entropy_loss(MIXED, rows).item() == pytest.approx(0, abs=1e-6)
    assert entropy_loss(MIXED, rows[:1]).item() == 1
    two = entropy_loss(MIXED, rows.requires_grad_(), weights=torch.tensor([2, 2, 0]))
    assert two.item() == pytest.approx(1 - (1 + math.log(2, 3)) / 2)
    assert torch.autograd.grad(two, rows)[0].isfinite().all()
    assert entropy_loss({"one": ["only"], "red": bool}, torch.zeros(2, 2)).item() == 0


def test_diversity_is_minus_the_divergence_from_the_mixture_and_the_entropy():
    own, *earlier = (torch.randn(4, 6, requires_grad=True) for _ in range(3))
    probs = torch.stack([x.view(4, 2, 3).softmax(-1) for x in (own, *earlier)])
    p, mixture = map(torch.distributions.Categorical, (probs[0], probs.mean(dim=0)))
    expected = -(torch.distributions.kl_divergence(p, mixture) + p.entropy()).sum(dim=1)
    torch.testing.assert_close(loss := diversity_loss(DIGITS, own, earlier), expected)
    torch.testing.assert_close(diversity_loss(DIGITS, own, []), -p.entropy().sum(dim=1))
    loss.sum().backward()
    assert own.grad.any()
    assert earlier[0].grad is None


@pytest.mark.parametrize("shared", [False, True])
def test_reconstruction_is_the_mean_error_over_every_world(shared):
    inputs, logits = torch.randn(5, 2, 4), torch.randn(5, 6)
    decoder = Reconstruction(DIGITS, inputs, shared=shared, style=1)
    for weight in decoder.parameters():
        nn.init.normal_(weight, std=0.1)
    probs, expected = logits.view(5, 2, 3).softmax(-1), 0
    for a, b in product(range(3), repeat=2):
        certain = torch.eye(3)[[a, b]].log().flatten().expand(5, -1)
        expected += probs[:, 0, a] * probs[:, 1, b] * decoder(certain, inputs)
    torch.testing.assert_close(decoder(logits, inputs), expected)


def test_only_a_reading_that_is_one_to_one_rebuilds_the_inputs():
    inputs, errors = 7 * torch.eye(3) + 100, []
    for reading in [2, 0, 1], [0, 0, 1], [0, 0, 0]:
        decoder = Reconstruction({"a": range(3)}, inputs)
        optimizer = torch.optim.Adam(decoder.parameters(), lr=0.01)
        for _ in range(100):
            optimizer.zero_grad()
            (error := decoder(torch.eye(3)[reading].log(), inputs).mean()).backward()
            optimizer.step()
        errors.append(error.item())
    assert errors == pytest.approx([0, 0.5, 1], abs=0.01)


def test_of_a_program_the_terms_read_only_what_its_networks_choose():
    program = nesy.Program(
        "nn(net, [X], Y, [0,1,2])::d(X, Y). t(0.9)::luck. win :- d(a, 1), d(b, 2), luck."
    )
    model = ProgramModel(program, "win", networks={"net": (net := nn.Linear(4, 3))})
    inputs = torch.randn(5, 2, 4)
    out, logits = model(a=inputs[:, 0], b=inputs[:, 1]), net(inputs).flatten(1)
    torch.testing.assert_close(loss := entropy_loss(model, out), entropy_loss(DIGITS, logits))
    torch.testing.assert_close(diversity_loss(model, out, []), diversity_loss(DIGITS, logits, []))
    torch.testing.assert_close(
        Reconstruction(model, inputs, shared=True)(out, inputs).mean(), torch.tensor(1.0)
    )
    loss.backward()
    assert net.weight.grad.any()
    assert not model.priors.logits.grad.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: entropy_loss(DIGITS, x[:, :5]), "6"),
        (lambda x: entropy_loss(DIGITS, x, weights=torch.ones(2)), "each of 4 rows"),
        (lambda x: entropy_loss(nn.Linear(2, 2), x), "Expected a model"),
        (lambda x: entropy_loss(DIGITS, adder([0])(a=x[:, :1], b=x[:, :1])), "another model"),
        (lambda x: diversity_loss(DIGITS, x, x), "earlier is a list"),
        (lambda x: diversity_loss(DIGITS, x, [x[:1]]), "same batch"),
        (lambda x: Reconstruction(DIGITS, x.long()), "floats"),
        (lambda x: Reconstruction(DIGITS, 0 * x), "inputs that differ"),
        (lambda x: Reconstruction(DIGITS, x, style=-1), "style must be"),
        (lambda x: Reconstruction(DIGITS, x, shared=True), "a part for each concept"),
        (lambda x: Reconstruction(MIXED, x, shared=True), "same values"),
        (lambda x: Reconstruction(DIGITS, x)(x, x[:, :2]), r"shape \[4, 6\]"),
        (lambda x: Ensemble([parity(1, 1)]), "two or more"),
        (lambda x: Ensemble([parity(1, 1), adder([0])]), "two or more"),
        (lambda x: Ensemble([parity(1, 1)] * 2), "share weights"),
        (lambda x: Ensemble([adder([0]), adder([1])]).predict(x), "by name"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(nesy.InputError, match=message):
        call(torch.randn(4, 6))


def test_an_ensemble_votes_on_answers_and_averages_concepts():
    ensemble = Ensemble([parity(1, -1), parity(1, 1), parity(-1, -1)])
    inputs = torch.tensor([[1.0, -1], [1, 1]])
    assert ensemble.predict(inputs)["odd"].tolist() == [1, 0]
    assert Ensemble(ensemble.members[:2]).predict(inputs)["odd"].tolist() == [0, 1]
    thirds = torch.tensor([[1, 2, 0], [2, 1, 0]]) / 3
    torch.testing.assert_close(ensemble.predict_proba(inputs)["odd"], thirds)
    torch.testing.assert_close(ensemble.concept_probs(inputs)["b"], thirds[:, :2])
    assert Ensemble(ensemble.members[:2]).uncertainty(inputs)["a"].max() < 1e-6
    assert Ensemble(ensemble.members[:2]).uncertainty(inputs)["b"].min() > 1 - 1e-6


def test_an_ensemble_of_programs_keeps_the_label_that_its_mean_concepts_would_lose():
    ensemble = Ensemble([adder([0, 2, 3]), adder([0, 3, 2]), adder([0, 4, 4]), adder([0, 4, 1])])
    inputs = {"a": torch.eye(3)[[0, 1]], "b": torch.eye(3)[[0, 2]]}
    assert ensemble.predict(inputs)["Sum"].tolist() == [0, 5]
    assert ensemble.predict_proba(inputs)["Sum"][1, [5, 8, -1]].tolist() == pytest.approx(
        [0.75, 0.25, 0], abs=1e-5
    )
    assert ensemble.concept_probs(inputs)["digit(a)"][1, 2:5].tolist() == [0.25, 0.25, 0.5]


def test_an_ensemble_is_saved_member_by_member(tmp_path):
    ensemble, inputs = Ensemble([parity(1, 1), parity(-1, -1)]), torch.randn(5, 2)
    with pytest.raises(nesy.InputError, match=r"one by one: nesy.save\(member"):
        nesy.save(ensemble, tmp_path / "all.nesy")
    assert not (tmp_path / "all.nesy").exists()
    members = []
    for member in ensemble.members:
        nesy.save(member, path := tmp_path / "member.nesy")
        members.append(nesy.load(path, networks={"encoder": nn.Linear(2, 2, bias=False)}).module)
    torch.testing.assert_close(Ensemble(members).uncertainty(inputs), ensemble.uncertainty(inputs))
