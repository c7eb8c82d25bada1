"""A forked worker computes what its parent does, whatever ran on threads before the fork."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers are spawned")

START = """
import math, multiprocessing, torch
torch.set_num_threads(2)

def check(rows, kind):
    import nesy
    from nesy.kernels.forks import has_live_team
    names = [f"x{i}" for i in range(40)]
    text = f"assume at_least(20, {', '.join(names)})."
    theory = nesy.parse_theory(text, dict.fromkeys(names, bool))
    x = torch.full((rows, 40), 0.5 if kind == "probs" else 0.0, requires_grad=True)
    loss = nesy.nn.semantic_loss(theory, **{kind: x})
    loss.backward(torch.ones(rows))
    total = sum(math.comb(40, k) for k in range(20, 41))
    slope = -2 * math.comb(39, 19) / total / (1 if kind == "probs" else 4)
    assert abs(loss.detach().numpy() + math.log(total / 2**40)).max() < 1e-5
    assert abs(x.grad.numpy() - slope).max() < 1e-5
    print(torch.get_num_threads(), has_live_team(), flush=True)

def forked(work):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start(), worker.join(200), worker.kill()
    assert worker.exitcode == 0

torch.ones(10**6).sum()
"""


def printed(script):
    line = [sys.executable, "-c", START + script]
    return subprocess.check_output(line, text=True, timeout=600).splitlines()


def test_before_and_after_the_parent_used_the_kernel():
    script = """
import nesy
work = lambda: check(2000, "logits")  # Enough for torch's own operations to use threads too.
forked(work), work(), forked(lambda: (work(), forked(work))), work()
loader = torch.utils.data.DataLoader(
    [0], num_workers=1, multiprocessing_context="fork", collate_fn=lambda _: work(), timeout=200
)
list(loader)
"""
    assert printed(script) == ["2 True"] * 5 + ["1 True"]


def test_where_nesy_is_first_imported_in_the_worker():
    script = """
work = lambda: check(200, "probs")
forked(lambda: (work(), forked(work)))
"""
    assert printed(script) == ["2 False"] * 2
