"""From binned tests to conditions that read well: round thresholds, and the shorter of two sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.data.crisp import holding
from nesy.logic.dates import SPANS
from nesy.logic.formula import Formula, Literal, all_of, conjuncts, membership, negation
from nesy.logic.vocabulary import Concept, Vocabulary
from nesy.training.decision_lists.thresholds import roundest, roundest_moment
from nesy.training.scorecards.binning import BinnedRows, NumberBins
from nesy.training.scorecards.logistic import Logistic
from nesy.training.scorecards.stepwise import allows

Conjunction = tuple[Literal, ...]
_CUTS = ">", "<="
_TOLERANCE = 1
"""What a round threshold may lose, in nats. The rows cannot tell it from the best."""
_REACH = 2
"""How many bins a threshold may move."""


def with_round_thresholds(
    terms: Sequence[Conjunction],
    points: np.ndarray,
    task: Logistic,
    scores: np.ndarray,
    grid: BinnedRows,
    cells: Mapping[str, Cells],
    vocabulary: Vocabulary,
    signs_of: Callable[[Formula], int],
) -> list[Conjunction]:
    """Each threshold placed on the unbinned rows, which `task`, `scores` and `cells` are of.

    Terms that share one go on sharing it.
    """
    terms, scores = list(terms), scores.astype(float)
    columns = {x.name: x for x in grid.columns}
    cuts = ((x.concept, x.value) for term in terms for x in term if x.op in _CUTS)
    for name, cut in dict.fromkeys(cuts):
        column, values = columns[name], np.asarray(cells[name])
        assert isinstance(column, NumberBins)
        above = int(np.searchsorted(column.least, cut, side="right"))
        low, high = column.least[max(above - _REACH, 0)], column.most[: above + _REACH][-1]
        rows = np.flatnonzero((values >= low) & (values <= high))
        values, sides = values[rows], {Literal(name, ">", cut): 1, Literal(name, "<=", cut): -1}
        jump = np.zeros(len(rows))  # What a row's score gains by being above the threshold.
        for term, weight in zip(terms, points, strict=True):
            for test in sides.keys() & term:
                others = [x for x in term if x != test]
                near = {x.concept: cells[x.concept][rows] for x in others}
                jump += sides[test] * weight * holding(all_of(others), near, len(rows))
        below = scores[rows] - jump * (values > cut)
        own = Logistic(task.targets[rows], task.weights[rows], task.offsets[rows])
        extra = own.losses(below) - own.losses(below + jump)
        taken = {x.value for term in terms for x in term if x.concept == name and x.op in _CUTS}
        new = _roundest(values, extra, vocabulary[name], taken - {cut})
        moved = [tuple(replace(x, value=new) if x in sides else x for x in term) for term in terms]
        changed = ((x, w) for x, old, w in zip(moved, terms, points, strict=True) if x != old)
        if new is not None and all(allows(signs_of(all_of(x)), w) for x, w in changed):
            terms, scores[rows] = moved, below + jump * (values > new)
    return terms


def _roundest(
    values: np.ndarray, extra: np.ndarray, column: Concept, taken: set[float]
) -> int | float | None:
    """A row loses `extra` more when it is at or below the threshold than when it is above.

    A threshold that is `taken` already is better than any other that is about as good.
    """
    distinct, place = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return None
    losses = np.bincount(place, extra).cumsum()[:-1].round(6)
    best = int(losses.argmin())
    # Few values are counts or codes, of which none is rounder than another.
    is_few = len(distinct) <= 2 * _REACH
    worse = np.flatnonzero(losses > losses[best] + (0 if is_few else _TOLERANCE))
    low = distinct[worse[worse < best].max(initial=-1) + 1]
    high = distinct[worse[worse > best].min(initial=len(losses))]
    if near := [x for x in taken if low <= x < high]:
        return min(near)
    if column.unit in SPANS:
        return roundest_moment(int(low), int(high), column.unit)
    return roundest(low, high)


def plainest(
    term: Conjunction,
    points: float,
    cells: Mapping[str, Cells],
    vocabulary: Vocabulary,
    signs_of: Callable[[Formula], int],
) -> tuple[Conjunction, bool]:
    """A term that divides the rows alike, and whether it holds of just those that this does not."""
    if len(term) == 1:
        [test] = term
        other = _other_side(test, cells[test.concept], vocabulary[test.concept])
        if other and allows(signs_of(other), -points):
            return (other,), True
    shorter = tuple(_shorter(x, cells[x.concept]) for x in term)
    return (shorter if allows(signs_of(all_of(shorter)), points) else term), False


def _other_side(test: Literal, cells: Cells, column: Concept) -> Literal | None:
    """The test of the other rows, if it is the better one to give points to."""
    if isinstance(cells, Categories) and (rest := _rest(test, cells)):
        if column.is_boolean:
            return rest if test.value is False else None
        own = holding(test, {test.concept: cells}, len(cells))
        # An unseen category scores 0, and so like the most categories, or else the most rows.
        is_better = (len(rest.constants), 1 - own.mean()) < (len(test.constants), own.mean())
        return rest if is_better else None
    if test.op in ("decided", "!=", "not in"):
        other = negation(test)
        return other if isinstance(other, Literal) else None
    if isinstance(cells, Categories) or test.op not in _CUTS or np.isnan(cells).any():
        return None
    # A blank that is allowed, but was never seen, scores 0 too.
    wanted = "<=" if column.gaps and (cells > test.value).mean() > 0.5 else ">"
    return None if test.op == wanted else replace(test, op=wanted)


def _shorter(test: Literal, cells: Cells) -> Literal:
    rest = _rest(test, cells) if isinstance(cells, Categories) else None
    if rest and (len(rest.constants) < len(test.constants) or test.value is False):
        return membership(test.concept, rest.constants, negated=True)
    return test


def _rest(test: Literal, cells: Categories) -> Literal | None:
    """For a list of categories, the list of those that the other rows have, if none is blank."""
    counts = cells.counts()
    if test.op not in ("=", "in") or counts.sum() < len(cells):
        return None
    others = [x for x, n in zip(cells.values, counts, strict=True) if n and not test.holds(x)]
    return membership(test.concept, sorted(others, key=str)) if others else None


def place_of(condition: Formula, vocabulary: Vocabulary) -> tuple[object, ...]:
    """A key that puts single tests first, by column and threshold, and the others after them."""
    tests = conjuncts(condition) or ()
    keys = (
        (vocabulary.index(x.concept), x.op == "missing", x.value if is_cut else 0, repr(x))
        for x in tests
        for is_cut in [vocabulary[x.concept].is_numeric and len(x.constants) == 1]
    )
    return len(tests) or np.inf, *keys
