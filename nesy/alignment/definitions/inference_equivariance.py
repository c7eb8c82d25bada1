"""Inference equivariance: whether a person who is given a translation reaches a model's answers.

The definition is from Barbiero and Espinosa Zarlenga's tutorial "Foundations of Interpretable
Models". It is tried on rows here, and proved in `commuting_diagram`.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NoReturn, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from nesy.alignment.definitions.commuting_diagram import (
    UNNAMED,
    CommutingDiagram,
    Square,
    answer_for,
    check_names,
    paired,
)
from nesy.alignment.definitions.translations import (
    Correspondence,
    are_alike,
    can_take,
    is_torch_module,
    link_to,
    links_in,
    mapped,
    spelt_by,
    value_of,
    values_in,
)
from nesy.alignment.figures import Figure, first_failure, share_of
from nesy.alignment.samples import TABLES, read_rows
from nesy.base.budget import Budget
from nesy.base.defaults import PROOF_SECONDS
from nesy.data.cells import Categories, Cells
from nesy.data.crisp import cells_of, column_of, decide_cells
from nesy.data.table import Table
from nesy.errors import InputError, LimitError, counted, listed, suggestion
from nesy.language.display import Shown
from nesy.language.printing import world_text
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value, World
from nesy.model.dataset import is_tabular
from nesy.model.model import Model
from nesy.model.opening import ModelLike, as_model, is_model_like
from nesy.model.tabular import columns_read
from nesy.proofs.setting import setting_for
from nesy.proofs.verdict import answers_text
from nesy.proofs.verify import check_seconds

RowFunction = Callable[[World], Any]
_ByName = dict[str, list[Value | None]]
_KINDS = "a model, rules, a file or a function"
_HEADLINES = {
    "proved": "The person reaches the model's answer on every input.",
    "refuted": "The person does not always reach the model's answer.",
    "unknown": "It is not known whether the person always reaches the model's answer.",
    "vacuous": "There is no input to compare the person and the model on.",
}


@runtime_checkable
class Predictor(Protocol):
    """Such as a scikit-learn estimator."""

    def predict(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True)
class InferenceEquivariance(Shown):
    """`verdict` is "proved", "refuted", "unknown" or "vacuous". The last two have a `reason`.

    Both inferences were run on `counterexample`. Given rows, the square commutes on `commuting` of
    the `rows`, which is `share`. Rows alone never prove it.
    """

    verdict: str
    reason: str | None = None
    covers: str | None = None
    counterexample: Square | None = None
    share: Figure | None = None
    commuting: int | None = None
    rows: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def proved(self) -> bool:
        return self.verdict == "proved"

    def __bool__(self) -> NoReturn:
        raise TypeError("This result is not just true or false. Use .proved, or read .share.")

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"share": self.share and self.share.to_json()}

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {_HEADLINES[self.verdict]}"]
        if self.rows is not None:
            lines.append(
                f"They agree on {self.commuting:,} of {counted(self.rows, 'row')}: {self.share}."
            )
        if square := self.counterexample:
            where = "" if square.row is None else f" (row {square.row}, from 0)"
            lines += [
                f"counterexample{where}: {world_text(square.inputs) or 'any input'}",
                f"the model {answers_text(square.answers)}; translated, it "
                + answers_text(square.translated_answers),
                f"given {world_text(square.translated_inputs) or 'nothing'}, the person "
                + answers_text(square.human_answers),
            ]
        if self.reason:
            lines.append(self.reason)
        if self.proved:
            lines.append(f"covers {self.covers}")
        return "\n  ".join([*lines, *self.notes])


class _Squares:
    """Both ways round for each row. `holds` is `[rows]`: where they meet."""

    def __init__(
        self,
        model: Model | Predictor | RowFunction,
        human: Theory | RowFunction,
        links: Mapping[str, Correspondence],
        function: RowFunction | None,
        rows: Any,
        reading: Mapping[str, Any] | None,
    ) -> None:
        theory = human if isinstance(human, Theory) else None
        self.notes: list[str] = []
        self._cells: Mapping[str, Cells] = {}
        self._table: Table | None = None
        self._model = model.theory() if isinstance(model, Model) else None
        self._inputs: _ByName = {}
        if isinstance(model, Model):
            self.said = self._by_rules(model, rows, reading)
        else:
            self.said = self._by_calls(model, rows, reading)
        count = len(next(iter(self.said.values())))
        known = dict.fromkeys([*self._cells, *(self._table.names if self._table else ())])
        names = [name for name in known if name not in self.said]
        for name in links:
            if name not in self.said and not self._has(name):
                self._refuse(name, [*names, *self.said])
        if function is not None:
            inputs = {name: self._column(name) for name in names}
            self._translated = _by_row(function, inputs, count, "The translation")
        else:
            kept = (links[name].target if name in links else name for name in names)
            wanted = columns_read(theory) if theory else dict.fromkeys(kept)
            inward = [link_to(name, links) for name in wanted]
            for link in inward:
                if link.source in self.said or not self._has(link.source):
                    self._refuse(link.source, names)
            self._translated = {x.target: mapped(x, self._column(x.source)) for x in inward}
        if isinstance(human, Theory):
            self._human = _decided(human, self._translated, count)
        else:
            self._human = _by_row(_answering(human), self._translated, count, "The person")
        self.outputs = paired(list(self.said), list(self._human), links)
        self._expected = {
            x.target: mapped(partial(answer_for, theory, x), self.said[x.source])
            for x in self.outputs
        }
        alike = [list(map(are_alike, x, self._human[y])) for y, x in self._expected.items()]
        self.holds = np.all(alike, axis=0)

    def at(self, row: int) -> Square:
        inputs = {name: self._column(name) for name in self._cells} | self._inputs
        sides = inputs, self._translated, self.said, self._expected, self._human
        x, tx, mx, tmx, htx = ({name: x[row] for name, x in side.items()} for side in sides)
        return Square(x, tx, mx, tmx, htx, row)

    def _has(self, name: str) -> bool:
        return name in self._cells or (self._table is not None and self._table.has(name))

    def _refuse(self, name: str, names: Collection[str]) -> None:
        if self._model is None or name not in self._model.vocabulary or name in self.said:
            hint = suggestion(name, names)
            raise InputError(f"The rows have no input {name!r}. Check the translation. {hint}")

    def _column(self, name: str) -> list[Value | None]:
        if name not in self._inputs:
            if name in self._cells:
                cells = self._cells[name]
            elif self._table is None:
                raise InputError(f"The model does not read {name!r}. Give rows that have it.")
            elif self._model and name in self._model.vocabulary:
                cells = self._table.matching(self._model.vocabulary[name])
            else:
                cells = self._table.inferred(name)
            self._inputs[name] = values_in(cells)
        return self._inputs[name]

    def _by_rules(self, model: Model, rows: Any, reading: Mapping[str, Any] | None) -> _ByName:
        assert self._model is not None
        if model.fitted or is_tabular(rows):
            rows = self._table = read_rows(model.table(rows, reading))
        predictions = model.run(model.dataset(rows))
        untyped = self._model.untyped if self._table else ()
        self._cells = {name: x for name, x in predictions.cells.items() if name not in untyped}
        if model.rejection is not None:
            self._cells[model.rejection] = Categories((False, True), predictions.rejected * 1)
        if predictions.data.inputs is not None:
            self.notes.append("The person is given the concepts that the model predicts.")
        if self._table is not None:
            self._inputs = {name: values_in(self._table.inferred(name)) for name in untyped}
        return _answer_values(self._model, predictions.answer_rows)

    def _by_calls(
        self, model: Predictor | RowFunction, rows: Any, reading: Mapping[str, Any] | None
    ) -> _ByName:
        features = getattr(model, "feature_names_in_", None)  # As in scikit-learn.
        if not (is_given_table := isinstance(rows, TABLES)):
            if np.ndim(rows) != 2:
                raise InputError("Give rows as a table, or as a [rows, columns] array.")
            frame = pd.DataFrame(rows).rename(columns="x{}".format)
            frame.columns = frame.columns if features is None else features
        self._table = table = read_rows(rows if is_given_table else frame, reading)
        names = table.names if features is None else list(features)
        columns = {name: self._column(name) for name in names}
        if not isinstance(model, Predictor):
            return _by_row(_answering(model), columns, len(table), "The model")
        if features is not None:
            is_frame = isinstance(rows, pd.DataFrame)
            rows = rows[names] if is_frame else pd.DataFrame(columns).infer_objects()
        elif is_given_table:
            rows = pd.DataFrame(columns).to_numpy()
        if np.shape(said := model.predict(rows)) != (len(table),):
            raise InputError(
                f"The model's predict gave the shape {list(np.shape(said))} for {len(table):,} "
                "rows. It must give one answer for each; for more, pass a function of a row."
            )
        return {UNNAMED: list(map(value_of, said))}


def _answering(function: RowFunction) -> RowFunction:
    return lambda row: x if isinstance(x := function(row), Mapping) else {UNNAMED: x}


def _by_row(function: RowFunction, columns: _ByName, count: int, who: str) -> _ByName:
    rows = [function({name: x[row] for name, x in columns.items()}) for row in range(count)]
    for place, row in enumerate(rows):
        if not isinstance(row, Mapping) or not row or row.keys() != rows[0].keys():
            raise InputError(
                f"{who} gave {row!r} for row {place}, from 0. Give a dict with the same names for "
                "every row, and None where there is no value."
            )
    return {name: [value_of(row[name]) for row in rows] for name in rows[0]}


def _decided(human: Theory, columns: _ByName, count: int) -> _ByName:
    cells, untyped = dict[str, Cells](), human.untyped
    for concept in (human.vocabulary[name] for name in columns_read(human)):
        if (name := concept.name) not in columns:
            raise InputError(f"The person reads {name!r}, so the translation must give it.")
        values = columns[name] = mapped(partial(spelt_by, concept), columns[name])
        if unread := [x for x in dict.fromkeys(values) if not can_take(concept, x, untyped)]:
            value = unread[0]
            raise InputError(
                f"In row {values.index(value)}, from 0, the translation gives {name!r} the value "
                f"{value!r}, and the person's rules take {listed(concept.values) or 'numbers'}. "
                "Map the value to one of those."
            )
        cells[name] = column_of(concept, values)
    return _answer_values(human, decide_cells(human, cells, count))


def _answer_values(theory: Theory, positions: np.ndarray) -> _ByName:
    return {name: values_in(x) for name, x in cells_of(theory.outputs, positions).items()}


def inference_equivariance(
    model: ModelLike | Predictor | RowFunction,
    human: ModelLike | RowFunction,
    *,
    translation: Mapping[str, Any] | Callable[[World], World] | None = None,
    outputs: Mapping[str, Any] | None = None,
    rows: Any = None,
    assuming: str | None = None,
    strict: bool = False,
    seconds: float = PROOF_SECONDS,
    reading: Mapping[str, Any] | None = None,
) -> InferenceEquivariance:
    """Whether h(t(x)) = t(m(x)), for a model m, a person's inference h and a translation t.

    Each of `model` and `human` is a nesy model, a theory, a program, a file, the text of rules, or
    a function from one row, as a dict, to an answer or a dict of answers. The model may also be a
    scikit-learn estimator. An answer with no name is called "prediction". Abstaining is an answer.

    `translation` gives each of the model's inputs and outputs a new name, a dict or function of its
    values, or a pair of the two: `{"x1": "one", "y": ("parity", {1: "even", 0: "odd"})}`. What it
    leaves out stays as it is. It may instead be a function from a row of inputs to the person's
    row; then `outputs` translates the answers.

    `rows` (a table, a path with its `reading` options, or what the model takes) gives the share on
    which the square commutes. Where both are theories and the translation is a dict, it is also
    proved or refuted within `seconds`, for the inputs that `nesy.verify` covers and that meet the
    formula `assuming`. Behind an encoder, the inputs are the predicted concepts.
    """
    check_seconds(seconds)
    own, given = _inference(model, "model"), _inference(human, "person")
    function = translation if callable(translation) else None
    links = links_in(None if function else translation, "the translation")
    for name, link in links_in(outputs, "outputs").items():
        if links.setdefault(name, link) is not link:
            raise InputError(f"{name!r} is in both translation and outputs. Keep one of them.")
    if isinstance(given, Model):
        given.theory().require("exact", purpose="The person's inference")
    elif not callable(given):
        raise InputError(f"The person is {_KINDS}, not {type(given).__name__}.")
    person = setting_for(given).spelt_out().theory if isinstance(given, Model) else given
    if isinstance(own, Model):
        for output in own.theory().outputs:
            if output.name in links:
                links[output.name].check(output)
    can_prove = isinstance(own, Model) and isinstance(person, Theory) and function is None
    if not can_prove and (rows is None or assuming is not None):
        need = "Give rows" if rows is None else "Leave out assuming, and select the rows instead"
        raise InputError(f"{need}: a proof needs two theories, and a translation that is a dict.")
    squares = None if rows is None else _Squares(own, person, links, function, rows, reading)
    result = InferenceEquivariance("unknown", "A function can only be tried on rows.")
    if isinstance(own, Model) and isinstance(person, Theory) and can_prove:
        setting = setting_for(own).spelt_out()
        if squares is None:
            check_names(setting, links)
        diagram = CommutingDiagram(setting, person, links, assuming, strict)
        try:
            verdict, reason, square = diagram.prove(Budget(seconds))
        except LimitError as error:
            verdict, reason, square = "unknown", f"{error}, with {seconds:g} seconds allowed.", None
        result = InferenceEquivariance(verdict, reason, diagram.covers, square, notes=diagram.notes)
        compared, names = diagram.outputs, setting.theory.outputs.names
    if squares is not None:
        result, compared, names = _with_rows(result, squares), squares.outputs, tuple(squares.said)
    if left := [name for name in names if all(name != link.source for link in compared)]:
        note = f"The person does not decide {listed(map(repr, left))}, so that is not compared."
        return replace(result, notes=(*result.notes, note))
    return result


def _inference(given: object, who: str) -> Model | Predictor | RowFunction:
    if is_model_like(given):
        if not (model := as_model(given)).theory().outputs:
            raise InputError(f"The {who} decides nothing. Write 'NAME = VALUE if FORMULA.'")
        return model
    if isinstance(given, Predictor):
        return given
    if is_torch_module(given):
        raise InputError(f"For the {who}, wrap the network in a function from a row to its answer.")
    if not callable(given):
        raise InputError(f"The {who} is {_KINDS}, not {type(given).__name__}.")
    return given


def _with_rows(result: InferenceEquivariance, squares: _Squares) -> InferenceEquivariance:
    """A real row is the better counterexample, and outranks a proof that does not cover it."""
    holds, notes = squares.holds, (*result.notes, *squares.notes)
    result = replace(
        result, share=share_of(holds), commuting=int(holds.sum()), rows=len(holds), notes=notes
    )
    if (row := first_failure(holds)) is None:
        return result
    if result.proved:
        notes = (f"That row is outside the proof, which covers {result.covers}.", *notes)
    square = squares.at(row)
    return replace(result, verdict="refuted", reason=None, counterexample=square, notes=notes)
