"""The compilers' input: a theory, a CNF or a ground program as a Boolean circuit of gates."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nesy.logic.formula import (
    Comparison,
    Count,
    FloatScore,
    Formula,
    Literal,
    Score,
    fold,
    refuse_floats,
)
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import exact

Watch = Callable[[int, int, int], None]
"""What a compiler calls before each step, and which may pause it or raise to stop it.

It is told the effort spent (in units of some microseconds), the edges held, and a bound on the
step's own effort, or 0. Effort is counted and never timed, so that a compilation can be repeated.
"""


BUSES = ("select", "join")


@dataclass(frozen=True, eq=False)
class Wiring:
    """How a bus of `size` values follows from its inputs.

    Under guard i of a "select", or value i of a "join"'s left bus, the other bus's value j gives
    the value `rows[i][j]`. A join that adds has `addends`: the integer at each position of its left
    bus, of its right one, and of itself.
    """

    size: int
    rows: Any
    addends: tuple[Sequence[int], ...] = ()


class Gate(NamedTuple):
    """A gate of a Boolean circuit. Its `args` are the numbers of earlier gates.

    - "in": `detail` is a variable and the positions of the values for which the gate holds.
    - "not", "and", "or", "xor": of `args`.
    - "feedback": equal to its one argument, which may come later and so close a cycle. A cycle
      holds no "not", and means its least fixed point.
    - "sum": the pseudo-Boolean constraint `low <= total <= high`, with `detail` as `(terms, low,
      high)`. A term has integer weights for the next few `args`, of which at most one holds.

    A ground program may also have *buses*, which have one of many values or none. A `Problem`
    never has the four kinds below, which `buses.boolean_form` writes out.

    - "select": a bus. `args` are pairs of a guard and the bus that it follows where that guard
      holds, or true for a constant. The guards must exclude one another.
    - "join": a bus that is a function of two buses.
    - "is": `detail` has the positions of its bus for which it holds. The last position is no value.
    - "domain": an "or" of the guards of some buses, which a test of their values implies.
    """

    op: str
    args: tuple[int, ...] = ()
    detail: Any = None


@dataclass(frozen=True)
class Problem:
    """Formulas to compile into one circuit. Variable v has `sizes[v]` values.

    With `given`, each root is conjoined with that gate (the evidence), which is then one more root.
    The last `hidden` variables are existentially quantified, so the circuit has no weights for
    them. That is for a CNF alone: one root, two-valued variables, and no `given`.
    `is_sequential` is a hint that each gate's arguments are in the order that a program runs them,
    and `is_reused` that the circuit will be run many times, as in training.
    """

    sizes: tuple[int, ...]
    gates: tuple[Gate, ...]
    roots: tuple[int, ...]
    given: int | None = None
    hidden: int = 0
    is_sequential: bool = False
    is_reused: bool = False

    @property
    def shown(self) -> int:
        """How many variables are not hidden."""
        return len(self.sizes) - self.hidden

    @property
    def wanted(self) -> tuple[int, ...]:
        """The gate of each root of the circuit."""
        return self.roots if self.given is None else (*self.roots, self.given)


class GateBuilder:
    """Builds gates, of which equal ones are one. Every method but `add` also simplifies."""

    def __init__(self, sizes: Sequence[int] = ()) -> None:
        self.sizes = list(sizes)
        self._numbers: dict[Gate, int] = {}
        self._gates: list[Gate] = []
        # For a bus that only renames another subject's values: the guards of each position.
        self._plain: dict[int, dict[int, list[int]]] = {}
        self.true, self.false = self.add("and"), self.add("or")

    def __getitem__(self, number: int) -> Gate:
        return self._gates[number]

    def __len__(self) -> int:
        return len(self._gates)

    def add(self, op: str, args: Sequence[int] = (), detail: Any = None) -> int:
        if len(args) == 1 and op in ("and", "or", "xor"):
            return args[0]
        gate = Gate(op, tuple(args), detail)
        if (number := self._numbers.setdefault(gate, len(self._gates))) == len(self._gates):
            self._gates.append(gate)
        return number

    def variable(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def member(self, variable: int, positions: Collection[int]) -> int:
        if len(positions) in (0, self.sizes[variable]):
            return self.true if positions else self.false
        return self.add("in", detail=(variable, tuple(sorted(positions))))

    def tested(self, number: int) -> tuple[int, Sequence[int]]:
        """The *subject* that a gate tests, and the positions of the values for which it holds.

        A subject is a bus, `~v` for variable v, or any other gate, whose values are false and true.
        """
        op, args, detail = self._gates[number]
        if op == "in":
            return ~detail[0], detail[1]
        if op in ("is", "not"):
            return args[0], detail if op == "is" else (0,)
        return number, (1,)

    def size_of(self, subject: int) -> int:
        if subject < 0:
            return self.sizes[~subject]
        gate = self._gates[subject]
        return gate.detail.size + 1 if gate.op in BUSES else 2

    def test(self, subject: int, positions: Collection[int]) -> int:
        """The inverse of `tested`."""
        if subject < 0:
            return self.member(~subject, positions)
        if len(positions) in (0, size := self.size_of(subject)):
            return self.true if positions else self.false
        if self._gates[subject].op not in BUSES:
            return subject if 1 in positions else self.negation(subject)
        if (guards := self._plain.get(subject)) is None:
            return self.add("is", [subject], tuple(sorted(positions)))
        if size - 1 in positions:
            return self.negation(self.test(subject, set(range(size)).difference(positions)))
        return self.any_of([guard for at in sorted(positions) for guard in guards.get(at, ())])

    def select(self, guards: Sequence[int], buses: Sequence[int | None], wiring: Wiring) -> int:
        """A bus that follows `buses[i]` where `guards[i]` holds. None has one value everywhere."""
        args, rows, plain = [], [], dict[int, list[int]]()
        for guard, bus, row in zip(guards, buses, wiring.rows, strict=True):
            if bus is not None and (known := self._known(bus)) is not None:
                bus, row = None, row[known]
            if guard != self.false and len(row):
                args += [guard, self.true if bus is None else bus]
                rows.append(row)
                plain.setdefault(int(row[0]), []).append(guard)
        number = self.add("select", args, Wiring(wiring.size, rows))
        if set(args[1::2]) <= {self.true} and len({self.tested(x)[0] for x in args[::2]}) < 2:
            self._plain[number] = plain
        return number

    def join(self, left: int, right: int, wiring: Wiring) -> int:
        if (known := self._known(left)) is None:
            return self.add("join", [left, right], wiring)
        rows = [wiring.rows[at] for at in known]
        return self.select([self.true] * len(rows), [right] * len(rows), Wiring(wiring.size, rows))

    def _known(self, bus: int) -> list[int] | None:
        """The one position of a constant bus, or none if it never has a value."""
        op, args, wiring = self._gates[bus]
        is_constant = op == "select" and args in ((), (self.true, self.true))
        return [int(row[0]) for row in wiring.rows] if is_constant else None

    def domain(self, guards: Sequence[int]) -> int:
        guards = sorted(set(guards) - {self.false})
        if not guards or self.true in guards:
            return self.any_of(guards)
        return self.add("domain", guards)

    def negation(self, number: int) -> int:
        op, args, _ = self._gates[number]
        if number in (self.true, self.false):
            return self.true + self.false - number
        if op in ("in", "is"):
            subject, positions = self.tested(number)
            return self.test(subject, set(range(self.size_of(subject))).difference(positions))
        return args[0] if op == "not" else self.add("not", [number])

    def all_of(self, args: Sequence[int]) -> int:
        return self._joined("and", args, self.true, self.false)

    def any_of(self, args: Sequence[int]) -> int:
        return self._joined("or", args, self.false, self.true)

    def _joined(self, op: str, args: Sequence[int], unit: int, zero: int) -> int:
        if len(args) == 1:
            return args[0]
        kept: dict[int, int] = {}  # The tests of one subject merge into one, under its key.
        repeated: dict[int, list[int]] = {}
        for arg in args:
            gate = self._gates[arg]
            key = ~gate.detail[0] if gate.op == "in" else gate.args[0] if gate.op == "is" else arg
            if kept.setdefault(key, arg) != arg:
                repeated.setdefault(key, [kept[key]]).append(arg)
        for subject, tests in repeated.items():
            first, *others = (self.tested(test)[1] for test in tests)
            merge = set(first).intersection if op == "and" else set(first).union
            kept[subject] = self.test(subject, merge(*others))
        kept.pop(unit, None)
        return zero if zero in kept.values() else self.add(op, list(kept.values()))

    def feedback(self) -> int:
        """A gate to stand for one that is yet to be made, until `close` says which."""
        self._gates.append(Gate("feedback"))
        return len(self._gates) - 1

    def close(self, feedback: int, target: int) -> None:
        self._gates[feedback] = Gate("feedback", (target,))

    def reached(self, roots: Iterable[int], leaves: Iterable[int] = ()) -> list[int]:
        """The gates that the roots need, in order. The `leaves` are among them, and need none."""
        needed, stack = set(leaves), list(roots)
        while stack:
            if (number := stack.pop()) not in needed:
                needed.add(number)
                stack += self._gates[number].args
        return sorted(needed)

    def has_buses(self, roots: Iterable[int]) -> bool:
        return any(self._gates[number].op in (*BUSES, "domain") for number in self.reached(roots))

    def problem(
        self, variables: Sequence[int], roots: Sequence[int], given: int | None = None
    ) -> Problem:
        """The gates that the roots need, over these variables in this order. None is a bus."""
        needed = self.reached(roots if given is None else [*roots, given])
        moved = {number: new for new, number in enumerate(needed)}
        places = {variable: place for place, variable in enumerate(variables)}
        gates = []
        for op, args, detail in map(self._gates.__getitem__, needed):
            if op == "in":
                detail = places[detail[0]], detail[1]
            gates.append(Gate(op, tuple([moved[arg] for arg in args]), detail))
        sizes = tuple(self.sizes[variable] for variable in variables)
        given = None if given is None else moved[given]
        return Problem(sizes, tuple(gates), tuple(moved[root] for root in roots), given)


def lower(theory: Theory) -> Problem:
    """The theory as a problem, whose variables are the theory's concepts and then its choices.

    Each output has a root for each of its values, then one for abstaining. A theory without
    outputs has one root: that its assumptions hold.
    """
    theory.require("exact", "selected", purpose="A circuit")
    variables = theory.vocabulary + theory.choices
    variables.require_closed("A circuit")
    gates = GateBuilder([len(concept.values) for concept in variables])

    def member(name: str, positions: Sequence[int]) -> int:
        return gates.member(variables.index(name), positions)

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
        if isinstance(node, FloatScore):
            refuse_floats([node], "A circuit")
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
    return gates.problem(range(len(variables)), roots)
