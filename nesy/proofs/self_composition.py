"""Proof obligations: the formula that must be unsatisfiable for a claim to hold.

Independence (non-interference) and monotonicity relate two rows. Self-composition (Barthe,
D'Argenio and Rezk, CSFW 2004) makes each a claim about one row, of the theory and a renamed copy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nesy.base.names import fresh_name
from nesy.logic.formula import (
    Comparison,
    Connective,
    Formula,
    Literal,
    all_of,
    any_of,
    evaluate,
    fold,
    names_in,
    negation,
    with_args,
)
from nesy.logic.properties import Claim, Independent, Monotone, formulas_of
from nesy.logic.renaming import renamed
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary, World
from nesy.simplify.discretisation import named_values


@dataclass(frozen=True)
class Obligation:
    """The claim fails in just those worlds of `theory` where `assumptions` and `broken` hold.

    It says nothing unless `premise` can hold. For a claim about two rows, the theory has a second
    copy of what may differ, under the names in `second`; its rules and assumptions come twice.
    """

    theory: Theory
    assumptions: Sequence[Formula]
    broken: Formula
    premise: Formula | None
    second: Mapping[str, str]

    def abstaining(self, formula: Formula, model: Theory) -> Formula:
        """The formula, with no value for an output in a row that breaks the model's assumptions.

        Where they hold it is equivalent, so an unsatisfiable core shows if a proof needs them.
        """
        if not model.assumptions:
            return formula
        first = all_of(model.assumptions)
        guards = dict.fromkeys(model.outputs.names, first)
        if self.second:
            [second] = renamed([first], self.second)
            guards |= {self.second[name]: second for name in model.outputs.names}

        def guarded(node: Formula, args: list[Formula]) -> Formula:
            if not isinstance(node, Literal | Comparison):
                return with_args(node, args)
            if not (own := [guards[name] for name in sorted(names_in([node]) & guards.keys())]):
                return node
            if isinstance(node, Literal) and node.negated:
                return any_of([node, *map(negation, own)])
            return all_of([node, *own])

        [found] = fold([formula], guarded)
        # A program's atoms have values without its evidence, so a proof must need it for neither.
        return any_of([found, formula]) if model.wordings else found

    def in_each_row(self, formulas: Sequence[Formula]) -> list[Formula]:
        return [*formulas, *(renamed(formulas, self.second) if self.second else ())]

    def rows(self, world: World) -> list[World]:
        copies = set(self.second.values())
        first = {name: value for name, value in world.items() if name not in copies}
        second = {name: world[self.second.get(name, name)] for name in first}
        return [first, second] if self.second else [first]

    def is_broken_by(self, rows: Sequence[World]) -> bool:
        """Whether one row or two, each with its outputs, are a counterexample."""
        world = {**rows[0], **{new: rows[-1][old] for old, new in self.second.items()}}
        return all(evaluate([self.broken, *self.assumptions], world))


def varied_in(claim: Claim) -> tuple[str, ...]:
    """The columns in which a claim's two rows differ. A claim about one row has none."""
    return claim.columns if isinstance(claim, Independent | Monotone) else ()


def obligation_for(
    theory: Theory, claim: Claim, assumptions: Sequence[Formula], rejection: str | None = None
) -> Obligation:
    if isinstance(claim, Independent | Monotone):
        return doubled(theory, claim, assumptions, rejection)
    premises, rest = [], claim
    while isinstance(rest, Connective) and rest.op == "->":
        premises.append(rest.args[0])
        rest = rest.args[1]
    premise = all_of(premises) if premises else None
    return Obligation(theory, assumptions, negation(claim), premise, {})


def doubled(
    theory: Theory,
    claim: Independent | Monotone,
    assumptions: Sequence[Formula],
    rejection: str | None = None,
) -> Obligation:
    """The self-composition. The second row has its own outputs, and so its own selection of rules.

    It comes from another input, which the encoder may reject whatever it did with the first.
    """
    apart = list(dict.fromkeys([*claim.columns, *filter(None, [rejection])]))
    names = theory.vocabulary + theory.outputs
    own = [*apart, *theory.outputs.names]
    second = {name: fresh_name(f"{name} in the second row", names) for name in own}
    bodies = renamed([rule.body for rule in theory.rules], second)
    copies = (Rule(second[r.output], r.value, x) for r, x in zip(theory.rules, bodies, strict=True))

    def copied(some: Sequence[str]) -> Vocabulary:
        return Vocabulary(replace(names[name], name=second[name]) for name in some)

    both = Theory(
        theory.vocabulary + copied(apart),
        theory.outputs + copied(theory.outputs.names),
        (*theory.rules, *copies),
        relation=theory.relation,
    )
    if isinstance(claim, Monotone) and claim.from_blank:
        change = all_of(
            [Literal(claim.column, "decided"), Literal(second[claim.column], "missing")]
        )
        effect = all_of([negation(claim.formula), *renamed([claim.formula], second)])
    elif isinstance(claim, Monotone):
        low, high = claim.column, second[claim.column]
        change = _raised(*((high, low) if claim.decreasing else (low, high)), claim.order)
        effect = all_of([claim.formula, negation(*renamed([claim.formula], second))])
    else:
        subject, read = claim.subject, [*assumptions, *formulas_of(claim)]
        change = any_of(
            differs(names[c], second[c], named_values(names[c], read)) for c in claim.columns
        )
        if isinstance(subject, str):
            effect = differs(names[subject], second[subject], names[subject].values)
        else:
            effect = Connective("xor", (subject, *renamed([subject], second)))
    assumed = [*assumptions, *renamed(assumptions, second)]
    return Obligation(both, assumed, all_of([change, effect]), change, second)


def differs(concept: Concept, other: str, values: Sequence[Value]) -> Formula:
    """That `other` is not the concept's equal. Categories outside `values` all count as one."""
    name = concept.name
    tests = [(Literal(name, "decided"), Literal(other, "decided"))]
    tests += [(Literal(name, "=", value), Literal(other, "=", value)) for value in values]
    apart = [] if values else [Comparison(((1, name),), op, ((1, other),)) for op in "<>"]
    return any_of([*(Connective("xor", pair) for pair in tests), *apart])


def _raised(low: str, high: str, order: Sequence[Value]) -> Formula:
    if not order:
        return Comparison(((1, low),), "<", ((1, high),))
    return any_of(
        all_of([Literal(low, "=", value), Literal(high, "in", tuple(order[place:]))])
        for place, value in enumerate(order[:-1], 1)
    )
