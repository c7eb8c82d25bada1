"""Rules by concepts. A few rules get a grid with words in it, and many get a thin line each."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from nesy.logic.formula import MILLION, Literal, conjuncts, score_of
from nesy.logic.theory import Rule, Theory
from nesy.report.case import Case
from nesy.report.roles import BOTH, NEGATIVE, POSITIVE, Test, roles_of
from nesy.report.section import Section, label
from nesy.report.sections.rules import head_text

_GRID_RULES, _GRID_CONCEPTS = 30, 9
_MOST_STRIPS, _MOST_VALUES = 120, 12
_SIGNS = {"<=": "\N{LESS-THAN OR EQUAL TO}", ">=": "\N{GREATER-THAN OR EQUAL TO}"}
_SPANS = {POSITIVE: (0, 10), NEGATIVE: (5, 5), BOTH: (0, 5)}
"""The top and the height of a mark, out of 10, so that roles differ in more than colour."""

Roles = list[dict[Test, int]]


@dataclass(frozen=True)
class Strip:
    """One test across all rules: for each role, an SVG path and how many rules give it."""

    name: str
    paths: dict[int, str]
    counts: Counter[int]


def section(case: Case) -> Section | None:
    theory = case.theory
    roles = roles_of(theory)
    used = {test.concept for own in roles for test in own}
    if not used:
        return None
    concepts = [name for name in theory.vocabulary.names if name in used]
    is_small = len(roles) <= _GRID_RULES and len(concepts) <= _GRID_CONCEPTS
    data = _grid(theory, roles, concepts) if is_small else _strips(theory, roles)
    unused = [name for name in theory.vocabulary.names if name not in used]
    scored = any(score_of(rule.body) for rule in theory.rules)
    shared = {"is_small": is_small, "unused": unused, "scored": scored}
    return Section("picture", "What each rule looks at", data | shared)


def _grid(theory: Theory, roles: Roles, concepts: list[str]) -> dict[str, object]:
    rows = []
    for rule, own in zip(theory.rules, roles, strict=True):
        merged = dict.fromkeys(concepts, 0)
        for test, role in own.items():
            merged[test.concept] |= role
        cells = [(role, _words(rule, name) if role else "") for name, role in merged.items()]
        rows.append((head_text(theory, rule.output, rule.value), cells))
    return {"concepts": concepts, "rows": rows}


def _words(rule: Rule, concept: str) -> str:
    """What the rule asks of the concept, where that can be said of it alone."""
    if score := score_of(rule.body):
        return ", ".join(
            f"{weight / MILLION:+.3g} if {_asked(test)}"
            for weight, test in zip(score.weights, score.args, strict=True)
            if isinstance(test, Literal) and test.concept == concept
        )
    return ", ".join(_asked(x) for x in conjuncts(rule.body) or () if x.concept == concept)


def _asked(literal: Literal) -> str:
    if literal.op in ("missing", "decided"):
        return "missing" if literal.negated else "present"
    if isinstance(literal.value, bool):
        return "yes" if literal.holds(True) else "no"
    if literal.op in ("<", "<=", ">", ">="):
        return f"{_SIGNS.get(literal.op, literal.op)}\N{NO-BREAK SPACE}{label(literal.value)}"
    values = literal.value if isinstance(literal.value, tuple) else (literal.value,)
    if len(values) > 3:
        return f"{'none' if literal.negated else 'any'} of {len(values)} values"
    if literal.negated:
        return ", ".join(f"not {label(value)}" for value in values)
    return " or ".join(map(label, values))


def _strips(theory: Theory, roles: Roles) -> dict[str, object]:
    def head(place: int) -> tuple[int, int]:
        rule = theory.rules[place]
        return theory.outputs.index(rule.output), theory.outputs[rule.output].position(rule.value)

    used = {test for own in roles for test in own}
    places = {test: _place(theory, test) for test in used}
    patterns = [sorted((places[test], role) for test, role in own.items()) for own in roles]
    order = sorted(range(len(roles)), key=lambda place: (head(place), patterns[place]))
    bands, start = [], 0
    for _, group in groupby(order, head):
        own = list(group)
        rule = theory.rules[own[0]]
        bands.append((head_text(theory, rule.output, rule.value), start, len(own)))
        start += len(own)

    named = Counter(x.concept for x in used if x.value is not None)
    crowded = {name for name, count in named.items() if count > _MOST_VALUES}
    marks: dict[Test, dict[int, int]] = {}
    for x, place in enumerate(order):
        for test, role in roles[place].items():
            row = marks.setdefault(Test(test.concept) if test.concept in crowded else test, {})
            row[x] = row.get(x, 0) | role
    shown = sorted(marks, key=lambda test: -len(marks[test]))[:_MOST_STRIPS]
    strips = [
        Strip(_name(test, crowded), _paths(marks[test]), Counter(marks[test].values()))
        for test in sorted(shown, key=lambda test: _place(theory, test))
    ]
    numbers = [place + 1 for place in order]
    return {"strips": strips, "bands": bands, "order": numbers, "more": len(marks) - len(shown)}


def _place(theory: Theory, test: Test) -> tuple[int, bool, int, str]:
    values = theory.vocabulary[test.concept].values
    position = values.index(test.value) if test.value in values else -1
    return theory.vocabulary.index(test.concept), test.is_missing, position, str(test.value)


def _name(test: Test, crowded: set[str]) -> str:
    if test.concept in crowded:
        return f"{test.concept} (some values)"
    if test.is_missing:
        return f"{test.concept} is missing"
    return test.concept if test.value is None else f"{test.concept} = {label(test.value)}"


def _paths(marks: dict[int, int]) -> dict[int, str]:
    """Neighbours with the same role make one rectangle."""
    paths = dict.fromkeys(sorted(set(marks.values())), "")
    for (_, role), run in groupby(enumerate(marks), lambda x: (x[1] - x[0], marks[x[1]])):
        places, (top, height) = [x for _, x in run], _SPANS[role]
        paths[role] += f"M{places[0]} {top}h{len(places)}v{height}H{places[0]}z"
    return paths
