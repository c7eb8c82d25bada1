"""A model's input columns, and its tests of them as formulas."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nesy.conversion.rounding import above
from nesy.errors import InputError, counted, listed
from nesy.logic.cells import cell_text
from nesy.logic.formula import FALSE, TRUE, Formula, Literal, all_of, any_of, membership, negation
from nesy.logic.numerals import LARGEST
from nesy.logic.vocabulary import Concept, Value, tidy
from nesy.model.arrays import unnamed

Split = tuple[Formula, Formula]
"""What sends a row to the left, and its exact negation."""
GIVE_COLUMNS = "Pass the training DataFrame, or some rows of it, as columns=X."


def as_value(given: Any) -> Value:
    """A category or a class. What is no Boolean and no exact float64, such as a date, is text."""
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if isinstance(given, np.datetime64 | np.timedelta64):  # A table holds pandas's own.
        return cell_text(pd.Index([given])[0])
    if isinstance(given, numbers.Real) and abs(float(given)) < 2**53:
        return tidy(float(given))
    return str(given) if isinstance(given, str) else cell_text(given)


def concept_values(name: str, given: Sequence[Any]) -> tuple[Value, ...]:
    """The values of a concept with these categories or classes."""
    values = tuple(map(as_value, given))
    if all(isinstance(value, bool) for value in values):
        return False, True
    texts = Counter(map(cell_text, values))
    if alike := [value for value in values if texts[cell_text(value)] > 1]:
        raise InputError(
            f"In {name!r}, {listed(map(repr, alike), most=4)} are spelt alike, so a table could "
            "not tell them apart. Rename them, and fit the model again."
        )
    return values


class InputColumn:
    """One input. With `categories`, the library tests a category's place among them, its code.

    A blank gets no answer unless `takes_blanks`, nor an unseen category unless `takes_unseen`.
    `aliases` are other values that a table may hold for categories, by the category.
    """

    def __init__(
        self,
        name: str,
        categories: Sequence[Any] = (),
        *,
        takes_blanks: bool = True,
        takes_unseen: bool = True,
        aliases: Mapping[Value, Value] | None = None,
    ) -> None:
        self.name, self.categories = name, list(categories)
        self.takes_blanks, self.takes_unseen = takes_blanks, takes_unseen
        self.values = [as_value(category) for category in self.categories]
        self.aliases = dict(aliases or {})
        spellings = [*self.categories, *self.aliases.values()]
        values = concept_values(name, spellings) if spellings else ()
        self.concept = Concept(name, values, open=True, gaps=takes_blanks, verbatim=True)
        self.cuts: set[float] = set()
        """Each number such that a test tells it from the next float64."""
        self.is_read = False
        self._splits: dict[Any, Split] = {}

    def assumptions(self) -> list[Formula]:
        """What the library requires of a cell."""
        found: list[Formula] = [] if self.takes_blanks else [Literal(self.name, "decided")]
        if self.values and not self.takes_unseen:
            found.append(any_of([membership(self.name, self.values), self.blank]))
        return found

    @property
    def blank(self) -> Formula:
        return Literal(self.name, "missing")

    def at_most(self, cut: float, blank_goes_left: bool) -> Split:
        """The commonest split: numbers up to the cut go left."""
        if (split := self._splits.get(key := (cut, blank_goes_left))) is None:
            split = self._splits[key] = self.split(
                [cut], lambda x: blank_goes_left if math.isnan(x) else x <= cut
            )
        return split

    def split(self, cuts: Iterable[float], goes_left: Callable[[float], bool]) -> Split:
        """Any split, from the library's own test of a number, a code, or NaN for a blank.

        Among numbers, the test's result changes only just after `cuts`. An unseen category goes
        where a blank does.
        """
        blank_side = goes_left(math.nan)
        # A test is false of a blank, so the formula describes the other side.
        if self.values:
            key: Any = tuple(x for i, x in enumerate(self.values) if goes_left(i) != blank_side)
        else:
            ends = sorted({cut for cut in cuts if -LARGEST <= cut < LARGEST})
            spans: list[tuple[float, float]] = []
            for low, high in zip([-math.inf, *ends], [*ends, LARGEST], strict=True):
                if goes_left(high) != blank_side:
                    spans.append((spans.pop()[0] if spans and spans[-1][1] == low else low, high))
            key = tuple(spans)
        if (pair := self._splits.get(("sides", key))) is None:
            if not key:
                pair = FALSE, TRUE
            elif self.values:
                members = membership(self.name, key)
                pair = members, negation(members)
            else:
                test = any_of(all_of(self.bounds(low, high)) for low, high in key)
                pair = test, negation(test)
            self._splits["sides", key] = pair
            self.is_read |= bool(key)
        return (pair[1], pair[0]) if blank_side else pair

    def bounds(self, low: float, high: float) -> list[Formula]:
        """The tests that a number is over `low` and at most `high`."""
        tests: list[Formula] = []
        for cut, ops in ((low, (">", ">=")), (high, ("<=", "<"))):
            if -LARGEST <= cut < LARGEST:
                self.cuts.add(cut)
                # No cell lies between a float and the next, so a far shorter next one is named.
                is_next = len(repr(above(cut))) + 2 < len(repr(cut))
                tests.append(Literal(self.name, ops[is_next], tidy(above(cut) if is_next else cut)))
        return tests or [Literal(self.name, "decided")]


@dataclass(frozen=True)
class GivenColumns:
    """What the user says of the columns: their names, and from a DataFrame their categories."""

    names: tuple[str, ...] | None = None
    categories: dict[int, list[Any]] | None = None
    """Those of each column of the type "category", by its place."""

    @staticmethod
    def of(columns: Any) -> "GivenColumns":
        if columns is None:
            return GivenColumns()
        if isinstance(columns, pd.DataFrame):
            dtypes = enumerate(columns.dtypes)
            found = {i: list(x.categories) for i, x in dtypes if isinstance(x, pd.CategoricalDtype)}
            return GivenColumns(tuple(map(str, columns.columns)), found)
        names = list(columns) if isinstance(columns, Iterable) else [None]
        if isinstance(columns, str) or not all(isinstance(name, str) for name in names):
            raise InputError("columns is a list of the columns' names, or the training DataFrame.")
        return GivenColumns(tuple(map(str, names)))

    def names_for(self, count: int, own: Iterable[Any] | None) -> list[str]:
        """The user's names, or else the model's `own`, or else x0, x1 and so on."""
        known = None if own is None else [str(name) for name in own]
        if self.names is None:
            return known or unnamed(count)
        if len(self.names) != count:
            raise InputError(
                f"columns has {counted(len(self.names), 'name')}, and the model reads "
                f"{counted(count, 'column')}. Give just those that it was fitted to, in order."
            )
        spelt = [name.replace(" ", "_") for name in known or ()]
        for place, name in enumerate(name.replace(" ", "_") for name in self.names):
            if name in spelt and spelt[place] != name:
                raise InputError(
                    f"columns has {self.names[place]!r} in place {place + 1}, and the model has it "
                    f"in place {spelt.index(name) + 1}. Give the columns in the model's order."
                )
        return list(self.names)
