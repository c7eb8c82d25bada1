"""Counting shortcuts, beside the exact model counter Ganak on a CNF of the same question.

python -m benchmarks.shortcuts [cases] [large]
"""

import argparse
import itertools
import json
import multiprocessing
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import nesy
from benchmarks.timing import header, machine, row
from tests.shortcuts.tasks import rows_of, theory_for_case, worlds_of

ROOT = Path(__file__).parents[1]
CASES = json.loads((ROOT / "tests/shortcuts/shortcut_counts.json").read_text())
PEER_SECONDS = 20


def timed(model, family, **options):
    """The result, and the seconds to the verdict, to the count, and to all three plans."""
    prior = nesy.AlignmentPrior(
        family=family.removesuffix("_injective"), injective=family.endswith("injective")
    )
    start = time.perf_counter()
    found = nesy.find_shortcuts(model, prior=prior, **options)
    times = [time.perf_counter() - start]
    for name in ("maps", "minimal"):
        getattr(found, name)
        times.append(time.perf_counter() - start)
    return found, times


def ganak(case):
    """A variable for each cell and value, and a clause for each image with another label."""
    import pyganak

    start, sizes = time.perf_counter(), list(case["concepts"].values())
    code, worlds = compile(case["label"], "", "eval"), worlds_of(sizes)
    labels = {w: eval(code, dict(zip(case["concepts"], w, strict=True))) for w in worlds}
    support = worlds if case["support"] == "all" else list(map(tuple, case["support"]))
    numbers = defaultdict(itertools.count(1).__next__)
    counter = pyganak.Counter()
    for slot, value in sorted({pair for world in support for pair in enumerate(world)}):
        cell = [numbers[slot, value, read] for read in range(sizes[slot])]
        counter.add_clauses([cell, *([-a, -b] for a, b in itertools.combinations(cell, 2))])
    for true, read in itertools.product(support, worlds):
        if labels[true] != labels[read]:
            counter.add_clause([-numbers[i, true[i], read[i]] for i in range(len(sizes))])
    return counter.count(), time.perf_counter() - start


def peer(case):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(ganak, [case]).get(PEER_SECONDS)
        except multiprocessing.TimeoutError:
            return None, PEER_SECONDS


def cases():
    header("task", "slowest count, s", "with plans, s", "per_concept, s", "Ganak, s", "ratio")
    ratios = []
    for case in CASES:
        theory, rows = theory_for_case(case), rows_of(case["concepts"], case["support"])
        times = {}
        for key, count in case["counts"].items():
            if not key.endswith("total"):
                found, times[key] = timed(theory, key, support=rows)
                assert (found.maps, found.exact) == (count, True)
        own, other = times["per_concept"][1], ["", ""]
        if len(case["concepts"]) < 20:
            count, seconds = peer(case)
            assert count in (None, case["counts"]["per_concept"])
            ratios.append(seconds / own)
            other = [f"{'over ' * (count is None)}{seconds:.3f}", f"{ratios[-1]:.1f}"]
        slowest = (f"{max(x[stage] for x in times.values()):.3f}" for stage in (1, 2))
        row(case["name"], *slowest, f"{own:.3f}", *other)
    print(
        f"\nRatio: {statistics.geometric_mean(ratios):.1f}, {min(ratios):.1f} to {max(ratios):.0f}"
    )


def large():
    program = nesy.Program.from_file(ROOT / "rules/addition.pl")
    long = {"queries": "add_numbers(15, Sum)"}
    names = program.theory(long["queries"]).vocabulary.names
    digits = dict(zip(names, np.random.default_rng(0).integers(10, size=(30, 5000)), strict=True))

    def xor(count):
        bits = dict.fromkeys((f"c{i}" for i in range(count)), bool)
        return nesy.parse_theory(f"y = true if {' xor '.join(bits)}. y = false otherwise.", bits)

    header("task", "family", "maps", "verdict, s", "count, s")
    for name, model, family, options in [
        ("XOR of 3", xor(3), "permuted", {}),
        ("XOR of 4", xor(4), "permuted", {}),
        ("XOR of 12", xor(12), "permuted", {}),
        ("XOR of 40", xor(40), "per_concept", {}),
        ("15-digit addition", program, "shared", long),
        ("15-digit addition", program, "per_concept", long),
        ("15-digit addition, 5,000 rows", program, "shared", long | {"support": digits}),
        ("15-digit addition, 5,000 rows", program, "per_concept", long | {"support": digits}),
        ("driving, 21 concepts", theory_for_case(CASES[-1]), "permuted", {}),
    ]:
        start = time.perf_counter()
        found = nesy.find_shortcuts(model, prior=nesy.AlignmentPrior(family=family), **options)
        verdict, maps = time.perf_counter() - start, found.maps
        seconds = f"{verdict:.3f}", f"{time.perf_counter() - start:.3f}"
        row(name, family, f"{'at least ' * (not found.exact)}{maps:,}", *seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cases", "large"])
    print(machine())
    timed(theory_for_case(CASES[0]), "permuted")  # Imports what is needed.
    for part in parser.parse_args().parts:
        {"cases": cases, "large": large}[part]()


if __name__ == "__main__":
    main()
