"""Scorecards beside EBM, optbinning's scorecard, a tree and the rulebook, on the same splits.

python -m benchmarks.scorecards FOLDER [ranking] [monotone] [others] [growth] [classes] [--seed N]

It needs interpret-core and optbinning. Times are of the processor, so set OMP_NUM_THREADS=1.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import nesy
from benchmarks.public_tables import RISK_TABLES, quarters, read
from benchmarks.timing import header, machine, row
from nesy.logic.formula import size_of
from nesy.logic.scoring import scores_of

SENSIBLE = {
    "taiwan": ["PAY_0", "LIMIT_BAL, decreasing", "PAY_AMT1, decreasing"],
    "hmeq": ["DEBTINC", "DELINQ", "DEROG"],
    "telco": [
        "tenure, decreasing",
        "MonthlyCharges",
        "Contract, ['Two year', 'One year', 'Month-to-month']",
    ],
    "spambase": ["word_freq_free", "word_freq_remove", "word_freq_hp, decreasing"],
    "german": ["c1", "c4", "c12, decreasing"],  # Months, amount and age.
    "compas": ["priors_count", "juv_fel_count", "age, decreasing"],
    "adult": ["education_years", "hours_per_week", "capital_gain"],
}
"""What the probability of each table's rarer class is required to be monotone in."""


def scorecard(X, **options):
    return nesy.RuleClassifier(reasoner="linear", **options)


def ebm(X, **options):
    return ExplainableBoostingClassifier(outer_bags=1, n_jobs=1, **options)


def binned(X):
    from optbinning import BinningProcess, Scorecard

    categories = list(X.select_dtypes(exclude="number"))
    process = BinningProcess(list(X), categorical_variables=categories)
    return Scorecard(process, LogisticRegression(max_iter=1000))


def tree(X):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (encoder, make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    return make_pipeline(columns, DecisionTreeClassifier(max_leaf_nodes=12, random_state=0))


LEARNERS = {
    "scorecard": scorecard,
    "EBM": partial(ebm, interactions=0),
    "optbinning": binned,
    "points of 10": partial(scorecard, points=10),
    "points of 5": partial(scorecard, points=5),
    "rulebook": lambda X: nesy.RuleClassifier(),
    "tree": tree,
    "EBM with pairs": ebm,
}


def measure(make, splits):
    """Mean AUC, Brier score, seconds and, of a scorecard, literals."""
    found = []
    for (X, y), (test, labels) in splits:
        learner, start = make(X), time.process_time()
        learner.fit(X, y)
        seconds, literals = time.process_time() - start, 0
        if isinstance(learner, nesy.RuleClassifier):
            literals = size_of(list(scores_of(learner.theory(), y.name).values()))
        probs = learner.predict_proba(test)
        probs = probs[:, 1] if probs.shape[1] == 2 else probs
        auc = roc_auc_score(labels, probs, multi_class="ovr")
        found.append((auc, brier_score_loss(labels, probs), seconds, literals))
    return np.mean(found, axis=0)


def table(folder, name):
    """Text is in plain objects, as the peers want it. Of two classes, the rarer is 1."""
    X, y = read(folder, name)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), object))
    return X, ((y == y.value_counts().idxmin()) * 1 if y.nunique() == 2 else y).rename("y")


def splits_of(X, y, seed):
    """Few rows of a class make a noisy figure, so those get more splits."""
    fewest = y.value_counts().min()
    return quarters(X, y, seed, 2 if len(y) > 20_000 else 5 if fewest > 1000 else 10)


def compare(tables, seed, learners):
    ratios = "Brier over EBM's", "s", "EBM, s", "time over EBM's"
    header("AUC", *learners, "literals", *ratios)
    lines = []
    for name, (X, y) in tables.items():
        splits = splits_of(X, y, seed)
        own, peer, *others = (measure(LEARNERS[learner], splits) for learner in learners)
        aucs = (x[0] for x in (own, peer, *others))
        lines.append([*aucs, own[3], own[1] / peer[1], own[2], peer[2], own[2] / peer[2]])
        _print(name, lines[-1])
    _print("mean", np.mean(lines, axis=0))


def _print(name, line):
    *aucs, literals, brier, seconds, peer, ratio = line
    times = (f"{x:.2f}" for x in (seconds, peer, ratio))
    row(name, *(f"{x:.3f}" for x in aucs), f"{literals:.0f}", f"{brier:.3f}", *times)


def ranking(arguments):
    tables = {name: table(arguments.folder, name) for name in arguments.tables}
    compare(tables, arguments.seed, ["scorecard", "EBM", *arguments.peers])


def monotone(arguments):
    header("AUC", "free", "three monotone", "cost", "s, with the proofs")
    lines = []
    for name in arguments.tables:
        claims = (f"monotone(probability(y = 1), {x})" for x in SENSIBLE[name])
        required = " ".join(f"property p{n}: {claim}." for n, claim in enumerate(claims))
        splits = splits_of(*table(arguments.folder, name), arguments.seed)
        free, held = (measure(partial(scorecard, require=x), splits) for x in (None, required))
        lines.append((free[0], held[0], free[0] - held[0], held[2]))
        row(name, *(f"{x:.4f}" for x in lines[-1][:3]), f"{held[2]:.2f}")
    *means, seconds = np.mean(lines, axis=0)
    row("mean", *(f"{x:.4f}" for x in means), f"{seconds:.2f}")


def others(arguments):
    """The same tables thinned to 1% of positives, and some more."""
    rng, tables = np.random.default_rng(arguments.seed), {}
    for name in arguments.tables:
        X, y = table(arguments.folder, name)
        kept = (y == 0) | (rng.random(len(y)) < (y == 0).sum() / y.sum() / 99)
        if y[kept].sum() >= 20:
            tables[f"{name}, 1%"] = X[kept], y[kept]
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    tables["diabetes, worst third"] = X, (y > y.quantile(2 / 3)).rename("y") * 1
    for name in ("breast cancer", "wine", "car"):
        tables[name] = table(arguments.folder, name)
    compare(tables, arguments.seed, ["scorecard", "EBM"])


def growth(arguments):
    """The added rows are jittered, so that few are equal."""
    header("table", "rows", "s", "ten times the rows, s", "ratio")
    rng = np.random.default_rng(arguments.seed)
    for name in ("taiwan", "adult"):
        X, y = table(arguments.folder, name)
        more, labels = (pd.concat([x] * 10, ignore_index=True) for x in (X, y))
        for column in more.select_dtypes("number"):
            if more[column].nunique() > 50:
                more[column] = (more[column] * rng.normal(1, 0.1, len(more))).round()
        few, many = (measure(scorecard, [(x, (X, y))])[2] for x in ((X, y), (more, labels)))
        row(name, f"{len(y):,}", f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}")


def classes(arguments):
    """No real birds: each row's attributes are sampled from its class's percentages in CUB."""
    shares = np.loadtxt(arguments.folder / "cub/class_attribute_labels_continuous.txt") / 100
    y = np.arange(18_000) % len(shares)
    X = np.random.default_rng(arguments.seed).random((len(y), shares.shape[1])) < shares[y]
    header("200 classes, 312 attributes", "accuracy", "s")
    learners = {
        "scorecard": scorecard(X),
        "scorecard of 12,000 literals": scorecard(X, max_literals=12_000),
        "logistic regression": LogisticRegression(C=0.3, max_iter=300),
    }
    for name, learner in learners.items():
        start = time.process_time()
        learner.fit(X[:12_000], y[:12_000])
        seconds = time.process_time() - start
        row(name, f"{learner.score(X[12_000:], y[12_000:]):.3f}", f"{seconds:.0f}")


PARTS = {part.__name__: part for part in (ranking, monotone, others, growth, classes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["ranking", "monotone", "others", "growth"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tables", nargs="*", default=RISK_TABLES, choices=RISK_TABLES)
    parser.add_argument("--peers", nargs="*", default=list(LEARNERS)[2:-1], choices=LEARNERS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in ("scorecard", "EBM", *arguments.peers):  # Each loads and compiles on first use.
        measure(LEARNERS[name], quarters(*table(arguments.folder, "german"), 0))
    print(machine())
    for part in arguments.parts:
        PARTS[part](arguments)
