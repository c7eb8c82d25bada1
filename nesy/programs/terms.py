"""Prolog terms. An atom is a `str` and an integer an `int`. No operation on a term recurses."""

from collections.abc import Iterable, Sequence
from functools import cmp_to_key
from typing import Any

from nesy.errors import InputError, LimitError

Term = Any
NIL, CONS = "[]", "."
MOST_SYMBOLS = 10**7


class Var:
    __slots__ = ("name",)

    def __init__(self, name: str = "_") -> None:
        self.name = name


class Real(float):
    """A float, which as a term never equals an integer."""

    __slots__ = ()
    __hash__ = float.__hash__
    __ne__ = object.__ne__  # The inverse of `__eq__`.

    def __eq__(self, other: object) -> bool:
        return type(other) is Real and float.__eq__(self, other)


class Text(str):
    """A string in double quotes, which never equals an atom."""

    __slots__ = ()
    __hash__ = str.__hash__
    __ne__ = object.__ne__

    def __eq__(self, other: object) -> bool:
        return type(other) is Text and str.__eq__(self, other)


class Symbolic:
    """A ground term whose value depends on the world. See the package `symbolic`.

    `mask` has a few bits set, which make a Bloom filter of the symbolic terms within a term.
    """

    __slots__ = ("mask",)
    mask: int


class Struct:
    """A compound term. `size` counts its symbols, and `open` those that are or hold a variable.

    If it was written in a program, `places` has the source and then each argument's offset.
    """

    __slots__ = ("_hash", "args", "ground", "mask", "name", "open", "places", "size")

    def __init__(self, name: str, args: tuple[Term, ...], places: Sequence[Any] = ()) -> None:
        open_, mask, size = 0, 0, 1 + len(args)
        for arg in args:
            kind = type(arg)
            if kind is Struct:
                size += arg.size - 1
                open_ += arg.open
                mask |= arg.mask
            elif kind is Var:
                open_ += 1
            elif kind is not int and kind is not str:
                mask |= mask_in(arg)
        if size > MOST_SYMBOLS:
            raise LimitError(f"A term passed the limit of {MOST_SYMBOLS:,} symbols.")
        self.name, self.args, self.places, self.mask = name, args, places, mask
        self.ground, self.open, self.size = not open_, open_ and open_ + 1, size
        self._hash = hash((name, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        pairs = [(self, other)]
        while pairs:
            a, b = pairs.pop()
            if type(b) is not Struct or a._hash != b._hash:
                return False
            if a.name != b.name or len(a.args) != len(b.args):
                return False
            for x, y in zip(a.args, b.args, strict=True):
                if x is not y:
                    if type(x) is Struct:
                        pairs.append((x, y))
                    elif x != y:
                        return False
        return True


def mask_in(term: Term) -> int:
    """0 unless the term is or holds a `Symbolic`."""
    return getattr(term, "mask", 0)


def is_a(term: Term, name: str, arity: int) -> bool:
    return type(term) is Struct and term.name == name and len(term.args) == arity


def is_ground(term: Term) -> bool:
    return term.ground if type(term) is Struct else type(term) is not Var


def is_callable(term: Term) -> bool:
    return type(term) in (str, Struct)


def parts(term: Term) -> tuple[str, tuple[Term, ...]]:
    """The name and arguments of an atom or a compound term."""
    return (term.name, term.args) if type(term) is Struct else (term, ())


def compound(name: str, args: Sequence[Term]) -> Term:
    return Struct(name, tuple(args)) if args else name


def list_of(items: Sequence[Term], tail: Term = NIL) -> Term:
    for item in reversed(items):
        tail = Struct(CONS, (item, tail))
    return tail


def spine(term: Term) -> tuple[list[Term], Term]:
    """A list's items, and what stands where it ends: `NIL`, if it is a proper list."""
    items = []
    while type(term) is Struct and term.name == CONS and len(term.args) == 2:
        item, term = term.args
        items.append(item)
    return items, term


def items_of(term: Term) -> list[Term]:
    items, end = spine(term)
    if end != NIL:
        raise InputError("This needs a whole list, and was given something else.")
    return items


def variables(terms: Iterable[Term]) -> dict[Var, None]:
    """The variables, in order of first appearance."""
    found: dict[Var, None] = {}
    stack = list(terms)[::-1]
    while stack:
        term = stack.pop()
        if type(term) is Var:
            found[term] = None
        elif type(term) is Struct and not term.ground:
            stack += term.args[::-1]
    return found


_RANKS = {Var: 0, int: 1, Real: 1, Text: 2, str: 3, Struct: 4}


def order(a: Term, b: Term) -> int:
    """-1, 0 or 1, by the standard order: variables, numbers, strings, atoms, compound terms."""

    def key(term: Term) -> tuple[Any, ...]:
        kind = type(term)
        if kind is Struct:
            return _RANKS[kind], len(term.args), term.name
        if kind is Var:
            return _RANKS[kind], id(term)
        return _RANKS[kind], {Real: float, Text: str}.get(kind, kind)(term), kind is int

    pairs = [(a, b)]
    while pairs:
        a, b = pairs.pop()
        if a is not b:
            if (x := key(a)) != (y := key(b)):
                return -1 if x < y else 1
            if type(a) is Struct:
                pairs += zip(a.args[::-1], b.args[::-1], strict=True)
    return 0


standard_order = cmp_to_key(order)
