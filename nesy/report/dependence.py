"""What one column adds to a score at each of its values: the shape function of an additive model.

Where a term also reads other columns, this is partial dependence (Friedman, Annals of Statistics,
2001): the mean over the table's rows, with just this column changed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import numpy as np

from nesy.data.cells import Categories, Cells, blanks_in
from nesy.data.crisp import column_of, totals_of
from nesy.errors import listed
from nesy.logic.cells import as_cell
from nesy.logic.formula import (
    MILLION,
    AnyScore,
    Comparison,
    Formula,
    Literal,
    Score,
    fold,
    names_in,
    walk,
)
from nesy.logic.theory import PRESENT, Theory
from nesy.logic.vocabulary import Concept, Value, another, tidy
from nesy.report.section import label

_MOST_RANGES, _PROBES, _MOST_CATEGORIES = 14, 10, 30
_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 1000, 30, 2**26


@dataclass(frozen=True, eq=False)
class Level:
    """Some of a column's values, what they add to the score, and a mask of their rows."""

    text: str
    points: float
    rows: np.ndarray | None


@dataclass(frozen=True)
class ColumnPoints:
    """`is_mean` says that some of its terms read other columns too. `spread` ranks the columns."""

    column: str
    levels: Sequence[Level]
    is_mean: bool
    spread: float


def columns_of_terms(score: AnyScore) -> list[frozenset[str]]:
    def columns(node: Formula, args: list[frozenset[str]]) -> frozenset[str]:
        return frozenset[str]().union(*args) if args else frozenset(names_in([node]))

    return fold(score.args, columns)


def column_points(
    theory: Theory,
    score: AnyScore,
    read: Sequence[frozenset[str]],
    name: str,
    cells: Mapping[str, Cells],
    rows: int,
) -> ColumnPoints | None:
    """`read` is `columns_of_terms`. With no rows, it is None unless the column stands alone."""
    mask = [name in columns for columns in read]
    weights, args = tuple(compress(score.weights, mask)), tuple(compress(score.args, mask))
    part = replace(score, constant=0, weights=weights, args=args)  # type: ignore[arg-type]
    others = frozenset[str]().union(*compress(read, mask)) - {name}
    nodes, concept = walk(args), theory.vocabulary[name]
    is_summed = any(isinstance(x, Comparison) and name in names_in([x]) for x in nodes)
    if not rows and (others or is_summed):
        return None
    # A sum of columns has no thresholds of its own, so its tests tell nothing about ranges.
    tests = [x for x in nodes if isinstance(x, Literal) and x.concept == name and not is_summed]
    tests = list(dict.fromkeys(tests))
    own = cells[name] if rows else None

    def points_at(values: Sequence[Value | None]) -> list[float]:
        most = np.clip(_MOST_CELLS // (len(nodes) * len(values)), _FEWEST_ROWS, _MOST_ROWS)
        sample = np.random.default_rng(0).permutation(rows)[:most] if others else np.zeros(1, int)
        grid = {other: cells[other][np.tile(sample, len(values))] for other in others}
        grid[name] = column_of(concept, values)[np.arange(len(values)).repeat(len(sample))]
        [totals] = totals_of([part], grid, len(values) * len(sample))
        means = totals.reshape(len(values), -1).mean(axis=1)
        return list((means / MILLION if isinstance(score, Score) else means).tolist())

    if name in theory.untyped:
        cases: list[_Case] = [("present", PRESENT, None if own is None else ~blanks_in(own))]
    elif concept.values or isinstance(own, Categories):
        cases = _categories(concept, own, tests)
    elif tests and len(_cuts(tests)) < (_MOST_RANGES if isinstance(score, Score) else 1):
        cases = _ranges(concept, own, tests)
    else:  # A float's thresholds are too many, or too long, to read.
        cases = _spread(concept, own, tests)
    if concept.open and name not in theory.filled:
        cases.append(("missing", None, None if own is None else blanks_in(own)))
    if not cases:
        return None
    points = points_at([value for _, value, _ in cases])
    levels = [Level(text, x, mask) for (text, _, mask), x in zip(cases, points, strict=True)]
    shares = np.array([1 if x.rows is None else x.rows.sum() for x in levels]) + 1e-12
    mean = float(np.average(points, weights=shares))
    if others and not isinstance(score, Score):  # A sum of leaves has no meaningful zero.
        levels = [replace(level, points=level.points - mean) for level in levels]
    spread = float(np.average(abs(np.array(points) - mean), weights=shares))
    return ColumnPoints(name, levels, bool(others), spread)


_Case = tuple[str, Value | None, np.ndarray | None]
"""A text, a value that stands for it, and a mask of its rows."""


def _categories(concept: Concept, own: Cells | None, tests: Sequence[Literal]) -> list[_Case]:
    """Values that no test tells apart are one case. Of very many, the commonest are kept."""
    values = list(concept.values)
    if isinstance(own, Categories):
        values = list(dict.fromkeys([*values, *own.values]))
    unknown = [another(values)] if concept.open and not concept.is_boolean else []
    alike: dict[object, list[Value]] = {}
    for value in [*values, *unknown]:
        alike.setdefault(tuple(x.holds(value) for x in tests) if tests else value, []).append(value)
    cases: list[_Case] = []
    for group in alike.values():
        text = listed(map(label, group), most=4)
        if unknown and group[-1] == unknown[0]:
            text = listed(map(label, group[:-1]), most=3)
            text = f"{text}, or any other" if text else "any other"
        mask = own.where(set(group).__contains__) if isinstance(own, Categories) else None
        cases.append((text, group[0], mask))
    kept = sorted(cases, key=lambda case: 0 if case[2] is None else -case[2].sum())
    shown = set(map(id, kept[:_MOST_CATEGORIES]))
    return [case for case in cases if id(case) in shown]


def _ranges(concept: Concept, own: np.ndarray | None, tests: Sequence[Literal]) -> list[_Case]:
    """The ranges of a number in which no test changes."""
    cuts = _cuts(tests)
    # Each cut is a range of its own, between two open ones.
    probes = [math.nextafter(cuts[0], -math.inf)] if cuts else [0.0]
    probes += [x for cut in cuts for x in (cut, math.nextafter(cut, math.inf))]
    truths = np.array(totals_of(tests, {concept.name: np.array(probes)}, len(probes)))
    starts = np.flatnonzero(np.diff(truths, axis=1).any(axis=0)) + 1
    places = None
    if own is not None:
        places = np.searchsorted(cuts, own, "left") + np.searchsorted(cuts, own, "right")
        places[np.isnan(own)] = -1
    cases: list[_Case] = []
    for first, end in pairwise([0, *starts.tolist(), len(probes)]):
        parts = []
        if first:
            parts.append(
                f"{'from' if first % 2 else 'over'} {_text(concept, cuts[(first - 1) // 2])}"
            )
        if end < len(probes):
            parts.append(
                f"{'under' if end % 2 else 'up to'} {_text(concept, cuts[(end - 1) // 2])}"
            )
        is_one = first % 2 and end == first + 1
        text = _text(concept, probes[first]) if is_one else ", ".join(parts) or "any number"
        mask = None if places is None else (first <= places) & (places < end)
        cases.append((text, probes[first], mask))
    return cases


def _spread(concept: Concept, own: np.ndarray | None, tests: Sequence[Literal]) -> list[_Case]:
    """Some round values across the column, each with the rows that are nearest to it."""
    present = np.array(_cuts(tests)) if own is None else own[~np.isnan(own)]
    if len(values := np.unique(present)) > _MOST_RANGES:
        shares = (np.arange(_PROBES) + 0.5) / _PROBES
        values = np.quantile(present, [0.01, *shares, 0.99], method="nearest")
    values = np.unique(values)
    if not concept.unit:
        rounded = (np.unique([float(f"{x:.{n}g}") for x in values]) for n in range(4, 18))
        values = next(own for own in rounded if len(own) == len(values))
    nearest = None if own is None else np.searchsorted(values[1:] / 2 + values[:-1] / 2, own)
    return [
        (f"at {_text(concept, x)}", x, None if own is None else (nearest == k) & ~np.isnan(own))
        for k, x in enumerate(values.tolist())
    ]


def _cuts(tests: Sequence[Literal]) -> list[float]:
    return sorted({float(constant) for test in tests for constant in test.constants})


def _text(concept: Concept, number: float) -> str:
    return label(as_cell(concept, tidy(number)))
