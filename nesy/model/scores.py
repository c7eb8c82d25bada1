"""How well predictions match labels, and what a fit to a table says of its model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from nesy.base.options import option
from nesy.data.cells import Categories
from nesy.errors import InputError, counted, listed, suggestion, warn
from nesy.language.display import Shown
from nesy.language.printing import value_text
from nesy.logic.cells import cell_text, read_cell
from nesy.logic.vocabulary import MISSING, Concept, Value, folded
from nesy.model.figures_text import class_text, comparison_text, detail_texts
from nesy.model.forecasts import ClassForecasts, Forecast, RiskBand
from nesy.records.fitted import Cutoff

if TYPE_CHECKING:
    from nesy.data.table import Table

_BANDS = 5


@dataclass(frozen=True, eq=False)
class Scores:
    """`confusion[i, j]` is the weight of the rows of class i that were given class j.

    Its last column is abstaining. Classes that the model does not know come after the others.
    `recall`, `precision`, `auc`, `brier` and `calibration` are of the class at the position
    `positive` against the rest. If that is None, the first three are means over the classes
    present. The last three need probabilities, and leave out the rows that got no answer.
    """

    classes: tuple[Value, ...]
    confusion: np.ndarray
    rows: int
    positive: int | None = None
    _forecasts: ClassForecasts | None = field(default=None, repr=False)

    @staticmethod
    def of(
        labels: Categories,
        predicted: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        probs: np.ndarray | None = None,
        positive: int | None = None,
    ) -> "Scores":
        """`probs` is `[rows, values + 1]`, with abstaining last, as a model gives them."""
        known, size = labels.codes != MISSING, len(labels.values)
        weights = np.ones(len(known)) if weights is None else np.asarray(weights, float)
        confusion = np.zeros((size, size + 1))
        np.add.at(confusion, (labels.codes[known], predicted[known]), weights[known])
        forecasts = None
        if probs is not None:
            probs = np.asarray(probs, float)
            answers = probs[:, :-1].sum(axis=1, keepdims=True)
            if (kept := known & (predicted >= 0) & (weights > 0) & (answers[:, 0] > 0)).any():
                # Dividing by a sum that is 1 but for its last bit would part rows that are tied.
                given = probs[kept, :-1] / np.where(abs(answers - 1) > 1e-12, answers, 1)[kept]
                given = np.pad(given, [(0, 0), (0, size - given.shape[1])])
                forecasts = ClassForecasts(given, labels.codes[kept], weights[kept])
        return Scores(labels.values, confusion, int(known.sum()), positive, forecasts)

    def of_always(self, position: int) -> "Scores":
        """The scores of giving one class to all of the same rows, and their rates as the risk."""
        confusion, totals = np.zeros_like(self.confusion), self.confusion.sum(axis=1)
        confusion[:, position] = totals
        forecasts = None
        if self._forecasts is not None:
            rates = np.bincount(self._forecasts.labels, self._forecasts.weights, len(totals))
            probs = np.broadcast_to(rates / rates.sum(), self._forecasts.probs.shape)
            forecasts = replace(self._forecasts, probs=probs)
        return Scores(self.classes, confusion, self.rows, self.positive, forecasts)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean, over the classes present, of the share of each that was found."""
        totals = self.confusion.sum(axis=1)
        return float((self.confusion.diagonal()[totals > 0] / totals[totals > 0]).mean())

    @property
    def recall(self) -> float | None:
        """The share of the positives that it finds, or None if there are none."""
        return self.balanced_accuracy if self.positive is None else self._recall(self.positive)

    @property
    def precision(self) -> float | None:
        """The share of true positives among the rows that it calls so, or None if there are none.

        In a mean, a class that is never predicted counts as 0.
        """
        if self.positive is not None:
            return self._precision(self.positive)
        present = np.flatnonzero(self.confusion.sum(axis=1)).tolist()
        return float(np.mean([self._precision(k) or 0 for k in present]))

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve. It is None unless the rows have two classes or more."""
        judged = self._forecasts if self.positive is None else forecast_in(self)
        return None if judged is None else judged.auc

    @property
    def brier(self) -> float | None:
        """The mean squared error of the probabilities, which with no positive sums the classes."""
        judged = self._forecasts if self.positive is None else forecast_in(self)
        return None if judged is None else judged.brier

    @property
    def calibration(self) -> list[RiskBand]:
        """Predicted against observed rates. With no positive class, those of the likeliest."""
        forecast = forecast_in(self)
        return [] if forecast is None else forecast.calibration(_BANDS)

    def _recall(self, position: int) -> float | None:
        total = self.confusion[position].sum()
        return float(self.confusion[position, position] / total) if total else None

    def _precision(self, position: int) -> float | None:
        total = self.confusion[:, position].sum()
        return float(self.confusion[position, position] / total) if total else None

    def to_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "positive": None if self.positive is None else self.classes[self.positive],
            "auc": self.auc,
            "recall": self.recall,
            "precision": self.precision,
            "brier": self.brier,
            "calibration": [asdict(band) for band in self.calibration],
            "by_class": by_class(self),
            "rows": self.rows,
            "classes": self.classes,
            "confusion": self.confusion.tolist(),
        }


def forecast_in(scores: Scores, position: int | None = None) -> Forecast | None:
    """Of the class at a position. By default, of the positive class, or else the likeliest."""
    if scores._forecasts is None:
        return None
    position = scores.positive if position is None else position
    if position is None:
        return scores._forecasts.of_likeliest()
    return scores._forecasts.each[position]


def by_class(scores: Scores) -> list[dict[str, Any]]:
    """Each class against the rest. `predicted` is its mean probability, and `observed` its rate."""
    found = []
    for k, value in enumerate(scores.classes):
        forecast = forecast_in(scores, k)
        figures = {"class": value, "recall": scores._recall(k), "precision": scores._precision(k)}
        names = "auc", "predicted", "observed"
        found.append(figures | {name: forecast and getattr(forecast, name) for name in names})
    return found


def rarer(totals: np.ndarray) -> int:
    """The position of the rarer of two classes. In a tie it is the second, as in scikit-learn."""
    return int(totals[1] <= totals[0])


def class_named(label: object, target: Concept) -> int:
    """The position of the class that the user gave as `positive`, perhaps as text."""
    if label in target.values:
        return target.values.index(label)
    for spell in (cell_text, lambda value: folded(cell_text(value))):
        if len(found := [k for k, x in enumerate(target.values) if spell(x) == spell(label)]) == 1:
            return found[0]
    raise InputError(
        f"{option('positive')} names {label!r}, which is no class of {target.name!r}. "
        f"{suggestion(label, target.values)}"
    )


def seldom_found(scores: Scores) -> list[int]:
    """The classes of which it misses most rows, while its accuracy suggests better."""
    recalls = map(scores._recall, range(len(scores.classes)))
    return [k for k, x in enumerate(recalls) if x is not None and x < min(0.5, scores.accuracy)]


def shortfall_text(scores: Scores) -> str:
    """A sentence on the classes that are `seldom_found`, or nothing."""
    shares = sorted((scores._recall(k) or 0, k) for k in seldom_found(scores))
    if not shares:
        return ""
    found = listed(
        (
            f"{f'only {share:.1%}' if share else 'none'} of the rows that are "
            f"{class_text(scores.classes[k])}"
            for share, k in shares
        ),
        most=4,
    )
    return f"It finds {found}."


class Judgement(Protocol):
    """A `Verdict`, which is defined above this layer."""

    @property
    def proved(self) -> bool: ...

    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSummary(Shown):
    """What `nesy fit` prints after the rules. A model file does not keep it.

    `held_out` has the scores on the rows that `measured_on` describes, and `baseline` those of
    always giving the `majority` class. Both are None if there were too few rows to hold any out.
    `remarks` say which class is positive, and what to do if the model finds few of a class.
    `cutoff` has the `positive` class, the `probability` that gives it, and what was `asked`.
    `figures` has a concept model's `concept_accuracy`, `ceiling` and `interventions`, and `notes`
    say the same in words. `verdicts` are the proofs of the required properties.
    """

    rules: int
    literals: int
    held_out: Scores | None
    baseline: Scores | None
    majority: Value
    measured_on: str
    figures: Mapping[str, Any]
    notes: Sequence[str]
    verdicts: Sequence[Judgement]
    remarks: Sequence[str] = ()
    cutoff: Cutoff | None = None

    def to_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"literals": self.literals, "held_out": None}
        if self.held_out and self.baseline:
            found |= {"held_out": self.held_out.to_json(), "baseline": self.baseline.to_json()}
        found |= {"remarks": list(self.remarks), "verdicts": [x.to_json() for x in self.verdicts]}
        return {**found, "cutoff": self.cutoff and self.cutoff._asdict(), **self.figures}

    def __str__(self) -> str:
        parts = [*self._scores_texts(), *self.notes, "\n".join(map(str, self.verdicts))]
        return "\n\n".join(filter(None, parts))

    def _scores_texts(self) -> list[str]:
        if not (scores := self.held_out) or not self.baseline:
            return ["\n".join(["There are too few rows to hold any out.", *self.remarks])]
        compared = {
            "model" if self.figures else "rules": scores.to_json(),  # Only an encoder has figures.
            f"majority baseline ({value_text(self.majority)})": self.baseline.to_json(),
        }
        title = f"On {counted(scores.rows, 'held-out row')} ({self.measured_on}):"
        heading = "\n".join([title, comparison_text(compared), *self.remarks])
        return [heading, *detail_texts(next(iter(compared.values())))]


def as_classes(labels: Categories, target: Concept) -> Categories:
    """Labels as the model's classes. One spelt a little differently is matched, with a warning."""

    def loosely(value: Value) -> str:
        return re.sub(r"\s+|\.0*$", "", str(value).casefold())

    exact = {str(value): value for value in target.values}
    near = [loosely(value) for value in target.values]
    values, positions, respelt = list(target.values), [], []
    for label in labels.values:
        value = exact.get(str(label), label)
        if value not in target.values and near.count(loosely(label)) == 1:
            value = target.values[near.index(loosely(label))]
            respelt.append(f"{label!r} as {value!r}")
        if value not in values:
            values.append(value)
        positions.append(values.index(value))
    if respelt:
        warn(f"Labels are spelt otherwise than in training. Read {listed(respelt, most=5)}.")
    if unknown := values[len(target.values) :]:
        warn(
            f"The model never gives the label {listed(map(repr, unknown), most=5)}, so those rows "
            f"count as wrong. Its labels are {listed(map(repr, target.values))}."
        )
    return Categories(tuple(values), np.array([*positions, MISSING])[labels.codes])


def classes_in(table: "Table", output: Concept) -> Categories:
    cells = table.texts(output.name)
    if output.is_boolean:  # A truth may be spelt 1 or true.
        values: list[Any] = [read_cell(output, text) for text in cells.values]
        cells = Categories(tuple(values), cells.codes)
    return as_classes(cells, output)
