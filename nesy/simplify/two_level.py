"""The least disjunction of conjunctions, by sympy, for formulas small enough to be quick."""

from collections.abc import Sequence
from itertools import groupby

from nesy.logic.vocabulary import Vocabulary
from nesy.simplify.boxes import Box

MOST_ATOMS = 8
"""sympy lists every assignment, and takes seconds past this many tests."""


def minimised(boxes: Sequence[Box], vocabulary: Vocabulary) -> list[Box]:
    """Ordered rules that decide alike, with each run of rules for one value made shorter."""
    sizes = [len(concept.values) for concept in vocabulary]
    runs = (list(run) for _, run in groupby(boxes, lambda box: box.head))
    return [box for run in runs for box in min(run, _least(run, sizes), key=_literals)]


def _literals(boxes: list[Box]) -> int:
    return sum(len(box.allowed) for box in boxes)


def _least(run: list[Box], sizes: list[int]) -> list[Box]:
    def other(concept: int, positions: frozenset[int]) -> frozenset[int]:
        return frozenset(range(sizes[concept])) - positions

    # A test and its negation are one atom, which is named by the side without the first value.
    tests = [test for box in run for test in box.allowed.items()]
    atoms = list(dict.fromkeys((c, other(c, p) if 0 in p else p) for c, p in tests))
    if len(run) < 2 or len(atoms) > MOST_ATOMS or not all(box.allowed for box in run):
        return run
    from sympy import And, Or, Symbol, simplify_logic, true

    symbols = {atom: Symbol(f"x{index}") for index, atom in enumerate(atoms)}
    symbols |= {(c, other(c, p)): ~symbol for (c, p), symbol in symbols.items()}
    meanings = {symbol: test for test, symbol in symbols.items()}
    formula = Or(*(And(*(symbols[test] for test in box.allowed.items())) for box in run))
    boxes = []
    for term in Or.make_args(simplify_logic(formula, form="dnf", force=True)):
        allowed: dict[int, frozenset[int]] = {}
        for c, positions in (meanings[x] for x in And.make_args(term) if x is not true):
            allowed[c] = allowed.get(c, positions) & positions
        if all(allowed.values()):
            boxes.append(Box(run[0].head, allowed))
    return sorted(boxes, key=lambda box: box.key)
