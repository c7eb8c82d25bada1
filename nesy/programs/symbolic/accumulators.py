"""Keeping the calls of a recursion few, though each may be given another accumulator.

Best is to replace an integer argument by a `Parameter`, so that one table serves all its values.
If the call turns out to inspect it, grounding starts again without that, and the accumulator is
passed as it is. A recursion that branches can then pass on exponentially many symbolic terms with
few values between them, so those are split (widening), as plain grounding would have them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nesy.programs.clauses import Predicate
from nesy.programs.symbolic.algebra import Algebra
from nesy.programs.symbolic.values import (
    PARAMETRIC,
    Alternatives,
    BusValue,
    LinearForm,
    Parameter,
    is_integer,
    is_scalar,
    replaced,
    symbolic_in,
)
from nesy.programs.terms import CONS, Struct, Symbolic, Term, is_a, is_ground, mask_in
from nesy.programs.unification import UndecidedError

_FEW = 8


@dataclass
class Lessons:
    """What earlier starts have shown.

    With `reads_lists`, a recursion reads a symbolic list, all of whose values plain grounding would
    list. The `crowded` predicates get many accumulators at one place in such a list, so theirs are
    always split. Parts of the answer are then passed down as `open_queries` says, which keeps each
    accumulator's table from holding every result that can follow from it.
    """

    inspected: set[Parameter] = field(default_factory=set)
    reads_lists: bool = False
    crowded: set[Predicate] = field(default_factory=set)


class ManyAccumulatorsError(Exception):
    """A predicate has turned out to be crowded, so grounding should start again."""


class Accumulators:
    def __init__(self, algebra: Algebra, lessons: Lessons) -> None:
        self._algebra, self.lessons = algebra, lessons
        self._seen: dict[Any, tuple[set[tuple[Symbolic, ...]], set[Term]]] = {}
        self._calls = Counter[Any]()

    def abstracted(
        self, predicate: Predicate, args: Sequence[Term]
    ) -> tuple[list[Term], dict[Parameter, Term]]:
        """A recursive call's arguments with parameters for integers, and what each stands for."""
        general, given = list(args), {}
        for position, arg in enumerate(args):
            own = Parameter(predicate, position)
            if is_integer(arg) and own not in self.lessons.inspected:
                general[position], given[own] = self._algebra.linear({own: 1}, 0), arg
        if given:  # A caller's parameter in another argument would be taken for the call's own.
            others = [arg for at, arg in enumerate(args) if Parameter(predicate, at) not in given]
            for term in symbolic_in(others, PARAMETRIC):
                raise UndecidedError(term)
        return general, given

    def instantiated(self, values: Sequence[Term], given: dict[Parameter, Term]) -> list[Term]:
        mask = PARAMETRIC if given else 0
        return [replaced(value, mask, partial(self._at, given)) for value in values]

    def _at(self, given: dict[Parameter, Term], term: Symbolic) -> Term:
        assert type(term) is LinearForm
        algebra, rest = self._algebra, term.terms.copy()
        multiples = [(rest.pop(parameter), given[parameter]) for parameter in term.parameters]
        return algebra.combination([(1, algebra.linear(rest, term.constant)), *multiples])

    def to_widen(self, predicate: Predicate, args: Sequence[Term]) -> Symbolic | None:
        """A term to split, if calls that differ only in such terms far outnumber their values."""
        if predicate in self.lessons.crowded:
            others = (arg for arg in args if not is_a(arg, CONS, 2))
            for term in symbolic_in(others):
                if is_scalar(term) and not term.mask & PARAMETRIC:
                    return term
        scalars: list[Symbolic] = []

        def shape(term: Term) -> Any:
            if is_scalar(term) and not term.mask & PARAMETRIC:
                scalars.append(term)
                return None
            return term if is_ground(term) else None

        shapes = [(x.name, *map(shape, x.args)) if type(x) is Struct else shape(x) for x in args]
        if not scalars:
            return None
        variants, values = self._seen.setdefault((predicate, *shapes), (set(), set()))
        if tuple(scalars) not in variants:
            values.update(*(x.values for x in scalars if type(x) is BusValue))
            if len(variants) >= max(_FEW, 2 * len(values)):
                shared = set.intersection(*map(set, variants))
                return next((x for x in scalars if x not in shared), scalars[0])
            variants.add(tuple(scalars))
        return None

    def note_table(self, predicate: Predicate, args: Sequence[Term]) -> None:
        """Count the tables of a recursion that are at one place in a symbolic list."""
        lists = tuple(
            arg
            for arg in args
            if mask_in(arg) and (is_a(arg, CONS, 2) or type(arg) is Alternatives)
        )
        self.lessons.reads_lists |= bool(lists)
        if lists and predicate not in self.lessons.crowded:
            self._calls[predicate, lists] += 1
            if self._calls[predicate, lists] > _FEW:
                self.lessons.crowded.add(predicate)
                raise ManyAccumulatorsError
