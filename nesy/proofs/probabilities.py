"""Claims about a plain table's probabilities, restated as formulas over its columns and outputs.

A probability rises with one score, is a softmax of several, or is a constant for each rule. It is 0
where the model abstains, as in `predict_proba`.
"""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import groupby

import numpy as np

from nesy.data.cells import Cells
from nesy.errors import InputError
from nesy.logic.floats import Floats
from nesy.logic.formula import (
    FALSE,
    MILLION,
    AnyScore,
    ClassShare,
    Comparison,
    Connective,
    FloatScore,
    Formula,
    Literal,
    Score,
    all_of,
    any_of,
    fold,
    negation,
    score_of,
    with_args,
)
from nesy.logic.properties import Probability, probabilities_in
from nesy.logic.renaming import renamed
from nesy.logic.scoring import Scoring
from nesy.logic.vocabulary import Value, exact
from nesy.model import frequencies
from nesy.model.dataset import Dataset
from nesy.model.predictions import Predictions
from nesy.model.scoring import linked_values, scoring_for, softmax
from nesy.proofs.setting import Setting

_LARGEST_FLOAT, _LARGEST_SCORE = 1e31, 4 * 10**9 * MILLION
"""Beyond any total."""
_LAST_BITS = 1e-12


def has_probabilities(setting: Setting, output: str) -> bool:
    """Whether the columns alone give them, so that a claim can be about them."""
    if setting.model.networks is not None:
        return False
    is_counted = setting.fitted is not None and setting.fitted.counts is not None
    return is_counted or scoring_for(setting.written, setting.fitted, output) is not None


def require_probabilities(setting: Setting, formulas: Iterable[Formula]) -> None:
    for name in probabilities_in(formulas):
        if has_probabilities(setting, name.output):
            continue
        if setting.model.networks is not None or setting.model.program is not None:
            raise InputError(
                f"The probabilities of {name.output!r} depend on those of the concepts, and a "
                "proof is about crisp concepts. Bound them with nesy.probability_bounds."
            )
        if any(score_of(rule.body) for rule in setting.written.rules_for(name.output)):
            raise InputError(
                f"The scores of {name.output!r} give no probabilities. For that, two classes or "
                "more need a score, and no class may have two."
            )
        raise InputError(
            f"These rules give {name.output!r} no probabilities, since they have neither scores "
            "nor training counts. Verify the fitted model's file, or count with nesy fit --rules "
            "FILE --no-learn."
        )


def measured(
    setting: Setting, names: Iterable[Probability], cells: Mapping[str, Cells], rows: int
) -> dict[str, np.ndarray]:
    """`[rows]` for each, as `predict_proba` gives them."""
    found = Predictions(setting.model.theory(), setting.fitted, Dataset(), (cells, rows))
    outputs = setting.theory.outputs
    return {x: found.estimated(x.output)[:, outputs[x.output].position(x.value)] for x in names}


class Restatement:
    """Takes the tests of probabilities out of formulas. `second` is as for an `Obligation`."""

    def __init__(self, setting: Setting, second: Mapping[str, str]) -> None:
        self._theory, self._fitted, self._second = setting.written, setting.fitted, second
        self._first = {new: old for old, new in second.items()}
        self._measures: dict[tuple[str, Value], _Frequencies | _Rising | _Shares] = {}

    def __call__(self, formulas: Sequence[Formula]) -> list[Formula]:
        return fold(formulas, self._node)

    def _node(self, node: Formula, args: list[Formula]) -> Formula:
        if isinstance(node, Literal) and isinstance(name := node.concept, Probability):
            at_least, at_most = (self._bounded(name, node.value, side) for side in (True, False))
            equal = all_of([at_least, at_most])
            sides = {">=": at_least, "<": negation(at_least), "=": equal, "!=": negation(equal)}
            return (sides | {"<=": at_most, ">": negation(at_most)})[node.op]
        if isinstance(node, Comparison) and isinstance(low := node.left[0][1], Probability):
            high = node.right[0][1]
            assert isinstance(high, Probability)
            measure = self._measure(low)
            below = measure.below(self._in_row(low), self._in_row(high))
            answers = Literal(low.output, "decided"), Literal(high.output, "decided")
            is_positive = negation(self._bounded(high, 0, False))
            return any_of([all_of([*answers, below]), all_of([negation(answers[0]), is_positive])])
        return with_args(node, args)

    def _in_row(self, name: Probability) -> "_InRow":
        names = self._second if name.output in self._first else {}
        return lambda formulas: renamed(formulas, names) if names else list(formulas)

    def _bounded(self, name: Probability, bound: float, above: bool) -> Formula:
        [holds] = self._in_row(name)([self._measure(name).bounded(bound, above)])
        answers = Literal(name.output, "decided")
        if bound > 0 and above:
            return all_of([answers, holds])
        return any_of([negation(answers), holds])

    def _measure(self, name: Probability) -> "_Frequencies | _Rising | _Shares":
        output = self._first.get(name.output, name.output)
        if (key := (output, name.value)) not in self._measures:
            self._measures[key] = self._measure_of(output, name.value)
        return self._measures[key]

    def _measure_of(self, output: str, value: Value) -> "_Frequencies | _Rising | _Shares":
        theory, rules = self._theory, self._theory.rules_for(output)
        if (scoring := scoring_for(theory, self._fitted, output)) is None:
            assert self._fitted is not None
            table = frequencies.probabilities(theory, self._fitted, np.arange(len(rules)))
            probs = table[:, theory.outputs[output].position(value)].tolist()
            return _Frequencies([rule.body for rule in rules], probs)
        if value not in scoring.scores:
            return _Frequencies([all_of([])], [0.0])
        return _rising(scoring, value) or _Shares(scoring, value)


_InRow = Callable[[Sequence[Formula]], list[Formula]]


class _Frequencies:
    """A constant for each rule. For each of those, `_reaching` is where it is at least that."""

    def __init__(self, bodies: Sequence[Formula], probs: Sequence[float]) -> None:
        turns, earlier = [], any_of([])
        for body in bodies:
            turns.append(all_of([negation(earlier), body]))
            earlier = any_of([earlier, body])
        self._reaching: dict[float, Formula] = {}
        so_far: Formula = FALSE
        ranked = sorted(range(len(probs)), key=probs.__getitem__, reverse=True)
        for level, places in groupby(ranked, probs.__getitem__):
            so_far = self._reaching[level] = any_of([so_far, *(turns[place] for place in places)])

    def bounded(self, bound: float, above: bool) -> Formula:
        levels = [x for x in self._reaching if (x >= bound if above else x > bound)]
        reaches = self._reaching[levels[-1]] if levels else FALSE
        return reaches if above else negation(reaches)

    def below(self, low: _InRow, high: _InRow) -> Formula:
        levels = list(self._reaching.values())
        return any_of(
            all_of([negation(x), y]) for x, y in zip(low(levels), high(levels), strict=True)
        )


class _Rising:
    """A probability that rises with one score or, unless `rises`, falls with it.

    If that is the difference of two, the probability's last bits depend on both, as in `of_both`.
    """

    def __init__(
        self,
        score: AnyScore,
        rises: bool,
        probability: Callable[[float], float],
        of_both: "_Shares | None",
    ) -> None:
        self._score, self._rises, self._probability = score, rises, probability
        self._of_both = of_both

    def bounded(self, bound: float, above: bool) -> Formula:
        """Bisection finds the total at which `predict_proba` itself crosses the bound."""
        is_exact, from_there = isinstance(self._score, Score), above == self._rises
        total_at = int if is_exact else _float_at

        def is_past(place: int) -> bool:
            probability = self._probability(total_at(place))
            return (probability >= bound if above else probability <= bound) == from_there

        end = (
            _LARGEST_SCORE if is_exact else struct.unpack("q", struct.pack("d", _LARGEST_FLOAT))[0]
        )
        low, high = -end, end
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if is_past(middle) else (middle + 1, high)
        if self._of_both and bound not in (0, 0.5, 1):
            nearest = map(self._probability, (low - 1, low))
            if any(math.isclose(x, bound, rel_tol=_LAST_BITS) for x in nearest):
                return self._of_both.bounded(bound, above)
        edge = Score(low, (), ()) if is_exact else _constant(_float_at(low))
        reaches = Connective("highest", (self._score, edge))
        return reaches if from_there else negation(reaches)

    def below(self, low: _InRow, high: _InRow) -> Formula:
        scores = *low([self._score]), *high([self._score])
        return negation(Connective("highest", scores if self._rises else scores[::-1]))


class _Shares:
    """A softmax of several scores, which is not linear."""

    def __init__(self, scoring: Scoring, value: Value) -> None:
        values = [value, *(other for other in scoring.scores if other != value)]
        links = [scoring.links.get(x) for x in values]
        zero = replace(scoring.scores[value], constant=0, weights=(), args=())
        self._softmax = ClassShare(
            exact(scoring.slope),
            tuple(exact(link.intercept) if link else Fraction(0) for link in links),
            tuple(
                scoring.scores[x] if link else zero for x, link in zip(values, links, strict=True)
            ),
            lambda totals: _predicted(scoring, value, dict(zip(values, totals, strict=True))),
        )

    def bounded(self, bound: float, above: bool) -> Formula:
        sides = self._softmax, _constant(bound)
        return Connective("highest", sides if above else sides[::-1])

    def below(self, low: _InRow, high: _InRow) -> Formula:
        return negation(Connective("highest", (*low([self._softmax]), *high([self._softmax]))))


def _rising(scoring: Scoring, value: Value) -> _Rising | None:
    """None if the probability depends on more than one total."""
    own, of_both = scoring.scores[value], None
    rivals = [x for x in scoring.scores if x != value]
    varying, rises = value, True
    if scoring.kind == "logit":
        if rivals[1:] or (
            isinstance(own, FloatScore) and (own.floats.softmax or len(scoring.links) > 1)
        ):
            return None
        varying, rises = (value, True) if value in scoring.links else (rivals[0], False)
    score, rival = scoring.scores[varying], scoring.scores[rivals[0]]
    if scoring.kind == "logit" and len(scoring.links) > 1:
        assert isinstance(score, Score)
        assert isinstance(rival, Score)
        weights = *score.weights, *(-weight for weight in rival.weights)
        score = Score(score.constant - rival.constant, weights, (*score.args, *rival.args))
        of_both = _Shares(scoring, value)
    elif isinstance(score, FloatScore):  # Its total is compared, and no softmax of it.
        score = replace(score, floats=replace(score.floats, softmax=False))
    return _Rising(score, rises, lambda x: _predicted(scoring, value, {varying: x}), of_both)


def _predicted(scoring: Scoring, value: Value, totals: Mapping[Value, float]) -> float:
    """As `predict_proba` gives it, to the last bit. A total that is left out is 0."""
    kinds = ((x, int if isinstance(own, Score) else float) for x, own in scoring.scores.items())
    values = linked_values(scoring, [np.array([totals.get(x, 0)], kind) for x, kind in kinds])
    probs = softmax(values) if scoring.kind == "logit" else values
    return float(probs[0, list(scoring.scores).index(value)])


def _constant(number: float) -> FloatScore:
    return FloatScore(float(number), (), (), Floats("float64"))


def _float_at(place: int) -> float:
    """The float64 that is this many past 0."""
    size = struct.unpack("d", struct.pack("q", abs(place)))[0]
    return -size if place < 0 else size
