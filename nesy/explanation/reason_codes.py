"""Reason codes: the columns that count toward a row's answer, as in a notice of adverse action.

The *reference* is the row with each column at the attainable value that counts most against its
answer. A column that no value improves stays as it is, so a fact that helped is never a reason.
The difference between the two rows is divided by baseline Shapley values (Sundararajan and Najmi,
ICML 2020). For a scorecard with no pairs, that is each column's points beyond its best.

Everything is measured on the model itself. A row's search is a generator that yields the inputs
that it needs measured, so that those of many rows are evaluated together.
"""

import math
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from functools import cache

import numpy as np

from nesy.data.cells import Cells
from nesy.data.crisp import column_of, holding
from nesy.explanation.explanation import Reason
from nesy.explanation.measures import Strength
from nesy.explanation.moves import Moves
from nesy.logic.cells import as_cell
from nesy.logic.formula import Formula
from nesy.logic.vocabulary import Value, World, tidy
from nesy.simplify.cubes import Cube

_TOLERANCE = 1e-9
_TOGETHER, _MOST_CELLS = 256, 2 * 10**7
_MOST_ENUMERATED, _ORDERS = 8, 16
"""Shapley values are exact up to so many columns. Beyond, so many orders go each way."""

_Measured = tuple[np.ndarray, np.ndarray]
"""`[inputs]` twice: how strongly each has the answer, and whether it meets the assumptions."""


class ReasonFinder:
    """An input is held as a code for each column. `joint` are the cubes that test several."""

    def __init__(self, moves: Moves, assumed: Formula, joint: Sequence[Cube]) -> None:
        self._moves, self._assumed, self._names = moves, assumed, list(moves.axes)
        self._codes: list[dict[Hashable, int]] = [{} for _ in self._names]
        self._values: list[list[Value | None]] = [[] for _ in self._names]
        self._cells: list[list[int]] = [[] for _ in self._names]
        self._places = {name: place for place, name in enumerate(self._names)}
        self._coded: dict[int, np.ndarray] = {}
        unit_of = {name: n for n, unit in enumerate(moves.units) for name in unit}
        self._unit_of, self._joint = np.array([unit_of[name] for name in self._names], int), joint

    def reasons(
        self, rows: Sequence[World], measure: Strength, escape: Callable[[World], World | None]
    ) -> list[tuple[Reason, ...]]:
        """`escape` gives a change that alters a row's answer, where no gradual one leads there."""
        found: list[tuple[Reason, ...]] = [()] * len(rows)
        widest = sum(axis.full.bit_length() for axis in self._moves.axes.values())
        together = max(1, min(_TOGETHER, _MOST_CELLS // max(1, widest * len(self._names))))
        for start in range(0, len(rows), together):
            numbers = range(start, min(start + together, len(rows)))
            searches = {n: self._search(rows[n], measure, escape) for n in numbers}
            asked = {number: next(search) for number, search in searches.items()}
            while asked:
                strengths, allowed = self._measured(np.concatenate([*asked.values()]), measure)
                answered, asked, end = asked, {}, 0
                for number, inputs in answered.items():
                    own = slice(end, end := end + len(inputs))
                    try:
                        asked[number] = searches[number].send((strengths[own], allowed[own]))
                    except StopIteration as result:
                        found[number] = result.value
        return found

    def of_row(self, reasons: Sequence[Reason], row: World) -> tuple[Reason, ...]:
        """The reasons of a row of the same kind, with this one's values, as a user writes them."""
        concepts = (self._moves.attainable[reason.column].concept for reason in reasons)
        return tuple(
            Reason(c.name, as_cell(c, row[c.name]), x.amount, as_cell(c, x.reference))
            for c, x in zip(concepts, reasons, strict=True)
        )

    def _measured(self, inputs: np.ndarray, measure: Strength) -> _Measured:
        cells: dict[str, Cells] = {}
        for name, values, codes in zip(self._names, self._values, inputs.T, strict=True):
            column = column_of(self._moves.attainable[name].concept, values)
            cells[name] = column[codes]
        return measure.of(cells, len(inputs)), holding(self._assumed, cells, len(inputs))

    def _code(self, place: int, value: Value | None) -> int:
        name, codes = self._names[place], self._codes[place]
        if (kind := self._moves.kind(name, value)) not in codes:
            codes[kind] = len(codes)
            self._values[place].append(value)
            self._cells[place].append(self._moves.axes[name].cell(value))
        return codes[kind]

    def _coded_changes(self, changes: Sequence[World]) -> np.ndarray:
        """`[changes, columns]`, with -1 for a column that stays."""
        coded = np.full((len(changes), len(self._names)), -1, np.int32)
        for codes, change in zip(coded, changes, strict=True):
            for name, value in change.items():
                codes[self._places[name]] = self._code(self._places[name], value)
        return coded

    def _search(
        self, row: World, measure: Strength, escape: Callable[[World], World | None]
    ) -> Generator[np.ndarray, _Measured, tuple[Reason, ...]]:
        own = np.array([self._code(n, row[name]) for n, name in enumerate(self._names)], np.int32)
        by_unit = [self._moves.changes(unit, row) for unit in self._moves.units]
        for changes in by_unit:  # `Moves` keeps each list, so its identity lasts.
            if id(changes) not in self._coded:
                self._coded[id(changes)] = self._coded_changes(changes)
        coded = np.concatenate([self._coded[id(changes)] for changes in by_unit])
        units = np.repeat(np.arange(len(by_unit)), [*map(len, by_unit)])
        singles = np.where(coded < 0, own, coded)
        strengths, allowed = yield np.vstack([own, singles])
        gains = np.where(allowed[1:], strengths[0] - strengths[1:], -np.inf)
        best = np.zeros(len(by_unit))
        np.maximum.at(best, units, gains)
        is_best = gains >= best[units] - _TOLERANCE
        singles, units = singles[is_best], units[is_best]
        nearest = np.flatnonzero((np.diff(units, prepend=-1) > 0) & (best[units] > _TOLERANCE))
        nearest = nearest[np.argsort(-best[units[nearest]], kind="stable")]
        reference = yield from _combined(own, singles[nearest])
        reference, reached = yield from self._improved(reference, singles, units)
        is_stuck = reached > min(strengths[0] - _TOLERANCE, measure.enough)
        escaping = escape(row) if is_stuck else None
        if escaping:
            [coded] = self._coded_changes([escaping])
            alone = np.where(coded < 0, own, coded)
            both = np.where(np.isin(self._unit_of, self._unit_of[coded >= 0]), alone, reference)
            tried = np.array([reference, alone, both])
            strengths, allowed = yield tried
            reference = tried[np.where(allowed, strengths, np.inf).argmin()]
        while len(changed := np.unique(self._unit_of[reference != own])):
            corners, weights = _shapley(len(changed), measure.is_pairwise)
            moved = corners @ (changed[:, None] == self._unit_of)
            amounts = weights @ (yield np.where(moved, reference, own))[0]
            if (is_idle := amounts <= _TOLERANCE).all():
                is_idle = amounts == amounts.min()
            elif not is_idle.any():
                found = (
                    self._reason(row, unit, reference, [escaping or {}, *by_unit[unit]], amount)
                    for unit, amount in zip(changed.tolist(), amounts.tolist(), strict=True)
                )
                return tuple(sorted(found, key=lambda reason: -reason.amount))
            reference = np.where(np.isin(self._unit_of, changed[is_idle]), own, reference)
        return ()

    def _improved(
        self, reference: np.ndarray, best: np.ndarray, units: np.ndarray
    ) -> Generator[np.ndarray, _Measured, tuple[np.ndarray, float]]:
        """A unit's `best` moves are equally good for the row, but some are better with others."""
        owned = units[:, None] == self._unit_of
        while True:
            joint = self._jointly(reference, best, units)
            tried = np.vstack([reference, np.where(owned, best, reference), *joint])
            strengths, allowed = yield tried
            strengths = np.where(allowed, strengths, np.inf)
            if strengths.min() > strengths[0] - _TOLERANCE:
                return reference, strengths[0]
            reference = tried[strengths.argmin()]

    def _jointly(
        self, reference: np.ndarray, best: np.ndarray, units: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The reference, moved into each cube that it misses on several columns."""
        codes, cells = reference.tolist(), self._cells
        for cube in self._joint:
            missed = [(a, mask) for a, mask in cube.items() if not mask >> cells[a][codes[a]] & 1]
            moved = reference
            for axis, mask in missed if len(missed) > 1 else ():
                ways = best[units == self._unit_of[axis]]
                way = next((x for x in ways if mask >> cells[axis][x[axis]] & 1), None)
                if way is None:
                    break
                moved = np.where(self._unit_of == self._unit_of[axis], way, moved)
            else:
                if moved is not reference:
                    yield moved

    def _reason(
        self, row: World, unit: int, reference: np.ndarray, changes: list[World], amount: float
    ) -> Reason:
        """A one-hot group goes by the column that the row has set, or else the reference."""
        names = self._moves.units[unit]
        codes = {name: reference[self._places[name]] for name in names}

        def code(name: str, value: Value | None) -> int:
            return self._code(self._places[name], value)

        differing = [name for name in names if code(name, row[name]) != codes[name]]
        name = next((name for name in differing if row[name] == 1), differing[0])
        new = next(x[name] for x in changes if name in x and code(name, x[name]) == codes[name])
        return Reason(name, row[name], tidy(round(amount, 9)), new)


def _combined(own: np.ndarray, singles: np.ndarray) -> Generator[np.ndarray, _Measured, np.ndarray]:
    """The input with each move in turn, but for any that undoes what the earlier ones gained."""
    while len(singles):
        tried = own + np.cumsum(singles - own, axis=0, dtype=own.dtype)
        strengths, allowed = yield tried
        spoils = ~allowed | (np.diff(strengths, prepend=np.inf) > _TOLERANCE)
        if not spoils.any():
            return tried[-1]
        singles = np.delete(singles, spoils.argmax(), axis=0)
    return own


@cache
def _shapley(count: int, is_pairwise: bool) -> tuple[np.ndarray, np.ndarray]:
    """`[corners, count]` of which players are at the reference, and `[count, corners]` weights.

    The weights turn the corners' values into Shapley values. Where no more than two players
    interact, one order and its reverse give those exactly.
    """
    if count <= _MOST_ENUMERATED and not is_pairwise:
        corners = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
        shares = np.array([1 / (count * math.comb(count - 1, n)) for n in range(count)])
        others = corners.sum(axis=1) - corners.T
        return corners, np.where(corners.T, -1, 1) * shares[others]
    rng = np.random.default_rng(0)
    ranks = np.array([rng.permutation(count) for _ in range(1 if is_pairwise else _ORDERS)])
    ranks, steps = np.vstack([ranks, count - 1 - ranks]), np.arange(count + 1)
    corners = (ranks[:, None, :] < steps[:, None]).reshape(-1, count)
    signs = (ranks.T[:, :, None] == steps).astype(float) - (ranks.T[:, :, None] + 1 == steps)
    return corners, signs.reshape(count, -1) / len(ranks)
