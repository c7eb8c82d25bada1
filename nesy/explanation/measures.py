"""How strongly an input has an answer: the quantity that reason codes divide among the columns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nesy.data.cells import Cells
from nesy.data.crisp import deciding_rules, totals_of
from nesy.logic.formula import MILLION, Score, names_in, score_of
from nesy.logic.scoring import scores_of, scoring_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value
from nesy.model.frequencies import probabilities
from nesy.records.fitted import Fitted


class Strength(NamedTuple):
    """`of` gives `[rows]` strengths, in the unit `name`, whatever the assumptions.

    It `is_pairwise` if no more than two columns interact. A reference that is stronger than
    `enough` may have been stopped by a plateau.
    """

    name: str
    of: Callable[[Mapping[str, Cells], int], np.ndarray]
    is_pairwise: bool = False
    enough: float = math.inf


def by_scores(theory: Theory, output: str, own: Value, rival: Value) -> Strength:
    """The lead of one class over another or, where scores are probabilities, its probability."""
    scores, scoring = scores_of(theory, output), scoring_of(theory, output)
    pair, slope = [scores[own], scores[rival]], scoring.slope if scoring else 1
    if isinstance(pair[0], Score):
        name, scale = "points", 1 / MILLION
    elif scoring and scoring.kind == "probability":
        name, scale, pair = "probability", slope, pair[:1]
    else:
        name, scale = "log-odds", slope

    def lead(cells: Mapping[str, Cells], rows: int) -> np.ndarray:
        first, *other = totals_of(pair, cells, rows)
        return (first - sum(other)) * scale

    return Strength(name, lead, all(len(names_in([x])) <= 2 for score in pair for x in score.args))


def by_frequencies(theory: Theory, fitted: Fitted, own: Value) -> Strength:
    """The probability of the class, by the training counts of the rule that decides."""
    [output] = theory.outputs
    every = np.append(np.arange(len(theory.rules)), -1)
    table = probabilities(theory, fitted, every)[:, output.position(own)]
    others = [x for x, rule in zip(table, theory.rules, strict=False) if rule.value != own]
    return _by_rule("probability", theory, output.name, table, max(others, default=math.inf))


def by_decision(theory: Theory, output: str, own: Value) -> Strength:
    """1 where a rule that is no score gives the class, and 0 elsewhere."""
    gives = [rule.value == own and not score_of(rule.body) for rule in theory.rules_for(output)]
    return _by_rule("shares of the decision", theory, output, np.array([*gives, 0], float), 0)


def _by_rule(name: str, theory: Theory, output: str, table: np.ndarray, enough: float) -> Strength:
    bare = replace(theory, assumptions=(), wordings=())

    def looked_up(cells: Mapping[str, Cells], rows: int) -> np.ndarray:
        return table[deciding_rules(bare, output, cells, rows)]

    return Strength(name, looked_up, enough=enough)
