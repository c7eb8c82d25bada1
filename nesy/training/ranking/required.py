"""Ranking under requirements, and meeting those that are about probabilities.

Ranking rules that keep every decision keep every property of the decisions too. A probability is a
rule's frequency and is never bent, so a property of it can be met only by the choice of rules.
Several lists are grown in which the frequencies keep to the trends and the bounds: from the rules
that decide best, and from none. The shortest description that is proved wins.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nesy.base.options import option
from nesy.data.crisp import holding
from nesy.errors import LimitError, listed
from nesy.logic.formula import TRUE, Formula
from nesy.logic.properties import Independent, Monotone
from nesy.logic.theory import Rule, Theory
from nesy.model.frequencies import smoothed
from nesy.proofs.verdict import Verdict
from nesy.training.cegis.learning import Requirements, excess
from nesy.training.cegis.shapes import slopes_of
from nesy.training.decision_lists.costs import Costs
from nesy.training.decision_lists.learning import Goal, literal_count
from nesy.training.examples import Examples
from nesy.training.ranking.bounds import Bound, bounds_in
from nesy.training.ranking.lists import ListLimits, code_length
from nesy.training.ranking.search import ListSearch, ranked
from nesy.training.ranking.trends import Trend, falls, moves_by

_MOST_ORDERS = 60
"""Reorderings that are tried in one step."""


def learn_required(
    requirements: Requirements,
    examples: Examples,
    goal: Goal,
    verdicts: Callable[[Theory], list[Verdict]],
    *,
    must_meet: bool,
) -> Theory:
    """A ranked list with the properties. `verdicts` judges a list under these rows' frequencies.

    If none is found, it raises or, without `must_meet`, gives the best that it tried.
    """
    drafts = _Drafts(requirements, examples, goal)
    decided = drafts.falling(requirements.learn(examples, goal))
    if not requirements.on_probabilities:
        # Scores that run against a monotone decision are mended if that costs next to no accuracy.
        if drafts.breaches(decided).any():
            errors = drafts.errors(decided)
            starts = [x for x in drafts.starts(decided) if not drafts.breaches(x).any()]
            for theory in drafts.grown(starts, decided):
                is_close = drafts.errors(theory) <= errors + math.sqrt(errors)
                if is_close and _all(verdicts(theory)):
                    return theory
        return ranked(decided, examples, goal, drafts.limits(decided, is_open=False))

    judged = []
    for theory in drafts.grown(drafts.starts(decided), decided):
        if _all(found := verdicts(theory)):
            return theory
        judged.append((theory, [x for x in found if x.verdict in ("refuted", "unknown")]))
    theory, failed = min(judged, key=lambda pair: len(pair[1]))
    if not failed or not must_meet:
        return theory  # With no failure, some requirement is vacuous, and certifying will say so.
    raise LimitError(
        f"No rulebook was found that meets {listed(repr(x.name) for x in failed)}. A rule's "
        "probabilities are the frequencies among its training rows, and none is bent to fit a "
        f"requirement. A scorecard's can be: fit with {option('reasoner', 'linear')}. Or loosen "
        "the requirement, the budget or the written rules. Of the nearest rulebook:\n"
        + "\n".join(map(str, failed))
    )


def _all(verdicts: Sequence[Verdict]) -> bool:
    return all(verdict.proved for verdict in verdicts)


@dataclass(frozen=True, eq=False)
class _Drafts:
    """Every list here starts with the written rules and ends with `otherwise`."""

    requirements: Requirements
    examples: Examples
    goal: Goal
    _known_moves: dict[tuple[Formula, ...], list[np.ndarray]] = field(default_factory=dict)

    @cached_property
    def _unread(self) -> set[str]:
        claims = self.requirements.shapes.claims
        named = (name for x in claims if isinstance(x, Independent) for name in x.columns)
        return {*self.requirements.twins, *named}

    @cached_property
    def _trends(self) -> list[Trend]:
        shapes, trends = self.requirements.shapes, []
        for claim in shapes.claims:
            if isinstance(claim, Monotone) and claim.column in self.examples.cells:
                column, slopes = shapes.written.vocabulary[claim.column], slopes_of(shapes, claim)
                trends.append(Trend(column, slopes, shapes.order(claim), claim.from_blank))
        return trends

    @cached_property
    def _bounds(self) -> list[Bound]:
        claims, output = self.requirements.on_probabilities, self.requirements.demands.output
        return bounds_in(claims, output, self.examples.cells.keys() - self._unread)

    @cached_property
    def _costs(self) -> np.ndarray:
        classes = len(self.requirements.demands.output.values)
        return Costs.of(self.examples, self.goal.class_weights, classes).by_row

    def errors(self, theory: Theory) -> float:
        return float(self._costs[self.examples.predicted(theory) != self.examples.labels].sum())

    def _counts(self, theory: Theory) -> np.ndarray:
        return replace(self.examples, weights=self.examples.evidence).counts(theory)

    def _moves(self, theory: Theory) -> list[np.ndarray]:
        bodies = tuple(rule.body for rule in theory.rules)
        if bodies not in self._known_moves:
            scope = self.requirements.demands.scope
            self._known_moves[bodies] = [trend.moves(theory, scope) for trend in self._trends]
        return self._known_moves[bodies]

    def breaches(self, theory: Theory, *, roughly: bool = False) -> np.ndarray:
        """`[rules]`: how far each runs against the trends. A fall counts for the earlier rule."""
        probs = smoothed(self._counts(theory), self.goal.class_weights)
        total = np.zeros((len(probs), len(probs)))
        for place, trend in enumerate(self._trends):
            if roughly:
                moves = moves_by(np.array([trend.polarity(rule.body) for rule in theory.rules]))
            else:
                moves = self._moves(theory)[place]
            total += falls(probs @ trend.toward, moves)
        return np.triu(total + total.T).max(axis=1)

    def limits(self, theory: Theory, *, is_open: bool) -> ListLimits:
        """With `is_open`, the rows of a learnt `otherwise` may get other classes."""
        limits, count = ListLimits.after(self.requirements.written, theory), len(theory.rules)
        deciding = self.examples.deciding(theory)
        bounds: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for bound in self._bounds:
            inside = holding(bound.where, self.examples.cells, len(self.examples))
            for zone in np.unique(deciding[inside]).tolist():
                least, most = bounds.get(zone, (bound.least, bound.most))
                bounds[zone] = np.maximum(least, bound.least), np.minimum(most, bound.most)
        settled = {*limits.settled, *range(count - is_open)}
        return replace(
            limits,
            settled=settled,
            unread=self._unread,
            trends=self._trends,
            moves=self._moves(theory),
            bounds=bounds,
        )

    def falling(self, theory: Theory, free: Collection[int] = ()) -> Theory:
        """Reordered where that mends a trend.

        A rule passes only those of its own class, which changes no decision, or the `free` places.
        """
        first, best = len(self.requirements.demands.first), theory
        amount = self.breaches(theory, roughly=True).sum() if self.breaches(theory).any() else 0
        while amount > 0:
            rules, options = best.rules, []
            for place in range(first, len(rules) - 2):
                for later in range(place + 1, len(rules) - 1):
                    is_free = place in free and later in free
                    if rules[later].value != rules[place].value and not is_free:
                        break
                    moved = *rules[:place], rules[later], *rules[place:later], *rules[later + 1 :]
                    options.append(replace(theory, rules=moved))
            amounts = [self.breaches(x, roughly=True).sum() for x in options[:_MOST_ORDERS]]
            if not amounts or min(amounts) >= amount - 1e-9:
                break
            best, amount = options[int(np.argmin(amounts))], min(amounts)
        return best if self.breaches(best).sum() < self.breaches(theory).sum() else theory

    def grown(self, starts: Sequence[Theory], decided: Theory) -> list[Theory]:
        """Ranked lists, best first. Those that grow from `decided` keep its decisions."""
        found: list[tuple[float, Theory]] = []
        for start in starts:
            limits = self.limits(start, is_open=start is not decided)
            search = ListSearch(start, self.examples, self.goal, limits)
            zones, books = search.zones, search.books()
            # An earlier stage may be proved where the last is not.
            for place in dict.fromkeys([len(books) - 1, len(books) // 2, 0]):
                theory = zones.written_out(books[place])
                labels = code_length(self._counts(theory) * zones.witnesses).sum()
                length = labels + zones.price * literal_count(theory.rules) / 2
                found.append((length + self.errors(theory), theory))
        return [theory for _, theory in sorted(found, key=lambda pair: round(pair[0], 6))]

    def starts(self, decided: Theory) -> list[Theory]:
        """The rules that decide best, and none, each with and without rules for the bounds."""
        first = self.requirements.demands.first
        fixed = (*first, *self.requirements.guards)
        bare = self._by_majority(replace(decided, rules=(*fixed, decided.rules[-1])), [len(fixed)])
        starts = [decided, bare]
        if (pruned := self._pruned(decided)) is not decided:
            starts.append(pruned)
        bodies = [x.guard(self.examples, self.goal.class_weights) for x in self._bounds]
        if rules := [replace(decided.rules[-1], body=x) for x in bodies if x is not TRUE]:
            for start, place in ((bare, len(fixed)), (decided, len(first))):
                guarded = replace(start, rules=(*start.rules[:place], *rules, *start.rules[place:]))
                places = [*range(place, place + len(rules)), len(guarded.rules) - 1]
                guarded = self.falling(self._by_majority(guarded, places), places[:-1])
                starts.append(self._pruned(guarded, rules))
        return [start for start in starts if not any(excess(start, self.goal))]

    def _by_majority(self, theory: Theory, places: Sequence[int]) -> Theory:
        """The rules at these places give their likeliest class, but for a written `otherwise`."""
        demands, rules = self.requirements.demands, list(theory.rules)
        counts = self._counts(theory)
        probs = smoothed(counts, self.goal.class_weights)
        for place in places:
            if counts[place].any() and not (rules[place].is_default and demands.otherwise):
                rules[place] = replace(
                    rules[place], value=demands.output.values[probs[place].argmax()]
                )
        return replace(theory, rules=tuple(rules))

    def _pruned(self, theory: Theory, kept: Sequence[Rule] = ()) -> Theory:
        """Without the learnt rules that run against a trend, the worst first."""
        needed = [
            x.body for x in (*self.requirements.demands.first, *self.requirements.guards, *kept)
        ]
        while (
            amounts := self.breaches(theory) * [x.body not in needed for x in theory.rules]
        ).any():
            place = int(amounts.argmax())
            theory = replace(theory, rules=(*theory.rules[:place], *theory.rules[place + 1 :]))
            theory = self._by_majority(theory, [len(theory.rules) - 1])
        return theory
