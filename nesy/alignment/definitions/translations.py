"""Translations of names and values, and reading the values that users' functions give."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

from nesy.data.cells import Categories, Cells
from nesy.errors import InputError
from nesy.logic.cells import cell_text, read_cell
from nesy.logic.vocabulary import Concept, Value, is_number, plain, tidy

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, eq=False)
class Correspondence:
    """`target` has the value of `source`, through `values`. One that is not listed is kept."""

    source: str
    target: str
    values: Mapping[Any, Any] | Callable[[Any], Any]

    @property
    def listed(self) -> tuple[Value, ...]:
        keys = () if callable(self.values) else self.values
        return tuple(plain(key) for key in keys if key is not None)

    def __call__(self, value: Value | None) -> Value | None:
        if callable(self.values):
            return None if value is None else value_of(self.values(value))
        return value_of(self.values.get(value, value))

    def check(self, concept: Concept) -> None:
        """A misspelt value must not just be left as it is."""
        for value in self.listed:
            if concept.values and concept.gaps is not None:
                concept.position(value)
            concept.checked(value)


def links_in(given: Any, argument: str) -> dict[str, Correspondence]:
    """By source, from `{name: new name}`, `{name: values}` or `{name: (new name, values)}`."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise InputError(
            f"{argument} takes a dict such as {{'x1': 'one', 'y': ('even', {{0: False, 1: True}})}}"
            f", not {type(given).__name__}."
        )
    links: dict[str, Correspondence] = {}
    sources: dict[str, str] = {}
    for source, entry in given.items():
        parts: Any = entry
        if not isinstance(entry, tuple | list):
            parts = (entry, {}) if isinstance(entry, str) else (source, entry)
        if not (
            len(parts) == 2
            and isinstance(source, str)
            and isinstance(parts[0], str)
            and (isinstance(parts[1], Mapping) or callable(parts[1]))
        ):
            raise InputError(
                f"In {argument}, {source!r} has {entry!r}. For each name give a new name, a dict "
                "or function of its values, or a pair of the two."
            )
        if (other := sources.setdefault(parts[0], source)) != source:
            raise InputError(
                f"In {argument}, both {other!r} and {source!r} become {parts[0]!r}. Give each a "
                "name of its own."
            )
        links[source] = Correspondence(source, *parts)
    return links


def link_to(
    target: str, links: Mapping[str, Correspondence], argument: str = "the translation"
) -> Correspondence:
    """A name that nothing becomes stands for itself, unless it has become another."""
    for link in links.values():
        if link.target == target:
            return link
    if target in links:
        raise InputError(
            f"In {argument}, {target!r} becomes {links[target].target!r}, and nothing becomes "
            f"{target!r}, which is needed. Say what does."
        )
    return Correspondence(target, target, {})


def value_of(given: Any) -> Value | None:
    """What a user's function returned, as a plain value. NaN is missing."""
    if given is None or (getattr(given, "ndim", 0) == 0 and str(given) in ("nan", "<NA>", "NaT")):
        return given if isinstance(given, str) else None
    return plain(given)


def spelt_by(concept: Concept, value: Value | None) -> Value | None:
    """The value as the concept spells it, as when it reads a table. 0 and 1 are also truths."""
    if value is None or not concept.values:
        return int(value) if isinstance(value, bool) else value
    if value in concept.values:
        return concept.values[concept.values.index(value)]
    read = read_cell(concept, cell_text(value))
    if isinstance(read, bool) and not concept.is_boolean:
        return cell_text(read)
    return read if read in concept.values else value


def can_take(concept: Concept, value: Value | None, untyped: Collection[str] = ()) -> bool:
    """Whether rules can read the value, which is `spelt_by` the concept."""
    if value is None or concept.name in untyped:
        return concept.open
    if not concept.values:
        return is_number(value)
    return value in concept.values or (concept.open and not concept.is_boolean)


def are_alike(one: Value | None, other: Value | None) -> bool:
    """One side may have read a label as a number, and the other as text."""
    return one == other or (None not in (one, other) and cell_text(one) == cell_text(other))


def values_in(cells: Cells) -> list[Value | None]:
    """Each row's value, with None for a missing one."""
    if isinstance(cells, Categories):
        values = [*cells.values, None]
        return [values[code] for code in cells.codes.tolist()]
    return [None if x != x else tidy(x) for x in cells.tolist()]


def mapped(function: Callable[[Any], Any], values: Sequence[Value | None]) -> list[Value | None]:
    """The function of each value, with one call for each distinct value."""
    results = {value: function(value) for value in dict.fromkeys(values)}
    return [results[value] for value in values]


def is_torch_module(given: object) -> "TypeGuard[nn.Module]":
    """Without loading torch: if it is not loaded yet, nothing is a module."""
    return "torch.nn" in sys.modules and isinstance(given, sys.modules["torch.nn"].Module)
