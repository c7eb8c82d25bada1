"""`nesy predict`: a model's decision for each row of a table."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from nesy.errors import InputError, listed, warn
from nesy.language.printing import rule_text
from nesy.model.crisp import heads_of
from nesy.model.model import Stored
from nesy.model.scores import Scores, as_classes
from nesy.model.tabular import can_abstain, decide_table, table_for

Column = tuple[list[Any], np.ndarray]
"""Its distinct cells, and which of them each row has."""


def run(
    stored: Stored, path: Path, reading: dict[str, Any], *, rule: bool, scores: bool
) -> dict[str, Column]:
    theory, fitted = stored.theory, stored.fitted
    if stored.architecture is not None:
        raise InputError(
            "This model's network reads tensors, not tables. Use nesy.load(..).predict."
        )
    if not theory.outputs:
        raise InputError("These are assumptions alone, so there is nothing to predict.")
    if scores and fitted is None:
        raise InputError(
            "--scores needs training counts. Get them with nesy fit --rules FILE --no-learn."
        )
    table = table_for(theory, fitted, path, **reading)
    if len(empty := table.empty_rows()):
        warn(
            f"Row {listed(empty + 1, most=5)} of {table.name} is empty. It still gets a "
            "prediction, as a row in which every value is missing."
        )
    columns: dict[str, Column] = {}
    for output, deciding in zip(theory.outputs, decide_table(theory, table).values(), strict=True):
        rules, suffix = theory.rules_for(output.name), f"_{output.name}" * (len(theory.outputs) > 1)
        columns[f"prediction{suffix}"] = [*(r.value for r in rules), None], deciding
        if rule:
            columns[f"rule{suffix}"] = (
                [*(rule_text(r, theory.vocabulary) for r in rules), None],
                deciding,
            )
        if scores and fitted is not None:
            by_rule = fitted.probabilities(theory, np.append(np.arange(len(rules)), -1))
            names = [
                *(f"score_{value}" for value in output.values),
                *["abstains"] * can_abstain(theory),
            ]
            columns |= {
                name: (x, deciding) for name, x in zip(names, by_rule.T.tolist(), strict=False)
            }
        if table.has(output.name):
            labels = as_classes(table.texts(output.name), output)
            found = Scores.of(labels, heads_of(theory, output.name)[deciding])
            if found.rows:
                print(
                    f"On the {found.rows:,} rows with a label in {output.name!r}: accuracy "
                    f"{found.accuracy:.1%}, balanced accuracy {found.balanced_accuracy:.1%}.",
                    file=sys.stderr,
                )
    return columns
