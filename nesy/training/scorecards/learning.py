"""Learning a scorecard: a sparse logistic model whose terms are literals and pairs of them.

The search picks terms on binned columns, each threshold is then placed on the rows themselves, and
the points are fitted again and rounded. Two classes share one score, and more have one each.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nesy.errors import InputError
from nesy.logic.formula import MILLION, TRUE, Formula, Score, all_of, highest, size_of
from nesy.logic.graph import to_table
from nesy.logic.links import Link
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import exact
from nesy.training.examples import Examples
from nesy.training.scorecards.binning import BinnedRows, BinTest
from nesy.training.scorecards.candidates import Ranges
from nesy.training.scorecards.logistic import ClassOdds, Logistic
from nesy.training.scorecards.points import BoundedFit, Card, CardLine
from nesy.training.scorecards.rounding import Rounded, in_hundredths, in_whole_points
from nesy.training.scorecards.search import search
from nesy.training.scorecards.signs import Signs
from nesy.training.scorecards.stepwise import EITHER
from nesy.training.scorecards.wording import place_of, plainest, with_round_thresholds

LITERALS_FOR_A_CLASS = 20
_LARGEST_SHIFT, _IDLE = 30, 0.25


@dataclass(frozen=True, kw_only=True)
class ScoreGoal:
    """The budgets take in the rules before the scores, and `max_rules` counts each term as one.

    By default the scores alone have `LITERALS_FOR_A_CLASS` for each class. `points` asks for whole
    points of at most that size. Of two classes, the points count toward the one at `positive`.
    """

    max_rules: int | None = None
    max_literals: int | None = None
    points: int | None = None
    class_weights: np.ndarray | None = None
    positive: int = 1

    def room(self, first: Theory) -> tuple[int, int]:
        """The literals and the terms that are left for scores after these rules."""
        [output], used = first.outputs, size_of([rule.body for rule in first.rules])
        literals = LITERALS_FOR_A_CLASS * len(output.values)
        if self.max_literals is not None:
            literals = int(self.max_literals) - used
        terms = literals if self.max_rules is None else int(self.max_rules) - len(first.rules)
        if min(literals, terms) < 0:
            raise InputError(
                "The written and required rules are already past the budget: there are "
                f"{len(first.rules)}, with {used} literals. Raise the budget, or shorten them."
            )
        return literals, terms


def learn_scorecard(written: Theory, examples: Examples, goal: ScoreGoal) -> Theory:
    """The written rules, and then scores. These give every row its probability, so all teach."""
    card = chosen_card(written, examples, goal, Signs(written))
    rounded = rounded_points(BoundedFit(card, ()), goal.points)
    assert rounded is not None
    return with_scores(written, card, rounded)


def rounded_points(fit: BoundedFit, most: int | None) -> Rounded | None:
    return in_hundredths(fit) if most is None else in_whole_points(fit, most)


def chosen_card(
    first: Theory, examples: Examples, goal: ScoreGoal, signs: Signs, given: Sequence[CardLine] = ()
) -> Card:
    """The terms to follow the rules of `first`. They include those that are `given`."""
    [output], (literals, terms) = first.outputs, goal.room(first)
    literals, terms = literals - size_of([x.condition for x in given]), terms - len(given)
    classes, vocabulary = len(output.values), first.vocabulary
    # Weighting a class multiplies its odds. Shifting its score does so too, and adds no variance.
    weights = np.ones(classes) if goal.class_weights is None else goal.class_weights
    shifts = -np.log(np.where(weights > 0, weights / weights.max(), 1))
    shifts = shifts.clip(0, _LARGEST_SHIFT)
    cells = {name: x for name, x in examples.cells.items() if name not in signs.unread}
    if not (kept := (examples.weights > 0) & (weights[examples.labels] > 0)).all():
        examples = examples[kept]
        cells = {name: examples.cells[name] for name in cells}
    examples = replace(examples, weights=examples.evidence)
    grid = BinnedRows.of(cells, examples.labels, examples.weights, signs.orders, signs.blanks)
    bound = [c for c, name in enumerate(cells) if signs.binds(name)]
    scored = [goal.positive] if classes == 2 else range(classes)
    by_class = {k: _signs_of_tests(grid, bound, signs, k) for k in scored}
    found = search(Ranges(grid, bound), by_class, classes, max(literals, 0), max(terms, 0))

    rest, entries = ClassOdds(grid.labels, grid.weights, np.zeros(classes)), list[CardLine]()
    for k, score in found.items():
        rest.update(k, score.scores)
    for k, score in found.items():
        signs_of, scores = partial(signs.of, k=k), score.scores[grid.place]
        task = Logistic(
            examples.labels == k, examples.weights, rest.of_class(k).offsets[grid.place]
        )
        tests = [tuple(map(grid.literal, term)) for term in score.terms]
        tests = with_round_thresholds(
            tests, score.points[1:], task, scores, grid, cells, vocabulary, signs_of
        )
        constant = score.points[0] - shifts[k] + (shifts[1 - k] if classes == 2 else shifts.mean())
        own: list[CardLine] = []
        for term, points in zip(tests, score.points[1:], strict=True):
            term, is_opposite = plainest(term, points, cells, vocabulary, signs_of)
            constant, condition = constant + points * is_opposite, all_of(term)
            own.append(
                CardLine(k, condition, signs_of(condition), -points if is_opposite else points)
            )
        entries += [CardLine(k, TRUE, EITHER, constant), *own]
    priors = {k: score.prior for k, score in found.items()}
    # Terms that only made up for a threshold's coarse place have nothing left to do.
    least = _IDLE * min(score.scale for score in found.values())
    needed = Card(_merged(entries), priors, examples, shifts).needed(least)
    entries = _merged([*needed, *given])
    entries.sort(key=lambda x: (x.k, x.condition is not TRUE, place_of(x.condition, vocabulary)))
    return Card(entries, priors, examples, shifts)


def _signs_of_tests(
    grid: BinnedRows, bound: list[int], signs: Signs, k: int
) -> Callable[[BinTest], int]:
    known: dict[BinTest, int] = {}

    def signs_of(test: BinTest) -> int:
        if test.column not in bound:
            return EITHER
        if test not in known:
            known[test] = signs.of(grid.literal(test), k) if test.bins else 0
        return known[test]

    return signs_of


def _merged(entries: Sequence[CardLine]) -> list[CardLine]:
    """One for each condition. Placing the thresholds can make two alike."""
    merged: dict[tuple[int, str], CardLine] = {}
    for entry in entries:
        earlier = merged.get(key := (entry.k, repr(to_table([entry.condition]))))
        merged[key] = entry._replace(points=entry.points + (earlier.points if earlier else 0))
    return list(merged.values())


def with_scores(first: Theory, card: Card, rounded: Rounded) -> Theory:
    """The rules of `first`, and then scores that give the class of the largest probability."""
    [output], unit = first.outputs, round(rounded.step * MILLION)
    scores: dict[int, Score] = {}
    for k, span in card.spans.items():
        constant, *steps = (unit * int(x) for x in rounded.steps[span])
        conditions: list[Formula] = [x.condition for x in card.entries[span][1:]]
        kept = tuple(x for x, weight in zip(conditions, steps, strict=True) if weight)
        scores[k] = Score(constant, tuple(filter(None, steps)), kept)
    links = tuple(
        Link(output.name, output.values[k], "logit", rounded.slope, rounded.intercept)
        for k in scores
    )
    if len(output.values) == 2:
        # The other class's constant is the largest total at which it is the likelier. At even odds
        # that is the first class, as with `argmax`.
        [k] = scores
        even = -exact(rounded.intercept) * MILLION / (exact(rounded.slope) * unit)
        most = math.floor(even) if k else math.ceil(even) - 1
        scores = {1 - k: Score(most * unit, (), ()), **scores}
    bodies = zip(scores, highest(list(scores.values())), strict=True)
    rules = (Rule(output.name, output.values[k], body) for k, body in bodies)
    return replace(first, rules=(*first.rules, *rules), links=links)
