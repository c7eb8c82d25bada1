"""What a model file of an earlier format means today."""

from dataclasses import replace

from nesy.data.inputs import Inputs
from nesy.logic.blanks import allowing_blanks, refusing_blanks
from nesy.logic.formula import Literal, walk
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary
from nesy.model.tabular import Fitted


def from_format_1(theory: Theory, fitted: Fitted) -> tuple[Theory, Fitted]:
    """Format 1 kept the reading of cells beside the columns, and assumed nothing of blanks."""
    missing = tuple(dict.fromkeys(spelling.strip() for spelling in fitted.missing))

    def reading(columns: Vocabulary) -> Vocabulary:
        return Vocabulary(
            replace(c, missing=missing, decimal="" if c.values else fitted.decimal or "")
            if c.open
            else c
            for c in columns
        )

    tests = walk(rule.body for rule in theory.rules)
    declared = {x.concept for x in tests if isinstance(x, Literal) and x.value is None}
    names = theory.vocabulary.names if fitted.strict else declared
    theory = replace(theory, vocabulary=allowing_blanks(reading(theory.vocabulary), names))
    if isinstance(inputs := fitted.inputs, Inputs):
        inputs = replace(inputs, columns=reading(inputs.columns))
    return refusing_blanks(theory), replace(fitted, inputs=inputs, ignored=reading(fitted.ignored))
