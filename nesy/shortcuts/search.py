"""How many ways an encoder could misread the concepts and still get every seen label right."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nesy.errors import InputError, LimitError, listed, suggestion
from nesy.language.printing import value_text, world_text
from nesy.logic.formula import all_of
from nesy.logic.theory import Theory, theory_of
from nesy.logic.vocabulary import Value, Vocabulary, World
from nesy.model.crisp import cells_of, decide_rows, holding
from nesy.shortcuts.maps import Cell, label_preserving

FAMILIES = ("per_concept", "shared")
_MOST_WORLDS = 2**18


@dataclass(frozen=True, kw_only=True)
class AlignmentPrior:
    """Which misreadings the encoder is capable of.

    With the family "per_concept", each concept has a network of its own, so each has its own
    map from true values to values read. With "shared", concepts that have the same values go
    through one network, and so one map.
    """

    family: str = "per_concept"

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise InputError(
                f"{self.family!r} is not a family. {suggestion(self.family, FAMILIES)}"
            )


@dataclass(frozen=True)
class Shortcuts:
    """`maps` counts the label-preserving maps of the values seen, the intended one included.

    `witness` is one shortcut: for each concept, what it reads each misread value as.
    `mislabelled` is a world outside the support that the witness gets wrong, if there is one.
    `unseen` lists the values that the support leaves free.
    """

    family: str
    maps: int
    witness: Mapping[str, Mapping[Value, Value]] | None
    mislabelled: World | None
    unseen: Mapping[str, tuple[Value, ...]]

    @property
    def identified(self) -> bool:
        """Whether the labels leave the values seen no meaning but the intended one."""
        return self.maps == 1

    def __str__(self) -> str:
        family = f"in the family {self.family}"
        lines = [f"No shortcut {family}: only the intended reading keeps every label."]
        if self.witness is not None:
            lines = [f"{self.maps:,} maps {family} keep every label; one is the intended reading."]
            readings: dict[str, list[str]] = {}
            for name, moved in self.witness.items():
                text = ", ".join(f"{value_text(a)} as {value_text(b)}" for a, b in moved.items())
                readings.setdefault(text, []).append(value_text(name))
            parts = (f"{text} (in {' and '.join(names)})" for text, names in readings.items())
            lines.append(f"Another reads {'; '.join(parts)}.")
        if self.mislabelled is not None:
            lines.append(f"It gets the unseen case {world_text(self.mislabelled)} wrong.")
        for name, values in self.unseen.items():
            lines.append(
                f"Never seen, so free: {value_text(name)} = {listed(map(value_text, values))}."
            )
        return "\n".join(lines)


def find_shortcuts(
    model: Any,
    *,
    support: Iterable[Mapping[str, Value]] | None = None,
    prior: AlignmentPrior | None = None,
    seconds: float = 60.0,
) -> Shortcuts:
    """The shortcuts open to an encoder that learns through these rules from labels alone.

    `support` gives the true concept values of the training examples, a mapping for each. Without
    it, every world that satisfies the assumptions counts as seen. Raises `LimitError` after
    `seconds`.
    """
    deadline = time.monotonic() + seconds
    theory, family = theory_of(model), (prior or AlignmentPrior()).family
    concepts = list(theory.vocabulary)
    worlds, labels = _labelled_worlds(theory)
    cells = cells_of(theory.vocabulary, worlds)
    possible = worlds[holding(all_of(theory.assumptions), cells, len(worlds))]
    seen = possible if support is None else _positions(support, theory.vocabulary)
    if not len(seen):
        raise InputError("The support is empty. Give the concept values of at least one example.")
    kinds = [(c.is_boolean, c.values) if family == "shared" else c.name for c in concepts]
    tables = [kinds.index(kind) for kind in kinds]

    maps = 0
    moved: dict[Cell, int] = {}
    try:
        for block in label_preserving(labels, np.unique(seen, axis=0), tables, deadline):
            maps += math.prod(map(len, block.values()))
            reading = {cell: min(values, key=cell[1].__eq__) for cell, values in block.items()}
            moved = moved or {cell: value for cell, value in reading.items() if value != cell[1]}
    except LimitError:
        raise LimitError(
            f"Counting the maps passed the limit of {seconds:g} seconds, with {maps:,} found. "
            "Allow more with seconds=, or give a larger support."
        ) from None

    witness, unseen, misread = {}, {}, possible.copy()
    for index, (concept, table) in enumerate(zip(concepts, tables, strict=True)):
        values = concept.values
        read_as = [moved.get((table, position), position) for position in range(len(values))]
        misread[:, index] = np.take(read_as, possible[:, index])
        witness[concept.name] = {values[i]: values[j] for i, j in enumerate(read_as) if i != j}
        unseen[concept.name] = tuple(v for i, v in enumerate(values) if (table, i) not in block)
    wrong = possible[labels[tuple(misread.T)] != labels[tuple(possible.T)]]
    return Shortcuts(
        family,
        maps,
        {name: changes for name, changes in witness.items() if changes} or None,
        {c.name: c.values[i] for c, i in zip(concepts, wrong[0], strict=True)}
        if len(wrong)
        else None,
        {name: values for name, values in unseen.items() if values},
    )


def _labelled_worlds(theory: Theory) -> tuple[np.ndarray, np.ndarray]:
    """Every world, and a table with an axis for each concept in which equal labels are equal."""
    theory.require("exact", purpose="Shortcut analysis")
    if not theory.outputs or not theory.vocabulary:
        raise InputError("Shortcuts are defined for rules from concepts to a label.")
    theory.vocabulary.require_closed("Shortcut analysis")
    sizes = [len(concept.values) for concept in theory.vocabulary]
    if math.prod(sizes) > _MOST_WORLDS or len(sizes) > 32:
        raise LimitError(
            f"Shortcut analysis lists every combination of concept values, and these {len(sizes)} "
            f"concepts have more than {_MOST_WORLDS:,}. Analyse independent tasks separately."
        )
    worlds = np.indices(sizes).reshape(len(sizes), -1).T
    _, labels = np.unique(decide_rows(theory, worlds), axis=0, return_inverse=True)
    return worlds, labels.reshape(sizes)


def _positions(support: Iterable[Mapping[str, Value]], vocabulary: Vocabulary) -> np.ndarray:
    rows = []
    for number, example in enumerate(support):
        try:
            if not isinstance(example, Mapping):
                raise InputError(f"Give a value by name for each of {listed(vocabulary.names)}.")
            world = vocabulary.checked(example)
        except InputError as error:
            raise InputError(f"Row {number} of the support: {error}") from None
        rows.append([concept.position(world[concept.name]) for concept in vocabulary])
    return np.array(rows, np.int64).reshape(-1, len(vocabulary))
