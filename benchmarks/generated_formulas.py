"""CNF formulas of any size, as lists of DIMACS clauses."""

import random
from itertools import combinations, product


def random_3cnf(variables, clauses):
    rng = random.Random(variables * clauses)
    scopes = (rng.sample(range(1, variables + 1), 3) for _ in range(clauses))
    return [[v * rng.choice([1, -1]) for v in scope] for scope in scopes]


def independent_sets(height, width):
    cell = {place: n for n, place in enumerate(product(range(height), range(width)), 1)}
    near = ((n, cell.get((i + d, j + 1 - d))) for (i, j), n in cell.items() for d in (0, 1))
    return [[-a, -b] for a, b in near if b]


def queens(size):
    cells = enumerate(product(range(size), repeat=2), 1)
    return [[size * i + j + 1 for j in range(size)] for i in range(size)] + [
        [-m, -n]
        for (m, (a, b)), (n, (c, d)) in combinations(cells, 2)
        if a == c or b == d or abs(a - c) == abs(b - d)
    ]


def colouring(vertices, edges, colours):
    """The proper colourings of a random graph."""
    own = [range(colours * v + 1, colours * (v + 1) + 1) for v in range(vertices)]
    joined = random.Random(vertices * edges).sample(list(combinations(own, 2)), edges)
    return [
        *map(list, own),
        *([-a, -b] for choices in own for a, b in combinations(choices, 2)),
        *([-a, -b] for one, other in joined for a, b in zip(one, other, strict=True)),
    ]


def shuffled_dimacs(clauses):
    """The text of a file, with the variables renumbered so that their order gives no hint."""
    count = max(abs(literal) for clause in clauses for literal in clause)
    names = random.Random(0).sample(range(1, count + 1), count)
    lines = [" ".join(str(names[abs(x) - 1] * x // abs(x)) for x in c) + " 0" for c in clauses]
    return "\n".join([f"p cnf {count} {len(clauses)}", *lines, ""])
