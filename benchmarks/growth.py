"""The CPU time and memory of each reader and main job, at a usual size and at ten times that.

python -m benchmarks.growth [CASE ..]

Each size runs in a fresh process, after a small run that pays for imports and compilation. Memory
is how far the job raises the process's peak. A ratio near 10, or under it, means linear growth.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import nesy
from benchmarks.capped import capped, command, cpu_seconds, peak_megabytes


def frame(rows, columns=10):
    """Numbers and categories in turn, and a label that follows a short rule with some noise."""
    import pandas as pd

    rng = np.random.default_rng(0)
    cells = {
        f"x{i}": rng.choice([*"abcde"], rows) if i % 2 else rng.uniform(0, 100, rows).round(2)
        for i in range(columns)
    }
    label = ((cells["x0"] > 40) & (cells["x1"] != "a")) ^ (rng.random(rows) < 0.03)
    return pd.DataFrame({**cells, "y": np.where(label, "yes", "no")})


def table(folder, size, suffix="csv", *, wide=False):
    data, path = frame(200, size) if wide else frame(size), folder / f"t.{suffix}"
    if suffix == "csv":
        data.to_csv(path, index=False)
    elif suffix == "xlsx":
        data.to_excel(path, index=False)
    elif suffix == "parquet":
        data.to_parquet(path)
    else:
        data.to_json(path, orient="records", lines=suffix == "jsonl")


def rulebook(folder, size):
    rng = np.random.default_rng(0)
    lows, others = rng.uniform(0, 100, size).round(3), rng.integers(1, 5, size)
    rules = (
        f"y = yes if x0 > {low} and x0 <= {low + 0.01:.3f} and x{2 * other + 1} = b."
        for low, other in zip(lows, others, strict=True)
    )
    (folder / "m.rules").write_text("\n".join([*rules, "y = no otherwise."]))
    (folder / "m.props").write_text("property positive: y = yes -> x0 >= 0.")


def saved(folder, size):
    rulebook(folder, size)
    nesy.save(nesy.load(folder / "m.rules"), folder / "m.nesy")


def both(folder, *, rules, rows):
    rulebook(folder, rules)
    table(folder, rows)


def by_rows(folder, size):
    both(folder, rules=10, rows=size)


def by_rules(folder, size):
    both(folder, rules=size, rows=1000)


def values(folder, size):
    (folder / "m.rules").write_text(
        f"y = yes if x in {{{', '.join(f'v{i}' for i in range(size))}}}. y = no otherwise."
    )


def facts(folder, size):
    lines = (f"0.5::edge(n{i}, n{i + 1})." for i in range(size))
    (folder / "p.pl").write_text("\n".join([*lines, "query(edge(n1, _))."]))


def chain(folder, size):
    (folder / "p.pl").write_text(
        "0.5::on(0). 0.9::on(T) :- T > 0, S is T - 1, on(S).\n"
        f"0.2::on(T) :- T > 0, S is T - 1, \\+ on(S).\nquery(on({size}))."
    )


def cnf(folder, size):
    literals = np.random.default_rng(0).integers(1, size // 4, (size, 3)) * [1, -1, 1]
    lines = (f"{a} {b} {c} 0" for a, b, c in literals)
    (folder / "f.cnf").write_text("\n".join([f"p cnf {size // 4} {size}", *lines]))


def sdd(folder, size):
    """That some variable is true, over a right-linear vtree."""
    lines = ["T 0", "L 3 0 1"]
    for v in range(2, size + 1):
        yes, no, either = 3 * v - 2, 3 * v - 1, 3 * v
        lines += [f"L {yes} 0 {v}", f"L {no} 0 -{v}", f"D {either} 0 2 {yes} 0 {no} {either - 3}"]
    (folder / "f.sdd").write_text("\n".join([f"sdd {len(lines)}", *lines, ""]))


def read_cells():
    from nesy.data.table_files import read_table

    found = read_table(next(Path().glob("t.*")), ["y"])
    for name in found.names:
        found.inferred(name)


def read_clauses():
    from nesy.circuit.dimacs import read_cnf

    read_cnf("f.cnf")


FIT, PREDICT = "fit t.csv --target y -o m.nesy", "predict m.rules t.csv"
EXPLAIN, REPORT = "explain m.rules t.csv --row 0", "report m.rules t.csv -o r.html --props m.props"
CASES = {
    "csv": (20_000, "rows", table, read_cells),
    "csv-columns": (200, "columns", partial(table, wide=True), read_cells),
    "xlsx": (2000, "rows", partial(table, suffix="xlsx"), read_cells),
    "parquet": (50_000, "rows", partial(table, suffix="parquet"), read_cells),
    "json": (10_000, "rows", partial(table, suffix="json"), read_cells),
    "jsonl": (10_000, "rows", partial(table, suffix="jsonl"), read_cells),
    "rules": (500, "rules", rulebook, "rules m.rules"),
    "rules-values": (2000, "values", values, "rules m.rules"),
    "program": (5000, "facts", facts, "query p.pl"),
    "cnf": (10_000, "clauses", cnf, read_clauses),
    "sdd": (2000, "variables", sdd, lambda: nesy.Circuit.from_sdd("f.sdd")),
    "load": (500, "rules", saved, lambda: nesy.load("m.nesy")),
    "fit": (5000, "rows", table, FIT),
    "fit-columns": (20, "columns", partial(table, wide=True), FIT),
    "predict": (20_000, "rows", by_rows, PREDICT),
    "predict-rules": (100, "rules", by_rules, PREDICT),
    "verify": (100, "rules", rulebook, "verify m.rules m.props"),
    "query": (1000, "steps", chain, "query p.pl"),
    "explain": (5000, "rows", by_rows, EXPLAIN),
    "explain-rules": (30, "rules", by_rules, EXPLAIN),
    "report": (5000, "rows", by_rows, REPORT),
    "report-rules": (10, "rules", by_rules, REPORT),
}


def measure(case):
    job = CASES[case][-1]
    for folder in ("small", "../timed"):
        os.chdir(folder)
        seconds, megabytes = cpu_seconds(), peak_megabytes()
        if not isinstance(job, str):
            job()
        elif (outcome := command(job))[0]:
            raise RuntimeError(outcome)
    return cpu_seconds() - seconds, peak_megabytes() - megabytes


def cost(case, factor):
    usual, _, make, _ = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        for name, size in (("small", max(usual // 20, 3)), ("timed", usual * factor)):
            Path(folder, name).mkdir()
            make(Path(folder, name), size)
        os.environ["XDG_CACHE_HOME"] = folder
        return capped("benchmarks.growth", case, folder, seconds=300, gigabytes=8)


if __name__ == "__main__":
    from benchmarks.timing import header, machine, row

    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    cases = parser.parse_args().cases
    print(machine())
    header("job", "usual size", "CPU s", "at ten times", "ratio", "MB", "at ten times")
    for case in cases:
        size, usual, large = "{:,} {}".format(*CASES[case]), cost(case, 1), cost(case, 10)
        if not (usual and large):
            row(case, size, "it met a cap, or failed", *[""] * 4)
            continue
        times = f"{usual[0]:.2f}", f"{large[0]:.2f}", f"{large[0] / max(usual[0], 0.01):.1f}"
        row(case, size, *times, f"{usual[1]:.0f}", f"{large[1]:.0f}")
