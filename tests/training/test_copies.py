"""Held-out figures are not of rows whose copies were learnt from."""

import numpy as np
import pandas as pd
import pytest

import nesy

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")


def test_repeated_noise_is_measured_as_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((150, 6)), columns=[*"abcdef"])
    table["y"] = rng.random(150) < 0.4
    found = nesy.fit_table(pd.concat([table] * 6), target="y", reasoner="linear").training
    assert found.held_out.to_json()["auc"] < 0.7
    assert "750 repeated rows" in found.notes[0]


def test_rows_of_common_values_are_split_one_by_one():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(5, size=(1000, 3)), columns=[*"abc"])
    found = nesy.fit_table(table.assign(y=table.a > 2), target="y").training
    assert (found.held_out.rows, list(found.notes)) == (200, [])


def test_an_encoder_is_not_measured_on_copies():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(103), "c": rng.random(103) < 0.5})
    table = pd.concat([table.assign(y=table.c)] * 7)
    found = nesy.fit_table(table, target="y", concepts=["c"], epochs=1, progress=False).training
    assert found.held_out.rows == 7 * 21
