"""The kinds of symbolic term, and finding and replacing them within terms."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from nesy.programs.clauses import Predicate
from nesy.programs.derivations import Bus, TabledAnswer
from nesy.programs.terms import NIL, Struct, Symbolic, Term, mask_in, spine

PARAMETRIC = 1
"""The bit of a mask that says that a term holds a `Parameter`."""
_MASK_BITS = 1000


def mask_for(serial: int) -> int:
    return 2 << serial % _MASK_BITS


class BusValue(Symbolic):
    """The one of `values` at the position that a bus has. No value is symbolic."""

    __slots__ = ("bus", "is_integer", "values")

    def __init__(self, bus: Bus, values: tuple[Term, ...]) -> None:
        self.bus, self.values, self.mask = bus, values, mask_for(bus.serial)
        self.is_integer = all(type(value) is int for value in values)

    def positions(self, allowed: Iterable[int]) -> dict[Term, list[int]]:
        """The allowed positions of the bus, by the value that each gives."""
        positions: dict[Term, list[int]] = {}
        for position in allowed:
            positions.setdefault(self.values[position], []).append(position)
        return positions


class Parameter(NamedTuple):
    """Whichever integer a recursive call was given as this argument."""

    predicate: Predicate
    position: int


Coefficients = dict[BusValue | Parameter, int]


class LinearForm(Symbolic):
    """An integer: `constant` plus a multiple of each term. Its values are listed on demand."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: Coefficients, constant: int, mask: int) -> None:
        self.terms, self.constant = terms, constant
        self.mask = mask | PARAMETRIC if self.parameters else mask

    @property
    def parameters(self) -> list[Parameter]:
        return [term for term in self.terms if type(term) is Parameter]


class Alternatives(Symbolic):
    """The term of the one guard that holds, as for a list with an item that may be absent."""

    __slots__ = ("cases", "is_list")

    def __init__(self, cases: Sequence[tuple[TabledAnswer, Term]], mask: int) -> None:
        self.cases, self.mask = cases, mask
        self.is_list = all(is_list(term) for _, term in cases)


def is_list(term: Term) -> bool:
    """Whether it is a proper list in every world."""
    end = spine(term)[1]
    if type(end) is BusValue:
        return all(map(is_list, end.values))
    return end.is_list if type(end) is Alternatives else end == NIL


def is_scalar(term: Term) -> bool:
    return type(term) in (BusValue, LinearForm)


def is_integer(term: Term) -> bool:
    return type(term) in (int, LinearForm) or (type(term) is BusValue and term.is_integer)


def linear_parts(term: Term) -> tuple[Coefficients, int]:
    """The coefficients and constant of an integer."""
    if type(term) is LinearForm:
        return term.terms, term.constant
    return ({}, term) if type(term) is int else ({term: 1}, 0)


def symbolic_in(terms: Iterable[Term], mask: int = -1) -> Iterator[Symbolic]:
    """The outermost symbolic terms that share a bit with `mask`, from the left."""
    stack = list(terms)[::-1]
    while stack:
        if mask_in(term := stack.pop()) & mask:
            if type(term) is Struct:
                stack += term.args[::-1]
            else:
                yield term


def replaced(term: Term, mask: int, replace: Callable[[Symbolic], Term]) -> Term:
    """The term with `replace` applied to each of `symbolic_in([term], mask)`."""
    if not mask_in(term) & mask:
        return term
    done: list[Term] = []
    stack = [(term, False)]
    while stack:
        term, has_args = stack.pop()
        if has_args:
            count = len(term.args)
            done[-count:] = [Struct(term.name, tuple(done[-count:]), term.places)]
        elif not mask_in(term) & mask:
            done.append(term)
        elif type(term) is Struct:
            stack += [(term, True), *((arg, False) for arg in term.args[::-1])]
        else:
            done.append(replace(term))
    return done[0]
