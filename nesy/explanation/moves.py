"""The changes that can be made to a row, one column or one one-hot group at a time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from nesy.explanation.actionability import Attainable, is_one_hot
from nesy.explanation.explanation import Question
from nesy.logic.dates import DAY, SPANS
from nesy.logic.formula import names_in
from nesy.logic.numerals import LARGEST
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, Value, World, is_number
from nesy.records.fitted import OneHot
from nesy.simplify.discretisation import Grid, NumberAxis


def grid_for(theory: Theory, groups: Sequence[OneHot], filled: Sequence[str] = ()) -> Grid:
    """The cells that the rules, or the one-hot groups, tell apart."""
    valid = (is_one_hot(group, theory.vocabulary) for group in groups)
    return Grid(theory.vocabulary, [*theory.formulas, *valid], filled, merged=True)


class Moves:
    """A move gives a column an attainable value of another cell, as far as the question permits.

    A *unit* is the names that move together: one column, or a one-hot group.
    """

    def __init__(
        self,
        grid: Grid,
        attainable: Mapping[str, Attainable],
        groups: Sequence[OneHot],
        question: Question,
    ) -> None:
        self.attainable, self.question = attainable, question
        self.axes = {axis.concept.name: axis for axis in grid.columns}
        self.summed = names_in(grid.sums)
        self._groups = {group.names: group for group in groups}
        grouped = {name: group.names for group in groups for name in group.names}
        self.units = list(dict.fromkeys(grouped.get(name, (name,)) for name in self.axes))
        self._values: dict[Hashable, list[Value]] = {}
        self._changes: dict[Hashable, list[World]] = {}

    def kind(self, name: str, value: Value | None) -> Hashable:
        """Equal for values that the rules cannot tell apart."""
        return value if name in self.summed else self.axes[name].cell(value)

    def values(self, name: str, start: Value | None) -> list[Value]:
        """One for each cell that the column can move to, the nearest first."""
        if (key := (name, self.kind(name, start))) not in self._values:
            concept, by_kind = self.attainable[name].concept, dict[Hashable, Value]()
            for value in self._candidates(name, start):
                if self.question.permits(concept, start, value):
                    by_kind.setdefault(self.kind(name, value), value)
            by_kind.pop(key[1], None)
            self._values[key] = list(by_kind.values())
        return self._values[key]

    def _candidates(self, name: str, start: Value | None) -> Iterator[Value]:
        axis, attainable = self.axes[name], self.attainable[name]
        if not isinstance(axis, NumberAxis):
            yield from attainable.categories
            return
        number, own = start if is_number(start) else None, axis.cell(start)
        for cell in sorted(range(len(axis.edges) + 1), key=lambda cell: abs(cell - own)):
            if cell != own and (value := attainable.nearest(axis, cell, number)) is not None:
                yield value
        if name in self.summed:
            yield from _spread(attainable, number)

    def changes(self, unit: tuple[str, ...], row: World) -> list[World]:
        """The unit's moves. Each holds just the values that differ from the row's."""
        if unit in self._groups:
            key: Hashable = (unit, *(row[name] for name in unit))
        else:
            key = (unit, self.kind(unit[0], row[unit[0]]))
        if key not in self._changes:
            if unit in self._groups:
                self._changes[key] = list(self._settings(self._groups[unit], row))
            else:
                self._changes[key] = [{unit[0]: x} for x in self.values(unit[0], row[unit[0]])]
        return self._changes[key]

    def _settings(self, group: OneHot, row: World) -> Iterator[World]:
        concepts = [self.attainable[name].concept for name in group.names]
        for chosen in concepts if group.is_complete else [*concepts, None]:
            bits = {c: c is chosen if c.is_boolean else int(c is chosen) for c in concepts}
            new = {c: bit for c, bit in bits.items() if row[c.name] != bit}
            if new and all(self.question.permits(c, row[c.name], x) for c, x in new.items()):
                yield {concept.name: bit for concept, bit in new.items()}


def _spread(attainable: Attainable, start: float | None) -> Iterator[Value]:
    """A column in a sum has no thresholds of its own, so these stand for all its numbers."""
    low, high = attainable.range[:2]
    if high < LARGEST and attainable.concept.unit not in SPANS:
        numbers = np.linspace(low, high, 21).tolist()
    else:
        steps = (sign * x * 10**power for power in range(7) for x in (1, 2, 5) for sign in (1, -1))
        numbers = [max(low, min((start or 0) + step, high)) for step in steps]
    for number in sorted(numbers, key=lambda x: abs(x - (start or 0))):
        value = next(attainable.rounded(number, upward=number < high, start=start))
        if attainable.allows(value):
            yield value


def distance(concept: Concept, old: Value | None, new: Value | None) -> float:
    """The Canberra distance for numbers, |a - b| / (|a| + |b|), which needs no unit.

    Another category is as far as a number can be. For dates, whose zero means nothing, a year is
    half that far.
    """
    if concept.cuts and old is not None and new is not None:
        return abs(concept.position(old) - concept.position(new)) / len(concept.values)
    if is_number(old) and is_number(new) and concept.unit in SPANS:
        days = abs(old - new) / (1 if concept.unit == "date" else DAY)
        return days / (days + 365)
    if is_number(old) and is_number(new) and concept.is_numeric:
        apart = abs(old / 2 - new / 2)
        return apart / (abs(old / 2) + abs(new / 2) or 1) - 1e-6 / (1 + apart)
    return 1 + (bool(concept.values) and new not in concept.values)
