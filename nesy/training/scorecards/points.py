"""The points of a scorecard whose terms are chosen: the fit, with any bounds on probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from nesy.data.crisp import holding
from nesy.logic.formula import Formula, evaluate
from nesy.logic.vocabulary import World
from nesy.training.examples import Examples
from nesy.training.scorecards.binning import distinct_rows
from nesy.training.scorecards.logistic import ClassOdds, Prior, hessian
from nesy.training.scorecards.stepwise import DOWN, EITHER, UP, allows

_MOST_SWEEPS, _SETTLED = 25, 1e-4


class CardLine(NamedTuple):
    """A line of the score of the class `k`. `signs` are those that its points may have."""

    k: int
    condition: Formula
    signs: int
    points: float


class Cut(NamedTuple):
    """That in `row`, `side` times the log-odds of the class `k` is above `side` times `logit`."""

    row: World
    k: int
    side: int
    logit: float
    name: str
    """The requirement that was broken there."""


class Card:
    """Entries, and the loss of the rows as a function of their points, which are in log-odds.

    A class's entries come together, with its constant first. `shifts` are added to the classes'
    scores in the loss, and only there. A class with no entry scores 0.
    """

    def __init__(
        self,
        entries: Sequence[CardLine],
        priors: Mapping[int, Prior],
        examples: Examples,
        shifts: np.ndarray,
    ) -> None:
        self.entries, self._priors, self._shifts = entries, priors, shifts
        self.classes, self.signs = np.array([(x.k, x.signs) for x in entries]).T
        self.spans = {k: slice(*np.searchsorted(self.classes, [k, k + 1])) for k in priors}
        design = np.array([holding(x.condition, examples.cells, len(examples)) for x in entries])
        kept, place = distinct_rows(np.packbits(design, axis=0), examples.labels)
        self._design = np.ascontiguousarray(design[:, kept], np.float32)
        self._labels, self._weights = examples.labels[kept], np.bincount(place, examples.weights)

    @cached_property
    def free(self) -> np.ndarray:
        """The best points with the allowed signs. An entry that wants another sign gets 0."""
        points = np.array([x.points for x in self.entries])
        rest, used = ClassOdds(self._labels, self._weights, self._shifts), self.signs > 0
        for k, scores in enumerate(self._scores(points)):
            rest.update(k, scores)
        for _ in range(_MOST_SWEEPS if len(self.spans) > 1 else 1):
            before = self.loss(points)
            for k, span in self.spans.items():
                task, own, kept = rest.of_class(k), points[span], used[span]
                while True:
                    design = self._design[span][kept]
                    own[kept], scores, _ = task.fit(design, own[kept], self._priors[k], 1e-3)
                    if not (wrong := kept & ~allows(self.signs[span], own)).any():
                        break
                    own[wrong], kept[wrong] = 0, False
                rest.update(k, scores)
            if before - self.loss(points) < _SETTLED * before:
                break
        return points

    def needed(self, least: float) -> list[CardLine]:
        """The lines with their best points, less those that gain under `least` nats."""
        points, kept = self.free, np.ones(len(self.entries), bool)
        for k, block in self.hessians(points).items():
            own, is_kept, inverse = (
                points[self.spans[k]].copy(),
                kept[self.spans[k]],
                np.linalg.inv(block),
            )
            while len(places := np.flatnonzero(is_kept)[1:]):
                gains = own[places] ** 2 / (2 * inverse.diagonal()[places])
                if gains.min() > least:
                    break
                j = places[gains.argmin()]
                own, is_kept[j] = own - inverse[j] * own[j] / inverse[j, j], False
                inverse = inverse - np.outer(inverse[j], inverse[j]) / inverse[j, j]
        lines = zip(self.entries, points.tolist(), kept, strict=True)
        return [line._replace(points=x) for line, x, is_needed in lines if is_needed]

    def _scores(self, points: np.ndarray) -> np.ndarray:
        """`[classes, rows]`."""
        scores = np.zeros((len(self._shifts), len(self._labels)))
        for k, span in self.spans.items():
            scores[k] = points[span] @ self._design[span]
        return scores

    def _log_probs(self, points: np.ndarray) -> np.ndarray:
        scores = self._scores(points) + self._shifts[:, None]
        scores -= scores.max(axis=0)
        return scores - np.log(np.exp(scores).sum(axis=0))

    def loss(self, points: np.ndarray) -> float:
        return self.loss_and_gradient(points)[0]

    def loss_and_gradient(self, points: np.ndarray) -> tuple[float, np.ndarray]:
        log_probs, rows = self._log_probs(points), np.arange(len(self._labels))
        loss, errors = -self._weights @ log_probs[self._labels, rows], np.exp(log_probs)
        errors[self._labels, rows] -= 1
        gradient = np.zeros(len(points))
        for k, span in self.spans.items():
            own, prior = points[span], self._priors[k]
            gradient[span] = self._design[span] @ (errors[k] * self._weights)
            gradient[span] += prior.ridges(own) * own
            loss += prior.loss(own)
        return float(loss), gradient

    def hessians(self, points: np.ndarray) -> dict[int, np.ndarray]:
        """Of each class's own entries."""
        probs = np.exp(self._log_probs(points))
        curvatures = (self._weights * probs * (1 - probs)).astype(np.float32)
        return {
            k: hessian(self._design[span], curvatures[k])
            + np.diag(self._priors[k].ridges(points[span]))
            for k, span in self.spans.items()
        }

    def truths(self, row: World) -> np.ndarray:
        """`[entries]`."""
        return np.array(evaluate([x.condition for x in self.entries], row))

    def logits(self, points: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """`[classes]`, in a row."""
        return np.bincount(self.classes, points * truths, len(self._shifts))


@dataclass(frozen=True, eq=False)
class BoundedFit:
    """A card's points under bounds, by sequential quadratic programming (SLSQP).

    With two classes each bound is linear in the points.
    """

    card: Card
    bounds: Sequence[Cut]

    @cached_property
    def _truths(self) -> list[np.ndarray]:
        return [self.card.truths(bound.row) for bound in self.bounds]

    def slacks(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By how much each bound is met, and the `[bounds, entries]` gradient of that."""
        slacks, gradients = np.zeros(len(self.bounds)), np.zeros((len(self.bounds), len(points)))
        for place, (bound, truths) in enumerate(zip(self.bounds, self._truths, strict=True)):
            others = self.card.logits(points, truths)
            own, others[bound.k] = others[bound.k], -np.inf
            slacks[place] = bound.side * (own - logsumexp(others) - bound.logit)
            shares = -softmax(others)
            shares[bound.k] = 1
            gradients[place] = bound.side * shares[self.card.classes] * truths
        return slacks, gradients

    def is_met_by(self, points: np.ndarray) -> bool:
        return bool((self.slacks(points)[0] > 1e-7).all())

    def best(self, margin: float) -> np.ndarray | None:
        """The best points that meet the bounds with so much to spare, if any are found."""
        points, signs = self.card.free, self.card.signs
        if (self.slacks(points)[0] >= margin).all():
            return points
        limits = np.diag(np.where(signs == UP, 1.0, -1.0))[signs != EITHER]
        points = self.along(np.eye(len(points)), points, limits, margin)
        points = points.clip(np.where(signs & DOWN, -np.inf, 0), np.where(signs & UP, np.inf, 0))
        return points if (self.slacks(points)[0] >= margin / 2).all() else None

    def along(
        self, basis: np.ndarray, start: np.ndarray, limits: np.ndarray, margin: float
    ) -> np.ndarray:
        """The best `x` with `limits @ x >= 0`, where the points are `basis @ x`.

        The search is in coordinates in which the loss is about a sphere. It may miss the bounds.
        """
        card, blocks = self.card, self.card.hessians(basis @ start)
        whole = sum(basis[span].T @ blocks[k] @ basis[span] for k, span in card.spans.items())
        unit = np.eye(len(start))
        axes = solve_triangular(cholesky(whole + unit), unit)
        turned, origin = basis @ axes, basis @ start

        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = card.loss_and_gradient(origin + turned @ z)
            return value, gradient @ turned

        def slacks(z: np.ndarray) -> np.ndarray:
            own = self.slacks(origin + turned @ z)[0] - margin
            return np.concatenate([own, limits @ (start + axes @ z)])

        def gradients(z: np.ndarray) -> np.ndarray:
            return np.vstack([self.slacks(origin + turned @ z)[1] @ turned, limits @ axes])

        held = {"type": "ineq", "fun": slacks, "jac": gradients}
        found = minimize(
            loss,
            np.zeros(len(start)),
            jac=True,
            method="SLSQP",
            constraints=[held] if len(limits) or self.bounds else [],
            options={"ftol": 1e-3, "maxiter": 200},
        )
        return start + axes @ found.x if np.isfinite(found.x).all() else start
