"""Reading handwritten formulas from their results alone, with DeepProbLog's HWF program.

    python -m benchmarks.handwritten_formulas MODEL.pl SYMBOLS.npz [--lengths 1 3 5 7] [--seeds 3]

MODEL.pl is `examples/HWF/model.pl` in DeepProbLog's repository. SYMBOLS.npz has 28 x 28 `images`,
dark on light, and their `symbols`: the digits and + - * /. A fifth of the images is kept for the
test. The formulas are random, with the lengths in HWF's proportions.
"""

import argparse
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from torch import nn

import nesy
from benchmarks.timing import header, machine, row

SYMBOLS = "0123456789+-*/"
FORMULAS = {1: 1000, 3: 1000, 5: 2000, 7: 6000}
EPOCHS, ROWS = 3, 32


def result_of(symbols):
    """By exact arithmetic, or None after a division by zero."""
    terms = [Fraction(symbols[0])]
    for operator, digit in zip(symbols[1::2], symbols[2::2], strict=True):
        if operator < 12:
            terms.append(Fraction(digit if operator == 10 else -digit))
        elif operator == 12 or digit:
            terms[-1] *= digit if operator == 12 else Fraction(1, digit)
        else:
            return None
    return float(sum(terms))


def formulas(rng, symbols, pool, length, count):
    """`[count, length]` numbers of images from the pool, and each formula's result."""
    by_kind = pool[symbols[pool] < 10], pool[symbols[pool] >= 10]
    drawn = np.stack([rng.choice(by_kind[at % 2], 2 * count) for at in range(length)], axis=1)
    results = [result_of(symbols[numbers].tolist()) for numbers in drawn]
    kept = [at for at, result in enumerate(results) if result is not None][:count]
    return drawn[kept], torch.tensor([results[at] for at in kept], dtype=torch.float64)


def networks():
    blocks = (
        (nn.Conv2d(a, b, 3), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
        for a, b in ((1, 16), (16, 32))
    )
    body = nn.Sequential(
        *(x for block in blocks for x in block), nn.Flatten(), nn.Linear(800, 128), nn.ReLU()
    )
    return {
        "net1": nn.Sequential(body, nn.Linear(128, 10)),
        "net2": nn.Sequential(body, nn.Linear(128, 4)),
    }


def run(program, images, symbols, lengths, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    test_pool, train_pool = np.split(rng.permutation(len(images)), [len(images) // 5])
    start, readers, models = time.perf_counter(), networks(), {}
    for length in lengths:
        query = f"expression([{','.join(f'x({at})' for at in range(length))}], Result)"
        models[length] = nesy.nn.ProgramModel(program, query, networks=readers)
    built = time.perf_counter() - start
    batches = []
    for length in lengths:
        numbers, results = formulas(rng, symbols, train_pool, length, FORMULAS[length])
        batches += zip(torch.from_numpy(numbers).split(ROWS), results.split(ROWS), strict=True)
    everything = nn.ModuleDict(readers)
    optimizer = torch.optim.Adam(everything.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, EPOCHS * len(batches))
    for _ in range(EPOCHS):
        for at in rng.permutation(len(batches)):
            numbers, results = batches[at]
            optimizer.zero_grad()
            answers = models[numbers.shape[1]](x=images[numbers])
            (-answers.log_prob({"Result": results}).mean()).backward()
            optimizer.step()
            schedule.step()
    trained = time.perf_counter() - start - built

    everything.eval()
    with torch.no_grad():
        digits, operators = (reader(images[test_pool]).argmax(-1) for reader in readers.values())
    truth = torch.from_numpy(symbols[test_pool])
    read, right = torch.where(truth < 10, digits, operators + 10) == truth, []
    for length in lengths:
        numbers, results = formulas(rng, symbols, test_pool, length, FORMULAS[length] // 5)
        found = models[length].answers({"x": images[numbers]}).predict()["Result"]
        right.append((found - results).abs() < 1e-4)
    return built, trained, 100 * read.double().mean(), 100 * torch.cat(right).double().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("symbols", type=Path)
    parser.add_argument("--lengths", type=int, nargs="+", default=list(FORMULAS), choices=FORMULAS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    data = np.load(arguments.symbols)
    images = 1 - torch.from_numpy(data["images"])[:, None] / 255
    symbols = np.array([SYMBOLS.index(symbol) for symbol in data["symbols"]])
    program = nesy.Program.from_file(arguments.program, progress=False)
    print(machine())
    header("seed", "build s", "training s", "symbols %", "formulas %")
    for seed in range(arguments.seeds):
        row(seed, *(f"{x:.1f}" for x in run(program, images, symbols, arguments.lengths, seed)))


if __name__ == "__main__":
    main()
