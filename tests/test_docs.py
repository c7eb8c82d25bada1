"""The examples, and the Python and shell in the manual, run as they are printed."""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# MNIST is slow and optional, so tests/training/test_mitigation.py runs this one on small digits.
EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/even_odd.py"})


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    for folder in ("rules", "verify", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, command):
    test = doctest.DocTestParser().get_doctest(
        "\n".join(blocks(page, "pycon")), {}, page.name, None, 0
    )
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0
    for block in blocks(page, "console"):
        for line, shown in re.findall(r"^\$ nesy (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            _, output, errors = command(*shlex.split(line))
            assert doctest.OutputChecker().check_output(shown, output + errors, doctest.ELLIPSIS)
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / link).exists()
