import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import nesy

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")

REQUIRED = "property p: v = down -> y = stay."
WRITTEN = "y = swim if hot and sunny."
CONCEPTS = {"concepts": ["hot", "sunny"], "ignore": "g", "epochs": 2}


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    # Any rules that fit easy data pass these tests, so the search is brief.
    monkeypatch.setattr("nesy.training.decision_lists.relaxation._STEPS", 3)
    monkeypatch.setattr("nesy.training.decision_lists.search._MOST_MOVES", 500)
    monkeypatch.chdir(tmp_path)
    u, v = np.random.default_rng(0).integers(-9, 9, (2, 60))
    frame = pd.DataFrame({"u": u, "v": np.where(v > 0, "up", "down"), "g": np.arange(60) // 3})
    frame = frame.assign(hot=1 * (u > 0), sunny=1 * (v > 0))
    frame["y"] = np.where((u > 0) & (v > 0), "swim", "stay")
    frame.to_csv("t.csv", index=False)
    frame[:20].to_csv("v.csv", index=False)
    Path("p.props").write_text(REQUIRED)
    Path("r.rules").write_text(WRITTEN)
    return frame


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (
            "--max-rules 1 --class-weight swim=3 --groups g --seed 2",
            {"max_rules": 1, "class_weight": {"swim": 3}, "groups": "g", "seed": 2},
        ),
        (
            "--require p.props --ignore g,hot --validation v.csv",
            {"require": REQUIRED, "ignore": ["g", "hot"], "validation": Path("v.csv")},
        ),
        (
            "--concepts hot,sunny --ignore g --epochs 2 --rules r.rules --validation v.csv",
            CONCEPTS | {"rules": "r.rules", "validation": "v.csv"},
        ),
    ],
    ids=["rulebook", "requirement", "concepts"],
)
def test_it_gives_the_commands_file_and_figures(flags, keywords, command, frame):
    arguments = "fit", "t.csv", "--target", "y", "-o", "command.nesy", "--json", *flags.split()
    printed = json.loads(command(*arguments)[1])
    model = nesy.fit_table("t.csv", target="y", output="python.nesy", **keywords)
    assert Path("python.nesy").read_bytes() == Path("command.nesy").read_bytes()
    assert json.loads(json.dumps(model.training.to_json())).items() <= printed.items()
    assert "majority baseline (stay)" in str(model.training)
    assert [x.proved for x in model.training.verdicts] == [True] * ("require" in keywords)
    assert model.predict(frame) == nesy.load("command.nesy").predict("t.csv")


def test_a_frame_and_a_mapping_give_the_files_model(frame):
    options = {"target": "y", "ignore": "g", "validation": frame[:20]}
    for place, table in enumerate(["t.csv", frame, frame.to_dict("list")]):
        model = nesy.fit_table(table, output=f"{place}.nesy", **options)
        assert Path(f"{place}.nesy").read_bytes() == Path("0.nesy").read_bytes()
        assert "On 20 held-out rows (the validation table):" in str(model.training)


def test_labels_come_back_as_they_were_given(frame):
    for labels in (frame.y == "swim", frame.hot * 7, frame.hot.astype(str)):
        table = frame[["hot", "sunny"]].assign(y=labels)
        model = nesy.fit_table(table, target="y", class_weight={labels[0]: 2})
        found = model.predict(table)["y"]
        assert (found, type(found[0])) == (labels.tolist(), type(labels.tolist()[0]))
        assert model.training.held_out.accuracy == 1


@pytest.mark.parametrize("keywords", [{}, CONCEPTS], ids=["rulebook", "concepts"])
def test_it_leaves_no_trace_unasked(keywords, capsys):
    files, stream = set(Path().iterdir()), torch.get_rng_state()
    nesy.fit_table("t.csv", target="y", progress=False, **keywords)
    assert capsys.readouterr() == ("", "")
    assert set(Path().iterdir()) - {Path("cache")} == files
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "z"}, "If the file has no header, use names="),
        ({"target": ["y"]}, "target= takes a column's name, not list"),
        ({"learn": False}, "learn=False needs rules to keep. Give them as rules="),
        ({"learn": "no"}, "learn= takes True or False"),
        ({"rules": ["y = stay otherwise."]}, "rules= takes text or a path"),
        ({"require": "absent.props"}, "absent.props"),
        ({"validation": True}, "validation= takes a path, a DataFrame"),
        ({"max_rules": -1}, "max_rules= must be a whole number from 0 up"),
        ({"decimal": ";"}, "decimal= is . or ,"),
        ({"date_order": "ymd"}, "date_order= is 'dmy' or 'mdy'"),
        ({"class_weight": {"sail": 2}}, "class_weight= names 'sail'"),
        ({"class_weight": "even"}, "class_weight= takes 'balanced' or"),
        ({"output": "m.rules"}, "read back as text"),
        ({"epochs": 3}, "epochs= is for a model .* Name the concepts with concepts="),
        ({"text": "v"}, "describe the concepts with phrases="),
        (CONCEPTS | {"logic": "product"}, "logic= goes with reasoner='dcr', not cmr"),
        (CONCEPTS | {"encoder": "labo"}, "encoder='labo' takes its concepts from phrases="),
        (CONCEPTS | {"scheme": "jointly"}, "Did you mean 'joint'"),
    ],
)
def test_messages_name_keywords(keywords, message):
    with pytest.raises(nesy.InputError, match=message) as raised:
        nesy.fit_table("t.csv", **{"target": "y"} | keywords)
    assert "--" not in str(raised.value)


def test_the_classifier_reads_cells_as_it_is_told():
    X = pd.DataFrame({"pay": ["1,250", "2,500"] * 6, "day": ["01/02/2024", "02/01/2024"] * 6})
    for column, options in (("pay", {"decimal": ","}), ("day", {"date_order": "dmy"})):
        with pytest.raises(nesy.InputError, match=f"{next(iter(options))}="):
            nesy.RuleClassifier().fit(X[[column]], [0, 1] * 6)
        classifier = nesy.RuleClassifier(**options).fit(X[[column]], [0, 1] * 6)
        assert classifier.predict(X[:2]).tolist() == [0, 1]


def test_both_ways_to_fit_find_the_same_fractions_continuous(frame):
    X, grades, prices = frame[["hot"]], frame.hot + 0.5, frame.g + 0.5
    assert nesy.RuleClassifier().fit(X, grades).predict(X).tolist() == grades.tolist()
    assert nesy.fit_table(X.assign(y=grades), target="y").predict(X)["y"] == grades.tolist()
    with pytest.raises(nesy.InputError, match="looks continuous"):
        nesy.RuleClassifier().fit(X, prices)
    with pytest.raises(nesy.InputError, match="looks continuous.* categorical='y'"):
        nesy.fit_table(X.assign(y=prices), target="y")


def test_a_concept_model_is_ranked_on_its_held_out_rows(frame):
    model = nesy.fit_table("t.csv", target="y", validation="v.csv", progress=False, **CONCEPTS)
    swims, probs = frame["y"][:20] == "swim", model.predict_proba("v.csv")["y"][:, 1]
    assert model.training.held_out.auc == pytest.approx(roc_auc_score(swims, probs))
