"""`nesy fit`: from a table's file to a saved rulebook, with an honest measure of it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nesy.data.cells import MISSING, Categories
from nesy.data.numbers import looks_numeric, plain_number
from nesy.data.table import Table, warn_of_case
from nesy.data.table_files import Layout, read_frame
from nesy.errors import InputError, listed, suggestion, warn
from nesy.language.printing import value_text
from nesy.language.reading import read_theory, source_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary
from nesy.model.crisp import heads_of
from nesy.model.model import Stored
from nesy.model.scores import Scores, as_classes
from nesy.model.tabular import Fitted, decide_table, table_for
from nesy.report.scores import scores_text
from nesy.training import features
from nesy.training.holdout import held_out
from nesy.training.rulebooks import Examples, Goal, learn, literal_count

_FEWEST_TO_SPLIT = 10


@dataclass(frozen=True, kw_only=True)
class Request:
    table: Path
    target: str
    output: Path
    written: Path | None
    learns: bool
    goal: Goal
    class_weights: Sequence[str]
    weights: str | None
    groups: str | None
    validation: Path | None
    ignore: Sequence[str]
    categorical: Sequence[str]
    reading: dict[str, Any]


def run(request: Request) -> tuple[str, dict[str, Any]]:
    """Fit and save. Gives the report, as text and as JSON."""
    _check_paths(request)
    table = _read(request)
    target, examples, groups = _examples(request, table)
    vocabulary, outputs = features.vocabulary_of(examples.cells), Vocabulary([target])
    written = Theory(vocabulary, outputs)
    if request.written is not None:
        written = read_theory(source_of(request.written), vocabulary, outputs)
    if not request.learns and not written.rules:
        raise InputError("--no-learn needs rules to keep. Give a file of them with --rules.")
    given = _class_weights(request.class_weights, target)
    goal = replace(request.goal, class_weights=features.class_weights_of(given, target, examples))
    names = tuple(table.names) if request.reading["names"] else ()
    fitted = Fitted(np.zeros((0, 0)), tuple(request.reading["missing"]), names)
    validation = None
    if request.validation is not None:
        validation = table_for(written, fitted, request.validation, **request.reading)
        validation.find(target.name)

    def fit(rows: Examples) -> Theory:
        return learn(written, rows, goal) if request.learns else written

    print(f"Learning from {len(examples):,} rows of {len(vocabulary)} columns...", file=sys.stderr)
    theory = fit(examples)
    stored = Stored(theory, fitted=replace(fitted, counts=examples.counts(theory)))
    if validation is not None:
        labels, weights = as_classes(validation.texts(target.name), target), None
        predicted = heads_of(theory, target.name)[decide_table(theory, validation)[target.name]]
        measure = f"the validation table {validation.name}"
    else:
        test = held_out(examples.labels, groups, goal.seed) & (len(examples) >= _FEWEST_TO_SPLIT)
        labels, weights = Categories(target.values, examples.labels[test]), examples.weights[test]
        if test.any():
            print("Learning again without a fifth of them, to measure...", file=sys.stderr)
        predicted = examples[test].predicted(fit(examples[~test]) if test.any() else theory)
        measure = "rules learnt in the same way without them; the saved rules learnt from all rows"
    stored.write(request.output)

    count = sum(not rule.is_default for rule in theory.rules)
    summary = f"Saved {request.output}: {count} rules, {literal_count(theory.rules)} literals."
    report = {
        "model": str(request.output),
        "literals": literal_count(theory.rules),
        "held_out": None,
    }
    scores, text = Scores.of(labels, predicted, weights), "There are too few rows to hold any out."
    if scores.rows:
        majority = np.bincount(examples.labels, examples.weights).argmax()
        baseline = Scores.of(labels, np.full_like(predicted, majority), weights)
        report |= {"held_out": scores.to_json(), "baseline": baseline.to_json()}
        title = f"On {scores.rows:,} held-out rows ({measure}):"
        text = f"{title}\n{scores_text(scores, baseline, value_text(target.values[majority]))}"
    if unnamed := set(examples.labels.tolist()) - set(heads_of(theory, target.name).tolist()):
        warn(
            f"No rule gives {listed(repr(target.values[k]) for k in sorted(unnamed))}: none was "
            "worth its length. More rows, better columns or --class-weight may help."
        )
    return f"{stored.text()}\n\n{text}\n\n{summary}", stored.rules_json() | report


def _check_paths(request: Request) -> None:
    """Before the work, so that none of it is lost."""
    output = request.output
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: it must be a file in a folder that exists.")
    if output.suffix.lower() == ".rules":
        raise InputError(f"{output} would be read back as text. Name a model file NAME.nesy.")
    for path in (request.table, request.written, request.validation):
        if path is not None and output.exists() and path.exists() and output.samefile(path):
            raise InputError(f"-o would overwrite {path}. Name the model NAME.nesy.")


def _read(request: Request) -> Table:
    reading = dict(request.reading)
    names, missing, decimal = reading.pop("names"), reading.pop("missing"), reading.pop("decimal")
    frame = read_frame(request.table, Layout([request.target], [names] * bool(names), **reading))
    if not names and not Table(frame.iloc[:0], str(request.table)).has(request.target):
        raise InputError(
            f"There is no column {request.target!r} in {request.table}. "
            f"{suggestion(request.target, frame.columns)} If the file has no header, use --names."
        )
    if not len(frame):
        raise InputError(f"{request.table} has no rows.")
    table = Table(frame, str(request.table), missing=missing, decimal=decimal)
    if unnamed := [p for p in table.unnamed if (frame.iloc[:, p - 1] != "").any()]:
        warn(f"Column {listed(unnamed)} of {table.name} has no name, so it is left out.")
    return table


def _examples(request: Request, table: Table) -> tuple[Concept, Examples, np.ndarray | None]:
    name = table.find(request.target)
    labels = table.categories(name)
    if name not in map(table.find, request.categorical):
        _refuse_continuous(name, labels)
    if name in labels.values:
        row = int((labels.codes == labels.values.index(name)).argmax()) + 1
        warn(f"Row {row} has the label {name!r}. If it repeats the header, delete it.")
    warn_of_case(name, labels)
    kept = labels.codes != MISSING
    if not kept.any():
        raise InputError(f"No row of {table.name} has a label in {name!r}.")
    if unlabelled := int((~kept).sum()) - len(table.empty_rows()):
        warn(f"{unlabelled:,} rows have no label in {name!r}, and are left out.")
    weights = np.ones(len(table))
    if request.weights is not None:
        weights = features.checked_weights(
            np.where(kept, table.numbers(request.weights), 0), len(table)
        )
    kept &= weights > 0
    roles = [name, *filter(None, (request.weights, request.groups))]
    cells = features.features_of(
        table, ignore=[*roles, *request.ignore], categorical=request.categorical
    )
    target, examples = Concept(name, labels.values), Examples(cells, labels.codes, weights)[kept]
    features.check_classes(target, examples)
    features.warn_of_leaks(target, examples)
    if request.groups is None:
        return target, examples, None
    groups = table.texts(request.groups).codes
    return target, examples, np.where(groups == MISSING, -1 - np.arange(len(groups)), groups)[kept]


def _refuse_continuous(name: str, labels: Categories) -> None:
    texts, rows = list(map(str, labels.values)), int((labels.codes != MISSING).sum())
    if not all(map(looks_numeric, texts)):
        if rows >= 20 and len(texts) > 0.9 * rows:
            raise InputError(
                f"Nearly every row has its own {name!r}, so it is no class to predict."
            )
        return
    whole = all(isinstance(plain_number(text.removesuffix(".0")), int) for text in texts)
    if len(texts) > (30 if whole else 10) or (len(texts) > 5 and 2 * len(texts) > rows):
        raise InputError(
            f"The target {name!r} looks continuous: it has {len(texts):,} different numbers, such "
            f"as {listed(texts, most=3)}. nesy predicts classes, so cut it into ranges first or, "
            f"if these are classes, add --categorical {name}."
        )


def _class_weights(options: Sequence[str], target: Concept) -> str | dict[Value, float] | None:
    if list(options) in ([], ["balanced"]):
        return next(iter(options), None)
    classes = {str(value): value for value in target.values}
    weights = {}
    for option in options:
        label, _, weight = option.rpartition("=")
        if label not in classes or plain_number(weight.removesuffix(".0")) is None:
            raise InputError(
                f"--class-weight takes 'balanced' or LABEL=NUMBER, not {option!r}. The labels are "
                f"{listed(classes)}."
            )
        weights[classes[label]] = float(weight)
    return weights
