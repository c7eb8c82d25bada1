"""Random gates and buses, against a plain evaluation of every world."""

import itertools
import math
import random

import numpy as np
import pytest

from nesy.base.limits import Allowance, Limits
from nesy.circuit.circuit import compile_problem
from nesy.circuit.queries import Queries
from nesy.compilers import sum_of_products
from nesy.compilers.buses import boolean_form
from nesy.compilers.exclusion import exclusion
from nesy.compilers.gates import GateBuilder, Wiring
from nesy.compilers.simulation import compile_by_simulation

SIZES = (2, 3, 2, 3, 2, 2, 2)
WORLDS = np.array(list(itertools.product(*map(range, SIZES))))


class RandomGates:
    """Each gate's truth in every world, and each bus's position there, or -1 for none."""

    def __init__(self, seed):
        self.rng, self.gates = random.Random(seed), GateBuilder(SIZES)
        self.sharing = self.rng.choice([0, 0, 0.2, 0.6])

    def sides(self, variables):
        """Mostly disjoint, so that many formulas just pass the check and many just fail it."""
        variables = self.rng.sample(variables, len(variables))
        cut = self.rng.randint(1, max(1, len(variables) - 1))
        shared = variables[:1] if self.rng.random() < self.sharing else []
        return variables[:cut], variables[cut:] + shared or variables

    def formula(self, variables):
        rng, gates = self.rng, self.gates
        if len(variables) == 1 or rng.random() < 0.1:
            variable = rng.choice(variables)
            some = rng.sample(range(SIZES[variable]), rng.randrange(1, SIZES[variable]))
            return gates.member(variable, some), np.isin(WORLDS[:, variable], some)
        kind = rng.choice(["and", "or", "not", "if", "is", "is"])
        if kind == "is":
            bus, size, at, domain = self.bus(variables)
            some = rng.sample(range(size), rng.randint(1, size))
            return gates.all_of([domain, gates.test(bus, some)]), np.isin(at, some)
        if kind == "not":
            gate, truth = self.formula(variables)
            return gates.negation(gate), ~truth
        first, rest = self.sides(variables)
        (a, x), (b, y) = self.formula(first), self.formula(rest)
        if kind == "if":
            c, z = self.formula(rest)
            ways = [gates.all_of([a, b]), gates.all_of([gates.negation(a), c])]
            return gates.any_of(ways), np.where(x, y, z)
        return (gates.all_of([a, b]), x & y) if kind == "and" else (gates.any_of([a, b]), x | y)

    def bus(self, variables):
        """Also a gate for its having a value."""
        rng, gates = self.rng, self.gates
        first, rest = self.sides(variables)
        if len(variables) > 1 and rng.random() < 0.5:
            (a, m, x, d), (b, n, y, e) = self.bus(first), self.bus(rest)
            addends = tuple(range(m)), tuple(range(n)), tuple(range(m + n - 1))
            bus = gates.join(a, b, Wiring(m + n - 1, np.add.outer(*addends[:2]), addends))
            return bus, m + n - 1, np.where((x < 0) | (y < 0), -1, x + y), gates.all_of([d, e])
        (test, truth), guards, sources, rows = self.formula(first), [], [], []
        at = np.full(len(WORLDS), -1)
        for guard, holds in ((test, truth), (gates.negation(test), ~truth))[
            : rng.choice([1, 2, 2])
        ]:
            constant = None, 1, np.zeros(len(WORLDS), int), gates.true
            source, size, inner, domain = self.bus(rest) if len(variables) > 1 else constant
            rows.append(np.array([rng.randrange(3) for _ in range(size)]))
            at = np.where(holds & (inner >= 0), rows[-1][inner], at)
            guards.append(gates.all_of([guard, domain]))
            sources.append(source)
        return gates.select(guards, sources, Wiring(3, rows)), 3, at, gates.domain(guards)


def assert_counts(compiled, truths, seed):
    """Random integer weights tell any two different sets of worlds apart."""
    weights = [
        [random.Random(f"{seed} {v} {x}").randrange(1, 99) for x in range(3)] for v in range(7)
    ]
    each = np.array([math.prod(weights[v][x] for v, x in enumerate(w)) for w in WORLDS], object)
    flat = np.array([weights[v][x] for v, size in enumerate(SIZES) for x in range(size)])
    assert Queries(*compiled, SIZES).counts(flat) == [each[t].sum() for t in truths], seed


def problem_for(seed):
    made = RandomGates(seed)
    root, truth = made.formula(list(range(7)))
    given, known = made.formula([0, 1, 2]) if seed % 4 == 0 else (made.gates.true, truth | True)
    return (
        made.gates,
        [root, made.gates.negation(root)],
        given,
        [truth & known, ~truth & known, known],
    )


def test_a_circuit_counts_each_world_once_whether_or_not_it_needs_a_compiler(monkeypatch):
    monkeypatch.setattr(sum_of_products, "_SMALL", 0)
    allowance, compiled = Allowance(Limits(60, 4)), set()
    for seed in range(150):

        def compiler(problem, seed=seed):
            compiled.add(seed)
            return compile_problem(problem, allowance, False)

        gates, roots, given, truths = problem_for(seed)
        found = sum_of_products.circuit_for(gates, range(7), roots, given, compiler, allowance)
        assert_counts(found, truths, seed)
    assert 30 < len(compiled) < 120


@pytest.mark.parametrize("adders", [False, True])
def test_buses_written_out_and_simulated_keep_their_meaning(adders):
    for seed in range(40):
        gates, roots, given, truths = problem_for(seed)
        gates, (*roots, given) = boolean_form(gates, [*roots, given], lambda: None, adders=adders)
        found = compile_by_simulation(gates.problem(range(7), roots, given), lambda *_: None)
        assert_counts(found, truths, seed)


def test_formulas_that_are_said_to_exclude_one_another_do():
    accepted = 0
    for seed in range(400):
        made = RandomGates(seed)
        gates, tests, formulas = made.gates, [made.formula([v, v + 1]) for v in (0, 2, 4)], []
        for _ in range(made.rng.randint(2, 3)):
            signs = [(test, made.rng.random() < 0.5) for test in tests if made.rng.random() < 0.9]
            gate = gates.all_of([g if sign else gates.negation(g) for (g, _), sign in signs])
            truth = np.all([WORLDS[:, 0] >= 0, *(t == sign for (_, t), sign in signs)], axis=0)
            formulas.append((gate, truth))
        if exclusion(gates, [gate for gate, _ in formulas], lambda _: None).is_exclusive:
            accepted += 1
            assert np.sum([truth for _, truth in formulas], axis=0).max() <= 1, seed
    assert 100 < accepted < 350
