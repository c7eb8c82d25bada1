"""Top-down compilation to decision-DNNF: the trace of exhaustive DPLL search.

The problem is encoded as clauses, which are simplified. A tree decomposition of those leads the
search, whose kernels are in `top_down`. It never visits a case that the clauses rule out, so it
beats bottom-up SDD compilation on puzzles, logic circuits and Bayesian networks.
"""

from collections.abc import Iterator

import numpy as np

from nesy.compilers.arithmetic_circuit import (
    ONE,
    WEIGHTS,
    ZERO,
    ArithmeticCircuit,
    CircuitBuilder,
    Compiled,
)
from nesy.compilers.backpropagation import differentiate
from nesy.compilers.clauses import NO_OWNER, ClauseList
from nesy.compilers.definability import defined_by, with_owners
from nesy.compilers.gates import Gate, Problem, Watch
from nesy.compilers.native.library import Kernel, Library
from nesy.compilers.native.state import State
from nesy.compilers.preprocessing import Simplified, simplify
from nesy.compilers.top_down.elimination import eliminate
from nesy.compilers.top_down.probing import probe
from nesy.compilers.top_down.propagation import assign_units
from nesy.compilers.top_down.pruning import Pruning, prune
from nesy.compilers.top_down.search import DEFINED, HIDDEN, OCCURRENCE, SHOWN, Search, search
from nesy.compilers.tree_decomposition import Ranking, best_ranking
from nesy.compilers.tseitin import WeightedCnf, encode

KERNELS = Library(probe, eliminate, search, prune)

_TICKS_PER_EFFORT = 2000
_TICKS_PER_PYTHON_STEP = 300
_LEAST_TICKS_PER_LITERAL = 250

_STRICT, _LOOSE = 100 * OCCURRENCE, OCCURRENCE
"""What a level of the tree decomposition adds to a variable's score."""
_VARIABLES_PER_WIDTH = 2.5
"""With fewer shown variables for its width, a decomposition is seldom worth following strictly."""
_HANDICAP = 6
_HEAD_START = 20_000_000


class _Meter:
    """Tells the watch of the work done, and of the circuit's size."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._ticks, self.edges = watch, 0, 0

    def slices(self, kernel: Kernel, state: State) -> Iterator[bool]:
        for ticks in KERNELS.run(kernel, state):
            self._ticks += ticks
            self.spend(0)
            yield True

    def run(self, kernel: Kernel, state: State) -> None:
        all(self.slices(kernel, state))

    def spend(self, steps: int) -> None:
        """For work in Python."""
        self._ticks += _TICKS_PER_PYTHON_STEP * steps
        self._watch(self._ticks // _TICKS_PER_EFFORT, self.edges, 0)


def compile_decision_dnnf(problem: Problem, watch: Watch) -> Compiled:
    """The problem must be one that `tseitin.can_encode`."""
    meter, given = _Meter(watch), problem.wanted[len(problem.roots) :]
    is_direct = len(problem.roots) == 1 and all(problem.gates[x] == Gate("and") for x in given)
    asserted, marked = (problem.roots, ()) if is_direct else (given, problem.roots)
    encoding = encode(problem, asserted, marked, meter.spend)
    KERNELS.expect(_LEAST_TICKS_PER_LITERAL * len(encoding.clauses.literals))
    sums, root = _pruned(*_compile(encoding, problem.hidden > 0, meter), encoding.inputs, meter)
    if is_direct:
        return sums, np.array([*root, *(ONE for _ in given)])
    # One compilation serves all roots: each is the derivative by its marker.
    markers = np.array(encoding.markers, np.int64)
    sums, joints = differentiate(sums, root, np.array([ONE]), markers, scaled=False)
    roots = np.concatenate([joints, root[: len(given)]])
    return _pruned(sums, roots, WEIGHTS + sum(problem.sizes), meter)


def _pruned(sums: ArithmeticCircuit, roots: np.ndarray, inputs: int, meter: _Meter) -> Compiled:
    meter.spend(0)
    meter.run(prune, pruning := Pruning(sums, roots, inputs))
    return pruning.result()


def _compile(encoding: WeightedCnf, is_projected: bool, meter: _Meter) -> Compiled:
    count, is_hidden = len(encoding.weights), (encoding.weights == ONE).all(axis=1)
    # Substitution would break up the definitions of gates, which let the search drop them.
    substitute = is_projected or not is_hidden.any()
    if (formula := simplify(count, encoding.clauses, meter.run, substitute=substitute)) is None:
        return CircuitBuilder([encoding.inputs - WEIGHTS]).finish([ZERO])
    roles = np.where(is_hidden, DEFINED, SHOWN)
    if is_projected:
        shown = np.flatnonzero(~is_hidden).tolist()
        defined = np.array(defined_by(formula.clauses.lists(), shown, meter.spend), np.int64)
        others = np.setdiff1d(np.arange(count), defined)
        roles[others] = HIDDEN
        order = np.concatenate([defined, others])
        formula = formula._replace(
            clauses=with_owners(formula.clauses, order, is_hidden, meter.spend)
        )
    ranking = best_ranking(count, formula.clauses, meter.run)
    is_narrow = (~is_hidden).sum() - len(formula.units) > _VARIABLES_PER_WIDTH * ranking.width
    first, second = (_STRICT, _LOOSE) if is_narrow else (_LOOSE, _STRICT)

    # Neither way of branching always wins, so the other takes over a part of a long search.
    states = [_search(encoding, formula, roles, ranking, first)]
    runs = [meter.slices(search, states[0])]
    while True:
        turn = int(states[0].ticks > _HEAD_START + _HANDICAP * sum(s.ticks for s in states[1:]))
        if turn == len(states):
            states.append(_search(encoding, formula, roles, ranking, second))
            runs.append(meter.slices(search, states[turn]))
        if not next(runs[turn], False):
            return states[turn].circuit(), np.array([states[turn].root])
        meter.edges = max(state.edges for state in states)


def _search(
    encoding: WeightedCnf, formula: Simplified, roles: np.ndarray, ranking: Ranking, level: int
) -> Search:
    # With each subtree's variables and clauses together, keys are short and products are shared.
    order, count = ranking.order, len(roles)
    names = (2 * np.argsort(order)[:, None] + np.arange(2)).ravel()
    clauses = _by_last_variable(formula.clauses.renamed(names))
    owners = np.where(clauses.owners == NO_OWNER, count, clauses.owners)
    state = Search(count, clauses.starts, clauses.literals, owners)
    state.first = encoding.inputs
    state.put(role=roles[order], weight=encoding.weights[order].ravel(), phase=formula.model[order])
    state.put(bias=level * (ranking.depth.max(initial=0) - ranking.depth[order]))
    assign_units(state, names[formula.units])
    return state


def _by_last_variable(clauses: ClauseList) -> ClauseList:
    """The clauses sorted, unless owners fix their order."""
    if not len(clauses) or (clauses.owners != NO_OWNER).any():
        return clauses
    lasts = np.maximum.reduceat(clauses.literals, clauses.starts[:-1])
    return clauses.select(np.argsort(lasts, kind="stable"))
