"""A scorecard and a converted forest, in files that every later release must open.

Never write them again.
"""

import math
from dataclasses import replace
from pathlib import Path

import pytest

import nesy
from nesy.records.ranges import Range

SAVED = Path(__file__).parent / "saved"


def test_a_scorecard():
    """Its logit is half the points, less 2. It refuses from 2 points, or by a written rule."""
    model = nesy.load(SAVED / "format-2-scorecard.nesy")
    rows = {
        "income": [5000, 5000, 900, None],
        "job": ["employed", "employed", "none", "none"],
        "late_payments": [1, 3, 0, 0],
    }
    assert model.predict(rows) == {"loan": ["granted", "refused", "refused", "refused"]}
    risks = [1 / (1 + math.exp(2 - points / 2)) for points in (1, 6, 6, 0)]
    assert model.predict_proba(rows)["loan"][:, 1] == pytest.approx(risks)
    assert model.fitted.cutoff == ("refused", 0.2, "0.2")
    assert model.fitted.ranges == {"income": (540, 9060, 0), "late_payments": (0, 7, 0)}
    why = nesy.explain(model, {"income": 900.25, "job": "none", "late_payments": 0}, fixed="job")
    assert why.contrastive == {"income": 2901}


def test_a_converted_forest():
    """It has three stumps, which split at 0.2, 0.25 and 0.3."""
    model, rows = nesy.load(SAVED / "format-2-converted.nesy"), {"x": [0, 0.22, 0.27, 1]}
    assert model.predict(rows) == {"y": ["a", "a", "b", "b"]}
    assert model.predict_proba(rows)["y"][:, 1].tolist() == [0, 1 / 3, 2 / 3, 1]


@pytest.mark.parametrize("bad", [Range(2, 1, 0), Range(0, 1, -1), Range(0, 1, 10**9)])
def test_a_range_must_hold_numbers(bad, tmp_path):
    model = nesy.load(SAVED / "format-2-scorecard.nesy")
    model = replace(model, fitted=replace(model.fitted, ranges={"income": bad}))
    with pytest.raises(nesy.InputError, match="range of 'income'"):
        nesy.save(model, tmp_path / "m.nesy")
