"""Running a job in a fresh process, under caps that the kernel enforces. It needs Linux."""

import contextlib
import io
import json
import os
import re
import resource
import runpy
import subprocess
import sys
from pathlib import Path

_CHILD = "import sys, {0}, benchmarks.capped as c; c.report({0}.measure, *sys.argv[1:])"


def capped(module, case, folder, *, seconds, gigabytes):
    """What `module.measure(case)` returns in `folder`, or None if it meets a cap or fails."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_DATA, (gigabytes * 10**9,) * 2)

    child = subprocess.run(
        [sys.executable, "-c", _CHILD.format(module), case, folder],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=cap,
        stdout=subprocess.PIPE,
        check=False,
    )
    return None if child.returncode else json.loads(child.stdout)


def report(measure, case, folder):
    with contextlib.chdir(folder):
        print(json.dumps(measure(case)))


def cpu_seconds():
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def peak_megabytes():
    """`getrusage` would count the memory that the parent had when it started this process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def command(words):
    """Runs `nesy` in this process, and gives its exit status and what it wrote as errors."""
    sys.argv, errors = ["nesy", *words.split()], io.StringIO()
    with (
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(errors),
    ):
        try:
            runpy.run_module("nesy", run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0, errors.getvalue()
    return 0, errors.getvalue()
