"""Cut-offs: the probability from which a model of two classes gives the positive one.

One is set directly, by the costs of the two errors, or by a recall. It changes decisions, and no
probability.
"""

import math
import warnings
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation

import numpy as np

from nesy.base.options import option
from nesy.data.crisp import heads_of
from nesy.errors import InputError, InputWarning, LimitError, counted, listed, warn
from nesy.fitting.moved_scores import check_movable, with_moved_constant
from nesy.fitting.options import no_learning
from nesy.fitting.rulebook import RulebookLearner
from nesy.fitting.target_recall import PositiveRows, cutoff_for, roundest
from nesy.logic.formula import score_of, size_of
from nesy.logic.scoring import scoring_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import tidy
from nesy.model.dataset import Dataset
from nesy.model.figures_text import class_text
from nesy.model.frequencies import probabilities
from nesy.model.model import Model
from nesy.model.predictions import Predictions
from nesy.model.scores import class_named, rarer
from nesy.proofs.verify import verify
from nesy.records.fitted import Cutoff
from nesy.training.examples import Examples
from nesy.training.holdout import folds_of

_FOLDS = 4
_POSITIVES_FOR_A_LITERAL = 100
"""With so many positive rows for each literal, overfitting moves a recall by very little."""
_STANDARD_ERRORS = 3


def _parsed(given: object) -> tuple[str, float]:
    """The kind of cut-off, which is "probability", "recall" or "cost", and its number."""
    kind, _, text = "".join(str(given).lower().split()).rpartition("=")
    try:
        number = float(Decimal(text[:-1]) / 100 if text.endswith("%") else Decimal(text))
    except (InvalidOperation, ValueError):
        number = math.nan
    is_valid = {"": 0 < number < 1, "recall": 0 < number <= 1, "cost": 1e-9 <= number <= 1e9}
    if not is_valid.get(kind):
        raise InputError(
            f"{option('cutoff')} takes a probability between 0 and 1, a share of the positives to "
            "find, as in recall=0.8, or how many false alarms a missed positive costs, as in "
            f"cost=5. It does not take {given!r}."
        )
    return kind or "probability", number


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """What the user asked for. Making one refuses whatever can be refused before learning."""

    learner: RulebookLearner
    positive: int
    kind: str
    number: float

    @staticmethod
    def of(learner: RulebookLearner) -> "OperatingPoint | None":
        options, [target] = learner.options, learner.written.outputs
        named = None if options.positive is None else class_named(options.positive, target)
        if options.cutoff is None:
            return None
        kind, number = _parsed(options.cutoff)
        if len(target.values) != 2:
            raise InputError(
                f"{option('cutoff')} is for two classes, and {target.name!r} has "
                f"{len(target.values):,}. Merge the others into one, or say what each class's "
                f"errors cost with {option('class_weight')}."
            )
        if not options.learn and not _has_scores(learner.written):
            raise InputError(
                f"{option('cutoff')} moves scores and learnt rules, and with {no_learning()} these "
                "rules stay as they are written. Edit their classes, or fit the table again."
            )
        if _has_scores(learner.written):
            check_movable(scoring_of(learner.written, target.name))
            if not learner.written.links and not options.is_additive:
                raise InputError(
                    f"{option('cutoff')} needs a probability for each total, and these scores have "
                    "no logit line. Add one, such as 'logit(y = bad) = 0.5 * score - 3.', or give "
                    f"{option('reasoner', 'linear')} to take the scores as log-odds."
                )
        totals = np.bincount(learner.examples.labels, learner.examples.weights, 2)
        return OperatingPoint(learner, rarer(totals) if named is None else named, kind, number)

    def applied(self, model: Model, examples: Examples, groups: np.ndarray) -> Model:
        """The model that learnt from these rows, with a cut-off that is chosen on them alone."""
        if self.kind == "probability":
            return self._moved(model, self.number)
        if self.kind == "cost":
            return self._moved(model, self._by_cost(model, examples))
        probs = self._probs(model, examples)
        own, folds = self._positives(probs, examples), self._folds(model, examples, groups)
        cutoff = cutoff_for(self.number, own, folds)
        moved = self._moved(model, roundest(cutoff, probs))
        # A requirement may hold some rules back, and then others must make up for them.
        if self.learner.options.required is not None and not _has_scores(model.theory()):
            for lower in np.unique(probs[(probs >= 0) & (probs < cutoff)])[::-1]:
                if self._reaches(moved, examples):
                    break
                moved = self._moved(model, roundest(float(lower), probs))
        return moved

    def check(self, model: Model) -> None:
        """Say where the model of all the rows does not do what was asked."""
        theory, examples = model.theory(), self.learner.examples
        name = class_text(theory.outputs[theory.outputs.names[0]].values[self.positive])
        held = [] if _has_scores(theory) else self._to_change(model)
        if self.kind == "recall" and not self._reaches(model, examples):
            cause = "The requirements" if held else "The written and required rules"
            raise InputError(
                f"No cut-off finds {self.number:.1%} of the rows that are {name}. {cause} let it "
                f"find {self._recall(model, examples):.1%} at most. Ask for less, or loosen them."
            )
        if held:
            warn(
                f"The requirements keep {counted(len(held), 'rule')} from following the cut-off: "
                f"rule {listed(place + 1 for place in held)}. If one of them is monotone or "
                "independent, claim that of the probability, and it will hold at every cut-off."
            )

    def _recall(self, model: Model, examples: Examples) -> float:
        own = examples[examples.labels == self.positive]
        found = own.predicted(model.theory()) == self.positive
        return float(np.average(found, weights=own.weights))

    def _reaches(self, model: Model, examples: Examples) -> bool:
        return self._recall(model, examples) >= self.number - 1e-9

    # Choosing the probability

    def _probs(self, model: Model, examples: Examples) -> np.ndarray:
        """The positive's probability, or an infinity where the cut-off has no say in a row."""
        theory = model.theory()
        found = Predictions(theory, model.fitted, Dataset(), (examples.cells, len(examples)))
        [(output, deciding)], [probs] = found.deciding.items(), found.probabilities().values()
        fixed = np.where(heads_of(theory, output) == self.positive, np.inf, -np.inf)
        is_free = np.append(self._is_free(theory), False)
        return np.where(is_free[deciding], probs[:, self.positive], fixed[deciding])

    def _positives(self, probs: np.ndarray, examples: Examples) -> PositiveRows:
        own = examples.labels == self.positive
        return PositiveRows(probs[own], examples.weights[own])

    def _folds(
        self, model: Model, examples: Examples, groups: np.ndarray
    ) -> list[tuple[PositiveRows, PositiveRows]]:
        is_positive, options = examples.labels == self.positive, self.learner.options
        size = size_of([score_of(rule.body) or rule.body for rule in model.theory().rules])
        if not options.learn or is_positive.sum() >= _POSITIVES_FOR_A_LITERAL * max(size, 10):
            return []
        found, fold_of = [], folds_of(examples.labels, groups, options.seed, _FOLDS)
        for unseen in (fold_of == fold for fold in range(_FOLDS)):
            seen = examples[~unseen]
            if not is_positive[unseen].any() or len(np.unique(seen.labels)) < 2:
                continue
            try:
                with warnings.catch_warnings(action="ignore", category=InputWarning):
                    probs = self._probs(self.learner.learn(seen), examples)
            except LimitError:  # A fold only measures, and must not fail a fit that succeeded.
                continue
            new = self._positives(probs[unseen], examples[unseen])
            found.append((self._positives(probs[~unseen], seen), new))
        return found

    def _by_cost(self, model: Model, examples: Examples) -> float:
        """Bayes' rule for two costs (Elkan, IJCAI 2001), which takes the probabilities as true."""
        assert model.fitted is not None
        odds = 1 / self.number
        if (weights := model.fitted.class_weights) is not None and weights.all():
            odds *= weights[self.positive] / weights[1 - self.positive]  # They moved the odds.
        cutoff = float(odds / (1 + odds))
        if self.learner.options.learn:
            return cutoff
        # Written scores may be far from calibrated. The rows decide, if they clearly know better.
        probs = self._probs(model, examples)
        savings = examples.weights * np.where(examples.labels == self.positive, self.number, -1)
        levels, places = np.unique(probs, return_inverse=True)
        saved = np.bincount(places, savings)[::-1].cumsum()[::-1]
        best = float(levels[np.where(np.isfinite(levels), saved, -np.inf).argmax()].clip(0, 1))
        gains = savings * ((probs >= best).astype(int) - (probs >= cutoff))
        is_better = gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains)
        return roundest(best, probs) if is_better else cutoff

    # Deciding by it

    def _is_free(self, theory: Theory) -> np.ndarray:
        """`[rules]`: whether the cut-off says what each gives."""
        if _has_scores(theory):
            return np.array([score_of(rule.body) is not None for rule in theory.rules])
        written = self.learner.written.rules
        is_free = np.arange(len(theory.rules)) >= sum(not rule.is_default for rule in written)
        is_free[-1] &= not any(rule.is_default for rule in written)
        return is_free

    def _moved(self, model: Model, probability: float) -> Model:
        assert model.fitted is not None
        theory = model.theory()
        [target], asked = theory.outputs, repr(tidy(self.number))
        asked = asked if self.kind == "probability" else f"{self.kind}={asked}"
        cutoff = Cutoff(target.values[self.positive], probability, asked)
        model = replace(model, fitted=replace(model.fitted, cutoff=cutoff))
        if scoring := scoring_of(theory, target.name):
            moved = with_moved_constant(theory, scoring, cutoff.positive, probability)
            return replace(model, decider=moved)
        waiting = self._to_change(model)
        if not waiting or self.is_proved(whole := _with_other_classes(model, waiting)):
            return whole if waiting else model
        # One change may make room for another, so those that failed are tried again.
        while True:
            for place in list(before := tuple(waiting)):
                if self.is_proved(changed := _with_other_classes(model, [place])):
                    model = changed
                    waiting.remove(place)
            if len(waiting) == len(before):
                return model

    def _to_change(self, model: Model) -> list[int]:
        """The places of the learnt rules that give the wrong class for their probability."""
        theory, fitted = model.theory(), model.fitted
        assert fitted is not None
        assert fitted.cutoff is not None
        probs = probabilities(theory, fitted, np.arange(len(theory.rules)))[:, self.positive]
        is_positive = np.array([rule.value == fitted.cutoff.positive for rule in theory.rules])
        is_wrong = is_positive != (probs >= fitted.cutoff.probability)
        return np.flatnonzero(self._is_free(theory) & is_wrong).tolist()

    def is_proved(self, model: Model) -> bool:
        """Whether it has every required property."""
        required = self.learner.options.required
        return required is None or all(verdict.proved for verdict in verify(model, required))


def _has_scores(theory: Theory) -> bool:
    return any(score_of(rule.body) for rule in theory.rules)


def _with_other_classes(model: Model, places: list[int]) -> Model:
    """The rules at these places give the other of the two classes."""
    theory = model.theory()
    [target], rules = theory.outputs, list(theory.rules)
    for place in places:
        other = target.values[1 - target.position(rules[place].value)]
        rules[place] = replace(rules[place], value=other)
    assert model.fitted is not None
    fitted = replace(model.fitted, turned=(*model.fitted.turned, *places))
    return replace(model, decider=replace(theory, rules=tuple(rules)), fitted=fitted)
