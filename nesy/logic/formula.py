"""Formulas as an immutable, shared graph (a DAG), with one non-recursive traversal.

`evaluate` is the reference semantics: every other interpreter is tested against it.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import compress
from typing import Any, ClassVar, Protocol, TypeVar

from nesy.errors import InputError
from nesy.logic.floats import Floats
from nesy.logic.vocabulary import Concept, Value, World, exact, is_number

ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NEGATIONS = {"!=": "=", "not in": "in", "missing": "decided"}
"""The tests that hold of a missing value, each with the test that it negates."""


@dataclass(frozen=True, slots=True)
class Literal:
    """One test of one concept or output.

    `op` is a key of `ORDERS` or `NEGATIONS`, "in" or "decided". `value` is a tuple for "in" and
    "not in", and None for "decided" and "missing".
    """

    concept: str
    op: str
    value: Any = None
    args: ClassVar[tuple[()]] = ()

    @property
    def negated(self) -> bool:
        return self.op in NEGATIONS

    @property
    def constants(self) -> tuple[Any, ...]:
        """The values that the test names: none, one or several."""
        if isinstance(self.value, tuple):
            return self.value
        return () if self.value is None else (self.value,)

    def holds(self, cell: Value | None) -> bool:
        op = NEGATIONS.get(self.op, self.op)
        if cell is None:
            result = False
        elif op == "decided":
            result = True
        elif op == "in":
            result = cell in self.value
        else:
            result = (op == "=" or is_number(cell)) and ORDERS[op](cell, self.value)
        return result != self.negated

    def positions(self, concept: Concept) -> frozenset[int]:
        """The positions of the concept's values for which the test holds."""
        return frozenset(i for i, value in enumerate(concept.values) if self.holds(value))


Summand = tuple[int, str | int | float]
"""A sign, and a name or a number."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two sums of numbers and numeric concepts, compared exactly by a key of `ORDERS`.

    It is false if any concept that it names has no value.
    """

    left: tuple[Summand, ...]
    op: str
    right: tuple[Summand, ...]
    args: ClassVar[tuple[()]] = ()

    def difference(self) -> tuple[dict[str, int], Fraction]:
        """Left minus right: a coefficient for each name, and a constant."""
        coefficients: dict[str, int] = {}
        constant = Fraction(0)
        for side, terms in ((1, self.left), (-1, self.right)):
            for sign, operand in terms:
                if isinstance(operand, str):
                    coefficients[operand] = coefficients.get(operand, 0) + side * sign
                else:
                    constant += side * sign * exact(operand)
        return coefficients, constant

    def holds(self, world: World) -> bool:
        coefficients, total = self.difference()
        for name, coefficient in coefficients.items():
            cell = world[name]
            if not is_number(cell):
                return False
            total += coefficient * exact(cell)
        return ORDERS[self.op](total, 0)


# Inner nodes compare by identity: comparing a shared graph by structure could take forever.
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Connective:
    """ "not" of one formula, "->" or "<->" of two, or "and", "or" or "xor" of any number.

    "highest" is of scores, and holds if none is above the first.
    """

    op: str
    args: tuple["Formula", ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Count:
    """How many of `args` hold, compared with `bound` by "<=", ">=" or "="."""

    op: str
    bound: int
    args: tuple["Formula", ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Score:
    """`constant`, plus the weight of each of `args` that holds. It stands only under "highest".

    The numbers are whole millionths, so that every interpreter adds them exactly.
    """

    constant: int
    weights: tuple[int, ...]
    args: tuple["Formula", ...]
    op: ClassVar[str] = "score"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class FloatScore:
    """A score of another library's model, which adds the weights in order and in floating point.

    Its numbers are points, and `floats.dtype` holds each of them. Rounding can change which score
    is highest, so an interpreter must round alike, allow for the error, or refuse.
    """

    constant: float
    weights: tuple[float, ...]
    args: tuple["Formula", ...]
    floats: Floats
    op: ClassVar[str] = "score"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ClassShare:
    """The probability of the first of several classes, whose scores are `args`.

    A class's logit is `slope` times its score in points, plus its intercept. Only a proof
    obligation has one, under "highest". `predicted` is `of` as the model rounds it, which a bound
    that is one of the model's own probabilities must be compared with.
    """

    slope: Fraction
    intercepts: tuple[Fraction, ...]
    args: tuple["Formula", ...]
    predicted: Callable[[Sequence[float]], float]
    op: ClassVar[str] = "score"

    def of(self, totals: Sequence[float]) -> float:
        """Its value where the scores have these totals."""
        logits = [
            self.slope * Fraction(total) / (MILLION if isinstance(score, Score) else 1) + intercept
            for total, score, intercept in zip(totals, self.args, self.intercepts, strict=True)
        ]
        top = max(logits)
        powers = [math.exp(logit - top) for logit in logits]
        return powers[0] / math.fsum(powers)


MILLION = 10**6
AnyScore = Score | FloatScore
Formula = Literal | Comparison | Connective | Count | Score | FloatScore | ClassShare
TRUE = Connective("and", ())
FALSE = Connective("or", ())


def all_of(formulas: Iterable[Formula]) -> Formula:
    args = tuple(formulas)
    return args[0] if len(args) == 1 else Connective("and", args)


def any_of(formulas: Iterable[Formula]) -> Formula:
    args = tuple(formulas)
    return args[0] if len(args) == 1 else Connective("or", args)


def membership(name: str, values: Sequence[Value], *, negated: bool = False) -> Literal:
    """That a concept has one of the values, or none of them. One value is written with "="."""
    if len(values) == 1:
        return Literal(name, "!=" if negated else "=", values[0])
    return Literal(name, "not in" if negated else "in", tuple(values))


def highest(scores: Sequence[AnyScore]) -> list[Formula]:
    """Bodies for ordered rules, of which the first with the highest score decides."""
    # A softmax is of all the classes, so there the earlier scores stay.
    keeps = any(isinstance(score, FloatScore) and score.floats.softmax for score in scores)
    return [
        Connective("highest", (*scores[place:], *(scores[:place] if keeps else ())))
        for place in range(len(scores))
    ]


def score_of(body: Formula) -> AnyScore | None:
    """The rule's own score, if it is one of `highest`."""
    first = body.args[0] if isinstance(body, Connective) and body.op == "highest" else None
    return first if isinstance(first, AnyScore) else None


def negation(formula: Formula) -> Formula:
    """The negation, as a literal where one says exactly that."""
    if isinstance(formula, Literal):
        for negative, positive in NEGATIONS.items():
            if formula.op in (negative, positive):
                op = positive if formula.negated else negative
                return Literal(formula.concept, op, formula.value)
    return Connective("not", (formula,))


class _HasArgs(Protocol):
    @property
    def args(self) -> Sequence[Any]: ...


Node = TypeVar("Node", bound=_HasArgs)
Folded = TypeVar("Folded")


def walk(roots: Iterable[Node]) -> list[Node]:
    """Each node once, after its arguments. It does not recurse, so depth is no limit."""
    done: dict[int, Node] = {}
    waiting, path = iter(roots), []
    while True:
        for node in waiting:
            if not node.args:
                done[id(node)] = node
            elif id(node) not in done:
                path.append((node, waiting))
                waiting = iter(node.args)
                break
        else:
            if not path:
                return list(done.values())
            node, waiting = path.pop()
            done[id(node)] = node


def fold(roots: Sequence[Node], combine: Callable[[Node, list[Folded]], Folded]) -> list[Folded]:
    """A result for each root, where a node's result is made from those of its arguments."""
    results: dict[int, Folded] = {}
    for node in walk(roots):
        args = [results[id(arg)] for arg in node.args] if node.args else []
        results[id(node)] = combine(node, args)
    return [results[id(root)] for root in roots]


def with_args(node: Any, args: Sequence[Formula]) -> Formula:
    """The node over other arguments, or the same object if they are its own."""
    same = all(new is old for new, old in zip(args, node.args, strict=True))
    return node if same else replace(node, args=tuple(args))


_TRUTH: dict[str, Callable[[list[bool]], bool]] = {
    "not": lambda args: not args[0],
    "and": all,
    "or": any,
    "xor": lambda args: sum(args) % 2 == 1,
    "->": lambda args: args[1] or not args[0],
    "<->": lambda args: args[0] == args[1],
    "highest": lambda args: args[0] == max(args),
}


def evaluate(formulas: Sequence[Formula], world: World) -> list[bool]:
    """Whether each formula holds in a world that has every name that they use."""

    def truth(node: Formula, args: list[Any]) -> Any:
        if isinstance(node, Score):
            return node.constant + sum(compress(node.weights, args))
        if isinstance(node, FloatScore):
            return node.floats.total(node.constant, compress(node.weights, args))
        if isinstance(node, ClassShare):
            return node.of(args)
        if node.op == "highest" and isinstance(first := node.args[0], FloatScore):
            args = [*first.floats.compared(args)]
        if isinstance(node, Literal):
            return node.holds(world[node.concept])
        if isinstance(node, Comparison):
            return node.holds(world)
        if isinstance(node, Count):
            return ORDERS[node.op](sum(args), node.bound)
        return _TRUTH[node.op](args)

    return fold(formulas, truth)


def refuse_floats(formulas: Iterable[Formula], purpose: str) -> None:
    """For an interpreter that only adds exactly."""
    if any(isinstance(node, FloatScore) for node in walk(formulas)):
        raise InputError(
            f"{purpose} cannot match this model, which adds its scores in floating point as its "
            "library did."
        )


def names_in(formulas: Iterable[Formula]) -> set[str]:
    """The concepts and outputs that the formulas read."""
    names: set[str] = set()
    for node in walk(formulas):
        if isinstance(node, Literal):
            names.add(node.concept)
        elif isinstance(node, Comparison):
            names.update(node.difference()[0])
    return names


def tests_by_name(formulas: Iterable[Formula]) -> defaultdict[str, list[Literal]]:
    tests = defaultdict(list)
    for node in walk(formulas):
        if isinstance(node, Literal):
            tests[node.concept].append(node)
    return tests


def compared_in(formulas: Iterable[Formula]) -> set[str]:
    """The names of which the formulas ask more than whether they are missing."""
    return names_in(x for x in walk(formulas) if not x.args and x.op not in ("missing", "decided"))


def sizes_of(formulas: Sequence[Formula]) -> list[int]:
    """How many literals each has when written out. A `Comparison` counts as one."""
    return fold(formulas, lambda node, args: sum(args) + isinstance(node, Literal | Comparison))


def size_of(formulas: Sequence[Formula]) -> int:
    return sum(sizes_of(formulas))


POSITIVE, NEGATIVE, BOTH = 1, 2, 3
"""Polarities, as bits: a part's being true or high can only help the whole, only harm, or both."""


def polarity_under(op: str) -> int:
    """The polarity of a connective's arguments, or of the left side of an inequality."""
    if op in ("and", "or", ">", ">="):
        return POSITIVE
    return NEGATIVE if op in ("not", "<", "<=") else BOTH


def nested_polarity(outer: int, inner: int) -> int:
    """The polarity in a whole of what has the polarity `inner` in a part of polarity `outer`."""
    flipped = {POSITIVE: NEGATIVE, NEGATIVE: POSITIVE}.get(inner, inner)
    return (inner if outer & POSITIVE else 0) | (flipped if outer & NEGATIVE else 0)


def describing(world: World) -> Formula:
    """That each name has its value in the world."""
    return all_of(
        Literal(name, "missing") if value is None else Literal(name, "=", value)
        for name, value in world.items()
    )


def conjuncts(formula: Formula) -> tuple[Literal, ...] | None:
    """The literals of a conjunction, or None for any other formula."""
    if formula.args and formula.op != "and":  # This spares a walk of what may be a large graph.
        return None
    parts = [node for node in walk([formula]) if node.op != "and"]
    literals = tuple(node for node in parts if isinstance(node, Literal))
    return literals if len(literals) == len(parts) else None


def literal_for(concept: Concept, positions: Iterable[int]) -> Literal:
    """The shortest literal that allows just these values of a closed concept."""
    chosen = set(positions)
    inside = tuple(value for i, value in enumerate(concept.values) if i in chosen)
    outside = tuple(value for i, value in enumerate(concept.values) if i not in chosen)
    if concept.is_boolean and len(inside) == 1:
        return Literal(concept.name, "=" if inside[0] else "!=", True)
    if len(inside) == 1 or (len(outside) != 1 and len(inside) <= len(outside)):
        return membership(concept.name, inside)
    return membership(concept.name, outside, negated=True)
