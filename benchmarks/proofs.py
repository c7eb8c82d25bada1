"""The verifier against enumeration, and its speed beside the same query built in z3's Python API.

python -m benchmarks.proofs [agreement] [speed] [--cases 10000]
"""

import argparse
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import z3

import nesy
from benchmarks.generated_proofs import KINDS, Case
from benchmarks.timing import header, machine, row

ROOT = Path(__file__).parents[1]
VERDICTS = ("proved", "refuted", "vacuous", "unknown")


def agreement(arguments):
    counts, wrong = Counter(), Counter()
    for seed in range(arguments.cases):
        case = Case(seed)
        verdict = case.verdict()
        counts[case.kind, verdict.verdict] += 1
        if not case.agrees(verdict):
            wrong[case.kind] += 1
            print(f"Seed {seed} disagrees:\n{verdict}", file=sys.stderr)
    header("model", *VERDICTS, "disagree")
    for kind in KINDS:
        row(kind, *(counts[kind, verdict] for verdict in VERDICTS), wrong[kind])


def rulebook(concepts, rules):
    """Rules of five literals for three classes, in which every rule for `go` needs c0."""
    rng, book = random.Random(0), []
    for _ in range(rules):
        head = rng.choice(["go", "stop", "wait"])
        body = [(i, rng.random() < 0.5) for i in rng.sample(range(1, concepts), 5 - (head == "go"))]
        book.append((head, body + [(0, True)] * (head == "go")))
    lines = (
        f"y = {head} if {' and '.join('not ' * (not sign) + f'c{i}' for i, sign in body)}."
        for head, body in book
    )
    return book, nesy.parse_theory("\n".join(lines), {f"c{i}": bool for i in range(concepts)})


def by_hand(book, concepts):
    """`y = go -> c0`, as one would write it for z3."""
    c, earlier, go = z3.Bools([f"c{i}" for i in range(concepts)]), z3.BoolVal(False), []
    for head, body in book:
        holds = z3.And([c[i] if sign else z3.Not(c[i]) for i, sign in body])
        go += [z3.And(z3.Not(earlier), holds)] * (head == "go")
        earlier = z3.Or(earlier, holds)
    solver = z3.Solver()
    solver.add(z3.Or(go), z3.Not(c[0]))
    return solver.check()


def median_seconds(work, rounds=7):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def speed(_):
    claims = ["y = go -> c0", "y = go -> c1", "monotone(y = go, c0)", "independent(y, c1)"]
    header("concepts, rules", *(f"`{claim}`, ms" for claim in claims), "z3's API on the first, ms")
    for concepts, rules in ((300, 200), (3000, 2000)):
        book, theory = rulebook(concepts, rules)
        works = [lambda c=c, t=theory: nesy.verify(t, f"property it: {c}.") for c in claims]
        cells = [f"{1000 * median_seconds(work):.0f}, {work()[0].verdict}" for work in works]
        peer = median_seconds(lambda b=book, n=concepts: by_hand(b, n))
        row(f"{concepts:,}, {rules:,}", *cells, f"{1000 * peer:.0f}")
    command = [sys.executable, "-m", "nesy", "verify", "rules/loan.rules", "verify/loan.props"]
    taken = median_seconds(lambda: subprocess.run(command, cwd=ROOT, capture_output=True))
    print(f"\n`nesy {' '.join(command[3:])}` takes {taken:.2f} s in all.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tasks", nargs="*", default=["agreement", "speed"])
    parser.add_argument("--cases", type=int, default=10_000)
    given = parser.parse_args()
    print(machine())
    for task in given.tasks:
        {"agreement": agreement, "speed": speed}[task](given)
