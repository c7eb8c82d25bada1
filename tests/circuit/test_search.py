"""The top-down compiler's circuits, node by node against truth tables."""

import itertools
import math
import random
import sys
import threading
from functools import reduce
from operator import and_, mul, or_, xor

import numpy as np
import pytest

import nesy
from nesy.compilers import decision_dnnf, portfolio
from nesy.compilers.decision_dnnf import KERNELS, compile_decision_dnnf
from nesy.compilers.gates import GateBuilder, Problem
from nesy.compilers.native import object_code
from nesy.compilers.native.library import Library
from nesy.compilers.native.object_code import stored
from nesy.compilers.pseudo_boolean import without_sums
from tests.corpus import dimacs

SEEDS = range(60)


def random_cnf(seed):
    """Clauses may be repeated, empty or always true. Some define gates or equate literals."""
    rng = random.Random(seed)
    count = rng.randint(1, 13)
    gates = GateBuilder([2] * count)

    def literals(size, top=count):
        return [rng.randint(1, top) * rng.choice([1, -1]) for _ in range(size)]

    sizes = rng.choice([[2], [3], [4], [2, 3, 3, 5], [1, 2, *[3] * 9], [0, *[4] * 90]])
    clauses = [literals(rng.choice(sizes)) for _ in range(rng.randint(0, max(sizes) * count))]
    for gate in range(3, count + 1) if seed % 2 else ():
        a, b = literals(2, gate - 1)
        both = [[-gate, a], [-gate, b], [gate, -a, -b]]
        parity = [[-gate, a, b], [-gate, -a, -b], [gate, -a, b], [gate, a, -b]]
        clauses = clauses[1:] + rng.choice([[], both, both[1:], parity, [[gate, a], [-gate, -a]]])
    tests = [[gates.member(abs(x) - 1, [x > 0]) for x in c] for c in clauses + clauses[:2]]
    root = gates.add("and", [gates.add("or", clause) for clause in tests])
    order = rng.choice([range(count), rng.sample(range(count), count)])
    problem = gates.problem(order, [root])
    return Problem(problem.sizes, problem.gates, problem.roots, None, rng.choice([0, count // 2]))


def random_gates(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 2, 2, 3]) for _ in range(rng.randint(0, 7))]
    gates = GateBuilder([*sizes, rng.choice([2, 4, 14])])
    made = [gates.true, gates.false][: seed % 3]
    for variable, size in 2 * list(enumerate(gates.sizes)):
        made.append(gates.member(variable, rng.sample(range(size), rng.randint(1, 1 + size // 2))))
    for _ in range(rng.randint(0, 25)):
        op = rng.choice(["and", "and", "or", "or", "not", "xor"])
        made.append(gates.add(op, rng.choices(made, k=1 if op == "not" else rng.randint(2, 3))))
    for _ in range(rng.choice([0, 0, 2])):
        args, low = rng.choices(made, k=rng.randint(0, 6)), rng.randint(-2, 4)
        terms = tuple((rng.choice([1, -2, 3]) if seed % 4 else 1,) for _ in args)
        if seed % 8 > 4:  # A term of several values, of which at most one holds.
            args += [gates.member(len(sizes), [position]) for position in (0, 1)]
            terms += ((2, -1),)
        bounds = rng.choice([(low, low), (low, low + 2), (low, math.inf), (-math.inf, low)])
        made.append(gates.add("sum", args, (terms, *bounds)))
    roots = rng.choices(made[-8:], k=rng.choice([0, 1, 1, 2, 4]))
    given = rng.choice([gates.true, gates.add("and", rng.choices(made[-8:], k=2)), made[-1]])
    return gates.problem(range(len(gates.sizes)), roots, None if roots and seed % 2 else given)


def check(problem, sums, roots):
    """Each product is decomposable, each sum is deterministic, and each root has its models."""
    worlds = np.array(list(itertools.product(*map(range, problem.sizes))))
    everywhere, truths = np.ones(len(worlds), bool), []
    for op, args, detail in problem.gates:
        parts = [truths[arg] for arg in args]
        if op == "in":
            truths.append(np.isin(worlds[:, detail[0]], detail[1]))
        elif op == "sum":
            total = sum(map(mul, itertools.chain(*detail[0]), parts), 0 * everywhere)
            truths.append((detail[1] <= total) & (total <= detail[2]))
        elif op == "not":
            truths.append(~parts[0])
        else:
            join = {"and": and_, "or": or_, "xor": xor}[op]
            truths.append(reduce(join, parts, everywhere if op == "and" else ~everywhere))
    given = everywhere if problem.given is None else truths[problem.given]
    each = 2**problem.hidden
    expected = [(truths[x] & given).reshape(-1, each).any(axis=1) for x in problem.wanted]

    models, scopes = [~everywhere[::each], everywhere[::each]], [0, 0]
    for variable, size in enumerate(problem.sizes[: problem.shown]):
        models += [worlds[::each, variable] == position for position in range(size)]
        scopes += [1 << variable] * size
    assert sums.first == len(models)
    for pairs in sums:
        assert not any(scopes[a] & scopes[b] for a, b in pairs)
        total = sum((models[a] & models[b]).astype(int) for a, b in pairs)
        assert total.max() == 1
        models.append(total > 0)
        scopes.append(reduce(or_, (scopes[a] | scopes[b] for a, b in pairs)))
    assert np.array_equal([models[root] for root in roots], expected)
    assert [root != 0 for root in roots] == [table.any() for table in expected]


def compiled(problem):
    return compile_decision_dnnf(without_sums(problem), lambda *_: None)


@pytest.fixture(params=["roomy", "cramped"])
def _settings(request, monkeypatch):
    """Cramped, small formulas take the paths that only large ones do otherwise."""
    for name, value in CRAMPED.items() if request.param == "cramped" else ():
        monkeypatch.setattr(f"nesy.compilers.{name}", value)


CRAMPED = {
    "decision_dnnf._HEAD_START": 0,
    "decision_dnnf._HANDICAP": 1,
    "native.library._SHORTEST_SLICE": 50,
    "preprocessing._TICKS_PER_LITERAL": 1,
    "pseudo_boolean._MOST_CLAUSES": 2,
    "top_down.cdcl._SHORTEST_GAP": 0,
    "top_down.search._MOST_WORDS": 20,
    "tree_decomposition._LONGEST_CLIQUE": 3,
    "tree_decomposition._MOST_NEIGHBOURS": 8,
    "tree_decomposition._PIECE": 1,
    "tree_decomposition._TALLEST": 2,
    "tree_decomposition._WIDEST": 5,
    "tseitin._GROUP": 2,
    "tseitin._LONGEST": 3,
}


@pytest.mark.usefixtures("_settings")
@pytest.mark.parametrize("generate", [random_cnf, random_gates])
def test_a_random_problem_has_just_its_models(generate):
    for seed in SEEDS:
        check(generate(seed), *compiled(generate(seed)))


def test_the_interpreter_and_machine_code_give_one_circuit(monkeypatch):
    def trace(problem):
        calls = []
        sums, roots = compile_decision_dnnf(without_sums(problem), lambda *call: calls.append(call))
        return list(sums), roots.tolist(), calls

    problems = [*map(random_cnf, SEEDS[:15]), *map(random_gates, SEEDS[:15])]
    KERNELS.prepare()
    native = list(map(trace, problems))
    monkeypatch.setattr(decision_dnnf, "KERNELS", Library(*KERNELS._kernels))
    monkeypatch.setattr(Library, "_seek_machine_code", lambda _: None)
    assert list(map(trace, problems)) == native


def test_a_search_goes_on_in_machine_code_once_that_is_built(monkeypatch):
    KERNELS.prepare()
    code, problem, library = stored(KERNELS._paths()), random_gates(3), Library(*KERNELS._kernels)
    monkeypatch.setattr(decision_dnnf, "KERNELS", library)
    monkeypatch.setattr("nesy.compilers.native.library._SHORTEST_SLICE", 10)

    def watch(*_):
        if library._interpreted > 300:
            library._built.append(code)

    check(problem, *compile_decision_dnnf(without_sums(problem), watch))
    assert library._machine_code


def test_stored_machine_code_is_used_unless_it_is_damaged(tmp_path):
    KERNELS.prepare()
    code, paths = stored(KERNELS._paths()), [tmp_path / "file/code", tmp_path / "code"]
    (tmp_path / "file").touch()
    code.store(paths)
    assert stored(paths) == code
    whole = paths[1].read_bytes()
    for damaged in (b"", whole[:-1], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]):
        paths[1].write_bytes(damaged)
        assert stored(paths) is None


@pytest.mark.parametrize("limit", [{"seconds": 0.2}, {"gigabytes": 0.002}])
def test_a_cnf_is_held_to_its_limits_with_no_child(write, monkeypatch, limit):
    KERNELS.prepare()
    monkeypatch.delattr("nesy.compilers.isolation.compile_in_child")
    rng = random.Random(0)
    clauses = [[v * rng.choice([1, -1]) for v in rng.sample(range(1, 301), 3)] for _ in range(600)]
    with pytest.raises(nesy.LimitError, match=f"300 variables passed the limit of .* {min(limit)}"):
        nesy.Circuit.from_cnf(write("f.cnf", dimacs(300, clauses)), **limit)


def test_a_long_clause(write):
    path = write("f.cnf", dimacs(3000, [range(1, 3001)]))
    assert nesy.Circuit.from_cnf(path).model_count() == 2**3000 - 1


def test_an_attempt_that_never_had_a_turn_is_abandoned_at_once():
    def endless(watch):
        while True:
            watch(1, 0, 0)

    attempt = portfolio._Attempt(portfolio._Member(endless), lambda *_: None, 0)
    leaving = threading.Thread(target=attempt.abandon, daemon=True)
    leaving.start()
    leaving.join(10)
    assert not leaving.is_alive()


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such modes.")
def test_machine_code_that_anyone_could_have_written_is_not_loaded(tmp_path):
    code, path = object_code.ObjectCode(b"code", ["name"]), tmp_path / "some.kernels"
    code.store([path])
    assert object_code.stored([path]) == code
    path.chmod(0o666)
    assert object_code.stored([path]) is None


def test_stored_machine_code_is_for_one_layout_of_the_fields(tmp_path):
    assert object_code.paths_for(tmp_path, "a b") != object_code.paths_for(tmp_path, "b a")
