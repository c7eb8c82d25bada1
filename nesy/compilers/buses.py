"""Writing buses out as Boolean gates, for a compiler or a theory."""

from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest

from nesy.compilers.gates import BUSES, GateBuilder


def boolean_form(
    gates: GateBuilder,
    roots: Sequence[int],
    tick: Callable[[], None],
    *,
    as_variables: Sequence[int] = (),
    adders: bool = False,
) -> tuple[GateBuilder, list[int]]:
    """Equal gates without buses, and the roots among them.

    The buses in `as_variables` become new variables, after the others. With `adders`, sums are
    worked in binary, which is far smaller than a table of pairs, but harder for a compiler.
    """
    if not gates.has_buses(roots):
        return gates, list(roots)
    needed = gates.reached(roots, as_variables)
    writer = _Writer(gates, tick, adders)
    for bus in as_variables:
        writer.take_as_variable(bus)
    for number in needed:
        tick()
        writer.copy(number)
    for number in needed:
        if gates[number].op == "feedback":
            writer.gates.close(writer.new[number], writer.new[gates[number].args[0]])
    return writer.gates, [writer.new[root] for root in roots]


class _Writer:
    def __init__(self, old: GateBuilder, tick: Callable[[], None], adders: bool) -> None:
        self._old, self._tick, self._adders = old, tick, adders
        self.gates, self.new = GateBuilder(old.sizes), dict[int, int]()
        self._values: dict[int, list[int]] = {old.true: [self.gates.true]}
        self._defined = {old.true: self.gates.true}
        # The binary digits of a sum's excess over its least value, from the units up.
        self._digits: dict[int, list[int]] = {}

    def take_as_variable(self, bus: int) -> None:
        size = self._old[bus].detail.size
        variable = self.gates.variable(size + 1)
        self._values[bus] = [self.gates.member(variable, [at]) for at in range(size)]
        self._defined[bus] = self.gates.member(variable, range(size))

    def copy(self, number: int) -> None:
        gates, (op, args, detail) = self.gates, self._old[number]
        if op in BUSES:
            if number not in self._defined:
                self._bus(number)
        elif op == "is":
            self.new[number] = self._test(args[0], detail)
        elif op == "feedback":
            self.new[number] = gates.feedback()
        elif op == "in":
            self.new[number] = gates.member(*detail)
        elif op == "not":
            self.new[number] = gates.negation(self.new[args[0]])
        else:
            joined = gates.all_of if op == "and" else gates.any_of
            self.new[number] = joined([self.new[arg] for arg in args])

    def _test(self, bus: int, positions: Collection[int]) -> int:
        size, values = self._old[bus].detail.size, self._values_of(bus)
        if size in positions:
            return self.gates.negation(self._test(bus, set(range(size)).difference(positions)))
        if len(positions) == size and bus in self._digits:
            return self._defined[bus]
        return self.gates.any_of([values[at] for at in sorted(positions)])

    def _bus(self, bus: int) -> None:
        gates, (op, args, wiring) = self.gates, self._old[bus]
        if op == "join":
            self._defined[bus] = gates.all_of([self._defined[arg] for arg in args])
            if self._adders and wiring.addends:
                self._digits[bus] = self._added(*map(self._binary, args, wiring.addends))
                return
            guards = self._values_of(args[0])
            inputs = [args[1]] * len(guards)
        else:
            guards, inputs = [self.new[guard] for guard in args[::2]], list(args[1::2])
            pairs = zip(guards, map(self._defined.__getitem__, inputs), strict=True)
            self._defined[bus] = gates.any_of([gates.all_of(pair) for pair in pairs])
        ways: list[list[int]] = [[] for _ in range(wiring.size)]
        for guard, inner, row in zip(guards, inputs, wiring.rows, strict=True):
            self._tick()
            alike: dict[int, list[int]] = {}
            for value, at in zip(self._values_of(inner), row.tolist(), strict=True):
                alike.setdefault(at, []).append(value)
            for at, some in alike.items():
                ways[at].append(gates.all_of([guard, gates.any_of(some)]))
        self._values[bus] = [gates.any_of(some) for some in ways]

    def _values_of(self, bus: int) -> list[int]:
        if bus not in self._values:
            gates, totals = self.gates, self._old[bus].detail.addends[2]
            least, prefixes = min(totals), {0: self._defined[bus]}
            for place, digit in reversed([*enumerate(self._digits[bus])]):
                self._tick()
                signs = gates.negation(digit), digit
                heads = sorted({(total - least) >> place for total in totals})
                prefixes = {x: gates.all_of([prefixes[x >> 1], signs[x & 1]]) for x in heads}
            self._values[bus] = [prefixes[total - least] for total in totals]
        return self._values[bus]

    def _binary(self, bus: int, addends: Sequence[int]) -> list[int]:
        least = min(addends)
        if bus in self._digits and addends == self._old[bus].detail.addends[2]:
            return self._digits[bus]
        pairs = list(zip(self._values_of(bus), addends, strict=True))
        return [
            self.gates.any_of([value for value, x in pairs if (x - least) >> place & 1])
            for place in range((max(addends) - least).bit_length())
        ]

    def _added(self, left: list[int], right: list[int]) -> list[int]:
        """A ripple-carry adder."""
        gates, carry, digits = self.gates, self.gates.false, []

        def half(a: int, b: int) -> tuple[int, int]:
            both = gates.all_of([a, b])
            return gates.all_of([gates.any_of([a, b]), gates.negation(both)]), both

        for a, b in zip_longest(left, right, fillvalue=gates.false):
            odd, both = half(a, b)
            digit, more = half(odd, carry)
            digits.append(digit)
            carry = gates.any_of([both, more])
        return [*digits, carry]
