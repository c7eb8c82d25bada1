"""The pairs of cells that a proof of monotonicity must compare.

If a claim fails between two values of a column, it fails at some step on the way from one to the
other. Few trees split at any one step, so nearly all of a score cancels there.
"""

from itertools import pairwise

from nesy.base.bitset import bits
from nesy.logic.formula import TRUE, Comparison, Formula, Literal, all_of, names_in
from nesy.logic.properties import Claim, Monotone, probabilities_in
from nesy.logic.renaming import renamed
from nesy.proofs.scores.boxes import occupied, tests_in
from nesy.proofs.self_composition import Obligation
from nesy.simplify.discretisation import Grid, NumberAxis


def steps_for(claim: Claim, duty: Obligation) -> list[Formula]:
    """Cases, in one of which the obligation is broken if it is at all."""
    outputs = duty.theory.outputs.names
    if not isinstance(claim, Monotone) or claim.from_blank or duty.theory.relation != "exact":
        return [TRUE]
    column, assumed = claim.column, duty.assumptions
    if duty.second.keys() - {column, *outputs}:  # The rows may also differ in being rejected.
        return [TRUE]
    formulas = [*(rule.body for rule in duty.theory.rules), claim.formula, *assumed]
    tests = [test for test in tests_in(formulas) if column in names_in([test])]
    if any(isinstance(test, Comparison) for test in tests):
        return [TRUE]
    # A step between two rows that meet the assumptions may pass through one that does not.
    limits = names_in(x for x in assumed if x != Literal(column, "decided"))
    is_free = limits.isdisjoint([column, *outputs]) and not probabilities_in(assumed)
    if claim.order:
        order = claim.order[::-1] if claim.decreasing else claim.order
        steps = [
            (
                Literal(column, "=", value),
                Literal(column, "in", order[at : at + 1 if is_free else None]),
            )
            for at, value in enumerate(order[:-1], 1)
        ]
        return [all_of([low, *renamed([high], duty.second)]) for low, high in steps]
    [axis] = Grid(duty.theory.vocabulary, [Literal(column, "decided"), *tests], ()).columns
    assert isinstance(axis, NumberAxis)
    cells = list(bits(occupied(axis) & axis.present))[:: -1 if claim.decreasing else 1]
    cases = []
    for cell, following in pairwise(cells):
        later = 1 << following
        if not is_free:
            later = axis.present & ((2 * later - 1) if claim.decreasing else -later)
        cases.append(all_of([*axis.tests(1 << cell), *renamed(axis.tests(later), duty.second)]))
    return cases
