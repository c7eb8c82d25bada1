"""The rule learner as a scikit-learn classifier."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from nesy.base.names import fresh_name
from nesy.base.options import options_as
from nesy.base.table_options import as_names, checked_reading
from nesy.data.cells import Categories
from nesy.data.crisp import totals_of
from nesy.data.raw_table import has_long_integers
from nesy.data.table import Table
from nesy.errors import InputError
from nesy.fitting.features import features_of, refuse_continuous
from nesy.fitting.options import ColumnRoles, RuleOptions, check_counts
from nesy.fitting.plain import fit_all
from nesy.fitting.reading import LabelledTable, cell_options, declare_columns
from nesy.fitting.scorecard import learner_for
from nesy.language.display import Shown
from nesy.language.reading import source_for
from nesy.logic.scoring import scoring_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, World
from nesy.model.dataset import Dataset, blank_remedy
from nesy.model.model import Model
from nesy.model.predictions import Predictions
from nesy.model.scores import Scores, as_classes
from nesy.model.scoring import linked_values
from nesy.model.tabular import can_abstain
from nesy.training.examples import Examples, checked_weights


class _ShownText(str, Shown):
    """Text that a notebook shows as it prints."""

    __repr__ = str.__str__


class RuleClassifier(ClassifierMixin, BaseEstimator):
    """A short, ordered rulebook, or a scorecard, that is the model. `rules_` prints it.

    `X` may be a DataFrame with numbers, text, categories and missing values. Columns whose names
    are text are matched by name, so at prediction they may come in any order and with others.

    Args:
        reasoner: "linear" for a scorecard, which adds up points. By default, a decision list.
        max_rules, max_literals: budgets, which leave `otherwise` out. A scorecard's terms count as
            rules, and by default it has at most 20 literals for each class.
        points: rounds a scorecard to whole points of at most this size.
        cutoff: the probability from which the positive class is given, "recall=0.8" or "cost=5".
        positive: the class that points and a cut-off are about. By default, the rarer.
        class_weight: None, "balanced", or weights by class. They move rules and probabilities.
        rules: text, or the path of a `.rules` file, of rules that come first and stay as they are.
        learn: whether to learn more rules after those. If not, the model may abstain.
        require: text, or the path of a `.props` file, of properties that the rules must have.
            `fit` raises unless each is proved, and keeps the proofs in `verdicts_`.
        strict: whether every column may be blank, and not just those that are in training. The
            properties must then hold of such rows too.
        ignore: columns to leave out.
        categorical: columns of numbers that are categories.
        missing: spellings of a missing cell besides "", "?" and "NA".
        decimal, date_order: "." or ",", and "dmy" or "mdy", where cells of text leave doubt.
        random_state: the same seed gives the same rules.
    """

    _ranks = True

    def __init__(
        self,
        *,
        reasoner: str | None = None,
        max_rules: int | None = None,
        max_literals: int | None = None,
        points: int | None = None,
        cutoff: float | str | None = None,
        positive: Any = None,
        class_weight: str | Mapping[Any, float] | None = None,
        rules: str | os.PathLike[str] | None = None,
        learn: bool = True,
        require: str | os.PathLike[str] | None = None,
        strict: bool = False,
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        missing: Sequence[str] = (),
        decimal: str | None = None,
        date_order: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.reasoner = reasoner
        self.max_rules = max_rules
        self.max_literals = max_literals
        self.points = points
        self.cutoff = cutoff
        self.positive = positive
        self.class_weight = class_weight
        self.rules = rules
        self.learn = learn
        self.require = require
        self.strict = strict
        self.ignore = ignore
        self.categorical = categorical
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @options_as("keywords")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if y is None:
            raise InputError("RuleClassifier requires y to be passed, but the target y is None.")
        self.__dict__.pop("rules_", None)  # If this fails, old rules must not read new columns.
        if self.reasoner not in (None, "cmr", "linear"):
            raise InputError(
                "RuleClassifier takes reasoner='linear' for a scorecard, or None for a rulebook, "
                f"not {self.reasoner!r}. The other reasoners are for nesy.fit_table(concepts=..)."
            )
        seed = self.random_state
        if isinstance(seed, int | np.integer):
            check_counts(0, random_state=seed)
        options = RuleOptions(
            written=None if self.rules is None else source_for(self.rules, "rules"),
            required=None if self.require is None else source_for(self.require, "require"),
            learn=bool(self.learn),
            strict=bool(self.strict),
            max_rules=self.max_rules,
            max_literals=self.max_literals,
            class_weight=self.class_weight,
            seed=seed if isinstance(seed, int) else check_random_state(seed).randint(2**31),
            is_additive=self.reasoner == "linear",
            points=self.points,
            cutoff=self.cutoff,
            positive=self.positive,
            ranks=self._ranks,
        )
        reading = self._reading()
        table = self._table(X, cell_options(reading, options.written), reset=True)
        if options.written is not None:
            declare_columns(table, options.written)
        name = y.name if isinstance(getattr(y, "name", None), str) and y.name else "class"
        classes, labels = _classes(y, name, len(table))
        weights = np.asarray(1 if sample_weight is None else sample_weight, float)
        weights = np.full(len(table), weights) if weights.ndim == 0 else weights
        weights = checked_weights(weights, len(table))
        roles = ColumnRoles(
            target=name, ignore=as_names(self.ignore), categorical=as_names(self.categorical)
        )
        cells = features_of(table, labels, ignore=roles.ignore, categorical=roles.categorical)
        values = (False, True) if classes.dtype == bool else tuple(classes.tolist())
        target = Concept(fresh_name(name, cells), values)
        examples = Examples(cells, labels, weights)
        data = LabelledTable.of(table, roles, reading, target, examples, strict=options.strict)
        model, self.verdicts_ = fit_all(learner_for(data, options))
        self.classes_ = classes
        self._keep(model)
        return self

    def _reading(self) -> dict[str, Any]:
        return checked_reading(
            missing=self.missing, decimal=self.decimal, date_order=self.date_order
        )

    def _keep(self, model: Model) -> None:
        self._model, self.rules_ = model, _ShownText(model)

    def __nesy_model__(self) -> Model:
        check_is_fitted(self, "rules_")
        return replace(self._model, tabulate=self._new_table)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class. Where written rules abstain, it is None.

        A blank in a column that the rules read, and that had none in training, is an error.
        """
        positions = self._positions(X)
        if can_abstain(self.theory()):
            return np.array([*self.classes_, None], object)[positions]
        return self.classes_[positions]

    def predict_proba(self, X: Any) -> np.ndarray:
        """In the order of `classes_`. If the rules can abstain, that has one more column.

        A rulebook's are the deciding rule's smoothed training frequencies. A scorecard's come from
        its points, whichever rule decides.
        """
        [probs] = self._run(X).probabilities().values()
        return probs if can_abstain(self.theory()) else probs[:, :-1]

    @available_if(lambda self: self.reasoner == "linear")
    def decision_function(self, X: Any) -> np.ndarray:
        """A scorecard's logits: for two classes the log-odds of the second, and else one for each.

        As the probabilities do, they ignore a cut-off and any rules before the scores.
        """
        found, [target] = self._run(X), self.theory().outputs
        scoring = scoring_of(self.theory(), target.name)
        assert scoring is not None
        totals = totals_of(list(scoring.scores.values()), found.cells, len(found))
        values = linked_values(scoring, totals)
        logits = np.full((len(found), len(target.values)), -np.inf)
        with np.errstate(divide="ignore"):
            values = values if scoring.kind == "logit" else np.log(values)
        logits[:, [target.position(value) for value in scoring.scores]] = values
        return logits[:, 1] - logits[:, 0] if len(target.values) == 2 else logits

    def apply(self, X: Any) -> np.ndarray:
        """The place of the rule that decides each row, from 0, or -1 where none does.

        In a scorecard each class's score is one rule.
        """
        [deciding] = self._run(X).deciding.values()
        return deciding

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Abstaining counts as wrong, and labels spelt otherwise get a warning."""
        [target], (codes, values) = self.theory().outputs, pd.factorize(column_or_1d(np.asarray(y)))
        check_consistent_length(X, codes, sample_weight)
        labels = as_classes(Categories(tuple(values.tolist()), codes), target)
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return Scores.of(labels, self._positions(X), weights).accuracy

    def theory(self) -> Theory:
        check_is_fitted(self, "rules_")
        return self._model.theory()

    def decide(self, row: World) -> World:
        return self.theory().decide(row)

    def _positions(self, X: Any) -> np.ndarray:
        [positions] = self._run(X).answers.values()
        return positions

    @options_as("keywords")
    def _run(self, X: Any) -> Predictions:
        check_is_fitted(self, "rules_")
        found = self._model.run(Dataset(table=(table := self._new_table(X))))
        if reasons := found.blanks.reasons(table):
            raise InputError(f"Input X contains NaN. {reasons[0]}: {blank_remedy()}.")
        return found

    def _new_table(self, X: Any) -> Table:
        """The model itself remembers the spellings of a missing cell."""
        marks = {"decimal": self.decimal, "date_order": self.date_order}
        return self._table(X, marks, reset=False)

    def _table(self, X: Any, reading: Mapping[str, Any], *, reset: bool) -> Table:
        if isinstance(X, pd.DataFrame):
            named = any(isinstance(column, str) for column in X.columns)
            if reset and not len(X):
                raise InputError("X has no rows.")
            if reset or not (named and hasattr(self, "feature_names_in_")):
                Table(X)  # Names a column that is there twice, before scikit-learn trips on it.
                validate_data(self, X, reset=reset, skip_check_array=True)
            if named and hasattr(self, "feature_names_in_"):
                return Table(X, "X", **reading)
        else:
            if isinstance(X, np.ma.MaskedArray):
                X = np.where(np.ma.getmaskarray(X), np.nan, X.data.astype(object))
            options = {"dtype": object if isinstance(X, list) else None, "ensure_all_finite": False}
            cells = validate_data(self, X, reset=reset, **options)
            X = pd.DataFrame(cells, copy=False)
            if cells.dtype == object and not has_long_integers(cells.flat):
                X = X.infer_objects()
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        return Table(X.set_axis(names, axis=1), "X", **reading)


def _classes(y: Any, name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes in order, and each row's place among them."""
    gaps = pd.isna(np.asarray(y, object))  # Among text, NumPy would turn NaN into "nan".
    y = column_or_1d(np.asarray(y), warn=True)
    check_consistent_length(np.empty(rows), y)
    if gaps.any():
        raise InputError(f"Input y contains NaN, in row {gaps.argmax() + 1}. Drop such rows.")
    if y.dtype == object and len(set(map(type, y))) == 1 and not isinstance(y[0], str):
        y = np.array(y.tolist())
    # In scikit-learn, text and whole numbers are classes however many there are.
    is_fractional = type_of_target(y, input_name="y", raise_unknown=True) == "continuous"
    classes, labels = np.unique(y, return_inverse=True)
    if is_fractional:
        refuse_continuous(name, Categories(tuple(classes.tolist()), labels), "give them as text")
    return classes, labels
