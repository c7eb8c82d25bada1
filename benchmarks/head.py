"""CMR's loss, forward and backward, beside the same model with a broadcast head.

python -m benchmarks.head

The broadcast form is the paper's: a tensor of batch x tasks x rules x concepts for whether a rule
holds, and another for its prototype. Both forms use the same memory and selector, which are timed
too. "Head alone" starts from the roles' logits.
"""

import torch
from torch.profiler import ProfilerActivity, profile

import nesy
from benchmarks.timing import header, machine, row, seconds_for
from nesy.nn.reasoners.memory import Match

SHAPES = [(512, 19, 20, 20), (128, 200, 3, 112)]


def broadcast(logits, liking, bits, y, tasks):
    positive, negative, irrelevant = logits.softmax(dim=0).mT.unflatten(1, (tasks, -1))
    c, own = bits[:, None, None, :], torch.nn.functional.one_hot(y, tasks)[..., None].float()
    holds = (irrelevant + positive * c + negative * (1 - c)).prod(dim=-1).clamp(1e-30, 1 - 1e-6)
    gives = positive + irrelevant / 2
    prototype = (gives * c + (1 - gives) * (1 - c)).log().sum(dim=-1)
    fit = own * (holds.log() + prototype) + (1 - own) * (-holds).log1p()
    return -(liking.log_softmax(dim=-1) + fit).logsumexp(dim=-1).sum()


def steps(batch, tasks, rules, concepts):
    vocabulary = {f"c{i}": bool for i in range(concepts)}
    head = nesy.nn.CMR(vocabulary, {"y": range(tasks)}, selector="concepts", rules=rules)
    bits, y = (torch.rand(batch, concepts) < 0.5).float(), torch.randint(tasks, (batch,))
    logits, own = 10 * bits - 5, y[:, None] * rules + torch.arange(rules)
    every = torch.arange(tasks)[None]
    parts = head.memory(), head.selector(bits, every)[1], head.selector(bits, y[:, None])[1][:, 0]
    roles, liking, own_liking = (x.detach().requires_grad_() for x in parts)

    def matched():
        fit, others = Match.apply(roles, bits, own, 1.0)
        return (others - (fit + own_liking.log_softmax(dim=-1)).logsumexp(dim=-1)).sum()

    losses = [
        lambda: head.loss(logits, {"y": y}).sum(),
        lambda: broadcast(head.memory(), head.selector(bits, every)[1], bits, y, tasks),
        matched,
        lambda: broadcast(roles, liking, bits, y, tasks),
    ]
    weights = [*head.parameters(), roles, liking, own_liking]
    return [lambda f=f: torch.autograd.grad(f(), weights, allow_unused=True) for f in losses]


def megabytes(step):
    """The most that the step's tensors hold at once."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(torch.tensor(sizes).cumsum(0).max()) / 1e6


if __name__ == "__main__":
    print(machine())
    header("shape", "part", "ms", "broadcast, ms", "ratio", "MB", "broadcast, MB", "ratio")
    for shape in SHAPES:
        four = steps(*shape)
        times, sizes = seconds_for(four, rounds=10), list(map(megabytes, four))
        for part, i in (("loss", 0), ("head alone", 2)):
            (ours, theirs), (small, large) = times[i : i + 2], sizes[i : i + 2]
            figures = 1e3 * ours, 1e3 * theirs, theirs / ours, small, large, large / small
            row(shape, part, *(f"{x:.1f}" for x in figures))
