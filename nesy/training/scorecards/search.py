"""The search for a scorecard's terms, on binned rows.

In each round a class's score gets a shortlist of terms, stepwise selection picks among them on the
loss's quadratic expansion, and a refit shows whether the true loss fell. If not, fewer changes are
tried. It is a heuristic: no scorecard that it finds is known to be the best.
"""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from operator import and_

import numpy as np
from scipy.special import xlogy

from nesy.training.scorecards.binning import BinTest
from nesy.training.scorecards.candidates import Expansion, Ranges, Term, shortlist
from nesy.training.scorecards.logistic import ClassOdds, Logistic, Prior, hessian
from nesy.training.scorecards.stepwise import EITHER, Pool, Stepwise, allows

_MOST_ROUNDS, _FIRST_MOVES, _MOST_MOVES = 14, 12, 24
_LEAST_GAIN = 0.001
"""A round that gains a smaller share of the loss is idle. Two in a row end a class's search."""
_LEAST_RIDGE, _MOST_RIDGE = 0.3, 24
_AMPLE = 50
"""With fewer rows than these, prices and ridges shrink. Otherwise no term could pay its price."""


class ClassSearch:
    """One class's score: a constant and then `terms`, with their `points`."""

    def __init__(
        self, ranges: Ranges, signs_of: Callable[[BinTest], int], k: int, constant: float
    ) -> None:
        """`signs_of` gives the signs that a test's points may have, for the class `k`."""
        self._ranges, self._signs_of, grid = ranges, signs_of, ranges.grid
        totals = np.bincount(grid.labels == k, grid.weights, 2)
        self._nats = max(float(-xlogy(totals, totals / totals.sum()).sum()), 1e-3)
        self.scale = min(float(totals.sum()) / _AMPLE, 1)
        self.terms: tuple[Term, ...] = ()
        self.points, self.prior = np.array([constant]), Prior(self.scale)
        self._design = np.ones((1, len(grid.labels)), np.float32)
        self.scores = self._design[0] * constant
        self._moves, self._turn, self._idle = _FIRST_MOVES, 0, 0

    @property
    def literals(self) -> int:
        return sum(map(len, self.terms))

    @property
    def is_done(self) -> bool:
        return self._idle >= 2

    def step(self, task: Logistic, most_literals: int, most_terms: int) -> None:
        self._turn, self._idle = self._turn + 1, self._idle + 1
        misfit, count = float(task.losses(self.scores).sum()), len(self.points)
        at = self._expansion(task, misfit)
        terms = [*self.terms, *shortlist(self._ranges, at, self._turn)]
        design = np.empty((1 + len(terms), len(at.pull)), bool)
        design[:count] = self._design
        for row, term in zip(design[count:], terms[len(self.terms) :], strict=True):
            row[:] = reduce(and_, map(self._ranges.grid.holds, term))
        pool = Pool(
            at.scale * np.array([0] + [at.entry + self._ranges.price(x) for x in terms]),
            np.array([0] + [len(x) for x in terms]),
            np.array([EITHER] + [reduce(and_, map(self._signs_of, x)) for x in terms]),
        )
        points = np.append(self.points, np.zeros(len(design) - count))
        ridges = self.prior.ridges(points)
        whole = hessian(design, at.curvature) + np.diag(ridges)
        downhill = design @ at.pull - ridges * points
        loss = misfit + self.prior.loss(self.points)
        # What a refit alone would gain is no credit to a change of terms.
        refit = min(downhill[:count] @ at.inverse @ downhill[:count] / 2, 1)
        before = loss - refit + pool.prices[:count].sum()
        while True:
            stepwise = Stepwise(whole, whole @ points + downhill, pool, count)
            stepwise.improve(self._moves, most_literals, most_terms)
            chosen, found = np.flatnonzero(stepwise.chosen), stepwise.points
            is_same = np.array_equal(chosen, np.arange(count))
            found = self.points if is_same else found
            while True:
                rows = design[chosen].astype(np.float32)
                found, scores, after = task.fit(rows, found, self.prior, tolerance=2)
                if (legal := allows(pool.signs[chosen], found)).all():
                    break
                chosen, found = chosen[legal], found[legal]
            if (gain := before - after - pool.prices[chosen].sum()) > 0 or is_same:
                break
            if self._moves == 1:
                return
            self._moves //= 2
        self.terms = tuple(terms[k - 1] for k in chosen[1:])
        self._design, self.points, self.scores = rows, found, scores
        self._moves = min(2 * self._moves, _MOST_MOVES)
        if gain > _LEAST_GAIN * loss and not is_same:
            self._idle = 0

    def _expansion(self, task: Logistic, misfit: float) -> Expansion:
        """It also sets the prior, and what a new term must gain. `misfit` is the rows' loss."""
        pull, curvature = task.derivatives(self.scores)
        own, left = hessian(self._design, curvature), min(misfit / self._nats, 0.99)
        # Where the classes are nearly apart, the rows have little curvature to set against a ridge.
        most = min(_MOST_RIDGE * self.scale, own[0, 0] / (10 * (1 - left)))
        ridge = max(
            min(self.prior.estimated(self.points, own).ridge, most), _LEAST_RIDGE * self.scale
        )
        self.prior = Prior(ridge := float(ridge))
        # Benjamini and Hochberg's price falls as more terms prove real, and Schwarz's rises with
        # the rows. Each is taken in part, since shrinkage makes a doubtful term do little harm.
        discoveries = math.log(max(self._ranges.choices / (3 * len(self.points)), 1))
        entry = 0.1 * discoveries + 0.5 * math.log1p(own[0, 0] / (8 * ridge))
        return Expansion(
            self.terms,
            self._design,
            self.points,
            np.linalg.inv(own + np.diag(self.prior.ridges(self.points))),
            pull,
            curvature,
            ridge,
            # Once little is left to explain, no term can gain much, though new rows would by it.
            entry * min(max(2 * left, 0.25), 1),
            self.scale,
            self._signs_of,
        )


def search(
    ranges: Ranges,
    signs: Mapping[int, Callable[[BinTest], int]],
    classes: int,
    most_literals: int,
    most_terms: int,
) -> dict[int, ClassSearch]:
    """A score for each class that has `signs`. In its turn, each may use its share of the rest."""
    labels, weights = ranges.grid.labels, ranges.grid.weights
    softmax = ClassOdds(labels, weights, np.zeros(classes))
    logs = np.log(np.bincount(labels, weights, classes) + 0.01)
    level = float(np.mean([logs[k] for k in range(classes) if k not in signs] or logs))
    scores = {k: ClassSearch(ranges, x, k, float(logs[k] - level)) for k, x in signs.items()}
    for k, score in scores.items():
        softmax.update(k, score.scores)
    # A larger budget than the default takes more rounds to fill.
    for _ in range(_MOST_ROUNDS + min(most_literals, most_terms, 4000) // (40 * len(scores))):
        active = sorted((k for k in scores if not scores[k].is_done), key=lambda k: -logs[k])
        for place, k in enumerate(active):
            score, sharing = scores[k], len(active) - place
            literals = most_literals - sum(x.literals for x in scores.values())
            terms = most_terms - sum(len(x.terms) for x in scores.values())
            literals, terms = math.ceil(literals / sharing), math.ceil(terms / sharing)
            score.step(softmax.of_class(k), score.literals + literals, len(score.terms) + terms)
            softmax.update(k, score.scores)
    return scores
