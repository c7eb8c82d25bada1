"""`Program.query` beside ProbLog, from a program's text to its marginals, with no cache.

python -m benchmarks.programs [NAME:SIZE ..] [--seconds 60]

Each run has a fresh process, whose imports are not timed. ProbLog runs with each of its two
compilers, SDD and d-DNNF, and the faster counts.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import generated_programs
from benchmarks.timing import header, machine, row

CASES = """grid:7 grid:8 grid:12 undirected_grid:5 pathfinder:5 smokers:7 smokers:8
smokers_observed:8 random_graph:48 network:12 tree_network:100 noisy_or:40 markov:30 dense_rules:32
collected:12 queens:8 many_queries:1000 records:100000""".split()  # noqa: SIM905

NESY = "from nesy import Program; run = lambda text: Program(text).query()"
PROBLOG = """from problog import get_evaluatable; from problog.program import PrologString
run = lambda text: get_evaluatable({!r}).create_from(PrologString(text)).evaluate()"""
TIMED = """
import json, sys, time
text = sys.stdin.read(); start = time.perf_counter(); found = run(text)
print(json.dumps([time.perf_counter() - start, {str(k): p for k, p in found.items()}]))"""


def timed(code, text, limit):
    """The seconds taken and the marginals, or None twice."""
    with tempfile.TemporaryDirectory() as folder:
        child = subprocess.Popen(
            [sys.executable, "-c", code + TIMED],
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"XDG_CACHE_HOME": folder, "TMPDIR": folder},
            start_new_session=True,
        )
        try:
            output, _ = child.communicate(text, limit + 1)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)  # ProbLog's compiler is a process of its own.
            child.wait()
    return (None, None) if child.returncode else json.loads(output)


def problog_seconds(text, limit):
    first = timed(PROBLOG.format("sdd"), text, limit)
    second = timed(PROBLOG.format("ddnnf"), text, first[0] or limit)
    return min(first, second, key=lambda run: run[0] or limit + 1)


def start_up():
    program = Path(__file__).parents[1] / "rules/alarm.pl"
    times = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "nesy", "query", program], capture_output=True, check=True
        )
        times.append(time.perf_counter() - start)
    return sorted(times)[4]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    print(machine())
    header("program", "nesy s", "ProbLog s", "ratio", "largest difference")
    for case in arguments.cases:
        name, size = case.split(":")
        text = getattr(generated_programs, name)(int(size))
        (own, ours), (peer, theirs) = (
            timed(NESY, text, arguments.seconds),
            problog_seconds(text, arguments.seconds),
        )
        times = (f"{x:.2f}" if x else f"over {arguments.seconds:g}" for x in (own, peer))
        if own and peer:
            gap = max(abs(ours.get(atom, 0) - theirs.get(atom, 0)) for atom in {*ours, *theirs})
        row(case, *times, *((f"{peer / own:.1f}", f"{gap:.0e}") if own and peer else ("", "")))
    print(f"\n`nesy query rules/alarm.pl` takes {start_up():.2f} s in all.")
