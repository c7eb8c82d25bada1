"""What a model keeps of the columns that it does not read."""

from dataclasses import replace

from nesy.logic.cells import ALWAYS_MISSING
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import UNLISTED, Concept, Vocabulary, is_number


def without_unread_cells(theory: Theory) -> Theory:
    concepts = (
        without_cells(c) if c.open and c.name not in theory.names_read else c
        for c in theory.vocabulary
    )
    return replace(theory, vocabulary=Vocabulary(concepts))


def without_cells(column: Concept) -> Concept:
    """Only what kind of value it holds, since a model keeps no cell of an unread column."""
    if not column.values or column.is_boolean:
        return column
    if all(map(is_number, column.values)):
        return replace(column, values=(), gaps=None)  # A property may take them either way.
    named = (x for x in column.values if x in ALWAYS_MISSING)  # Written rules made it a category.
    return replace(column, values=(UNLISTED, *named), gaps=None)
