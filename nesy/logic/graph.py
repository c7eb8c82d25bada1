"""Formulas as a hash-consed DAG: a flat table whose rows name their arguments by row number."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from nesy.logic.floats import Floats
from nesy.logic.formula import (
    Comparison,
    Connective,
    Count,
    FloatScore,
    Formula,
    Literal,
    Score,
    fold,
)

NodeTable = list[list[Any]]


def to_table(formulas: Sequence[Formula]) -> tuple[NodeTable, list[int]]:
    """The table, in which equal nodes share a row, and the row of each formula."""
    table: NodeTable = []
    rows: dict[str, int] = {}

    def add(node: Formula, args: list[int]) -> int:
        row: list[Any]
        if isinstance(node, Literal):
            value = list(node.value) if isinstance(node.value, tuple) else node.value
            row = ["literal", node.concept, node.op, value]
        elif isinstance(node, Comparison):
            row = ["comparison", [*map(list, node.left)], node.op, [*map(list, node.right)]]
        elif isinstance(node, Count):
            row = ["count", node.op, node.bound, args]
        elif isinstance(node, Score):
            row = ["score", node.constant, list(node.weights), args]
        elif isinstance(node, FloatScore):
            weights = [*map(float, node.weights)]
            row = ["float score", float(node.constant), weights, args, *astuple(node.floats)]
        else:
            row = ["connective", node.op, args]
        number = rows.setdefault(repr(row), len(table))
        if number == len(table):
            table.append(row)
        return number

    return table, fold(formulas, add)


def from_table(table: NodeTable) -> list[Formula]:
    """The formula of each row."""
    nodes: list[Formula] = []
    for row in table:
        match row:
            case ["literal", concept, op, value]:
                nodes.append(Literal(concept, op, tuple(value) if type(value) is list else value))
            case ["comparison", left, op, right]:
                nodes.append(Comparison(tuple(map(tuple, left)), op, tuple(map(tuple, right))))
            case ["count", op, bound, args]:
                nodes.append(Count(op, bound, tuple(nodes[arg] for arg in args)))
            case ["score", constant, weights, args]:
                nodes.append(Score(constant, tuple(weights), tuple(nodes[arg] for arg in args)))
            case ["float score", constant, weights, args, *floats]:
                terms = tuple(nodes[arg] for arg in args)
                nodes.append(FloatScore(constant, tuple(weights), terms, Floats(*floats)))
            case ["connective", op, args]:
                nodes.append(Connective(op, tuple(nodes[arg] for arg in args)))
            case _:
                raise ValueError(f"row {len(nodes)} is no formula")
    return nodes
