"""The verifier of CEGIS: what a rulebook is required to do, and the rows on which it does not."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from nesy.base.budget import Budget
from nesy.errors import LimitError
from nesy.logic.formula import FALSE, TRUE, Formula, Literal, all_of, names_in, negation, walk
from nesy.logic.properties import Claim, Independent, Monotone, Property, formulas_of
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, World
from nesy.proofs.self_composition import doubled, varied_in
from nesy.solvers.smt import Solver
from nesy.training.cegis.regions import beyond, given, holds, is_plain, opposite, reasons, region


@dataclass(frozen=True, eq=False)
class Demands:
    """Properties of the one output of `written`, claimed within `scope` and under `assumed`.

    The vocabulary of `written` takes in the `ignored` columns, which no rule may read.
    """

    written: Theory
    properties: tuple[Property, ...]
    assumed: Formula
    scope: Formula
    ignored: frozenset[str]

    @property
    def output(self) -> Concept:
        [output] = self.written.outputs
        return output

    @property
    def first(self) -> tuple[Rule, ...]:
        """The written rules that come before all others."""
        return tuple(rule for rule in self.written.rules if not rule.is_default)

    @property
    def otherwise(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.written.rules if rule.is_default)

    @property
    def claims(self) -> list[Claim]:
        return [required.claim for required in self.properties]

    def theory(self, rules: Iterable[Rule]) -> Theory:
        return replace(self.written, rules=tuple(rules))

    def applying(self, formula: Formula, value: Value) -> Formula:
        """Where the assumptions and the formula would hold, if the output had this value."""
        return given(all_of([formula, self.assumed]), self.output.name, value)

    def order(self, claim: Monotone) -> tuple[Value, ...]:
        """The column's categories from low to high. A number has none."""
        if claim.from_blank:
            return ()
        return claim.order or tuple(sorted(self.written.vocabulary[claim.column].values))

    def violation(self, theory: Theory, budget: Budget) -> "Violation | None":
        """The first that z3 finds, if a theory that always answers breaks a property."""
        found = next(self.counterexamples(theory, budget), None)
        if found is not None and not found.remains(theory):
            raise LimitError(f"{found.required.name!r} fails only at numbers that no float64 holds")
        return found

    def counterexamples(self, theory: Theory, budget: Budget) -> Iterator["Violation"]:
        alone, within = None, [self.assumed, self.scope]
        for required in self.properties:
            claim = required.claim
            if isinstance(claim, Independent | Monotone):
                pair = doubled(theory, claim, within)
                found = Solver(pair.theory, pair.assumptions).world(pair.broken, budget)
                if found is not None:
                    rows = pair.rows(found)
                    if isinstance(claim, Monotone) and claim.from_blank:
                        rows.reverse()  # The formula holds of the second, which has the blank.
                    yield Violation(self, required, tuple(rows))
            else:
                alone = alone or Solver(theory, within)
                if (found := alone.world(negation(claim), budget)) is not None:
                    yield Violation(self, required, (found,))


@dataclass(frozen=True, eq=False)
class Violation:
    """One row, or two. The first of a monotone pair is that of which the formula holds."""

    demands: Demands
    required: Property
    rows: tuple[World, ...]

    def values(self, theory: Theory) -> list[Value]:
        rules = (theory.deciding_rules(row)[self.demands.output.name] for row in self.rows)
        return [rule.value for rule in rules if rule is not None]

    def remains(self, theory: Theory) -> bool:
        if len(values := self.values(theory)) < len(self.rows):
            return False
        sides = [self.near(0, values[0]), *(self.far(0, values[0], x) for x in values[1:])]
        return all(map(holds, sides, self.rows))

    def near(self, side: int, value: Value) -> Formula:
        """What it takes of the row `side`, given this value, to be part of such a violation."""
        claim = self.required.claim
        if isinstance(claim, Independent | Monotone):
            return self.demands.applying(self._said(side, value), value)
        return self.demands.applying(negation(claim), value)

    def far(self, side: int, value: Value, other: Value) -> Formula:
        """What it takes of the other row, given the value `other`, to complete it."""
        if (said := self._said(side, value)) is TRUE:
            return FALSE if other == value else self.demands.applying(TRUE, other)
        return self.demands.applying(opposite(said), other)

    def _said(self, side: int, value: Value) -> Formula:
        """The formula of a two-input claim or its negation, as at this row. `TRUE` if none."""
        claim = self.required.claim
        if isinstance(claim, Monotone):
            formula, is_true = claim.formula, not side
        elif isinstance(claim, Independent) and not isinstance(claim.subject, str):
            formula = claim.subject
            is_true = holds(formula, {**self.rows[side], self.demands.output.name: value})
        else:
            return TRUE
        return all_of([formula, TRUE]) if is_true else negation(all_of([formula, TRUE]))

    def around(self, side: int, near: Formula, far: Formula = TRUE) -> tuple[Formula, bool]:
        """Rows like the row `side`: `near` holds of each, and `far` of one that it pairs with.

        Also whether that is sure of all of them. It is not where arithmetic had to be left out.
        """
        demands, claim, row = self.demands, self.required.claim, self.rows[side]
        moved = set(varied_in(claim))
        apart, vocabulary = moved | demands.ignored, demands.written.vocabulary
        facts, lost = reasons(near, row, apart), list[Formula]()
        if len(self.rows) == 2:
            theirs = reasons(far, self.rows[1 - side], apart)
            lost = [fact for fact in theirs if names_in([fact]) & moved]
            facts += [fact for fact in theirs if fact not in lost]
        if isinstance(claim, Monotone) and claim.from_blank:
            is_blank = row[claim.column] is None
            facts.append(Literal(claim.column, "missing" if is_blank else "decided"))
        elif isinstance(claim, Monotone):
            own = [fact for fact in lost if is_plain(fact)]
            up = bool(side) != claim.decreasing
            facts.append(beyond(vocabulary[claim.column], demands.order(claim), own, up))
            facts += [x for x in lost if not is_plain(x) and holds(x, row)]
        hidden = [fact for fact in facts if names_in([fact]) & demands.ignored]
        sure = all(map(is_plain, [*lost, *hidden]))
        return region((fact for fact in facts if fact not in hidden), vocabulary), sure

    def cell(self, side: int) -> tuple[Formula, bool]:
        """The rows that no requirement or written rule tells from this one, and whether one value
        can serve them all. Arithmetic may need more.
        """
        demands, row = self.demands, self.rows[side]
        formulas = [demands.assumed, *(rule.body for rule in demands.first)]
        for claim in demands.claims:
            formulas += formulas_of(claim)
            if isinstance(claim, Monotone):
                formulas.append(Literal(claim.column, "decided"))
                formulas += [Literal(claim.column, "=", value) for value in demands.order(claim)]
        applied = (demands.applying(x, value) for x in formulas for value in demands.output.values)
        facts = [
            test if holds(test, row) else opposite(test)
            for test in walk(applied)
            if not test.args and (names := names_in([test])) and not names & demands.ignored
        ]
        return region(facts, demands.written.vocabulary), all(map(is_plain, formulas))
