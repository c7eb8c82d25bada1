"""Clauses as index arrays. Literal `2 * v + 1` says that variable v is true, and `2 * v` false."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from nesy.compilers.arithmetic_circuit import offsets

NO_OWNER = -1


@dataclass(frozen=True, eq=False)
class ClauseList:
    """Clause n has the `literals` from `starts[n]` up to `starts[n + 1]`.

    A clause may have an owner: a hidden variable, such as the gate that it defines, that can
    satisfy all of its clauses whatever the others are. They follow all others that mention it.
    """

    starts: np.ndarray
    literals: np.ndarray
    owners: np.ndarray

    @staticmethod
    def of(lists: Sequence[Sequence[int]], owners: Sequence[int] | None = None) -> "ClauseList":
        literals = np.fromiter(chain.from_iterable(lists), np.int64)
        owned = np.full(len(lists), NO_OWNER) if owners is None else np.array(owners, np.int64)
        return ClauseList(offsets(map(len, lists)), literals, owned)

    @staticmethod
    def of_rows(rows: np.ndarray) -> "ClauseList":
        starts = rows.shape[1] * np.arange(len(rows) + 1)
        return ClauseList(starts, rows.ravel(), np.full(len(rows), NO_OWNER))

    def __len__(self) -> int:
        return len(self.owners)

    def __add__(self, other: "ClauseList") -> "ClauseList":
        return ClauseList(
            np.concatenate([self.starts, self.starts[-1] + other.starts[1:]]),
            np.concatenate([self.literals, other.literals]),
            np.concatenate([self.owners, other.owners]),
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def homes(self) -> np.ndarray:
        """The clause that each literal belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def lists(self) -> list[list[int]]:
        literals = self.literals.tolist()
        return [literals[start:stop] for start, stop in pairwise(self.starts.tolist())]

    def select(self, numbers: np.ndarray) -> "ClauseList":
        """These clauses, in this order."""
        sizes = self.sizes[numbers]
        starts = offsets(sizes)
        places = np.repeat(self.starts[numbers] - starts[:-1], sizes) + np.arange(starts[-1])
        return ClauseList(starts, self.literals[places], self.owners[numbers])

    def without(self, dropped: np.ndarray, satisfying: np.ndarray) -> "ClauseList":
        """Without the literals `dropped`, and the clauses of those `satisfying`. Both are masks."""
        homes = self.homes
        stays = np.bincount(homes[satisfying], minlength=len(self)) == 0
        kept = stays[homes] & ~dropped
        sizes = np.bincount(homes[kept], minlength=len(self))[stays]
        return ClauseList(offsets(sizes), self.literals[kept], self.owners[stays])

    def renamed(self, names: np.ndarray) -> "ClauseList":
        """With `names[x]` for each literal x."""
        owners = np.append(names[::2] >> 1, NO_OWNER)[self.owners]
        return ClauseList(self.starts, names[self.literals], owners)

    def normalised(self) -> "ClauseList":
        """With each clause's literals sorted and distinct, and no clause that always holds."""
        keys = np.sort(self.homes << 32 | self.literals)
        change = keys ^ np.concatenate([[-1], keys[:-1]])
        ordered = ClauseList(self.starts, keys & 0xFFFFFFFF, self.owners)
        return ordered.without(change == 0, change == 1)
