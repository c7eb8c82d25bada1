"""A model, run once on any table. Every section of a report reads this."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nesy.data.cells import MISSING, Categories, finite
from nesy.data.table import Table
from nesy.errors import InputError, counted, listed, suggestion, warn
from nesy.explanation.readings import Readings, readings_for
from nesy.language.syntax import Source
from nesy.logic.positions import as_program_values, as_values, by_name
from nesy.logic.theory import Theory, theory_of
from nesy.logic.vocabulary import Vocabulary
from nesy.model.digest import Digest
from nesy.model.model import Model, Stored
from nesy.model.origins import task_of
from nesy.model.scores import classes_in
from nesy.model.tabular import Fitted, columns_read, concept_labels, table_for
from nesy.programs.program import Program
from nesy.report.origin import Origin
from nesy.report.overview import Overview, overview_of, trained_on
from nesy.saving import load, model_of


@dataclass(frozen=True)
class Claims:
    """Properties to check besides the model's own, and how."""

    source: Source | None
    seconds: float
    strict: bool


@dataclass(frozen=True, eq=False)
class Case:
    model: Any
    theory: Theory
    model_file: Origin
    table_file: Origin
    table: Table | None
    """None if the inputs are tensors, or if there are none."""
    inputs: Any
    """What the model's networks read, or None if none was run."""
    readings: Readings
    numbers: np.ndarray
    """Each row's number, from 0. Empty rows are left out, and still take up a number."""
    labels: Mapping[str, Categories]
    """The true answers, for the outputs that have some. Labels that no rule gives come last."""
    concepts: Table | None
    """Where to look for the concepts' true values."""
    claims: Claims

    @property
    def rows(self) -> int:
        """0 only in a report on a model alone."""
        return self.readings.count

    @cached_property
    def overview(self) -> Overview:
        return overview_of(self.model)

    @cached_property
    def answers(self) -> dict[str, np.ndarray]:
        """For each output, `[rows]` of the positions of the real model's answers, or `ABSTAIN`."""
        said = self.readings.answers(np.arange(self.rows), self.readings.cells)
        return dict(zip(self.theory.outputs.names, said.T, strict=True))

    @cached_property
    def concept_labels(self) -> np.ndarray:
        """`[rows, concepts]` of positions, or `MISSING`."""
        if self.concepts is None:
            return np.full((self.rows, len(self.theory.vocabulary)), MISSING)
        return concept_labels(self.concepts, self.theory.vocabulary)

    @property
    def stored(self) -> Stored | None:
        return getattr(self.model, "_stored", None)

    @property
    def fitted(self) -> Fitted | None:
        return self.stored.fitted if self.stored else None

    @property
    def module(self) -> Any:
        """The torch module, which is built if need be."""
        return self.model.module if isinstance(self.model, Model) else self.model

    @property
    def trained_on(self) -> tuple[Digest, ...]:
        return trained_on(self.model)


def case_for(
    model: Any,
    table: Any,
    claims: Claims,
    *,
    labels: Any = None,
    concepts: Any = None,
    networks: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Case:
    subject = _opened(model, networks)
    theory = theory_of(subject)
    if not theory.outputs:
        raise InputError(
            "This program has no query, so it decides nothing to report on. Add 'query(GOAL).'"
            if isinstance(subject, Program)
            else "These are assumptions alone, so there is no decision to report on."
        )
    if table is None:
        if labels is not None or concepts is not None:
            raise InputError("labels and concepts go with a table, or with the model's inputs.")
        no_rows, file = Readings(theory, {}, 0), Origin.of(model)
        return Case(
            subject, theory, file, Origin(), None, None, no_rows, np.arange(0), {}, None, claims
        )
    fitted = getattr(getattr(subject, "_stored", None), "fitted", None)
    whole = _table(subject, theory, fitted, table, reading or {})
    rows, inputs, kept = None, table, None
    if whole is not None:
        kept = _filled_rows(whole)
        rows = whole if len(kept) == len(whole) else whole.only(kept)
        inputs = _inputs(subject, theory, fitted, rows)
    readings = readings_for(subject, rows if inputs is None or fitted else inputs, None)
    if not readings.count:
        raise InputError("The inputs have no rows to report on.")
    count = readings.count if whole is None else len(whole)
    kept = np.arange(count) if kept is None else kept

    def known(given: Any, vocabulary: Vocabulary, name: str) -> Table | None:
        if given is None:
            return rows
        return _given(by_name(given), vocabulary, name, count, bool(task_of(subject))).only(kept)

    truths = known(labels, theory.outputs, "labels")
    found = {y.name: classes_in(truths, y) for y in theory.outputs if truths and truths.has(y.name)}
    return Case(
        subject,
        theory,
        Origin.of(model),
        Origin.of(table),
        rows,
        inputs,
        readings,
        kept,
        {name: x for name, x in found.items() if (x.codes != MISSING).any()},
        known(concepts, theory.vocabulary, "concepts"),
        claims,
    )


def _opened(model: Any, networks: Mapping[str, Any] | None) -> Any:
    is_file = isinstance(model, str | os.PathLike)
    is_program = is_file and Path(model).suffix.lower() == ".pl"
    if networks and (is_program or not is_file):
        raise InputError("networks goes with the path of a .nesy file, as in nesy.load.")
    if is_file:
        return Program.from_file(model) if is_program else load(model, networks=networks)
    return model_of(model) if isinstance(model, Stored) else model


def _table(
    model: Any, theory: Theory, fitted: Fitted | None, given: Any, reading: Mapping[str, Any]
) -> Table | None:
    """None for tensors."""
    if not isinstance(given, str | os.PathLike | Mapping):
        if hasattr(model, "_table"):  # A RuleClassifier knows the columns of a bare array.
            return model._table(given, reset=False)
        if not fitted and not hasattr(given, "columns") and hasattr(given, "shape"):
            return None
    elif isinstance(given, Mapping):
        if not fitted and any(hasattr(x, "dim") or np.ndim(x) > 1 for x in given.values()):
            return None
        sizes = {len(x) if np.ndim(x) == 1 else None for x in given.values()}
        if len(sizes) > 1 or None in sizes:
            raise InputError("Give each column as a list, with one value for each row.")
    return table_for(theory, fitted, given, **reading)


def _filled_rows(table: Table) -> np.ndarray:
    """With one column, an empty row is a missing value."""
    empty = table.empty_rows() if len(table.names) > 1 else np.zeros(0, int)
    if len(empty) == len(table):
        raise InputError(f"There are no rows in {table.name} to report on.")
    if len(empty):
        warn(f"Left out {counted(len(empty), 'empty row')} of {table.name}.")
    return np.delete(np.arange(len(table)), empty)


def _inputs(model: Any, theory: Theory, fitted: Fitted | None, table: Table) -> np.ndarray | None:
    """What the encoder reads, or None if the table is one of concepts."""
    if fitted and fitted.inputs:
        _require(table, list(fitted.inputs.columns.names))
        return fitted.encoded(table)
    needed = columns_read(theory) if theory.relation == "exact" else list(theory.vocabulary.names)
    if not fitted and (digests := trained_on(model)):
        columns = digests[-1].columns
        if all(map(table.has, columns)) or not all(map(table.has, needed)):
            _require(table, list(columns))
            return np.stack([_numbers(table, name) for name in columns], axis=1)
    stored = getattr(model, "_stored", None)
    has_network = stored.architecture is not None if stored else hasattr(model, "parameters")
    hint = " Those are its concepts. To run its network, give tensors to nesy.write_report."
    _require(table, needed, hint * has_network)
    return None


def _require(table: Table, names: list[str], hint: str = "") -> None:
    if absent := [name for name in names if not table.has(name)]:
        offer = suggestion(absent[0], table.names)
        offer = offer if len(absent) == 1 and offer.startswith("Did") else ""
        offer = offer or f"It has {listed(map(repr, table.names)) or 'no columns'}."
        raise InputError(
            f"The model reads {listed(map(repr, absent))}, which {table.name} lacks. {offer}{hint}"
        )


def _numbers(table: Table, name: str) -> np.ndarray:
    cells = table.inferred(name)
    if isinstance(cells, Categories) and cells.values == (False, True):
        numbers = np.array([0, 1, np.nan])[cells.codes]
    else:
        numbers = finite(name, table.numbers(name))
    if np.isnan(numbers).any():
        raise InputError(f"The model's network needs a number in every row of {name!r}.")
    return numbers


def _given(given: Any, vocabulary: Vocabulary, name: str, rows: int, is_program: bool) -> Table:
    """Values by name as a table. A tensor is read as by `nesy.fit`."""
    if not isinstance(given, Mapping) and not hasattr(given, "columns"):
        if len(vocabulary) > 1:
            raise InputError(f"Give {name} by name, as in {{{vocabulary.names[0]!r}: values}}.")
        given = {vocabulary.names[0]: given}
    columns = {}
    for key, column in given.items():
        if is_program:
            column = as_program_values(vocabulary[key], column, is_output=name == "labels")
        else:
            column = as_values(vocabulary[key], column)
        if np.shape(column) != (rows,):
            raise InputError(
                f"Expected {rows:,} {name} for {key!r}, one for each row, not the shape "
                f"{list(np.shape(column))}."
            )
        columns[key] = np.array(column, object)
    return Table.of(columns, f"the {name}")
