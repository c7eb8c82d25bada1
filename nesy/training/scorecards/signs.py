"""The signs that a term's points may have, so that claims about two inputs hold by construction.

If every term can only move a class's score one way as a column rises, so can their sum. A class's
probability, or its being given, then never falls if its own score never falls and no other's rises.
This is sufficient and not necessary, and rounding keeps it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import and_

import numpy as np

from nesy.logic.formula import (
    BOTH,
    NEGATIVE,
    POSITIVE,
    Formula,
    Literal,
    all_of,
    fold,
    names_in,
    nested_polarity,
    polarity_under,
)
from nesy.logic.properties import Claim, Independent, Monotone, Probability
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, Value
from nesy.simplify.discretisation import representatives
from nesy.training.cegis.regions import holds, is_plain, parts
from nesy.training.scorecards.stepwise import DOWN, EITHER, UP, flipped


class Signs:
    """No term may read the columns `unread`, nor those of which something must be independent."""

    def __init__(
        self,
        written: Theory,
        claims: Sequence[Claim] = (),
        assumed: Formula | None = None,
        unread: Collection[str] = (),
    ) -> None:
        [output], self._vocabulary = written.outputs, written.vocabulary
        self._assumed = () if assumed is None else parts(assumed, "and")
        self.unread = {
            *unread,
            *(c for x in claims if isinstance(x, Independent) for c in x.columns),
        }
        self._ways: dict[str, list[tuple[Monotone, np.ndarray]]] = {}
        self.orders: dict[str, tuple[Value, ...]] = {}
        self.blanks: set[str] = set()
        for claim in claims:
            if isinstance(claim, Monotone) and claim.column in self._vocabulary:
                self._ways.setdefault(claim.column, []).append(
                    (claim, _ways(claim.formula, output))
                )
                if claim.from_blank:
                    self.blanks.add(claim.column)
                else:
                    self.orders.setdefault(claim.column, self._order(claim))
        self._known: dict[Literal, tuple[tuple[bool, bool], ...]] = {}

    def binds(self, name: str) -> bool:
        return name in self._ways or name in self.unread or name not in self._vocabulary

    def of(self, condition: Formula, k: int) -> int:
        """The signs that the condition's points may have in the score of the class `k`."""
        if isinstance(condition, Literal):
            return self._of_literal(condition, k)

        def signs(node: Formula, args: list[int]) -> int:
            if isinstance(node, Literal):
                return self._of_literal(node, k)
            if node.op in ("not", "->"):
                args = [flipped(args[0]), *args[1:]]
            elif node.op not in ("and", "or"):
                return 0 if any(map(self.binds, names_in([node]))) else EITHER
            return reduce(and_, args, EITHER)

        return fold([condition], signs)[0]

    def _of_literal(self, literal: Literal, k: int) -> int:
        if literal.concept in self.unread or literal.concept not in self._vocabulary:
            return 0
        signs, claims = EITHER, self._ways.get(literal.concept, [])
        if claims and literal not in self._known:
            self._known[literal] = tuple(self._changes(literal, claim) for claim, _ in claims)
        for (_, ways), (rises, falls) in zip(claims, self._known.get(literal, ()), strict=True):
            signs &= int(ways[k]) if rises else EITHER
            signs &= flipped(int(ways[k])) if falls else EITHER
        return signs

    def _changes(self, literal: Literal, claim: Monotone) -> tuple[bool, bool]:
        """Whether some step that the claim is about makes the literal true, and whether false."""
        name = claim.column
        own = [x for x in self._assumed if names_in([x]) == {name} and is_plain(x)]
        values = [] if claim.from_blank else list(self._order(claim))
        values = values or representatives(self._vocabulary[name], [literal, *own])
        if own:
            values = [x for x in values if holds(all_of(own), {name: x})]
        truths = [literal.holds(x) for x in (values[::-1] if claim.decreasing else values)]
        steps = (
            {(literal.holds(None), x) for x in truths}
            if claim.from_blank
            else set(pairwise(truths))
        )
        return (False, True) in steps, (True, False) in steps

    def _order(self, claim: Monotone) -> tuple[Value, ...]:
        return claim.order or tuple(sorted(self._vocabulary[claim.column].values))


def _ways(formula: Formula, output: Concept) -> np.ndarray:
    """`[classes]`: the way in which each score may move, if the formula is to stay true."""
    ways = np.full(len(output.values), EITHER)
    for favoured, polarity in _favoured(formula, output, POSITIVE):
        if favoured.any() and not favoured.all():
            ways &= np.where(favoured, UP, DOWN) if polarity & POSITIVE else EITHER
            ways &= np.where(favoured, DOWN, UP) if polarity & NEGATIVE else EITHER
    return ways


def _favoured(formula: Formula, output: Concept, polarity: int) -> Iterator[tuple[np.ndarray, int]]:
    """For each part that is about the output: the classes that make it true, and its polarity."""
    names = names_in([formula])
    if isinstance(formula, Literal) and isinstance(name := formula.concept, Probability):
        own = POSITIVE if formula.op == "decided" else polarity_under(formula.op)
        yield np.array([x == name.value for x in output.values]), nested_polarity(polarity, own)
    elif names == {output.name}:
        yield np.array([holds(formula, {output.name: x}) for x in output.values]), polarity
    elif not formula.args and output.name in names:  # Arithmetic on the class and on a column.
        yield np.arange(len(output.values)) == 0, BOTH
    else:
        inner: Iterable[int] = [polarity_under(formula.op)] * len(formula.args)
        for arg, own in zip(
            formula.args, [NEGATIVE, POSITIVE] if formula.op == "->" else inner, strict=True
        ):
            yield from _favoured(arg, output, nested_polarity(polarity, own))
