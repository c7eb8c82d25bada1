"""Penalised logistic regression by damped Newton steps, for one class against a given rest.

With the other classes' scores held, the softmax's loss in one class's score is the logistic loss
with an offset. So fitting the classes in turn (backfitting) serves any number of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import expit

_CONSTANT_RIDGE = 1e-3
"""It only keeps the constant finite for a class that has no rows."""
_MOST_STEPS, _LONGEST_STEP, _CHUNK = 50, 4.0, 2048
_TAILS, _CAUTION = 16, 4


@dataclass(frozen=True)
class Prior:
    """Student's t on each term's points: a ridge on small ones, which spares the large.

    A ridge on those too would pay for splitting a term in two. The first points are the constant.
    """

    ridge: float

    def loss(self, points: np.ndarray) -> float:
        terms = _TAILS * np.log1p(self.ridge * points[1:] ** 2 / _TAILS).sum()
        return float(terms + _CONSTANT_RIDGE * points[0] ** 2) / 2

    def ridges(self, points: np.ndarray) -> np.ndarray:
        """Those whose quadratic touches the loss at these points, and lies above it elsewhere."""
        ridges = self.ridge / (1 + self.ridge * points**2 / _TAILS)
        ridges[0] = _CONSTANT_RIDGE
        return ridges

    def estimated(self, points: np.ndarray, curvatures: np.ndarray) -> "Prior":
        """A step of empirical Bayes, on the points with their shrinkage undone.

        Terms were chosen for looking large, so the ridge is several times what their sizes say.
        `curvatures` is the loss's Hessian.
        """
        if len(points) == 1:
            return self
        ridges = self.ridges(points)
        free = points + np.linalg.solve(curvatures + np.diag(ridges), ridges * points)
        ridge = _CAUTION * self.ridge / max((self.ridges(free) * free**2)[1:].mean(), 1e-9)
        return Prior(float(ridge))


@dataclass(frozen=True, eq=False)
class Logistic:
    """Each is `[rows]`: whether the row is of the class, its weight, and the rest of its logit."""

    targets: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    def losses(self, scores: np.ndarray) -> np.ndarray:
        against = np.where(self.targets, -1.0, 1.0) * (scores + self.offsets)
        return self.weights * (np.maximum(against, 0) + np.log1p(np.exp(-abs(against))))

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, how fast the loss falls as its score rises, and the loss's curvature."""
        probs = expit(scores + self.offsets)
        pull, curvature = self.weights * (self.targets - probs), self.weights * probs * (1 - probs)
        return pull.astype(np.float32), curvature.astype(np.float32)

    def fit(
        self, design: np.ndarray, start: np.ndarray, prior: Prior, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The points, the rows' scores, and the loss with its penalty, to `tolerance` nats.

        `design` is `[terms, rows]` of float32, and its first term is the constant.
        """

        def at(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
            scores = points.astype(np.float32) @ design
            return points, scores, float(self.losses(scores).sum() + prior.loss(points))

        points, scores, loss = at(start)
        for _ in range(_MOST_STEPS):
            pull, curvature = self.derivatives(scores)
            ridges = prior.ridges(points)
            downhill = design @ pull - ridges * points
            step = dposv(hessian(design, curvature) + np.diag(ridges), downhill)[1]
            promised = step @ downhill / 2
            step /= max(1, abs(step).max() / _LONGEST_STEP)
            while (found := at(points + step))[2] > loss and abs(step).max() > 1e-4:
                step /= 2
            if found[2] >= loss:
                break
            points, scores, loss = found
            if promised < tolerance:
                break
        return points, scores, loss


def hessian(design: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """`[terms, terms]`. A hair more on the diagonal keeps it definite despite float32's errors."""
    total, roots = np.zeros((len(design), len(design))), np.sqrt(curvature)
    for start in range(0, len(roots), _CHUNK):
        part = design[:, start : start + _CHUNK] * roots[start : start + _CHUNK]
        total += part @ part.T
    total.flat[:: len(total) + 1] *= 1 + 1e-5
    return total


class ClassOdds:
    """The rows' scores for every class, of which one class's change at a time."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray, shifts: np.ndarray) -> None:
        """`shifts` is `[classes]`, and is added to the scores."""
        self._labels, self._weights, self._shifts = labels, weights, shifts
        self._odds = np.exp(shifts)[:, None].repeat(len(labels), axis=1)
        self._total = self._odds.sum(axis=0)

    def of_class(self, k: int) -> Logistic:
        others = self._total - self._odds[k]
        lost = others < 1e-6 * self._total  # The subtraction has left too few digits.
        others[lost] = np.delete(self._odds[:, lost], k, axis=0).sum(axis=0)
        return Logistic(self._labels == k, self._weights, self._shifts[k] - np.log(others))

    def update(self, k: int, scores: np.ndarray) -> None:
        odds = np.exp(np.clip(scores + self._shifts[k], -300, 300))
        before, self._total = self._total, self._total + odds - self._odds[k]
        self._odds[k] = odds
        lost = self._total < 1e-3 * before
        self._total[lost] = self._odds[:, lost].sum(axis=0)
