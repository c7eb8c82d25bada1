"""A compilation that runs away or dies never takes the caller with it."""

import json
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

import nesy
from tests.corpus import dimacs


def projected(count, clauses):
    """With one more variable, which is hidden. A plain CNF would need no child process."""
    return f"c p show {' '.join(map(str, range(1, count + 1)))} 0\n" + dimacs(count + 1, clauses)


@pytest.fixture
def hard(write):
    rng = random.Random(0)
    clauses = [[v * rng.choice([1, -1]) for v in rng.sample(range(1, 301), 3)] for _ in range(600)]
    return write("hard.cnf", projected(300, clauses))


@pytest.fixture
def large(write):
    """Too large for this process, and quick in a child. It has 3^300 models."""
    return write("large.cnf", projected(600, [[i, i + 300] for i in range(1, 301)]))


def compiler_of(parent):
    for _ in range(3000):
        for child in parent.children():
            if child.status() != psutil.STATUS_ZOMBIE and "serve()" in " ".join(child.cmdline()):
                return child
        time.sleep(0.01)
    raise AssertionError("no compiler was started")


def test_a_limit_on_time_says_what_to_try(command, hard):
    status, output, errors = command("compile", hard, "--seconds", 0.3)
    assert (status, output) == (3, "")
    assert "limit of 0.3 seconds" in errors
    assert "--seconds" in errors
    assert not [child for child in psutil.Process().children() if "serve()" in str(child.cmdline())]


def test_a_limit_on_memory_says_what_grew(hard):
    with pytest.raises(nesy.LimitError, match="of 0.15 gigabytes; the circuit had grown.*bytes="):
        nesy.Circuit.from_cnf(hard, gigabytes=0.15)


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "5", None])
def test_a_limit_must_be_above_zero(large, limit):
    with pytest.raises(nesy.InputError, match="seconds"):
        nesy.Circuit.from_cnf(large, seconds=limit)


def test_a_crash_becomes_an_error(hard):
    threading.Thread(
        target=lambda: compiler_of(psutil.Process()).send_signal(signal.SIGSEGV)
    ).start()
    with pytest.raises(nesy.LimitError, match="process died"):
        nesy.Circuit.from_cnf(hard)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a timer ends an orphan")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_compiler_ends_with_its_caller(hard, how):
    caller = psutil.Popen(
        [sys.executable, "-m", "nesy", "compile", hard],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    compiler = compiler_of(caller)
    while compiler.num_fds() < 4 and compiler.is_running():  # It opens one on reading its job.
        time.sleep(0.01)
    time.sleep(0.1)
    caller.send_signal(how)
    assert b"Traceback" not in caller.communicate(timeout=30)[1]
    assert caller.returncode in (130, -signal.SIGKILL)
    for _ in range(300):
        _, alive = psutil.wait_procs([compiler], timeout=0.01)
        with suppress(psutil.NoSuchProcess):
            if not (alive := [x for x in alive if x.status() != psutil.STATUS_ZOMBIE]):
                break
    assert not alive


@pytest.mark.parametrize("from_file", [True, False], ids=["no main guard", "no main file"])
def test_the_callers_script_runs_once(write, large, from_file):
    script = f"import nesy; print(nesy.Circuit.from_cnf({str(large)!r}).model_count() == 3**300)"
    arguments = [write("script.py", script)] if from_file else ["-c", script]
    assert subprocess.check_output([sys.executable, *arguments], text=True) == "True\n"


def test_the_cache_is_keyed_by_content_and_mends_itself(large, write, tmp_path, monkeypatch):
    folder, starts, start = tmp_path / "circuits", [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: starts.append(1) or start(*a, **k))

    def count(path, cache=folder):
        return nesy.Circuit.from_cnf(path, cache=cache).model_count(), len(starts)

    assert count(large) == (3**300, 1)
    assert count(write("copy.cnf", "c same clauses\n" + large.read_text())) == (3**300, 1)
    [entry] = folder.iterdir()
    whole = entry.read_bytes()
    other = write("other.cnf", large.read_text().replace("\n1 301", "\n1"))
    assert count(other) == (2 * 3**299, 2)
    [second] = set(folder.iterdir()) - {entry}
    for times, damaged in enumerate([whole[:99], whole[:-1] + b"\x01", second.read_bytes()], 3):
        entry.write_bytes(damaged)
        assert count(large) == count(large) == (3**300, times)
    assert count(large, False) == (3**300, 6)
    assert count(large, write("not a folder", "")) == (3**300, 7)


def test_a_saved_circuit_comes_back(command, large, tmp_path):
    path = tmp_path / "f.circuit"
    assert command("compile", large, "-o", path)[0] == 0
    assert json.loads(command("compile", path, "--json")[1])["models"] == {"formula": 3**300}
    assert nesy.Circuit.load(path).digest == nesy.Circuit.from_cnf(large, cache=False).digest
    with pytest.raises(nesy.InputError, match="nesy circuit file, not a nesy model"):
        nesy.load(path)
