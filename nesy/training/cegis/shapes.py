"""Learning rules of a shape that makes two-input properties hold, where one does.

Rules that never read a column are independent of it. An ordered rulebook is monotone in a number
if the rules for the classes that satisfy the formula bound it only from below, and the others
only from above: raising it then keeps each of the former true, and makes none of the latter so.
Likewise a blank never helps if it fails each test of the former, and passes each of the latter.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nesy.data.cells import Categories
from nesy.logic.formula import FALSE, TRUE, Formula, Literal, all_of, any_of, conjuncts, negation
from nesy.logic.properties import Independent, Monotone, formulas_of
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary
from nesy.proofs.self_composition import varied_in
from nesy.training.cegis.regions import among, given, joined, parts
from nesy.training.cegis.violations import Demands
from nesy.training.decision_lists.learning import Goal, learn
from nesy.training.examples import Examples

_OPPOSITES = {">": "<=", "<=": ">"}
_Proxy = tuple[Concept, dict[Value, Value | None]]
"""A categorical column, and what each of its values is in a column that stands in for it."""


def learn_shaped(
    demands: Demands, written: Theory, examples: Examples, goal: Goal, unread: Collection[str]
) -> Theory:
    """As `learn`, with rules that have the shapes."""
    claims = demands.claims
    unread = {*unread, *(c for x in claims if isinstance(x, Independent) for c in x.columns)}
    slopes: dict[str, np.ndarray] = {}
    orders: dict[str, tuple[Value, ...]] = {}
    for claim in claims:
        is_read = isinstance(claim, Monotone) and claim.column in examples.cells.keys() - unread
        if isinstance(claim, Monotone) and is_read and not claim.from_blank:
            order = demands.order(claim)
            first = orders.setdefault(claim.column, order)
            way = 1 if order == first else -1 if order == first[::-1] else 0
            slopes[claim.column] = slopes.get(claim.column, 0) + way * slopes_of(demands, claim)
    cells, concepts, proxies = dict(examples.cells), list(written.vocabulary), {}
    for name, order in orders.items():
        if not isinstance(column := cells[name], Categories):
            continue
        # The search sees each row's rank, and which category it has if that has no rank.
        ranks: dict[Value, Value | None] = {value: rank for rank, value in enumerate(order)}
        merged = {value: order[0] if value in ranks else value for value in column.values}
        rank, rest = f"{name}\0rank", f"{name}\0rest"
        cells[rank] = np.array([*map(ranks.get, column.values), None], float)[column.codes]
        slopes[rank] = slopes.pop(name)
        concepts.append(Concept(rank, (), open=True))
        proxies[rank] = written.vocabulary[name], ranks
        if len(order) < len(column.values):
            positions = {value: position for position, value in enumerate(column.values)}
            codes = np.array([*map(positions.get, merged.values()), -1])
            cells[rest] = Categories(column.values, codes[column.codes])
            concepts.append(replace(written.vocabulary[name], name=rest))
            proxies[rest] = written.vocabulary[name], dict(merged)
        unread.add(name)
    theory = learn(
        replace(written, vocabulary=Vocabulary(concepts)),
        replace(examples, cells=cells),
        goal,
        unread=unread,
        slopes={name: np.sign(slope) for name, slope in slopes.items()},
    )
    count = sum(not rule.is_default for rule in written.rules)
    learnt = [replace(rule, body=_restored(rule.body, proxies)) for rule in theory.rules[count:]]
    for claim in claims:
        if isinstance(claim, Monotone) and claim.from_blank:
            learnt = list(_hard_on_blanks(learnt, demands, claim))
    return replace(written, rules=(*theory.rules[:count], *learnt))


def _hard_on_blanks(rules: Sequence[Rule], demands: Demands, claim: Monotone) -> Iterator[Rule]:
    """The rules, with a blank failing each test that would help it and passing each that harms."""
    slopes, name = slopes_of(demands, claim), claim.column
    concept = demands.written.vocabulary[name]
    for rule in rules:
        slope, tests = slopes[demands.output.position(rule.value)], list[Formula]()
        for test in parts(rule.body, "and"):
            is_own = isinstance(test, Literal) and test.concept == name
            if not isinstance(test, Literal) or not is_own or slope != 2 * test.holds(None) - 1:
                tests.append(test)
            elif test.op == "missing":
                break
            elif concept.values:
                allowed = [value for value in concept.values if test.holds(value)]
                if len(allowed) < len(concept.values):
                    tests.append(among(concept, allowed, missing=slope < 0))
            elif slope > 0:
                tests += [test, Literal(name, "decided")]
            elif test.op in _OPPOSITES:
                tests.append(negation(replace(test, op=_OPPOSITES[test.op])))
            elif test.op != "decided":
                tests.append(any_of([test, Literal(name, "missing")]))
        else:
            if tests or rule.is_default:
                yield replace(rule, body=joined("and", tests))


def shapes_cost_nothing(demands: Demands) -> bool:
    """Whether the properties ask for as much as the shapes do. Assumptions make them ask less."""
    output = demands.output
    for claim in filter(varied_in, demands.claims):
        if demands.assumed is not TRUE or (isinstance(claim, Monotone) and claim.from_blank):
            return False
        for formula in formulas_of(claim):
            truths = {given(formula, output.name, value) for value in output.values}
            if truths != {TRUE, FALSE} or len(output.values) > 2:
                return False
    return True


def slopes_of(demands: Demands, claim: Monotone) -> np.ndarray:
    """`[classes]`: 1 for those that a rise in the column may favour, and -1 for the opposite."""
    output = demands.output
    truths = [given(claim.formula, output.name, value) for value in output.values]
    levels = np.array([(truth is TRUE) - (truth is FALSE) for truth in truths])
    slopes = (levels == levels.max()).astype(int) - (levels == levels.min())
    return -slopes if claim.decreasing else slopes


def _restored(body: Formula, proxies: dict[str, _Proxy]) -> Formula:
    def literal(test: Literal) -> Literal:
        if test.concept not in proxies:
            return test
        concept, seen_as = proxies[test.concept]
        if test.value is None and len(seen_as) == len(concept.values):
            return replace(test, concept=concept.name)
        allowed = [value for value in concept.values if test.holds(seen_as.get(value))]
        return among(concept, allowed, missing=test.holds(None))

    return all_of(map(literal, conjuncts(body) or ()))
