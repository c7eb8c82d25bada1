"""The statements that say what scores mean, and the table of points."""

import math

import pytest

import nesy
from nesy.model.opening import as_model

CARD = """\
loan = granted scores 7.
loan = refused scores 0
    +  5.0 * (late > 2)
    - 12.5 * (income > 2000 and job = employed)
    +  3.0 * (missing(income)).
logit(loan = refused) = 0.31 * score - 2.9."""
ROWS = {"late": [3, 1], "income": [None, 3000], "job": ["none", "employed"]}


def test_a_scorecard_prints_as_it_is_written_and_saves_whole(tmp_path):
    model = as_model(CARD)
    assert str(model).endswith(CARD)
    nesy.save(model, tmp_path / "card.nesy")
    assert nesy.load(tmp_path / "card.nesy").theory() == nesy.parse_theory(str(model))


def test_the_points_give_the_probability_and_a_cut_off_does_not_move_it():
    expected = [1 / (1 + math.exp(2.9 - 0.31 * points)) for points in (8, -12.5)]
    for cutoff, answer in (("7", "refused"), ("8", "granted")):
        model = as_model(CARD.replace("scores 7", f"scores {cutoff}"))
        assert model.predict_proba(ROWS)["loan"][:, 1] == pytest.approx(expected)
        assert model.predict(ROWS)["loan"] == [answer, "granted"]


def test_the_printout_says_when_the_cut_off_is_not_at_even_odds():
    assert "would give loan = refused stands for 36%" in str(as_model(CARD))
    assert "least score" not in str(as_model(CARD.replace("scores 7", "scores 9.2")))


def test_scores_with_no_link_are_logits():
    model = as_model("y = a scores 1. y = b scores 2 * x. y = c scores 0.")
    powers = [math.e, math.e**2, 1, 0]
    assert model.predict_proba({"x": [True]})["y"][0] * sum(powers) == pytest.approx(powers)


def test_float_scores_round_as_their_type_does_and_read_back():
    rules = "y = a scores 0.3. y = b scores 0.1 + 0.2 * x."
    answers = [as_model(f"{rules} {how}").decide({"x": True})["y"] for how in ("", "float64(y).")]
    assert answers == ["a", "b"]
    model = as_model(f"{rules} float32(y, 3, softmax).")
    assert nesy.parse_theory(str(model)) == model.theory()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("logit(y = b) = 2 * points.", "Say what a score means"),
        ("logit(y = c) = score.", "not a value"),
        ("logit(y = b) = 0 * score.", "slope is above 0"),
        ("logit(y = b) = score. logit(y = b) = score.", "said twice"),
        ("logit(y = b) = score. logit(y = a) = 2 * score.", "one slope"),
        ("probability(y = b) = score.", "each take such a line"),
        ("float32(y, 0).", "whole number"),
        ("z = 1 if probability(y = a) > 0.5.", "Only a property"),
        ("z = 1 if x. logit(z = 1) = score.", "needs one score"),
    ],
)
def test_a_statement_that_makes_no_sense_is_refused(more, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.parse_theory(f"y = a scores 0. y = b scores 1 * x. {more}")


def test_scores_that_are_no_probabilities_are_refused():
    links = "probability(y = a) = score. probability(y = b) = score."
    with pytest.raises(nesy.InputError, match="do not add up to 1"):
        as_model(f"y = a scores 0.5. y = b scores 1 * x. {links}").predict_proba({"x": [True]})
