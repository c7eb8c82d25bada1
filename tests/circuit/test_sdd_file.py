import itertools
import random

import pytest
from pysdd.sdd import SddManager, Vtree

import nesy


@pytest.fixture
def saved(tmp_path):
    """A random CNF, saved by PySDD under a balanced vtree, with its number of models."""

    def saved(seed):
        rng = random.Random(seed)
        manager = SddManager.from_vtree(Vtree(var_count=8, vtree_type="balanced"))
        clauses = [[v * rng.choice([1, -1]) for v in rng.sample(range(1, 9), 3)] for _ in range(9)]
        node = manager.true()
        for a, b, c in clauses:
            node &= manager.literal(a) | manager.literal(b) | manager.literal(c)
        node.save(bytes(tmp_path / "f.sdd"))
        worlds = itertools.product([False, True], repeat=8)
        count = sum(all(any(w[abs(x) - 1] == (x > 0) for x in c) for c in clauses) for w in worlds)
        return tmp_path / "f.sdd", count

    return saved


@pytest.mark.parametrize("seed", range(8))
def test_counts_agree_with_enumeration(saved, seed):
    path, count = saved(seed)
    assert nesy.Circuit.from_sdd(path, variables=8).model_count() == count
    assert nesy.Circuit.from_sdd(path, variables=80).model_count() == count << 72


def test_unused_last_variables_are_counted(command, tmp_path, write):
    vtree, path = Vtree(var_count=4, var_order=[4, 3, 2, 1]), tmp_path / "f.sdd"
    manager = SddManager.from_vtree(vtree)
    (manager.literal(1) | manager.literal(2)).save(bytes(path))
    write("f.vtree", "vtree 1\nL 0 1\n")  # That of another SDD.
    with pytest.raises(nesy.InputError, match="at least 4 variables.*f.vtree"):
        nesy.Circuit.from_sdd(path)
    assert command("compile", path, "--variables", 4)[1].split()[-1] == "12"
    vtree.save(bytes(tmp_path / "f.vtree"))
    assert nesy.Circuit.from_sdd(path).model_count() == 12


def test_a_file_cut_anywhere_is_refused(saved, write):
    whole = saved(0)[0].read_bytes().rstrip()
    for size in [*range(0, len(whole), 23), *range(len(whole) - 40, len(whole))]:
        with pytest.raises(nesy.InputError, match="cut.sdd"):
            nesy.Circuit.from_sdd(write("cut.sdd", whole[:size]))


def test_a_file_as_windows_saves_it(saved, write):
    path, count = saved(1)
    changed = "\ufeff" + path.read_text().replace(" ", " \t").replace("\n", " \r\n\r\n")
    assert nesy.Circuit.from_sdd(write("w.sdd", changed), variables=8).model_count() == count


LEAVES = "sdd 5\nL 1 0 1\nL 2 0 -1\nL 3 2 2\nT 4\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAVES + "D 0 1 2 1 3 1 4\n", "line 6: the node's primes overlap"),
        (LEAVES + "D 0 1 2 1 2 2 3\n", "line 6: a prime and its sub share"),
        (LEAVES + "D 0 1 2 1 3 2 9\n", "line 6: node 9 is used before"),
        (LEAVES + "D 0 1 2 1 3 2\n", "line 6: .*cut short"),
        (LEAVES + "T 4\n", "line 6: node 4 is defined twice"),
        (LEAVES + "L 5 0 x\n", "line 6: .*whole numbers"),
        (LEAVES, "cut short: its header promises 5 nodes and it holds 4"),
        ("vtree 1\nL 0 1\n", "line 1: an SDD file starts with 'sdd'"),
        ("sdd 1\nL 0 0 99999999999\n", "the limit is 100,000"),
    ],
)
def test_what_is_not_an_sdd(write, text, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.Circuit.from_sdd(write("f.sdd", text))
