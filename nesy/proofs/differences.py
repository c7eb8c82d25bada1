"""Whether two models give the same answers, and where they do not."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from nesy.errors import InputError, LimitError, counted, listed
from nesy.language.printing import formula_text, value_text
from nesy.logic.checks import check_formulas
from nesy.logic.formula import (
    Connective,
    Formula,
    Literal,
    all_of,
    any_of,
    evaluate,
    negation,
    walk,
)
from nesy.logic.renaming import renamed
from nesy.logic.theory import RELATIONS, Theory, remedy
from nesy.logic.vocabulary import Concept, Value, Vocabulary, World
from nesy.model.tabular import columns_read
from nesy.proofs.prover import covers
from nesy.proofs.results import answers_text, row_text
from nesy.proofs.rows import Rows
from nesy.proofs.setting import Setting, seen, setting_for
from nesy.proofs.solver import Core, Solver
from nesy.proofs.verdicts import SECONDS, check_seconds

_MOST_RULES, _MOST_NODES, _REPLAYS = 100, 30_000, 20


@dataclass(frozen=True)
class Change:
    """Where `condition` holds, the two models give these values. None is abstaining."""

    output: str
    first: Value | None
    second: Value | None
    condition: str

    def __str__(self) -> str:
        old, new = ("no answer" if x is None else value_text(x) for x in (self.first, self.second))
        return f"{value_text(self.output)} changes from {old} to {new} if {self.condition}."


@dataclass(frozen=True)
class Difference:
    """`equivalent` is None, with a `reason`, if that could not be settled.

    `rules` describe inputs on which the models differ, and all such inputs if `complete`. Both real
    models were run on `example`, and gave `answers`. `affected` counts a table's rows that differ.
    """

    equivalent: bool | None
    covers: str
    reason: str | None = None
    rules: tuple[Change, ...] = ()
    complete: bool = False
    example: World | None = None
    answers: tuple[World, ...] = ()
    affected: int | None = None
    rows: int | None = None

    def __bool__(self) -> NoReturn:
        raise TypeError("A difference is not just true or false. Use .equivalent.")

    def __str__(self) -> str:
        lines = [{True: "equivalent", False: "different", None: "unknown"}[self.equivalent]]
        lines += [self.reason] if self.reason else []
        lines += map(str, self.rules)
        lines += ["They may differ elsewhere too."] * (bool(self.rules) and not self.complete)
        if self.example is not None:
            lines.append(f"example: {row_text(self.example)}")
            lines.append("the first {}; the second {}".format(*map(answers_text, self.answers)))
        lines += [f"covers {self.covers}"] * bool(self.equivalent)
        if self.rows is not None:
            lines.append(f"{self.affected:,} of the table's {counted(self.rows, 'row')} affected")
        return "\n  ".join(lines)


def diff(
    first: Any,
    second: Any,
    table: Any = None,
    *,
    seconds: float = SECONDS,
    strict: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Difference:
    """Compare two models on everything that either's proofs would cover.

    Behind encoders that compares the rules, on equal concepts. Only a `table` runs the encoders.
    """
    check_seconds(seconds)
    settings = [setting_for(model, table, reading) for model in (first, second)]
    comparison = _Comparison(settings, strict, time.monotonic() + seconds)
    result = Difference(None, comparison.covers)
    try:
        result = comparison.decided(result)
    except LimitError as error:
        result = replace(result, reason=f"{error}, with {seconds:g} seconds allowed.")
    if table is None:
        return result
    sides = [Rows(setting) for setting in settings]
    differing = np.zeros(sides[0].count, bool)
    for pair in comparison.outputs:
        cells: list[Any] = [side.cells[y.name] for side, y in zip(sides, pair, strict=True)]
        old, new = (np.array([*map(_spelt, x.values), None], object)[x.codes] for x in cells)
        differing |= old != new
    result = replace(result, affected=int(differing.sum()), rows=len(differing))
    if result.affected and result.equivalent is not False:
        cause = (
            "Their encoders read them differently"
            if comparison.has_encoder
            else "They hold missing or unseen values"
        )
        reason = f"Some rows of the table get different answers. {cause}."
        return replace(result, equivalent=False, reason=reason)
    return result


def _spelt(value: Value) -> str:
    """One model may have read a label as a number, and another as text."""
    return (
        value
        if isinstance(value, str)
        else value_text(int(value) if value == int(value) and type(value) is float else value)
    )


class _Comparison:
    def __init__(self, settings: Sequence[Setting], strict: bool, deadline: float) -> None:
        self._settings, self._deadline = settings, deadline
        self._theories = theories = [setting.theory for setting in settings]
        self.outputs = _paired(*(theory.outputs for theory in theories))
        self._vocabulary = _merged(*(theory.vocabulary for theory in theories))
        read = {name for theory in theories for name in columns_read(theory)}
        scope = (
            []
            if strict
            else [seen(c) for c in self._vocabulary if c.gaps is not None and c.name in read]
        )
        stored = (getattr(setting.model, "_stored", setting.model) for setting in settings)
        self.has_encoder = any(
            getattr(x, "architecture", None) or hasattr(x, "encoder") or hasattr(x, "networks")
            for x in stored
        )
        self.covers = covers(Theory(self._vocabulary, Vocabulary({})), as_trained=bool(scope))
        choices, self._cases = [], []
        for side, theory in enumerate(theories):
            own = {name: f"{name} in model {side + 1}" for name in theory.choices.names}
            choices += [replace(concept, name=own[concept.name]) for concept in theory.choices]
            assumed = all_of(theory.assumptions)
            self._cases.append(
                {
                    name: dict(
                        zip(
                            map(_spelt, theory.outputs[name].values),
                            (all_of([assumed, x]) for x in renamed(cases, own)),
                            strict=True,
                        )
                    )
                    for name, cases in theory.definitions.items()
                }
            )
        check_formulas(
            [x for t in theories for x in (*t.assumptions, *(r.body for r in t.rules))],
            self._vocabulary,
        )
        self._solver = Solver(
            Theory(self._vocabulary + Vocabulary(choices), Vocabulary({})), [all_of(scope)]
        )

    def _find(self, *formulas: Formula) -> World | None:
        found = self._solver.find(all_of(formulas), self._deadline)
        return None if isinstance(found, Core) else {n: found[n] for n in self._vocabulary.names}

    def _differ(self, one: Concept, other: Concept) -> Formula:
        old, new = self._cases[0][one.name], self._cases[1][other.name]
        pairs = ((*filter(None, (old.get(value), new.get(value))),) for value in old | new)
        return any_of(Connective("xor", pair) for pair in pairs)

    def decided(self, unknown: Difference) -> Difference:
        differ, tried = any_of(self._differ(*pair) for pair in self.outputs), list[Formula]()
        relations = [theory.relation for theory in self._theories]
        replays = [setting.replay for setting in self._settings]
        while (
            (world := self._find(differ, *tried)) is not None
            and len(tried) < _REPLAYS
            and all(replays)
        ):
            said = tuple(
                replay(_narrowed(world, t))
                for replay, t in zip(replays, self._theories, strict=True)
            )  # type: ignore[misc]
            spelt = [
                [
                    x[y.name] if x[y.name] is None else _spelt(x[y.name])
                    for x, y in zip(said, pair, strict=True)
                ]
                for pair in self.outputs
            ]  # type: ignore[arg-type]
            if any(old != new for old, new in spelt):
                found = replace(unknown, equivalent=False, example=world, answers=said)
                return self._described(found) if set(relations) == {"exact"} else found
            tried.append(
                negation(
                    all_of(
                        Literal(n, "missing") if v is None else Literal(n, "=", v)
                        for n, v in world.items()
                    )
                )
            )
        if world is None and not tried and set(relations) <= {"exact", "selected"}:
            return replace(unknown, equivalent=True, complete=True)
        for place, relation in zip(("first", "second"), relations, strict=True):
            if relation != "exact":
                return replace(
                    unknown,
                    reason=f"The {place} model's rules {RELATIONS[relation]}. {remedy(relation)}",
                )
        return replace(unknown, reason="The rules differ only at numbers that no float64 may hold.")

    def _described(self, found: Difference) -> Difference:
        """One rule for each two rules that decide differently, each with all that it needs."""
        bodies = (rule.body for theory in self._theories for rule in theory.rules)
        if sum(1 for _ in walk(bodies)) > _MOST_NODES:
            return found
        rules: list[Change] = []
        try:
            for one, other in self.outputs:
                differ, done = self._differ(one, other), list[Formula]()
                while (world := self._find(differ, *done)) is not None:
                    (old, first), (new, second) = (
                        _deciding(t, y, world)
                        for t, y in zip(self._theories, (one, other), strict=True)
                    )
                    if len(rules) == _MOST_RULES or not all(
                        evaluate([*first, *second, differ], world)
                    ):
                        return replace(found, rules=tuple(rules))
                    condition = all_of(self._shortened([*first, *second]))
                    rules.append(
                        Change(one.name, old, new, formula_text(condition, self._vocabulary))
                    )
                    done.append(negation(condition))
        except LimitError:
            return replace(found, rules=tuple(rules))
        return replace(found, rules=tuple(rules), complete=True)

    def _shortened(self, conditions: list[Formula]) -> list[Formula]:
        """The same conjunction, less what the rest of it implies."""
        parts = [part for condition in conditions for part in _conjuncts(condition)]
        for place in reversed(range(len(parts))):
            rest = all_of([*parts[:place], *parts[place + 1 :]])
            if self._find(rest, negation(parts[place])) is None:
                del parts[place]
            elif len(options := _disjuncts(parts[place])) > 1:
                parts[place] = any_of(x for x in options if self._find(rest, x) is not None)
        return parts


def _conjuncts(formula: Formula) -> list[Formula]:
    return _split(formula, "and", "or")


def _disjuncts(formula: Formula) -> list[Formula]:
    return _split(formula, "or", "and")


def _split(formula: Formula, op: str, dual: str) -> list[Formula]:
    if formula.op == "not" and formula.args[0].op == dual:
        return [x.args[0] if x.op == "not" else negation(x) for x in formula.args[0].args]
    return list(formula.args) if formula.op == op else [formula]


def _deciding(theory: Theory, output: Concept, world: World) -> tuple[Value | None, list[Formula]]:
    """The answer in a world, and the conditions under which it is reached in the same way."""
    if not all(evaluate(theory.assumptions, world)):
        return None, [negation(all_of(theory.assumptions))]
    rules, conditions = theory.rules_for(output.name), list(theory.assumptions)
    for rule, holds in zip(rules, evaluate([rule.body for rule in rules], world), strict=True):
        if holds:
            return rule.value, [rule.body, *conditions]
        conditions.append(negation(rule.body))
    return None, conditions


def _narrowed(world: World, theory: Theory) -> World:
    return {name: world[name] for name in theory.vocabulary.names}


def _paired(first: Vocabulary, second: Vocabulary) -> list[tuple[Concept, Concept]]:
    if len(first) == len(second) == 1:
        return list(zip(first, second, strict=True))
    if not first or set(first.names) != set(second.names):
        names = (listed(outputs.names) or "nothing" for outputs in (first, second))
        raise InputError("The models must decide the same things, not {} and {}.".format(*names))
    return [(output, second[output.name]) for output in first]


def _merged(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    merged = {concept.name: concept for concept in first}
    for other in second:
        one = merged.setdefault(other.name, other)
        merged[one.name] = one if one == other else _either(one, other)
    return Vocabulary(merged.values())


def _either(one: Concept, other: Concept) -> Concept:
    """A concept that ranges over all that either model was made for."""
    one, other = sorted((one, other), key=lambda c: (c.open, c.gaps is None))
    # Rules alone take a column that they test only with numbers, or not at all, for a numeric one.
    vague = other.open and other.gaps is None and not other.values
    alike = one.is_boolean == other.is_boolean and bool(one.values) == bool(other.values)
    if one.open and (alike or vague):
        gaps = None if one.gaps is None else bool(one.gaps or other.gaps)
        return Concept(one.name, tuple(dict.fromkeys((*one.values, *other.values))), True, gaps)
    own, others = set(one.values), set(other.values)
    if vague or (
        alike and (others <= own if other.open else (others, other.cuts) == (own, one.cuts))
    ):
        return one
    kinds = (listed(c.values, most=4) or "numbers" for c in (one, other))
    raise InputError("{!r} holds {} in one model, but {} in the other.".format(one.name, *kinds))
