"""`nesy predict`: a model's decision for each row of a table."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nesy.data.table import Table
from nesy.errors import InputError, counted, listed, warn
from nesy.language.printing import rule_text, value_text
from nesy.logic.cells import ALWAYS_MISSING
from nesy.logic.positions import Positions
from nesy.logic.theory import Rule
from nesy.logic.vocabulary import Vocabulary
from nesy.model.crisp import heads_of
from nesy.model.frequencies import probabilities
from nesy.model.model import Model, Stored
from nesy.model.origins import reads_table
from nesy.model.scores import Scores, as_classes
from nesy.model.tabular import Blanks, can_abstain, concept_labels, decide_with_blanks, table_for

Column = tuple[list[Any], np.ndarray]
"""Its distinct cells, and which of them each row has."""
_REJECTED = "% No answer: the encoder rejects this input as unfamiliar."


@dataclass(frozen=True, kw_only=True)
class Extras:
    rule: bool
    scores: bool
    approximate: bool
    concepts: bool
    intervene: bool
    do: Sequence[str]


@dataclass(frozen=True)
class _Answers:
    """For one output: each row's value and rule as positions, and which row of `scores` it has."""

    values: np.ndarray
    rules: tuple[Sequence[Rule | None], np.ndarray] | None
    scores: tuple[np.ndarray, np.ndarray] | None
    blanks: Blanks
    rejected: np.ndarray | bool = False


def run(model: Model, path: Path, reading: dict[str, Any], extras: Extras) -> dict[str, Column]:
    stored = model._stored
    theory, fitted = stored.theory, stored.fitted
    encodes = fitted is not None and fitted.inputs is not None
    if not reads_table(stored):
        raise InputError(
            "This model's network reads tensors, not tables, so it predicts in Python: see "
            "nesy.load. Other commands need no network to run; nesy info lists them."
        )
    if not theory.outputs:
        raise InputError("These are assumptions alone, so there is nothing to predict.")
    if extras.scores and fitted is None:
        raise InputError(
            "--scores needs training counts, and this model has none. A rulebook gets them from "
            "nesy fit --rules FILE --no-learn."
        )
    if not encodes and (extras.concepts or extras.do):
        raise InputError("This model has no encoder: its concepts are the table's own columns.")
    table = table_for(theory, fitted, path, **reading)
    answers, concepts = (
        _by_network(model, table, extras) if encodes else (_by_rules(stored, table, extras), {})
    )
    (blanks := answers[0].blanks).warn(table)
    if len(empty := np.setdiff1d(table.empty_rows(), np.flatnonzero(blanks.rows))):
        warn(
            f"Empty rows of {table.name} still get a prediction, with every value missing: row "
            f"{listed(empty + 1, most=5)}."
        )
    abstains = can_abstain(theory) or bool(blanks.rows.any())
    columns: dict[str, Column] = {}
    for output, found in zip(theory.outputs, answers, strict=True):
        suffix = f"_{output.name}" * (len(theory.outputs) > 1)
        columns[f"prediction{suffix}"] = [*output.values, None], found.values
        if found.rules is not None:
            texts = [rule and rule_text(rule, theory.vocabulary) for rule in found.rules[0]]
            places = np.where(found.rejected, len(texts), found.rules[1] % max(len(texts), 1))
            places = np.where(blanks.rows, len(texts) + 1 + blanks.places, places)
            unfilled = (f"% No answer: {value_text(name)} is blank." for name in blanks.names)
            columns[f"rule{suffix}"] = [*texts, _REJECTED, *unfilled], places
        if found.scores is not None:
            names = [f"score_{value}" for value in output.values]
            pairs = zip(names + ["abstains"] * abstains, found.scores[0].T, strict=False)
            columns |= {n: ([float(f"{x:.6g}") for x in xs], found.scores[1]) for n, xs in pairs}
        if table.has(output.name):
            scores = Scores.of(as_classes(table.texts(output.name), output), found.values)
            if scores.rows:
                print(
                    f"On the {counted(scores.rows, 'row')} with a label in {output.name!r}: "
                    f"accuracy {scores.accuracy:.1%}, balanced accuracy "
                    f"{scores.balanced_accuracy:.1%}.",
                    file=sys.stderr,
                )
    return columns | concepts


def _by_rules(stored: Stored, table: Table, extras: Extras) -> list[_Answers]:
    theory, answers = stored.theory, []
    decided, blanks = decide_with_blanks(theory, table)
    for name, deciding in decided.items():
        rules, scores = [*theory.rules_for(name), None], None
        if extras.scores and stored.fitted is not None:
            places = np.append(np.arange(len(rules) - 1), -1)
            scores = probabilities(theory, stored.fitted, places), deciding
        shown = (rules, deciding) if extras.rule else None
        answers.append(_Answers(heads_of(theory, name)[deciding], shown, scores, blanks))
    return answers


def _by_network(
    model: Model, table: Table, extras: Extras
) -> tuple[list[_Answers], dict[str, Column]]:
    import torch

    theory, fitted = model._stored.theory, model._stored.fitted
    assert fitted is not None
    assert fitted.inputs is not None
    vocabulary, every = theory.vocabulary, np.arange(len(table))
    known = np.full((len(table), len(vocabulary)), -1)
    if extras.intervene:
        if not any(map(table.has, vocabulary.names)):
            raise InputError(
                f"--intervene needs a concept's column, and {table.name} has none of "
                f"{listed(vocabulary.names)}."
            )
        known = concept_labels(table, vocabulary)
    forced = np.full_like(known, -1)
    for option in extras.do:
        name, value = _setting(option, vocabulary)
        if value in ALWAYS_MISSING and not (name in vocabulary and vocabulary[name].lists(value)):
            raise InputError(f"--do takes CONCEPT=VALUE, not {option!r}.")
        given = Table.of({vocabulary[name].name: [value]}, "--do")
        forced[:, vocabulary.index(name)] = concept_labels(given, vocabulary)[
            0, vocabulary.index(name)
        ]
    is_given = ((known >= 0) | (forced >= 0)).all() and not theory.reads_input
    if is_given and not any(map(table.has, fitted.inputs.columns.names)):
        inputs = np.zeros((len(table), fitted.inputs.width), np.float32)  # They decide nothing.
    else:
        inputs = fitted.encoded(table)
    module, labels = model.module, Positions(torch.from_numpy(known))
    asked = {"intervene": labels, "do": Positions(torch.from_numpy(forced))}
    blanks = Blanks.of({}, len(table)) if is_given else fitted.unfamiliar_blanks(table)
    concepts = module.concepts(inputs, **asked)
    decided = module.reasoner.predict(concepts)
    rules = module.reasoner.local_rules(concepts) if extras.rule else {}
    scores = (
        module.predict_proba(inputs, approximate=extras.approximate, **asked)
        if extras.scores
        else {}
    )
    if scores and concepts.samples is not None and not module.encoder._caveat():
        print(module.encoder._summary(), file=sys.stderr)  # A caveat has warned already.
    rejected = (
        np.zeros(len(table), bool) if concepts.rejected is None else concepts.rejected.numpy()
    )
    if rejected.any():
        print(
            f"No answer on {rejected.sum():,} of {counted(len(table), 'row')}, which the encoder "
            f"rejects as unfamiliar: row {listed(every[rejected] + 1, most=5)}.",
            file=sys.stderr,
        )
    answers = []
    for name in theory.outputs.names:
        answers.append(
            _Answers(
                blanks.abstaining(decided[name].numpy()),
                _distinct(rules[name]) if rules else None,
                (blanks.abstaining(scores[name].numpy()), every) if scores else None,
                blanks,
                rejected,
            )
        )
    read = module.reasoner.positions(concepts).numpy().T if extras.concepts else ()
    return answers, {
        f"concept_{c.name}": ([*c.values, None], np.where(rejected | blanks.rows, -1, x))
        for c, x in zip(vocabulary, read, strict=False)
    }


def _setting(option: str, vocabulary: Vocabulary) -> tuple[str, str]:
    """A concept's name may hold an equals sign, and may have the quotes that rules give it."""
    names = {spelling: name for name in vocabulary.names for spelling in (value_text(name), name)}
    for at in (at for at, mark in enumerate(option) if mark == "="):
        if (name := names.get(option[:at].strip())) is not None:
            return name, option[at + 1 :].strip()
    name, _, value = option.partition("=")
    return name.strip(), value.strip()


def _distinct(rules: list[Rule | None]) -> tuple[list[Rule | None], np.ndarray]:
    places = {id(rule): rule for rule in rules}
    numbers = {key: number for number, key in enumerate(places)}
    return list(places.values()), np.array([numbers[id(rule)] for rule in rules], int)
