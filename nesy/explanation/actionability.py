"""Actionability: a counterfactual must be a row that a real case could have.

See Ustun, Spangher and Liu (Actionable Recourse in Linear Classification, FAT* 2019).
"""

import math
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, NamedTuple

import numpy as np

from nesy.data.cells import Categories, Cells, blanks_in
from nesy.fitting.other_columns import one_hot_groups
from nesy.logic.cells import can_hold
from nesy.logic.dates import SPANS
from nesy.logic.formula import (
    Comparison,
    Count,
    FloatScore,
    Formula,
    Literal,
    all_of,
    any_of,
    compared_in,
    negation,
    score_of,
    walk,
)
from nesy.logic.numerals import LARGEST, plain_number
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary, another, is_number, tidy
from nesy.model.predictions import Predictions
from nesy.records.fitted import OneHot
from nesy.records.ranges import MOST_DECIMALS, Range, range_of
from nesy.simplify.discretisation import NumberAxis, decimals

_ENOUGH_ROWS = 20
"""Fewer show a column's sign and decimals, but not its range."""
_ANY_NUMBER = Range(-LARGEST, LARGEST, MOST_DECIMALS)
_EXACTLY = Context(prec=700)


@dataclass(frozen=True)
class Attainable:
    """What a changed cell may hold: one of `categories`, or a number of `range`. Never a blank."""

    concept: Concept
    categories: tuple[Value, ...] = ()
    range: Range = _ANY_NUMBER

    def allows(self, number: float) -> bool:
        low, high, most = self.range
        return low <= number <= high and decimals(number) <= most and can_hold(self.concept, number)

    def nearest(self, axis: NumberAxis, cell: int, start: float | None) -> int | float | None:
        """The round number of a cell that is nearest to `start`, if the cell has any."""
        low, high = self.range[:2]
        below = axis.edges[cell - 1][0] if cell else -LARGEST
        above = axis.edges[cell][0] if cell < len(axis.edges) else LARGEST
        if (first := max(low, below)) > (last := min(high, above)):
            return None
        is_rising = below > -LARGEST if start is None else cell > axis.cell(start)
        if abs(edge := first if is_rising else last) == LARGEST and first < last:
            is_rising = not is_rising  # Nothing is near an infinity, so the other end must do.
            edge, start = first if is_rising else last, None
        if start is None and (below, above) == (-LARGEST, LARGEST):
            edge, is_rising = (first / 2 + last / 2 if last < LARGEST else max(first, 0)), True
        numbers = self.rounded(edge, upward=is_rising, start=start)
        return next((x for x in numbers if axis.cell(x) == cell and self.allows(x)), None)

    def rounded(self, edge: float, *, upward: bool, start: float | None) -> Iterator[int | float]:
        """Numbers from the edge on, the roundest first, up to the column's own decimals.

        A column of measurements has many decimals, of which three or four digits will do.
        """
        most = self.range.decimals
        size = abs(edge) if abs(edge) > 1e-30 else abs(start or 1)
        fewest = min(most, max(0, (2 if size < 10 else 3) - math.floor(math.log10(size))))
        if most == MOST_DECIMALS:
            fewest = decimals(start or 0)
        number, rounding = Decimal(repr(float(edge))), ROUND_CEILING if upward else ROUND_FLOOR
        for places in range(fewest, min(most, max(fewest, decimals(edge)) + 17) + 1):
            step = Decimal(1 if upward else -1).scaleb(-places)
            first = number.quantize(step, rounding, _EXACTLY)
            # The first may be the edge itself, and the next ones may be codes for missing.
            for count in range(2 + len(self.concept.missing)):
                yield tidy(float(_EXACTLY.fma(step, count, first)))
        if abs(edge) >= 2**53:
            yield math.nextafter(edge, math.inf if upward else -math.inf)


class Actions(NamedTuple):
    """The values that advice keeps to, and `wider` ones for a row that none of those can help.

    Reasons go by `references`, which a table's range does not limit: it may have only refusals.
    `typical` has the columns that the rules test only for blanks, each with any cell of the rows.
    """

    usual: Mapping[str, Attainable]
    wider: Mapping[str, Attainable]
    references: Mapping[str, Attainable]
    groups: tuple[OneHot, ...]
    typical: Mapping[str, Value | None]

    def filling(self, name: str, value: Value | None) -> Value | None:
        """What to advise where a search found this value."""
        return value if (typical := self.typical.get(name)) is None else typical


def actions_for(predictions: Predictions) -> Actions:
    """By what training recorded or, where it recorded nothing, by what the rows show."""
    theory, fitted = predictions.theory, predictions.fitted
    recorded = fitted.ranges if fitted else {}
    is_converted, named = _is_converted(theory), _constants_in(theory)
    usual, wider = dict[str, Attainable](), dict[str, Attainable]()
    for name, cells in predictions.cells.items():
        concept = theory.vocabulary[name]
        if name in recorded:
            pair = (Attainable(concept, range=recorded[name]),) * 2
        elif not concept.values:
            pair = _numbers_shown(concept, cells, named[name], is_converted)
        elif not concept.open or concept.is_boolean or concept.gaps is not None or is_converted:
            pair = (Attainable(concept, concept.values),) * 2
        else:
            pair = _categories_shown(concept, cells, named[name])
        usual[name], wider[name] = pair
    references = {n: wider[n] if x.range.high < LARGEST else x for n, x in usual.items()}
    groups = _groups_among(predictions, predictions.cells)
    grouped = {name for group in groups for name in group.names}
    plain = [name for name in usual if not usual[name].concept.values and name not in grouped]
    if plain := [name for name in plain if name in theory.names_read and not named[name]]:
        plain = sorted({*plain} - compared_in(theory.formulas))
    typical = {name: _typical(predictions.cells[name], usual[name]) for name in plain}
    return Actions(usual, wider, references, groups, typical)


def _typical(cells: Cells, attainable: Attainable) -> Value | None:
    """The median number, or else the commonest text. None if the rows have no such cell."""
    if not isinstance(cells, Categories):
        numbers = np.sort(cells[~blanks_in(cells)]).tolist()
    elif not len(codes := cells.codes[~blanks_in(cells)]):
        return None
    elif None in (parsed := [plain_number(str(x)) for x in cells.values]):
        return cells.values[np.bincount(codes).argmax()]
    else:
        numbers = np.sort(np.array(parsed, float)[codes]).tolist()
    return next((tidy(x) for x in numbers[len(numbers) // 2 :] if attainable.allows(x)), None)


def _is_converted(theory: Theory) -> bool:
    return any(isinstance(score_of(rule.body), FloatScore) for rule in theory.rules)


def _constants_in(theory: Theory) -> Mapping[str, list[Any]]:
    """For each concept, what it is compared with, alone or in a sum."""
    found: dict[str, dict[Any, None]] = {name: {} for name in theory.vocabulary.names}
    for node in walk(theory.formulas):
        if isinstance(node, Literal):
            found[node.concept] |= dict.fromkeys(node.constants)
        elif isinstance(node, Comparison):
            numbers = [x for _, x in (*node.left, *node.right) if is_number(x)]
            for name in node.difference()[0]:
                found[name] |= dict.fromkeys(numbers)
    return {name: list(own) for name, own in found.items()}


def _numbers_shown(
    concept: Concept, cells: Cells, thresholds: Sequence[float], is_converted: bool
) -> tuple[Attainable, Attainable]:
    anything, shown = Attainable(concept), range_of(cells)
    is_many = (~blanks_in(cells)).sum() >= _ENOUGH_ROWS
    if concept.unit in SPANS:
        anything = alike = Attainable(concept, range=Range(*SPANS[concept.unit], 0))
    elif shown is None:
        alike = Attainable(concept, range=_like(thresholds)) if is_converted else anything
    else:
        # A threshold that ends in a half lies between whole numbers, and a converted one anywhere.
        written = [] if is_many or is_converted else [decimals(x) for x in thresholds if 2 * x % 1]
        low = 0 if shown.low >= 0 else -LARGEST
        alike = Attainable(concept, range=Range(low, LARGEST, max([shown.decimals, *written])))
    if shown is not None and is_many:
        return replace(alike, range=shown), alike
    if is_converted:
        return alike, replace(alike, range=alike.range._replace(decimals=MOST_DECIMALS))
    return alike, anything


def _like(thresholds: Collection[float]) -> Range:
    """For a column of which only its thresholds are known. One just below 0 sets blanks apart."""
    return Range(0 if min(thresholds, default=0) > -1e-3 else -LARGEST, LARGEST, MOST_DECIMALS)


def _categories_shown(
    concept: Concept, cells: Cells, named: Sequence[Value]
) -> tuple[Attainable, Attainable]:
    assert isinstance(cells, Categories)
    known = tuple(dict.fromkeys([*concept.values, *named, *cells.values]))
    unseen = another([*known, *concept.missing])
    return Attainable(concept, known), Attainable(concept, (*known, unseen))


def with_partners(predictions: Predictions) -> Predictions:
    """With the unread columns that a change of a one-hot column must change with it."""
    theory = predictions.theory
    if predictions.fitted is None or _is_converted(theory):
        unread = [c.name for c in theory.vocabulary if c.open and c.name not in theory.names_read]
        every = predictions.with_columns(unread if len(predictions) >= _ENOUGH_ROWS else ())
        groups = _groups_among(every, every.cells)
    else:
        groups = _groups_among(predictions, theory.vocabulary)
    partners = (x for group in groups for x in group.names if x not in theory.names_read)
    return predictions.with_columns(partners)


def _groups_among(predictions: Predictions, given: Container[str]) -> tuple[OneHot, ...]:
    """The groups of which the rules read a column, as far as those are `given`."""
    theory, fitted, found = predictions.theory, predictions.fitted, []
    if fitted is not None and not _is_converted(theory):
        known = () if fitted.inputs else fitted.one_hot  # With inputs, advice is about concepts.
    elif len(predictions) >= _ENOUGH_ROWS:
        cells = predictions.cells
        columns = {c.name: cells[c.name] for c in theory.vocabulary if c.open and c.name in cells}
        known = tuple(group for group in one_hot_groups(columns) if len(group.names) > 1)
    else:
        known = ()
    for group in known:
        names = tuple(name for name in group.names if name in given)
        if any(name in theory.names_read for name in names):
            found.append(OneHot(names, group.is_complete and names == group.names))
    return tuple(found)


def is_one_hot(group: OneHot, vocabulary: Vocabulary) -> Formula:
    ones, bits = list[Formula](), list[Formula]()
    for name in group.names:
        if vocabulary[name].is_boolean:
            one = Literal(name, "=", True)
            zero = all_of([negation(one), Literal(name, "decided")])
        else:
            one, zero = Literal(name, "=", 1), Literal(name, "=", 0)
        ones.append(one)
        bits.append(any_of([one, zero]))
    return all_of([*bits, Count("=" if group.is_complete else "<=", 1, tuple(ones))])
