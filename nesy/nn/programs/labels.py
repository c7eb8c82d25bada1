"""Labels for a program's outputs and concepts, and its answers, as the program's own values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nesy.errors import InputError, listed, suggestion
from nesy.kernels.columns import UNKNOWN
from nesy.logic.vocabulary import Concept, is_number
from nesy.programs.answers import LIST, Part
from nesy.programs.printing import term_text
from nesy.programs.questions import goals_of
from nesy.programs.task import Task
from nesy.programs.terms import NIL


class Labelling:
    def __init__(self, task: Task) -> None:
        self.names = task.vocabulary + task.outputs
        self._roots = {part.name: part for query in task.open for part in query.roots}
        self._closed = task.outputs.names[: len(task.outputs) - len(task.parts)]
        self._shapes: dict[str, Concept] = {}
        self._lookups: dict[str, dict[Any, int]] = {}

    def name(self, text: Any) -> str:
        """The name as the model spells it, whatever spaces the text has."""
        if text in self.names or text in self._roots:
            return text
        try:
            spelt = term_text(goals_of(text)[0][0])
        except InputError:
            spelt = text
        if spelt not in self.names:
            hint = suggestion(text, dict.fromkeys([*self._roots, *self.names.names]))
            raise InputError(f"The model has no output or concept {text!r}. {hint}")
        return spelt

    def positions(self, labels: Mapping[str, Any]) -> dict[str, list[int]]:
        """For outputs, concepts and lists' shapes, a position or `UNKNOWN` for each row."""
        if not isinstance(labels, Mapping):
            raise InputError(f"Give labels by name, as in {{{[*self._roots, *self._closed][0]!r}: labels}}.")
        found: dict[str, list[int]] = {}
        for text, given in labels.items():
            name, numbered = self.name(text), isinstance(given, Tensor | np.ndarray)
            column = given.tolist() if hasattr(given, "tolist") else given
            column = column if isinstance(column, list | tuple | range) else [column]
            if name in self._roots:
                pairs = list(self._columns(self._roots[name], column, numbered))
            else:
                pairs = [(name, self._column(self.names[name], column, numbered))]
            for part, positions in pairs:
                if found.setdefault(part, positions) is not positions:
                    raise InputError(f"{part} is given two labels.")
        return found

    def _columns(self, root: Part, column: Any, numbered: bool) -> Iterator[tuple[str, list[int]]]:
        """A list's labels are those of its parts. `start` items of each are dealt with."""
        stack = [(root, column, 0)]
        while stack:
            part, column, start = stack.pop()
            if part.name not in self._shapes:
                self._shapes[part.name] = Concept(part.name, part.values)
            if part.head is None and NIL not in part.values and not start:
                yield part.name, self._column(self._shapes[part.name], column, numbered)
                continue
            lists = [x.tolist() if hasattr(x, "tolist") else x for x in column] if not start else column
            shapes = [
                (LIST if len(x) > start else NIL) if isinstance(x, list | tuple) else None if start else x
                for x in lists
            ]
            if wrong := [
                x for x, shape in zip(lists, shapes, strict=True)
                if shape not in part.values and (shape in (LIST, NIL) or not (_is_gap(shape) or shape == UNKNOWN or part.values != (LIST,)))
            ]:
                raise InputError(
                    f"No answer for {root.name} has the shape of the label {str(wrong[0])[:80]}. "
                    f"Its items are {listed(p for p in self.names.names if p.startswith(root.name + '['))}."
                )
            yield part.name, self._column(self._shapes[part.name], shapes, numbered)
            if part.head and part.tail:
                lists = [x if shape == LIST else None for x, shape in zip(lists, shapes, strict=True)]
                stack.append((part.tail, lists, start + 1))
                stack.append((part.head, [x and x[start] for x in lists], 0))

    def _column(self, concept: Concept, column: Any, numbered: bool) -> list[int]:
        if concept.name not in self._lookups:
            own = {value: position for position, value in enumerate(concept.values)}
            self._lookups[concept.name] = {None: UNKNOWN, UNKNOWN: UNKNOWN} | own  # type: ignore[assignment]
        try:
            return list(map(self._lookups[concept.name].__getitem__, column))
        except (KeyError, TypeError):
            return [self._position(concept, label, numbered) for label in column]

    def _position(self, concept: Concept, label: Any, numbered: bool) -> int:
        label, values = label.item() if getattr(label, "ndim", 1) == 0 else label, concept.values
        if _is_gap(label):
            return UNKNOWN
        if isinstance(label, str | int | float) and label in self._lookups[concept.name]:
            return self._lookups[concept.name][label]
        numbers = [value for value in values if is_number(value)]
        if is_number(label) and numbers:
            # A float32 holds about seven digits of a label such as 1/3.
            nearest = min(numbers, key=lambda value: abs(value - label))
            if type(nearest) is float and math.isclose(nearest, label, rel_tol=1e-6):
                return values.index(nearest)
        elif numbered and type(label) is int and 0 <= label < len(values):
            return label
        raise InputError(
            f"The program never gives {concept.name} the value {str(label)[:80]}. Its values are "
            f"{listed(values)}; None marks a missing label."
        )

    def answers(self, decided: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Any]:
        """From each output's positions, each ground query's truth and each variable's value."""
        found = {name: _values(self.names[name].values, decided[name]) for name in self._closed}
        found |= {name: _answer(part, decided) for name, part in self._roots.items()}
        return {
            name: x.tolist() if x.dtype == object else torch.from_numpy(x).to(device)
            for name, x in found.items()
        }


def _is_gap(label: Any) -> bool:
    return label is None or (isinstance(label, float) and math.isnan(label))


def _values(values: tuple[Any, ...], positions: np.ndarray) -> np.ndarray:
    if all(isinstance(value, int) and value >= 0 for value in values):
        return np.array([*values, UNKNOWN], np.int64)[positions]
    if all(map(is_number, values)):
        return np.array([*values, math.nan])[positions]
    return np.array([*values, None], object)[positions]


def _answer(root: Part, decided: Mapping[str, np.ndarray]) -> np.ndarray:
    """One array of numbers if the part has one shape, or else a Python value for each row."""
    chain = [root]
    while chain[-1].tail:
        chain.append(chain[-1].tail)
    if len(chain) == 1 and NIL not in root.values:
        return _values(root.values, decided[root.name])
    items = [_answer(part.head, decided) for part in chain if part.head]
    if items and not any(part.is_output for part in chain):
        if len({item.shape for item in items}) == 1 and all(item.dtype != object for item in items):
            whole = all(item.dtype == np.int64 for item in items)
            return np.stack([x if whole or x.dtype != np.int64 else np.where(x < 0, np.nan, x) for x in items], 1)
    rows = np.empty(len(next(iter(decided.values()))), object)
    for row in range(len(rows)):
        found: Any = []
        for number, part in enumerate(chain):
            position = decided[part.name][row] if part.is_output else 0
            if position == UNKNOWN or (value := part.values[position]) not in (LIST, NIL):
                found = None if position == UNKNOWN else value if not number else [*found, value]
            if position == UNKNOWN or value != LIST:
                break
            item = items[number][row]
            found.append(item.tolist() if hasattr(item, "tolist") else item)
        rows[row] = found if any(x[row] != UNKNOWN for name, x in decided.items() if name.split("[")[0] == root.name.split("[")[0]) else None
    return rows
