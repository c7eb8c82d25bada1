"""What a model that was fitted to a table remembers besides its rules."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nesy.data.cells import MISSING, Categories, Cells
from nesy.data.embedding.columns import Embedded
from nesy.data.inputs import Inputs
from nesy.data.numbers import parse_numbers
from nesy.data.spellings import reader_for
from nesy.errors import InputError, suggestion, warn
from nesy.logic.formula import Formula, names_in, score_of, walk
from nesy.logic.theory import Theory, vocabulary_from_json, vocabulary_to_json
from nesy.logic.vocabulary import Concept, Value, Vocabulary, tidy
from nesy.model.crisp import deciding_rules

if TYPE_CHECKING:
    from nesy.data.table import Table


@dataclass(frozen=True, eq=False)
class Fitted:
    counts: np.ndarray | None
    """`[rules, classes]`: the sample weight of each class among the rows that each rule decided."""
    missing: tuple[str, ...] = ()
    """More spellings of a missing cell."""
    names: tuple[str, ...] = ()
    """The columns' names, if the file had no header."""
    inputs: Inputs | Embedded | None = None
    """What its encoder reads, if it has one. Then it has no counts."""
    ignored: Vocabulary = field(default_factory=lambda: Vocabulary({}))
    """The training table's other columns, which properties may name."""
    twins: tuple[tuple[str, str], ...] = ()
    """Pairs of columns that gave each other away in training."""
    decimal: str | None = None
    """The training table's decimal mark, if it was given or was the comma."""
    strict: bool = False
    """Whether its properties are always held to missing and unseen values in every column."""
    class_weights: np.ndarray | None = None
    """`[classes]`, if the user gave any. They multiply the counts in a probability."""
    row_weight: float | None = None
    """The sample weight that counts as one row."""

    def to_json(self) -> dict[str, Any]:
        counts = None if self.counts is None else self.counts.tolist()
        inputs = self.inputs and self.inputs.to_json()
        return {
            "counts": counts,
            "missing": self.missing,
            "names": self.names,
            "inputs": inputs,
            "decimal": self.decimal,
            "strict": self.strict,
            "ignored": vocabulary_to_json(self.ignored),
            "twins": self.twins,
            "class_weights": None if self.class_weights is None else self.class_weights.tolist(),
            "row_weight": self.row_weight,
        }

    @staticmethod
    def from_json(data: Mapping[str, Any], theory: Theory) -> "Fitted":
        [output], counts = theory.outputs, data["counts"]
        if counts is not None:
            counts = np.array(counts, float).reshape(len(theory.rules), len(output.values))
        if inputs := data.get("inputs"):
            inputs = (Embedded if "backbone" in inputs else Inputs).from_json(inputs)
        missing, names = (tuple(map(str, data[key])) for key in ("missing", "names"))
        twins = tuple((str(one), str(other)) for one, other in data.get("twins", ()))
        ignored = vocabulary_from_json(data.get("ignored", []))
        decimal, strict = data.get("decimal"), bool(data.get("strict"))
        if (class_weights := data.get("class_weights")) is not None:
            class_weights = np.array(class_weights, float).reshape(len(output.values))
        weights = class_weights, data.get("row_weight")
        return Fitted(counts, missing, names, inputs, ignored, twins, decimal, strict, *weights)

    def encoded(self, table: "Table") -> np.ndarray:
        assert self.inputs is not None
        table.require(self.inputs.columns.names)
        if isinstance(self.inputs, Embedded):
            return self.inputs.encode(table)
        cells = {column.name: table.matching(column) for column in self.inputs.columns}
        for column in self.inputs.columns:
            if (
                not column.values
                and not column.gaps
                and np.isnan(np.asarray(cells[column.name])).any()
            ):
                warn(
                    f"{column.name!r} has empty cells, unlike in training. They count as its mean."
                )
        return self.inputs.encode(cells, len(table))


def misread(
    concept: Concept, fitted: Fitted | None, among: Iterable[Value] = ()
) -> dict[Value, Value | None]:
    """Those of a column's values, and of others, that a cell is not read as, and what it is."""
    missing = [spelling.strip() for spelling in fitted.missing] if fitted else []
    if not concept.open or concept.is_boolean:
        return {}
    if not concept.values:
        numbers = parse_numbers(missing, ".")
        return dict.fromkeys(map(tidy, numbers[np.isfinite(numbers)].tolist()))
    read = reader_for(concept, missing)
    return {x: read(x) for x in (*concept.values, *among) if read(x) != x}


def columns_read(theory: Theory) -> list[str]:
    names = names_in([*(rule.body for rule in theory.rules), *theory.assumptions])
    return [name for name in theory.vocabulary.names if name in names]


def can_abstain(theory: Theory) -> bool:
    if theory.rejects:
        return True
    if theory.relation != "exact":
        return theory.relation in ("selected", "local")
    closed = {rule.output for rule in theory.rules if rule.is_default or score_of(rule.body)}
    return bool(theory.assumptions) or len(closed) < len(theory.outputs)


def table_for(theory: Theory, fitted: Fitted | None, source: Any, **reading: Any) -> "Table":
    """A file, a DataFrame or a mapping of columns, read as the training table was."""
    import pandas as pd

    from nesy.data.table import Table
    from nesy.data.table_files import Layout, read_frame

    if isinstance(source, Table):
        return source
    cells: dict[str, Any] = {
        "missing": (*(fitted.missing if fitted else ()), *reading.pop("missing", ())),
        "decimal": reading.pop("decimal", None),
        "trained_decimal": fitted and fitted.decimal,
    }
    if isinstance(source, str | os.PathLike):
        names = reading.pop("names", ()) or (fitted.names if fitted else ())
        namings, wanted = (
            [names, [n for n in names if n not in theory.outputs]],
            columns_read(theory),
        )
        if fitted and fitted.inputs:
            namings.append([name for name in namings[1] if name not in theory.vocabulary])
            wanted = list(fitted.inputs.columns.names)
        frame = read_frame(source, Layout(wanted, namings if names else [], **reading))
        return Table(frame, str(source), folder=os.path.dirname(source), **cells)
    if not isinstance(source, pd.DataFrame | Mapping):
        raise InputError(
            "This model reads a table: a DataFrame, a mapping of columns by name, or a file's "
            f"path, not {type(source).__name__}."
        )
    return Table.of(source, **cells)


def concept_labels(table: "Table", vocabulary: Vocabulary) -> np.ndarray:
    """`[rows, concepts]` of positions, with `MISSING` for an empty cell or an absent column."""
    labels = np.full((len(table), len(vocabulary)), MISSING)
    for column, concept in zip(labels.T, vocabulary, strict=True):
        if not table.has(concept.name):
            continue
        if concept.cuts and not set(table.texts(concept.name).values) <= set(concept.values):
            numbers = table.numbers(concept.name)
            column[:] = np.where(np.isnan(numbers), MISSING, np.searchsorted(concept.cuts, numbers))
            continue
        cells = table.matching(replace(concept, open=True))
        assert isinstance(cells, Categories)
        if concept.is_numeric and not set(cells.values) <= set(concept.values):
            # NumPy saves a 4 as 4.000e+00.
            pairs = zip(cells.values, parse_numbers([*map(str, cells.values)], "."), strict=True)
            spelt = (float(number) if number in concept.values else x for x, number in pairs)
            cells = Categories(tuple(spelt), cells.codes)
        for code, value in enumerate(cells.values):
            if value not in concept.values:
                raise InputError(
                    f"Row {(cells.codes == code).argmax() + 1} of {concept.name!r} in {table.name} "
                    f"is {value!r}, not one of its values. {suggestion(value, concept.values)}"
                )
        column[:] = np.array([*map(concept.position, cells.values), MISSING])[cells.codes]
    return labels


def decide_table(theory: Theory, table: "Table") -> dict[str, np.ndarray]:
    """For each output, which of its rules decides each row. Only the columns read are needed."""
    theory.require("exact", purpose="Deciding without a network")
    compared = compared_in([*(rule.body for rule in theory.rules), *theory.assumptions])
    table.require(columns_read(theory))
    cells = {n: column_for(table, theory.vocabulary[n], compared) for n in columns_read(theory)}
    return {name: deciding_rules(theory, name, cells, len(table)) for name in theory.outputs.names}


def compared_in(formulas: Iterable[Formula]) -> set[str]:
    return names_in(x for x in walk(formulas) if not x.args and x.op not in ("missing", "decided"))


def untyped_in(theory: Theory) -> set[str]:
    """The columns of which rules alone ask only whether they are missing."""
    vague = {c.name for c in theory.vocabulary if not c.values and c.gaps is None}
    formulas = [*(rule.body for rule in theory.rules), *theory.assumptions]
    return vague and vague - compared_in(formulas)


def column_for(table: "Table", concept: Concept, compared: Collection[str]) -> Cells:
    """Rules that only ask whether a cell is missing do not say what kind of value it holds."""
    is_typed = concept.name in compared or concept.values or concept.gaps is not None
    return table.matching(concept) if is_typed else table.texts(concept.name)
