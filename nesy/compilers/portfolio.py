"""A portfolio of knowledge compilers, interleaved by counted effort to give repeatable results.

No rule tells which compiler or vtree suits a formula, and a wrong one costs exponentially more
than a right one (Gomes and Selman, Artificial Intelligence 2001, discuss such portfolios).
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple

from nesy.compilers.arithmetic_circuit import Compiled
from nesy.compilers.breadth_first import compile_breadth_first, plan_for
from nesy.compilers.cycles import break_cycles, cycles_of
from nesy.compilers.frontier import MOST_GATES, compile_frontier
from nesy.compilers.gates import Problem, Watch
from nesy.compilers.pseudo_boolean import without_sums
from nesy.compilers.sdd import compile_sdd, stack_bytes
from nesy.compilers.simulation import MOST_ROOTS, compile_by_simulation
from nesy.compilers.tseitin import can_encode
from nesy.compilers.vtrees import Tree, Vtrees, leaves

_TURN = 3000
"""The least effort in a turn. A formula that needs no more is compiled by one strategy only."""
_HANDICAP = 6
"""How many times as much effort the leading vtree of a program gets as each of the others."""
_SEARCH_SHARE = 4
"""The share of the top-down search where there is no recursion or sum, which others do better."""
_DELAY = 6000
"""On sums, an SDD that takes no more effort than this is likely to be smaller than the search's."""
_FAVOURITE = 16
"""The share of the compiler that suits a program's graphs, where the others mostly fail."""
_BLOATED, _EFFORT_PER_PAIR = 5, 4
"""A circuit with so many pairs for each wire is worth this much more effort on a smaller one."""
_MEBIBYTE = 2**20
_FOR_PYTHON = 16 * _MEBIBYTE

# The size of new threads' stacks is one setting for the whole process.
_SETTING = threading.Lock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_SETTING.acquire, after_in_parent=_SETTING.release, after_in_child=_SETTING.release
    )


class _Member(NamedTuple):
    """A compiler bound to its problem and options, and its `share` of the effort.

    It adds to `marks` the effort spent up to each gate. Its native code may need `stack` bytes.
    It starts once the others have each spent `delay`. Its first turn is `lead` times the usual.
    With `is_reduced`, its diagram has no two nodes of one function, and it can always pause.
    """

    compile: Callable[[Watch], Compiled]
    share: float = 1
    marks: list[int] | None = None
    stack: int = 0
    delay: int = 0
    lead: float = 1
    is_reduced: bool = False


def run_portfolio(problem: Problem, watch: Watch, *, measure: bool) -> Compiled:
    """The first circuit to be finished or, if it is large and to be reused, maybe a smaller one.

    `watch` hears of the effort of all attempts together. With `measure`, it also gets a bound on
    each SDD operation before that starts.
    """
    attempts: list[_Attempt] = []

    def report(edges: int, bound: int) -> None:
        watch(sum(attempt.effort for attempt in attempts), edges, bound)

    waiting = _strategies(problem, measure)
    # A long problem is often an easy one, which one pass finishes.
    wires = sum(len(gate.args) for gate in problem.gates)
    least = 10 * wires
    try:
        while True:
            if strategy := next(waiting, None):
                first = int(least * min(strategy.share, 1) * strategy.lead)
                attempts.append(_Attempt(strategy, report, first))
            if compiled := (winner := _next_turn(attempts)).take_turn():
                break
        pairs = len(compiled[0].left)
        if not problem.is_reused or winner.strategy.is_reduced or pairs < _BLOATED * wires:
            return compiled
        # A search that must also list a constraint's violations can be 100 times too large.
        rival = next((attempt for attempt in attempts if attempt.strategy.is_reduced), None)
        if rival is None and (strategy := next((x for x in waiting if x.is_reduced), None)):
            attempts.append(rival := _Attempt(strategy, report, 0))
        most = (rival.effort if rival else 0) + _EFFORT_PER_PAIR * pairs
        while rival and rival.effort < most:
            if other := rival.take_turn():
                return other if len(other[0].left) < pairs else compiled
        return compiled
    finally:
        for attempt in attempts:
            attempt.abandon()


def _next_turn(attempts: list["_Attempt"]) -> "_Attempt":
    """The attempt that has used least of its share. A program's cheapest vtree is favoured."""
    marked = [attempt for attempt in attempts if attempt.strategy.marks is not None]
    leader = reduce(_cheaper, marked) if marked else None

    def used(attempt: _Attempt) -> float:
        behind = attempt in marked and attempt is not leader
        spent = attempt.strategy.delay + attempt.effort
        return spent / attempt.strategy.share * (_HANDICAP if behind else 1)

    return min(attempts, key=used)


def _cheaper(one: "_Attempt", other: "_Attempt") -> "_Attempt":
    """Of two attempts on the same gates, the one that spent less on those that both have done."""
    slower, further = sorted((one, other), key=lambda attempt: len(attempt.strategy.marks or ()))
    own, marks = slower.strategy.marks or [], further.strategy.marks or []
    if not own:
        return further
    done = len(own)
    gaining = own[-1] < marks[done - 1] and slower.effort < [*marks, further.effort][done]
    return slower if gaining else further


def _strategies(problem: Problem, measure: bool) -> Iterator[_Member]:
    """The portfolio, the most promising first. Each is worked out only when its turn comes."""
    vtrees, broken = Vtrees(problem), break_cycles(problem, unroll=False)
    is_program, is_cyclic = problem.given is not None, broken is not problem
    is_summed = any(gate.op == "sum" for gate in problem.gates)
    tried: list[Tree] = []

    def under(tree: Tree) -> Iterator[_Member]:
        if tree not in tried:
            tried.append(tree)
            marks: list[int] = []
            sdd = partial(compile_sdd, broken, tree, measure=measure, marks=marks)
            stack = stack_bytes(broken, tree)
            yield (
                _Member(sdd, marks=marks, stack=stack)
                if is_program
                else _Member(sdd, stack=stack, lead=0)
            )

    def searches() -> Iterator[_Member]:
        from nesy.compilers.decision_dnnf import compile_decision_dnnf  # Slow to import.

        if can_encode(plain := without_sums(broken)):
            search = _Member(
                partial(compile_decision_dnnf, plain), delay=_DELAY if is_summed else 0
            )
            yield search if is_cyclic or is_summed else search._replace(share=_SEARCH_SHARE)

    if problem.hidden:
        yield from searches()
    # Most small problems end in this first turn, before any machine code is worth loading.
    yield from under(vtrees.by_use)
    if problem.is_sequential and len(problem.wanted) <= MOST_ROOTS and not cycles_of(broken):
        yield _Member(partial(compile_by_simulation, broken), 2 * _SEARCH_SHARE)
    if not (is_cyclic or is_summed or problem.hidden):
        yield from searches()
    frontier = [_Member(partial(compile_frontier, problem), 1 / 2)]
    if not is_program or len(problem.gates) > MOST_GATES:
        frontier = []
    if is_program:
        plan = plan_for(problem, leaves(vtrees.by_use), brief=measure)
        if frontier and plan.shape == "dense" and is_cyclic and not cycles_of(broken):
            yield frontier.pop()._replace(share=_FAVOURITE, lead=_FAVOURITE)
        favour = _FAVOURITE if plan.shape == "narrow" else 1
        yield _Member(partial(compile_breadth_first, plan), favour, lead=favour, is_reduced=True)
    if is_cyclic or is_summed:
        yield from searches()
    yield from under(vtrees.by_frontier)
    yield from frontier
    yield from under(vtrees.by_elimination)
    yield from under(vtrees.by_declaration)


class _AbandonedError(Exception):
    pass


class _Attempt:
    """A compilation that can pause. It has a thread, which runs only while its caller waits."""

    def __init__(self, strategy: _Member, report: Callable[[int, int], None], least: int) -> None:
        self.effort = 0
        self.strategy, self._report = strategy, report
        self._allowed = least
        self._abandoned = False
        self._outcome: Compiled | BaseException | None = None
        self._resume, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = _start_thread(self._run, strategy.stack)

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
            self._outcome = self.strategy.compile(self._watch)
        except _AbandonedError:
            pass
        except BaseException as error:
            self._outcome = error
        self._paused.release()

    def _watch(self, effort: int, edges: int, bound: int) -> None:
        self.effort = effort
        if effort > self._allowed and not self._abandoned:  # It may never have had a turn.
            self._paused.release()
            self._resume.acquire()
        if self._abandoned:
            raise _AbandonedError
        self._report(edges, bound)


def _start_thread(target: Callable[[], None], spare: int) -> threading.Thread:
    """A daemon thread with `spare` bytes of stack, which take memory only where they are used."""
    import psutil

    most = 255 * _MEBIBYTE if sys.platform == "win32" else psutil.virtual_memory().total // 2
    size = min(_FOR_PYTHON + spare, most) // _MEBIBYTE * _MEBIBYTE
    thread = threading.Thread(target=target, daemon=True)
    with _SETTING:
        before = threading.stack_size(size)
        try:
            thread.start()
        finally:
            threading.stack_size(before)
    return thread
