"""Adding ranking rules to a decision list, by greedy search on its description length.

The decision list search counts errors, so it leaves rows of 40% and of 2% risk together. Here the
labels cost their log loss under the rules' frequencies. The rule that shortens the description most
is put in, at its best place, until none pays for its literals. Each is then taken out and sought
afresh, since later rules change what the earlier should be.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nesy.data.crisp import ABSTAIN
from nesy.logic.formula import Formula, Literal, all_of, negation, walk
from nesy.logic.theory import Theory
from nesy.training.decision_lists.learning import Goal, literal_count
from nesy.training.decision_lists.mdl import dearness
from nesy.training.decision_lists.search import MOST_RULES
from nesy.training.decision_lists.thresholds import best_threshold
from nesy.training.examples import Examples
from nesy.training.ranking.conditions import BinnedColumns, Condition
from nesy.training.ranking.lists import Leeway, Line, ListLimits, Zones, code_length
from nesy.training.ranking.witnesses import witnesses_of

_BEAM, _MOST_CONDITIONS, _TRIED = 3, 3, 256
_SURPLUS, _MARGIN = 1.3, 2.5
"""Nats: what a literal costs besides its name, and what the first ranking rule must gain on top.
With these, noise earns a rule in about one table of a hundred."""
_FEWEST_CHOICES = 20
_LARGE = 6
"""Log loss tells groups apart with fewer rows than errors do, so prices rise this much later."""
_LEAST_SHARE = 1e-3
"""Of the labels' entropy, which a literal must explain. Or else lists would grow with the rows."""

Book = list[list[Line]]
"""The lines of each zone."""


@dataclass(frozen=True)
class _Insertion:
    gain: float
    place: int
    conditions: tuple[Condition, ...]
    is_allowed: bool


def ranked(theory: Theory, examples: Examples, goal: Goal, limits: ListLimits) -> Theory:
    """The list, which ends in `otherwise`, with the ranking rules that the budgets allow."""
    search = ListSearch(theory, examples, goal, limits)
    return search.zones.written_out(search.books()[-1])


class ListSearch:
    def __init__(self, theory: Theory, examples: Examples, goal: Goal, limits: ListLimits) -> None:
        classes, deciding = (
            len(theory.outputs[theory.outputs.names[0]].values),
            examples.deciding(theory),
        )
        self.columns = BinnedColumns.of(examples, limits.unread, limits.trends)
        witnesses = witnesses_of(examples, self.columns.bins, deciding, classes)
        totals = np.bincount(examples.labels, examples.evidence * (deciding != ABSTAIN), classes)
        totals = totals * witnesses
        price = _SURPLUS + math.log(max(self.columns.choices, _FEWEST_CHOICES))
        price *= dearness((totals.sum() - totals.max()) / _LARGE)
        price = max(price, _LEAST_SHARE * float(code_length(totals)))
        class_weights = np.ones(classes) if goal.class_weights is None else goal.class_weights
        self.zones = Zones(theory, examples, limits, class_weights, witnesses, price, deciding)
        most_rules = MOST_RULES if goal.max_rules is None else goal.max_rules
        self._most_lines = most_rules + 1
        self._spare = math.inf if goal.max_literals is None else goal.max_literals
        self._spare -= literal_count(theory.rules)

    def books(self) -> list[Book]:
        """Each stage of the search, from the list as it was given to the best."""
        book = [[line] for line in self.zones.lines]
        stages = [book, *self._grown(book)]
        if len(stages) > 1:
            if (book := self._revised(stages[-1])) is not stages[-1]:
                stages += [book, *self._grown(book)]
            stages.append(self._rounded(stages[-1]))
        return stages

    def _grown(self, book: Book) -> list[Book]:
        """Stages up to the last whose rule clears a margin, which shrinks as rules are found.

        That is the step-up rule of Benjamini and Hochberg (1995): where many groups differ, one
        more is likelier to be real than where none does.
        """
        zones, stages, kept = range(self.zones.limits.written, len(book)), list[Book](), 0
        best = {zone: self._best(book, zone) for zone in zones}
        while waiting := {zone: x for zone, x in best.items() if x is not None}:
            zone = max(waiting, key=lambda zone: waiting[zone].gain)
            # Since this was found, other zones may have taken the room or moved a trend's bounds.
            if self._allows(longer := self._inserted(book, zone, waiting[zone]), zone):
                stages.append(book := longer)
                if waiting[zone].gain * (sum(map(len, book)) - len(book)) >= _MARGIN:
                    kept = len(stages)
            best[zone] = self._best(book, zone)
            if book is not longer and best[zone] == waiting[zone]:
                best[zone] = None
        return stages[:kept]

    def _revised(self, book: Book) -> Book:
        for line in [line for lines in book for line in lines[:-1]]:
            zone = line.zone
            without = _with(book, zone, [x for x in book[zone] if x is not line])
            options = [without]
            if found := self._best(without, zone, line.conditions):
                options.append(self._inserted(without, zone, found))
            for option in options:
                is_shorter = self.zones.cost(option[zone]) < self.zones.cost(book[zone]) - 1e-6
                if is_shorter and self._allows(option, zone):
                    book = option
        return book

    def _best(self, book: Book, zone: int, hint: Sequence[Condition] = ()) -> _Insertion | None:
        """The zone's best new rule, if one pays, by beam search. It also tries parts of `hint`."""
        zones, room = self.zones, self._room(book) - self.zones.sizes[zone]
        at_stake = code_length(zones.counted(book[zone]) * zones.witnesses).sum()
        is_full = room < 1 or sum(map(len, book)) >= self._most_lines
        if is_full or not self.columns.bins or at_stake <= zones.price + zones.rule_price(zone):
            return None
        leeway = self.zones.leeway(book, zone)
        found = self._extensions(book[zone], leeway, ())
        beam = list(dict.fromkeys(x.conditions for x in found))
        if len(hint) > 1:
            beam += [tuple(x for x in hint if x != dropped) for dropped in hint]
        while beam := [x for x in beam if len(x) < min(room, _MOST_CONDITIONS)]:
            longer = [x for start in beam for x in self._extensions(book[zone], leeway, start)]
            # Only a rule that promises more than any so far is worth a further condition.
            to_beat = max((x.gain for x in found if x.is_allowed), default=-math.inf)
            top = max(longer, key=lambda x: x.gain, default=None)
            beam = [top.conditions] if top and top.gain > to_beat - zones.price else []
            found += longer
        paying = (x for x in found if x.is_allowed and x.gain > 0)
        # By the gain for each literal, since a long rule for a small group leaves most rows tied.
        size = zones.sizes[zone]
        return max(paying, key=lambda x: x.gain / (size + len(x.conditions)), default=None)

    def _extensions(
        self, lines: Sequence[Line], leeway: Leeway, start: tuple[Condition, ...]
    ) -> list[_Insertion]:
        """The best few rules, on different columns, that have one condition more than `start`."""
        zones, zone, examples = self.zones, lines[0].zone, self.zones.examples
        inside = self._passing(start, zone)
        rows, counts = zones.rows[zone][inside], zones.counted(lines)
        present = np.flatnonzero(zones.counts[zone])
        cells = zones.groups(lines)[inside] * len(present)
        cells += np.searchsorted(present, examples.labels[rows])
        shape = len(lines), len(present)
        offers = self.columns.offers(rows, cells, examples.evidence[rows], shape)

        # At a place, the rule takes what passes it from the line there and from all later ones.
        witnesses = zones.witnesses[present]
        had, taken = counts[:, present] * witnesses, offers.passing * witnesses
        saved = code_length(had) - code_length(np.maximum(had - taken, 0))
        gains = _from_each_on(saved) - code_length(_from_each_on(taken))
        costs = offers.costs + sum(condition.cost for condition in start)
        gains -= zones.price * costs[:, None] + zones.rule_price(zone)
        tried = _TRIED * (8 if zones.limits.trends else 1)
        best = np.argsort(-gains.round(6), axis=None, kind="stable")[:tried]
        best = best[: max(_TRIED, np.count_nonzero(gains > 0))]
        offered, places = np.unravel_index(best, gains.shape)

        moved = np.zeros((len(best), *counts.shape))
        moved[..., present] = offers.passing[offered]
        moved *= (np.arange(len(lines)) >= places[:, None])[..., None]
        after = _put(np.maximum(counts - moved, 0), moved.sum(axis=1), places)
        own = np.zeros((len(best), len(zones.limits.trends)), int)
        if zones.limits.trends:
            pairs = zip(
                offers.columns[offered].tolist(), offers.masks[offered].tolist(), strict=True
            )
            own = np.array([self.columns.polarities(*pair) for pair in pairs]) | self._polarities(
                start
            )
        others = np.broadcast_to(self._own(lines), (len(best), len(lines), own.shape[1]))
        allowed = zones.allows(zone, after, _put(others, own, places), leeway)

        # The best of all is kept even if it is not allowed, since a further condition may mend it.
        choices = np.flatnonzero(allowed)
        firsts = np.sort(np.unique(offers.columns[offered[choices]], return_index=True)[1])
        return [
            _Insertion(
                round(float(gains[offered[x], places[x]]), 6),
                int(places[x]),
                (*start, offers.condition(offered[x])),
                bool(allowed[x]),
            )
            for x in dict.fromkeys([0, *choices[firsts[:_BEAM]].tolist()])
        ]

    def _rounded(self, book: Book) -> Book:
        """Each threshold moved to the roundest number that is about as good on the rows."""
        for zone, lines in enumerate(book):
            for place, line in enumerate(lines):
                for index in range(len(line.tests)):
                    moved = self._with_round_threshold(book[zone], place, index)
                    if moved and self._allows(option := _with(book, zone, moved), zone):
                        book = option
        return book

    def _with_round_threshold(self, lines: list[Line], place: int, index: int) -> list[Line] | None:
        zones, line, examples = self.zones, lines[place], self.zones.examples
        test = line.tests[index]
        [literal] = (x for x in walk([test]) if isinstance(x, Literal))
        if literal.op not in (">", "<="):
            return None
        before, after = line.tests[:index], line.tests[index + 1 :]
        near = zones.holding(
            all_of([Literal(literal.concept, "decided"), *before, *after]), line.zone
        )
        near &= zones.groups(lines) >= place
        rows, later = zones.rows[line.zone][near], zones.groups(lines[place + 1 :])[near]
        counts, labels = zones.counted(lines) * zones.witnesses + 0.5, examples.labels[rows]
        log_probs = np.log(counts / counts.sum(axis=1, keepdims=True))
        gain = log_probs[place, labels] - log_probs[place + 1 + later, labels]
        gain *= examples.evidence[rows] * zones.witnesses[labels]
        takes_high = (literal.op == ">") == (test is literal)
        values = np.asarray(examples.cells[literal.concept])[rows]
        value = best_threshold(
            values, gain if takes_high else -gain, literal.value, zones.price / 4
        )
        moved: Formula = replace(literal, value=value)
        tests = (*before, moved if test is literal else negation(moved), *after)
        line = replace(line, tests=tests, rows=zones.holding(all_of(tests), line.zone))
        return [*lines[:place], line, *lines[place + 1 :]]

    def _inserted(self, book: Book, zone: int, found: _Insertion) -> Book:
        conditions, lines = found.conditions, book[zone]
        tests = tuple(self.columns.formula(x.column, x.mask) for x in conditions)
        rows = self._passing(conditions, zone)
        line = Line(zone, rows, conditions, tests, self._polarities(conditions))
        return _with(book, zone, [*lines[: found.place], line, *lines[found.place :]])

    def _allows(self, book: Book, zone: int) -> bool:
        if self._room(book) < 0 or sum(map(len, book)) > self._most_lines:
            return False
        counts, own = self.zones.counted(book[zone]), self._own(book[zone])
        return bool(
            self.zones.allows(zone, counts[None], own[None], self.zones.leeway(book, zone))[0]
        )

    def _room(self, book: Book) -> float:
        """The literals that are left."""
        added = (line for lines in book for line in lines[:-1])
        return self._spare - sum(self.zones.sizes[x.zone] + len(x.conditions) for x in added)

    def _passing(self, conditions: Sequence[Condition], zone: int) -> np.ndarray:
        rows = self.zones.rows[zone]
        inside = np.ones(len(rows), bool)
        for condition in conditions:
            inside &= self.columns.passes(condition)[rows]
        return inside

    def _polarities(self, conditions: Sequence[Condition]) -> np.ndarray:
        found = np.zeros(len(self.zones.limits.trends), int)
        for condition in conditions:
            found |= np.array(self.columns.polarities(condition.column, condition.mask), int)
        return found

    def _own(self, lines: Sequence[Line]) -> np.ndarray:
        own = np.zeros((len(lines), len(self.zones.limits.trends)), int)
        for row, line in zip(own, lines, strict=True):
            row[:] = line.polarities
        return own


def _with(book: Book, zone: int, lines: list[Line]) -> Book:
    return [*book[:zone], lines, *book[zone + 1 :]]


def _from_each_on(amounts: np.ndarray) -> np.ndarray:
    """Sums along the second axis, from each place to the end."""
    return amounts[:, ::-1].cumsum(axis=1)[:, ::-1]


def _put(lists: np.ndarray, new: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each of `[options, lines, n]` with its line of `[options, n]` put in at its place."""
    slots, places = np.arange(lists.shape[1] + 1), places[:, None]
    order = np.where(slots == places, lists.shape[1], slots - (slots > places))
    return np.take_along_axis(np.concatenate([lists, new[:, None]], axis=1), order[..., None], 1)
