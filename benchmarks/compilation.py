"""`Circuit.from_cnf` beside the compiler d4, from a DIMACS file to a decision-DNNF in memory.

    python -m benchmarks.compilation [FOLDER ..] [--seconds 20] [--no-generated]

Each FOLDER holds more .cnf files, with no XOR clause.

Each run has a fresh process, in which importing nesy or d4 is not timed, but loading nesy's stored
machine code is. d4 gets the clauses without comments. It does not project, so a file with a
projection runs in nesy alone.

A circuit's size is the number of additions and multiplications of two operands that evaluate it,
unsmoothed, and leaving out those by the constants. That does not depend on how nodes are stored.
Model counts are checked against d4's and Ganak's, where those finish. Where only one compiler
finishes, the other's time counts as the limit. A short run is the best of three.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks import generated_formulas as generated
from benchmarks.timing import header, machine, row
from nesy.circuit.dimacs import read_cnf

FORMULAS = {
    "3-CNF 50/125": lambda: generated.random_3cnf(50, 125),
    "3-CNF 60/180": lambda: generated.random_3cnf(60, 180),
    "3-CNF 80/240": lambda: generated.random_3cnf(80, 240),
    "3-CNF 200/820": lambda: generated.random_3cnf(200, 820),
    "9 queens": lambda: generated.queens(9),
    "11 queens": lambda: generated.queens(11),
    "3 colours, 80 vertices": lambda: generated.colouring(80, 150, 3),
    "4 colours, 30 vertices": lambda: generated.colouring(30, 75, 4),
    "grid 14 x 14": lambda: generated.independent_sets(14, 14),
    "grid 6 x 200": lambda: generated.independent_sets(6, 200),
    "chain of 10,000": lambda: generated.independent_sets(1, 10_000),
}

# Each reports its seconds, its size and its count, on a line each, as it comes to know them.
START = """
import os, sys, time
sys.set_int_max_str_digits(0)
out = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
def report(figure): print(figure, file=out, flush=True)
path = sys.argv[1]
"""
NESY = """
from nesy import Circuit
start = time.perf_counter(); circuit = Circuit.from_cnf(path, cache=False, gigabytes=8)
report(time.perf_counter() - start)
sums = circuit.sums
report(len(sums.left) - sums.sum_count + int((sums.right != 1).sum()))
report(circuit.model_count())
"""
D4 = """
import py_d4
start = time.perf_counter(); circuit = py_d4.Solver(path).compile()
report(time.perf_counter() - start)
size, true = 0, set()
for words in map(str.split, filter(None, circuit.getNNFString().splitlines())):
    if words[0] == "t":
        true.add(words[1])
    elif words[0] in "oa":
        size -= 1
    elif words[0] != "f":  # An arc: one operand of its node, and a factor for each literal.
        size += len(words) - 2 - (len(words) > 3 and words[1] in true)
report(size)
report(circuit.count([]))
"""
GANAK = """
import json, pyganak
variables, clauses, shown = json.load(open(path))
counter = pyganak.Counter(); counter.new_vars(variables); counter.add_clauses(clauses)
counter.set_sampling_set(shown)
report(counter.count())
"""
NUMBA = (
    "import numpy; start = time.perf_counter(); import numba; report(time.perf_counter() - start)"
)
KERNELS = """
from nesy.compilers.decision_dnnf import KERNELS
start = time.perf_counter(); KERNELS.prepare(); report(time.perf_counter() - start)
"""


def figures(code, path, limit, count=3, **environment):
    """What the code has reported by the limit, and None for the rest."""
    command = [sys.executable, "-c", START + code, path]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        output = subprocess.run(command, timeout=limit, env=os.environ | environment, **streams)
    except subprocess.TimeoutExpired as error:
        output = error
    return [*map(json.loads, (output.stdout or b"").split()), *[None] * count][:count]


def quickest(code, path, limit):
    runs = [figures(code, path, limit)]
    while len(runs) < 3 and (runs[0][0] or limit) < 0.3:
        runs.append(figures(code, path, limit))
    return min(runs, key=lambda run: run[0] or limit)


def plain_copies(path, folder):
    """The file's clauses for d4 and for Ganak, and whether it has a projection."""
    text = path.read_text().partition("\n%")[0]
    lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "c", "w")]
    clauses = [[]]
    for literal in map(int, " ".join(lines[1:]).split()):
        clauses[-1].append(literal) if literal else clauses.append([])
    problem, shown, _ = read_cnf(path)
    Path(folder, "d4.cnf").write_text("\n".join([*lines, ""]))
    Path(folder, "ganak.json").write_text(json.dumps([len(problem.sizes), clauses[:-1], shown]))
    return Path(folder, "d4.cnf"), Path(folder, "ganak.json"), problem.hidden > 0


def compare(name, path, limit, folder):
    """Print a row. Returns nesy's time and size over d4's, each where it is known."""
    for_d4, for_ganak, is_projected = plain_copies(path, folder)
    seconds, size, count = quickest(NESY, path, limit)
    peer_seconds, peer_size, d4_count = [None] * 3 if is_projected else quickest(D4, for_d4, limit)
    [ganak_count] = [None] if count is None else figures(GANAK, for_ganak, limit / 4, 1)
    counts = {"d4": d4_count, "Ganak": ganak_count} if count is not None else {}
    verdicts = [f"{'' if n == count else 'NOT '}{by}" for by, n in counts.items() if n is not None]
    slowness = None
    if (seconds or peer_seconds) and not is_projected:
        slowness = (seconds or limit) / (peer_seconds or limit)
    largeness = size / peer_size if size and peer_size else None
    row(
        name,
        *(f"{x:.2f}" if x else f"over {limit:g}" for x in [seconds]),
        "" if is_projected else f"{peer_seconds:.2f}" if peer_seconds else f"over {limit:g}",
        f"{slowness:.2f}" if slowness else "",
        *("" if x is None else f"{x:,}" for x in (size, peer_size)),
        f"{largeness:.2f}" if largeness else "",
        ", ".join(verdicts),
    )
    return slowness, largeness


def cold_start(folder):
    empty = {"NUMBA_CACHE_DIR": f"{folder}/numba", "XDG_CACHE_HOME": f"{folder}/cache"}
    path = Path(folder, "cold.cnf")
    path.write_text(generated.shuffled_dimacs(FORMULAS["11 queens"]()))
    print(
        f"With no stored machine code, 11 queens take {figures(NESY, path, 300, **empty)[0]:.1f} s."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--no-generated", action="store_true")
    arguments = parser.parse_args()
    sys.set_int_max_str_digits(0)
    print(machine())
    figures(KERNELS, "", 300)
    header("formula", "nesy s", "d4 s", "ratio", "nesy size", "d4 size", "ratio", "count equals")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name, clauses in () if arguments.no_generated else FORMULAS.items():
            path = Path(folder, "generated.cnf")
            path.write_text(generated.shuffled_dimacs(clauses()))
            ratios.append(compare(name, path, arguments.seconds, folder))
        for path in (path for given in arguments.folders for path in sorted(given.glob("*.cnf"))):
            ratios.append(compare(path.stem, path, arguments.seconds, folder))
        print()
        for measure, column in zip(("Time", "Size"), zip(*ratios, strict=True), strict=False):
            if known := list(filter(None, column)):
                mean = f"{geometric_mean(known):.2f} in the geometric mean of {len(known)}"
                print(f"{measure} over d4's: {mean}, and at most {max(known):.2f}.")
        loading, importing = (figures(code, "", 300)[0] for code in (KERNELS, NUMBA))
        print(f"Loading machine code takes {loading:.2f} s, and importing Numba {importing:.2f} s.")
        cold_start(folder)


if __name__ == "__main__":
    main()
