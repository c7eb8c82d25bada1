"""The searches behind the explanations of some rows by exact rules, shared among rows of a kind."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from threading import Lock

import numpy as np

from nesy.base.budget import Budget
from nesy.errors import LimitError
from nesy.explanation.abductive import RuleExplainer
from nesy.explanation.actionability import Actions
from nesy.explanation.explanation import Question, Reason, Searched
from nesy.explanation.measures import Strength, by_decision, by_frequencies, by_scores
from nesy.explanation.moves import Moves, grid_for
from nesy.explanation.reason_codes import ReasonFinder
from nesy.explanation.recourse import recourse
from nesy.explanation.score_search import ScoreExplainer
from nesy.logic.formula import all_of, conjuncts, score_of
from nesy.logic.scoring import scores_of
from nesy.logic.theory import Rule, Theory, forbids_blank
from nesy.logic.vocabulary import Value, World
from nesy.model.predictions import Predictions
from nesy.records.fitted import OneHot
from nesy.simplify.cubes import Cube
from nesy.simplify.discretisation import Grid

_MOST_JOINT = 200
"""An ensemble has more conditions than this, and few plateaus for them to lead off."""
_LEAST_SETUP = 2
"""Seconds. However short the limit, a model of a usual size is searched."""
_KEPT = deque[tuple[Hashable, ScoreExplainer]](maxlen=4)


@lru_cache(maxsize=8)
def _by_rules(
    theory: Theory, blank: frozenset[str], one_hot: tuple[OneHot, ...]
) -> tuple[RuleExplainer, Lock]:
    """Cached, since making one takes longer than explaining a row."""
    return RuleExplainer(_deciding(theory), blank, one_hot), Lock()


def _deciding(theory: Theory) -> Theory:
    """Without the rules that only rank: each lies within a next one that has its value."""
    if theory.relation != "exact" or any(conjuncts(x.body) is None for x in theory.rules):
        return theory
    grid, kept = Grid(theory.vocabulary, theory.formulas, ()), list[Rule]()
    for rule in reversed(theory.rules):
        if kept and rule.head == kept[-1].head:
            own, wider = grid.cube(rule.body), grid.cube(kept[-1].body)
            if own and wider is not None and all(not own.get(a, -1) & ~x for a, x in wider.items()):
                continue
        kept.append(rule)
    return replace(theory, rules=tuple(kept[::-1]))


def _by_scores(
    theory: Theory, output: str, one_hot: tuple[OneHot, ...], budget: Budget
) -> ScoreExplainer | None:
    """None if the rules have another shape. Raises `LimitError` if the time runs out.

    The last few are kept by their theory's identity, since hashing a forest takes seconds.
    """
    if not scores_of(theory, output):
        return None
    key = id(theory), output, one_hot
    if found := next((x for own, x in tuple(_KEPT) if own == key), None):
        return found
    try:
        found = ScoreExplainer(theory, output, one_hot, budget)
    except LimitError:
        budget.check()
        return None
    _KEPT.append((key, found))  # It holds the theory, so no other gets that identity.
    return found


class Searches:
    """Scores are searched by branch and bound where they allow it, and all else by z3."""

    def __init__(
        self, theory: Theory, actions: Actions, question: Question, seconds: float, rows: int
    ) -> None:
        """Each of the `rows` has so many `seconds`, and gives its share to the preparation."""
        self._theory, self._actions = theory, actions
        [output, *others], groups = question.outputs, actions.groups
        whole, budget = Budget(seconds * rows), Budget(max(seconds * rows, _LEAST_SETUP))
        try:
            self._scored = None if others else _by_scores(theory, output, groups, budget)
            self._is_late = False
        except LimitError:
            self._scored, self._is_late = None, True
        self._seconds = max(whole.left / max(rows, 1), seconds / 4)
        self._grid = self._scored.grid if self._scored else grid_for(theory, groups)
        self._usual = Moves(self._grid, actions.usual, groups, question)
        self._wider = Moves(self._grid, actions.wider, groups, question)
        self._free = Moves(self._grid, actions.references, groups, Question(question.outputs))
        self._sufficient: dict[Hashable, tuple[tuple[str, ...], bool]] = {}
        self._changed: dict[Hashable, tuple[tuple[World, ...], bool]] = {}

    def _typed(self, row: World) -> World:
        return {**row, **{name: 0 for name in self._theory.untyped if row.get(name) is not None}}

    def _kind(self, row: World) -> Hashable:
        return tuple(self._free.kind(name, row[name]) for name in self._free.axes)

    def _rules_for(self, row: World) -> tuple[RuleExplainer, Lock]:
        blank = frozenset(name for name in self._theory.filled if row[name] is None)
        return _by_rules(self._theory, blank, self._actions.groups)

    def searched(self, row: World, said: World) -> Searched:
        if self._is_late:
            return Searched(tuple(self._free.axes), (), is_minimal=False)
        found, filling = self._searched(row, said), self._actions.filling
        changes = ({name: filling(name, x) for name, x in own.items()} for own in found.changes)
        return found._replace(changes=tuple(changes))

    def _searched(self, row: World, said: World) -> Searched:
        row, question = self._typed(row), self._usual.question
        if (kind := self._kind(row)) not in self._sufficient:
            explainer, lock = (self._scored, Lock()) if self._scored else self._rules_for(row)
            with lock:
                self._sufficient[kind] = explainer.sufficient(row, said, Budget(self._seconds / 2))
        names, is_minimal = self._sufficient[kind]
        if question.toward is not None and said[question.outputs[0]] == question.toward:
            return Searched(names, (), is_minimal)
        budget = Budget(self._seconds / 2)
        changes, is_finished = self._changes(row, said, self._usual, budget)
        if changes or self._actions.usual == self._actions.wider:
            return Searched(names, changes, is_minimal and is_finished)
        changes, is_finished = self._changes(row, said, self._wider, budget)
        return Searched(names, changes, is_minimal and is_finished, is_unusual=bool(changes))

    def _changes(
        self, row: World, said: World, moves: Moves, budget: Budget
    ) -> tuple[tuple[World, ...], bool]:
        # The search of scores keeps only the change that is nearest to the row's own numbers.
        key = id(moves), tuple(row.values()) if self._scored else self._kind(row)
        if key not in self._changed and self._scored:
            self._changed[key] = recourse(self._scored, row, said, moves, budget)
        elif key not in self._changed:
            explainer, lock = self._rules_for(row)
            with lock:
                self._changed[key] = explainer.changes(row, said, moves, budget)
        return self._changed[key]

    def reasons(
        self, predictions: Predictions, rows: Sequence[World], said: Sequence[World]
    ) -> list[tuple[str | None, tuple[Reason, ...]]]:
        """For each row, the name of a measure and its reason codes."""
        found: list[tuple[str | None, tuple[Reason, ...]]] = [(None, ())] * len(rows)
        [output, *others], theory = self._free.question.outputs, self._theory
        is_tabular = any(axis.concept.open for axis in self._grid.columns)
        if others or not self._grid.columns or not (is_tabular or scores_of(theory, output)):
            return found
        assumed = all_of(x for x in theory.assumptions if not forbids_blank(x, theory))
        finder, filling = ReasonFinder(self._free, assumed, self._joint), self._actions.filling
        for (own, rival), numbers in self._by_contest(predictions, said).items():
            kinds = defaultdict[Hashable, list[int]](list)
            for number in numbers:
                kinds[self._kind(self._typed(rows[number]))].append(number)
            left, escape = list(kinds.values()), partial(self._escape, {output: own})
            for measure in self._measures(predictions, own, rival):
                firsts = [self._typed(rows[alike[0]]) for alike in left]
                codes = finder.reasons(firsts, measure, escape)
                for alike, reasons in zip(left, codes, strict=True):
                    filled = [replace(x, reference=filling(x.column, x.reference)) for x in reasons]
                    for number in alike:
                        found[number] = measure.name, finder.of_row(filled, rows[number])
                if not (left := [x for x, some in zip(left, codes, strict=True) if not some]):
                    break
        return found

    def _escape(self, said: World, row: World) -> World | None:
        if self._is_late:
            return None
        changes, _ = self._changes(row, said, self._free, Budget(self._seconds / 4))
        return next(iter(changes), None)

    @cached_property
    def _joint(self) -> list[Cube]:
        bodies = [rule.body for rule in self._theory.rules_for(self._free.question.outputs[0])]
        terms = [*bodies, *(x for score in filter(None, map(score_of, bodies)) for x in score.args)]
        if len(terms) > _MOST_JOINT:
            return []
        cubes = (self._grid.cube(term) for term in terms if conjuncts(term))
        return [cube for cube in cubes if cube and len(cube) > 1]

    def _by_contest(
        self, predictions: Predictions, said: Sequence[World]
    ) -> dict[tuple[Value, Value | None], list[int]]:
        """The answered rows, by their class and, if scores decided, the one that it beat."""
        [output], toward = self._free.question.outputs, self._usual.question.toward
        rules, concept = self._theory.rules_for(output), self._theory.outputs[output]
        scores, contests = scores_of(self._theory, output), defaultdict(list)
        for number, answers in enumerate(said):
            if (own := answers[output]) is None:
                continue
            rival = None
            if len(scores) > 1 and score_of(rules[predictions.deciding[output][number]].body):
                points = predictions.points[output][number].copy()
                points[concept.position(own)] = np.nan
                is_asked = toward in scores and toward != own
                rival = toward if is_asked else concept.values[np.nanargmax(points)]
            contests[own, rival].append(number)
        return contests

    def _measures(
        self, predictions: Predictions, own: Value, rival: Value | None
    ) -> Iterator[Strength]:
        """A rule may decide against the frequencies, and then only the decision has reasons."""
        theory, fitted, [output] = self._theory, predictions.fitted, self._free.question.outputs
        if rival is not None:
            yield by_scores(theory, output, own, rival)
            return
        if fitted is not None and fitted.counts is not None:
            yield by_frequencies(theory, fitted, own)
        yield by_decision(theory, output, own)
