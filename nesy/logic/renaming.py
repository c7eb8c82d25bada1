"""Formulas over other names, or other readings of a cell."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nesy.logic.formula import Comparison, Formula, Literal, Term, all_of, any_of, fold, names_in
from nesy.logic.vocabulary import Value


def renamed(formulas: Sequence[Formula], names: Mapping[str, str]) -> list[Formula]:
    """A node that reads none of the names stays the same object."""

    def terms(side: tuple[Term, ...]) -> tuple[Term, ...]:
        return tuple((sign, names.get(x, x) if isinstance(x, str) else x) for sign, x in side)

    def node_for(node: Formula, args: list[Formula]) -> Formula:
        if isinstance(node, Literal):
            return replace(node, concept=names[node.concept]) if node.concept in names else node
        if isinstance(node, Comparison):
            other = Comparison(terms(node.left), node.op, terms(node.right))
            return node if other == node else other
        return _with_args(node, args)

    return fold(formulas, node_for)


def blanked(formulas: Sequence[Formula], codes: Mapping[str, tuple[Value, ...]]) -> list[Formula]:
    """The formulas for a reader who takes each column's `codes` for missing."""

    def node_for(node: Formula, args: list[Formula]) -> Formula:
        if not isinstance(node, Literal | Comparison):
            return _with_args(node, args)
        names = sorted(name for name in names_in([node]) if codes.get(name))
        if isinstance(node, Literal) and node.negated:
            return any_of([node, *(Literal(name, "in", codes[name]) for name in names)])
        return all_of([node, *(Literal(name, "not in", codes[name]) for name in names)])

    return fold(formulas, node_for)


def _with_args(node: Any, args: list[Formula]) -> Formula:
    same = all(new is old for new, old in zip(args, node.args, strict=True))
    return node if same else replace(node, args=tuple(args))
