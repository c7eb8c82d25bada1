"""The way in which probabilities may move with a column, as an order among a list's rules.

Moving a column takes a row from one rule to another only if the earlier of the two starts or stops
to hold. So a probability never falls if each rule that can start to hold is at least as likely as
all later ones, and each that can stop is at most as likely. A falling rule list (Wang and Rudin,
AISTATS 2015) is the case in which no rule can stop. It is enough to compare the rules between which
some row can really move.
"""

import contextlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nesy.base.budget import Budget
from nesy.errors import LimitError
from nesy.logic.formula import (
    BOTH,
    NEGATIVE,
    POSITIVE,
    TRUE,
    Formula,
    Literal,
    all_of,
    evaluate,
    names_in,
)
from nesy.logic.properties import Monotone
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary
from nesy.proofs.self_composition import doubled
from nesy.simplify.discretisation import representatives
from nesy.solvers.smt import Solver
from nesy.training.cegis.regions import is_plain, parts

_MOST_QUESTIONS, _SECONDS = 600, 60.0


@dataclass(frozen=True, eq=False)
class Trend:
    """`probs @ toward` must not fall as the column rises or, with `from_blank`, is filled in."""

    column: Concept
    toward: np.ndarray
    """`[classes]`."""
    order: tuple[Value, ...] = ()
    """The categories from low to high. A number has none."""
    from_blank: bool = False

    def polarity(self, body: Formula) -> int:
        """Bits: `POSITIVE` if that move can make the body true, and `NEGATIVE` if false."""
        name, found = self.column.name, 0
        for part in parts(body, "and"):
            if name not in (names := names_in([part])):
                continue
            if len(names) > 1 or not is_plain(part):
                return BOTH
            values: list[Any] = list(self.order) or representatives(self.column, [part])
            blank, *truths = (evaluate([part], {name: x})[0] for x in [None, *values])
            moves = ((blank, x) for x in truths) if self.from_blank else pairwise(truths)
            for before, after in moves:
                found |= 0 if before == after else POSITIVE if after else NEGATIVE
        return found

    def moves(self, theory: Theory, scope: Formula) -> np.ndarray:
        """`[rules, rules]`: whether the move may take a row within `scope` from one to the other.

        z3 rules out pairs that the polarities leave open, unless they are very many.
        """
        moves = moves_by(np.array([self.polarity(rule.body) for rule in theory.rules]))
        if not 0 < moves.sum() <= _MOST_QUESTIONS:
            return moves
        [output] = theory.outputs.names
        places = Vocabulary([Concept(output, tuple(range(len(moves))))])
        rules = tuple(Rule(output, place, rule.body) for place, rule in enumerate(theory.rules))
        claim = Monotone(TRUE, self.column.name, self.order, from_blank=self.from_blank)
        pair = doubled(Theory(theory.vocabulary, places, rules), claim, [scope])
        solver, budget = (
            Solver(pair.theory, [*pair.assumptions, pair.premise or TRUE]),
            Budget(_SECONDS),
        )
        # Of a pair that is about a blank, the second row is the one before the move.
        before, after = (output, pair.second[output])[:: -1 if self.from_blank else 1]
        with contextlib.suppress(LimitError):
            for start, end in np.argwhere(moves).tolist():
                move = all_of([Literal(before, "=", start), Literal(after, "=", end)])
                moves[start, end] = solver.allows(move, budget)
        return moves


def moves_by(polarities: np.ndarray) -> np.ndarray:
    """From the rules' polarities, the `[rules, rules]` moves that they allow."""
    is_later = np.tri(len(polarities), k=-1, dtype=bool)
    starts, stops = polarities & POSITIVE > 0, polarities & NEGATIVE > 0
    return is_later & starts | is_later.T & stops[:, None]


def may_fall(scores: np.ndarray, polarities: np.ndarray) -> np.ndarray:
    """Whether each rule has a fall in `moves_by`, found in linear time. All are `[.., rules]`."""
    highest = np.maximum.accumulate(scores[..., ::-1], axis=-1)[..., ::-1]
    lowest = np.minimum.accumulate(scores[..., ::-1], axis=-1)[..., ::-1]
    starts, stops = polarities & POSITIVE > 0, polarities & NEGATIVE > 0
    return starts & (scores < highest) | stops & (scores > lowest)


def falls(scores: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """`[.., rules, rules]`: how far the rules' `[.., rules]` scores fall in each move."""
    return np.maximum(scores[..., :, None] - scores[..., None, :], 0) * moves
