"""Whether an encoder's readings follow one map, within what a sample can show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtr

from nesy.errors import counted
from nesy.language.printing import value_text, world_text
from nesy.logic.vocabulary import Concept

STEADY, LEVEL = 0.8, 0.05
"""A value is read steadily unless, at this level of a test, it gets its reading less often."""


class Unsteady(NamedTuple):
    subject: str
    agreeing: int
    rows: int

    def __str__(self) -> str:
        return (
            f"No one map fits: {self.subject} gets the map's reading in only {self.agreeing:,} of "
            f"{counted(self.rows, 'case')}. The encoder is unsure, or goes by something else."
        )


def pair_counts(true: np.ndarray, read: np.ndarray, size: int) -> np.ndarray:
    """`[true value, value read]`, from positions that are negative where unknown."""
    known = (true >= 0) & (read >= 0)
    return np.bincount(true[known] * size + read[known], minlength=size**2).reshape(size, size)


def least_steady(agreeing: np.ndarray, rows: np.ndarray, level: float) -> int | None:
    """The place of the worst of some groups of cases, if it fails the test among so many."""
    chances = bdtr(agreeing, rows, STEADY)
    return int(chances.argmin()) if chances.min() * np.count_nonzero(rows) < level else None


def unsteady(
    concepts: Sequence[Concept], sources: Sequence[int], true: np.ndarray, agrees: np.ndarray
) -> Unsteady | None:
    """`agrees` is `[rows, concepts]`: 1 where a reading is the map's, 0 where not, -1 if unknown.

    A third of the level goes to each test: all cases together, each value, and each value beside
    each value of another concept.
    """
    pairs = [(slot, v) for slot, c in enumerate(concepts) for v in range(len(c.values))]
    owners, positions = np.array(pairs).T
    has = (true[:, owners] == positions).astype(np.float32)
    known, kept, cases = [], [], []
    for slot, source in enumerate(sources):
        own = has[:, owners == source].T
        known.append((own * (agrees[:, slot] >= 0)) @ has)
        kept.append((own * (agrees[:, slot] > 0)) @ has)
        cases += [(slot, column) for column in np.flatnonzero(owners == source).tolist()]
    rows, agreeing = np.vstack(known).astype(int), np.vstack(kept).astype(int)
    alone = np.arange(len(cases)), np.array([column for _, column in cases])

    def found(case: int, column: int) -> Unsteady:
        slot, own = cases[case]
        world = {concepts[i].name: concepts[i].values[v] for i, v in (pairs[own], pairs[column])}
        subject = f"{value_text(concepts[slot].name)} at {world_text(world)}"
        return Unsteady(subject, int(agreeing[case, column]), int(rows[case, column]))

    is_noisy = bdtr(agreeing[alone].sum(), rows[alone].sum(), STEADY) < LEVEL / 3
    case = least_steady(agreeing[alone], rows[alone], np.inf if is_noisy else LEVEL / 3)
    if case is not None:
        return found(case, cases[case][1])
    place = least_steady(agreeing.ravel(), rows.ravel(), LEVEL / 3)
    return None if place is None else found(*divmod(place, len(pairs)))


def best_sources(true: np.ndarray, read: np.ndarray, sizes: Sequence[int]) -> list[int]:
    """The concept that each is read from: itself, unless a trade leaves clearly fewer strays."""
    strays, own = np.full((len(sizes),) * 2, np.inf), list(range(len(sizes)))
    for slot, source in np.argwhere(np.equal.outer(sizes, sizes)).tolist():
        counts = pair_counts(true[:, source], read[:, slot], sizes[slot])
        if slot == source or counts.sum() >= (true[:, slot] >= 0).sum() > 0:
            strays[slot, source] = counts.sum() - counts.max(axis=1).sum()
    # Counting a concept's own strays by half keeps chance from trading it.
    best = linear_sum_assignment(strays + np.where(np.eye(len(own)), -np.diag(strays) / 2, 0.01))[1]
    moved = np.flatnonzero(best != own)
    before, after = int(strays[moved, moved].sum()), int(strays[moved, best[moved]].sum())
    is_clear = (after == 0 and before > 2) or bdtr(after, before + after, 0.5) < LEVEL
    return best.tolist() if is_clear else own
