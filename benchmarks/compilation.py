"""`Circuit.from_cnf` beside PySDD's own CNF compiler, with its default search for a vtree.

    python -m benchmarks.compilation [FOLDER]

FOLDER holds more .cnf files. Generated formulas have their variables shuffled.
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nesy
from benchmarks.timing import header, machine, row

SECONDS = 60
PYSDD = """
import sys, time
from pysdd.sdd import Fnf, SddManager
start = time.perf_counter()
cnf = Fnf.from_cnf_file(sys.argv[1].encode())
manager = SddManager(cnf.var_count, auto_gc_and_minimize=True)
size = manager.fnf_to_sdd(cnf).size()
print("\\n", time.perf_counter() - start, 2 * size)
"""


def independent_sets(height, width):
    cell = {place: n for n, place in enumerate(itertools.product(range(height), range(width)), 1)}
    near = ((n, cell.get((i + d, j + 1 - d))) for (i, j), n in cell.items() for d in (0, 1))
    return [[-a, -b] for a, b in near if b]


def queens(size):
    cells = enumerate(itertools.product(range(size), repeat=2), 1)
    return [[size * i + j + 1 for j in range(size)] for i in range(size)] + [
        [-m, -n]
        for (m, (a, b)), (n, (c, d)) in itertools.combinations(cells, 2)
        if a == c or b == d or abs(a - c) == abs(b - d)
    ]


def written(path, clauses):
    count = max(abs(literal) for clause in clauses for literal in clause)
    names = random.Random(0).sample(range(1, count + 1), count)
    lines = [" ".join(str(names[abs(x) - 1] * x // abs(x)) for x in c) + " 0" for c in clauses]
    path.write_text("\n".join([f"p cnf {count} {len(clauses)}", *lines, ""]))
    return path


def peer(path):
    try:
        command = [sys.executable, "-c", PYSDD, path]
        output = subprocess.check_output(command, text=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return f"over {SECONDS}", ""
    seconds, edges = output.split()[-2:]
    return f"{float(seconds):.2f}", f"{int(edges):,}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    given = parser.parse_args().folder
    print(machine())
    header("formula", "variables", "nesy, s", "edges", "PySDD, s", "edges", "models")
    formulas = {
        "10 queens": queens(10),
        "grid 14 x 14": independent_sets(14, 14),
        "chain": independent_sets(1, 10_000),
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = sorted(given.glob("*.cnf")) if given else []
        paths += [written(Path(folder, f"{name}.cnf"), c) for name, c in formulas.items()]
        for path in paths:
            start = time.perf_counter()
            circuit = nesy.Circuit.from_cnf(path, cache=False)
            ours = f"{time.perf_counter() - start:.2f}", f"{circuit.edges:,}"
            count = str(circuit.model_count())
            count = count if len(count) < 20 else f"{len(count):,} digits"
            row(path.stem, f"{len(circuit.vocabulary):,}", *ours, *peer(path), count)


if __name__ == "__main__":
    main()
