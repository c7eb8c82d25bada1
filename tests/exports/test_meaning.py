"""Each executable export, when run, decides as the model does."""

import random
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nesy
from nesy.logic.formula import Connective, Literal
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept
from tests.corpus import DOMAINS, OUTPUTS, VOCABULARY, WORLDS, rulebooks
from tests.exports.engines import DATABASES, ENGINES, by_nesy_query, by_problog, by_sqlite

RULES = Path(__file__).parents[2] / "rules"
OPEN = nesy.Vocabulary(
    Concept(c.name, () if c.is_numeric else c.values, open=True) for c in VOCABULARY
)
HOSTILE = [
    *["it's", 'say "hi"', "two words", "line\nbreak", "select", "and", "not", "number", "query"],
    *["true", "100%", "*/", "--", "a|b", "a_b", "a\\b", "end\\", "größe", "身長", "`", "Upper"],
    *["-", "'", "1st", "part_1", "part-3", "missing", "abs", "{0}", "); DROP", "\\u{41}", "table"],
]
each_engine = pytest.mark.parametrize("run", ENGINES, ids=lambda run: run.__name__)


def rows_of(domains, count, seed=0):
    rng = random.Random(seed)
    return [{name: rng.choice(values) for name, values in domains.items()} for _ in range(count)]


def agree(run, model, rows):
    expected = [model.decide(row) for row in rows]
    assert run(model, rows) == expected
    return expected


@each_engine
@settings(max_examples=20)
@given(book=rulebooks(), is_open=st.booleans(), seed=st.integers(0, 99))
def test_random_rulebooks(run, book, is_open, seed):
    more = {"colour": ["unseen"], "n": [-7, 2.5], "x": [0.000001]}
    domains = {n: [*xs, None, *more.get(n, [])] if is_open else xs for n, xs in DOMAINS.items()}
    theory = nesy.parse_theory(book.text, OPEN if is_open else VOCABULARY, outputs=OUTPUTS)
    rows = rows_of(domains, 3 if run is by_problog else 8, seed)
    assert run(theory, rows) == [{"y": book.decide(row)} for row in rows]


@each_engine
def test_sums_of_open_columns_are_exact(run):
    text = """y = over if a + b > 0.3. y = same if a + b = 0.3. y = odd if a - b = 0.0000005.
    y = near if a + b >= 0.2999985. y = other if not a - a < 1e300."""
    cells = [(0.1, 0.2), (0.1, 0.200001), (0.1, 0.199999), (0.1, 0.199998), (None, 1), (0, 0)]
    rows = [{"a": a, "b": b} for a, b in [*cells, (999999999.3, -999999999)]]
    found = [answer["y"] for answer in agree(run, nesy.parse_theory(text), rows)]
    assert found == ["same", "over", "near", None, "other", None, "same"]


@each_engine
def test_a_cell_that_cannot_be_summed_exactly_gets_no_wrong_answer(run):
    theory = nesy.parse_theory("y = over if a + b > 0.3. y = under otherwise.")
    rows = [{"a": 0.1, "b": 0.2000001}, {"a": 1e20, "b": 0}]
    answer = None if run in (*DATABASES, by_problog, by_nesy_query) else "over"
    assert run(theory, rows) == [{"y": answer}] * 2


@each_engine
def test_a_lending_policy(run):
    domains = {"age": [17, 30, 30, 40, None], "employment": ["salaried", "retired", "new", None]}
    domains |= {"income": [1000.1, 1700.1, 3000], "debt": [200.1, 200.11, 0, None]}
    domains |= {"homeowner": [True, None], "guarantor": [True, False], "defaulted": [False, None]}
    answers = agree(run, nesy.load(RULES / "loan.rules"), rows_of(domains, 14))
    assert {answer["decision"] for answer in answers} == {"approve", "refer", "refuse", None}


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(0, 9, 300), "job": rng.choice(["a b", "c", "d"], 300)})
    table.loc[:40, "age"] = np.nan
    labels = np.where(table["age"] > 4.4, ">50K", np.where(table["job"] == "a b", "some", "none"))
    return nesy.RuleClassifier(random_state=0).fit(table, labels)


@each_engine
@pytest.mark.filterwarnings("ignore::nesy.InputWarning")
def test_a_fitted_model(run, fitted):
    rows = [{"age": a, "job": j} for a, j in product([1, 4.4, 8.5, None], ["a b", "new", "C"])]
    predicted = fitted.predict(pd.DataFrame(rows)).tolist()
    assert [answer for found in run(fitted, rows) for answer in found.values()] == predicted
    assert len(set(predicted)) == 3
    # Training had no blank there.
    assert [list(x.values()) for x in run(fitted, [{"age": 1, "job": " "}])] == [[None]]


@each_engine
def test_scores_with_ties_intervals_and_several_outputs(run):
    age = Concept.of_intervals("age", [30, 40.5])
    vocabulary = nesy.Vocabulary([age, *nesy.Vocabulary({"p": bool, "q": bool})])
    text = """y = a scores 0.3 * p. y = b scores -0.1 + 0.2 * q + 0.2 * (age = 'over 40.5').
    y = c scores 0.1 - 0.000001 * p. z = true if p xor q. z = false if age != 'up to 30'."""
    rows = [
        dict(zip(vocabulary.names, x, strict=True))
        for x in product(*(c.values for c in vocabulary))
    ]
    answers = agree(run, nesy.parse_theory(text, vocabulary), rows)
    assert {answer["y"] for answer in answers} == {"a", "b", "c"}


@each_engine
def test_a_linear_head(run):
    agree(run, nesy.nn.Linear(VOCABULARY, OUTPUTS), WORLDS[::60])


@each_engine
@pytest.mark.parametrize("name", ["alarm.pl", "paths.pl"])
def test_a_program(run, name):
    program = nesy.Program.from_file(RULES / name)
    agree(run, program, rows_of({c.name: c.values for c in program.theory().vocabulary}, 6))


@each_engine
def test_a_selection_is_an_input(run):
    theory = nesy.parse_theory("y = 0 if p. y = 1 if q.", VOCABULARY, outputs=OUTPUTS)
    rows = [WORLDS[-1] | {"q": q, "rule selected for y": i} for q in (True, False) for i in (0, 1)]
    answers = agree(run, replace(theory, relation="selected"), rows)
    assert [answer["y"] for answer in answers] == [0, 1, 0, None]


@each_engine
def test_hostile_names(run):
    columns = nesy.Vocabulary(Concept(name, (name,), open=True) for name in HOSTILE)
    output = "it's \\ the | end */"
    rules = tuple(Rule(output, name, Literal(name, "=", name)) for name in HOSTILE)
    theory = Theory(columns, nesy.Vocabulary({output: HOSTILE}), rules)
    rows = [{name: name, HOSTILE[0]: HOSTILE[i]} for i, name in enumerate(HOSTILE)]
    if run is by_problog:  # It is slow, so one row has each cell, and the last rule needs them all.
        every = Rule(output, "'", Connective("and", tuple(rule.body for rule in rules)))
        theory, rows = replace(theory, rules=(every, *rules)), [*rows[::8], {x: x for x in HOSTILE}]
    assert None not in [answer[output] for answer in agree(run, theory, rows)]


def doubling(levels):
    """Each level uses the last twice."""
    body = Literal("p", "=", True)
    for level in range(levels):
        left = Connective("and", (body, Literal("n", "!=", level % 3)))
        right = Connective("and", (Connective("not", (body,)), Literal("q", "=", True)))
        body = Connective("or", (left, right))
    return Theory(VOCABULARY, nesy.Vocabulary(OUTPUTS), (Rule("y", 1, body),))


@each_engine
def test_a_shared_graph_is_named_or_refused(run):
    agree(run, doubling(4), WORLDS[::70])
    if run in DATABASES:
        with pytest.raises(nesy.LimitError, match="10,000,000 characters"):
            run(doubling(60), WORLDS[:1])
    else:
        agree(run, doubling(60), WORLDS[::110])


def test_sqlite_reads_long_chains_and_awkward_decimals():
    rng = random.Random(0)
    numbers = [rng.uniform(0, 1000) for _ in range(20_000)]
    theory = nesy.parse_theory(f"y = in_ if x in {{{', '.join(map(repr, numbers))}}}.")
    assert by_sqlite(theory, [{"x": x} for x in numbers]) == [{"y": "in_"}] * len(numbers)
    wide = nesy.parse_theory(f"y = 1 if {' or '.join(f'x = {i}' for i in range(1500))}.")
    agree(by_sqlite, wide, [{"x": 1499}, {"x": 1500}])
