import itertools
import random

import pytest

import nesy

EVEN_ODD = [(0, 6), (2, 8), (4, 6), (4, 8), (1, 5), (3, 7), (1, 9), (3, 9)]
HALF = [(0, 0), (0, 1), (2, 3), (2, 4)]


def mirrored(pairs):
    return [*pairs, *(pair[::-1] for pair in pairs)]


def analyse(label, size, slots, support, family, **options):
    names = "abcd"[:slots]
    rules = [
        f"y = {label(*world)} if {' and '.join(map('{} = {}'.format, names, world))}."
        for world in itertools.product(range(size), repeat=slots)
    ]
    theory = nesy.parse_theory("\n".join(rules), dict.fromkeys(names, range(size)))
    rows = support and [dict(zip(names, world, strict=True)) for world in support]
    return nesy.find_shortcuts(
        theory, support=rows, prior=nesy.AlignmentPrior(family=family), **options
    )


@pytest.mark.parametrize(
    ("label", "size", "slots", "support", "per_concept", "shared"),
    [
        (lambda a, b: a + b, 10, 2, None, 1, 1),
        (lambda a, b: a + b, 10, 2, mirrored(EVEN_ODD), 1296, 36),
        (lambda a, b: a + b, 11, 2, mirrored(EVEN_ODD), 2401, 49),
        (lambda a, b: a + b, 10, 2, EVEN_ODD, 36, 36),
        (lambda a, b: a + b, 5, 2, mirrored(HALF), 9, 3),
        (lambda a, b: a * b, 10, 2, None, 1, 1),
        (lambda a, b: (a + b) % 2, 10, 2, None, 2 * 5**20, 2 * 5**10),
        (lambda *bits: sum(bits) % 2, 2, 4, None, 8, 2),
    ],
)
def test_known_counts(label, size, slots, support, per_concept, shared):
    assert analyse(label, size, slots, support, "per_concept").maps == per_concept
    assert analyse(label, size, slots, support, "shared").maps == shared


@pytest.mark.parametrize("family", ["per_concept", "shared"])
@pytest.mark.parametrize("seed", range(25))
def test_counts_and_witnesses_agree_with_brute_force(seed, family):
    rng = random.Random(seed)
    worlds = list(itertools.product(range(3), repeat=2))
    labels = {world: rng.randrange(2 + seed % 2) for world in worlds}
    support = rng.sample(worlds, rng.randint(1, 9))
    tables = list(itertools.product(range(3), repeat=3))
    maps = (
        zip(tables, tables, strict=True)
        if family == "shared"
        else itertools.product(tables, tables)
    )
    images = {tuple((f[a], g[b]) for a, b in support) for f, g in maps}
    kept = [image for image in images if [labels[w] for w in image] == [labels[w] for w in support]]

    found = analyse(lambda *world: labels[world], 3, 2, support, family)
    assert (found.maps, found.identified) == (len(kept), len(kept) == 1)
    assert (found.witness is None) == found.identified

    def read(world):
        return tuple(
            (found.witness or {}).get(n, {}).get(v, v) for n, v in zip("ab", world, strict=True)
        )

    assert tuple(map(read, support)) in kept
    assert (list(map(read, support)) == support) == found.identified
    wrong = [dict(zip("ab", w, strict=True)) for w in worlds if labels[read(w)] != labels[w]]
    assert found.mislabelled in (wrong or [None])


def test_values_never_seen_are_listed_apart():
    found = analyse(lambda a, b: a + b, 3, 2, [(0, 0)], "shared")
    assert (found.maps, found.unseen) == (1, {"a": (1, 2), "b": (1, 2)})


def test_bad_input_and_limits():
    with pytest.raises(nesy.InputError, match="Row 1 of the support: 7 is not a value of 'b'"):
        analyse(max, 3, 2, [(0, 0), (0, 7)], "shared")
    with pytest.raises(nesy.InputError, match="support is empty"):
        analyse(max, 3, 2, [], "shared")
    with pytest.raises(nesy.InputError, match="not a family"):
        nesy.AlignmentPrior(family="sharde")
    with pytest.raises(nesy.LimitError, match="seconds"):
        analyse(max, 3, 2, None, "shared", seconds=1e-9)


@pytest.mark.parametrize(("second", "is_noted"), [("x", True), ("z", False)])
def test_two_concepts_from_one_input_are_past_the_narrow_families(second, is_noted):
    program = nesy.Program(f"nn(f, [X])::p(X). nn(g, [X])::q(X). y :- p(x), q({second}). query(y).")
    found = nesy.find_shortcuts(program)
    assert (found.identified, "read from the same input" in str(found)) == (True, is_noted)
