"""Learning a decision list that has required properties, by counterexample-guided repair.

Drafts are edited until z3 finds no violation. `certified` then proves the finished model afresh.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product

import numpy as np

from nesy.base.budget import Budget
from nesy.base.options import option
from nesy.data.crisp import holding
from nesy.errors import InputError, LimitError, listed, warn
from nesy.language.syntax import RuleText
from nesy.logic.abstention import accepted
from nesy.logic.formula import FALSE, TRUE, Formula, Literal, all_of, any_of, names_in, negation
from nesy.logic.graph import to_table
from nesy.logic.properties import (
    Claim,
    Independent,
    Monotone,
    Property,
    is_about_probability,
    probability_in,
)
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Vocabulary
from nesy.model.model import Model
from nesy.proofs.self_composition import varied_in
from nesy.proofs.setting import Setting, read_setting
from nesy.proofs.verdict import Verdict
from nesy.proofs.verify import verify
from nesy.records.fitted import Fitted
from nesy.solvers.smt import Solver
from nesy.training.cegis.feasibility import Bar, RulePlan, barred, plan
from nesy.training.cegis.regions import given, joined
from nesy.training.cegis.repair import Repair
from nesy.training.cegis.shapes import learn_shaped, shapes_cost_nothing
from nesy.training.cegis.violations import Demands
from nesy.training.decision_lists.costs import Costs
from nesy.training.decision_lists.learning import Goal, learn, literal_count
from nesy.training.examples import Examples

SECONDS = 120.0
"""For each stage: finding that the requirements can be met, and repairing one rulebook."""
_PLANS, _ROUNDS = 3, 4


@dataclass(frozen=True, eq=False)
class Requirements:
    """Properties that some rulebook has which starts with the written rules.

    Learnt rules do not read `twins`, the copies of columns that two-input properties name: a rule
    on the copy would keep the property true and make it mean nothing. The claims `on_probabilities`
    are no part of `demands`. Here they only shape the drafts, and `ranking.required` meets them.
    """

    written: Theory
    demands: Demands
    plans: tuple[RulePlan, ...]
    twins: frozenset[str]
    on_probabilities: tuple[Claim, ...] = ()

    @staticmethod
    def of(source: RuleText, written: Theory, fitted: Fitted, labels: np.ndarray) -> "Requirements":
        """Raises `InputError` if they contradict each other or a written rule."""
        setting = read_setting(Model(written, fitted), source)
        on_probabilities = tuple(
            filter(is_about_probability, (x.claim for x in setting.properties))
        )
        on_decisions = tuple(x for x in setting.properties if not is_about_probability(x.claim))
        setting = _once_accepted(replace(setting, properties=on_decisions), Budget(SECONDS))
        filled = (Literal(c.name, "decided") for c in written.vocabulary if c.gaps is False)
        demands = Demands(
            setting.theory,
            tuple(setting.properties),
            joined("and", [*written.assumptions, *setting.assumed]),
            joined("and", filled),
            frozenset(setting.theory.vocabulary.names) - set(written.vocabulary.names),
        )
        values = demands.output.values
        common = np.argsort(-np.bincount(labels, minlength=len(values)), kind="stable")
        budget, plans, failure = Budget(SECONDS), [], None
        for first in common[:_PLANS]:
            order = [values[first], *(values[k] for k in common if k != first)]
            try:
                plans.append(plan(demands, order, budget))
            except LimitError as error:
                failure = error
        if not plans:
            raise _given_up(failure)
        _warn_of_ignored(demands)
        named = {
            column for claim in (*demands.claims, *on_probabilities) for column in varied_in(claim)
        }
        twins = {name for pair in fitted.twins if named.intersection(pair) for name in pair}
        return Requirements(
            written, demands, tuple(plans), frozenset(twins - named), on_probabilities
        )

    @cached_property
    def shapes(self) -> Demands:
        """`demands`, and what each two-input claim on a probability would say of the decision."""
        implied = []
        for claim in self.on_probabilities:
            if isinstance(claim, Independent):
                implied.append(Property("", replace(claim, subject=self.demands.output.name)))
            elif isinstance(claim, Monotone) and (probability := probability_in(claim)):
                decided = Literal(probability.output, "=", probability.value)
                implied.append(Property("", replace(claim, formula=decided)))
        return replace(self.demands, properties=(*self.demands.properties, *implied))

    @cached_property
    def bars(self) -> list[Bar]:
        return list(dict.fromkeys(bar for found in self.plans for bar in found.bars))

    def are_met_by(self, theory: Theory) -> bool:
        """Whether an exact theory over the same concepts has no counterexample."""
        try:
            widened = self.demands.theory(theory.rules)
            return not any(self.demands.counterexamples(widened, Budget(SECONDS)))
        except LimitError as error:
            raise _given_up(error) from None

    def learn(self, examples: Examples, goal: Goal) -> Theory:
        """As the function `learn`, but with no counterexample to any of the properties."""
        bars = self.bars
        costs = Costs.of(examples, goal.class_weights, len(self.demands.output.values)).by_row
        repair = Repair(self.demands, bars, replace(examples, weights=costs), Budget(0))
        if any(excess(self.written, goal)):
            learn(self.written, examples, goal)  # Refuses them, in its own words.
        try:
            rules = (*self.demands.first, *self.guards, *self.demands.otherwise)
            start = replace(self.written, rules=rules)
            start = self.written if any(excess(start, goal)) else start
            found = self._within_budget(start, _attainable(examples, bars, start), goal, repair)
        except LimitError as error:
            raise _given_up(error) from None
        if not found:
            raise LimitError(
                "The requirements can be met, but no rules were found that meet them within the "
                "budget. Allow more rules or literals."
            )
        return replace(self.written, rules=min(found, key=repair.cost).rules)

    def _within_budget(
        self, start: Theory, examples: Examples, goal: Goal, repair: Repair
    ) -> list[Theory]:
        """Repairs take room, so learning is done again with that much less."""
        found, room = list[Theory](), goal
        for _ in range(_ROUNDS):
            drafts = [learn_shaped(self.shapes, start, examples, room, self.twins)]
            if not shapes_cost_nothing(self.demands):
                drafts.append(learn(start, examples, room, unread=self.twins))
            if blank := {
                x.column for x in self.demands.claims if isinstance(x, Monotone) and x.from_blank
            }:
                # Where blanks are many and do well, it may be best not to read the column at all.
                drafts.append(learn_shaped(self.shapes, start, examples, room, self.twins | blank))
            mended = [x for draft in drafts for x in self._mended(draft.rules, repair)]
            if found := [theory for theory in mended if not any(excess(theory, goal))]:
                return found
            if not mended:
                break
            rules, literals = min(excess(theory, goal) for theory in mended)
            count, length = _size(drafts[0])
            if count < rules or length < literals:
                break
            room = replace(
                room,
                max_rules=count - rules if rules else room.max_rules,
                max_literals=length - literals if literals else room.max_literals,
            )
            if any(excess(start, room)):
                break
        preferred = (replace(known.theory.rules[0], body=TRUE) for known in self.plans)
        ends = self.demands.otherwise or tuple(preferred)
        bare = [x for end in ends for x in self._mended((*self.demands.first, end), repair)]
        if not bare:
            raise LimitError(f"repairing the rules took over {SECONDS:g} seconds")
        return [theory for theory in bare if not any(excess(theory, goal))]

    def _mended(self, rules: Sequence[Rule], repair: Repair) -> list[Theory]:
        """Repairs of the rules, as many as there was time for."""
        repair, found = replace(repair, budget=Budget(SECONDS)), []
        draft = self.demands.theory(rules)
        try:
            edited, done = repair.cheaply(draft)
            if done:
                found.append(edited)
            else:
                for theory, known in product(dict.fromkeys([draft, edited]), self.plans):
                    found.append(repair.surely(theory, known))
            found = [repair.pruned(min(found, key=repair.cost))]
        except LimitError:
            pass
        return found

    @cached_property
    def guards(self) -> list[Rule]:
        """Rules for the regions in which the requirements leave just one value."""
        demands, bars, budget, guards = self.demands, self.bars, Budget(SECONDS), list[Rule]()
        values, solver = demands.output.values, Solver(demands.theory(()), [demands.scope])
        free = {value: negation(any_of(barred(bars, value))) for value in values}
        tried = set()
        for _, where in sorted(bars, key=lambda bar: literal_count((Rule("", 0, bar[1]),))):
            if where is TRUE or (key := repr(to_table([where]))) in tried:
                continue
            tried.add(key)
            reached = all_of([where, *(negation(x.body) for x in (*demands.first, *guards))])
            worlds = ((x, solver.world(all_of([reached, free[x]]), budget)) for x in values)
            allowed = (value for value, world in worlds if world is not None)
            if len(left := list(islice(allowed, 2))) == 1:
                guards.append(Rule(demands.output.name, left[0], where))
        return guards


def certified(model: Model, source: RuleText) -> tuple[Model, list[Verdict]]:
    """The model with the properties' text, and their verdicts. It raises unless all are proved."""
    verdicts = verify(model, source)
    if failed := [verdict for verdict in verdicts if not verdict.proved]:
        lines = ["The model is not kept, since not every requirement is proved.", *map(str, failed)]
        if any(verdict.verdict == "vacuous" for verdict in failed):
            lines.append(
                "A vacuous requirement holds only because it applies to no row. If that is so "
                "because no rule gives some class, give the class more weight, or write a rule. "
                "If it is about blanks, test for them with missing(..), or fit with "
                f"{option('strict', True)}."
            )
        refuted = any(verdict.verdict == "refuted" for verdict in failed)
        raise (InputError if refuted else LimitError)("\n".join(lines))
    return replace(model, properties=source.text), verdicts


def _once_accepted(setting: Setting, budget: Budget) -> Setting:
    """What is left for the rules to meet, which have no say on an input that the encoder rejects.

    Raises `InputError` if such a rejection breaks a property.
    """
    if (name := setting.rejection) is None:
        return setting
    theory, left = setting.theory, []
    solver = Solver(theory, [*theory.assumptions, *setting.assumed, negation(accepted(name))])
    for required in setting.properties:
        claim = required.claim
        if isinstance(claim, Monotone | Independent) and claim.columns == (name,):
            continue  # It compares no two accepted inputs. The final proof still judges it.
        if solver.allows(_broken(claim, theory), budget):
            raise InputError(
                "The encoder may reject any input, and the model then abstains, which breaks the "
                f"requirement {required.name!r}. To require it of the other inputs, add: assume "
                f"not {name}."
            )
        left.append(replace(required, claim=_without(claim, name)))
    vocabulary = Vocabulary(concept for concept in theory.vocabulary if concept.name != name)
    return replace(
        setting,
        theory=replace(setting.written, vocabulary=vocabulary),
        properties=tuple(left),
        assumed=tuple(given(formula, name, False) for formula in setting.assumed),
    )


def _broken(claim: Claim, theory: Theory) -> Formula:
    """Of two inputs one may be rejected and the other not, which changes any answer."""
    if not isinstance(claim, Monotone | Independent):
        return negation(claim)
    about = claim.formula if isinstance(claim, Monotone) else claim.subject
    read = {about} if isinstance(about, str) else names_in([about])
    return FALSE if read.isdisjoint(theory.outputs.names) else TRUE


def _without(claim: Claim, name: str) -> Claim:
    if isinstance(claim, Monotone):
        return replace(claim, formula=given(claim.formula, name, False))
    if not isinstance(claim, Independent):
        return given(claim, name, False)
    subject = claim.subject if isinstance(claim.subject, str) else given(claim.subject, name, False)
    return Independent(subject, tuple(column for column in claim.columns if column != name))


def _warn_of_ignored(demands: Demands) -> None:
    """Rules that cannot see whether a premise holds must always act as if it did."""
    for required in demands.properties:
        if isinstance(claim := required.claim, Independent | Monotone):
            continue
        if unread := sorted(names_in([claim]) & demands.ignored):
            warn(
                f"The requirement {required.name!r} tests {listed(map(repr, unread))}, which the "
                "rules cannot read. It binds every row as if that could have any value, which may "
                "cost much accuracy. Let the rules read what it tests, or drop it."
            )


def _attainable(examples: Examples, bars: Sequence[Bar], theory: Theory) -> Examples:
    """Without the rows that no rule may get right, so that learning there heeds the others."""
    [output] = theory.outputs
    lost = np.zeros(len(examples), bool)
    for value, where in bars:
        own = examples.labels == output.position(value)
        lost |= own & holding(where, examples.cells, len(examples))
    first = tuple(rule for rule in theory.rules if not rule.is_default)
    lost &= examples.deciding(replace(theory, rules=first)) < 0
    return examples if len(np.unique(examples.labels[~lost])) < 2 else examples[~lost]


def _size(theory: Theory) -> tuple[int, int]:
    return sum(not rule.is_default for rule in theory.rules), literal_count(theory.rules)


def excess(theory: Theory, goal: Goal) -> tuple[int, ...]:
    """The rules and the literals that are past the budgets."""
    budgets = zip(_size(theory), (goal.max_rules, goal.max_literals), strict=True)
    return tuple(0 if most is None else max(size - most, 0) for size, most in budgets)


def _given_up(error: object) -> LimitError:
    return LimitError(
        f"Gave up on the requirements: {error}. Require fewer or simpler properties; arithmetic on "
        "a column that a two-input property names is hardest."
    )
