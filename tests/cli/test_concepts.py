import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nesy

SAVED = Path(__file__).parents[1] / "model/saved"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    u, v = rng.uniform(0.2, 1, (2, 300)) * rng.choice([-1, 1], (2, 300))
    columns = {"u": 50 + 9 * u, "v": np.where(v > 0, "up", "down"), "hot": (u > 0).astype(int)}
    sky = np.where(v > 0, "sun", "rain").astype(object)
    sky[::4] = None
    return pd.DataFrame(columns | {"sky": sky, "y": np.where((u > 0) & (v > 0), "swim", "stay")})


@pytest.fixture
def fit(frame, command, tmp_path):
    def fit(*options, table=frame, concepts="hot,sky"):
        table.to_csv(tmp_path / "t.csv", index=False)
        base = "--target", "y", "--concepts", concepts, "-o", tmp_path / "m.nesy", "--epochs", 60
        return command("fit", tmp_path / "t.csv", *base, *options)

    return fit


@pytest.fixture
def predict(command, tmp_path):
    def predict(table, *options):
        table.to_csv(tmp_path / "new.csv", index=False)
        status, output, errors = command(
            "predict", tmp_path / "m.nesy", tmp_path / "new.csv", *options
        )
        return errors if status else pd.read_csv(io.StringIO(output))

    return predict


@pytest.mark.parametrize(
    ("options", "relation", "verdict"),
    [
        ("", "exact", "proved"),
        ("--selector concepts --scheme sequential", "selected", "proved"),
        ("--selector input", "selected", "proved"),
        ("--selector concepts --exact", "exact", "proved"),
        ("--reasoner dcr --logic product", "local", "unknown"),
        ("--reasoner dcr --encoder cem", "local", "unknown"),
        ("--reasoner len", "approximate", "unknown"),
        ("--reasoner len --exact", "exact", "proved"),
        ("--reasoner linear --scheme independent", "exact", "proved"),
        ("--reasoner linear --encoder cem", "opaque", "unknown"),
        ("--reasoner senn", "opaque", "unknown"),
    ],
)
def test_every_pairing(options, relation, verdict, fit, predict, frame, command, write, tmp_path):
    status, output, _ = fit(*options.split(), "--json")
    report, model = json.loads(output), tmp_path / "m.nesy"
    assert (status, report["relation"], report["held_out"]["accuracy"]) == (0, relation, 1)
    assert report["concept_accuracy"] == {"hot": 1, "sky": 1}
    assert not list(tmp_path.glob("*.checkpoint"))
    assert json.loads(command("rules", model, "--json")[1]).items() <= report.items()
    rows = predict(frame[["v", "u"]], "--scores")
    assert (rows.prediction == frame.y).all()
    assert ((rows.score_swim > 0.5) == (frame.y == "swim")).all()
    claim = write("p.props", "property it: y = swim -> hot = 1 and sky = sun.")
    assert json.loads(command("verify", model, claim, "--json")[1])[0]["verdict"] == verdict
    loaded = nesy.load(model)
    assert loaded.predict(frame) == {"y": frame.y.tolist()}
    nesy.save(loaded, model)
    assert nesy.load(model).predict(frame) == {"y": frame.y.tolist()}


def test_concept_columns_count_only_on_request(fit, predict):
    fit()
    table = pd.DataFrame({"u": 58, "v": "up", "hot": ["", "0", ""], "sky": ["", "", "rain"]})
    assert predict(table).prediction.tolist() == ["swim"] * 3
    rows = predict(table, "--intervene", "--rule", "--concepts")
    assert rows.prediction.tolist() == ["swim", "stay", "stay"]
    assert rows.rule[0] == "y = swim if hot and sky = sun."
    assert rows.concept_sky.tolist() == ["sun", "sun", "rain"]
    assert predict(table, "--do", "sky=rain").prediction.tolist() == ["stay"] * 3
    assert "Did you mean 'rain'" in predict(table, "--do", "sky=rainy")
    assert "Did you mean 'sky'" in predict(table, "--do", "skye=rain")
    typed = pd.DataFrame({"hot": [1, 0], "sky": "sun"})
    assert predict(typed, "--intervene").prediction.tolist() == ["swim", "stay"]
    assert "It also lacks 'v'" in predict(typed[["hot"]], "--intervene")
    assert "has none of hot, sky" in predict(table[["u", "v"]], "--intervene")


def test_a_number_is_a_concept_of_intervals(fit, predict, frame, command, write, tmp_path):
    table = frame.assign(hot=(frame.u - 30).round(2))
    assert "cut at 20." in fit(table=table)[2]
    assert predict(table[:1].assign(u=58, sky="sun", hot=20), "--intervene").prediction[0] == "stay"
    loaded = nesy.load(tmp_path / "m.nesy")
    assert loaded.predict(table[:2], intervene={"hot": [20, 20.1], "sky": "sun"})["y"] == [
        "stay",
        "swim",
    ]
    for claim, status in (("hot > 20", 0), ("hot <= 20", 1), ("hot > 19", 2)):
        claims = write("p.props", f"property it: y = swim -> {claim}.")
        assert command("verify", tmp_path / "m.nesy", claims)[0] == status


@pytest.mark.parametrize("learn", ["--learn", "--no-learn"])
def test_written_rules(learn, fit, write):
    text = "y = swim if at_least(2, hot, sky = sun).\ny = stay otherwise."
    assert fit("--rules", write("r.rules", text), learn)[1].startswith(text)


@pytest.mark.parametrize("options", ["--encoder cem", "--scheme independent"])
def test_written_rules_bear_wrong_labels(options, fit, frame, write):
    rules = write("r.rules", "y = swim if hot and sky = sun. y = stay otherwise.")
    noisy = frame.assign(y=frame.y.mask(frame.index < 9, "swim"))
    assert fit("--rules", rules, "--no-learn", *options.split(), table=noisy)[0] == 0


def test_a_validation_table(fit, write):
    other = write("v.csv", "u,v,y\n58,up,swim\n58,down,stay\n42,up,stay\n42,up,sail\n")
    assert json.loads(fit("--validation", other, "--json")[1])["held_out"]["accuracy"] == 0.75


def test_the_ceiling_is_reported(fit, frame):
    report = json.loads(fit("--ignore", "sky", "--json", concepts="hot")[1])
    best = frame.groupby("hot").y.value_counts().groupby("hot").max().sum() / len(frame)
    assert report["ceiling"] == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize(
    ("options", "concepts", "message"),
    [
        ("", "hot,skye", "Did you mean 'sky'"),
        ("", "hot,y", "cannot also be a concept"),
        ("", "hot,sky,u,v", "no column in"),
        ("--reasoner lens", "hot", "Did you mean 'len'"),
        ("--reasoner len --selector input", "hot", "--selector goes with --reasoner cmr"),
        ("--reasoner dcr", "", "Name the concepts with --concepts"),
    ],
)
def test_bad_requests(options, concepts, message, fit):
    status, _, errors = fit(*options.split(), concepts=concepts)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("format-1-concepts-*.nesy")), ids=lambda p: p.stem
)
def test_saved_models_of_the_first_format_open(path):
    rows = {"u": [58, 58, 42], "v": ["up", "down", "up"]}
    assert nesy.load(path).predict(rows) == {"y": ["swim", "stay", "stay"]}
