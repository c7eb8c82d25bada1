"""An output replaces an earlier output of its own kind, and no other file."""

import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch

import nesy

THEORY = nesy.parse_theory("y = 1 if a. y = 0 otherwise.", {"a": bool})
CLAIM = "property p: a -> y = 1."
USERS_FILES = {
    "table": b"job\nnurse\n",
    "page": b'<!DOCTYPE html>\n<html lang="en">\n<head>\n<title>Model report: mine</title>\n',
    "properties": CLAIM.encode(),
    "script": b"; p: mine\n(check-sat)\n",
    "weights": safetensors.numpy.save({"w": np.ones(2)}, {"format": "pt"}),
    "bare weights": safetensors.numpy.save({"w": np.ones(2)}),
    "zeros": bytes(20),
    "line break": b"\n",
}


def train(path):
    encoder = nesy.nn.CBM(THEORY.vocabulary, torch.nn.Identity(), features=1)
    model = nesy.nn.ConceptModel(encoder, nesy.nn.RuleLayer(THEORY))
    x = torch.tensor([[-1.0], [1.0]])
    nesy.fit(model, x, {"y": [0, 1]}, validation=False, epochs=1, checkpoint=path)


WRITERS = {
    "model": lambda path: nesy.save(THEORY, path),
    "circuit": lambda path: nesy.Circuit.from_theory(THEORY).save(path),
    "report": lambda path: nesy.write_report(THEORY, None, path),
    "checkpoint": train,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_function_replaces_only_its_own_kind(write, kind):
    files = dict(USERS_FILES)
    for other, writer in WRITERS.items():
        writer(path := write(other, ""))
        files[other] = path.read_bytes()
    own = write("own", files.pop(kind))
    assert own.stat().st_size
    torch.manual_seed(0)
    WRITERS[kind](own)
    WRITERS[kind](os.devnull)
    for name, content in files.items():
        with pytest.raises(nesy.InputError, match=f"would overwrite.*not a nesy {kind} file"):
            WRITERS[kind](path := write("target", content))
        assert path.read_bytes() == content, name


def test_a_model_with_damaged_arrays_or_behind_a_link_is_saved_again(write, tmp_path):
    nesy.save(THEORY, path := tmp_path / "m.nesy")
    whole = path.read_bytes()
    (link := tmp_path / "link").symlink_to(write("m.nesy", whole + b"junk"))
    nesy.save(THEORY, link)
    assert path.read_bytes() == whole


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ("fit none.csv --target y -o kept", "kept"),
        ("compile none.cnf -o kept", "kept"),
        ("report none.rules -o kept", "kept"),
        ("verify m.rules none.props --smt2 .", "1-p.smt2"),
        ("demo", "model.nesy"),
        ("demo", "report.html"),
    ],
)
def test_a_command_refuses_before_it_reads_its_input(
    command, write, tmp_path, monkeypatch, arguments, target
):
    monkeypatch.chdir(tmp_path)
    write("m.rules", "y = 1 if a.")
    path = write(target, "mine")
    status, output, errors = command(*arguments.split())
    assert (status, output, path.read_text()) == (2, "", "mine")
    assert f"would overwrite {target}" in errors


@pytest.mark.parametrize("name", ["model.nesy", "report.html"])
def test_the_demo_keeps_a_users_own_model_and_report(command, tmp_path, name):
    path, theory = tmp_path / name, nesy.parse_theory("y = 1 if a > 1. y = 0 otherwise.")
    if name == "model.nesy":
        nesy.save(theory, path)
    else:
        nesy.write_report(theory, {"a": [1, 2]}, path)
    before = path.read_bytes()
    status, _, errors = command("demo", "-o", tmp_path)
    assert (status, path.read_bytes()) == (2, before)
    assert f"would overwrite {path}, which it did not write" in errors


def test_obligations_are_written_again(command, write, tmp_path):
    model, notes = write("m.rules", "y = 1 if a."), write("notes.smt2", "mine")
    for claim in ("a -> y = 1", "y = 1 -> a"):
        claims = write("p.props", f"property p: {claim}.")
        assert command("verify", model, claims, "--smt2", tmp_path)[0] == 0
        assert claim in (tmp_path / "1-p.smt2").read_text()
    assert notes.read_text() == "mine"


def test_standard_output_is_written_to_whatever_it_holds(write):
    log = write("log", "before\n")
    line = [sys.executable, "-m", "nesy", "report", write("m.rules", "y = 1 if a."), "-o"]
    with log.open("a") as stream:
        subprocess.run([*line, "/dev/stdout"], stdout=stream, check=True)
    assert log.read_text().startswith("before\n<!DOCTYPE html>")
    assert subprocess.check_output([*line, "/dev/stdout"]).startswith(b"<!DOCTYPE html>")
