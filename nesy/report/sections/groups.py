"""The model's figures for each group of a column, such as each sex or each range of ages."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.errors import InputError, InputWarning, suggestion
from nesy.language.literals import is_name
from nesy.language.syntax import RuleText
from nesy.logic.formula import walk
from nesy.logic.vocabulary import MISSING, Concept
from nesy.model.scores import Scores, forecast_in
from nesy.proofs.group_rates import grouped
from nesy.report.section import Case, Section, label

_TITLE = "Figures by group"
_RANGES, _MOST_GROUPS, _FEWEST_ROWS, _MOST_COLUMNS = 4, 12, 10, 8
_FIGURES = ("accuracy", "auc", "recall", "precision", "brier")


def groups(case: Case) -> Section | None:
    names = case.groups or list(dict.fromkeys(_independent_of(case)))[:_MOST_COLUMNS]
    if not case.rows:
        return None
    output = next(iter(case.labels), case.theory.outputs.names[0])
    columns = []
    for name in names:
        if found := _column(case, name):
            columns.append({"column": found[0].name, "groups": _groups(case, output, *found)})
        elif case.groups:
            known = case.predictions.cells if case.data.table is None else case.data.table.names
            raise InputError(f"There is no column {name!r} to group by. {suggestion(name, known)}")
    if not columns:
        return None
    position = case.positives[output]
    positive = None if position is None else case.theory.outputs[output].values[position]
    figures = {"output": output, "positive": positive, "columns": columns}
    everyone = _figures(case, output, np.ones(case.rows, bool))
    return Section("groups", _TITLE, figures | {"everyone": everyone}, figures)


def _independent_of(case: Case) -> Iterator[str]:
    """The columns that the `independent` properties vary."""
    own = RuleText(case.model.properties, "the model's properties")
    for source in filter(None, (own, case.properties)):
        for node in walk(x.args[-1] for x in source.statements() if x.kind == "property"):
            if node.kind == "call" and node.token.lower() == "independent":
                yield from map(source.name_of, filter(is_name, node.args[1:]))


def _column(case: Case, name: str) -> tuple[Concept, Cells] | None:
    """The table's own cells where it has them, or else a concept as the model read it."""
    table, vocabulary = case.data.table, case.theory.vocabulary
    is_read = name in case.predictions.cells and name not in case.theory.untyped
    if is_read and (case.data.inputs is None or table is None or not table.has(name)):
        return vocabulary[name], case.predictions.cells[name]
    if table is None or not table.has(name):
        return None
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        cells = table.inferred(name := table.find(name))
        return table.concept(name, cells), cells


def _groups(case: Case, output: str, concept: Concept, cells: Cells) -> list[dict[str, Any]]:
    """Among many groups, the small ones are pooled: one could identify a person."""
    names, codes = grouped(cells, concept, _RANGES)
    if isinstance(cells, Categories):
        names = [*map(label, cells.values), "missing"]
    elif names[0].startswith("up to "):
        ends = (name.removeprefix("up to ") for name in names[:-2])
        names[1:-1] = [f"over {low}, {name}" for low, name in zip(ends, names[1:-1], strict=True)]
    present, sizes = np.unique(codes, return_counts=True)
    if len(present) > _MOST_GROUPS:
        largest = np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]
        present = np.sort(present[largest[sizes[largest] >= _FEWEST_ROWS]])
    masks = [(names[code], codes == code) for code in present]
    if (rest := ~np.isin(codes, present)).any():
        masks.append(("all the others", rest))
    return [{"group": name} | _figures(case, output, rows) for name, rows in masks]


def _figures(case: Case, output: str, rows: np.ndarray) -> dict[str, Any]:
    """`flagged` is the share that is given the positive class, and `predicted` its mean risk."""
    said, positive = case.answers[output][rows], case.positives[output]
    probs = case.probs[output][rows] if output in case.probs else None
    found: dict[str, Any] = {"rows": len(said)}
    found |= dict.fromkeys(("flagged", "predicted", "observed", "false_alarms", *_FIGURES))
    if positive is not None:
        found["flagged"] = float((said == positive).mean())
        if probs is not None and (mass := probs[said >= 0, :-1]).any():
            found["predicted"] = float(mass[:, positive].sum() / mass.sum())
    if output not in case.labels or ((truth := case.labels[output][rows]).codes == MISSING).all():
        return found
    scores = Scores.of(truth, said, probs=probs, positive=positive)
    found |= {name: getattr(scores, name) for name in _FIGURES}
    if positive is not None:
        others = np.delete(scores.confusion, positive, axis=0)
        found["false_alarms"] = (
            float(others[:, positive].sum() / others.sum()) if others.any() else None
        )
        found["observed"] = float(scores.confusion[positive].sum() / scores.rows)
        if forecast := forecast_in(scores):  # The two are compared, so they take the same rows.
            found |= {"predicted": forecast.predicted, "observed": forecast.observed}
    return found
