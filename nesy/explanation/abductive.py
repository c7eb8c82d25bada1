"""Abductive and contrastive explanations of one answer.

An abductive explanation (AXp, or sufficient reason) is a subset-minimal set of the row's values
that forces the answer, found by deletion (Ignatiev, Narodytska and Marques-Silva, AAAI 2019). A
contrastive one (CXp; Ignatiev, Narodytska, Asher and Marques-Silva, AIxIA 2020) is a minimal set of
columns that can alter it. This finds a smallest, with near values: a counterfactual explanation.
Both need the rule that decided the row, and range over every input that the model takes.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress, islice, product
from typing import Any

import numpy as np

from nesy.base.bitset import mask_of
from nesy.base.budget import Budget
from nesy.data.crisp import column_of, decide_cells, holding
from nesy.errors import LimitError
from nesy.explanation.actionability import is_one_hot
from nesy.explanation.explanation import Question
from nesy.explanation.moves import Moves, distance, grid_for
from nesy.logic.formula import (
    FALSE,
    Count,
    Formula,
    Literal,
    all_of,
    any_of,
    describing,
    evaluate,
    names_in,
)
from nesy.logic.numerals import LARGEST
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value, World, exact, is_number
from nesy.model.tabular import can_abstain
from nesy.proofs.space import Region, Space
from nesy.records.fitted import OneHot
from nesy.simplify.discretisation import NumberAxis, decimals

_MOST_CHANGES = 8
"""How many sets of columns, all equally few, are compared for the nearest change."""


class RuleExplainer:
    """Asks z3. Its results hold wherever a proof does, and also where a column of `blank` is blank.

    A change is one that could be made: see `Moves`, and `one_hot` for the columns of 0 and 1.
    """

    def __init__(self, theory: Theory, blank: frozenset[str], one_hot: Sequence[OneHot]) -> None:
        self._theory = theory
        self._groups = {group.names: is_one_hot(group, theory.vocabulary) for group in one_hot}
        self.grid = grid_for(theory, one_hot, [x for x in theory.filled if x not in blank])
        self._axes = {axis.concept.name: axis for axis in self.grid.columns}
        self._space = Space(theory, self.grid, (), Budget(0))
        self._summed = names_in(self.grid.sums)
        self._assumed = self._space.region(all_of(theory.assumptions))
        self._answering = {name: self._space.answering(name) for name in theory.outputs.names}

    def sufficient(self, row: World, said: World, budget: Budget) -> tuple[tuple[str, ...], bool]:
        """An AXp, and whether it is minimal."""
        kept, against = self._start(row, budget), [self._assumed]
        # Where the row breaks an assumption, the reason is what keeps it from meeting them.
        if evaluate([self._assumed.formula], row)[0]:
            against.append(self._other(said))
        with contextlib.suppress(LimitError):
            self._shrink(kept, against)
            return tuple(kept), True
        return tuple(kept), False

    def changes(
        self, row: World, said: World, moves: Moves, budget: Budget
    ) -> tuple[tuple[World, ...], bool]:
        """Some changes of the fewest columns, and whether the search ended."""
        same, question = self._start(row, budget), moves.question
        if question.toward is None:
            goal = self._other(said)
        else:
            goal = self._answering[question.outputs[0]][question.toward]
        wanted = [self._assumed, goal, self._possible(same, row, moves)]
        changes, is_finished = list[World](), False
        with contextlib.suppress(LimitError):
            for world, names in self._fewest(same, wanted):
                ways = self._nearest(row, {name: world[name] for name in names}, said, moves)
                changes = ways if changes and len(names) != len(changes[0]) else changes + ways
            is_finished = True
        if len(changes) > 1 and can_abstain(self._theory):  # An answer is of more use than none.
            cells = self._cells([{**row, **change} for change in changes])
            answered = map(all, decide_cells(self._theory, cells, len(changes)) >= 0)
            changes = list(compress(changes, answered)) or changes
        return tuple(changes), is_finished

    def _start(self, row: World, budget: Budget) -> dict[str, Region]:
        """For each column, the inputs in which it is as in the row."""
        self._space.budget = budget
        self._space.refresh()
        return {name: self._same(name, row[name]) for name in self._axes}

    def _other(self, said: World) -> Region:
        return ~Region.of_all([self._answering[name][value] for name, value in said.items()])

    def _same(self, name: str, value: Value | None) -> Region:
        if name in self._summed:
            return self._space.region(describing({name: value}))
        return self._space.sides({self.grid.places[name]: 1 << self._axes[name].cell(value)})[0]

    def _possible(self, same: Mapping[str, Region], row: World, moves: Moves) -> Region:
        """The rows in which each column, and each one-hot group, is as it was or can be."""
        sides, cases = dict[int, int](), list[Formula]()
        for name, axis in self._axes.items():
            if name in self._summed and isinstance(axis, NumberAxis):
                cases.append(any_of([same[name].formula, _within(name, row[name], moves)]))
                continue
            cells = map(axis.cell, [row[name], *moves.values(name, row[name])])
            sides[self.grid.places[name]] = mask_of(cells)
        for names, is_valid in self._groups.items():
            cases.append(any_of([all_of(same[name].formula for name in names), is_valid]))
        return Region.of_all([*self._space.sides(sides), self._space.region(all_of(cases))])

    def _shrink(self, kept: dict[str, Region], against: list[Region]) -> None:
        """Delete from `kept` down to an AXp. Columns outside an unsatisfiable core go at once."""
        for name in list(kept)[::-1]:
            rest = [region for other, region in kept.items() if other != name]
            if name in kept and (core := self._space.core([*rest, *against])) is not None:
                for other in [other for other, region in kept.items() if region not in core]:
                    del kept[other]

    def _fewest(
        self, same: Mapping[str, Region], wanted: list[Region]
    ) -> Iterator[tuple[World, list[str]]]:
        """Wanted inputs that differ in ever fewer columns, and then in other sets of that many."""
        space, seen = self._space, list[Region]()
        differs = tuple((~region).formula for region in same.values())

        def within(most: int, *more: Region) -> tuple[World, list[str]] | None:
            world = space.world([*wanted, *more, space.region(Count("<=", most, differs))])
            if world is None:
                return None
            return world, [n for n, x in same.items() if not evaluate([x.formula], world)[0]]

        if not space.meets({}, *wanted):
            return
        low, high, step = 0, len(same), 1
        best = None
        while low < high or best is None:
            most = min(low + step, high) if best is None else (low + high) // 2
            if (found := within(most)) is None:
                low, step = most + 1, step * 2
            else:
                best, high = found, len(found[1])
                yield found
        while len(seen) < _MOST_CHANGES - 1:
            seen.append(space.region(any_of(same[name].formula for name in best[1])))
            if (best := within(high, *seen)) is None:
                return
            yield best

    def _nearest(self, row: World, change: World, said: World, moves: Moves) -> list[World]:
        """Each column in turn moves back toward the row. For the last, all ways are kept."""
        ways = [change]
        for name in change:
            concept, start = self._theory.vocabulary[name], ways[0]
            values = moves.values(name, row[name])
            if name in self._summed and concept.open:
                values = [*values, *self._at_bounds(name, {**row, **start}, row[name], moves)]
            ranked = sorted(dict.fromkeys(values), key=partial(distance, concept, row[name]))
            tried = [{**start, name: value} for value in ranked]
            cells = self._cells([{**row, **way} for way in tried])
            answers = decide_cells(self._theory, cells, len(tried))
            fits = is_wanted(self._theory, answers, said, moves.question)
            groups = (valid for names, valid in self._groups.items() if name in names)
            fits &= holding(all_of([self._assumed.formula, *groups]), cells, len(tried))
            if not (ways := [way for way, good in zip(tried, fits, strict=True) if good]):
                raise LimitError("The change needs a number that the column does not hold")
        return ways

    def _at_bounds(self, name: str, world: World, start: Any, moves: Moves) -> Iterator[Value]:
        """Attainable numbers beside the world's, and beside each at which a sum meets its bound."""
        attainable, edges = moves.attainable[name], [world[name]]
        for comparison in self.grid.sums:
            factors, total = comparison.difference()
            others: dict[str, Any] = {other: world[other] for other in factors if other != name}
            if not factors.get(name) or not all(map(is_number, others.values())):
                continue
            total += sum(factors[other] * exact(x) for other, x in others.items())
            if abs(root := -total / factors[name]) < 1e308:
                edges.append(float(root))
        for edge, upward in product(filter(is_number, edges), (True, False)):
            numbers = attainable.rounded(edge, upward=upward, start=start)
            for number in islice(numbers, 2 + 2 * min(decimals(edge), 2)):
                is_permitted = moves.question.permits(attainable.concept, start, number)
                if number != start and is_permitted and attainable.allows(number):
                    yield number

    def _cells(self, worlds: list[World]) -> dict:
        return {n: column_of(x.concept, [w[n] for w in worlds]) for n, x in self._axes.items()}


def _within(name: str, start: Value | None, moves: Moves) -> Formula:
    """The numbers to which a column in a sum may move, but for their decimals."""
    question, (low, high, _) = moves.question, moves.attainable[name].range
    if name in question.fixed or (start is None and name in question.only_up | question.only_down):
        return FALSE
    tests = [Literal(name, "decided")]
    for op, bound, applies in (
        (">=", low, low > -LARGEST),
        ("<=", high, high < LARGEST),
        (">", start, name in question.only_up),
        ("<", start, name in question.only_down),
    ):
        if applies:
            tests.append(Literal(name, op, bound))
    return all_of(tests)


def is_wanted(theory: Theory, answers: np.ndarray, said: World, question: Question) -> np.ndarray:
    """`[rows]`: which of `[rows, outputs]` answers are the change that was asked for."""
    if question.toward is not None:
        [name] = question.outputs
        wanted = theory.outputs[name].position(question.toward)
        return answers[:, theory.outputs.index(name)] == wanted
    own = [-1 if x is None else theory.outputs[name].position(x) for name, x in said.items()]
    return (answers[:, [theory.outputs.index(name) for name in said]] != own).any(axis=1)
