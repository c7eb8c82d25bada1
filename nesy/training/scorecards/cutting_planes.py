"""Thresholds on probabilities, by cutting planes (Kelley, 1960).

A claim such as `late > 5 -> probability(y = bad) >= 0.3` bounds the score of every row in a region.
The prover finds a row where the scorecard breaks it. That row is made as bad as local search can,
and becomes a bound on the points for all later fits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np
from scipy.special import log_softmax, logit

from nesy.base.budget import Budget
from nesy.errors import InputError, listed
from nesy.language.printing import world_text
from nesy.logic.cells import as_cells
from nesy.logic.formula import Formula, all_of, names_in, negation, tests_by_name
from nesy.logic.properties import Property, probabilities_in
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import World
from nesy.model.model import Model
from nesy.proofs.probabilities import Restatement
from nesy.proofs.scores.solver import ScoreSolver
from nesy.proofs.setting import setting_for
from nesy.simplify.discretisation import representatives
from nesy.training.cegis.regions import holds, parts
from nesy.training.cegis.violations import Demands
from nesy.training.scorecards.points import Card, CardLine, Cut
from nesy.training.scorecards.signs import Signs
from nesy.training.scorecards.stepwise import DOWN, UP

_Box = dict[int, tuple[float, float]]
"""For some classes, the two ends of a probability."""
_SWEEPS = 2


@dataclass(frozen=True, eq=False)
class Thresholds:
    """`claims` test one row's columns and probabilities. `demands` says which rows there are."""

    demands: Demands
    claims: dict[str, Formula]

    @staticmethod
    def of(demands: Demands, properties: Sequence[Property]) -> "Thresholds":
        """It leaves out those that tie a probability to the decision, as a cut-off does that."""
        claims = {x.name: x.claim for x in properties if isinstance(x.claim, Formula)}
        about = (name for name, claim in claims.items() if probabilities_in([claim]))
        own = (name for name in about if demands.output.name not in names_in([claims[name]]))
        return Thresholds(demands, {name: claims[name] for name in own})

    def premises(self, signs: Signs, positive: int) -> Iterator[CardLine]:
        """Terms for the regions that the claims are about, widened where `signs` need that."""
        output = self.demands.output
        for claim in self.claims.values():
            named = {output.position(x.value) for x in probabilities_in([claim])}
            classes = [positive] if len(output.values) == 2 else sorted(named)
            for k, region, sign in product(classes, _regions(claim), (UP, DOWN)):
                if kept := [x for x in parts(region, "and") if signs.of(x, k) & sign]:
                    yield CardLine(k, all_of(kept), signs.of(all_of(kept), k), 0)

    def cuts(self, theory: Theory, card: Card, points: np.ndarray, budget: Budget) -> list[Cut]:
        """Bounds that the scorecard breaks, of which `card` and `points` are another form.

        There are none just if it has every claim. Raises `InputError` on a contradiction.
        """
        widened = replace(self.demands.theory(theory.rules), links=theory.links)
        restated = Restatement(setting_for(Model(widened)), {})
        solver = ScoreSolver(widened, restated([self.demands.assumed, self.demands.scope]))
        found = []
        for name, claim in self.claims.items():
            world = solver.world(restated([negation(claim)])[0], budget)
            if world is not None:
                row = {column: world.get(column) for column in widened.vocabulary.names}
                found += self._bounds(name, self._worst(name, row, card, points), card, points)
        return found

    @cached_property
    def _allowed(self) -> Formula:
        """What is assumed of the columns alone."""
        vocabulary = self.demands.written.vocabulary
        assumed = (
            x for own in (self.demands.assumed, self.demands.scope) for x in parts(own, "and")
        )
        return all_of(x for x in assumed if all(name in vocabulary for name in names_in([x])))

    def _worst(self, name: str, row: World, card: Card, points: np.ndarray) -> World:
        """The row with one column changed at a time, while its probabilities get further out."""
        claim, conditions = self.claims[name], [x.condition for x in card.entries]
        box = self._nearest([name], row, _log_odds(card, points, row))
        if box is None:
            return row
        distance = _distance(box, _log_odds(card, points, row))
        vocabulary, read = self.demands.written.vocabulary, names_in(conditions)
        formulas = [claim, self._allowed, *conditions]
        choices = {c.name: representatives(c, formulas) for c in vocabulary if c.name in read}
        for _, (column, values) in product(range(_SWEEPS), choices.items()):
            for value in [*values, None] if vocabulary[column].open else values:
                other = {**row, column: value}
                logits = _log_odds(card, points, other)
                is_worse = _distance(box, logits) > distance + 1e-9 and holds(self._allowed, other)
                if is_worse and self._nearest([name], other, logits) == box:
                    row, distance = other, _distance(box, logits)
        return row

    def _bounds(self, name: str, row: World, card: Card, points: np.ndarray) -> list[Cut]:
        logits, names = _log_odds(card, points, row), list(self.claims)
        if (box := self._nearest(names, row, logits)) is None:
            for dropped in self.claims:
                if self._nearest(fewer := [x for x in names if x != dropped], row, logits) is None:
                    names = fewer
            read = names_in(self.claims[x] for x in names)
            cells = as_cells(self.demands.written.vocabulary, {c: row[c] for c in row if c in read})
            raise InputError(
                f"No probabilities meet {requirements_text(names)}"
                f"{f' where {world_text(cells)}' if cells else ''}. A scorecard's are between 0 "
                "and 1, and never exactly one number. Loosen them, or rule out such rows with an "
                "assume line."
            )
        return [
            Cut(row, k, side, float(logit(end)), name)
            for k, ends in box.items()
            for side, end in zip((1, -1), ends, strict=True)
            if 0 < end < 1
        ]

    def _nearest(self, names: Sequence[str], row: World, logits: np.ndarray) -> _Box | None:
        """The probabilities nearest the row's that meet these claims there, if any do."""
        claim, output = all_of(self.claims[x] for x in names), self.demands.output
        is_two, tests = len(output.values) == 2, tests_by_name([claim])
        ends: dict[int, set[float]] = {}
        for name in probabilities_in([claim]):
            k = output.position(name.value)
            for end in (float(np.clip(test.value, 0, 1)) for test in tests[name]):
                own = round(1 - end, 12) if is_two and not k else end
                ends.setdefault(1 if is_two else k, {0, 1}).add(own)

        def serves(box: _Box) -> bool:
            middles = {k: (low + high) / 2 for k, (low, high) in box.items()}
            middles |= {0: 1 - middles[1]} if is_two and box else {}
            probs = {str(x): middles[output.position(x.value)] for x in probabilities_in([claim])}
            lows, highs = (sum(x[side] for x in box.values()) for side in (0, 1))
            is_possible = lows < 1 and (highs > 1 or len(box) < len(output.values))
            return is_possible and holds(claim, {**row, **probs})

        spans = {k: list(pairwise(sorted(x))) for k, x in ends.items()}
        boxes = (dict(zip(spans, x, strict=True)) for x in product(*spans.values()))
        box = min(filter(serves, boxes), key=lambda x: _distance(x, logits), default=None)
        if box is None:
            return None
        for k, near in spans.items():
            low, high = box[k]  # Another claim's threshold may mean nothing in this row.
            while low > 0 and serves(box | {k: (below := next(x for x in near if x[1] == low))}):
                low = below[0]
            while high < 1 and serves(box | {k: (above := next(x for x in near if x[0] == high))}):
                high = above[1]
            box[k] = low, high
        return box


def requirements_text(names: Sequence[str]) -> str:
    return f"the requirement{'s' if len(names) > 1 else ''} {listed(map(repr, names))}"


def _regions(claim: Formula) -> list[Formula]:
    """The largest parts of a claim that are about the columns alone."""
    premises = list[Formula]()
    while claim.op == "->" and not probabilities_in(claim.args[:1]):
        premises += parts(claim.args[0], "and")
        claim = claim.args[1]
    if not probabilities_in([claim]):
        return [claim]
    inner = [x for arg in claim.args for x in _regions(arg)]
    return [all_of(premises), *inner] if premises else inner


def _log_odds(card: Card, points: np.ndarray, row: World) -> np.ndarray:
    """`[classes]`: of each against all the others."""
    log_probs = log_softmax(card.logits(points, card.truths(row)))
    return log_probs - np.log(-np.expm1(np.minimum(log_probs, -1e-300)))


def _distance(box: _Box, logits: np.ndarray) -> float:
    """How far outside the box the log-odds are."""
    outside = (
        max(logit(low) - logits[k], logits[k] - logit(high), 0) for k, (low, high) in box.items()
    )
    return float(sum(outside))
