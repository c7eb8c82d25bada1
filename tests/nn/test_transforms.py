"""Each of torch's ways to differentiate or record a circuit is right, or refused by name."""

import gc

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import nesy
from tests.kernels.test_kernels import exactly
from tests.nn.test_circuit_layer import CIRCUIT, VOCABULARY, by_hand, probs_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit:DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

RULES = nesy.parse_theory("y = yes if p and c != z or q. y = no otherwise.", VOCABULARY)
PROGRAM = nesy.Program("""
    nn(n,[X])::on(X). nn(m,[X],Y,[x,y,z])::c(X,Y). y :- on(p), \\+ c(c,z) ; on(q).""")


def program_model():
    return nesy.nn.ProgramModel(PROGRAM, "y", networks={"n": nn.Identity(), "m": nn.Identity()})


def through_program(x, model):
    out = model(dict(zip("pcq", x.split([1, 3, 1], dim=-1), strict=True)))
    return torch.stack([out.log_prob({"y": truth}) for truth in (True, False)], dim=-1)


@pytest.fixture(params=["numba", "torch", "probs", "rules", "program"])
def function(request):
    if request.param == "program":
        return lambda x, model=program_model(): through_program(x, model)  # noqa: B008
    if request.param == "rules":
        model = nesy.nn.ConceptModel(nn.Identity(), nesy.nn.RuleLayer(RULES))
        return lambda x: model(x)["y"][..., :2]
    if request.param == "probs":
        return lambda x: nesy.nn.CircuitLayer(CIRCUIT)(probs_of(x))
    return lambda x: nesy.nn.CircuitLayer(CIRCUIT, backend=request.param)(logits=x)


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos())))[:]


TRANSFORMS = {
    "dual": dual,
    "dual without gradients": torch.no_grad()(dual),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),)),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "vmap": lambda f, x: func.vmap(f, in_dims=1)(torch.stack([x, -x], dim=1)),
    "each row's gradient": lambda f, x: func.vmap(func.grad(lambda r: f(r[None]).sum()))(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_match_the_formula(function, name):
    x, transform = torch.randn(3, 5, dtype=torch.float64), TRANSFORMS[name]
    assert_close(transform(function, x), transform(lambda x: by_hand(probs_of(x)), x))


def test_every_second_derivative_is_refused(function):
    def total(x):
        return function(x).sum() + x.square().sum()

    def gradient(x):
        return torch.autograd.grad(total(x.requires_grad_()), x)[0]

    for second in (
        func.hessian(total),
        func.jacrev(func.jacrev(total)),
        func.jacrev(func.jacfwd(total)),
        func.jacfwd(func.jacfwd(total)),
        lambda x: torch.autograd.functional.hessian(total, x),
        lambda x: dual(gradient, x),
    ):
        with pytest.raises(nesy.NesyError, match="no second derivative"):
            second(torch.randn(2, 5))


def test_bad_rows_are_named_under_a_transform():
    with pytest.raises(nesy.InputError, match="If these are logits"):
        func.vmap(nesy.nn.CircuitLayer(CIRCUIT))(torch.full((2, 5), 2.0))


def test_the_older_batched_gradients_are_refused(function):
    with pytest.raises(nesy.InputError, match="jacrev"):
        torch.autograd.functional.jacobian(function, torch.randn(2, 5), vectorize=True)


def test_tracing_is_refused(function):
    head = nesy.nn.RuleLayer(RULES)
    for traced in (function, lambda x: head.predict(x)["y"]):
        with pytest.raises(nesy.InputError, match="torch.jit.trace"):
            torch.jit.trace(traced, torch.randn(2, 5))


def test_an_exported_graph_is_right_while_its_circuit_lives():
    layer = nesy.nn.CircuitLayer(nesy.Circuit.from_theory(RULES))
    probs, other = probs_of(torch.randn(2, 3, 5))
    graph = torch.export.export(layer, (probs,)).module()
    assert_close(graph(other), by_hand(other))
    assert_close(make_fx(layer)(probs)(other), by_hand(other))
    for recorded in (graph, torch.compile(layer, backend="eager")):
        with pytest.raises((nesy.InputError, RuntimeError), match="no forward derivative"):
            dual(recorded, other)
    layer = nesy.nn.CircuitLayer(exactly(4, 5))
    graph = torch.export.export(layer, (probs,)).module()
    del layer
    gc.collect()
    with pytest.raises(nesy.InputError, match="does not hold it"):
        graph(probs)
