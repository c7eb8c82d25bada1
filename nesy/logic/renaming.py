"""Putting two models on one vocabulary: renamed formulas, other readings of a cell, and unions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nesy.errors import InputError, listed
from nesy.logic.cells import HOLDS
from nesy.logic.formula import (
    Comparison,
    Formula,
    Literal,
    Summand,
    all_of,
    any_of,
    fold,
    names_in,
    with_args,
)
from nesy.logic.properties import Probability
from nesy.logic.vocabulary import Concept, Value, Vocabulary


def renamed(formulas: Sequence[Formula], names: Mapping[str, str]) -> list[Formula]:
    """The formulas over new names. A node that reads none of the names stays the same object."""

    def name_for(name: str) -> str:
        if isinstance(name, Probability) and name.output in names:
            return Probability(names[name.output], name.value)
        return names.get(name, name)

    def terms(side: tuple[Summand, ...]) -> tuple[Summand, ...]:
        return tuple((sign, name_for(x) if isinstance(x, str) else x) for sign, x in side)

    def node_for(node: Formula, args: list[Formula]) -> Formula:
        if isinstance(node, Literal):
            name = name_for(node.concept)
            return node if name == node.concept else Literal(name, node.op, node.value)
        if isinstance(node, Comparison):
            other = Comparison(terms(node.left), node.op, terms(node.right))
            return node if other == node else other
        return with_args(node, args)

    return fold(formulas, node_for)


def reread(
    formulas: Sequence[Formula], readings: Mapping[str, Mapping[Value, Value | None]]
) -> list[Formula]:
    """The formulas for one who reads some values of each column as others, or as missing."""

    def node_for(node: Formula, args: list[Formula]) -> Formula:
        if not isinstance(node, Literal | Comparison):
            return with_args(node, args)
        names = sorted(name for name in names_in([node]) if readings.get(name))
        plain = all_of([node, *(Literal(name, "not in", (*readings[name],)) for name in names)])
        if not names or isinstance(node, Comparison):
            return plain
        also = tuple(x for x, read in readings[node.concept].items() if node.holds(read))
        return any_of([plain, Literal(node.concept, "in", also)]) if also else plain

    return fold(formulas, node_for)


def merged(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    """The union of two vocabularies, with no gaps or spellings: each model keeps its own."""
    concepts = {concept.name: concept for concept in first}
    for other in second:
        one = concepts.setdefault(other.name, other)
        concepts[one.name] = one if one == other else _either(one, other)
    return Vocabulary(replace(c, gaps=None, missing=(), decimal="") for c in concepts.values())


def _either(one: Concept, other: Concept) -> Concept:
    """A concept that ranges over all that either model was made for."""

    def is_vague(concept: Concept) -> bool:
        # Rules alone take a column that they test only with numbers, or not at all, for numeric.
        return concept.open and concept.gaps is None and not concept.values and not concept.unit

    one, other = sorted((one, other), key=lambda c: (c.open, is_vague(c), not c.unit))
    vague, units = is_vague(other), {one.unit, other.unit}
    alike = one.is_boolean == other.is_boolean and bool(one.values) == bool(other.values)
    alike = alike and (len(units) == 1 or units == {"", "percent"})
    if one.open and (alike or vague):
        return replace(one, values=tuple(dict.fromkeys((*one.values, *other.values))))
    own, others = set(one.values), set(other.values)
    if vague or (
        alike and (others <= own if other.open else (others, other.cuts) == (own, one.cuts))
    ):
        return one
    kinds = (listed(c.values, most=4) or HOLDS[c.unit] for c in (one, other))
    raise InputError("{!r} holds {} in one model, but {} in the other.".format(one.name, *kinds))
