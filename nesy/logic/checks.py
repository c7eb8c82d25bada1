"""Whether a formula is well formed over a vocabulary."""

from collections.abc import Iterable

from nesy.errors import InputError
from nesy.logic.formula import (
    MILLION,
    NEGATIONS,
    ORDERS,
    Comparison,
    Connective,
    Count,
    Formula,
    Literal,
    Score,
    walk,
)
from nesy.logic.vocabulary import Concept, Vocabulary, is_number

_ARITY = {"not": 1, "->": 2, "<->": 2, "and": None, "or": None, "xor": None, "highest": None}


def check_formulas(formulas: Iterable[Formula], vocabulary: Vocabulary) -> None:
    for node in walk(formulas):
        check_node(node, vocabulary)


def check_node(node: Formula, vocabulary: Vocabulary) -> None:
    """Raise unless this one node makes sense. A misspelt value must never just be false."""
    if any(isinstance(arg, Score) != (node.op == "highest") for arg in node.args):
        raise InputError("A score can only be compared with other scores.")
    if isinstance(node, Score):
        numbers = (node.constant, *node.weights)
        if len(node.weights) != len(node.args) or any(type(x) is not int for x in numbers):
            raise InputError("A score needs a whole weight for each of its formulas.")
        if sum(map(abs, numbers)) >= 10**9 * MILLION:
            raise InputError("The weights of a score must add up to less than a billion.")
    elif isinstance(node, Literal):
        _check_literal(node, vocabulary[node.concept])
    elif isinstance(node, Comparison) and node.op in ORDERS:
        for name in node.difference()[0]:
            _require_numeric(vocabulary[name])
    elif isinstance(node, Count) and node.op in ("<=", ">=", "="):
        if not isinstance(node.bound, int) or node.bound < 0:
            raise InputError(f"A count is a whole number from 0 up, not {node.bound!r}.")
    elif not isinstance(node, Connective) or _ARITY.get(node.op, -1) not in (None, len(node.args)):
        raise InputError(f"{node.op!r} of {len(node.args)} formulas has no meaning.")


def _check_literal(literal: Literal, concept: Concept) -> None:
    op = NEGATIONS.get(literal.op, literal.op)
    if op in ("=", "in"):
        for value in literal.value if op == "in" else [literal.value]:
            if concept.is_boolean and not isinstance(value, bool):
                raise InputError(f"{concept.name!r} is true or false, never {value!r}.")
            if value is True and not concept.is_boolean:
                raise InputError(
                    f"{concept.name!r} is not true or false. Compare it with one of its values."
                )
            if concept.checked(value) is None:
                raise InputError(f"Test for no value with missing({concept.name}).")
    elif op in ORDERS:
        _require_numeric(concept)
        if not is_number(literal.value):
            raise InputError(f"{op} compares numbers, and {literal.value!r} is not one.")
    elif op != "decided":
        raise InputError(f"{literal.op!r} is not a test.")


def _require_numeric(concept: Concept) -> None:
    if not concept.is_numeric:
        raise InputError(
            f"The values of {concept.name!r} are not numbers, so they have no order and no sum. "
            "Use =, != or in {..}."
        )
