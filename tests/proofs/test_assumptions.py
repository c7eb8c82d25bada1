"""A verdict holds on its face: of every input that meets just the assumptions that it lists."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nesy
from nesy.language.printing import formula_text
from tests.corpus import DOMAINS, OUTPUTS, WORLDS, formulas, rulebooks


@settings(max_examples=40)
@given(rulebooks(), formulas(leaves=2), formulas(OUTPUTS, 2), st.sampled_from(list(DOMAINS)))
def test_the_listed_assumptions_are_enough_for_the_real_model(book, own, claim, column):
    book = replace(book, assumed=[own])
    text = f"property one: true and ({claim.text}). property two: independent(y, {column})."
    one, two = nesy.verify(book.theory, text)
    for verdict in (one, two):
        assert set(verdict.assumptions) <= set(map(formula_text, book.theory.assumptions))
    if one.proved and not one.assumptions:
        assert all(claim.meaning({"y": book.decide(world)}) for world in WORLDS)
    if two.proved and not two.assumptions:
        for world, value in itertools.product(WORLDS, DOMAINS[column]):
            assert book.decide(world) == book.decide(world | {column: value})


@pytest.mark.parametrize(
    ("claim", "verdict", "needed"),
    [
        ("decided(y)", "proved", ("x > 0",)),
        ("z > 1 -> y = a", "proved", ("x > 0",)),
        ("independent(y, x)", "proved", ("x > 0",)),
        ("monotone(y = a, z)", "proved", ()),
        ("z > 1 -> y != b", "proved", ()),
        ("x < 0 -> y != b or z > 1 or not z > 1", "vacuous", ("x > 0",)),
    ],
)
def test_a_model_abstains_outside_its_own_assumptions(claim, verdict, needed):
    rules = nesy.parse_theory("assume x > 0. y = a if z > 1. y = b otherwise.")
    [found] = nesy.verify(rules, f"property it: {claim}.")
    assert (found.verdict, found.assumptions) == (verdict, needed)


def test_a_proof_lists_the_columns_that_must_not_be_blank():
    model = nesy.load("tests/model/saved/format-1-table.nesy")
    claim = "property it: late_payments <= 2 or loan = refused."
    with pytest.warns(nesy.InputWarning, match="'late_payments' is blank in row 1"):
        said = model.predict({"job": ["employed"], "income": [9000], "late_payments": [None]})
    assert said == {"loan": [None]}
    [found], [strict] = nesy.verify(model, claim), nesy.verify(model, claim, strict=True)
    assert (found.proved, found.strictly) == (True, False)
    assert set(found.assumptions) == {"decided(job)", "decided(late_payments)"}
    assert (strict.verdict, strict.prediction) == ("refuted", {"loan": None})
    [safe] = nesy.verify(model, "property it: late_payments > 2 -> loan != granted.")
    assert (safe.proved, safe.strictly, safe.assumptions) == (True, True, ())


def test_a_counterexample_prints_only_columns_that_something_reads():
    model = nesy.load("tests/model/saved/format-1-table.nesy")
    [found] = nesy.verify(model, "property it: loan = refused.")
    assert ("age" in found.counterexample, "age" in str(found)) == (True, False)
    assert "age" in str(nesy.verify(model, "property it: age > 9 -> loan = refused.")[0])


def test_a_premise_that_only_training_lacked_says_so():
    model = nesy.load("tests/model/saved/format-1-table.nesy")
    claim = "property it: missing(late_payments) -> loan = refused."
    [found], [strict] = nesy.verify(model, claim), nesy.verify(model, claim, strict=True)
    assert (found.verdict, strict.verdict) == ("vacuous", "refuted")
    assert "no answer on such a blank" in str(found)


def test_a_proof_lists_the_evidence_without_which_the_program_would_break_it():
    program = nesy.Program("0.5::a. 0.5::b. c :- a, b. evidence(a, false). query(c).")
    needs, free = nesy.verify(program, "property needs: not c. property free: not (c and not b).")
    assert (needs.proved, needs.assumptions) == (True, ("a is false",))
    assert (free.proved, free.assumptions) == (True, ())


@pytest.mark.parametrize("assumed", ["y != low", "probability(y = low) < 0.3"])
@pytest.mark.parametrize("claim", ["x > 1", "independent(x > 1, x)"])
def test_what_is_assumed_of_an_answer_rests_on_the_models_own_assumptions(assumed, claim):
    # A blank gets no answer, so it meets what is assumed, and breaks the claim.
    rules = "y = low scores 0. y = high scores -3 + 6 * (x > 1). assume decided(x)."
    [found] = nesy.verify(rules, f"assume {assumed}. property p: {claim}.")
    assert (found.proved, found.assumptions) == (True, ("decided(x)", assumed))
    assert found.strictly is False


def test_a_vacuous_claim_of_an_unread_column_names_the_assumptions_at_fault():
    rules = "y = low scores 0. y = high scores -1 + 2 * (z > 1)."
    claim = "assume y = high. assume z < 0. property p: monotone(probability(y = high), x)."
    [found] = nesy.verify(rules, claim)
    assert (found.verdict, found.assumptions) == ("vacuous", ("y = high", "z < 0"))
