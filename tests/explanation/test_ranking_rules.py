"""Explanations of rulebooks with rules that only rank, against enumeration."""

from itertools import product

import pandas as pd
import pytest

import nesy
from nesy.model.opening import as_model

RULEBOOKS = [
    "y = p if a > 1 and c > 0. y = p if a > 1. y = q if b > 0 and c > 1. y = q otherwise.",
    "y = p if a > 1 and b > 0. y = q if c > 1. y = p if a > 1. y = q otherwise.",
    "y = p if a > 0 and b > 1 and c > 0. y = p if a > 1 and b > 0. y = q if c > 1.",
]


@pytest.mark.parametrize("rules", RULEBOOKS)
def test_reasons_suffice_and_have_nothing_to_spare(rules):
    rows = pd.DataFrame(product([0, 1, 2, None], repeat=3), columns=[*"abc"])
    answers, cells = pd.Series(as_model(rules).predict(rows)["y"]).fillna(""), rows.fillna(-1)
    for place, found in enumerate(nesy.explain(rules, rows)):

        def force(names, place=place):
            alike = (cells[names] == cells.loc[place, names]).all(axis=1)
            return (answers[alike] == answers[place]).all()

        names = list(found.sufficient)
        assert force(names)
        assert not any(force([x for x in names if x != dropped]) for dropped in names)
