import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nesy
from nesy.circuit import queries
from tests.corpus import DOMAINS, VOCABULARY, WORLDS, chance, distributions, rulebooks

COLUMNS = [(name, v) for name, values in DOMAINS.items() for v in values if v is not False]
EVIDENCE = st.fixed_dictionaries({}, optional={n: st.sampled_from(DOMAINS[n]) for n in ("p", "n")})


@given(rulebooks(), distributions(), EVIDENCE)
def test_queries_agree_with_enumeration(book, row, evidence):
    circuit = nesy.Circuit.from_theory(book.theory)
    fixed = [
        float(evidence[n] == v) if n in evidence else p
        for (n, v), p in zip(COLUMNS, row, strict=True)
    ]
    for index, (output, event) in enumerate(
        zip(circuit.outputs, book.events(circuit), strict=True)
    ):
        agreeing = [world for world in event if evidence.items() <= world.items()]
        assert circuit.model_count(output, evidence=evidence) == len(agreeing)
        total = sum(chance(world, fixed) for world in agreeing)
        assert circuit.probability(row, evidence=evidence)[index] == pytest.approx(
            total, rel=1e-9, abs=0
        )
        if not total:
            with pytest.raises(nesy.InputError, match="Cannot condition"):
                circuit.marginals(row, output, evidence=evidence)
            continue
        shares = [(world, chance(world, fixed) / total) for world in agreeing]
        marginals = [sum(share for w, share in shares if w[name] == v) for name, v in COLUMNS]
        found = circuit.marginals(row, output, evidence=evidence).tolist()
        assert found == pytest.approx(marginals, rel=1e-9, abs=0)
        entropy = -sum(share * math.log(share) for _, share in shares if share)
        assert circuit.entropy(row, index, evidence=evidence) == pytest.approx(entropy, abs=1e-9)
        best = circuit.most_probable(row, output, evidence=evidence)
        assert best in agreeing
        assert chance(best, fixed) / total == pytest.approx(max(share for _, share in shares))


CIRCUIT = nesy.Circuit.from_theory(
    nesy.parse_theory("assume p -> colour = red or n > 2.", VOCABULARY)
)
ROW = [0.7, 0.1, 0.3, 0.6, 0.4, 0.1, 0.2, 0.0, 0.3, 0.4, 0.25, 0.25, 0.4, 0.1]


def test_samples_follow_the_conditional_distribution():
    count = 200_000
    draws = CIRCUIT.sample(ROW, count=count, seed=0, evidence={"x": 0.2})
    seen = Counter(zip(*(draws[name].tolist() for name in DOMAINS), strict=True))
    weights = {
        tuple(w.values()): chance(w, ROW)
        for w in WORLDS
        if w["x"] == 0.2 and w["n"] != 2 and (not w["p"] or w["colour"] == "red" or w["n"] > 2)
    }
    assert seen.keys() == weights.keys()
    for world, weight in weights.items():
        expected = count * weight / sum(weights.values())
        assert abs(seen[world] - expected) < 4.5 * math.sqrt(expected)
    again = [CIRCUIT.sample(ROW, count=50, seed=1)["n"].tolist() for _ in range(2)]
    assert again[0] == again[1]


@pytest.mark.parametrize("cells", [1, 2**23])
def test_batches_of_any_shape(monkeypatch, cells):
    monkeypatch.setattr(queries, "_MOST_CELLS", cells)
    rows = np.tile(ROW, (2, 3, 1))
    rows[..., 4] = [[1, 0, 0], [0, 1, 1]]
    rows[..., 0] = np.linspace(0, 1, 6).reshape(2, 3)
    for query in (CIRCUIT.probability, CIRCUIT.marginals, CIRCUIT.entropy):
        np.testing.assert_allclose(query(rows), [[query(row) for row in part] for part in rows])
        assert query(rows[:0]).shape[:2] == (0, 3)
    assert (CIRCUIT.most_probable(rows)["q"] == rows[..., 4]).all()
    assert (CIRCUIT.sample(rows, count=5)["q"] == rows[..., 4, None]).all()


def test_without_probabilities_all_worlds_are_equally_likely():
    assert CIRCUIT.probability()[0] == pytest.approx(CIRCUIT.model_count() / len(WORLDS))
    assert CIRCUIT.entropy() == pytest.approx(math.log(CIRCUIT.model_count()))


def test_far_below_the_smallest_float():
    names = [f"v{i}" for i in range(50)]
    theory = nesy.parse_theory(
        f"assume exactly(49, {', '.join(names)}).", dict.fromkeys(names, bool)
    )
    circuit, row = nesy.Circuit.from_theory(theory), [1e-30] * 50
    assert circuit.log_probability(row)[0] == pytest.approx(math.log(50) + 49 * math.log(1e-30))
    assert circuit.marginals(row) == pytest.approx(0.98)
    assert circuit.entropy(row) == pytest.approx(math.log(50))
    assert sum(circuit.most_probable(row).values()) == 49


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: CIRCUIT.probability(ROW[1:]), r"\[..., 14\], but got \[13\]"),
        (lambda: CIRCUIT.probability([2.5, *ROW[1:]]), "2.5 for 'p'.*logits"),
        (lambda: CIRCUIT.marginals([*ROW[:-1], 0.4]), "'x' sum to 1.3"),
        (lambda: CIRCUIT.entropy([math.nan] * 14), "NaN"),
        (lambda: CIRCUIT.entropy(["a"] * 14), "not an array of numbers"),
        (lambda: CIRCUIT.model_count(evidence={"color": "red"}), "Did you mean 'colour'"),
        (lambda: CIRCUIT.model_count(evidence={"n": 4}), "4 is not a value of 'n'"),
        (lambda: CIRCUIT.model_count("y = 1"), "Name one of"),
        (lambda: CIRCUIT.sample(count=0), "count"),
    ],
)
def test_bad_input(ask, message):
    with pytest.raises(nesy.InputError, match=message):
        ask()
