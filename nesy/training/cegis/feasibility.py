"""Realisability: whether any rulebook meets the requirements, and which of them clash if not.

A *bar* is a region of rows where the output must not take some value. The search gives each row
the first value, in some order, that is not barred there, and turns each counterexample into one
more bar. Most bars follow from the requirements. Where none does, it guesses and backtracks.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nesy.base.budget import Budget
from nesy.errors import InputError, LimitError, listed
from nesy.language.printing import rule_text, world_text
from nesy.logic.cells import as_cells
from nesy.logic.formula import FALSE, TRUE, Formula, all_of, any_of, names_in, negation
from nesy.logic.properties import Independent, Monotone, Property, formulas_of
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Value, World
from nesy.proofs.self_composition import varied_in
from nesy.solvers.smt import Solver
from nesy.training.cegis.regions import holds, none_of, parts, region
from nesy.training.cegis.violations import Demands, Violation

_MOST_GUESSES = 200
"""Of whole regions, before the search starts again with the smallest regions that there are."""

Bar = tuple[Value, Formula]


@dataclass(frozen=True)
class RulePlan:
    """After the written rules, `theory` meets the requirements. All that do respect `bars`."""

    theory: Theory
    bars: tuple[Bar, ...]


class _ContradictionError(Exception):
    def __init__(self, row: World | None) -> None:
        self.row = row


def plan(demands: Demands, order: Sequence[Value], budget: Budget) -> RulePlan:
    """A plan that prefers values early in `order`, or an error that names what rules one out."""
    try:
        return _plan(demands, range(len(demands.first)), order, budget)
    except _ContradictionError as error:
        raise InputError(_clash(demands, order, error.row, budget)) from None


def barred(bars: Sequence[Bar], value: Value) -> list[Formula]:
    return [where for own, where in bars if own == value]


def _plan(
    demands: Demands, kept: Sequence[int], order: Sequence[Value], budget: Budget
) -> RulePlan:
    """Only the written rules at the places `kept` bind. The rows of the others are free."""
    written: list[Bar] = []
    earlier: Formula = FALSE
    for place, rule in enumerate(demands.first):
        decides = all_of([negation(earlier), rule.body])
        written += [(value, decides) for value in order if value != rule.value and place in kept]
        earlier = any_of([earlier, rule.body])
    for finely in (False, True):
        if found := _search(demands, written, order, finely, budget):
            return found
    raise LimitError("no rules were found that meet them, nor a proof that there are none")


def _search(
    demands: Demands, written: Sequence[Bar], order: Sequence[Value], finely: bool, budget: Budget
) -> RulePlan | None:
    """A plan, or None if the search failed but was not exhaustive. Otherwise it raises."""
    necessary = [
        (value, region(parts(where, "and"), demands.written.vocabulary))
        for claim in demands.claims
        if not isinstance(claim, Independent | Monotone)
        for value in order
        for where in parts(demands.applying(negation(claim), value), "or")
        if not names_in([where]) & demands.ignored
    ]
    solver = Solver(demands.theory(()), [demands.scope])
    waiting, guesses, complete = [list(necessary)], 0, True
    stuck: World | None = None
    while waiting and (finely or guesses < _MOST_GUESSES):
        bars = waiting.pop()
        blocked = {value: any_of(barred([*written, *bars], value)) for value in order}
        if (stuck := solver.world(all_of(blocked.values()), budget)) is not None:
            continue
        theory = _preferring(demands, [*written, *bars], order)
        if (violation := demands.violation(theory, budget)) is None:
            return RulePlan(_preferring(demands, bars, order), tuple(necessary))
        values = violation.values(theory)
        if forced := _forced(violation, values, blocked):
            bar, sure = forced
            complete &= sure
            if complete and not guesses:
                necessary.append(bar)
            waiting.append([*bars, bar])
            continue
        side, guesses = int(order.index(values[1]) < order.index(values[0])), guesses + 1
        value = values[side]
        near, far = violation.near(side, value), violation.far(side, value, values[1 - side])
        where, sure = violation.cell(side) if finely else violation.around(side, near, far)
        complete &= sure and finely
        waiting.append([*bars, *((other, where) for other in order if other != value)])
        waiting.append([*bars, (value, where)])
    if complete:
        raise _ContradictionError(None if guesses else stuck)
    return None


def _preferring(demands: Demands, bars: Sequence[Bar], order: Sequence[Value]) -> Theory:
    name = demands.output.name
    rules = [Rule(name, value, none_of(barred(bars, value))) for value in order[:-1]]
    return demands.theory([*rules, Rule(name, order[-1], TRUE)])


def _forced(
    violation: Violation, values: Sequence[Value], blocked: dict[Value, Formula]
) -> tuple[Bar, bool] | None:
    """A bar on one row's value, if no value that is left to the other row would go with it."""
    for side, value in enumerate(values):
        far: Formula = TRUE
        if len(values) == 2:
            clashes = {other: violation.far(side, value, other) for other in blocked}
            far = all_of(any_of([clashes[other], blocked[other]]) for other in blocked)
        if holds(far, violation.rows[side - 1]):
            where, sure = violation.around(side, violation.near(side, value), far)
            return (value, where), sure
    return None


def _clash(demands: Demands, order: Sequence[Value], row: World | None, budget: Budget) -> str:
    """A message that names a minimal unsatisfiable subset of the properties and written rules."""
    needed: list[Property | int] = [*demands.properties, *range(len(demands.first))]
    for item in needed[::-1]:
        rest = [other for other in needed if other is not item]
        fewer = replace(demands, properties=tuple(x for x in rest if isinstance(x, Property)))
        try:
            with contextlib.suppress(LimitError):
                _plan(fewer, [x for x in rest if isinstance(x, int)], order, budget)
        except _ContradictionError as error:
            needed, row = rest, error.row
    properties = [x for x in needed if isinstance(x, Property)]
    rules = [demands.first[x] for x in needed if isinstance(x, int)]
    names, several = listed(repr(x.name) for x in properties), len(properties) > 1
    subject = f"The {'requirements' if several else 'requirement'} {names}"
    columns = names_in(formula for x in properties for formula in formulas_of(x.claim))
    columns.update(name for x in properties for name in varied_in(x.claim))
    if rules:
        texts = "".join(f"\n    {rule_text(x, demands.written.vocabulary)}" for x in rules)
        verb = "contradict" if several else "contradicts"
        problem = f"{subject} {verb} what is written:{texts}\n"
    else:
        problem = f"{subject} {'contradict each other' if several else 'cannot be met'}. "
    if row is not None:
        read = columns | names_in([demands.assumed, *(x.body for x in rules)])
        cells = as_cells(demands.written.vocabulary, row)
        shown = world_text({name: cell for name, cell in cells.items() if name in read})
        problem += f"No value of {demands.output.name!r} is left for {shown or 'any row'}. "
    if unread := sorted(columns & demands.ignored):
        problem += f"The rules cannot read {listed(map(repr, unread))}. "
    return f"{problem}Change one, or rule such rows out with 'assume FORMULA.'"
