"""A table's rows as the model reads them, and those that violate a property."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.data.crisp import deciding_rules, heads_of, holding, row_of
from nesy.errors import listed
from nesy.logic.cells import can_hold, read_cell
from nesy.logic.formula import Comparison, Formula, Literal, all_of, compared_in, names_in, walk
from nesy.logic.properties import Claim, Independent, Monotone, formulas_of, probabilities_in
from nesy.logic.vocabulary import UNLISTED, Concept, Value, World, folded
from nesy.model.model import Model
from nesy.model.tabular import column_for, columns_read
from nesy.proofs.probabilities import measured
from nesy.proofs.self_composition import Obligation
from nesy.proofs.setting import Setting
from nesy.simplify.discretisation import named_values, representatives

_MOST_CHANGES = 300


@dataclass
class Violations:
    """`row` is the first of them, with the model's `inputs` and `answers` there."""

    count: int | None = None
    row: int | None = None
    inputs: list[World] = field(default_factory=list)
    answers: list[World] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class CheckedRows:
    """`cells` has the concepts, as the encoder predicts them if there is one, and the outputs."""

    def __init__(self, setting: Setting) -> None:
        assert setting.data is not None
        assert setting.table is not None
        model, theory, self._setting = setting.model, setting.theory, setting
        self.theory, self.table, self.count = theory, setting.table, len(setting.table)
        self._as_read: dict[str, Cells] = {}
        self._cased = model.fitted.cased if model.fitted else ()
        self._compared = compared_in(theory.formulas)
        if setting.data.inputs is None:
            theory.require("exact", purpose="Checking a table of concepts")
            # The properties may have added outputs to the theory, or said what a column holds.
            model = Model(setting.written, model.fitted)
        found = model.run(setting.data)
        self.cells = {} if setting.data.inputs is None else dict(found.cells)
        blanks = setting.data.blanks
        self._is_read = np.ones(self.count, bool) if blanks is None else ~blanks.rows
        if setting.rejection is not None:
            self.cells[setting.rejection] = Categories((False, True), found.rejected.astype(int))
        self.cells |= {y.name: Categories(y.values, found.answers[y.name]) for y in theory.outputs}
        self._load(columns_read(theory))

    def _load(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.cells and name in self.theory.vocabulary:
                if name in self._compared and name in self.theory.untyped:
                    self.cells[name] = self.table.matching(self.theory.vocabulary[name])
                else:
                    self.cells[name] = column_for(self.table, self.theory, name)

    def violations(self, claim: Claim, duty: Obligation) -> Violations:
        """For two inputs, the rows that some change of the columns makes a violating pair."""
        formulas = [duty.broken, *duty.assumptions]
        for name in compared_in(formulas) - self._compared:
            self._compared.add(name)
            if name in self.theory.vocabulary and self.theory.vocabulary[name].open:
                self.cells.pop(name, None)  # For an earlier property, it was read as mere text.
        self._load(names_in(formulas))
        self._load(c.name for c in self.theory.vocabulary if not c.open and self.table.has(c.name))
        found, changes = Violations(), [dict[str, Any]()]
        for name in sorted(names_in(formulas) & set(self.theory.vocabulary.names)):
            self._match_spellings(self.theory.vocabulary[name], formulas, found.notes)
        if isinstance(claim, Independent | Monotone):
            if self.theory.relation != "exact":
                return found
            changes = self._changes(claim, duty, found.notes)
        violating, broken = np.zeros(self.count, bool), all_of(formulas)
        asked = [x for x in probabilities_in(formulas) if x.output in self.theory.outputs]
        first = self.cells | measured(self._setting, asked, self.cells, self.count)
        for change in changes:
            second = self._changed(change) if duty.second else first
            if duty.second:
                second |= measured(self._setting, asked, second, self.count)
            cells = duty.of_both(first, second)
            violating |= (here := holding(broken, cells, self.count) & self._is_read)
            rows = np.flatnonzero(here)
            if len(rows) and (found.row is None or rows[0] < found.row):
                found.row, sides = int(rows[0]), [self.cells, second] if duty.second else [second]
                found.inputs = [row_of(x, self.theory.vocabulary.names, found.row) for x in sides]
                found.answers = [row_of(x, self.theory.outputs.names, found.row) for x in sides]
        found.count = int(violating.sum())
        return found

    def _match_spellings(
        self, concept: Concept, formulas: Sequence[Formula], notes: list[str]
    ) -> None:
        """Unlisted categories match the claim's, and one another, as the model's own do."""
        if not concept.open or not concept.values or concept.verbatim:
            return
        if concept.name in self._cased and concept.lists(UNLISTED):
            return  # Spelling told categories apart in training, and they are not recorded.
        cells = self._as_read.setdefault(concept.name, self.cells[concept.name])
        assert isinstance(cells, Categories)
        named = replace(concept, values=named_values(concept, formulas))
        first: dict[str, Value] = {}

        def matched(value: Value) -> Value:
            read = value if concept.lists(value) else read_cell(named, value)
            if read is not None and named.lists(read):
                return read
            return first.setdefault(folded(str(value)), value)

        values = [matched(value) for value in cells.values]
        pairs = zip(cells.values, values, strict=True)
        if respelt := [f"{a!r} as {b!r}" for a, b in pairs if a != b and named.lists(b)]:
            notes.append(f"In {concept.name!r}, read {listed(respelt, most=3)}.")
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        codes = np.array([*map(places.get, values), -1])[cells.codes]
        self.cells[concept.name] = Categories(tuple(places), codes)

    def _changes(
        self, claim: Independent | Monotone, duty: Obligation, notes: list[str]
    ) -> list[Any]:
        """New values for the claim's columns: one of each kind that the formulas tell apart."""
        formulas = [*(r.body for r in self.theory.rules), *duty.assumptions, *formulas_of(claim)]
        if isinstance(claim, Monotone) and claim.from_blank:
            return [{claim.column: None}]
        if isinstance(claim, Monotone):
            formulas.append(Literal(claim.column, "in", claim.order))
        summed = names_in(x for x in walk(formulas) if isinstance(x, Comparison))
        options = [self._options(name, formulas, name in summed) for name in claim.columns]
        if math.prod(map(len, options)) > _MOST_CHANGES or not summed.isdisjoint(claim.columns):
            notes.append("Not every change was tried on each row, so more rows may violate it.")
        changes = islice(product(*options), _MOST_CHANGES)
        return [dict(zip(claim.columns, values, strict=True)) for values in changes]

    def _options(self, name: str, formulas: list[Formula], is_summed: bool) -> list[Any]:
        concept, cells = self.theory.vocabulary[name], self.cells[name]
        # Arithmetic has no finite set of thresholds, so the column's quantiles stand in for them.
        if is_summed and isinstance(cells, np.ndarray) and not np.isnan(cells).all():
            quantiles = np.nanquantile(cells, np.linspace(0, 1, 21), method="nearest")
            formulas = [*formulas, Literal(name, "in", tuple(quantiles.tolist()))]
        kinds = representatives(concept, formulas)
        found = [value for value in kinds if concept.values or can_hold(concept, value)]
        return [*found, None] if concept.open else found

    def _changed(self, change: Mapping[str, Value | None]) -> dict[str, Cells]:
        cells, theory = dict(self.cells), self.theory
        for name, value in change.items():
            if theory.vocabulary[name].values:
                codes = np.full(self.count, -1 if value is None else 0)
                cells[name] = Categories(() if value is None else (value,), codes)
            else:
                cells[name] = np.full(self.count, math.nan if value is None else value, float)
        for y in theory.outputs:
            deciding = deciding_rules(theory, y.name, cells, self.count)
            cells[y.name] = Categories(y.values, heads_of(theory, y.name)[deciding])
        return cells
