"""`explain` and `shorten`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nesy.base.budget import Budget
from nesy.base.defaults import MINIMISING_SECONDS
from nesy.base.options import option
from nesy.errors import InputError, listed, warn
from nesy.explanation.actionability import with_partners
from nesy.explanation.class_formulas import account
from nesy.explanation.explanation import Question
from nesy.explanation.local import explanations
from nesy.explanation.whole_scores import with_fewer_terms
from nesy.logic.cells import read_cell
from nesy.logic.formula import score_of
from nesy.logic.vocabulary import Value
from nesy.model.dataset import is_one_row
from nesy.model.model import Model
from nesy.model.opening import ModelLike, as_model
from nesy.model.separate_rows import facts_by_row, separate_rows
from nesy.model.unread import without_unread_cells
from nesy.programs.rows.cache import about_row
from nesy.proofs.shortening import shortened
from nesy.proofs.verify import check_seconds


def explain(
    model: ModelLike,
    inputs: Any = None,
    *,
    facts: Sequence[Any] | None = None,
    row: int | None = None,
    output: str | None = None,
    toward: Value | None = None,
    fixed: Iterable[str] | str = (),
    only_up: Iterable[str] | str = (),
    only_down: Iterable[str] | str = (),
    strict: bool = False,
    seconds: float = MINIMISING_SECONDS,
    reading: Mapping[str, Any] | None = None,
) -> Any:
    """Why a model, a reasoner, a program or a theory decides as it does.

    With no `inputs`, an `Account` with a formula for each class; `strict` makes those hold also of
    rows that get no answer because of a blank. With one row, as a dict of values, or with a
    `row` number from 0, its `Explanation`. With a table, or the tensors that the model's networks
    take, a list of them.

    A program's `facts` are one list for all rows or, as among its `inputs`, a list for each row.

    `output` picks one of several. A change is `toward` a class if one is given. It leaves the
    `fixed` columns alone, and moves those of `only_up` and `only_down` just that way. Past
    `seconds`, for the model or for each row, a result is still true but says that it may not be
    minimal.
    """
    check_seconds(seconds)
    model = as_model(model)
    limits = {"fixed": _names(fixed), "only_up": _names(only_up), "only_down": _names(only_down)}
    if facts is not None and isinstance(inputs, Mapping) and "facts" in inputs:
        raise InputError("The facts are given twice: among the inputs, and as facts=.")
    if (by_row := facts_by_row(facts, inputs)) is not None:
        inputs = {**inputs, "facts": by_row}
    elif facts is not None:
        model = model.given(facts)
    if (each := separate_rows(model, inputs, row)) is not None:
        found = []
        for number, own, alone in each:
            with about_row(number):
                asked: Any = {"output": output, "toward": toward, "strict": strict, **limits}
                found.append(
                    replace(explain(own, alone, row=0, seconds=seconds, **asked), row=number)
                )
        return found if row is None else found[0]
    theory = model.theory()
    if not theory.outputs:
        raise InputError("These are assumptions alone, so there is no decision to explain.")
    outputs = theory.outputs.names if output is None else (theory.outputs[output].name,)
    if inputs is None:
        if row is not None or toward is not None or any(limits.values()):
            problem = "A row's number, a goal and limits on a change need an input."
            raise InputError(f"{problem} Give a table.")
        return account(theory, outputs, seconds, strict)
    if strict:
        raise InputError("strict is for a whole model. A row's reasons cover what a proof does.")
    question = _checked(model, Question(outputs, toward, **limits))
    data = model.dataset(inputs, reading)
    if data.table is not None and not len(data.table):
        raise InputError(f"There are no rows in {data.table.name} to explain.")
    predictions = with_partners(model.run(data))
    if row is None and not is_one_row(inputs):
        return explanations(predictions, question, seconds, range(len(predictions)))
    if row is None:
        return explanations(predictions, question, seconds, [None])[0]
    return explanations(predictions.only(row), question, seconds, [int(row)], among=predictions)[0]


def _names(given: Iterable[str] | str) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


def _checked(model: Model, question: Question) -> Question:
    theory, fitted = model.theory(), model.fitted
    outputs, toward, fixed, up, down = question
    for name in sorted(fixed | up | down):
        if fitted and name in fitted.ignored:
            continue
        concept = theory.vocabulary[name]
        is_ordered = concept.is_numeric or concept.is_boolean or concept.cuts
        if name in up | down and not is_ordered:
            raise InputError(
                f"{name!r} holds categories, which have no order to move up or down in. To leave "
                f"it alone, use {option('fixed', name)}."
            )
    if toward is not None:
        if len(outputs) > 1:
            raise InputError(f"Say which output to change, of {listed(map(repr, outputs))}.")
        concept = theory.outputs[outputs[0]]
        toward = concept.checked(read_cell(concept, toward) if isinstance(toward, str) else toward)
    return question._replace(toward=toward)


def shorten(model: ModelLike, *, seconds: float = MINIMISING_SECONDS) -> Model:
    """Shorter rules that are proved to decide as the model's do, also on missing and unseen values.

    No rule and no condition of them can go, unless `seconds` ran out, which gives a warning. A
    score only loses terms that repeat or are constant, so its points stay. The result is a model of
    rules alone, with no encoder and no training counts. So a rulebook's probabilities are lost,
    and rules that only rank go, with a warning.
    """
    check_seconds(seconds)
    model = as_model(model)
    theory = model.theory()
    theory.require("exact", "local", "approximate", purpose="Simplifying")
    short, finished = shortened(with_fewer_terms(theory), Budget(seconds))
    if not finished:
        warn(f"These rules decide alike, but more than {seconds:g} seconds may find shorter ones.")
    is_counted = model.fitted is not None and model.fitted.counts is not None
    if is_counted and len(short.rules) < len(theory.rules):
        warn(
            "These rules keep the model's decisions, but not its probabilities: rules that only "
            "tell risks apart are gone. Keep the whole model to rank rows or to move a cut-off."
        )
    short = without_unread_cells(short) if model.fitted else short
    is_scored = any(score_of(rule.body) for rule in short.rules)
    if is_counted and is_scored and len(short.rules) == len(theory.rules):
        return Model(short, model.fitted)  # Each rule still decides the rows that it counted.
    fitted = model.fitted and replace(model.fitted, counts=None, rows=None, inputs=None, turned=())
    return Model(short, fitted)
