"""The role that each rule gives each concept: positive, negative, both, or none."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from nesy.logic.formula import Comparison, Count, Formula, Literal, Score, fold
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, Value

POSITIVE, NEGATIVE, BOTH = 1, 2, 3


class Test(NamedTuple):
    """That a concept has a `value`, or is missing. With neither, that it is true, or high."""

    concept: str
    value: Value | None = None
    is_missing: bool = False


def roles_of(theory: Theory) -> list[dict[Test, int]]:
    """For each rule, the tests that occur in it.

    One is `POSITIVE` if its being true can only help the rule to hold, or adds to its score, and
    `NEGATIVE` if it can only hinder. A range of numbers is `BOTH`, as is a test under `xor`.
    """
    bits: dict[Test, int] = {}

    # Sets of tests are whole numbers, since the rules of a program share a large graph.
    def signs(node: Formula, args: list[tuple[int, int]]) -> tuple[int, int]:
        if isinstance(node, Literal | Comparison):
            found = [(1 << bits.setdefault(x, len(bits)), role) for x, role in _own(node, theory)]
            pairs = [((bit, 0), role) for bit, role in found]
        else:
            pairs = list(zip(args, _passed(node), strict=False))
        turned = [pair for pair, role in pairs if role & POSITIVE]
        turned += [(minus, plus) for (plus, minus), role in pairs if role & NEGATIVE]
        return reduce(or_, (x for x, _ in turned), 0), reduce(or_, (x for _, x in turned), 0)

    results, tests = fold([rule.body for rule in theory.rules], signs), list(bits)
    return [
        {
            tests[bit]: (plus >> bit & 1) * POSITIVE | (minus >> bit & 1) * NEGATIVE
            for bit in _set_bits(plus | minus)
        }
        for plus, minus in results
    ]


def _set_bits(number: int) -> Iterator[int]:
    while number:
        yield (bit := number.bit_length() - 1)
        number ^= 1 << bit


def _passed(node: Formula) -> list[int]:
    """The role of each argument of an inner node."""
    if isinstance(node, Score):
        return [POSITIVE if weight > 0 else NEGATIVE * (weight < 0) for weight in node.weights]
    if isinstance(node, Count):
        return [_direction(node.op)] * len(node.args)
    every = POSITIVE if node.op in ("and", "or") else BOTH
    special = {"not": [NEGATIVE], "->": [NEGATIVE, POSITIVE], "highest": [POSITIVE]}
    return special.get(node.op, [every] * len(node.args))


def _direction(op: str) -> int:
    return {">": POSITIVE, ">=": POSITIVE, "<": NEGATIVE, "<=": NEGATIVE}.get(op, BOTH)


def _own(node: Literal | Comparison, theory: Theory) -> list[tuple[Test, int]]:
    if isinstance(node, Comparison):
        role = _direction(node.op)
        opposite = role if role == BOTH else BOTH - role
        factors = node.difference()[0].items()
        return [(Test(name), role if x > 0 else opposite) for name, x in factors if x]
    return _of_literal(node, theory.vocabulary[node.concept])


def _of_literal(literal: Literal, concept: Concept) -> list[tuple[Test, int]]:
    name, role = concept.name, NEGATIVE if literal.negated else POSITIVE
    if literal.op in ("missing", "decided"):
        return [(Test(name, is_missing=True), BOTH - role)]
    if concept.is_boolean:
        return [(Test(name), POSITIVE if literal.holds(True) else NEGATIVE)]
    if not concept.values or literal.op in ("<", "<=", ">", ">="):
        return [(Test(name), _direction(literal.op))]
    values = literal.value if isinstance(literal.value, tuple) else [literal.value]
    return [(Test(name, value), role) for value in values]
