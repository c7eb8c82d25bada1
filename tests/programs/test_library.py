"""The programs in rules/, and the commands on them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import nesy
from benchmarks.generated_programs import closure

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("rules/*.pl")), ids=lambda path: path.stem)
def test_each_program_gives_its_expected_answers(path, command):
    text = path.read_text()
    expected = {atom: float(p) for atom, p in re.findall(r"% expect (.*) => (.*)", text)}
    widths = {
        name: values.count(",") + 1
        for name, values in re.findall(r"^nn\((\w+), \[\w+\](?:, \w+, \[(.*)\])?\)", text, re.M)
    }
    if widths:
        networks = {name: torch.nn.Linear(1, width, bias=False) for name, width in widths.items()}
        model = nesy.nn.ProgramModel(nesy.Program.from_file(path), networks=networks).double()
        shape = {"x": (1, 3, 1), "grid": (1, 4, 4, 1)}
        out = model({x: torch.zeros(shape.get(x, (1, 1))).double() for x in model.networks.inputs})
        found = {atom: out.probs(atom).item() for atom in expected}
    else:
        found = json.loads(command("query", path, "--json")[1])
    assert expected
    assert found == pytest.approx(expected, rel=1e-5)


def test_a_recursion_with_two_recursive_goals():
    # The value comes from listing all 2^15 graphs on six vertices.
    assert nesy.Program(closure(6)).query() == pytest.approx({"same(0,5)": 0.3721363806})


def test_a_proof_names_its_evidence_and_skips_impossible_choices():
    program = nesy.Program("0.5::a. 0.5::b. 0.0::z. c :- a ; z. d :- b. evidence(c). evidence(d).")
    [verdict] = nesy.verify(program, "property it: a.")
    assert (verdict.verdict, verdict.assumptions) == ("proved", ("c is true",))


def test_a_choice_is_not_taken_for_an_atom_that_has_other_causes():
    program = nesy.Program("0.5::a. 0.5::b. a :- b. c :- a.")
    verdicts = nesy.verify(program, "property one: b -> a. property two: a -> b.")
    assert [verdict.verdict for verdict in verdicts] == ["proved", "refuted"]
    assert verdicts[1].counterexample == {"a at line 1": True, "b": False}


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("not path(home, markt)", "never mentions markt. Did you mean 'market'"),
        ("not pth(home, market)", "Did you mean 'path/2'"),
        ("not path(home, X)", "has a variable"),
        ("not nothing", "There is no 'nothing'"),
    ],
)
def test_a_misspelt_atom_is_never_proved(claim, message):
    with pytest.raises(nesy.InputError, match=f"line 1, column 17.*{message}"):
        nesy.verify(
            nesy.Program.from_file(ROOT / "rules/paths.pl"), f"property p: not {claim[4:]}."
        )


def test_the_query_command(command, write):
    path = write("wet.pl", "0.3::rain. 0.4::hose. wet :- rain ; hose.\nquery(rain).")
    assert command("query", path) == (0, "rain  0.3\n", "")
    asked = command("query", path, "--query", "hose", "--evidence", "wet", "--json")[1]
    assert json.loads(asked) == pytest.approx({"hose": 0.4 / 0.58})
    world = json.loads(command("query", path, "--evidence", "wet", "--most-probable", "--json")[1])
    assert world["choices"] == {"rain": False, "hose": True}
    assert (world["queries"], world["probability"]) == ({"rain": False}, pytest.approx(0.28 / 0.58))
    assert command("query", path, "--evidence", "not wet", "--evidence", "rain")[0] == 2
    assert command("query", write("on.pl", "p(X) :- p(s(X)). query(p(0))."), "--steps", 99)[0] == 3


def test_a_query_loads_no_heavy_library():
    script = (
        "import sys, nesy; nesy.Program.from_file(sys.argv[1]).query(); "
        "sys.exit(bool({'torch', 'numba', 'z3', 'lark', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.call([sys.executable, "-c", script, ROOT / "rules/alarm.pl"]) == 0
