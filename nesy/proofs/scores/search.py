"""Depth-first branch and bound for a box in which a skeleton holds.

The Boolean structure is settled first, as in DPLL. What is left is a conjunction of inequalities,
and the box is split until their bounds decide them. Bounds allow for every rounding, so the search
is complete and sound, but may take exponential time.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nesy.base.budget import Budget
from nesy.errors import LimitError
from nesy.logic.formula import fold, walk
from nesy.proofs.scores.boxes import Box, narrowed
from nesy.proofs.scores.inequalities import Inequality
from nesy.proofs.scores.skeleton import (
    ALWAYS,
    NEVER,
    Decided,
    Junction,
    Part,
    Skeletons,
    Within,
    joined,
)

_TURN = 200
"""Steps that a case takes before the next has its turn, so that a hard one hides no easy one."""
_MOST_CASES = 5000
"""Up to this many, each choice in the skeleton makes one more case."""


class _State(NamedTuple):
    """`rest` is what is left of the skeleton. `pending` are `chosen`, and open in the box."""

    box: Box
    rest: Part
    chosen: Mapping[Inequality, bool]
    pending: tuple[Decided, ...]


def boxes_where(cases: Sequence[Part], skeletons: Skeletons, budget: Budget) -> Iterator[Box]:
    """Boxes in each of which a case holds throughout. Together they hold every such input."""
    whole = skeletons.cells.whole()
    stacks = deque([_State(whole, case, {}, ())] for case in cases)
    while stacks:
        stack = stacks.popleft()
        for _ in range(_TURN):
            if budget.is_spent:
                raise LimitError("Branch and bound ran out of time")
            if not stack:
                break
            if (state := _propagated(stack.pop(), skeletons)) is None:
                continue
            if state.rest is ALWAYS and not state.pending:
                yield state.box
                continue
            stack += _branches(state)
            if state.rest is not ALWAYS and len(stacks) < _MOST_CASES:
                stacks.append([stack.pop(-2)])
        else:
            stacks.append(stack)


def _truth(inequality: Inequality, box: Box) -> bool | None:
    low, high = inequality.bounds(box)
    return True if low >= 0 else False if high < 0 else None


def _simplified(state: _State) -> Part:
    def part(node: Part, args: list[Part]) -> Part:
        if isinstance(node, Junction):
            return joined(node.is_and, args)
        if isinstance(node, Within):
            cells = state.box[node.axis]
            return NEVER if not cells & node.mask else node if cells & ~node.mask else ALWAYS
        truth = state.chosen.get(node.inequality)
        return node if truth is None else ALWAYS if truth == node.truth else NEVER

    return fold([state.rest], part)[0]


def _units(part: Part) -> list[Within | Decided]:
    found, stack, seen = [], [part], set()
    while stack:
        if not isinstance(node := stack.pop(), Junction):
            found.append(node)
        elif node.is_and and node not in seen:
            seen.add(node)
            stack += node.args
    return found


def _propagated(state: _State, skeletons: Skeletons) -> _State | None:
    """Unit propagation. None if the skeleton cannot hold."""
    while state.rest is not ALWAYS:
        box, rest, chosen, pending = state.box, _simplified(state), {**state.chosen}, state.pending
        if rest is NEVER:
            return None
        for unit in (units := _units(rest)):
            if isinstance(unit, Within):
                if not (box := narrowed(box, unit.axis, unit.mask))[unit.axis]:
                    return None
            elif unit.inequality not in chosen:
                if skeletons.levels.clash(unit.inequality, unit.truth, chosen):
                    return None
                pending = *skeletons.implied(unit, chosen), *pending, unit
                chosen[unit.inequality] = unit.truth
        state = _State(box, rest, chosen, pending)
        if not units:
            break
    left = []
    for holds in state.pending:
        if (truth := _truth(holds.inequality, state.box)) is None:
            if skeletons.levels.rule_out(holds.inequality, holds.truth, state.box, state.chosen):
                return None
            left.append(holds)
        elif truth != holds.truth:
            return None
    return state._replace(pending=tuple(left))


def _branches(state: _State) -> list[_State]:
    """States that share out this one's inputs. The likeliest to hold one comes last."""
    if state.rest is not ALWAYS:
        leaves = [node for node in walk([state.rest]) if not isinstance(node, Junction)]
        leaf = next((x for x in leaves if isinstance(x, Within)), leaves[0])
        if isinstance(leaf, Within):
            return _halves(state, leaf.axis, leaf.mask)
        sides = Decided(leaf.inequality, not leaf.truth), leaf
        return [state._replace(rest=Junction(True, (side, state.rest))) for side in sides]

    def room(holds: Decided) -> float:
        """The share of its range that would do. One that only prunes is short, and is first."""
        low, high = map(float, holds.inequality.bounds(state.box))
        share = (high if holds.truth else -low) / (high - low)
        return share if holds.inequality.sums else -1

    holds = min(state.pending, key=room) if state.pending[1:] else state.pending[0]
    inequality = holds.inequality
    if split := inequality.split(state.box, holds.truth):
        return _halves(state, *split)
    if inequality.settled([x.range(state.box)[0] for x in inequality.sums]) == (not holds.truth):
        return []
    return [state._replace(pending=tuple(x for x in state.pending if x is not holds))]


def _halves(state: _State, axis: int, mask: int) -> list[_State]:
    return [state._replace(box=narrowed(state.box, axis, side)) for side in (~mask, mask)]
