"""An output's scores and written rules as one sum of trees, over the cells of a grid.

A *tree* here is any partition of the inputs into cubes, its *leaves*. The terms on one column
make one tree, and so does a run of terms that exclude one another, as those of a converted tree do.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nesy.base.bitset import bits
from nesy.base.budget import Budget
from nesy.errors import LimitError
from nesy.logic.formula import (
    FALSE,
    TRUE,
    AnyScore,
    FloatScore,
    Formula,
    Literal,
    all_of,
    evaluate,
    highest,
    score_of,
    size_of,
    walk,
    with_args,
)
from nesy.logic.scoring import scores_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value
from nesy.proofs.scores.boxes import Cells
from nesy.proofs.scores.factors import factors_of
from nesy.simplify.cubes import Cube

_MOST_PIECES, _MOST_NODES, _CACHED_BYTES = 2000, 400, 10**8
_SCORED, _INVALID = -1, -2
"""In place of the class that a written rule gives: none does, or an assumption is broken."""


class _Leaf(NamedTuple):
    cube: Cube
    weights: np.ndarray
    verdict: int = _SCORED


class Margins(NamedTuple):
    """Some answers. An input has one if `every` margin, or else any, adds up to over 0 on it.

    `margins` is `[leaves, margins]`. Rounding may move a sum by `slack`. `answers` are positions.
    """

    margins: np.ndarray
    every: bool
    slack: float
    answers: frozenset[int]

    def deciding(self, sums: np.ndarray) -> np.ndarray:
        """The margin that counts, along the last axis."""
        return sums.min(axis=-1) if self.every else sums.max(axis=-1)


class SumOfTrees:
    """`cubes` has each tree's leaves, from its place in `starts` on, and `tree_of` their trees.

    The first `simple` trees test one column each, and no two of them the same.
    Raises `LimitError` for rules of another shape, or with arithmetic or very long conditions,
    and when the budget is spent.
    """

    def __init__(self, theory: Theory, output: str, cells: Cells, budget: Budget) -> None:
        self.grid, self._cells, self._output = cells.grid, cells, theory.outputs[output]
        self._scores = scores_of(theory, output)
        rules, scores = theory.rules_for(output), list(self._scores.values())
        written = [rule for rule in rules if not score_of(rule.body)]
        compared = [rule.body.args for rule in rules[len(written) :]]
        if len(scores) < 2 or compared != [body.args for body in highest(scores)]:
            raise LimitError("The rules do not end in scores")
        if self.grid.sums:
            raise LimitError("A condition does arithmetic")
        self._none, self._masks = np.zeros(len(scores)), dict[Literal, int]()
        trees = self._scored_trees(scores, budget)
        sizes = sum(abs(np.array([leaf.weights for leaf in tree])).max(axis=0) for tree in trees)
        size, self._slack = float(np.max(sizes)), 0.0
        if isinstance(first := scores[0], FloatScore):
            # Two scores are compared, and each is rounded both by the model and here.
            self._slack = 4 * first.floats.error(len(trees), size) * first.floats.divisor
        self._beyond = 4 * (size + self._slack + 1)
        for assumption in theory.assumptions:
            inside, outside = self._split(assumption, [Cube()])
            trees.append(self._decided(inside, _SCORED) + self._decided(outside, _INVALID))
        left, decided = [Cube()], list[_Leaf]()
        for rule in written:
            inside, left = self._split(rule.body, left)
            decided += self._decided(inside, self._output.position(rule.value))
        self._arrange([*trees, decided + self._decided(left, _SCORED)])

    def _decided(self, cubes: Sequence[Cube], verdict: int) -> list[_Leaf]:
        return [_Leaf(cube, self._none, verdict) for cube in cubes]

    def _scored_trees(self, scores: Sequence[AnyScore], budget: Budget) -> list[list[_Leaf]]:
        """Classes that have a tree of the same shape, as in a forest, share it."""
        trees, shapes = list[list[_Leaf]](), dict[frozenset, list[_Leaf]]()
        alike = defaultdict[tuple[int, ...], list[int]](list)
        for place, score in enumerate(scores):
            alike[tuple(map(id, score.args))].append(place)
        for places in alike.values():
            earlier, table = dict(shapes), np.zeros((1 + len(scores[places[0]].args), len(scores)))
            for place in places:
                table[:, place] = scores[place].constant, *scores[place].weights
            for tree in self._trees_of(scores[places[0]], table, budget):
                budget.check()
                by_cube = {frozenset(leaf.cube.items()): leaf for leaf in tree}
                if (twin := earlier.pop(shape := frozenset(by_cube), None)) is None:
                    trees.append(tree)
                    shapes[shape] = tree
                    continue
                for place, (cube, weights, _) in enumerate(twin):
                    twin[place] = _Leaf(cube, weights + by_cube[frozenset(cube.items())].weights)
        return trees

    def _trees_of(
        self, score: AnyScore, table: np.ndarray, budget: Budget
    ) -> Iterator[list[_Leaf]]:
        """`table` is `[1 + terms, classes]`, for all the scores that have this one's conditions."""
        yield [_Leaf(Cube(), table[0])]
        numbers, terms = list[Any](), list[Formula]()
        for number, term in enumerate(score.args, 1):
            budget.check()
            parts = [term]
            if not self.grid.is_plain(self._cells.cube(term) or {}):
                parts = [all_of(self.grid.tests(cube)) for cube in self._split(term, [Cube()])[0]]
            numbers += [number] * len(parts)
            terms += parts
        # With each term's number for its weight, a leaf's value says which term it is, or is 0.
        numbered = replace(score, weights=tuple(numbers), args=tuple(terms))
        weights = np.vstack([self._none, table[1:]])
        for factor in factors_of(numbered, self._cells, budget):
            yield list(map(_Leaf, factor.cubes, weights[factor.values.astype(int)]))

    def _split(self, formula: Formula, cubes: list[Cube]) -> tuple[list[Cube], list[Cube]]:
        """The pieces of the cubes in which the formula holds, and those in which it does not."""
        is_flat = all(isinstance(arg, Literal) for arg in formula.args)
        if not is_flat and max(size_of([formula]), len(walk([formula]))) > _MOST_NODES:
            raise LimitError("A condition is too long")
        return self._pieces(formula, cubes)

    def _pieces(self, formula: Formula, cubes: list[Cube]) -> tuple[list[Cube], list[Cube]]:
        """By Shannon expansion."""
        inside, outside = list[Cube](), list[Cube]()
        if len(cubes) > _MOST_PIECES or (formula.op in ("highest", "score")):
            raise LimitError("A condition has too many cases")
        if isinstance(formula, Literal):
            axis = self.grid.places[formula.concept]
            if formula not in self._masks:
                self._masks[formula] = self.grid.columns[axis].mask(formula)
            full, mask = self.grid.axes[axis].full, self._masks[formula]
            for cube in cubes:
                own = cube.get(axis, full)
                for side, part in ((inside, own & mask), (outside, own & ~mask)):
                    if part:
                        side.append(cube if part == own else cube | {axis: part})
        elif formula.op in ("and", "or"):
            is_all = formula.op == "and"
            for arg in formula.args:
                holds, fails = self._pieces(arg, cubes)
                (outside if is_all else inside).extend(fails if is_all else holds)
                cubes = holds if is_all else fails
            (inside if is_all else outside).extend(cubes)
        elif not formula.args:
            raise LimitError("A condition does arithmetic")
        else:
            cases: list[tuple[tuple[Formula, ...], list[Cube]]] = [((), cubes)]
            for arg in formula.args:
                cases = [
                    ((*known, truth), part)
                    for known, some in cases
                    for truth, part in zip((TRUE, FALSE), self._pieces(arg, some), strict=True)
                    if part
                ]
                if len(cases) > _MOST_PIECES:
                    raise LimitError("A condition has too many cases")
            for known, some in cases:
                (inside if evaluate([with_args(formula, known)], {})[0] else outside).extend(some)
        return inside, outside

    def _arrange(self, trees: list[list[_Leaf]]) -> None:
        by_axis, joint = defaultdict[int, list[list[_Leaf]]](list), list[list[_Leaf]]()
        for tree in filter(None, trees):
            axes = {axis for leaf in tree for axis in leaf.cube}
            (by_axis[axes.pop()] if len(axes) == 1 else joint).append(tree)
        trees = [*(self._merged(axis, own) for axis, own in by_axis.items()), *joint]
        leaves, sizes = [leaf for tree in trees for leaf in tree], [len(tree) for tree in trees]
        self.simple, self.cubes = len(by_axis), [leaf.cube for leaf in leaves]
        self.starts = np.cumsum([0, *sizes[:-1]])
        self.tree_of = np.repeat(np.arange(len(trees)), sizes)
        self._weights = np.array([leaf.weights for leaf in leaves])
        self._verdicts = np.array([leaf.verdict for leaf in leaves])
        sides = [{axis.full: 0} for axis in self.grid.columns]
        self._side_of = np.zeros((len(sides), len(leaves)), np.int32)
        for number, cube in enumerate(self.cubes):
            for axis, mask in cube.items():
                self._side_of[axis, number] = sides[axis].setdefault(mask, len(sides[axis]))
        self._sides = [self._words(axis, own) for axis, own in enumerate(sides)]
        self.meeting = lru_cache(min(2**15, _CACHED_BYTES // len(leaves)))(self._meeting)
        self.goal = lru_cache(32)(self._goal)

    def _merged(self, axis: int, trees: list[list[_Leaf]]) -> list[_Leaf]:
        """One tree for all those on a column."""
        reached = defaultdict[int, list[_Leaf]](list)
        for leaf in (leaf for tree in trees for leaf in tree):
            for cell in bits(leaf.cube.get(axis, self.grid.axes[axis].full)):
                reached[cell].append(leaf)
        merged: dict[tuple[int, ...], _Leaf] = {}
        for cell, own in reached.items():
            if (key := tuple(map(id, own))) not in merged:
                verdicts = {leaf.verdict for leaf in own}
                verdict = _INVALID if _INVALID in verdicts else max(verdicts)
                merged[key] = _Leaf({axis: 0}, np.sum([x.weights for x in own], axis=0), verdict)
            merged[key].cube[axis] |= 1 << cell
        return list(merged.values())

    def _meeting(self, axis: int, mask: int) -> np.ndarray:
        """`[leaves]`: which have an input in one of these cells of the axis."""
        [words] = self._words(axis, [mask])
        meets = (self._sides[axis][:, words != 0] & words[words != 0]).any(axis=1)
        return meets[self._side_of[axis]]

    def _words(self, axis: int, masks: Iterable[int]) -> np.ndarray:
        """`[masks, words]` of 64 bits."""
        count = self.grid.axes[axis].full.bit_length() // 64 + 1
        joined = b"".join(mask.to_bytes(8 * count, "little") for mask in masks)
        return np.frombuffer(joined, np.uint64).reshape(-1, count)

    def _goal(self, value: Value | None, *, is_wanted: bool) -> Margins:
        """That class, or any other. Any other than None is any answer at all."""
        own = _SCORED if value is None else self._output.position(value)
        margins = np.zeros((len(self.cubes), 1))
        in_first_tree = (self.tree_of == 0)[:, None]
        if value in self._scores:
            place = list(self._scores).index(value)
            margins = np.delete(self._weights[:, [place]] - self._weights, place, axis=1)
            if not self._slack:  # Whole millionths differ by 1, so a half settles a tie.
                margins += in_first_tree * np.where(np.arange(margins.shape[1]) < place, -0.5, 0.5)
        else:
            margins -= in_first_tree * (1 + 2 * self._slack)
        is_written = self._verdicts >= 0
        margins[is_written] += (
            np.where(self._verdicts[is_written, None] == own, 1, -1) * self._beyond
        )
        margins *= 1 if is_wanted else -1
        margins[self._verdicts == _INVALID] -= 2 * self._beyond
        others = set(range(len(self._output.values))) - {own}
        return Margins(margins, is_wanted, self._slack, frozenset([own] if is_wanted else others))
