"""Compiling a problem in several ways by turns, until one of them finishes.

No rule tells which vtree suits a formula, and a wrong one costs exponentially more than a right
one. Turns go by effort counted, not by the clock, so a problem always gives the same circuit.
"""

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nesy.circuit.completion import by_completion
from nesy.circuit.gates import Problem, Watch
from nesy.circuit.loops import loops_of, straightened
from nesy.circuit.sdd import compile_with
from nesy.circuit.search import clauses_of, search
from nesy.circuit.spread import MOST_GATES, spread
from nesy.circuit.sums import Sums
from nesy.circuit.vtrees import Tree, Vtrees, leaves

Compiled = tuple[Sums, np.ndarray]
_Method = Callable[[Watch], Compiled]

_TURN = 3000
"""The least effort in a turn. A formula that needs no more is compiled in one way only."""
_MOST_SEARCHED = 10_000
"""Search keeps sets of variables as bit masks, which grow slow past this many."""


def race(problem: Problem, watch: Watch, *, measure: bool) -> Compiled:
    """The first circuit to be finished. `watch` hears of the effort of all attempts together."""
    attempts: list[_Attempt] = []

    def report(edges: int, bound: int) -> None:
        watch(sum(attempt.effort for attempt in attempts), edges, bound)

    waiting = _methods(problem, measure)
    # A long program is often an easy one, which one pass finishes.
    least = 0 if problem.given is None else 10 * sum(len(gate.args) for gate in problem.gates)
    try:
        while True:
            if method := next(waiting, None):
                attempts.append(_Attempt(method, report, least))
            if compiled := min(attempts, key=lambda attempt: attempt.effort).take_turn():
                return compiled
    finally:
        for attempt in attempts:
            attempt.abandon()


def _methods(problem: Problem, measure: bool) -> Iterator[_Method]:
    """The ways to try, the likeliest first. Each is worked out only when its turn comes."""
    vtrees = Vtrees(problem)
    tried: list[Tree] = []

    straight = straightened(problem, unroll=False)

    def under(tree: Tree) -> Iterator[_Method]:
        if tree not in tried:
            tried.append(tree)
            yield partial(compile_with, straight, tree, measure=measure)

    clauses = clauses_of(problem) if len(problem.sizes) <= _MOST_SEARCHED else None
    if clauses is None:
        yield from under(vtrees.by_use)
        if problem.given is not None and len(problem.gates) <= MOST_GATES:
            yield partial(spread, problem)
    else:
        order = leaves(vtrees.by_elimination)
        yield partial(search, problem.sizes, clauses, order, greedy=False)
        yield partial(search, problem.sizes, clauses, order, greedy=True)
        yield partial(search, problem.sizes, clauses, leaves(vtrees.by_frontier), greedy=False)
    yield from under(vtrees.by_frontier)
    yield from under(vtrees.by_elimination)
    yield from under(vtrees.by_declaration)
    if (
        problem.given is not None
        and len(straight.gates) <= _MOST_SEARCHED
        and not loops_of(straight)
    ):
        yield partial(by_completion, straight)


class _AbandonedError(Exception):
    pass


class _Attempt:
    """A compilation that can pause. It has a thread, which runs only while its caller waits."""

    def __init__(self, method: _Method, report: Callable[[int, int], None], least: int) -> None:
        self.effort = 0
        self._method, self._report = method, report
        self._allowed = least
        self._abandoned = False
        self._outcome: Compiled | BaseException | None = None
        self._resume, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take_turn(self) -> Compiled | None:
        self._allowed = max(self._allowed, self.effort + max(_TURN, self.effort // 8))
        self._resume.release()
        self._paused.acquire()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def abandon(self) -> None:
        self._abandoned = True
        self._resume.release()
        self._thread.join()

    def _run(self) -> None:
        self._resume.acquire()
        try:
            self._outcome = self._method(self._watch)
        except _AbandonedError:
            pass
        except BaseException as error:
            self._outcome = error
        self._paused.release()

    def _watch(self, effort: int, edges: int, bound: int) -> None:
        self.effort = effort
        if effort > self._allowed:
            self._paused.release()
            self._resume.acquire()
        if self._abandoned:
            raise _AbandonedError
        self._report(edges, bound)
