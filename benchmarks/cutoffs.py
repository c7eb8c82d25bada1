"""How nearly a target recall holds on new rows.

    python -m benchmarks.cutoffs FOLDER [--tables german,hmeq] [--rows 1500] [--splits 4]

Each model learns from some rows and is measured on all the others. Beside nesy's cut-off stands the
plain one: the highest that reaches the recall on the training rows.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit

import nesy
from benchmarks import public_tables


def recalls(X, y, train, test, reasoner, target):
    """On the test rows, by nesy's cut-off and by the plain one."""
    model = nesy.RuleClassifier(reasoner=reasoner, cutoff=f"recall={target}", strict=True)
    model.fit(X.iloc[train], y.iloc[train])
    positive = y.value_counts().idxmin()
    seen, new = (X.iloc[rows][y.iloc[rows] == positive] for rows in (train, test))
    column = list(model.classes_).index(positive)
    ranked = np.sort(model.predict_proba(seen)[:, column])[::-1]
    plain = ranked[int(np.ceil(target * len(ranked) - 1e-9)) - 1]
    found = model.predict(new) == positive
    return found.mean(), (model.predict_proba(new)[:, column] >= plain).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", default=",".join(public_tables.RISK_TABLES))
    parser.add_argument("--reasoner", default="linear", choices=["linear", "cmr"])
    parser.add_argument("--recall", type=float, default=0.8)
    parser.add_argument("--rows", type=int, default=1500, help="At most, to learn from.")
    parser.add_argument("--splits", type=int, default=4)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nesy.InputWarning)
    print(f"{'table':10}{'nesy':>8}{'plain':>8}")
    every = []
    for name in options.tables.split(","):
        X, y = public_tables.read(options.folder, name)
        rows = min(options.rows, len(X) // 2)
        splits = StratifiedShuffleSplit(options.splits, train_size=rows, random_state=0).split(X, y)
        own = [recalls(X, y, *split, options.reasoner, options.recall) for split in splits]
        print(f"{name:10}" + "".join(f"{x:8.1%}" for x in np.mean(own, axis=0)), flush=True)
        every += own
    misses = np.array(every) - options.recall
    print(f"{'mean':10}" + "".join(f"{x:8.1%}" for x in np.mean(every, axis=0)))
    print(f"{'rms error':10}" + "".join(f"{x:8.1%}" for x in np.sqrt((misses**2).mean(axis=0))))


if __name__ == "__main__":
    main()
