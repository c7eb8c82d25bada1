"""Bottom-up compilation of a ground program to a decision diagram, many gates at a time.

Gates of one depth do not read one another, so they are one batch of operations on diagrams. Linear
recursion goes to frontier-based search, and any other is iterated to its least fixed point. It
takes no "xor" or "sum".
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nesy.compilers.arithmetic_circuit import Compiled, offsets
from nesy.compilers.cycles import cycles_of
from nesy.compilers.diagrams import FALSE, TRUE, Diagrams
from nesy.compilers.gates import Problem, Watch
from nesy.compilers.linear_recursion import with_paths
from nesy.compilers.path_order import Shape, path_order
from nesy.compilers.reachability import SOURCE, TARGET, Arc, reachable

_STEPS, _BRIEF_STEPS, _STEPS_PER_WIRE = 2_000_000, 400_000, 150
"""The work that planning may take, in steps of about a microsecond."""


class Plan(NamedTuple):
    """A problem with its graphs as "path" gates, its variables in order, and the graphs' shape."""

    problem: Problem
    order: Sequence[int]
    shape: Shape = "other"


class _OverBudgetError(Exception):
    pass


def plan_for(problem: Problem, order: Sequence[int], *, brief: bool = False) -> Plan:
    """`order` has the variables that are read. The program's graphs may overrule it.

    This cannot pause, so it gives up on the graphs after a while, and sooner if `brief`.
    """
    wires = sum(len(gate.args) for gate in problem.gates)
    left = _BRIEF_STEPS if brief else _STEPS + _STEPS_PER_WIRE * wires

    def spend(steps: int) -> None:
        nonlocal left
        if (left := left - steps) < 0:
            raise _OverBudgetError

    with contextlib.suppress(_OverBudgetError):
        problem = with_paths(problem, spend)
        if any(gate.op == "path" for gate in problem.gates):
            return Plan(problem, *path_order(problem, order, spend))
    return Plan(problem, order)


def compile_breadth_first(plan: Plan, watch: Watch) -> Compiled:
    diagrams = Diagrams(plan.problem.sizes, plan.order, watch)
    diagrams.spend(16 * sum(len(gate.args) for gate in plan.problem.gates))
    return diagrams.circuit(_Evaluator(plan.problem, plan.order, diagrams).roots())


class _Evaluator:
    """Works out `values`, each gate's diagram, which is `FALSE` before and after it is needed."""

    def __init__(self, problem: Problem, order: Sequence[int], diagrams: Diagrams) -> None:
        self.problem, self.diagrams = problem, diagrams
        self.levels = {variable: level for level, variable in enumerate(order)}
        gates = problem.gates
        self.values = np.full(len(gates), FALSE, np.int32)
        self.starts = offsets(len(gate.args) for gate in gates)
        self.args = np.array([arg for gate in gates for arg in gate.args], np.int64)
        # Every gate is a conjunction, of arguments and with a result that may be complemented.
        self.flips_args = np.array([gate.op == "or" for gate in gates], np.int32)
        self.flips_result = np.array([gate.op in ("or", "not") for gate in gates], np.int32)

    def roots(self) -> np.ndarray:
        problem, gates = self.problem, self.problem.gates
        stages, rounds = _schedule(problem)
        last_use = np.zeros(len(gates), np.int64)
        np.maximum.at(last_use, self.args, np.repeat(stages, np.diff(self.starts)))
        for number in reversed(range(len(gates))):
            if gates[number].op in ("graph", "sources"):  # Paths read through these.
                np.maximum.at(last_use, list(gates[number].args), last_use[number])
        last_use[list(problem.wanted)] = len(gates) + 1
        batches: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, gate in enumerate(gates):
            kind = "plain" if gate.op in ("and", "or", "not", "feedback") else gate.op
            batches[stages[number]]["cyclic" if number in rounds else kind].append(number)
        for stage, batch in sorted(batches.items()):
            self.diagrams.spend(len(gates) // 64)
            self.values[last_use < stage] = FALSE
            self._tests(batch["in"])
            self._paths(batch["path"])
            if batch["plain"]:
                self._connectives(np.array(batch["plain"]))
            if batch["cyclic"]:
                self._iterate(batch["cyclic"], rounds)
        roots = self.values[list(problem.roots)]
        if problem.given is None:
            return roots
        given = self.values[problem.given]
        return np.append(self.diagrams.conjunctions(roots, np.full_like(roots, given)), given)

    def _tests(self, numbers: list[int]) -> None:
        tests = defaultdict(list)
        for number in numbers:
            tests[self.problem.gates[number].detail[0]].append(number)
        for variable, own in tests.items():
            self.diagrams.spend(len(own) * self.problem.sizes[variable])
            children = np.full((self.problem.sizes[variable], len(own)), FALSE, np.int32)
            for column, number in enumerate(own):
                children[list(self.problem.gates[number].detail[1]), column] = TRUE
            self.values[own] = self.diagrams.decisions(self.levels[variable], children)

    def _paths(self, numbers: list[int]) -> None:
        gates = self.problem.gates

        def items(number: int) -> list:
            _, args, detail = gates[number]
            conditions = self.values[list(args[len(args) - len(detail) :])].tolist()
            return list(zip(detail, conditions, strict=True))

        graphs = defaultdict(list)
        for number in numbers:
            graphs[gates[gates[number].args[0]].args[0]].append(number)
        for graph, own in graphs.items():
            extras = []
            for number in own:
                starts = [Arc(SOURCE, vertex, x) for vertex, x in items(gates[number].args[0])]
                extras.append(starts + [Arc(vertex, TARGET, x) for vertex, x in items(number)])
                self.diagrams.spend(16 * len(extras[-1]), steps=0)
            shared = [Arc(tail, head, x) for (tail, head), x in items(graph)]
            self.values[own] = reachable(self.diagrams, shared, extras)

    def _wires(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All the arguments of these gates, and for each the position of its gate."""
        counts = self.starts[numbers + 1] - self.starts[numbers]
        owners = np.repeat(np.arange(len(numbers)), counts)
        skips = self.starts[numbers] - offsets(counts)[:-1]
        return self.args[skips[owners] + np.arange(len(owners))], owners

    def _connectives(self, numbers: np.ndarray) -> np.ndarray:
        """Work out these gates, and say which changed. Neighbours in the order are joined first."""
        args, owners = self._wires(numbers)
        parts = self.values[args] ^ self.flips_args[numbers][owners]
        order = np.lexsort((self.diagrams.levels(parts), owners))
        parts = parts[order]
        while True:
            self.diagrams.spend(len(parts))
            is_even = (np.arange(len(owners)) - np.searchsorted(owners, owners)) % 2 == 0
            if not len(odd := np.flatnonzero(~is_even)):
                break
            parts[odd - 1] = self.diagrams.conjunctions(parts[odd - 1], parts[odd])
            parts, owners = parts[is_even], owners[is_even]
            self.diagrams.collect(self.values, parts)
        found = np.full(len(numbers), TRUE, np.int32)
        found[owners] = parts
        found ^= self.flips_result[numbers]
        is_changed = self.values[numbers] != found
        self.values[numbers] = found
        return is_changed

    def _iterate(self, numbers: list[int], rounds: dict[int, int]) -> None:
        """Iterate cycles from false, each time working out only the gates with a changed input."""
        members = defaultdict(list)
        for number in numbers:
            members[rounds[number]].append(number)
        layers = [np.array(members[depth]) for depth in sorted(members)]
        wires = [self._wires(layer) for layer in layers]
        is_changed = np.zeros(len(self.values), bool)
        for layer in layers:
            is_changed[layer] = self._connectives(layer)
        # In any world, each pass that changes anything makes one more feedback gate true.
        for _ in range(len(layers[0])):
            for layer, (args, owners) in zip(layers, wires, strict=True):
                self.diagrams.spend(len(args))
                due = layer[np.unique(owners[is_changed[args]])]
                is_changed[layer] = False
                is_changed[due] = self._connectives(due)
            if not is_changed[numbers].any():
                return


def _schedule(problem: Problem) -> tuple[list[int], dict[int, int]]:
    """Each gate's depth, where a cycle counts as one gate, and each member's depth within it."""
    gates = problem.gates
    stages, rounds = [0] * len(gates), dict[int, int]()
    ends = {span.stop - 1: members for span, members in cycles_of(problem)}
    for members in ends.values():
        for number in sorted(members):
            earlier = (arg for arg in gates[number].args if arg < number and arg in members)
            rounds[number] = 1 + max((rounds[arg] for arg in earlier), default=-1)
    for number, gate in enumerate(gates):
        if number not in rounds:
            stages[number] = 1 + max([stages[arg] for arg in gate.args], default=-1)
        if number in ends:
            stage = 1 + max(stages[arg] for member in ends[number] for arg in gates[member].args)
            for member in ends[number]:
                stages[member] = stage
    return stages, rounds
