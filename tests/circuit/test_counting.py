"""Projected and weighted counts of DIMACS files, against enumeration."""

import itertools
import json
import math
import pickle
import random
from fractions import Fraction
from pathlib import Path

import pytest

import nesy
from nesy.circuit.circuit_file import CIRCUIT_FILE
from nesy.circuit.dimacs import read_cnf
from nesy.compilers import portfolio
from nesy.compilers.definability import defined_by
from tests.corpus import dimacs

EITHER = "p cnf 2 1\n{}\n1 2 0\n"
WEIGHTS = "c p weight 1 0.3 0\nc p weight -1 0.7 0\nc p weight 2 0.6 0\nc p weight -2 0.4 0"
SPELLINGS = {"0.25": (1, 4), "1/3": (1, 3), "2e-3": (1, 500), "0": (0, 1), "1": (1, 1)}
SPELLINGS |= {"-.5": (-1, 2), "1.5E+1": (15, 1), "-7/2": (-7, 2)}


def random_clauses(rng, count):
    """Some variables are gates of earlier ones, as in most files that have a projection."""

    def literals(size, top):
        return [rng.randint(1, top) * rng.choice([1, -1]) for _ in range(size)]

    clauses = [literals(rng.choice([1, 2, 3, 3, 4]), count) for _ in range(rng.randint(0, count))]
    for gate in range(3, count + 1):
        a, b = literals(2, gate - 1)
        conjunction = [[-gate, a], [-gate, b], [gate, -a, -b]]
        parity = [[-gate, a, b], [-gate, -a, -b], [gate, -a, b], [gate, a, -b]]
        clauses += rng.choice([[], conjunction, conjunction[1:], parity, parity[1:]])
    return clauses


def models_of(count, clauses, parities=()):
    for world in itertools.product(*[(-v, v) for v in range(1, count + 1)]):
        if all(any(x in world for x in clause) for clause in clauses) and all(
            sum(x in world for x in parity) % 2 for parity in parities
        ):
            yield world


@pytest.mark.parametrize("seed", range(100))
def test_a_random_file_in_every_way(write, seed):
    rng = random.Random(seed)
    count = rng.randint(1, 9)
    clauses, everything = random_clauses(rng, count), range(1, count + 1)
    parities = []
    if seed % 4 == 0:
        parities = [[rng.choice(everything) * rng.choice([1, -1]) for _ in range(3)]]
    shown = [v for v in everything if rng.random() < (0.9 if v < 3 else 0.4) or seed % 5 == 0]
    lines = [" ".join(map(str, ["c p show", *part, 0])) for part in (shown[1::2], shown[::2])]
    lines.append("c t pwmc")
    weights = {}
    for v in shown:
        given = rng.choice([(), (v,), (-v,), (v, -v), (v, -v)])
        for literal in given:
            text = rng.choice(list(SPELLINGS)[: 5 if len(given) == 1 else None])
            weights[literal] = Fraction(*SPELLINGS[text])
            weights.setdefault(-literal, 1 - weights[literal])
            lines.append(f"c p weight {literal} {text} 0")
    lines += [" ".join(map(str, [*clause, 0])) for clause in clauses]
    lines += ["x" + " ".join(map(str, [*parity, 0])) for parity in parities]
    rng.shuffle(lines)
    header = f"p cnf {count} {len(clauses) + len(parities)}"
    path = write("f.cnf", "\n".join([header, *lines, ""]))

    seen = {tuple(world[v - 1] for v in shown) for world in models_of(count, clauses, parities)}
    masses = {world: math.prod(weights.get(x, 1) for x in world) for world in seen}
    probs = {v: rng.random() for v in shown}
    chance = sum(math.prod(probs[x] if x > 0 else 1 - probs[-x] for x in world) for world in seen)
    first = nesy.Circuit.from_cnf(path)
    assert first.vocabulary.columns == tuple(f"x{v}" for v in shown)
    for strategy in portfolio._strategies(read_cnf(path).problem, measure=False):
        circuit = nesy.Circuit(
            first.vocabulary, first.outputs, *strategy.compile(lambda *_: None), first.weights
        )
        assert (circuit.model_count(), circuit.weighted_count()) == (
            len(seen),
            sum(masses.values()),
        )
        assert circuit.probability(list(probs.values()))[0] == pytest.approx(chance)
    for v in shown[:1]:
        expected = sum(mass for world, mass in masses.items() if v in world)
        assert first.weighted_count(evidence={f"x{v}": True}) == expected


def test_the_gates_of_a_logic_circuit_are_determined_by_its_inputs():
    # 2 = 0 and 1, 3 = 2 xor 1, and 3 only implies 4.
    clauses = [[4, 1], [4, 3], [5, 0, 2], [6, 5, 3], [6, 4, 2], [7, 4, 3], [7, 5, 2], [6, 9]]
    assert defined_by(clauses, [0, 1], lambda _: None) == [0, 1, 2, 3]
    assert defined_by(clauses, [0], lambda _: None) == [0]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (EITHER.format("c t pmc\nc p show 1 0"), "2"),
        ("c ind 1 0\n" + EITHER.format(""), "2"),
        (EITHER.format("c ind 1 0\nc ind 2 0"), "3"),
        (EITHER.format("c p show 0"), "1"),
        ("p cnf 1 2\nc p show 0\n1 0\n-1 0\n", "0"),
        ("p pcnf 2 1 1\nvp 2 0\n1 2 0\n", "2"),
        (EITHER.format("c t mc\nc p show 1 2 0"), "3"),
        (EITHER.format("c t wmc"), "3"),
        (EITHER.format(WEIGHTS), "0.72"),
        (EITHER.format("c t wmc\nc p weight 1 0.3 0\nc p weight -2 2/5 0"), "0.72"),
        (EITHER.format("c p weight 1 1/3 0"), "4/3"),
        (EITHER.format("c p weight 1 -2 0\nc p weight -1 0 0"), "-4"),
        (EITHER.format("c t pwmc\nc p show 1 0\nc p weight 1 2 0\nc p weight -1 .5 0"), "2.5"),
        (EITHER.format("c weights 0.3 0.7 0.6 0.4"), "0.72"),
        (EITHER.format("w 1 0.3\nw\t2\t0.6"), "0.72"),
        (EITHER.format("w 1 0.3\nw 2 -1"), "1.3"),
        (EITHER.format("w 1 2 0\nw -1 3 0\nw 2 1 0\nw -2 1 0"), "7"),
        ("p cnf 3 2\nx1 2 3 0\nx -1 2 0 c so 3 holds\n", "2"),
        ("p cnf 2 1\nx 1 1 0\n", "0"),
        (EITHER.format("c ind is short\nc weights vary\nc t is time\nc w is width\nc max 3"), "3"),
        (EITHER.format("c p cnf 9 9\nc MUST MULTIPLY BY 1 0"), "3"),
    ],
)
def test_the_command_answers_what_the_file_asks(command, write, tmp_path, text, answer):
    saved = tmp_path / "f.circuit"
    status, output, errors = command("compile", write("f.cnf", text), "-o", saved)
    assert (status, output.split()[-1], errors) == (0, answer, "")
    assert command("compile", saved)[1] == output
    figures = json.loads(command("compile", saved, "--json")[1])
    assert figures["models"] == {"formula": float(Fraction(answer))}
    assert str(figures.get("exact", figures["models"])["formula"]) == answer


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("c t mc\nc ind 1 0", "line 2: 'c t mc' counts over all.*'c t pmc'"),
        ("c t pmc\nc p show 1 0\nc p weight 1 0.3 0", "line 2: .*'c t pwmc'"),
        ("c t pmc", "no 'c p show' line"),
        ("c t mc\nc t wmc", "line 3: .*contradicts line 2"),
        ("c t amc-complex", "cannot answer 'c t amc-complex'"),
        ("c p show 1 0\nc ind 2 0", "different variables"),
        ("c p show 3 0", "line 2: variable 3 is past"),
        ("c p show -1 0", "from 1 up"),
        ("c ind 1", "and then 0"),
        ("c p weight -3 0.5 0", "variable 3 is past"),
        ("c p weight 0 0.5 0", "'0' is not one"),
        ("c p weight 1 2 0", "literal -1 needs a weight"),
        ("c p weight -1 -0.5 0", "literal 1 needs a weight"),
        ("c p weight 1 0.5 0\nc p weight 1 0.6 0", "line 3: .*another weight on line 2"),
        ("c p weight 1 0.5 0.5 0", "one real weight"),
        *[(f"c p weight 1 {x} 0", "not a weight") for x in ("nan", "1/0", "0,5", "1e-99999")],
        ("c ind 1 0\nc p weight 2 0.5 0", "projected away by 'c ind'"),
        ("c weights 0.3 0.7", "takes 4"),
        ("w 1 0.3", "no 'w' line weighs variable 2.*Cachet"),
        ("c max 1 0", "Max#SAT"),
        ("c MUST MULTIPLY BY 2**3", "MUST MULTIPLY"),
        ("e 1 0", "quantifier"),
        ("a 1 0", "quantifier"),
        ("x 1 2", "XOR clause"),
    ],
)
def test_an_unclear_question_is_refused_by_name(write, lines, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.Circuit.from_cnf(write("f.cnf", EITHER.format(lines)))


def test_maxsat_and_a_weight_cut_short_are_refused(command, write):
    assert "MaxSAT" in command("compile", write("f.wcnf", "p wcnf 1 1 9\n3 1 0\n"))[2]
    assert "cut short" in command("compile", write("f.cnf", "p cnf 1 0\nw 1 0.2"))[2]


def test_the_weights_of_hidden_variables_do_not_count(write):
    with pytest.warns(nesy.InputWarning, match="variable 2 has a weight"):
        circuit = nesy.Circuit.from_cnf(write("f.cnf", EITHER.format(f"c p show 1 0\n{WEIGHTS}")))
    assert circuit.weighted_count() == 1


@pytest.mark.parametrize("sign", ["-", "+"])
def test_no_count_underflows_or_overflows(command, write, tmp_path, sign):
    text = f"p cnf 1 1\nc p weight 1 3e{sign}9999 0\nc p weight -1 1 0\n1 0\n"
    path, saved = write("f.cnf", text), tmp_path / "f.circuit"
    nesy.Circuit.from_cnf(path).save(saved)
    expected = 3 * Fraction(10) ** int(f"{sign}9999")
    assert nesy.Circuit.load(saved).weighted_count() == expected
    logarithm = math.log(3) - 9999 * math.log(10) if sign == "-" else 0
    assert nesy.Circuit.load(saved).log_probability()[0] == pytest.approx(logarithm)
    figures = json.loads(command("compile", path, "--json")[1])
    assert [Fraction(figures[key]["formula"]) for key in ("models", "exact")] == [expected] * 2


def test_queries_go_by_the_weights_unless_given_probabilities(write):
    circuit = nesy.Circuit.from_cnf(write("f.cnf", EITHER.format(WEIGHTS)))
    circuit = pickle.loads(pickle.dumps(circuit))
    assert circuit.model_count() == 3
    assert circuit.probability(evidence={"x1": False})[0] == pytest.approx(0.6)
    assert circuit.probability()[0] == pytest.approx(0.72)
    assert circuit.probability([0.5, 0.5])[0] == pytest.approx(0.75)
    assert circuit.marginals().tolist() == pytest.approx([0.3 / 0.72, 0.6 / 0.72])
    assert circuit.most_probable() == {"x1": False, "x2": True}
    assert circuit.digest != nesy.Circuit.from_cnf(write("f.cnf", EITHER.format(""))).digest
    signed = nesy.Circuit.from_cnf(write("f.cnf", EITHER.format("c weights -1 2 1 1")))
    with pytest.raises(nesy.InputError, match="'x1' give no probabilities"):
        signed.sample()


def test_a_projection_is_compiled_in_a_child_and_cached_apart(write):
    text = dimacs(600, [[i, i + 300] for i in range(1, 301)])
    shown = f"c p show {' '.join(map(str, range(1, 311)))} 0\n"
    for _ in range(2):
        assert nesy.Circuit.from_cnf(write("f.cnf", text)).model_count() == 3**300
        assert nesy.Circuit.from_cnf(write("f.cnf", text + shown)).model_count() == 3**10 * 2**290


def test_format_2_opens():
    """It holds `x1 or x3`, shown of three variables, where x1 weighs 1/3 and x3 weighs 0.6."""
    circuit = nesy.Circuit.load(Path(__file__).parent / "format-2.circuit")
    assert (circuit.vocabulary.columns, circuit.weighted_count()) == (
        ("x1", "x3"),
        Fraction(11, 15),
    )


@pytest.mark.parametrize("weights", [["1/1"], ["1/0"] * 4, [1] * 4, ["1"] * 4, "1/11"])
def test_damaged_weights_are_refused(tmp_path, weights):
    with CIRCUIT_FILE.read(Path(__file__).parent / "format-2.circuit") as (description, arrays):
        CIRCUIT_FILE.write(tmp_path / "f.circuit", description | {"weights": weights}, arrays)
    with pytest.raises(nesy.InputError, match="damaged"):
        nesy.Circuit.load(tmp_path / "f.circuit")
