"""Vectorised evaluation of formulas and decision lists on a table's cells, in NumPy."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.data.tree_sums import float_totals
from nesy.logic.formula import (
    NEGATIONS,
    ORDERS,
    ClassShare,
    Comparison,
    Count,
    FloatScore,
    Formula,
    Literal,
    Score,
    all_of,
    names_in,
)
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import MISSING, Concept, Value, Vocabulary, World, tidy

ABSTAIN = MISSING
"""In place of a rule's number or an answer's position: the model gives no answer."""
_MOST_CELLS = 10**7

_CONNECTIVES: dict[str, Callable[[np.ndarray], Any]] = {
    "not": lambda args: ~args[0],
    "and": lambda args: args.all(axis=0),
    "or": lambda args: args.any(axis=0),
    "xor": lambda args: args.sum(axis=0) % 2 == 1,
    "->": lambda args: ~args[0] | args[1],
    "<->": lambda args: args[0] == args[1],
}


def cells_of(vocabulary: Vocabulary, positions: np.ndarray) -> dict[str, Cells]:
    """Columns from `[rows, concepts]` of the positions of values."""
    return {c.name: Categories(c.values, x) for c, x in zip(vocabulary, positions.T, strict=True)}


def column_of(concept: Concept, values: Sequence[Value | None]) -> Cells:
    if not concept.values and not any(isinstance(value, str | bool) for value in values):
        return np.array(values, float)
    known = dict.fromkeys([*concept.values, *(value for value in values if value is not None)])
    codes: dict[Value | None, int] = {value: code for code, value in enumerate(known)}
    return Categories(tuple(known), np.array([codes.get(x, MISSING) for x in values], int))


def row_of(cells: Mapping[str, Cells], names: Sequence[str], row: int) -> World:
    def value(column: Cells) -> Value | None:
        if isinstance(column, Categories):
            return [*column.values, None][column.codes[row]]
        return None if math.isnan(number := float(column[row])) else tidy(number)

    return {name: value(cells[name]) for name in names if name in cells}


def holding(formula: Formula, cells: Mapping[str, Cells], rows: int) -> np.ndarray:
    """`[rows]`: where the formula holds."""
    return _holding([formula], cells, rows)[0]


def _holding(
    formulas: Sequence[Formula], cells: Mapping[str, Cells], rows: int
) -> list[np.ndarray]:
    def truth(node: Formula, args: list[np.ndarray]) -> np.ndarray:
        if isinstance(node, Literal):
            return _tested(node, cells[node.concept])
        if isinstance(node, Comparison):
            return _compared(node, cells, rows)
        if isinstance(node, ClassShare):
            cases, case_of = np.unique(np.stack(args, axis=1), axis=0, return_inverse=True)
            return np.array([node.of(case) for case in cases.tolist()])[case_of.ravel()]
        if node.op == "highest":
            return _is_highest(node.args[0], np.array(args))
        stacked = np.array(args, bool).reshape(len(args), rows)
        if isinstance(node, Score):
            return node.constant + np.array(node.weights, int) @ stacked
        if isinstance(node, Count):
            return ORDERS[node.op](stacked.sum(axis=0), node.bound)
        return _CONNECTIVES[node.op](stacked)

    def passing(test: Formula, reached: np.ndarray) -> np.ndarray:
        if isinstance(test, Literal):
            return _tested(test, cells[test.concept][reached])
        if test.op == "not" and isinstance(negated := test.args[0], Literal):
            return ~passing(negated, reached)
        return holding(test, {x: cells[x][reached] for x in names_in([test])}, len(reached))

    nodes, results = _down_to_floats(formulas), dict[int, np.ndarray]()
    # The classes of a forest share their leaves, so one pass serves them all.
    alike = defaultdict(list)
    for score in (node for node in nodes if isinstance(node, FloatScore)):
        alike[score.floats, tuple(map(id, score.args))].append(score)
    for scores in alike.values():
        results.update(zip(map(id, scores), float_totals(scores, rows, passing), strict=True))
    for node in nodes:
        if id(node) not in results:
            results[id(node)] = truth(node, [results[id(arg)] for arg in node.args])
    return [results[id(formula)] for formula in formulas]


def _down_to_floats(formulas: Sequence[Formula]) -> list[Formula]:
    """As `walk`, but without the terms of a `FloatScore`, which may be millions."""
    done: dict[int, Formula] = {}
    waiting = [(formula, False) for formula in formulas]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready or not node.args or isinstance(node, FloatScore):
            done[id(node)] = node
        elif id(node) not in done:
            waiting.append((node, True))
            waiting += [(arg, False) for arg in node.args]
    return list(done.values())


def totals_of(scores: Sequence[Formula], cells: Mapping[str, Cells], rows: int) -> list[np.ndarray]:
    """`[rows]` for each score: millionths for a `Score`, and points for a `FloatScore`."""
    step = max(1024, _MOST_CELLS // len(_down_to_floats(scores))) if scores else 1024
    parts = [
        _holding(scores, {n: x[at : at + step] for n, x in cells.items()}, min(step, rows - at))
        for at in range(0, max(rows, 1), step)
    ]
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


def _is_highest(first: Formula, totals: np.ndarray) -> np.ndarray:
    """`[rows]`, from `[scores, rows]`."""
    behind = totals.max(axis=0) - totals[0]
    result = behind == 0
    if isinstance(first, FloatScore) and first.floats.softmax:
        for row in np.flatnonzero(~result & (behind <= first.floats.error(0, 0))):
            compared = first.floats.compared(totals[:, row].tolist())
            result[row] = compared[0] == max(compared)
    return result


def _tested(literal: Literal, cells: Cells) -> np.ndarray:
    if isinstance(cells, Categories):
        return np.array([literal.holds(value) for value in (*cells.values, None)])[cells.codes]
    op = NEGATIONS.get(literal.op, literal.op)
    if op in ORDERS:
        return ORDERS[op](cells, float(literal.value)) != literal.negated
    return (np.isin(cells, literal.value) if op == "in" else ~np.isnan(cells)) != literal.negated


def _compared(comparison: Comparison, cells: Mapping[str, Cells], rows: int) -> np.ndarray:
    """Floats settle most rows. Those that are too close to call get exact arithmetic."""
    coefficients, constant = comparison.difference()
    numbers = np.empty((len(coefficients), rows))
    for row, name in zip(numbers, coefficients, strict=True):
        x = cells[name]
        row[:] = np.array([*x.values, np.nan])[x.codes] if isinstance(x, Categories) else x
    factors = np.array(list(coefficients.values()), float)[:, None]
    offset = float(constant) if abs(constant) < 1e308 else np.nan
    with np.errstate(all="ignore"):
        total = (factors * numbers).sum(axis=0) + offset
        scale = abs(factors * numbers).sum(axis=0) + abs(offset)
        whole = (numbers % 1 == 0).all(axis=0) & (scale < 2**53) & (constant.denominator == 1)
        sure = whole | (abs(total) > 1e-9 * scale + 1e-300) | np.isnan(numbers).any(axis=0)
    result = ORDERS[comparison.op](total, 0)
    cases, case_of = np.unique(numbers[:, ~sure].T, axis=0, return_inverse=True)
    exact = [comparison.holds(dict(zip(coefficients, x, strict=True))) for x in cases.tolist()]
    result[~sure] = np.array(exact, bool)[case_of.ravel()]
    return result


def deciding_rules(
    theory: Theory, output: str, cells: Mapping[str, Cells], rows: int
) -> np.ndarray:
    """`[rows]`: which of an exact theory's rules for the output decides, or `ABSTAIN`."""
    return deciding_all(theory, cells, rows, [output])[0]


def deciding_all(
    theory: Theory, cells: Mapping[str, Cells], rows: int, outputs: Sequence[str] = ()
) -> np.ndarray:
    """`[outputs, rows]`, by default for all. A program's share one graph, so it is walked once."""
    rules = [theory.rules_for(output) for output in outputs or theory.outputs.names]
    deciding = np.full((len(rules), rows), ABSTAIN)
    formulas = [all_of(theory.assumptions), *(rule.body for own in rules for rule in own)]
    # Every node's result is kept while the graph is walked, so a large one takes fewer rows.
    step = 1024 if rows <= 1024 else max(1024, _MOST_CELLS // len(_down_to_floats(formulas)))
    for start in range(0, rows, step):
        some = {name: column[start : start + step] for name, column in cells.items()}
        results = iter(_holding(formulas, some, min(step, rows - start)))
        assumed = next(results)
        for own, part in zip(rules, deciding[:, start : start + step], strict=True):
            waiting = assumed
            for number, body in enumerate(islice(results, len(own))):
                part[waiting & body] = number
                waiting = waiting & ~body
    return deciding


def heads_of(theory: Theory, output: str) -> np.ndarray:
    """The position of each rule's value, and then `ABSTAIN`, for `deciding_rules` to index."""
    concept = theory.outputs[output]
    return np.array([*(concept.position(rule.value) for rule in theory.rules_for(output)), ABSTAIN])


def decide_rows(theory: Theory, positions: np.ndarray) -> np.ndarray:
    """From `[rows, concepts]` to `[rows, outputs]` of the positions of values, or `ABSTAIN`."""
    return decide_cells(theory, cells_of(theory.vocabulary, positions), len(positions))


def decide_cells(theory: Theory, cells: Mapping[str, Cells], rows: int) -> np.ndarray:
    deciding = zip(theory.outputs.names, deciding_all(theory, cells, rows), strict=True)
    return np.stack([heads_of(theory, name)[rules] for name, rules in deciding], 1)


def answers_of(theory: Theory, positions: np.ndarray, outputs: Sequence[str]) -> list[World]:
    """Some outputs' values in each row of `[rows, outputs]` positions."""
    named = [(y, theory.outputs.index(y), (*theory.outputs[y].values, None)) for y in outputs]
    return [{y: values[row[place]] for y, place, values in named} for row in positions.tolist()]
