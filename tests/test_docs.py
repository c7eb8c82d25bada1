"""The examples, and the Python and shell in the manual, run as they are printed."""

import doctest
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from nesy.cli.commands import app
from nesy.data.embedding import backbones

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# MNIST is slow and optional, so tests/training/test_mitigation.py runs this one on small digits.
EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/even_odd.py"})
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda x: x.relative_to(ROOT).as_posix())


@pytest.fixture
def _in_a_copy(tmp_path, monkeypatch):
    for folder in ("rules", "verify", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


def fetch_backbone(monkeypatch):
    """The hub's health is not the project's. Once the files are here, it is not asked again."""
    import huggingface_hub as hub

    try:
        hub.snapshot_download(backbones.FOR_TEXT, allow_patterns=list(backbones._FILES))
    except Exception as error:  # The hub's errors share no root with those of its HTTP library.
        pytest.skip(f"Hugging Face does not serve {backbones.FOR_TEXT} now: {error}")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)


def run_python(block, names):
    test = doctest.DocTestParser().get_doctest(block, names, "the page", None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert runner.run(test, clear_globs=False).failed == 0
    names.update(test.globs)


def run_shell(block, command):
    """A command may be refused only where the page shows the refusal."""
    status = None
    for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        if line == "echo $?":
            assert shown == f"{status}\n"
            continue
        program, *words = shlex.split(line)
        assert program == "nesy"
        destination = words[-1] if words[-2:-1] == [">"] else None
        status, output, errors = command(*(words[:-2] if destination else words))
        assert status != 2 or "nesy: " in shown, errors
        if destination:
            Path(destination).write_text(output, encoding="utf-8")
        printed = errors if destination else output + errors
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@pytest.mark.usefixtures("_in_a_copy")
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.usefixtures("_in_a_copy")
@each_page
def test_page_runs(page, command, monkeypatch):
    """From top to bottom. A block with a title is a file that the reader is told to save."""
    if page.name == "text.md":
        fetch_backbone(monkeypatch)
    names = {"__name__": "__main__"}
    for language, title, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(block, encoding="utf-8")
        elif language == "pycon":
            run_python(block, names)
        elif language == "console":
            run_shell(block, command)
        else:
            assert language != "python", "Write it as pycon, so that it runs."


@each_page
def test_page_names_what_exists(page):
    """This covers the commands that need outside data or a GPU, and so cannot run here."""
    text = page.read_text(encoding="utf-8")
    for name, rest in re.findall(r"(?:^|`|-m )nesy ([a-z]+)\b((?:\\\n|[^`\n#])*)", text, re.M):
        if flags := set(re.findall(r"(?<!\S)--[a-z][a-z0-9-]*", rest)):
            known = app.commands[name].params
            assert flags <= {x for p in known for x in (*p.opts, *p.secondary_opts)}, name
    for module in re.findall(r"python -m benchmarks\.(\w+)", text):
        assert (ROOT / "benchmarks" / f"{module}.py").exists()
    for path in re.findall(
        r"`((?:nesy|tests|examples|rules|verify|benchmarks)/[a-z0-9_./-]*)`", text
    ):
        assert (ROOT / path).exists()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", text)):
        assert (page.parent / link).exists()
