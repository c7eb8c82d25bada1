"""How often the tests of leakage and of TCAV cry wolf, and how often they find what is there.

python -m benchmarks.leakage [--trials 100] [--leaky 20] [--rows 2000] [--only WORD]
"""

import argparse
import time

import numpy as np
import torch
from scipy.special import expit

from benchmarks.timing import header, machine, row
from nesy.alignment import completeness, leakage, tcav


def bits(rng, rows, count):
    """Correlated Booleans, and a noisy target that depends on a sum and on an interaction."""
    concepts = (rng.normal(size=(rows, count)) + rng.normal(size=(rows, 1)) > 0).astype(int)
    logits = 2 * (concepts[:, 0] ^ concepts[:, 1]) + concepts[:, 2:5].sum(axis=1) - 2
    return concepts, (rng.random(rows) < expit(logits)).astype(int)


def independent(rng, rows, leak):
    target, codes = rng.integers(2, size=rows), rng.normal(size=(rows, 4))
    codes[:, 0] += leak * target
    return {"codes": codes, "target": target}


def rejected(rng, rows, leak):
    """19 rows in 20 are blanked."""
    given = independent(rng, rows, 5 * leak)
    given["codes"][rng.random(rows) < 0.95] = 0
    return given


def rare(rng, rows, leak):
    target, codes = (rng.random(rows) < 0.02).astype(int), rng.normal(size=(rows, 4))
    codes[:, 0] += 3 * leak * target
    return {"codes": codes, "target": target}


def saturated(count):
    def draw(rng, rows, leak):
        concepts, target = bits(rng, rows, count)
        logits = 16 * concepts - 8 + rng.normal(size=concepts.shape)
        logits[:, 0] += 2 * leak * target
        return {"codes": expit(logits), "target": target, "concepts": concepts}

    return draw


def continuous(noise):
    def draw(rng, rows, leak):
        concepts = rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1))
        logits = concepts[:, 0] * concepts[:, 1] + concepts[:, 2] - 1
        target = (rng.random(rows) < expit(logits)).astype(int)
        codes = np.tanh(concepts / 2) + noise * rng.normal(size=concepts.shape)
        codes[:, 0] += leak * target
        return {"codes": codes, "target": target, "concepts": concepts}

    return draw


LEAKS = {
    "no concepts, 4 codes": independent,
    "no concepts, 95% of rows rejected": rejected,
    "no concepts, a class of 2%": rare,
    "3 correlated bits, saturated probabilities": saturated(3),
    "20 correlated bits, saturated probabilities": saturated(20),
    "4 continuous concepts, exact codes": continuous(0),
    "4 continuous concepts, noisy codes": continuous(0.2),
}


def alarms(draw, rows, leak, trials):
    found = (leakage(**draw(np.random.default_rng(s), rows, leak), seed=s) for s in range(trials))
    return sum(bool(each.leaks) for each in found)


def significant(seed, shift):
    """Whether TCAV finds 50 examples that are shifted up the output's mean gradient."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    inputs, concept, random = torch.randn(3, 50, 16)
    (slope,) = torch.autograd.grad(model(inputs.requires_grad_()).sum(), inputs)
    concept = concept + shift * slope.mean(dim=0) / slope.mean(dim=0).norm()
    return tcav(model, "1", inputs, concept=concept, random=random, seed=seed).significant


def seconds(rows):
    rng = np.random.default_rng(0)
    concepts, target = bits(rng, rows, 10)
    codes = concepts[:, np.arange(32) % 10] + 0.3 * rng.normal(size=(rows, 32))
    start = time.process_time()
    leakage(codes, target, concepts=concepts)
    completeness(codes, target)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="with nothing to find")
    parser.add_argument("--leaky", type=int, default=20, help="trials with something to find")
    parser.add_argument("--rows", type=int, default=2_000)
    parser.add_argument("--only", default="", help="run the cases whose name has this")
    options = parser.parse_args()
    plan = ((0, options.trials), (1, options.leaky))
    print(machine())
    header("case", f"false alarms in {options.trials}", f"found in {options.leaky}")
    for name, draw in LEAKS.items():
        if options.only in name:
            row(name, *(alarms(draw, options.rows, 0.5 * on, trials) for on, trials in plan))
    if options.only in "TCAV":
        row("TCAV", *(sum(significant(s, 1.5 * on) for s in range(n)) for on, n in plan))
    if options.only in "time":
        header("rows of 10 concepts and 32 codes", "CPU seconds for leakage and completeness")
        for rows in (2_000, 100_000):
            row(f"{rows:,}", f"{seconds(rows):.1f}")


if __name__ == "__main__":
    main()
