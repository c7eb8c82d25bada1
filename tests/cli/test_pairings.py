"""Each command on each kind of model does what the table in docs/commands.md says."""

import json
import re
from pathlib import Path

import pytest

from nesy.cli.commands import app
from tests.cli import kinds

PAGE = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
HEADER, _, *ROWS = (
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in PAGE[PAGE.index("| kind |") :].partition("\n\n")[0].splitlines()
)
TABLE = {row[0]: dict(zip(HEADER[2:], row[2:], strict=True)) for row in ROWS}
TABLE["a table"] = dict.fromkeys(HEADER[2:], "")
FOUND = {"shortcuts": (0, 1), "audit": (3,)}
"""Statuses other than 0 for a result. The table has too few rows for an audit's verdict."""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return kinds.kinds_in(tmp_path_factory.mktemp("kinds"))


@pytest.mark.parametrize("name", TABLE)
def test_each_command(name, files, command, tmp_path, monkeypatch):
    monkeypatch.setattr(kinds.Embedder, "embed", kinds.embed)
    kind, is_model = files[name], name not in ("circuit", "a table")
    expected = dict.fromkeys(["info", "rules"], "yes" * is_model) | TABLE[name]
    results = {}
    for called, arguments in kinds.calls_for(name, kind, tmp_path).items():
        status, text, errors = command(called, kind.path, *arguments)
        again, data, _ = command(called, kind.path, *arguments, "--json")
        assert status == again, called
        if not expected[called]:
            assert (status, text, data) == (2, "", ""), called
            assert re.fullmatch(r"nesy: (\S+\s+){7,}", errors), called
            assert "damaged" not in errors, called
            continue
        allowed = (3,) if expected[called] in ("refutes", "unknown") else FOUND.get(called, (0,))
        assert status in allowed, (called, errors)
        assert text.strip(), called
        results[called] = json.loads(data)
    assert results.keys() == {called for called, cell in expected.items() if cell}
    if is_model:
        assert {"info", *results["info"]["commands"]} == results.keys()


def test_the_page_has_every_command_and_kind(files):
    assert set(re.findall(r"^\| `(\w+)", PAGE, re.MULTILINE)) == app.commands.keys()
    assert files.keys() == TABLE.keys()


@pytest.mark.parametrize("name", app.commands)
def test_each_command_takes_json_and_has_a_whole_line_of_help(name, command):
    assert "--json" in command(name, "--help")[1]
    [line] = re.findall(rf"^  {name} .*", command("--help")[1], re.MULTILINE)
    assert not line.endswith("...")
