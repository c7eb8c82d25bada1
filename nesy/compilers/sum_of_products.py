"""A ground program's circuit, written down directly wherever `factoring` allows.

A bus becomes one block of sums, so a sum of random integers is a convolution. The gates that fail
the check go to a compiler, in independent groups, and its circuits are spliced in. A bus whose
variables a group reads in no other way is a *module* (Dutuit and Rauzy, IEEE Transactions on
Reliability 1996): the compiler sees it as one variable.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from nesy.base.limits import Allowance
from nesy.compilers.arithmetic_circuit import (
    ONE,
    WEIGHTS,
    ZERO,
    ArithmeticCircuit,
    CircuitBuilder,
    Compiled,
    offsets,
)
from nesy.compilers.buses import boolean_form
from nesy.compilers.exclusion import operands
from nesy.compilers.factoring import Factoring, defined
from nesy.compilers.gates import BUSES, GateBuilder, Problem
from nesy.compilers.smoothing import smooth

_SMALL = 2000
"""With so few wires a compiler takes no time, and its circuit is smaller."""
_BYTES_PER_PAIR = 64
_DOING = "Building the circuit"


def circuit_for(
    gates: GateBuilder,
    variables: Sequence[int],
    roots: Sequence[int],
    given: int,
    compiler: Callable[[Problem], Compiled],
    allowance: Allowance,
) -> Compiled:
    """What `compiler` would give for the problem with these variables, roots and `given`."""
    reached = gates.reached([*roots, given])
    has_buses = gates.has_buses([*roots, given])
    if not has_buses and _wires(gates, reached) < _SMALL:
        return compiler(gates.problem(variables, roots, given))
    if has_buses and (known := _observed(gates, given)):
        sums, found = circuit_for(gates, variables, roots, gates.true, compiler, allowance)
        return _conditioned(sums, found, [gates.sizes[v] for v in variables], variables, known)
    wanted = [*(gates.all_of([root, given]) for root in roots), given]
    factoring = Factoring(gates, wanted, lambda: allowance.check(_DOING))
    failed = [number for number, products in factoring.products.items() if products is None]
    groups = factoring.scopes.components(failed)
    largest = max((_wires(gates, gates.reached(group)) for group in groups), default=0)
    emitter = _Emitter(factoring, variables, cache(compiler), allowance)
    if 2 * largest > _wires(gates, reached):  # A compiler does better for seeing the whole.
        if not has_buses:
            return compiler(gates.problem(variables, roots, given))
        return emitter.builder.finish(emitter.compiled(roots, given))
    for group in groups:
        emitter.compile_group(group)
    return emitter.builder.finish(emitter.nodes(wanted))


def _observed(gates: GateBuilder, given: int) -> dict[int, Sequence[int]]:
    """The values that each variable may take, if that is all that the evidence says."""
    merged = gates.all_of(operands(gates, [given], "and")[0])
    tests = [gates[number] for number in operands(gates, [merged], "and")[0]]
    return dict(test.detail for test in tests) if all(x.op == "in" for x in tests) else {}


def _conditioned(
    sums: ArithmeticCircuit,
    roots: np.ndarray,
    sizes: Sequence[int],
    variables: Sequence[int],
    known: dict[int, Sequence[int]],
) -> Compiled:
    """In a circuit that is smooth in a variable, evidence on it sets its other weights to zero."""
    places = [place for place, variable in enumerate(variables) if variable in known]
    sums, roots = smooth(sums, roots, sizes, places)
    nodes, starts = np.arange(sums.size), WEIGHTS + offsets(sizes)
    for place in places:
        others = np.delete(np.arange(sizes[place]), list(known[variables[place]]))
        nodes[starts[place] + others] = ZERO
    return replace(sums, left=nodes[sums.left], right=nodes[sums.right]), nodes[roots]


def _wires(gates: GateBuilder, numbers: Sequence[int]) -> int:
    return sum(
        sum(map(len, detail.rows)) if op in BUSES else len(args)
        for op, args, detail in map(gates.__getitem__, numbers)
    )


class _Emitter:
    def __init__(
        self,
        factoring: Factoring,
        variables: Sequence[int],
        compiler: Callable[[Problem], Compiled],
        allowance: Allowance,
    ) -> None:
        self._factoring, self._gates = factoring, factoring.gates
        self._compiler, self._allowance = compiler, allowance
        self._places = {variable: place for place, variable in enumerate(variables)}
        self.builder = CircuitBuilder([self._gates.sizes[variable] for variable in variables])
        self._nodes: dict[int, int] = {self._gates.true: ONE}
        self._buses: dict[int, np.ndarray] = {self._gates.true: np.array([ONE])}

    def nodes(self, roots: Sequence[int]) -> list[int]:
        """The nodes of planned gates. Those that need a compiler have had one."""
        factoring, stack = self._factoring, list(roots)
        while stack:
            if self._is_done(number := stack.pop()):
                continue
            inputs = factoring.inputs(number, factoring.products[number])
            if waiting := [other for other in inputs if not self._is_done(other)]:
                stack += [number, *waiting[::-1]]
            else:
                self._allowance.check(_DOING)
                self._emit(number)
        return [self._nodes[root] for root in roots if root in self._nodes]

    def _is_done(self, number: int) -> bool:
        return number in self._nodes or number in self._buses

    def _emit(self, number: int) -> None:
        op, args, detail = self._gates[number]
        pairs = [self._pair(product) for product in self._factoring.products[number] or ()]
        if op == "in":
            self._nodes[number] = self.builder.weight_of(self._places[detail[0]], detail[1])
        elif op in BUSES:
            self._allowance.check(_DOING, more=_BYTES_PER_PAIR * sum(map(len, detail.rows)))
            if op == "join":
                guards = self._buses[args[0]]
                inputs = [self._buses[args[1]]] * len(guards)
            else:
                guards = np.array([self.builder.add([pair]) for pair in pairs], np.int64)
                inputs = [self._buses[bus] for bus in args[1::2]]
            nothing = np.empty(0, np.int32)
            left = np.repeat(guards, [len(values) for values in inputs])
            right, owners = (np.concatenate([nothing, *x]) for x in (inputs, detail.rows))
            self._buses[number] = self.builder.add_many(left, right, owners, detail.size)
        else:
            if op == "is":
                values = self._buses[args[0]]
                pairs += [(int(values[at]), ONE) for at in detail if at < len(values)]
            self._nodes[number] = self.builder.add(pairs)

    def _pair(self, product: list[int]) -> tuple[int, int]:
        """A product as two factors, each a balanced tree."""
        factors = [self._nodes[factor] for factor in product]
        while len(factors) > 2:
            pairs = zip(factors[::2], [*factors[1::2], ONE], strict=False)
            factors = [self.builder.add([pair]) for pair in pairs]
        first, second, *_ = *factors, ONE, ONE
        return first, second

    def compile_group(self, group: list[int]) -> None:
        gates, tests = self._gates, dict[int, list[int]]()
        for number in group:
            if gates[number].op in BUSES:
                tests[number] = [
                    gates.test(number, [at]) for at in range(gates[number].detail.size)
                ]
        roots = [root for number in group for root in tests.get(number, [number])]
        nodes = dict(zip(roots, self.compiled(roots, gates.true), strict=False))
        for number in group:
            if number in tests:
                self._buses[number] = np.array([nodes[test] for test in tests[number]], np.int64)
            else:
                self._nodes[number] = nodes[number]

    def compiled(self, roots: Sequence[int], given: int) -> list[int]:
        """The nodes of a compiler's circuit for each root with `given`, and then for `given`."""
        old, modules = self._gates, self._modules([*roots, given])
        gates, (*roots, given) = boolean_form(
            old, [*roots, given], lambda: self._allowance.check(_DOING), as_variables=modules
        )
        tests = (gates[number] for number in gates.reached([*roots, given]))
        read = {gate.detail[0] for gate in tests if gate.op == "in"}
        variables = sorted(read, key=lambda v: (self._places.get(v, -1), v))
        nodes = [ZERO, ONE]
        for variable in variables:
            if variable in self._places:
                start = self.builder.starts[self._places[variable]]
                nodes += range(start, start + old.sizes[variable])
            else:
                bus = modules[variable - len(old.sizes)]
                [undefined] = self.nodes([bus, old.negation(defined(old, bus))])
                nodes += [*self._buses[bus].tolist(), undefined]
        problem = gates.problem(variables, roots, given)
        sums, found = self._compiler(replace(problem, is_sequential=gates is not old))
        for pairs in sums:
            self._allowance.check(_DOING)
            nodes.append(self.builder.add([(nodes[a], nodes[b]) for a, b in pairs]))
        return [nodes[root] for root in found.tolist()]

    def _modules(self, roots: Sequence[int]) -> list[int]:
        """The highest direct buses whose variables the roots read in no other way."""
        gates, factoring, scopes = self._gates, self._factoring, self._factoring.scopes
        seen, stack, modules, outside = set[int](), list(roots), list[int](), 0
        while stack:
            while stack:
                if (number := stack.pop()) in seen:
                    continue
                seen.add(number)
                if gates[number].op in BUSES and scopes[number].bit_count() > 1:
                    own = [number, gates.negation(defined(gates, number))]
                    factoring.plan(own)
                    if factoring.direct.issuperset(own):
                        modules.append(number)
                        continue
                outside |= scopes[number] if gates[number].op == "in" else 0
                stack += gates[number].args
            groups = scopes.components(modules)
            modules = [bus for bus, *more in groups if not more and not scopes[bus] & outside]
            opened = {bus for group in groups for bus in group}.difference(modules)
            stack = [arg for bus in sorted(opened) for arg in gates[bus].args]
        return modules
