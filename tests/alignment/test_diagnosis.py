import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nesy

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "rules/addition.pl"
PAIRS = pd.read_csv(ROOT / "examples/even_odd.csv")
TRUTH = PAIRS.sample(300, replace=True, random_state=0, ignore_index=True)
NOISE = np.random.default_rng(0).random(TRUTH.shape)


def diagnose(read, family="shared", truth=TRUTH, support=None, **limits):
    prior = nesy.AlignmentPrior(family=family, **limits)
    program = nesy.Program.from_file(PROGRAM)
    return nesy.diagnose(program, truth, read=read, prior=prior, support=support)


def noisy(read, share=0.05):
    return read.where(share < NOISE, (read + 3) % 10)


SWAPPED = TRUTH.set_axis(TRUTH.columns[::-1], axis=1)
MERGED = TRUTH.replace({0: 1, 2: 3, 4: 5, 6: 5, 8: 7})


@pytest.mark.parametrize(
    ("read", "family", "verdict"),
    [
        (noisy(TRUTH), "shared", "intended"),
        (noisy(TRUTH), "permuted", "intended"),
        (noisy(TRUTH), "joint", "intended"),
        (noisy((TRUTH + 5) % 10), "shared", "shortcut"),
        (noisy(MERGED), "per_concept", "shortcut"),
        (noisy((TRUTH + 1) % 10), "shared", "not label-preserving"),
        (noisy(TRUTH, 0.5), "shared", "outside the family"),
        (SWAPPED, "per_concept", "outside the family"),
        (SWAPPED, "permuted", "shortcut"),
        (SWAPPED, "joint", "shortcut"),
        (TRUTH.assign(**{"digit(b)": 9 - TRUTH["digit(b)"]}), "shared", "outside the family"),
    ],
)
def test_verdicts(read, family, verdict):
    found = diagnose(read, family)
    assert found.verdict == verdict
    assert found.accuracy == pytest.approx((read[TRUTH.columns] == TRUTH).to_numpy().mean())
    assert json.loads(json.dumps(found.to_json()))["verdict"] in str(found)


def test_confusion_collapse_and_limits_of_the_prior():
    found = diagnose(MERGED)
    assert found.readings["digit(a)"] == {0: 1, 2: 3, 4: 5, 6: 5, 8: 7}
    assert found.collapse == {"digit(a)": 0.5, "digit(b)": 0.5}
    assert found.confusion["digit(a)"].counts[6, 5] == (TRUTH["digit(a)"] == 6).sum()
    assert diagnose(MERGED, injective=True).verdict == "outside the family"
    wider = diagnose(MERGED, support=[{"digit(a)": 0, "digit(b)": 1}])
    assert (wider.verdict, wider.mislabelled) == (
        "not label-preserving",
        {"digit(a)": 0, "digit(b)": 1},
    )


def test_a_good_encoder_is_rarely_blamed_on_a_few_rows():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(30):
        truth = PAIRS.sample(60, replace=True, random_state=rng)
        read = truth.where(rng.random(truth.shape) > 0.05, rng.integers(10, size=truth.shape))
        verdicts.append(diagnose(read, truth=truth).verdict)
    assert verdicts.count("intended") >= 29


def test_values_without_data_are_unknown():
    truth = {"digit(a)": [0, 2, None], "digit(b)": [6, None, None]}
    found = diagnose({"digit(a)": [0, 2, 5], "digit(b)": [6, 1, 1]}, truth=truth)
    assert (found.verdict, found.unknown["digit(a)"]) == ("intended", (1, 3, 4, 5, 7, 8, 9))
    with pytest.raises(nesy.InputError, match="3 annotated rows, but 300 were read"):
        diagnose(TRUTH, truth=truth)
    with pytest.raises(nesy.InputError, match="needs what the encoder reads"):
        diagnose(None)


def test_a_network_is_run_and_reported_on(tmp_path):
    reader = torch.nn.Linear(10, 10, bias=False)
    reader.weight.data = 9 * torch.eye(10).roll(5, 0)
    program = nesy.Program.from_file(PROGRAM)
    model = nesy.nn.ProgramModel(program, "add(a, b, Sum)", networks={"reader": reader})
    inputs = {x: torch.eye(10)[TRUTH[f"digit({x})"].tolist()] for x in "ab"}
    assert nesy.diagnose(model, TRUTH, inputs).readings["digit(b)"][4] == 9
    report = nesy.write_report(model, inputs, tmp_path / "a.html", concepts=TRUTH)
    figures = report.figures["shortcuts"]
    assert [found["maps"] for found in figures["families"].values()] == [
        "36",
        "1296",
        "248155780267521",
    ]
    assert figures["diagnosis"]["verdict"] == "shortcut"
    assert "4 as 9" in report.path.read_text()


def test_the_command(command, write):
    truth, read = (
        write(n, x.to_csv(index=False)) for n, x in [("a.csv", TRUTH), ("b.csv", MERGED)]
    )
    status, output, _ = command("shortcuts", PROGRAM, "--diagnose", truth, "--read", read)
    assert (status, output.split()[0]) == (1, "shortcut")
    assert command("shortcuts", PROGRAM, "--diagnose", truth, "--read", truth)[0] == 0


def either(truth, read, family, names="ab", support=None):
    rules = f"y = true if {' or '.join(names)}. y = false otherwise."
    theory = nesy.parse_theory(rules, dict.fromkeys(names, bool))
    true, read = (pd.DataFrame(np.array(x, bool), columns=list(names)) for x in (truth, read))
    prior = nesy.AlignmentPrior(family=family)
    return nesy.diagnose(theory, true, read=read, prior=prior, support=support).verdict


def test_one_concept_of_a_shared_network_is_not_hidden_by_the_others():
    truth = np.random.default_rng(0).integers(2, size=(500, 8))
    assert either(truth, truth ^ (np.arange(8) == 0), "shared", "abcdefgh") == "outside the family"


def test_a_trade_is_found_among_rare_values_and_few_rows():
    for truth in ([(0, 0)] * 90 + [(0, 1), (1, 0)] * 5, [(0, 0), (0, 1), (1, 0), (1, 1)]):
        assert either(truth, np.fliplr(truth), "permuted") == "shortcut"
        assert either(truth, np.fliplr(truth), "per_concept") == "outside the family"


def test_too_few_rows_give_no_verdict():
    assert either([(0, 0), (0, 1)], [(0, 0), (1, 1)], "per_concept") == "unknown"
    assert either([(0, 0)] * 5 + [(1, 0)], [(0, 0)] * 6, "per_concept") == "unknown"


def test_a_reading_that_depends_on_another_concept():
    truth = pd.DataFrame(
        np.random.default_rng(0).integers(10, size=(3000, 2)), columns=PAIRS.columns
    )
    is_next = truth["digit(a)"] + 1 == truth["digit(b)"]
    read = truth.copy()
    read[is_next] = truth[is_next].to_numpy()[:, ::-1]
    assert diagnose(read, truth=truth).verdict == "outside the family"


def test_a_joint_map_is_held_to_the_support_alone():
    truth, read, support = [(0, 1), (0, 0)] * 3, [(1, 0), (1, 1)] * 3, [{"a": False, "b": True}]
    assert either(truth, read, "joint") == "not label-preserving"
    assert either(truth, read, "joint", support=support) == "shortcut"


def test_tensors_hold_positions_as_for_training():
    theory = nesy.parse_theory("y = true if n > 1. y = false otherwise.", {"n": [1, 2, 3]})
    with pytest.raises(nesy.InputError, match="values or their positions"):
        nesy.diagnose(theory, {"N": torch.tensor([1, 2, -1])}, read={"n": [2, 3, 1]})
    found = nesy.diagnose(
        theory, {"n": nesy.nn.Positions(torch.tensor([1, 2, -1]))}, read={"n": [2, 3, 1]}
    )
    assert (found.verdict, found.accuracy) == ("intended", 1)
