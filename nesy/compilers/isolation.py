"""Limits of time and memory on a compilation, which must not take the caller with it if it crashes.

A running PySDD operation holds the GIL and ignores signals, and PySDD exits when memory runs out.
So this process does only steps whose cost is bounded beforehand. Anything larger starts again in a
child, which can be killed. The child never imports the caller's script, so it needs no `__main__`
guard and works from a notebook.
"""

import contextlib
import ctypes
import faulthandler
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

from nesy.base.limits import Allowance
from nesy.compilers.arithmetic_circuit import Compiled
from nesy.compilers.gates import Problem
from nesy.compilers.portfolio import run_portfolio
from nesy.compilers.tseitin import is_cnf
from nesy.errors import LimitError, NesyError

# What this process may take on: about half a second in all, and 40 MB of stack a compiler.
_MOST_BITS, _MOST_WIRES, _MOST_EFFORT, _MOST_STEP = 500, 20_000, 60_000, 500_000
_MOST_UNLIMITED = 12
"""A CNF of more variables is left to `compile_limited`, where it has no need to start again."""

_REMEDY = (
    "Try fewer variables or fewer constraints that tie distant ones together, compile independent "
    "parts separately, declare exclusive Booleans as one categorical concept, or raise the limit"
)


class _TooLargeError(Exception):
    pass


def compile_here(problem: Problem) -> Compiled | None:
    """The circuit, or None if the problem turns out not to be small."""
    read = {gate.detail[0] for gate in problem.gates if gate.op == "in"}
    if (
        (len(read) > _MOST_UNLIMITED and is_cnf(problem))
        or sum((problem.sizes[v] - 1).bit_length() for v in read) > _MOST_BITS
        or sum(len(gate.args) for gate in problem.gates) > _MOST_WIRES
    ):
        return None

    def watch(effort: int, edges: int, bound: int) -> None:
        if effort > _MOST_EFFORT or bound > _MOST_STEP:
            raise _TooLargeError

    try:
        return run_portfolio(problem, watch, measure=True)
    except _TooLargeError:
        return None


def compile_limited(problem: Problem, allowance: Allowance) -> Compiled:
    """The circuit, or `LimitError`. A CNF needs only the search, which pauses, and so no child."""
    if not is_cnf(problem):
        return compile_in_child(problem, allowance)
    from nesy.compilers.decision_dnnf import compile_decision_dnnf

    subject, largest = f"Compiling a formula of {len(problem.sizes):,} variables", 0

    def error(passed: str) -> LimitError:
        grown = f"the circuit had grown to {largest:,} edges"
        return allowance.error(
            passed, subject, grown if largest else "it was still starting", _remedy()
        )

    def watch(effort: int, edges: int, bound: int) -> None:
        nonlocal largest
        largest = max(largest, edges)
        if passed := allowance.passed(subject):
            raise error(passed)

    try:
        return compile_decision_dnnf(problem, watch)
    except MemoryError:
        raise LimitError(f"{subject} ran out of memory. {_REMEDY} that the system sets.") from None


def _remedy() -> str:
    from nesy.compilers.decision_dnnf import KERNELS

    if KERNELS.is_being_built:
        return (
            "The compiler's machine code is still being built, which happens once. Try again in "
            "some seconds, or raise the limit"
        )
    return _REMEDY


def compile_in_child(problem: Problem, allowance: Allowance) -> Compiled:
    """The circuit, or `LimitError`. However this ends, the child does not outlive it."""
    start = (
        "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
        "from nesy.compilers.isolation import serve; serve()"
    )
    job = pickle.dumps(sys.path) + pickle.dumps((problem, max(allowance.time.left, 0), os.getpid()))
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", start],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for this process to handle.
    )
    # An executor would take no work once the main thread has ended, and this one may outlive it.
    streams: list[bytes] = []
    subject = f"Compiling a formula of {len(problem.sizes):,} variables"
    exchange = threading.Thread(target=lambda: streams.extend(child.communicate(job)))
    try:
        exchange.start()
        passed = _wait(child, allowance, subject)
    finally:
        child.kill()
        if exchange.is_alive():
            exchange.join()
    result, log = streams
    if passed is None and child.returncode == 0:
        if isinstance(outcome := pickle.loads(result), NesyError):
            raise outcome
        return outcome
    lines = log.decode(errors="replace").splitlines()
    sizes = [int(line) for line in lines if line.isdecimal()]
    grown = f"the circuit had grown to {max(sizes):,} edges" if sizes else "it was still starting"
    if passed is not None:
        raise allowance.error(passed, subject, grown, _remedy())
    said = [line.strip() for line in lines if line.strip() and not line.isdecimal()]
    cause = f"status {child.returncode}" + (f": {said[-1]}" if said else "")
    raise LimitError(
        f"{subject} ended when the compiler's process died ({cause}); {grown}. The usual cause "
        f"is too little memory. {_REMEDY} that the system sets."
    )


def _wait(child: subprocess.Popen[bytes], allowance: Allowance, subject: str) -> str | None:
    """Wait for the child to end, or name the limit that is passed first."""
    import psutil

    while child.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            held = psutil.Process(child.pid).memory_info().rss
            if passed := allowance.passed(subject, more=held):
                return passed
        time.sleep(0.01)
    return None


def serve() -> None:
    """The child: reads a problem, logs the circuit's growth, and writes the circuit or error."""
    problem, seconds, parent = pickle.load(sys.stdin.buffer)
    result = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # PySDD prints its complaints to standard output.
    # Should the parent be killed, Linux ends this process at once, and a timer does elsewhere.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
        if os.getppid() != parent:
            return
    if math.isfinite(seconds):
        faulthandler.dump_traceback_later(min(seconds + 5, 1e6), exit=True)
    largest = 0

    def watch(effort: int, edges: int, bound: int) -> None:
        nonlocal largest
        if edges > 1.05 * largest:
            largest = edges
            print(edges, file=sys.stderr, flush=True)

    with result:
        try:
            pickle.dump(run_portfolio(problem, watch, measure=False), result)
        except NesyError as error:
            pickle.dump(error, result)
