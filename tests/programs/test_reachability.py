"""The breadth-first compiler and its frontier-based search, against enumeration of the worlds."""

import contextlib
import math
import random
from collections import Counter
from functools import reduce
from itertools import product
from operator import and_, or_
from unittest import mock

import numpy as np
import pytest

import nesy
from benchmarks import generated_programs
from nesy.circuit.queries import Queries
from nesy.compilers import diagrams, linear_regions
from nesy.compilers.breadth_first import compile_breadth_first, plan_for
from nesy.compilers.cycles import cycles_of
from nesy.compilers.linear_recursion import with_paths
from nesy.programs import inference
from tests.programs.random_graphs import RECURSIONS, graph_program
from tests.worlds import RandomProgram


def problems(text):
    """The first problem that the program's queries give the compilers, if there is any."""
    spy = mock.patch.object(inference, "compile_problem", side_effect=nesy.InputError("Stop."))
    with spy as calls, contextlib.suppress(nesy.InputError):
        nesy.Program(text).query()
    return [call.args[0] for call in calls.call_args_list]


def enumerated(problem, weights):
    """Each root's weight, from every gate's truth in every world."""
    worlds = np.array(list(product(*map(range, problem.sizes))))
    true, false = np.ones(len(worlds), bool), np.zeros(len(worlds), bool)
    truths = [false] * len(problem.gates)

    def update(number):
        op, args, detail = problem.gates[number]
        before, parts = truths[number], [truths[arg] for arg in args]
        if op == "in":
            truths[number] = np.isin(worlds[:, detail[0]], detail[1])
        elif op == "and":
            truths[number] = reduce(and_, parts, true)
        else:
            truths[number] = reduce(or_, parts, false) ^ (op == "not")
        return (before != truths[number]).any()

    spans = {cycle.span.stop - 1: cycle.span for cycle in cycles_of(problem)}
    for number in range(len(truths)):
        update(number)
        while sum(map(update, spans.get(number, ()))):
            pass
    mass = math.prod((row[worlds[:, v]] for v, row in enumerate(weights)), start=true * 1.0)
    return [mass[truths[root] & truths[problem.given]].sum() for root in problem.wanted]


def check(problem, seed):
    rng = np.random.default_rng(seed)
    weights = [rng.dirichlet(np.ones(size)) for size in problem.sizes]
    order = rng.permutation(len(problem.sizes)).tolist()
    sums, roots = compile_breadth_first(plan_for(problem, order), lambda *_: None)
    found = Queries(sums, roots, ()).log_totals(np.log([[*(x for w in weights for x in w)]]))
    assert np.exp(found[0]) == pytest.approx(enumerated(problem, weights), rel=1e-9), seed


def kinds(problem):
    return Counter(gate.op for gate in with_paths(problem, lambda _: None).gates)


@pytest.fixture
def _eager(monkeypatch):
    """Small problems take the paths that are meant for large ones."""
    monkeypatch.setattr(linear_regions, "_LEAST_VERTICES", 0)
    monkeypatch.setattr(diagrams, "_LEAST_COLLECTED", 0)


@pytest.mark.usefixtures("_eager")
def test_programs_about_paths_agree_with_enumeration():
    seen = Counter()
    for seed in range(3 * len(RECURSIONS)):
        for problem in problems(graph_program(seed, most_nodes=4, most_edges=6)):
            check(problem, seed)
            seen.update(set(kinds(problem)))
    assert min(seen["path"], seen["feedback"]) >= 8


@pytest.mark.usefixtures("_eager")
def test_random_programs_agree_with_enumeration():
    for seed in range(40):
        for problem in problems(str(RandomProgram(seed))):
            check(problem, seed)


def test_a_clash_of_hashes_changes_no_answer(monkeypatch):
    hashes = diagrams._hashes
    monkeypatch.setattr(diagrams, "_hashes", lambda table: hashes(table) % np.uint64(3))
    for seed in (0, 1, 11):
        for problem in problems(graph_program(seed, most_nodes=4, most_edges=6)):
            check(problem, seed)


def test_a_frontier_may_be_wider_than_a_machine_word():
    rng = random.Random(0)
    switches = "".join(f"0.3::on({i}). " for i in range(6))
    arcs = "".join(f"e({a},{rng.randrange(80)}) :- on({a % 6}). " for a in [*range(80)] * 3)
    [problem] = problems(f"{switches} {arcs} r(0). r(Y) :- r(X), e(X,Y). query(r(7)).")
    with mock.patch.object(diagrams, "_hashes", wraps=diagrams._hashes) as calls:
        check(problem, 0)
    assert any(call.args[0].dtype == object for call in calls.call_args_list)


RING = "".join(f"0.5::e({i},{(i + 1) % 5}). 0.5::up({i}). n({i}). " for i in range(5))


@pytest.mark.parametrize("recursion", RECURSIONS[:7])
def test_each_way_to_write_a_closure_takes_fewer_searches_than_pairs(recursion):
    rules = f"p(X,Y) :- e(X,Y). {recursion} q :- n(X), up(X), p(X,Y), X \\== Y, up(Y). query(q)."
    [problem] = problems(RING + "e(X,Y) :- n(X), Y is (X+4) mod 5, up(X), up(Y). " + rules)
    found = kinds(problem)
    assert found["feedback"] == 0
    assert 0 < found["path"] < 10
    check(problem, 0)


def test_the_cycles_of_all_start_points_share_one_graph_and_give_a_small_circuit():
    text = generated_programs.pathfinder(4)
    [problem] = problems(text)
    assert kinds(problem)["graph"] == 1
    sums, _ = compile_breadth_first(plan_for(problem, range(40)), lambda *_: None)
    assert len(sums.left) < 3000
    # By sampling: each cell takes the least number among those that it is joined to.
    rng, rows = np.random.default_rng(0), 20_000
    across, down = rng.random((2, rows, 4, 3)) < 0.5
    parts = np.tile(np.arange(16).reshape(4, 4), (rows, 1, 1))
    for _, (view, dashes) in product(range(15), [(parts, across), (parts.swapaxes(1, 2), down)]):
        least = np.where(dashes, np.minimum(view[..., 1:], view[..., :-1]), 16)
        for side in (view[..., 1:], view[..., :-1]):
            np.minimum(side, least, out=side)
    dotted = np.where(rng.random((rows, 16)) < 0.1, parts.reshape(rows, 16), -1 - np.arange(16))
    share = (np.diff(np.sort(dotted)) == 0).any(axis=1).mean()
    assert nesy.Program(text).query()["connected"] == pytest.approx(share, abs=0.012)


def test_a_graph_with_no_cycle_is_searched_too():
    text = generated_programs.grid(6)
    [problem] = problems(text)
    assert kinds(problem)["path"] == 1
    # Row by row, the distribution of the set of cells that are reached.
    sets = Counter({(True,) + (False,) * 5: 1.0})
    for j in ([*range(6)] * 6)[1:]:
        sets, before = Counter(), sets
        for row, p in before.items():
            missed = 0.4 ** (row[j] + (j > 0 and row[j - 1]))
            for is_reached, q in ((False, missed), (True, 1 - missed)):
                sets[(*row[:j], is_reached, *row[j + 1 :])] += p * q
    sums, roots = compile_breadth_first(plan_for(problem, range(60)), lambda *_: None)
    found = Queries(sums, roots, ()).log_totals(np.log([[0.4, 0.6] * 60]))[0, 0]
    assert math.exp(found) == pytest.approx(sum(p for row, p in sets.items() if row[-1]))
