import numpy as np
import pandas as pd
import pytest

import nesy

X = pd.DataFrame(np.random.default_rng(0).integers(10, size=(500, 3)), columns=["a", "b", "c"])


def test_a_box_that_is_a_rule_is_recovered(tmp_path):
    rules = nesy.distil(lambda rows: (rows.a > 4) & (rows.b < 3), X, name="hit")
    assert rules.agreement_ == 1
    nesy.save(rules, tmp_path / "m.nesy")
    assert "give its answer on 100.0% of held-out rows" in str(nesy.load(tmp_path / "m.nesy"))
    assert nesy.explain(rules).classes[1].necessary == ("a > 4", "b <= 2")


def test_agreement_is_on_rows_that_were_not_learnt_from():
    noise = np.random.default_rng(1).integers(2, size=len(X))
    assert nesy.distil(lambda _: noise, X.to_numpy()).agreement_ < 0.62


@pytest.mark.parametrize(
    ("predict", "message"),
    [(lambda rows: rows.a / 7, "not scores"), (lambda rows: rows, "shape"), (X, "a function")],
)
def test_what_is_no_classifier_is_refused(predict, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.distil(predict, X)
