"""What a model that was fitted to a table remembers besides its rules."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nesy.data.cells import MISSING, Categories, Cells, blanks_in
from nesy.data.embedding.columns import Embedded
from nesy.data.inputs import Inputs
from nesy.errors import InputError, InputWarning, listed, suggestion, warn
from nesy.logic.cells import is_blank
from nesy.logic.formula import Literal, names_in, score_of, walk
from nesy.logic.numerals import number_in
from nesy.logic.theory import Theory, vocabulary_from_json, vocabulary_to_json
from nesy.logic.vocabulary import Vocabulary
from nesy.model.crisp import ABSTAIN, deciding_rules

if TYPE_CHECKING:
    from nesy.data.table import Table

_READING = ("names", "missing", "decimal", "date_order", "sheet", "encoding")
BLANK_REMEDY = "fill it in, train on rows that have such blanks, or allow all blanks with"


class OneHot(NamedTuple):
    """Columns of 0 and 1 of which at most one is set in a row, or just one if `is_complete`."""

    names: tuple[str, ...]
    is_complete: bool


@dataclass(frozen=True, eq=False)
class Fitted:
    counts: np.ndarray | None
    """`[rules, classes]`: the sample weight of each class among the rows that each rule decided."""
    missing: tuple[str, ...] = ()
    """More spellings of a missing cell, for the labels. Each column has its own."""
    names: tuple[str, ...] = ()
    """The columns' names, if the file had no header."""
    inputs: Inputs | Embedded | None = None
    """What its encoder reads, if it has one. Then it has no counts."""
    ignored: Vocabulary = field(default_factory=lambda: Vocabulary({}))
    """The training table's other columns, which properties may name."""
    twins: tuple[tuple[str, str], ...] = ()
    """Pairs of columns that gave each other away in training."""
    decimal: str | None = None
    """The training table's decimal mark, if it was given or a comma made it matter."""
    strict: bool = False
    """Whether every column may be blank, also one that its encoder reads."""
    class_weights: np.ndarray | None = None
    """`[classes]`, if the user gave any. They multiply the counts in a probability."""
    row_weight: float | None = None
    """The sample weight that counts as one row."""
    one_hot: tuple[OneHot, ...] = ()
    """What advice must keep to. The model answers other rows too, and proofs cover them."""
    cased: tuple[str, ...] = ()
    """Columns in which training kept apart spellings such as Mb and MB."""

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
            "one_hot": self.one_hot,
            "cased": self.cased,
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
        one_hot = tuple(OneHot(tuple(x), complete) for x, complete in data.get("one_hot") or ())
        more = class_weights, data.get("row_weight"), one_hot, tuple(data.get("cased") or ())
        return Fitted(counts, missing, names, inputs, ignored, twins, decimal, strict, *more)

    def encoded(self, table: "Table") -> np.ndarray:
        assert self.inputs is not None
        table.require(self.inputs.columns.names)
        if isinstance(self.inputs, Embedded):
            return self.inputs.encode(table)
        cells = {column.name: table.matching(column) for column in self.inputs.columns}
        return self.inputs.encode(cells, len(table))

    def unfamiliar_blanks(self, table: "Table") -> "Blanks":
        """Those in the encoder's columns that had none in training."""
        assert self.inputs is not None
        columns = () if self.strict else (c for c in self.inputs.columns if not c.gaps)
        if isinstance(self.inputs, Embedded):
            return Blanks.of({c.name: table.texts(c.name) for c in columns}, len(table))
        # `encoded` reads the same cells, and says what there is to say of them.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return Blanks.of({c.name: table.matching(c) for c in columns}, len(table))


@dataclass(frozen=True, eq=False)
class Blanks:
    """For each row, the place in `names` of a column that is blank and must not be, or -1."""

    names: tuple[str, ...]
    places: np.ndarray

    @staticmethod
    def of(cells: Mapping[str, Cells], rows: int) -> "Blanks":
        places = np.full(rows, -1)
        for place, column in reversed(list(enumerate(cells.values()))):
            places[blanks_in(column)] = place
        return Blanks(tuple(cells), places)

    @property
    def rows(self) -> np.ndarray:
        return self.places >= 0

    def abstaining(self, answers: np.ndarray) -> np.ndarray:
        """Positions `[rows]` or probabilities `[rows, values + 1]`, with no answer on a blank."""
        answers = answers.copy()
        answers[self.rows] = ABSTAIN if answers.ndim == 1 else np.eye(answers.shape[1])[-1]
        return answers

    def reasons(self, table: "Table") -> list[str]:
        """One for each column."""
        return [
            f"{name!r} is blank in row {listed(table.row_numbers[self.places == place], most=5)} "
            f"of {table.name}, and the model takes no blank there"
            for place, name in enumerate(self.names)
            if (self.places == place).any()
        ]

    def warn(self, table: "Table") -> None:
        for reason in self.reasons(table):
            warn(f"No answer where {reason}: {BLANK_REMEDY} nesy fit --strict.")


def columns_read(theory: Theory) -> list[str]:
    return [name for name in theory.vocabulary.names if name in theory.names_read]


def can_abstain(theory: Theory) -> bool:
    """On a row with no blank in a column that must be filled."""
    if theory.rejects:
        return True
    if theory.relation != "exact":
        return theory.relation in ("selected", "local")
    closed = {rule.output for rule in theory.rules if rule.is_default or score_of(rule.body)}
    return len(theory.assumptions) > len(theory.filled) or len(closed) < len(theory.outputs)


def spellings_of_missing(theory: Theory, fitted: Fitted | None) -> tuple[str, ...]:
    own = (spelling for concept in theory.vocabulary for spelling in concept.missing)
    return tuple(dict.fromkeys([*(fitted.missing if fitted else ()), *own]))


def table_for(theory: Theory, fitted: Fitted | None, source: Any, **reading: Any) -> "Table":
    """A file, a DataFrame or a mapping of columns, read as the training table was."""
    import pandas as pd

    from nesy.data.table import Table
    from nesy.data.table_files import Layout, read_frame

    if isinstance(source, Table):
        return source
    if unknown := reading.keys() - set(_READING):
        raise InputError(f"reading has no {min(unknown)!r}. {suggestion(min(unknown), _READING)}")
    cells: dict[str, Any] = {
        "missing": (*spellings_of_missing(theory, fitted), *reading.pop("missing", ())),
        "decimal": reading.pop("decimal", None),
        "date_order": reading.pop("date_order", None),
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
        table = Table(frame, str(source), folder=os.path.dirname(source), **cells)
    elif isinstance(source, pd.DataFrame | Mapping):
        table = Table.of(source, **cells)
    else:
        raise InputError(
            "This model reads a table: a DataFrame, a mapping of columns by name, or a file's "
            f"path, not {type(source).__name__}."
        )
    table.trained_decimal = (fitted and fitted.decimal) or ""
    for output in (y for y in theory.outputs if table.has(y.name)):
        table.keep(output.name, output.values)  # A class may be called NA.
    return table


def concept_labels(table: "Table", vocabulary: Vocabulary) -> np.ndarray:
    """`[rows, concepts]` of positions, with `MISSING` for an empty cell or an absent column."""
    labels = np.full((len(table), len(vocabulary)), MISSING)
    for column, concept in zip(labels.T, vocabulary, strict=True):
        if not table.has(concept.name):
            continue
        cells = table.matching(replace(concept, open=True))
        assert isinstance(cells, Categories)
        if concept.is_numeric and not set(cells.values) <= set(concept.values):
            # NumPy saves a 4 as 4.000e+00.
            pairs = ((x, number_in(str(x))) for x in cells.values)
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
    return decide_with_blanks(theory, table)[0]


def decide_with_blanks(theory: Theory, table: "Table") -> tuple[dict[str, np.ndarray], Blanks]:
    """Also the rows that get no answer because of a blank."""
    theory.require("exact", purpose="Deciding without a network")
    table.require(columns_read(theory))
    cells = {name: column_for(table, theory, name) for name in columns_read(theory)}
    deciding = {y: deciding_rules(theory, y, cells, len(table)) for y in theory.outputs.names}
    return deciding, Blanks.of({name: cells[name] for name in theory.filled}, len(table))


def column_for(table: "Table", theory: Theory, name: str) -> Cells:
    """Rules that only ask whether a cell is missing do not say what kind of value it holds."""
    concept = theory.vocabulary[name]
    if name in theory.untyped:
        texts, reader = table.texts(name), replace(concept, missing=concept.missing + table.missing)
        is_present = np.array([*(not is_blank(reader, text) for text in texts.values), False])
        return Categories(texts.values, np.where(is_present[texts.codes], texts.codes, MISSING))
    cells = table.matching(concept)
    if not isinstance(cells, Categories) and (abs(cells) >= 2**53).any():
        _check_rounding(table, theory, name, cells)
    return cells


def _check_rounding(table: "Table", theory: Theory, name: str, numbers: np.ndarray) -> None:
    """Rounding keeps the order of numbers, so it matters only in a tie or in a sum."""
    from nesy.data.precision import rounded_rows

    rows = rounded_rows(table.column(name), numbers)
    nodes = walk([*(rule.body for rule in theory.rules), *theory.assumptions])
    tests = [node for node in nodes if not node.args and name in names_in([node])]
    if all(isinstance(test, Literal) for test in tests):
        values = [np.ravel(test.value) for test in tests if getattr(test, "value", None)]  # type: ignore[union-attr]
        rows = rows[np.isin(numbers[rows], np.concatenate([[], *values]))]
    if len(rows):
        raise InputError(
            f"Row {table.row_numbers[rows[0]]} of {name!r} in {table.name} has more digits than a "
            "float64 holds, and rounding it could change the answer. Use a larger unit or, if "
            "these are codes, read the column as categories."
        )
