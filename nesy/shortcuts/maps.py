"""Listing the maps of concept values that preserve a table of labels."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from nesy.errors import LimitError

Cell = tuple[int, int]
"""A map's table, and the position of a true value in it."""
Choices = dict[Cell, tuple[int, ...]]
"""For each cell, positions that it may be read as. Every combination of them is a map."""


def label_preserving(
    labels: np.ndarray, support: np.ndarray, tables: Sequence[int], deadline: float
) -> Iterator[Choices]:
    """Every map that keeps the label of each supported world, once, in disjoint blocks.

    `labels` has an axis for each concept, and `support` is `[worlds, concepts]` of positions.
    Concept i is read through table `tables[i]`. Only cells that the support uses are mapped.
    """
    alike = {
        table: _alike(labels, [i for i, t in enumerate(tables) if t == table]) for table in tables
    }
    worlds = [
        (tuple(zip(tables, world, strict=True)), labels[tuple(world)]) for world in support.tolist()
    ]
    using: dict[Cell, list[int]] = {}
    for number, (cells, _) in enumerate(worlds):
        for cell in dict.fromkeys(cells):
            using.setdefault(cell, []).append(number)

    def narrowed(options: Choices, changed: Sequence[Cell]) -> Choices | None:
        """Options less those that break a world in which all other cells are settled."""
        queue = dict.fromkeys(changed)
        while queue:
            if time.monotonic() > deadline:
                raise LimitError("Counting the maps ran out of time.")
            for number in using[queue.popitem()[0]]:
                cells, label = worlds[number]
                free = {cell for cell in cells if len(options[cell]) > 1}
                if len(free) > 1:
                    continue
                last = free.pop() if free else cells[0]
                kept = tuple(
                    value
                    for value in options[last]
                    if labels[tuple(value if c == last else options[c][0] for c in cells)] == label
                )
                if not kept:
                    return None
                if len(kept) == 1 < len(options[last]):
                    queue[last] = None
                options[last] = kept
        return options

    stack = [({cell: tuple(alike[cell[0]]) for cell in using}, list(using))]
    while stack:
        if (options := narrowed(*stack.pop())) is None:
            continue
        if free := [cell for cell, values in options.items() if len(values) > 1]:
            cell = min(free, key=lambda cell: (len(options[cell]), -len(using[cell])))
            stack += [({**options, cell: (value,)}, [cell]) for value in options[cell][::-1]]
        else:
            yield {cell: alike[cell[0]][value] for cell, (value,) in options.items()}


def _alike(labels: np.ndarray, axes: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """Groups of values that no label tells apart, each under its first member."""
    groups: dict[bytes, list[int]] = {}
    for value in range(labels.shape[axes[0]]):
        effect = b"".join(labels.take(value, axis).tobytes() for axis in axes)
        groups.setdefault(effect, []).append(value)
    return {group[0]: tuple(group) for group in groups.values()}
