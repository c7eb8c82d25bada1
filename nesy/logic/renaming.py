"""Formulas over other names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nesy.logic.formula import Comparison, Formula, Literal, Term, fold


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
        same = all(new is old for new, old in zip(args, node.args, strict=True))
        return node if same else replace(node, args=tuple(args))

    return fold(formulas, node_for)
