"""Cells that two models read differently. Equal rules alone do not make equal answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nesy.errors import InputError
from nesy.logic.cells import ALWAYS_MISSING, cell_text, is_blank, missing_codes, read_cell
from nesy.logic.dates import SPANS, moment_text
from nesy.logic.formula import Formula, Literal, any_of, fold, with_args
from nesy.logic.theory import PRESENT, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary, another, is_number
from nesy.simplify.discretisation import constants_for

_OTHER, _REFUSED = object(), object()
_Reading = dict[Value, Value | None]


@dataclass(frozen=True)
class SharedColumn:
    """A column whose values stand for cells, with one for each way in which the models read them.

    `readings` has, for each model, the cells that it reads as another value or as missing. `scope`
    leaves out what one of them refuses, and what both read as missing.
    """

    concept: Concept
    readings: tuple[_Reading, ...]
    scope: tuple[Formula, ...] = ()
    is_sampled: bool = False
    """Whether one value stands for all other numbers, so that no condition on it can be printed."""


def with_truths_of(other: Theory, theory: Theory) -> Theory:
    """A converted model reads true and false as 1 and 0. Where `other` takes only those, it too."""
    names = {c.name for c in other.vocabulary if c.open and c.is_boolean} & {*other.names_read}
    names &= {c.name for c in theory.vocabulary if c.verbatim and c.is_numeric and not c.unit}
    if not names:
        return theory

    def node_for(node: Formula, args: list[Formula]) -> Formula:
        if not isinstance(node, Literal) or (name := node.concept) not in names:
            return with_args(node, args)
        tests = Literal(name, "=", False), Literal(name, "=", True), Literal(name, "missing")
        return any_of(x for x, cell in zip(tests, (0, 1, None), strict=True) if node.holds(cell))

    bodies = fold([rule.body for rule in theory.rules], node_for)
    return replace(
        theory,
        vocabulary=Vocabulary(
            replace(c, values=(False, True)) if c.name in names else c for c in theory.vocabulary
        ),
        rules=tuple(replace(x, body=body) for x, body in zip(theory.rules, bodies, strict=True)),
        assumptions=tuple(fold(theory.assumptions, node_for)),
    )


def shared_column(merged: Concept, theories: Sequence[Theory]) -> SharedColumn:
    name = merged.name
    own = [x.vocabulary[name] if name in x.names_read else None for x in theories]
    if merged.is_boolean or not any(concept and concept.open for concept in own):
        return SharedColumn(merged, ({}, {}))
    return _categories(merged, theories, own) if merged.values else _numeric(merged, own)


def _numeric(merged: Concept, own: Sequence[Concept | None]) -> SharedColumn:
    codes = [missing_codes(concept) if concept else () for concept in own]
    read = [some for some, concept in zip(codes, own, strict=True) if concept]
    both = tuple(code for code in read[0] if code in read[-1])
    readings = tuple(_Reading({x: None for x in some if x not in both}) for some in codes)
    return SharedColumn(merged, readings, (Literal(merged.name, "not in", both),) if both else ())


def _categories(
    merged: Concept, theories: Sequence[Theory], own: Sequence[Concept | None]
) -> SharedColumn:
    name = merged.name

    def read(cell: Value) -> tuple[Any, ...]:
        return tuple(_read(theory, name, cell) for theory in theories)

    cells = {value: read(value) for value in merged.values}
    ways = {*cells.values(), (_OTHER, _OTHER), tuple(None if x else _OTHER for x in own)}
    if merged.open:
        for cell in _respellings(merged, [*filter(None, own)]):
            if (way := read(cell)) not in ways and _REFUSED not in way:
                ways.add(way)
                cells[cell] = way
    readings = tuple(
        {x: way[side] for x, way in cells.items() if way[side] not in (x, _OTHER, _REFUSED)}
        for side in range(2)
    )
    concept, scope = replace(merged, values=tuple(cells)), tuple[Formula, ...]()
    if merged.open and _REFUSED in read(another(cells)):  # One model takes only numbers.
        named = [*cells, *_constants(theories, name)]
        spare = max((abs(int(x)) for x in named if is_number(x)), default=0) + 1
        concept = replace(concept, values=(*cells, spare))
        taken = (*(cell for cell, way in cells.items() if _REFUSED not in way), spare)
        scope = (any_of([Literal(name, "in", taken), Literal(name, "missing")]),)
    return SharedColumn(concept, readings, scope, is_sampled=bool(scope))


def _read(theory: Theory, name: str, cell: Value) -> object:
    if name not in theory.names_read:
        return _OTHER
    concept, text = theory.vocabulary[name], cell_text(cell)
    if name in theory.untyped:
        return None if is_blank(concept, text) else _OTHER
    try:
        value = read_cell(concept, text)
    except InputError:
        return _REFUSED
    return value if value is None or not concept.values or concept.lists(value) else _OTHER


def _respellings(merged: Concept, own: Sequence[Concept]) -> Iterator[str]:
    """Cells that neither model lists, and that one may still read as a value or as missing."""
    texts = [*map(cell_text, merged.values), *(x for concept in own for x in concept.missing)]
    yield from ALWAYS_MISSING[1:]
    for text in texts:
        # In full width, any text with an ASCII character has a spelling that nobody lists.
        wide = "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text)
        yield from (text, text.upper(), text.lower(), text.title(), text.swapcase(), wide)
        if text.removeprefix("-").isdecimal() and len(text) < 16:
            yield from (str(int(text)), f"{text}.0", f"{text}.00")


def _constants(theories: Sequence[Theory], name: str) -> list[Value]:
    return constants_for(name, (x for theory in theories for x in theory.formulas))


def values_of(cell: str, theories: Sequence[Theory], name: str) -> list[Value | None]:
    """What each model reads a cell of a numeric column as, or nothing if one refuses it."""
    found: list[Any] = [_read(theory, name, cell) for theory in theories]
    return [] if _REFUSED in found else [PRESENT if x is _OTHER else x for x in found]


def ambiguous_cells(theories: Sequence[Theory], name: str) -> list[str]:
    """Cells of a numeric column that the models read differently, near the constants if it matters.

    They come from the decimal mark, the order of day and month, or a word for missing.
    """
    if not all(name in theory.names_read for theory in theories):
        return []
    one, other = (theory.vocabulary[name] for theory in theories)
    constants = [x for x in _constants(theories, name) if is_number(x)]
    if one.values or other.values:
        return []
    if any(name in theory.untyped for theory in theories):
        readings = {x: set(values_of(x, theories, name)) for x in (*one.missing, *other.missing)}
        return [cell for cell, found in readings.items() if len(found) > 1]
    if one.unit in SPANS:
        if {one.date_order, other.date_order} != {"dmy", "mdy"}:
            return []
        years = dict.fromkeys(moment_text(x, one.unit)[:4] for x in [*constants, 0])
        return [f"{day:02}/12/{year}" for year in years for day in range(1, 12)]
    if (one.decimal == ",") == (other.decimal == ","):
        return []
    factor, sign = (100, "%") if one.unit == "percent" else (1, "")
    near = [
        abs(x) * factor / scale + step
        for x in constants
        for scale in (1, 1000)
        for step in (0, 1e-3)
    ]
    sizes = dict.fromkeys([1.0, 999.999, *(x for x in near if 1 <= x < 999.999)])
    return [f"{minus}{size:.3f}{sign}" for minus in ("", "-") for size in sizes]
