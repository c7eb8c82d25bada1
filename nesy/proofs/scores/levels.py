"""Thresholds on one total, such as a cut-off and a bound on the probability.

Two of them may leave no room between them. Bounds in a box would show that only once the box is
about as narrow as the gap, which takes exponentially many boxes.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import product

import numpy as np

from nesy.proofs.scores.boxes import Box
from nesy.proofs.scores.inequalities import Inequality, Lead, Likely
from nesy.proofs.scores.sums import Sum

_Spans = dict[Hashable, tuple[float, float]]
"""For some totals, the least and the greatest value that they may have.

A pair of scores stands for the first less the second.
"""


class Levels:
    def __init__(self, whole: Box) -> None:
        self._whole = whole
        self._terms: dict[Sum, Counter[Hashable]] = {}
        self._known: dict[tuple[Inequality, bool], _Spans] = {}

    def add(self, score: Sum, terms: Iterable[tuple[Hashable, int]]) -> None:
        """An exact score, with each term's condition and points."""
        own = self._terms[score] = Counter()
        for condition, points in terms:
            own[condition] += points

    def clash(self, new: Inequality, truth: bool, chosen: Mapping[Inequality, bool]) -> bool:
        """If so, no input gives all these inequalities their truths."""
        own = self._spans(new, truth)
        return any(
            total in own and max(low, own[total][0]) > min(high, own[total][1])
            for other in (chosen.items() if own else ())
            for total, (low, high) in self._spans(*other).items()
        )

    def rule_out(
        self, share: Inequality, truth: bool, box: Box, chosen: Mapping[Inequality, bool]
    ) -> bool:
        """Whether the chosen leads keep a bound on a softmax from having this truth."""
        if not isinstance(share, Likely):
            return False
        own, *rivals = share.sums
        known = np.array([[-math.inf], [math.inf]]).repeat(len(rivals), axis=1)
        for other, (place, rival) in product(chosen.items(), enumerate(rivals)):
            if span := self._spans(*other).get((rival, own)):
                known[:, place] = known[:, place].clip(*span)
        if np.isinf(known).all():
            return False
        low, high = share.bounds(box, known)
        return high < 0 if truth else low >= 0

    def _spans(self, inequality: Inequality, truth: bool) -> _Spans:
        if (key := (inequality, truth)) not in self._known:
            self._known[key] = {}
            if isinstance(inequality, Lead):
                own, other = inequality.sums[:2]
                low, high = (-inequality.tolerance, math.inf) if truth else (-math.inf, 0)
                spans: _Spans = {(own, other): (low, high), (other, own): (-high, -low)}
                if own in self._terms and other in self._terms:
                    spans |= self._exact(own, other, truth)
                elif not inequality.tolerance:
                    spans |= self._rounded(own, other, truth)
                self._known[key] = spans
        return self._known[key]

    def _exact(self, own: Sum, other: Sum, truth: bool) -> _Spans:
        """The difference of the terms, and its opposite, in the steps that it moves by."""
        terms = self._terms[own].copy()
        terms.subtract(self._terms[other])
        if not (step := math.gcd(*terms.values())):
            return {}
        least = -(int(own.constant - other.constant) // step)
        low, high = (least, math.inf) if truth else (-math.inf, least - 1)
        rising, falling = (
            frozenset((term, sign * points) for term, points in terms.items() if points)
            for sign in (1, -1)
        )
        return {rising: (low, high), falling: (-high, -low)}

    def _rounded(self, own: Sum, other: Sum, truth: bool) -> _Spans:
        """A floating-point total against a constant."""
        if bool(own.factors) == bool(other.factors):
            return {}
        total, constant = (own, other) if own.factors else (other, own)
        edge, is_above = constant.range(self._whole)[0], truth == (total is own)
        if not truth:
            edge = math.nextafter(edge, math.inf if is_above else -math.inf)
        return {total: (edge, math.inf) if is_above else (-math.inf, edge)}
