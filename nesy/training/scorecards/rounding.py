"""Points as they are printed, which are the model: hundredths of log-odds, or small whole numbers.

Whole points follow FasterRisk (Liu, Zhong, Li, Seltzer and Rudin, NeurIPS 2022): try several
multipliers, round, search the neighbours, and refit what a point is worth.
"""

from dataclasses import dataclass

import numpy as np

from nesy.training.scorecards.points import BoundedFit, Card
from nesy.training.scorecards.stepwise import DOWN, UP

_MARGINS = (0.005, 0.02, 0.05, 0.15, 0.5, 1.5)
"""What bounds are met by before rounding, in log-odds. The first that survives it is taken."""
_REACHES = np.geomspace(0.7, 5, 16)
"""The multipliers, as the largest points over the limit. Past 1, the largest are cut down."""
_POLISHES, _MOST_POINTS = 4, 10**5


@dataclass(frozen=True, eq=False)
class Rounded:
    """A class's logit is `slope` times the sum of its `steps` times `step`, plus `intercept`.

    `steps` is `[entries]` of whole numbers. With two classes the constant's is 0, and with more the
    intercept is.
    """

    steps: np.ndarray
    step: float
    slope: float
    intercept: float

    @property
    def log_odds(self) -> np.ndarray:
        points = self.steps * (self.step * self.slope)
        points[0] += self.intercept
        return points


def in_hundredths(fit: BoundedFit) -> Rounded | None:
    """None if no points were found that meet the bounds."""
    for margin in _MARGINS:
        if (points := fit.best(margin)) is None:
            break
        steps, intercept = np.round(100 * points), 0.0
        if len(fit.card.spans) == 1:
            intercept, steps[0] = steps[0] / 100, 0
        if fit.is_met_by((found := Rounded(steps, 0.01, 1, intercept)).log_odds):
            return found
    return None


def in_whole_points(fit: BoundedFit, most: int) -> Rounded | None:
    """Each term's points are at most `most` in size. None if no such points meet the bounds."""
    card, found, most = fit.card, list[Rounded](), min(most, _MOST_POINTS)
    constants = [span.start for span in card.spans.values()]
    low, high = -most * (card.signs & DOWN > 0) * 1.0, most * (card.signs & UP > 0) * 1.0
    low[constants], high[constants] = -np.inf, np.inf

    def candidate(start: np.ndarray, slope: float, around: _Quadratic) -> list[Rounded]:
        steps = around.descended(np.round(start / slope).clip(low, high), slope, low, high)
        rounded = _linked(fit, steps, slope, around.constant(steps * slope))
        return [rounded] if fit.is_met_by(rounded.log_odds) else []

    for margin in _MARGINS[1::2] if fit.bounds else _MARGINS[:1]:
        if (points := fit.best(margin)) is None:
            break
        largest = max(abs(np.delete(points, constants)).max(initial=0), 0.01)
        around = _Quadratic(card, points, is_best=True)
        for reach in _REACHES:
            found += candidate(points, largest / (most * reach), around)
    best = min(found, key=lambda x: card.loss(x.log_odds), default=None)
    for _ in range(_POLISHES):
        if best is None:
            break
        around = _Quadratic(card, best.log_odds, is_best=False)
        found = [best, *candidate(best.log_odds, best.slope, around)]
        if (best := min(found, key=lambda x: card.loss(x.log_odds))) is found[0]:
            break
    return best


class _Quadratic:
    """The loss to second order around some points, for each class apart."""

    def __init__(self, card: Card, points: np.ndarray, *, is_best: bool) -> None:
        self._card, self._points, self._blocks = card, points, card.hessians(points)
        self._gradient = card.loss_and_gradient(points)[1] * (not is_best)

    def constant(self, points: np.ndarray) -> float:
        """The best one for the first class, given its other points."""
        [(k, span), *_] = self._card.spans.items()
        row, moved = self._blocks[k][0], (points - self._points)[span]
        return float(self._points[0] - (self._gradient[0] + row[1:] @ moved[1:]) / row[0])

    def descended(
        self, steps: np.ndarray, slope: float, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """Whole numbers changed by 1, one or two at a time, while that lowers the loss."""
        steps, is_one = steps.copy(), len(self._card.spans) == 1
        for k, span in self._card.spans.items():
            block, own = self._blocks[k], steps[span]
            gradient = self._gradient[span] + block @ (own * slope - self._points[span])
            if is_one:  # The intercept need not be whole, so it follows the others.
                shares = block[0] / block[0, 0]
                gradient, block = (
                    gradient - shares * gradient[0],
                    block - np.outer(shares, block[0]),
                )
            # The moves are each entry up, each entry down, and none.
            moves = np.vstack([np.eye(len(own)), -np.eye(len(own)), np.zeros(len(own))])
            together = slope**2 * moves @ block @ moves.T
            alone = together.diagonal() / 2
            np.fill_diagonal(together, np.inf)
            for _ in range(20 * len(own)):
                is_free = np.concatenate([own < high[span], own > low[span], [True]])
                changes = np.where(is_free, slope * moves @ gradient + alone, np.inf)
                changes = changes[:, None] + changes + together
                if changes.min() > -1e-3:
                    break
                move = moves[list(divmod(int(changes.argmin()), len(moves)))].sum(axis=0)
                own += move
                gradient += slope * block @ move
        steps[0] *= not is_one
        return steps


def _linked(fit: BoundedFit, steps: np.ndarray, slope: float, intercept: float) -> Rounded:
    """In lowest terms, with the best slope and, for two classes, the best intercept."""
    is_one, divisor = len(fit.card.spans) == 1, max(np.gcd.reduce(steps.astype(int)), 1)
    steps, slope = steps / divisor, slope * divisor
    basis = np.column_stack([steps, np.arange(len(steps)) == 0])[:, : 1 + is_one]
    start = np.array([slope, intercept])[: 1 + is_one]
    best = fit.along(basis, start, np.eye(1, len(start)), _MARGINS[1])
    slope = float(f"{max(best[0], slope / 1000):.{4 if fit.bounds else 3}g}") if steps.any() else 1
    return Rounded(steps, 1, slope, round(float(best[1]), 2) if is_one else 0)
