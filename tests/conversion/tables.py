"""Tables to fit other libraries' models to, and rows on which a conversion could go wrong."""

import warnings

import numpy as np
import pandas as pd

import nesy

ROWS = 240


def numbers(classes=2, *, blanks=False, seed=0):
    """Columns of reals, of a few whole numbers around 0, and of large numbers."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": generator.normal(size=ROWS),
            "late": generator.integers(-2, 4, ROWS).astype(float),
            "pay": generator.integers(2**24, 2**26, ROWS).astype(float),
        }
    )
    risk = X.debt + (X.late % 3 == 0) - (X.pay > 2**25) + generator.normal(size=ROWS) / 2
    if blanks:
        X["debt"] = X.debt.mask(generator.random(ROWS) < 0.2 * (risk > 0))
        X["late"] = X.late.mask(generator.random(ROWS) < 0.15)
    return X, pd.qcut(risk, classes, labels=False).to_numpy()


def categories(classes=2):
    """With spellings that a table could take for a blank, or for one another."""
    generator = np.random.default_rng(1)
    X = numbers(blanks=True)[0][["debt"]]
    X["job"] = pd.Categorical(generator.choice(["NA", "?", "Co", "CO", " cook", None], ROWS))
    X["zone"] = pd.Categorical(generator.choice([20, 1, 7, 2], ROWS))
    risk = X.debt.fillna(1) + X.job.cat.codes % 3 - X.zone.isin([1, 20])
    return X, pd.qcut(risk, classes, labels=False).to_numpy()


def around(threshold):
    """The number, its float32 neighbours, the midpoints between them, and a float64 each way."""
    narrow = np.float32(threshold)
    steps = np.array([np.nextafter(narrow, -np.inf), narrow, np.nextafter(narrow, np.inf)], float)
    points = np.array([threshold, *steps, *(steps[1:] + steps[:-1]) / 2])
    return np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])


def edge_rows(X, thresholds, extra=()):
    """The rows, and copies with one cell at each `(column's place, threshold)` or in `extra`."""
    generator = np.random.default_rng(2)
    thresholds = sorted({(int(i), float(x)) for i, x in thresholds if abs(x) < 1e38})
    cells = [(i, x) for i, threshold in thresholds for x in around(threshold)]
    numeric = [i for i, dtype in enumerate(X.dtypes) if dtype.kind == "f"]
    cells += [(i, x) for i in numeric for x in extra] * 4
    rows = X.iloc[generator.integers(len(X), size=2 * len(cells))].reset_index(drop=True)
    places, values = np.array(cells * 2).T
    for place in numeric:
        name = X.columns[place]
        rows[name] = rows[name].mask(places == place, values)
    return pd.concat([X, rows], ignore_index=True)


def assert_same(model, rows, classes, probs, tolerance=1e-12):
    with warnings.catch_warnings(action="ignore", category=nesy.InputWarning):
        [answers], [found] = model.predict(rows).values(), model.predict_proba(rows).values()
    assert answers == list(classes)
    assert abs(found[:, :-1] - probs).max() <= tolerance


def assert_converts(estimator, rows, tolerance=1e-12, **options):
    model = nesy.convert(estimator, **options)
    assert_same(model, rows, estimator.predict(rows), estimator.predict_proba(rows), tolerance)
    return model
