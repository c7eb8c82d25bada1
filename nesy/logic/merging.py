"""One vocabulary for two models."""

from nesy.errors import InputError, listed
from nesy.logic.vocabulary import Concept, Vocabulary


def merged(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    concepts = {concept.name: concept for concept in first}
    for other in second:
        one = concepts.setdefault(other.name, other)
        concepts[one.name] = one if one == other else _either(one, other)
    return Vocabulary(concepts.values())


def _either(one: Concept, other: Concept) -> Concept:
    """A concept that ranges over all that either model was made for."""
    one, other = sorted((one, other), key=lambda c: (c.open, c.gaps is None))
    # Rules alone take a column that they test only with numbers, or not at all, for a numeric one.
    vague = other.open and other.gaps is None and not other.values
    alike = one.is_boolean == other.is_boolean and bool(one.values) == bool(other.values)
    if one.open and (alike or vague):
        gaps = None if one.gaps is None else bool(one.gaps or other.gaps)
        return Concept(one.name, tuple(dict.fromkeys((*one.values, *other.values))), True, gaps)
    own, others = set(one.values), set(other.values)
    if vague or (
        alike and (others <= own if other.open else (others, other.cuts) == (own, one.cuts))
    ):
        return one
    kinds = (listed(c.values, most=4) or "numbers" for c in (one, other))
    raise InputError("{!r} holds {} in one model, but {} in the other.".format(one.name, *kinds))
