"""The property files in verify/, each against the program, rulebook or model that it is for."""

import json
import re
import runpy
from pathlib import Path

import pytest

import nesy

ROOT = Path(__file__).parents[1]
PROGRAMS = sorted(ROOT.glob("rules/*"))
MODELS = {"loans", "learn_rules", "demo"}
"""The demo is slow to train, so its file is checked with it, in tests/cli/test_commands.py."""
ADDITION = (ROOT / "rules/addition.pl").read_text()
DIGITS = 15


def expected_verdicts(path):
    pairs = re.findall(r"% expect (\w+)\nproperty (\w+)", path.read_text())
    return {name: verdict for verdict, name in pairs}


@pytest.fixture
def checked(command):
    """Holds `nesy verify` to what a file in verify/ expects, and gives the verdicts by name."""

    def checked(subject, stem):
        claims = ROOT / f"verify/{stem}.props"
        status, output, errors = command("verify", subject, claims, "--json")
        assert status != 2, errors
        verdicts = {verdict["name"]: verdict for verdict in json.loads(output)}
        expected = expected_verdicts(claims)
        assert {name: verdict["verdict"] for name, verdict in verdicts.items()} == expected
        assert (status == 1) == ("refuted" in expected.values())
        assert (status == 0) == (set(expected.values()) == {"proved"})
        return verdicts

    return checked


def test_each_program_has_a_property_file_and_each_file_a_subject():
    subjects = [*(path.stem for path in PROGRAMS), *MODELS]
    files = [path.name for path in ROOT.glob("verify/*")]
    assert sorted(files) == sorted(f"{stem}.props" for stem in subjects)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_each_program_has_its_expected_verdicts(path, checked):
    assert checked(path, path.stem)


def test_the_loans_model_has_its_expected_verdicts(checked, command, tmp_path):
    model = tmp_path / "loans.nesy"
    assert command("fit", ROOT / "examples/loans.csv", "--target", "loan", "-o", model)[0] == 0
    row = checked(model, "loans")["needs_a_job_or_an_income"]["counterexample"]
    assert (row["job"], row["income"]) == ("none", None)


def test_the_learnt_driver_has_its_expected_verdicts():
    head = runpy.run_path(str(ROOT / "examples/learn_rules.py"))["driver"].head
    claims = ROOT / "verify/learn_rules.props"
    verdicts = nesy.verify(head, claims)
    assert {verdict.name: verdict.verdict for verdict in verdicts} == expected_verdicts(claims)
    assert verdicts[-1].counterexample["light"] == "amber"


def test_a_light_that_is_off_does_not_stop_the_car(checked):
    verdict = checked(ROOT / "rules/driving.pl", "driving")["only_on_green"]
    assert verdict["counterexample"]["light(camera)"] == "off"


def test_the_planted_defect_is_pinpointed(checked):
    name = "never_into_an_obstacle"
    broken = checked(ROOT / "rules/driving_defect.pl", "driving_defect")[name]
    sound = checked(ROOT / "rules/driving_left.pl", "driving_left")[name]
    assert (broken["formula"], sound["verdict"]) == (sound["formula"], "proved")
    scene = broken["counterexample"]
    assert (scene["light(camera)"], scene["obstacle_left(camera)"]) == ("arrow", True)
    assert broken["prediction"] == {"turn_left(camera)": True}


def commutes(text):
    a, b = (f"[{', '.join(f'{name}({i})' for i in range(DIGITS))}]" for name in "ab")
    goals = [f"add_digits({a}, {b}, 0, S)", f"add_digits({b}, {a}, 0, T)"]
    [verdict] = nesy.verify(nesy.Program(text).theory(goals), "property commutes: S = T.")
    return verdict


def number(world, pattern, digits):
    return sum(world[pattern.format(i)] * 10**i for i in range(digits))


def test_a_long_adder_is_commutative():
    verdict = commutes(ADDITION)
    assert verdict.proved
    assert verdict.formula == " and ".join(f"'S[{i}]' = 'T[{i}]'" for i in range(DIGITS + 1))


def test_an_adder_that_drops_one_carry_is_not():
    """It goes wrong only on 9 + 0 with a carry coming in, and not on 0 + 9."""
    dropped = "(X + Y + Carry * sign(9 - X + Y)) // 10"
    verdict = commutes(ADDITION.replace("(X + Y + Carry) // 10", dropped))
    assert verdict.verdict == "refuted"
    a, b = (number(verdict.counterexample, f"digit({name}({{}}))", DIGITS) for name in "ab")
    s, t = (number(verdict.prediction, f"{name}[{{}}]", DIGITS + 1) for name in "ST")
    assert s != t
    assert min(s, t) < a + b
    assert {("9", "0"), ("0", "9")} & set(zip(f"{a:0{DIGITS}}", f"{b:0{DIGITS}}", strict=True))
