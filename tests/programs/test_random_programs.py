import math
from collections import Counter
from functools import cache, partial
from itertools import count, product
from unittest import mock

import pytest
from problog import cycles, get_evaluatable
from problog.errors import ProbLogError
from problog.program import PrologString

import nesy
from benchmarks import generated_programs
from nesy.compilers import portfolio
from nesy.compilers.cycles import break_cycles
from nesy.compilers.decision_dnnf import compile_decision_dnnf
from nesy.compilers.frontier import compile_frontier
from nesy.compilers.sdd import compile_sdd
from nesy.compilers.vtrees import Vtrees
from tests.worlds import RandomProgram, text

SEEDS = range(100)


@cache
def case(seed):
    program = RandomProgram(seed)
    return str(program), program.marginals()


def ours(text):
    try:
        return {atom: p for atom, p in nesy.Program(text).query().items() if p}
    except nesy.InputError as error:
        assert "evidence is impossible" in str(error)  # noqa: PT017
        return None


def problog(text):
    calls, break_cycles = count(), cycles._break_cycles

    def budgeted(*args, **options):
        if next(calls) > 5000:
            raise ProbLogError("Breaking these cycles could take it hours.")
        return break_cycles(*args, **options)

    with mock.patch.object(cycles, "_break_cycles", budgeted):
        found = get_evaluatable("sdd").create_from(PrologString(text)).evaluate()
    return {str(atom): p for atom, p in found.items() if p > 1e-14}


def approx(expected):
    return None if expected is None else pytest.approx(expected, rel=1e-9)


def test_marginals_are_those_of_enumeration():
    for seed in SEEDS:
        assert ours(case(seed)[0]) == approx(case(seed)[1]), seed
    assert 10 < sum(case(seed)[1] is None for seed in SEEDS) < len(SEEDS) / 2


def test_marginals_are_problogs_on_programs_too_large_to_enumerate():
    outcomes = Counter()
    for seed in range(1000, 1150):
        program = str(RandomProgram(seed, most_worlds=10**9))
        try:
            expected = problog(program)
        except (ProbLogError, AssertionError) as error:  # It fails on some stratified programs.
            if type(error).__name__ != "InconsistentEvidenceError":
                continue
            expected = None
        outcomes[expected is None] += 1
        assert ours(program) == approx(expected), seed
    assert outcomes[False] > 80


METHODS = {
    "iteration": lambda p: partial(compile_sdd, p, Vtrees(p).by_use, measure=False),
    "elimination": lambda p: partial(
        compile_sdd, break_cycles(p, unroll=False), Vtrees(p).by_frontier, measure=False
    ),
    "unrolling": lambda p: partial(
        compile_sdd, break_cycles(p, unroll=True), Vtrees(p).by_elimination, measure=False
    ),
    "frontier": lambda p: partial(compile_frontier, p),
    "completion": lambda p: partial(compile_decision_dnnf, break_cycles(p, unroll=True)),
}


@pytest.fixture(params=METHODS)
def _one_method(request, monkeypatch):
    def strategies(problem, measure):
        yield portfolio._Member(METHODS[request.param](problem))

    monkeypatch.setattr(portfolio, "_strategies", strategies)
    monkeypatch.setattr("nesy.compilers.isolation._MOST_EFFORT", math.inf)


@pytest.mark.usefixtures("_one_method")
def test_each_compiler_is_right_alone():
    for seed in SEEDS[:80]:
        assert ours(case(seed)[0]) == approx(case(seed)[1]), seed


@cache
def generated(name, size):
    text = getattr(generated_programs, name)(size)
    return text, problog(text)


@pytest.mark.usefixtures("_one_method")
@pytest.mark.parametrize(
    ("name", "size"),
    [
        *[("undirected_grid", 3), ("smokers_observed", 3), ("random_graph", 12)],
        *[("network", 3), ("tree_network", 12), ("markov", 4), ("dice", 3), ("collected", 4)],
    ],
)
def test_the_benchmarks_programs_agree_with_problog(name, size):
    text, expected = generated(name, size)
    assert ours(text) == approx(expected)


def possible(seeds):
    return [(RandomProgram(seed), nesy.Program(case(seed)[0])) for seed in seeds if case(seed)[1]]


def test_a_theory_allows_just_the_programs_worlds():
    for reference, program in possible(SEEDS[:40]):
        theory, found = program.theory(), set()
        for values in product(*(concept.values for concept in theory.vocabulary)):
            decided = theory.decide(dict(zip(theory.vocabulary.names, values, strict=True)))
            if None not in decided.values():
                found.add(frozenset(atom for atom, holds in decided.items() if holds))
        assert found == {frozenset(map(text, true)) for _, true in reference.worlds()}


def test_proofs_about_atoms_agree_with_enumeration():
    verdicts = Counter()
    for reference, program in possible(SEEDS[:40]):
        worlds = [true for _, true in reference.worlds()]
        pairs = list(zip(reference.atoms, reference.atoms[3:], strict=False))
        claims = [f"property p{i}: not {text(a)} or {text(b)}." for i, (a, b) in enumerate(pairs)]
        for (a, b), verdict in zip(pairs, nesy.verify(program, " ".join(claims)), strict=True):
            holds = all(a not in true or b in true for true in worlds)
            assert verdict.verdict == ("proved" if holds else "refuted")
            verdicts[holds] += 1
    assert min(verdicts.values()) > 50


def test_the_most_probable_world_is_the_heaviest():
    checked = 0
    for reference, program in possible(SEEDS):
        world, worlds = program.most_probable(), list(reference.worlds())
        # Choices that no query reaches are summed out, which enumeration here does not do.
        instances = [x for c in reference.clauses if c.heads[0][0] for x in c.instances()]
        if len(world.choices) == len(instances):
            most, checked = max(p for p, _ in worlds), checked + 1
            assert world.probability == pytest.approx(most / sum(p for p, _ in worlds))
            heaviest = [set(map(text, true)) for p, true in worlds if math.isclose(p, most)]
            assert {atom for atom, holds in world.queries.items() if holds} in heaviest
    assert checked > 20
