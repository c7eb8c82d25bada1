"""A model's figures, as `Scores.to_json` gives them, in tables and sentences for a terminal."""

from collections.abc import Mapping
from typing import Any

from nesy.base.options import spelt
from nesy.language.printing import amount_text, value_text
from nesy.logic.vocabulary import Value

Figures = Mapping[str, Any]
_MOST_CLASSES = 20
_TITLES = {"balanced_accuracy": "balanced accuracy", "auc": "AUC", "brier": "Brier score"}
_MAIN = ("accuracy", "balanced_accuracy", "auc", "recall", "precision", "brier")


def figure_text(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name == "brier":  # With rare positives, every Brier score is small.
        return f"{value:.4f}" if value < 0.1 else f"{value:.3f}"
    return f"{value:.3f}" if name == "auc" else f"{value:.1%}"


def class_text(value: Value) -> str:
    """In a sentence, a bare 1 would read as a count."""
    return value_text(value) if isinstance(value, str) else f"class {value_text(value)}"


def comparison_text(compared: Mapping[str, Figures]) -> str:
    """A row for each model. The first says which figures there are."""
    names = _available(next(iter(compared.values())))
    rows = [[title, *(figure_text(x, own[x]) for x in names)] for title, own in compared.items()]
    return _aligned([["", *(_TITLES.get(name, name) for name in names)], *rows])


def figures_sentence(figures: Figures) -> str:
    def texts(*names: str) -> str:
        known = (name for name in names if figures[name] is not None)
        return ", ".join(f"{_TITLES.get(x, x)} {figure_text(x, figures[x])}" for x in known)

    sentence = f"{texts('accuracy', 'balanced_accuracy', 'auc', 'brier')}."
    if figures["positive"] is None or not (found := texts("recall", "precision")):
        return sentence
    own = figures["by_class"][figures["classes"].index(figures["positive"])]
    if own["predicted"] is not None:
        found += f", mean probability {own['predicted']:.1%} against {own['observed']:.1%} observed"
    return f"{sentence} Of {class_text(figures['positive'])}: {found}."


def detail_texts(figures: Figures) -> list[str]:
    """The confusion matrix, each class if there are more than two, and the calibration."""
    if len(figures["classes"]) > _MOST_CLASSES:
        where = spelt("to_json()", "--json")
        texts = [f"The confusion matrix is too wide to print; {where} has it."]
    else:
        texts = [_confusion_text(figures)]
        if len(figures["classes"]) > 2:
            texts.append(_classes_text(figures))
    return [*texts, _calibration_text(figures)] if figures["calibration"] else texts


def _available(figures: Figures) -> list[str]:
    """The mean recall of several classes is the balanced accuracy, and is not given twice."""
    absent = {"auc", "brier"} if figures["brier"] is None else set()
    if figures["positive"] is None:
        absent.add("recall")
    return [name for name in _MAIN if name not in absent]


def _confusion_text(figures: Figures) -> str:
    names, confusion = [*map(value_text, figures["classes"])], figures["confusion"]
    answers = [*names, "(none)"] if any(row[-1] for row in confusion) else names
    rows = [
        [name, *map(amount_text, row[: len(answers)])]
        for name, row in zip(names, confusion, strict=True)
    ]
    return "Confusion matrix:\n" + _aligned([["true \\ predicted", *answers], *rows])


def _classes_text(figures: Figures) -> str:
    names = ["recall", "precision"]
    if figures["brier"] is not None:
        names += ["auc", "predicted", "observed"]
    rows = [
        [value_text(own["class"]), *(figure_text(name, own[name]) for name in names)]
        for own in figures["by_class"]
    ]
    header = ["", *(_TITLES.get(name, name) for name in names)]
    return "Each class against the rest:\n" + _aligned([header, *rows])


def _calibration_text(figures: Figures) -> str:
    positive = figures["positive"]
    event = "the likeliest class" if positive is None else class_text(positive)
    rows = [
        [
            " to ".join(dict.fromkeys(f"{band[end]:.1%}" for end in ("low", "high"))),
            f"{band['rows']:,}",
            *(f"{band[name]:.1%}" for name in ("predicted", "observed")),
        ]
        for band in figures["calibration"]
    ]
    header = [f"probability of {event}", "rows", "predicted", "observed"]
    return "Calibration:\n" + _aligned([header, *rows])


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])[1:]
        for row in rows
    )
