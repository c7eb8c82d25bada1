"""A network that gives probabilities is read so, and one that gives logits never is."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import nesy
from nesy.nn import ConceptModel, Concepts, CustomReasoner, ProgramModel, RuleLayer, SharedEncoder

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit:DeprecationWarning")

FACT = nesy.Program("nn(n,[X])::red(X).")
CHOICE = nesy.Program("nn(n,[X],Y,[p,q,r])::d(X,Y).")
THEORY = nesy.parse_theory("y = go if a and c != r. y = no otherwise.", {"a": bool, "c": [*"pqr"]})


class Ending(nn.Module):
    def __init__(self, last):
        super().__init__()
        self.last, self.scale = last, nn.Parameter(torch.tensor(1.0))

    def forward(self, x):
        return self.last(self.scale * x)


def red(network, x):
    return ProgramModel(FACT, "red(a)", networks={"n": network})(a=x).log_prob({"red(a)": True})


def first(network, x):
    return ProgramModel(CHOICE, "d(a,p)", networks={"n": network})(a=x).log_prob({"d(a,p)": True})


def both(x):
    return torch.cat([x[:, :1].sigmoid(), x[:, 1:].softmax(-1)], dim=1)


SIGMOIDS = [
    nn.Sigmoid(),
    torch.sigmoid,
    lambda x: x.clone().sigmoid_().squeeze(-1),
    lambda x: 1 - torch.sigmoid(-x).double().view(-1).float(),
    lambda x: 1 / (1 + torch.exp(-x)),
    lambda x: (torch.tanh(x / 2) + 1) / 2,
    lambda x: torch.cat([0 * x, x], 1).softmax(1)[:, 1].clamp(1e-9, 1),
    lambda x: torch.stack([x.sigmoid(), x.sigmoid()]).mean(0),
    lambda x: x.sigmoid().T.T + 1e-9,
    functional.logsigmoid,
    lambda x: x.sigmoid().log(),
    lambda x: x.sigmoid().logit(),
    lambda x: x.sigmoid().log() - (1 - x.sigmoid()).log(),
]
SOFTMAXES = [
    nn.Softmax(-1),
    lambda x: functional.softmax(x, dim=1),
    lambda x: x.exp() / x.exp().sum(1, keepdim=True),
    lambda x: x.log_softmax(1).exp(),
    nn.LogSoftmax(-1),
]


@pytest.mark.parametrize(
    ("use", "width", "last"), [(red, 1, x) for x in SIGMOIDS] + [(first, 3, x) for x in SOFTMAXES]
)
def test_probabilities_give_what_their_logits_do(use, width, last):
    x = torch.randn(5, width, requires_grad=True)
    found, expected = use(Ending(last), x), use(nn.Identity(), x)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(use(Ending(last), x), expected)


def zeroed(x):
    x = x.clone()
    x[:, 0] = 0
    return x


@pytest.mark.parametrize(
    "last",
    [
        torch.zeros_like,
        torch.abs,
        torch.tanh,
        zeroed,
        functional.silu,
        lambda x: x.masked_fill(x > 0.5, 1),
        lambda x: x.clamp(-9, 9),
        lambda x: x * x.sigmoid(),
        lambda x: x.tanh() + x.sigmoid(),
        lambda x: 8 * x.sigmoid().round() - 4,
        lambda x: torch.max(x.sigmoid(), other=x),
        lambda x: 8 * x.sigmoid() - 4,
        lambda x: x.sigmoid().mul_(8).sub_(4),
        lambda x: x.sigmoid() @ torch.eye(x.shape[1]),
    ],
)
def test_logits_between_zero_and_one_stay_logits(last):
    x = torch.rand(6, 3)
    assert_close(red(Ending(last), x[:, :1]), functional.logsigmoid(last(x[:, :1]))[:, 0])
    assert_close(first(Ending(last), x), last(x).log_softmax(1)[:, 0])


def test_even_and_one_hot_logits_stay_logits():
    for x in (torch.eye(3), torch.full((4, 3), 1 / 3)):
        assert_close(first(nn.Identity(), x), x.log_softmax(1)[:, 0])


@pytest.mark.parametrize(
    ("use", "last", "message"),
    [
        (first, torch.sigmoid, "sum to 1 over each concept"),
        (first, lambda x: x.softmax(0), "sum to 1 over each concept"),
        (first, lambda x: torch.cat([x[:, :1].sigmoid(), x[:, 1:]], 1), "joined with other"),
        (first, lambda x: functional.normalize(x.abs(), p=1), "sum to 1 in every row"),
        (red, lambda x: (x.softmax(1) * x.sigmoid()).sum(1), "never say false"),
        (red, lambda x: functional.dropout(x[:, 0].sigmoid()), "under dropout"),
        (red, lambda x: (p := x[:, 0].sigmoid()) + (p.round() - p).detach(), "straight-through"),
    ],
)
def test_what_is_neither_is_refused(use, last, message):
    with pytest.raises(nesy.InputError, match=message):
        use(Ending(last), torch.randn(5, 3))


def test_a_saturated_sigmoid_keeps_the_loss_finite():
    network = Ending(torch.sigmoid)
    red(network, torch.tensor([[-200.0], [200.0]])).sum().backward()
    assert network.scale.grad.isfinite()


def test_scripted_and_compiled_networks():
    x = torch.randn(5, 1)
    network = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())
    expected = network(x).log()[:, 0]
    scripted, compiled = torch.jit.script(network), torch.compile(network, backend="eager")
    for other in (scripted, Ending(scripted), compiled, Ending(compiled)):
        for _ in range(3):  # The first call is uncompiled, and the second finds that out.
            assert_close(red(other, x), expected)
    model, x = ConceptModel(Ending(both), RuleLayer(THEORY)), torch.randn(5, 4)
    expected = model.reasoner(x)
    assert_close(torch.compile(model, backend="eager")(x), expected)
    torch.compiler.reset()
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), expected)
    assert_close(torch.export.export(model, (x,)).module()(x), expected)


@pytest.mark.parametrize("last", [both, lambda x: Concepts(both(x))])
def test_an_encoder_trains_predicts_and_loads_as_its_logits_do(last, tmp_path):
    x = torch.randn(40, 4)
    labels = RuleLayer(THEORY).predict(x)
    model, plain = (ConceptModel(Ending(f), RuleLayer(THEORY)) for f in (last, nn.Identity()))
    for each in (model, plain):
        nesy.fit(each, x, labels, epochs=1, progress=False)
    assert_close(model.loss(x, labels), plain.loss(x, labels))
    nesy.save(model, tmp_path / "m.nesy")
    loaded = nesy.load(tmp_path / "m.nesy", networks={"encoder": Ending(last)}).module
    for other in (model, loaded, nesy.nn.Ensemble([model, loaded])):
        assert_close(other.predict(x), labels)
        assert_close(other.predict_proba(x), plain.predict_proba(x))


def test_a_shared_network_and_a_reasoners_network():
    x = torch.randn(5, 2, 1)
    assert_close(SharedEncoder({"a": bool, "b": bool}, nn.Sigmoid())(x), x[..., 0])

    class Conjunction(nn.Module):
        def forward(self, probs):
            return probs.prod(-1, keepdim=True)

    head = CustomReasoner({"a": bool, "b": bool}, {"y": bool}, Conjunction())
    assert_close(head.predict_proba(x[..., 0])["y"][:, 1], x.sigmoid().prod(1)[:, 0])


def test_probabilities_passed_as_logits_are_refused_in_training():
    layer, x = RuleLayer(THEORY), torch.randn(5, 4, requires_grad=True)
    constraint = nesy.parse_theory("assume a or c = p.", THEORY.vocabulary)
    for use in (
        layer,
        lambda probs: layer.layer(logits=probs),
        lambda probs: layer.concept_loss(probs, {"a": True}),
        lambda probs: nesy.nn.semantic_loss(constraint, probs),
        lambda probs: nesy.nn.entropy_loss(layer, probs),
        lambda probs: ConceptModel(nn.Identity(), layer)(probs.reshape(5, 4)),
    ):
        with pytest.raises(nesy.InputError, match="so are probabilities"):
            use(both(x))
    with pytest.raises(nesy.InputError, match="so are probabilities"):
        red(nn.Identity(), x[:, 0].sigmoid())
    with pytest.raises(nesy.InputError, match="If these are logits"):
        layer.layer(x)
    assert math.isfinite(layer.loss(x.log_softmax(1), {"y": "go"}).sum().item())
