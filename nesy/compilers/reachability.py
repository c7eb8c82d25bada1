"""Reachability over arcs that hold only in some worlds, as a diagram, by frontier-based search.

The search (Sekine, Imai and Tani, ISAAC 1995; Knuth's Simpath) decides the variables in order. Its
*frontier* is the vertices with both decided and undecided arcs, and all that matters of the past is
which of those reach which. Worlds that agree on that are one state, so the work is near the size
of the result. Here arcs are directed, and an arc's condition is any diagram, so a state also has
what is left of each condition that is partly decided.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nesy.compilers.diagrams import FALSE, TRUE, Diagrams, distinct

SOURCE, TARGET = 0, 1


class Arc(NamedTuple):
    """An arc, and the diagram of the worlds that have it."""

    tail: int
    head: int
    condition: int


def reachable(
    diagrams: Diagrams, shared: Sequence[Arc], extras: Sequence[Sequence[Arc]]
) -> np.ndarray:
    """For each of `extras`: whether those arcs and the `shared` lead from `SOURCE` to `TARGET`.

    The questions are searched together, and share states once the arcs that differ are past. No
    arc may enter `SOURCE` or leave `TARGET`.
    """
    search = _Search(diagrams, shared, extras)
    steps = []
    while len(search.questions):
        level = search.next_level()
        steps.append((level, search.step(level)))
    found = np.zeros(0, np.int32)
    for level, successors in reversed(steps):
        diagrams.spend(successors.size)
        outcomes = np.concatenate([np.array([FALSE, TRUE], np.int32), found])
        found = diagrams.decisions(level, outcomes[successors])
    return found


class _Search:
    """The states between two levels. Each is a column of these arrays.

    - `reach[i]`: as bits, the places on the frontier that the vertex at place i reaches.
    - `left[i]`: what is left of the condition of the arc `open[i]`.
    - `questions`: the first question whose arcs to come are the same as this state's.
    """

    def __init__(
        self, diagrams: Diagrams, shared: Sequence[Arc], extras: Sequence[Sequence[Arc]]
    ) -> None:
        self.diagrams = diagrams
        arcs = list(dict.fromkeys([*shared, *(arc for own in extras for arc in own)]))
        diagrams.spend(len(arcs) * (len(extras) + 50))
        numbers = {arc: number for number, arc in enumerate(arcs)}
        self.has = np.zeros((len(arcs), len(extras)), bool)
        self.has[: len(set(shared))] = True
        for question, own in enumerate(extras):
            self.has[[numbers[arc] for arc in own], question] = True
        self.tails, self.heads, self.conditions = np.array(arcs, np.int32).reshape(-1, 3).T
        self._schedule(1 + max([TARGET, *self.tails, *self.heads]))
        self.places = {SOURCE: SOURCE, TARGET: TARGET}
        self.open = np.zeros(0, np.int64)
        self.reach = np.zeros((2, len(extras)), np.uint8)
        self.left = np.zeros((0, len(extras)), np.int32)
        self.questions = np.arange(len(extras), dtype=np.int32)

    def _schedule(self, vertices: int) -> None:
        """Open each arc at its first variable, or if it has none, once both its ends are met."""
        bottom = len(self.diagrams.widths) - 1
        levels = self.diagrams.levels(self.conditions)
        met = np.full(vertices, bottom)
        for ends in (self.tails, self.heads):
            np.minimum.at(met, ends, levels)
        met[[SOURCE, TARGET]] = -1
        # A vertex with no uncertain arc is met with its first neighbour.
        is_inner, is_unmet = (self.tails != SOURCE) & (self.heads != TARGET), met == bottom
        for ends, others in ((self.tails, self.heads), (self.heads, self.tails)):
            taken = is_inner & is_unmet[ends]
            np.minimum.at(met, ends[taken], met[others[taken]])
        both = np.maximum(met[self.tails], met[self.heads]).clip(0)
        levels = np.where(levels == bottom, both, levels)

        # For each vertex and question, the last level at which an arc opens that leaves or enters.
        self.last_out, self.last_in = np.full((2, vertices, self.has.shape[1]), -1, np.int32)
        self.coming: list[tuple[int, np.ndarray, np.ndarray]] = []
        alike = np.zeros(self.has.shape[1], np.int32)
        for level in np.unique(levels)[::-1].tolist():
            arcs = np.flatnonzero(levels == level)
            self.diagrams.spend(len(arcs) * len(alike))
            self.coming.append((level, arcs, alike))
            opened = np.where(self.has[arcs], level, -1)
            np.maximum.at(self.last_out, self.tails[arcs], opened)
            np.maximum.at(self.last_in, self.heads[arcs], opened)
            groups = distinct(np.vstack([alike, self.has[arcs]]))[1]
            alike = np.unique(groups, return_index=True)[1].astype(np.int32)[groups]

    def next_level(self) -> int:
        level = self.coming[-1][0] if self.coming else len(self.diagrams.widths) - 1
        return int(self.diagrams.levels(self.left).min(initial=level))

    def step(self, level: int) -> np.ndarray:
        """`[values, states]`: where each value leads, as `FALSE`, `TRUE` or 2 plus a new state."""
        if self.coming and self.coming[-1][0] == level:
            self._open(*self.coming.pop()[1:])
        width, count = self.diagrams.widths[level], len(self.questions)
        rows = len(self.reach) * (30 if self.reach.dtype == object else 1) + 2 * len(self.open)
        self.diagrams.spend(width * count * (8 + rows) // 4, steps=2 + len(self.open) // 8)
        left = self.diagrams.cofactors(self.left, level).swapaxes(0, 1)
        self.left = left.reshape(len(self.open), width * count)
        self.reach, self.questions = np.tile(self.reach, width), np.tile(self.questions, width)
        self._close_transitively()
        is_won = self.reach[SOURCE] >> TARGET & 1 != 0
        going = np.flatnonzero(self._forget(level) & ~is_won)
        table = np.vstack([self.reach, self.left.view(np.uint32), self.questions.view(np.uint32)])
        firsts, groups, _ = distinct(table.take(going, axis=1))
        successors = is_won.astype(np.int32)
        successors[going] = 2 + groups
        self._keep(going[firsts], level)
        return successors.reshape(width, count)

    def _open(self, arcs: np.ndarray, alike: np.ndarray) -> None:
        conditions = self.has[arcs] * self.conditions[arcs, None]
        self.left = np.vstack([self.left, conditions.take(self.questions, axis=1)])
        self.open, self.questions = np.append(self.open, arcs), alike[self.questions]
        new = sorted({*self.tails[arcs].tolist(), *self.heads[arcs].tolist()} - set(self.places))
        free = sorted(set(range(len(self.places) + len(new))) - set(self.places.values()))
        self.places.update(zip(new, free, strict=False))
        if (more := len(self.places) - len(self.reach)) > 0:
            kind = np.min_scalar_type(2 ** len(self.places) - 1)  # Past 64 bits, Python's integers.
            blank = np.zeros((more, len(self.questions)), kind)
            self.reach = np.vstack([self.reach.astype(kind), blank])

    def _ends(self) -> list[tuple[int, int]]:
        """The places of each open arc's tail and head."""
        ends = zip(self.tails[self.open].tolist(), self.heads[self.open].tolist(), strict=True)
        return [(self.places[tail], self.places[head]) for tail, head in ends]

    def _close_transitively(self) -> None:
        """Add the arcs whose conditions have come true."""
        reach = self.reach
        for (tail, head), left in zip(self._ends(), self.left, strict=True):
            if (holds := left == TRUE).any():
                gained = (reach[head] | 1 << head) * holds
                reach |= (reach >> tail & 1) * gained
                reach[tail] |= gained

    def _forget(self, level: int) -> np.ndarray:
        """Clear what can no longer matter, so that more states are equal. Which can still win?"""
        reach, kind = self.reach, self.reach.dtype
        bits = np.array([1 << place for place in range(len(reach))], kind)[:, None]
        vertices, places = list(self.places), list(self.places.values())
        exits, entries = (
            np.bitwise_or.reduce((last[vertices] > level) * bits[places])[self.questions]
            for last in (self.last_out, self.last_in)
        )
        reached, arrives = reach[SOURCE].copy(), reach >> TARGET & 1 != 0
        for (tail, head), left in zip(self._ends(), self.left, strict=True):
            left *= ((reach[tail] | reached) >> head & 1 == 0) & ~arrives[tail]
            is_live = (left != FALSE).astype(kind)
            exits |= is_live << tail
            entries |= is_live << head
        # A path matters only from where an arc to come may enter, to where one may leave.
        reach &= exits & ~reached
        reach &= ~bits
        reach *= ~arrives
        reach |= arrives.astype(kind) << TARGET
        reach *= (entries & ~reached) & bits != 0
        reach[SOURCE] = reached & exits
        can_start = (reach[SOURCE] != 0) | (exits >> SOURCE & 1 != 0)
        return can_start & ((reach >> TARGET & 1 != 0).any(axis=0) | (entries >> TARGET & 1 != 0))

    def _keep(self, states: np.ndarray, level: int) -> None:
        """Go on with these states, and without the arcs and vertices that all are done with."""
        self.reach, self.questions = self.reach.take(states, axis=1), self.questions[states]
        left = self.left.take(states, axis=1)
        is_live = left.any(axis=1)
        self.left, self.open = left[is_live], self.open[is_live]
        busy = {SOURCE, TARGET, *self.tails[self.open].tolist(), *self.heads[self.open].tolist()}
        vertices = list(self.places)
        last = np.maximum(self.last_in[vertices], self.last_out[vertices]).max(axis=1)
        for vertex, until in zip(vertices, last.tolist(), strict=True):
            if until <= level and vertex not in busy:
                del self.places[vertex]
