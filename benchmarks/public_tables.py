"""The public tables, read from a folder that has a subfolder for each."""

import pandas as pd
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

ADULT = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_years",
    "marital_status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital_gain",
    "capital_loss",
    "hours_per_week",
    "country",
    "income",
]


def _headless(path, target):
    frame = pd.read_csv(path, header=None).add_prefix("c")
    return frame.drop(columns=frame.columns[target]), frame.iloc[:, target]


def _compas(folder):
    frame = pd.read_csv(folder / "compas/compas-two-years-reduced.csv")
    frame = frame[frame.days_b_screening_arrest.abs() <= 30]
    left_out = ["race", "days_b_screening_arrest", "is_recid", "decile_score", "score_text"]
    return frame.drop(columns=[*left_out, "two_year_recid"]), frame.two_year_recid


def adult(folder):
    frame = pd.read_csv(folder / "adult/adult-train.csv", names=ADULT, skipinitialspace=True)
    return frame.drop(columns="income"), frame.income


def _car(folder):
    frame = pd.read_csv(folder / "car/car.data", dtype=str)
    return frame.drop(columns="class"), frame["class"]


def _headed(name, target):
    def read(folder):
        frame = pd.read_csv(folder / name / f"{name}.csv", na_values=[" "])
        return frame.drop(columns=target), frame[target]

    return read


def _shipped(load):
    return lambda folder: load(return_X_y=True, as_frame=True)


_READERS = {
    "mushroom": lambda folder: _headless(folder / "mushroom/agaricus-lepiota.data", 0),
    "tictactoe": lambda folder: _headless(folder / "tictactoe/tic-tac-toe.data", -1),
    "monks-1": None,
    "monks-3": None,
    "car": _car,
    "german": lambda folder: _headless(folder / "german/german.csv", -1),
    "compas": _compas,
    "adult": adult,
    "monks-2": None,
    "breast cancer": _shipped(datasets.load_breast_cancer),
    "wine": _shipped(datasets.load_wine),
    "digits": _shipped(datasets.load_digits),
}
NAMES = list(_READERS)
_READERS |= {
    "taiwan": _headed("taiwan", "default"),
    "hmeq": _headed("hmeq", "BAD"),
    "telco": _headed("telco", "Churn"),
    "spambase": _headed("spambase", "Spam"),
}
RISK_TABLES = ["taiwan", "hmeq", "telco", "spambase", "german", "compas", "adult"]
"""Those of two classes on which risk scores are compared."""


def read(folder, name):
    """The whole table, as (X, y)."""
    return _READERS[name](folder)


def quarters(X, y, seed, count=1):
    """`count` training and test pairs of (X, y), each with a stratified quarter held out."""
    parts = StratifiedShuffleSplit(count, test_size=0.25, random_state=seed).split(X, y)
    return [[(X.iloc[rows], y.iloc[rows]) for rows in part] for part in parts]


def splits(folder, name, seed):
    """Training and test pairs of (X, y): five stratified folds, or MONK's own two files."""
    if _READERS[name] is None:
        return [[_headless(folder / f"monks/{name}.{part}", 0) for part in ("train", "test")]]
    X, y = _READERS[name](folder)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y)
    return [[(X.iloc[rows], y.iloc[rows]) for rows in fold] for fold in folds]
