"""The scope of a gate: the variables that it reads. Gates with disjoint scopes are independent."""

from collections.abc import Iterable

from nesy.compilers.gates import GateBuilder


class Scopes(dict[int, int]):
    """Each gate's scope as a bit mask, worked out when first asked for.

    Within a cycle it may hold more variables than the gate reads, but never fewer.
    """

    def __init__(self, gates: GateBuilder) -> None:
        self._gates, self._bits = gates, dict[int, int]()

    def __missing__(self, root: int) -> int:
        gates, stack = self._gates, [root]
        while stack:
            if (number := stack.pop()) in self:
                continue
            op, args, detail = gates[number]
            scope = 0
            if op == "feedback":
                below = gates.reached([number])
                for other in below:
                    if gates[other].op == "in":
                        scope |= self._bit(gates[other].detail[0])
                for other in below:
                    if gates[other].op == "feedback":
                        self.setdefault(other, scope)
            elif waiting := [arg for arg in args if arg not in self]:
                stack += [number, *waiting]
            else:
                for arg in args:
                    scope |= self[arg]
                self[number] = self._bit(detail[0]) if op == "in" else scope
        return self[root]

    def _bit(self, variable: int) -> int:
        return 1 << self._bits.setdefault(variable, len(self._bits))

    def are_disjoint(self, numbers: Iterable[int]) -> bool:
        seen = 0
        for number in numbers:
            if seen & (scope := self[number]):
                return False
            seen |= scope
        return True

    def components(self, numbers: Iterable[int]) -> list[list[int]]:
        """The gates in the most groups that share no variable."""
        groups: list[tuple[int, list[int]]] = []
        seen = 0
        for number in numbers:
            scope, members = self[number], [number]
            shared, at = scope & seen, len(groups)
            seen |= scope
            while shared:
                at -= 1
                if groups[at][0] & shared:
                    other, earlier = groups.pop(at)
                    earlier += members
                    scope, members, shared = scope | other, earlier, shared & ~other
            groups.append((scope, members))
        return [members for _, members in groups]
