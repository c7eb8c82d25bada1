"""Seeded random programs about paths, in the many ways that people write them."""

import random
from itertools import permutations, product

RECURSIONS = [
    "p(X,Y) :- p(X,Z), e(Z,Y).",
    "p(X,Y) :- e(X,Z), p(Z,Y).",
    "p(X,Y) :- p(X,Z), e(Z,Y), up(Z), X \\== Y.",
    "p(X,Y) :- p(X,Z), p(Z,Y).",
    "p(X,Y) :- p(X,Z), p(Z,Y), X \\== Y.",
    "p(X,Y) :- p(X,Z), up(Z), p(Z,Y).",
    "p(X,Y) :- p(X,Z), p(Z,Y). p(X,Y) :- p(Y,X).",
    # Each of these is nearly one of the above, and has another meaning.
    "p(X,Y) :- p(X,Z), p(Z,Y), up(X).",
    "p(X,Y) :- p(X,Z), p(Z,Y), up(Y).",
    "p(X,Y) :- p(X,Z), p(Z,Y), (X + 2*Y + Z) mod 4 > 0.",
    "p(X,Y) :- p(X,Z), p(Z,Y), X < Z.",
    "p(X,Y) :- p(Z,X), p(Z,Y).",
    "p(X,Y) :- p(X,Z), p(Z,Y). p(X,Y) :- p(Y,X), X < Y.",
    "p(X,Y) :- p(X,Z), p(Z,Y). p(X,Y) :- p(Y,X), up(X).",
    "p(X,Y) :- p(X,Z), p(Z,Y). p(X,0) :- p(X,1).",
    "p(X,Y) :- p(X,Z), p(Z,W), p(W,Y).",
    "p(X,Y) :- e(X,Z), p(Z,W), e(Y,W).",
]
READERS = """
q(0) :- n(X), up(X), p(X,Y), X \\== Y, up(Y).
q(1) :- n(X), n(Y), up(X), \\+ p(X,Y), up(Y).
q(2) :- p(0,X), p(X,1).
q(3) :- p(X,X), \\+ up(X).
q(4) :- r(2).
q(5) :- p(0,Y), e(Y,Z), \\+ p(1,Z).
r(X) :- p(0,X), up(X).
r(X) :- r(Y), e(X,Y), \\+ p(X,Y).
"""


def graph_program(seed, most_nodes=5, most_edges=8):
    """Edges may be one-way, certain, exclusive or acyclic, and negation reads the recursion."""
    rng = random.Random(seed)
    nodes = range(rng.randint(3, most_nodes))
    pairs = list(product(nodes, nodes) if rng.random() < 0.2 else permutations(nodes, 2))
    if is_acyclic := rng.random() < 0.25:
        pairs = [(a, b) for a, b in pairs if a < b]
    edges = rng.sample(pairs, min(len(pairs), rng.randint(most_edges // 2, most_edges)))
    certain = rng.choice([0, 0.1, 0.3])
    lines = [f"n({x}). {rng.choice(['', '0.4::', '0.7::'])}up({x})." for x in nodes]
    while edges:
        atom, kind = "link({},{})".format(*edges.pop()), rng.random()
        if kind < 0.2 and edges:
            lines.append(f"0.3::{atom}; 0.5::" + "link({},{}).".format(*edges.pop()))
        else:
            lines.append(f"{atom}." if kind > 1 - certain else f"0.{rng.randint(1, 9)}::{atom}.")
    lines.append(rng.choice(["e(X,Y) :- link(X,Y).", "e(X,Y) :- link(X,Y), up(Y)."]))
    if not is_acyclic and rng.random() < 0.6:
        back = rng.choice(["link(Y,X)", "link(Y,X), \\+ up(X)", "e(Y,X)"])
        lines.append(f"e(X,Y) :- {back}.")
    lines += ["p(X,Y) :- e(X,Y).", RECURSIONS[seed % len(RECURSIONS)], READERS]
    atoms = [*(f"q({i})" for i in range(6)), "p(0,1)", "p(2,0)", "p(1,1)"]
    lines += [f"query({x})." for x in rng.sample([*atoms, "p(0,_)", "p(_,_)"], rng.randint(1, 3))]
    if rng.random() < 0.3:
        lines.append(f"evidence({rng.choice(atoms)}, {rng.choice(['true', 'false'])}).")
    return "\n".join(lines)
