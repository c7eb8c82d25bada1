"""Damaged DIMACS and SDD files are refused, or mean what their text says."""

import itertools
import random
import re

import nesy
from nesy.circuit.dimacs import read_cnf

CNF = "c title\np cnf 4 3\n1 -2 0\n2 3 -4 0\n-1 4 0\n"
SDD = (
    "sdd 8\nL 1 0 1\nL 2 0 -1\nL 3 2 2\nL 6 2 -2\nL 7 4 3\nT 4\nD 5 3 2 3 7 6 4\nD 0 1 2 1 5 2 3\n"
)
COUNT = 600
PIECES = [*"0123457-+ \n\n%cpDFTL\0\xb2\u0663", "9" * 5000, "1_0", "-0", "1.0"]


def damaged(text, count):
    rng = random.Random(0)
    for _ in range(count):
        words = re.findall(r"\w+|.", text, re.DOTALL)
        for _ in range(rng.randrange(1, 3)):
            at = rng.randrange(len(words))
            words[at : at + rng.randrange(2)] = rng.choices(PIECES, k=rng.randrange(2))
        yield "".join(words)


def holds(text, world):
    """The last node of an SDD, straight from its definition."""
    truth = {}
    for kind, *fields in (x.split() for x in text.split("\n") if x.strip()[:1] in tuple("DFTL")):
        name, *rest = map(int, fields)
        if kind == "L":
            truth[name] = world[abs(rest[1]) - 1] == (rest[1] > 0)
        else:
            pairs = zip(rest[2::2], rest[3::2], strict=True)
            truth[name] = kind == "T" or any(truth[prime] and truth[sub] for prime, sub in pairs)
    return truth[name]


def test_a_damaged_sdd_is_refused_or_counted_as_written(write):
    read = 0
    for text in damaged(SDD, COUNT):
        try:
            found = nesy.Circuit.from_sdd(write("f.sdd", text), variables=5).model_count()
        except nesy.InputError:
            continue
        assert found == sum(holds(text, x) for x in itertools.product([False, True], repeat=5))
        read += 1
    assert 0 < read < COUNT


def test_no_damage_to_a_cnf_gives_a_traceback(write):
    read = 0
    for text in damaged(CNF, COUNT):
        try:
            problem = read_cnf(write("f.cnf", text)).problem
        except nesy.InputError:
            continue
        assert all(x.detail[0] < len(problem.sizes) for x in problem.gates if x.op == "in")
        read += 1
    assert 0 < read < COUNT
