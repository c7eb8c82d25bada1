"""A decision list with ranking rules in it: its description length, and whether it is allowed.

Each rule of the list as it was given keeps a *zone*: the rows that it decided. A ranking rule has
the body of one such rule and further conditions, and stands before it. So it takes rows from that
zone alone, and if it has that rule's class, it changes no decision on any input.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from nesy.data.crisp import heads_of, holding
from nesy.logic.formula import Formula, sizes_of
from nesy.logic.theory import Rule, Theory
from nesy.model.frequencies import smoothed
from nesy.training.cegis.regions import region
from nesy.training.examples import Examples
from nesy.training.ranking.conditions import Condition
from nesy.training.ranking.trends import Trend, falls, may_fall

_REPEATED = 0.15
"""What a literal costs that a ranking rule repeats from its zone's. It is read, but not chosen."""
_FREQUENCY = 1.5
"""Nats, for each class past the second that a rule must give a frequency."""
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class ListLimits:
    """What ranking must respect. Rules are named by their places in the list as it was given."""

    written: int = 0
    """This many rules come first, and get no ranking rules."""
    settled: Collection[int] = ()
    """The rules whose rows must keep their class."""
    unread: Collection[str] = ()
    trends: Sequence[Trend] = ()
    moves: Sequence[np.ndarray] = ()
    """For each trend, its `moves` in the list."""
    bounds: Mapping[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For some rules, the least and the greatest probability of each class in their zone."""

    @staticmethod
    def after(written: Theory, theory: Theory) -> "ListLimits":
        """For a theory that keeps the `written` rules, with their `otherwise` if they have one."""
        count = sum(not rule.is_default for rule in written.rules)
        settled = [len(theory.rules) - 1] if count < len(written.rules) else []
        return ListLimits(written=count, settled=settled)


@dataclass(frozen=True, eq=False)
class Line:
    """A rule of the list. With no `conditions` of its own it is the last of its zone."""

    zone: int
    rows: np.ndarray
    """A mask of the zone's rows on which it holds."""
    conditions: tuple[Condition, ...] = ()
    tests: tuple[Formula, ...] = ()
    polarities: np.ndarray | int = 0
    """`[trends]`, of its own conditions."""


class Leeway(NamedTuple):
    """`[trends]`: the scores between which the other zones hold those of one zone's lines."""

    least: np.ndarray
    most: np.ndarray


def code_length(counts: np.ndarray) -> np.ndarray:
    """The nats that name each row's class, given the frequencies. The classes are the last axis.

    A group of one class pays for one exception all the same. Otherwise it would pay to cut a rule
    around the last one, and new rows would not keep its precision.
    """
    totals, commonest = counts.sum(axis=-1), counts.max(axis=-1)
    added = np.maximum(np.minimum(commonest, 1) - (totals - commonest), 0)
    return xlogy(totals + added, totals + added) - xlogy(counts, counts).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Zones:
    """The list as it was given, and the rows on which it answers."""

    theory: Theory
    examples: Examples
    limits: ListLimits
    class_weights: np.ndarray
    witnesses: np.ndarray
    """`[classes]`: the independent rows for each unit of evidence."""
    price: float
    """Of a literal, in nats."""
    deciding: np.ndarray

    @cached_property
    def rows(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.deciding == zone) for zone in range(len(self.theory.rules))]

    @cached_property
    def sizes(self) -> list[int]:
        return sizes_of([rule.body for rule in self.theory.rules])

    @cached_property
    def counts(self) -> np.ndarray:
        """`[zones, classes]`, in evidence."""
        return np.concatenate([self.counted([line]) for line in self.lines])

    @cached_property
    def lines(self) -> list[Line]:
        return [Line(zone, np.ones(len(rows), bool)) for zone, rows in enumerate(self.rows)]

    @cached_property
    def heads(self) -> np.ndarray:
        return heads_of(self.theory, self.theory.outputs.names[0])[:-1]

    @cached_property
    def leaders(self) -> np.ndarray:
        """Each zone's likeliest class. A rule that goes against the frequencies has another."""
        weighted = self.counts * self.class_weights
        return np.where(_leads(weighted, self.heads), self.heads, weighted.argmax(axis=1))

    def groups(self, lines: Sequence[Line]) -> np.ndarray:
        """For each row of a zone, the place among its `lines` of the first that holds."""
        return np.stack([line.rows for line in lines]).argmax(axis=0)

    def counted(self, lines: Sequence[Line]) -> np.ndarray:
        """`[lines, classes]`, for those of one zone."""
        rows, classes = self.rows[lines[0].zone], len(self.class_weights)
        cells = self.groups(lines) * classes + self.examples.labels[rows]
        counts = np.bincount(cells, self.examples.evidence[rows], len(lines) * classes)
        return counts.reshape(-1, classes).astype(float)

    def rule_price(self, zone: int) -> float:
        """What a ranking rule costs before its conditions: its zone's body, and its frequencies."""
        frequencies = max(int(np.count_nonzero(self.counts[zone])) - 2, 0)
        return _REPEATED * self.price * self.sizes[zone] + _FREQUENCY * frequencies

    def cost(self, lines: Sequence[Line]) -> float:
        """The description length of one zone, in nats."""
        literals = sum(condition.cost for line in lines for condition in line.conditions)
        rules = (len(lines) - 1) * self.rule_price(lines[0].zone)
        labels = code_length(self.counted(lines) * self.witnesses).sum()
        return float(labels + rules + self.price * literals)

    def allows(self, zone: int, counts: np.ndarray, own: np.ndarray, leeway: Leeway) -> np.ndarray:
        """`[options]`: whether the zone's lines may have these `[options, lines, classes]` counts.

        `own` is `[options, lines, trends]`, the polarities of their own conditions.
        """
        weighted = counts * self.class_weights
        is_fine = _leads(weighted, np.full(counts.shape[:2], self.leaders[zone]))
        if zone not in self.limits.settled:
            # Another class takes a group only by a lead that chance is unlikely to have given it.
            leaders, rows = weighted.argmax(axis=-1), counts * self.witnesses
            doubt = np.sqrt(rows + 1) * self.class_weights / self.witnesses
            is_rival = np.arange(counts.shape[-1]) != leaders[..., None]
            is_fine |= _leads(weighted + doubt * is_rival, leaders)
        is_fine &= counts.sum(axis=-1) > _ROUNDING * counts.sum(axis=(1, 2))[:, None]
        if zone in self.limits.bounds:
            (least, most), probs = self.limits.bounds[zone], self.probs(counts)
            is_fine &= ((least <= probs) & (probs <= most)).all(axis=-1)
        allowed = np.asarray(is_fine.all(axis=1))
        if not self.limits.trends:
            return allowed

        scores = self._scores(counts)
        inside = may_fall(scores, own.swapaxes(1, 2)).any(axis=(1, 2))
        is_within = (leeway.least[:, None] <= scores) & (scores <= leeway.most[:, None])
        return allowed & ~inside & is_within.all(axis=(1, 2))

    def leeway(self, book: Sequence[Sequence[Line]], zone: int) -> Leeway:
        """No move to or from another zone may fall further than in the list as it was given."""
        if not self.limits.trends:
            return Leeway(np.zeros(0), np.zeros(0))
        moves, scores = np.array(self.limits.moves), [self._scores(self.counted(x)) for x in book]
        lowest, highest = (
            np.stack([f(x, axis=1) for x in scores], axis=1) for f in (np.min, np.max)
        )
        given = falls(self._scores(self.counts), moves) * (1 + _ROUNDING)
        least = np.where(moves[:, :, zone], highest - given[:, :, zone], -np.inf).max(axis=1)
        most = np.where(moves[:, zone], lowest + given[:, zone], np.inf).min(axis=1)
        return Leeway(least, most)

    def probs(self, counts: np.ndarray) -> np.ndarray:
        return smoothed(counts, self.class_weights)

    def _scores(self, counts: np.ndarray) -> np.ndarray:
        """From `[.., rules, classes]` to `[.., trends, rules]`."""
        toward = np.array([trend.toward for trend in self.limits.trends], float)
        return toward.reshape(-1, counts.shape[-1]) @ self.probs(counts).swapaxes(-1, -2)

    def holding(self, formula: Formula, zone: int) -> np.ndarray:
        return holding(formula, self.examples.cells, len(self.examples))[self.rows[zone]]

    def written_out(self, book: Sequence[Sequence[Line]]) -> Theory:
        """The theory of each zone's lines."""
        [output], rules = self.theory.outputs, list[Rule]()
        for zone, (rule, lines) in enumerate(zip(self.theory.rules, book, strict=True)):
            weighted = self.counted(lines) * self.class_weights
            is_kept = _leads(weighted, np.full(len(lines), self.leaders[zone]))
            for line, keeps, leader in zip(lines, is_kept, weighted.argmax(axis=1), strict=True):
                body = rule.body
                if line.tests:
                    body = region([body, *line.tests], self.theory.vocabulary)
                value = rule.value if keeps else output.values[leader]
                rules.append(replace(rule, value=value, body=body))
        return replace(self.theory, rules=tuple(rules))


def _leads(weighted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    own = np.take_along_axis(weighted, classes[..., None], axis=-1)[..., 0]
    return own >= weighted.max(axis=-1) * (1 - _ROUNDING)
