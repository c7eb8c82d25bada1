"""Proof obligations: the formula that must be unsatisfiable for a claim to hold.

Independence (non-interference) and monotonicity relate two rows. Self-composition (Barthe,
D'Argenio and Rezk, CSFW 2004) makes each a claim about one row, of the theory and a renamed copy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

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
from nesy.logic.properties import (
    Claim,
    Independent,
    Monotone,
    Probability,
    formulas_of,
    probability_in,
)
from nesy.logic.renaming import renamed
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary, World
from nesy.simplify.discretisation import named_values

_Cell = TypeVar("_Cell")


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

    def of_both(self, first: Mapping[str, _Cell], second: Mapping[str, _Cell]) -> dict[str, _Cell]:
        """Two rows, each with its outputs and any probabilities, under this theory's names."""
        both = {**first, **{new: second[old] for old, new in self.second.items()}}
        for name, cell in second.items():
            if isinstance(name, Probability) and self.second:
                both[Probability(self.second[name.output], name.value)] = cell
        return both

    def is_broken_by(self, rows: Sequence[World]) -> bool:
        """Whether one row or two are a counterexample."""
        world = self.of_both(rows[0], rows[-1])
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
    change = _change(claim, second, names, assumptions)
    effect = _effect(claim, second, names)
    assumed = [*assumptions, *renamed(assumptions, second)]
    return Obligation(both, assumed, all_of([change, effect]), change, second)


def _change(
    claim: Independent | Monotone,
    second: Mapping[str, str],
    names: Vocabulary,
    assumptions: Sequence[Formula],
) -> Formula:
    """That the two rows differ as the claim has them."""
    if isinstance(claim, Independent):
        read = [*assumptions, *formulas_of(claim)]
        return any_of(
            differs(names[c], second[c], named_values(names[c], read)) for c in claim.columns
        )
    own, other = claim.column, second[claim.column]
    if claim.from_blank:
        return all_of([Literal(own, "decided"), Literal(other, "missing")])
    return _raised(*((other, own) if claim.decreasing else (own, other)), claim.order)


def _effect(claim: Independent | Monotone, second: Mapping[str, str], names: Vocabulary) -> Formula:
    """That the model treats them as the claim forbids."""
    subject = claim.subject if isinstance(claim, Independent) else claim.formula
    if isinstance(subject, str):
        return differs(names[subject], second[subject], names[subject].values)
    [copy] = renamed([subject], second)
    falls, rises = all_of([subject, negation(copy)]), all_of([negation(subject), copy])
    if own := probability_in(claim):
        other = Probability(second[own.output], own.value)
        falls, rises = _raised(other, own, ()), _raised(own, other, ())
    elif isinstance(claim, Independent):
        return Connective("xor", (subject, copy))
    if isinstance(claim, Independent):
        return any_of([falls, rises])
    return rises if claim.from_blank else falls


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
