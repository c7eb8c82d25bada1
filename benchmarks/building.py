"""The time to build a `ProgramModel` for the field's standard programs, beside ProbLog.

    python -m benchmarks.building [NAME:SIZE ..] [--deepproblog FOLDER] [--peer 20]

FOLDER is `src/deepproblog/examples` in DeepProbLog's repository. Without it, its programs are left
out. Each case has a fresh process and an empty cache of circuits. A step is a forward and backward
pass on 32 rows, and the first one also lays the circuit out. ProbLog gets the same program with
even odds, and has `--peer` seconds to answer the query for just one label.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import nesy
from benchmarks.capped import peak_megabytes
from benchmarks.programs import problog_seconds
from benchmarks.timing import header, machine, row, seconds_for

NATURAL = Path(__file__).parent / "natural"
OWN = """sum:100 sumr:100 suml:100 suml:256 product:10 clevr:10 sequence:100 pathfinder:5""".split()  # noqa: SIM905
THEIRS = ["multi_addition:4", "hwf:7", "sort:8"]
ROWS = 32


class Reader(torch.nn.Module):
    """Takes logits from its inputs' sum, so that the time is the program's alone."""

    def __init__(self, width):
        super().__init__()
        self.width = width

    def forward(self, *inputs):
        return sum(inputs)[:, : self.width]


def case(name, size, folder=Path()):
    """The program's text, and its query. Where that has a variable, it is `Y`."""
    x, y = (f"[{','.join(f'{tensor}({i})' for i in range(size))}]" for tensor in "xy")
    path, more, query = {
        "product": (NATURAL / "product.pl", "", f"prod({x},Y)"),
        "clevr": (NATURAL / "clevr.pl", f"slots({size}).", "more"),
        "sequence": (NATURAL / "sequence.pl", f"len({size}).", "valid"),
        "pathfinder": (NATURAL / "pathfinder.pl", f"size({size}).", "connected"),
        "multi_addition": (folder / "MNIST/models/addition.pl", "", f"multi_addition({x},{y},Y)"),
        "hwf": (folder / "HWF/model.pl", "", f"expression({x},Y)"),
        "sort": (folder / "Forth/Sort/compare.pl", "", f"forth_sort({x},Y)"),
    }.get(name, (NATURAL / "sum.pl", "", f"{name}({x},Y)"))
    return f"{path.read_text()}\n{more}\n", query


DECLARATION = re.compile(
    r"^nn\((\w+), ?\[[\w,]*\](?:,(\w+),\[(.*)\])?\) ?:: ?(.*)\.$", re.MULTILINE
)


def with_even_odds(text):
    def plain(match):
        _, output, values, head = match.groups()
        if values is None:
            return f"0.5::{head}."
        heads = [re.sub(rf"\b{output}\b", value, head) for value in values.split(",")]
        return "; ".join(f"1/{len(heads)}::{one}" for one in heads) + "."

    libraries = ":- use_module(library(lists)). :- use_module(library(apply)).\n"
    return libraries + DECLARATION.sub(plain, text)


def measure(text, query):
    widths = {found[0]: found[2].count(",") + 1 for found in DECLARATION.findall(text)}
    networks = {name: Reader(width) for name, width in widths.items()}
    build = nesy.nn.ProgramModel
    start = time.perf_counter()
    model = build(nesy.Program(text, gigabytes=16, progress=False), query, networks=networks)
    built = time.perf_counter() - start
    terms = {
        str(term) for term in re.findall(r"\b[a-z]\([\d,]+\)", " ".join(model.vocabulary.names))
    }
    torch.manual_seed(0)
    inputs = {term: torch.randn(ROWS, 10, requires_grad=True) for term in sorted(terms)}
    labels = {y.name: [y.values[len(y.values) // 2]] * ROWS for y in list(model.outputs)[:1]}

    def step():
        model(inputs).log_prob(labels).sum().backward()

    start = time.perf_counter()
    step()
    first = time.perf_counter() - start
    [[name, [value, *_]]] = labels.items()
    label = str(value) if name == "Y" else re.search(r"\[.*\]", query + "[]")[0]
    return built, model.circuit.edges, first, *seconds_for([step]), peak_megabytes(), label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--deepproblog", type=Path)
    parser.add_argument("--peer", type=float, default=20)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*json.load(sys.stdin))))
        return
    print(machine())
    header("program", "build s", "edges", "first step s", "step ms", "MB", "ProbLog s, one label")
    for named in arguments.cases or OWN + (THEIRS if arguments.deepproblog else []):
        name, size = named.split(":")
        text, query = case(name, int(size), arguments.deepproblog or Path())
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output(
                [sys.executable, "-m", "benchmarks.building", "--measure"],
                input=json.dumps([text, query]).encode(),
                env=os.environ | {"XDG_CACHE_HOME": folder},
            )
        built, edges, first, step, megabytes, label = json.loads(output)
        asked = f"{with_even_odds(text)}query({query.replace('Y', label)})."
        peer = arguments.peer and problog_seconds(asked, arguments.peer)[0]
        cells = f"{built:.1f}", f"{edges:,}", f"{first:.1f}", f"{1000 * step:.1f}"
        row(
            named,
            *cells,
            f"{megabytes:,.0f}",
            f"{peer:.1f}" if peer else f"over {arguments.peer:g}",
        )


if __name__ == "__main__":
    main()
