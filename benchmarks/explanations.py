"""Explaining, distilling and reporting on adult, and shortening rules beside sympy.

python -m benchmarks.explanations FOLDER
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import sympy
from sklearn.ensemble import HistGradientBoostingClassifier

import nesy
from benchmarks.public_tables import splits
from benchmarks.timing import header, machine, row
from nesy.logic.formula import size_of

PEER_SECONDS = 30


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def adult(folder):
    (X, y), _ = splits(folder, "adult", 0)[0]
    model = nesy.RuleClassifier().fit(X, y)
    rows = X[:500].to_dict("records")
    nesy.explain(model, rows[0])
    times = [1000 * timed(nesy.explain, model, given)[1] for given in rows]
    header(f"adult, {len(X):,} rows", "result")
    row("one row, ms", f"median {statistics.median(times):.1f}, at most {max(times):.1f}")
    row("every row, s", f"{timed(nesy.explain, model, X)[1]:.1f}")
    row("a formula for each class, s", f"{timed(nesy.explain, model)[1]:.2f}")
    with tempfile.TemporaryDirectory() as scratch:
        report, seconds = timed(nesy.write_report, model, X, Path(scratch, "a.html"), labels=y)
        row("the report", f"{seconds:.1f} s, {report.path.stat().st_size / 1000:.0f} kB")
    typed = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    trees = HistGradientBoostingClassifier(random_state=0).fit(typed, y)
    rules, seconds = timed(nesy.distil, trees.predict, typed, max_literals=40)
    row(
        "distilling boosted trees",
        f"{rules.agreement_:.1%}, {literals(rules)} literals, {seconds:.1f} s",
    )


def literals(model):
    return size_of([rule.body for rule in model.theory().rules])


def by_sympy(bodies):
    cubes = [[sympy.Symbol(f"c{i}") ^ (not sign) for i, sign in body] for body in bodies]
    formula = sympy.Or(*(sympy.And(*cube) for cube in cubes))
    return timed(sympy.simplify_logic, formula, form="dnf", force=True)[1]


def shortening():
    header("concepts", "rules", "literals", "left", "nesy, s", "sympy, s")
    for concepts, count, width in [(10, 100, 7), (16, 1000, 10), (30, 1000, 10), (300, 1000, 5)]:
        rng = random.Random(0)
        bodies = [
            [(i, rng.random() < 0.5) for i in rng.sample(range(concepts), width)]
            for _ in range(count)
        ]
        texts = (" and ".join(f"{'not ' * (not sign)}c{i}" for i, sign in x) for x in bodies)
        theory = nesy.parse_theory(
            " ".join(f"y = true if {text}." for text in texts) + " y = false otherwise.",
            {f"c{i}": bool for i in range(concepts)},
        )
        short, seconds = timed(nesy.shorten, theory)
        other = ""
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                if concepts <= 16:  # It lists every combination of values.
                    other = f"{pool.apply_async(by_sympy, [bodies]).get(PEER_SECONDS):.2f}"
            except multiprocessing.TimeoutError:
                other = f"over {PEER_SECONDS}"
        row(concepts, count, count * width, literals(short), f"{seconds:.2f}", other)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore")
    print(machine())
    shortening()
    adult(parser.parse_args().folder)


if __name__ == "__main__":
    main()
