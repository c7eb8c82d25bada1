"""What the compiler is given: a theory or a CNF, flattened to numbered gates."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nesy.logic.formula import Comparison, Count, Formula, Literal, Score, fold
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import exact

Watch = Callable[[int, int, int], None]
"""What a compiler calls before each step, and which may pause it or raise to stop it.

It is told the effort spent (in units of some microseconds), the edges held, and a bound on the
step's own effort, where that was asked for.
"""


class Gate(NamedTuple):
    """One step of a formula, over earlier gates.

    - "in": `detail` is a variable and the positions of the values for which the gate holds.
    - "not", "and", "or", "xor": of `args`.
    - "sum": `detail` is `(terms, low, high)`, and the gate holds if `low <= total <= high`. A
      term is a tuple of integer weights for the next few `args`, of which at most one holds.
    """

    op: str
    args: tuple[int, ...] = ()
    detail: Any = None


@dataclass(frozen=True)
class Problem:
    """Formulas to compile into one circuit. Variable v has `sizes[v]` values."""

    sizes: tuple[int, ...]
    gates: tuple[Gate, ...]
    roots: tuple[int, ...]


class Gates:
    """Collects gates, so that equal ones are one."""

    def __init__(self) -> None:
        self._numbers: dict[Gate, int] = {}

    def add(self, op: str, args: Sequence[int] = (), detail: Any = None) -> int:
        if len(args) == 1 and op in ("and", "or", "xor"):
            return args[0]
        return self._numbers.setdefault(Gate(op, tuple(args), detail), len(self._numbers))

    def problem(self, sizes: Sequence[int], roots: Sequence[int]) -> Problem:
        """The gates that the roots need."""
        needed = set(roots)
        for gate, number in reversed(self._numbers.items()):
            if number in needed:
                needed.update(gate.args)
        moved = {number: new for new, number in enumerate(sorted(needed))}
        gates = tuple(
            gate._replace(args=tuple(moved[arg] for arg in gate.args))
            for gate, number in self._numbers.items()
            if number in needed
        )
        return Problem(tuple(sizes), gates, tuple(moved[root] for root in roots))


def lower(theory: Theory) -> Problem:
    """The theory over its concepts and then its choices.

    Each output has a root for each of its values, then one for abstaining. A theory without
    outputs has one root: that its assumptions hold.
    """
    theory.require("exact", "selected", purpose="A circuit")
    variables = theory.vocabulary + theory.choices
    variables.require_closed("A circuit")
    gates = Gates()

    def member(name: str, positions: Sequence[int]) -> int:
        if len(positions) in (0, len(variables[name].values)):
            return gates.add("and" if positions else "or")
        return gates.add("in", detail=(variables.index(name), tuple(positions)))

    def total(args: list[int], terms: list[tuple[int, ...]], op: str, bound: int) -> int:
        low = {">": bound + 1, ">=": bound, "=": bound}.get(op, -math.inf)
        high = {"<": bound - 1, "<=": bound, "=": bound}.get(op, math.inf)
        return gates.add("sum", args, (tuple(terms), low, high))

    def compare(comparison: Comparison) -> int:
        coefficients, constant = comparison.difference()
        terms = {
            name: [factor * exact(value) for value in variables[name].values]  # type: ignore[arg-type]
            for name, factor in coefficients.items()
        }
        scale = math.lcm(constant.denominator, *(w.denominator for t in terms.values() for w in t))
        args = [member(name, [i]) for name, term in terms.items() for i in range(len(term))]
        weights = [tuple(int(weight * scale) for weight in term) for term in terms.values()]
        return total(args, weights, comparison.op, int(-constant * scale))

    def at_least(own: Any, other: Any) -> int:
        lead = Counter(own[1])
        lead.subtract(other[1])
        args = [arg for arg, weight in lead.items() if weight]
        return total(args, [(lead[arg],) for arg in args], ">=", other[0] - own[0])

    def gate(node: Formula, args: list[Any]) -> Any:
        if isinstance(node, Score):  # No gate, but a constant and the weight of each gate.
            weights: Counter[int] = Counter()
            for arg, weight in zip(args, node.weights, strict=True):
                weights[arg] += weight
            return node.constant, weights
        if node.op == "highest":
            return gates.add("and", [at_least(args[0], other) for other in args[1:]])
        if isinstance(node, Literal):
            return member(node.concept, sorted(node.positions(variables[node.concept])))
        if isinstance(node, Comparison):
            return compare(node)
        if isinstance(node, Count):
            return total(args, [(1,)] * len(args), node.op, node.bound)
        if node.op == "->":
            return gates.add("or", [gates.add("not", args[:1]), args[1]])
        if node.op == "<->":
            return gates.add("not", [gates.add("xor", args)])
        return gates.add(node.op, args)

    assumed = fold(theory.assumptions, gate)
    roots = [] if theory.outputs else [gates.add("and", assumed)]
    for conditions in theory.definitions.values():
        values = [gates.add("and", [case, *assumed]) for case in fold(conditions, gate)]
        roots += [*values, gates.add("not", [gates.add("or", values)])]
    return gates.problem([len(concept.values) for concept in variables], roots)
