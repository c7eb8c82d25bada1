"""Contrastive explanations of a sum of trees: the fewest moves that alter a row's answer."""

import contextlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nesy.base.budget import Budget
from nesy.errors import LimitError
from nesy.explanation.leaves import Margins
from nesy.explanation.moves import Moves, distance
from nesy.explanation.score_search import ScoreExplainer
from nesy.logic.vocabulary import World

_MOST_COMPARED = 24
"""Once a change is found, this many more nodes are searched for a nearer one."""
_MOST_CELLS = 3 * 10**7
"""Of the table of moves and leaves. Past this, only some of a column's values are tried."""


def recourse(
    explainer: ScoreExplainer, row: World, said: World, moves: Moves, budget: Budget
) -> tuple[tuple[World, ...], bool]:
    """A near change of the fewest columns, if there is one, and whether the search ended."""
    [own], toward = said.values(), moves.question.toward
    goal = explainer.leaves.goal(own if toward is None else toward, is_wanted=toward is not None)
    return _Recourse(explainer, row, moves, goal, budget).fewest()


class _Recourse:
    """One row's search for a few moves, by iterative deepening on the number of columns."""

    def __init__(
        self, explainer: ScoreExplainer, row: World, moves: Moves, goal: Margins, budget: Budget
    ) -> None:
        self._explainer, self._row, self._goal, self._budget = explainer, row, goal, budget
        leaves, places, own = explainer.leaves, explainer.grid.places, explainer.box_of(row)
        by_unit = {unit: some for unit in moves.units if (some := moves.changes(unit, row))}
        count, self._reach = sum(map(len, by_unit.values())), list(own)
        step = -(-count * len(leaves.cubes) // _MOST_CELLS)
        self._is_whole, self._moves, units = step <= 1, list[World](), list[int]()

        def holding(names: Sequence[str], change: World) -> np.ndarray:
            found = np.ones(len(leaves.cubes), bool) if len(names) != 1 else None
            for name in names:
                axis = places[name]
                mask = 1 << moves.axes[name].cell(change[name]) if name in change else own[axis]
                self._reach[axis] |= mask
                side = leaves.meeting(axis, mask)
                found = side if found is None else found & side
            assert found is not None
            return found

        moving = {name for unit in by_unit for name in unit}
        possible, inside = holding([name for name in places if name not in moving], {}), []
        for number, (unit, some) in enumerate(by_unit.items()):
            self._moves += (some := some[::step])
            units += [number] * len(some)
            inside += [holding(unit, change) for change in some]
        shape = (-1, len(possible))
        self._inside = np.array(inside, bool).reshape(shape)[:, possible]
        self._away = ~np.array([holding(x, {}) for x in by_unit], bool).reshape(shape)[:, possible]
        self._margins, self._trees = goal.margins[possible], leaves.tree_of[possible]
        self._units, self._sizes = np.array(units, int), np.array([*map(len, self._moves)], int)
        self._starts = np.searchsorted(self._units, np.arange(len(by_unit) + 1))
        self._most = sum(max(map(len, some)) for some in by_unit.values())
        self._best: list[int] | None = None
        self._nearest, self._compared = np.inf, 0
        self._concepts = {name: x.concept for name, x in moves.attainable.items()}

    @cached_property
    def _distances(self) -> np.ndarray:
        concepts, row = self._concepts, self._row
        return np.array(
            [sum(distance(concepts[n], row[n], x) for n, x in m.items()) for m in self._moves]
        )

    def fewest(self) -> tuple[tuple[World, ...], bool]:
        is_finished = True
        try:
            for size in range(1, self._most + 1):
                self._descend(np.arange(len(self._trees)), 0, size, [])
                if self._best is not None or (size == 1 and self._is_hopeless()):
                    break
        except LimitError:
            is_finished = self._best is not None
            self._best = self._best or self._greedy()
        if self._best is None:
            return (), is_finished and self._is_whole
        change = self._change(self._nearer(self._best))
        return (change,), is_finished and (self._is_whole or len(change) == 1)

    def _is_hopeless(self) -> bool:
        with contextlib.suppress(LimitError):
            return self._explainer.find(self._reach, self._goal, self._budget.share(0.3)) is None
        return False

    def _change(self, chosen: Sequence[int]) -> World:
        return {name: x for move in sorted(chosen) for name, x in self._moves[move].items()}

    def _wanted(self, sums: np.ndarray, among: np.ndarray, chosen: list[int]) -> int | None:
        """The nearest of some moves that reaches the goal along with those chosen."""
        close, sure = list[int](), None
        for move in among[np.argsort(self._distances[among], kind="stable")].tolist():
            if sums[move] > self._goal.slack:
                sure = move
                break
            close.append(move)
        if close:
            rows = [{**self._row, **self._change([*chosen, x])} for x in close]
            if (gives := self._explainer.gives(rows, self._goal)).any():
                return close[gives.argmax()]
        return sure

    def _descend(self, leaves: np.ndarray, first: int, left: int, chosen: list[int]) -> None:
        """Try the moves of the units from `first` on. `leaves` are those that fit the others."""
        goal, start = self._goal, self._starts[first]
        if chosen:
            self._budget.check()
        self._compared += self._best is not None
        away = self._away[first:, leaves]
        within = (missed := away.sum(axis=0)) <= left
        leaves, away, missed = leaves[within], away[:, within], missed[within]
        units, margins = self._units[start:] - first, self._margins[leaves]
        inside, needed = self._inside[start:, leaves], away[units]
        sums = np.full(len(self._moves), -np.inf)
        sums[start:] = goal.deciding((inside & (needed == missed)) @ margins)
        distances = self._distances + self._distances[chosen].sum()
        fits = (sums >= -goal.slack) & (self._sizes <= left) & (distances < self._nearest)
        if (last := self._wanted(sums, np.flatnonzero(fits), chosen)) is not None:
            self._best, self._nearest = [*chosen, last], distances[last]
        if left == 1:
            return
        bounds = self._hopes(self._trees[leaves], margins, missed, inside & needed, first, left)
        fits = (bounds >= -goal.slack) & (self._sizes[start:] < left) & (units < len(away) - 1)
        for place in sorted(np.flatnonzero(fits).tolist(), key=lambda place: -bounds[place]):
            if self._compared < _MOST_COMPARED and distances[move := start + place] < self._nearest:
                rest = leaves[inside[place] & ~away[: units[place]].any(axis=0)]
                after = first + units[place] + 1
                self._descend(rest, after, left - self._sizes[move], [*chosen, move])

    def _hopes(
        self,
        trees: np.ndarray,
        margins: np.ndarray,
        missed: np.ndarray,
        opened: np.ndarray,
        first: int,
        left: int,
    ) -> np.ndarray:
        """For each move, a bound on the margin that it and `left - 1` later ones can reach.

        A leaf's gain is shared among the units that it needs, and a move is credited with the
        largest share that it `opened` in each tree.
        """
        now = margins[missed == 0]
        shares = np.maximum(margins - now[trees], 0) / np.maximum(missed, 1)[:, None]
        starts = np.flatnonzero(np.diff(trees, prepend=-1))
        gains = np.stack(
            [np.maximum.reduceat(opened * x, starts, axis=1).sum(axis=1) for x in shares.T], axis=1
        )
        by_unit = np.maximum.reduceat(gains, self._starts[first:-1] - self._starts[first])
        later = np.triu(np.ones((len(by_unit),) * 2, bool), 1)[:, :, None] * by_unit
        later = np.sort(later, axis=1)[:, -(left - 1) :].sum(axis=1)
        hopes = now.sum(axis=0) + gains + later[self._units[self._starts[first] :] - first]
        return self._goal.deciding(hopes) + 1e-9 * abs(now).sum()  # Shares are rounded.

    def _sums(self, chosen: Sequence[int]) -> np.ndarray:
        """`[moves]`: the margin with each, and with those chosen for the other units."""
        away = self._away.copy()
        away[self._units[list(chosen)]] = ~self._inside[list(chosen)]
        near = (missed := away.sum(axis=0)) <= 1
        holds = self._inside[:, near] & (away[:, near][self._units] == missed[near])
        return self._goal.deciding(holds @ self._margins[near])

    def _greedy(self) -> list[int] | None:
        """The best move, again and again, and then without those that are not needed."""
        chosen, reached = list[int](), -np.inf
        while reached <= self._goal.slack:
            move = int((sums := self._sums(chosen)).argmax())
            if sums[move] <= reached:
                return None
            chosen = [*(x for x in chosen if self._units[x] != self._units[move]), move]
            reached = sums[move]
        for move in chosen[:-1]:
            rest = [x for x in chosen if x != move]
            if self._sums(rest)[rest[0]] > self._goal.slack:
                chosen = rest
        return chosen

    def _nearer(self, chosen: list[int]) -> list[int]:
        """Each move in turn goes only as far as it must."""
        for move in chosen if len(chosen) > 1 else ():
            rest = [x for x in chosen if x != move]
            fits = (self._units == self._units[move]) & (self._sizes <= self._sizes[move])
            fits &= (sums := self._sums(rest)) >= -self._goal.slack
            nearer = self._wanted(sums, np.flatnonzero(fits), rest)
            chosen = [*rest, move if nearer is None else nearer]
        return chosen
