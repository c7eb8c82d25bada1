"""Monotonicity of 100 boosted trees of depth 4, proved or refuted, beside Veritas.

python -m benchmarks.ensembles FOLDER [--tables NAME ..] [--libraries NAME ..] [--seconds N]

Each table gets a model with the library's monotone constraint on one column, and one without. The
column is the one of numbers that goes most with the label, by Spearman's rank correlation, among
those with over ten values. Every refutation is run on the library's own model.
"""

import argparse
import time
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import veritas
import xgboost

import nesy
from benchmarks.public_tables import RISK_TABLES, read
from benchmarks.timing import header, machine, row

SIZE = {"n_estimators": 100, "max_depth": 4, "n_jobs": 1, "random_state": 0}
LIBRARIES = {
    "xgboost": lambda signs: xgboost.XGBClassifier(**SIZE, monotone_constraints=tuple(signs)),
    "lightgbm": lambda signs: lightgbm.LGBMClassifier(
        **SIZE, num_leaves=16, monotone_constraints=signs, verbose=-1
    ),
}
_GAIN = 1e-9
"""Veritas adds in its own order, so a smaller gain may be its rounding."""


def prepared(folder, name):
    """One-hot columns, since Veritas has no categories, with the column to test and its sign."""
    X, y = read(folder, name)
    X, y = pd.get_dummies(X).astype(float), pd.factorize(y, sort=True)[0]
    correlations = X.loc[:, X.nunique() > 10].corrwith(pd.Series(y, X.index), method="spearman")
    column = correlations.abs().idxmax()
    return X.to_numpy(), y, X.columns.get_loc(column), int(np.sign(correlations[column]))


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def ours(model, estimator, subject, place, sign, seconds):
    claim = f"property m: monotone({subject}, x{place}{', decreasing' if sign < 0 else ''})."
    [verdict] = nesy.verify(model, claim, seconds=seconds)
    if verdict.verdict == "refuted":
        names = model.theory().vocabulary.names
        worlds = verdict.counterexample, verdict.counterexample | verdict.other
        rows = np.array([[world.get(name) for name in names] for world in worlds], float)
        rows = rows[np.argsort(sign * rows[:, place])]
        is_decision = subject == "y = 1"
        first, second = (
            estimator.predict(rows) if is_decision else estimator.predict_proba(rows)[:, 1]
        )
        same = np.delete(rows, place, axis=1)
        if not (first > second and np.array_equal(*same, equal_nan=True)):
            return "NOT REPRODUCED"
    return verdict.verdict


def two_copies(before, after):
    """Veritas's own way to compare two ensembles."""
    return before.concat_negated(after)


def differences(before, after):
    """One tree for each pair's difference, which gives Veritas far tighter bounds."""

    def graft(result, node, source, at, box, leaf):
        if source.is_leaf(at):
            leaf(node, source.get_leaf_value(at, 0), box)
            return
        split = source.get_split(at)
        column, cut = split.feat_id, split.split_value
        low, high = box.get(column, (-np.inf, np.inf))
        if not low < cut < high:
            child = source.left(at) if high <= cut else source.right(at)
            graft(result, node, source, child, box, leaf)
            return
        result.split(node, column, cut)
        graft(result, result.left(node), source, source.left(at), box | {column: (low, cut)}, leaf)
        graft(
            result, result.right(node), source, source.right(at), box | {column: (cut, high)}, leaf
        )

    def subtract(result, one, other):
        def below(node, value, box):
            def finish(leaf, less, _):
                result.set_leaf_value(leaf, 0, value - less)

            graft(result, node, other, other.root(), box, finish)

        graft(result, result.root(), one, one.root(), {}, below)

    trees = veritas.AddTree(1, veritas.AddTreeType.REGR)
    for one, other in zip(before, after, strict=True):
        subtract(trees.add_tree(), one, other)
    return trees


def peer(trees, place, sign, seconds, encoding):
    """Veritas cannot order two rows, so each threshold gets a search for a drop across it.

    That search has just the trees that test the threshold. It covers no blanks.
    """
    cuts = sorted(trees.get_splits().get(place, []))
    cells = [veritas.Interval(*ends) for ends in pairwise([-np.inf, *cuts, np.inf])]
    tested = []
    for tree in trees:
        alone = veritas.AddTree(1, veritas.AddTreeType.REGR)
        alone.add_tree(tree)
        tested.append(set(alone.get_splits().get(place, [])))
    end = time.process_time() + seconds
    for cut, sides in zip(cuts, pairwise(cells), strict=True):
        some = veritas.AddTree(1, veritas.AddTreeType.REGR)
        for tree, own in zip(trees, tested, strict=True):
            if cut in own:
                some.add_tree(tree)
        before, after = (some.prune({place: side}) for side in sides[::sign])
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than = _GAIN
        config.stop_when_num_solutions_exceeds = 1
        search = config.get_search(encoding(before, after))
        while search.step_for(0.1, 100) in (
            veritas.StopReason.NONE,
            veritas.StopReason.OUT_OF_TIME,
        ):
            if time.process_time() > end:
                return "unknown"
        if search.num_solutions():
            return "refuted"
        if search.num_open():
            return "unknown"
    return "proved"


def compare(estimator, place, sign, seconds):
    model, converting = timed(lambda: nesy.convert(estimator))
    # Its reader has a warning for each split that sends blanks to the right.
    with redirect_stdout(None), np.errstate(over="ignore"):
        trees = veritas.get_addtree(estimator, silent=True)
    results = [
        timed(lambda: ours(model, estimator, "probability(y = 1)", place, sign, seconds)),
        timed(lambda: peer(trees, place, sign, seconds, two_copies)),
        timed(lambda: peer(trees, place, sign, seconds, differences)),
        timed(lambda: ours(model, estimator, "y = 1", place, sign, seconds)),
    ]
    return [f"{converting:.2f} s", *(f"{status}, {spent:.2f} s" for status, spent in results)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", default=RISK_TABLES)
    parser.add_argument("--libraries", nargs="+", default=list(LIBRARIES), choices=LIBRARIES)
    parser.add_argument("--seconds", type=float, default=10, help="the limit for each question")
    options = parser.parse_args()
    print(machine())
    peers = "Veritas, two copies", "Veritas, differences"
    header("table", "library", "constrained", "convert", "probability", *peers, "decision")
    for name in options.tables:
        X, y, place, sign = prepared(options.folder, name)
        for library in options.libraries:
            for is_constrained in (True, False):
                signs = [sign * (is_constrained and i == place) for i in range(X.shape[1])]
                estimator = LIBRARIES[library](signs).fit(X, y)
                found = compare(estimator, place, sign, options.seconds)
                row(name, library, "yes" if is_constrained else "no", *found)


if __name__ == "__main__":
    main()
