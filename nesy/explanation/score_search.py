"""Abductive explanations of a sum of trees, by branch and bound.

A box of cells is bounded by the best leaf that each tree has in it, as in Veritas (Devos, Meert and
Davis, ICML 2021). For a scorecard with no pairs that bound is exact, so one step settles it.
A sum that is too close to call in floating point is put to the model itself.
"""

from collections.abc import Sequence

import numpy as np

from nesy.base.budget import Budget
from nesy.data.crisp import column_of, decide_cells
from nesy.errors import LimitError
from nesy.explanation.actionability import is_one_hot
from nesy.explanation.leaves import Margins, SumOfTrees
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import World
from nesy.proofs.scores.boxes import Cells, tests_in
from nesy.records.fitted import OneHot

Box = list[int]
"""For each column, a bit mask of its cells."""


class ScoreExplainer:
    """For one output that ends in scores. Raises `LimitError` where `SumOfTrees` does."""

    def __init__(
        self, theory: Theory, output: str, groups: Sequence[OneHot], budget: Budget
    ) -> None:
        valid = (is_one_hot(group, theory.vocabulary) for group in groups)
        self._cells = Cells(theory.vocabulary, tests_in([*theory.formulas, *valid]))
        self._theory, self._output, self.grid = theory, output, self._cells.grid
        self.leaves = SumOfTrees(theory, output, self._cells, budget)
        self.everywhere = list(self._cells.whole()[: len(self.grid.columns)])

    def box_of(self, row: World) -> Box:
        return [1 << axis.cell(row[axis.concept.name]) for axis in self.grid.columns]

    def sufficient(self, row: World, said: World, budget: Budget) -> tuple[tuple[str, ...], bool]:
        """An AXp by deletion, and whether it is minimal. The columns that matter least go first."""
        goal, box = self.leaves.goal(said[self._output], is_wanted=False), self.box_of(row)
        meeting = np.array([self.leaves.meeting(*side) for side in enumerate(box)], bool)
        meeting = meeting.reshape(len(box), len(self.leaves.cubes))
        missed = (~meeting).sum(axis=0)
        stakes = [goal.deciding(self._bounds(missed == ~own, goal.margins)) for own in meeting]
        kept, doubtful = list[int](), np.argsort(stakes, kind="stable").tolist()
        for _ in range(2):  # The hard columns get what time the easy ones leave.
            waiting, doubtful = doubtful, []
            for done, axis in enumerate(waiting):
                wider = [*box[:axis], self.everywhere[axis], *box[axis + 1 :]]
                share = budget.share(min(1, 3 / (len(waiting) - done)))
                try:
                    if self._found(wider, missed == ~meeting[axis], goal, share) is None:
                        box, missed = wider, missed - ~meeting[axis]
                    else:
                        kept.append(axis)
                except LimitError:
                    doubtful.append(axis)
        names = (self.grid.columns[axis].concept.name for axis in sorted(kept + doubtful))
        return tuple(names), not doubtful

    def find(self, box: Box, goal: Margins, budget: Budget) -> Box | None:
        """A part of the box in which some input has one of the goal's answers, if any has."""
        alive = np.ones(len(self.leaves.cubes), bool)
        for side in enumerate(box):
            alive &= self.leaves.meeting(*side)
        return self._found(box, alive, goal, budget)

    def _bounds(self, alive: np.ndarray, margins: np.ndarray) -> np.ndarray:
        best = np.maximum.reduceat(np.where(alive[:, None], margins, -np.inf), self.leaves.starts)
        return best.sum(axis=0)

    def _found(self, box: Box, alive: np.ndarray, goal: Margins, budget: Budget) -> Box | None:
        if goal.every or goal.margins.shape[1] == 1:
            return self._search(box, alive, goal, budget)
        bounds = self._bounds(alive, goal.margins)
        for rival in np.argsort(-bounds)[: (bounds >= -goal.slack).sum()]:
            one = goal._replace(margins=goal.margins[:, [rival]])
            if (found := self._search(box, alive, one, budget)) is not None:
                return found
        return None

    def _search(self, box: Box, alive: np.ndarray, goal: Margins, budget: Budget) -> Box | None:
        """Depth first, toward the best leaf of the tree whose leaves differ most."""
        leaves, margins, stack = self.leaves, goal.margins, [(box, alive)]
        # Trees on one column each can all have their best leaf at once, but for one margin only.
        first = leaves.simple if margins.shape[1] == 1 else 0
        while stack:
            box, alive = stack.pop()
            high = np.where(alive[:, None], margins, -np.inf)
            best = np.maximum.reduceat(high, leaves.starts)
            if (bounds := best.sum(axis=0)).min() < -goal.slack:
                continue
            worst = np.minimum.reduceat(np.where(alive[:, None], margins, np.inf), leaves.starts)
            spreads = best - worst
            spreads[:first] = 0
            if (sure := bounds - spreads.sum(axis=0)).min() > goal.slack:
                return box
            budget.check()
            tree = spreads[:, margin := sure.argmin()].argmax()
            if not spreads[tree, margin]:
                counts = np.add.reduceat(alive, leaves.starts, dtype=int)
                if counts[tree := counts.argmax()] == 1:
                    if self.gives([self._cells.point(tuple(box))], goal)[0]:
                        return box
                    continue
            start, *end = leaves.starts[tree : tree + 2]
            leaf = leaves.cubes[start + high[start : end[0] if end else None, margin].argmax()]
            axis, mask = next((a, mask) for a, mask in leaf.items() if box[a] & ~mask)
            for side in (box[axis] & ~mask, box[axis] & mask):
                part = [*box[:axis], side, *box[axis + 1 :]]
                stack.append((part, alive & leaves.meeting(axis, side)))
        return None

    def gives(self, rows: Sequence[World], goal: Margins) -> np.ndarray:
        """`[rows]`: where the model itself has one of the goal's answers."""
        concepts = (axis.concept for axis in self.grid.columns)
        cells = {c.name: column_of(c, [row[c.name] for row in rows]) for c in concepts}
        answers = decide_cells(self._theory, cells, len(rows))
        return np.isin(answers[:, self._theory.outputs.index(self._output)], list(goal.answers))
