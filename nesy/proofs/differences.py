"""Whether two models give the same answers, and where they do not."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NoReturn

import numpy as np

from nesy.errors import InputError, LimitError, counted, listed
from nesy.language.display import Shown
from nesy.language.printing import formula_text, value_text
from nesy.logic.formula import (
    FALSE,
    Connective,
    Formula,
    Literal,
    all_of,
    any_of,
    describing,
    negation,
)
from nesy.logic.merging import merged
from nesy.logic.renaming import renamed, reread
from nesy.logic.theory import RELATIONS, Theory, remedy
from nesy.logic.vocabulary import Concept, Value, Vocabulary, World, tidy
from nesy.model.model import Model
from nesy.model.origins import own_networks
from nesy.model.rejection import rejection_name
from nesy.model.tabular import columns_read, misread, untyped_in
from nesy.programs.program import Program
from nesy.proofs.covers import prime_cover
from nesy.proofs.prover import covers
from nesy.proofs.results import answers_text, row_text
from nesy.proofs.rows import Rows
from nesy.proofs.setting import Setting, seen, setting_for
from nesy.proofs.solver import Core, Solver
from nesy.proofs.space import Region, Space
from nesy.proofs.verdicts import SECONDS, check_seconds
from nesy.simplify.grid import Grid

_MOST_RULES, _MOST_TESTS, _REPLAYS, _DESCRIBING = 200, 2000, 20, 10.0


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
class Difference(Shown):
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
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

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
        return "\n  ".join([*lines, *self.notes])


def diff(
    first: Any,
    second: Any,
    table: Any = None,
    *,
    seconds: float = SECONDS,
    strict: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Difference:
    """Compare two models on every input or, if one was fitted to a table, on what proofs cover.

    Behind encoders it compares the rules, on equal concepts. Only a `table` runs the encoders.
    Two encoders that reject inputs are likewise taken to reject the same ones.
    """
    check_seconds(seconds)
    settings = [setting_for(model, table, reading) for model in (first, second)]
    settings[1] = _with_lines_of(*settings)
    taken = [n for x in settings for n in (x.theory.vocabulary + x.theory.outputs).names]
    shared = max((rejection_name(x.theory, x.fitted, taken) for x in settings), key=len)
    settings = [setting.spelt_out(shared) for setting in settings]
    comparison = _Comparison(settings, strict, time.monotonic() + seconds)
    result = Difference(None, comparison.covers, notes=tuple(comparison.notes()))
    try:
        result = comparison.decided(result)
    except LimitError as error:
        result = replace(result, reason=f"{error}, with {seconds:g} seconds allowed.")
    if result.equivalent and comparison.has_encoder and not comparison.is_one_model:
        equal = "concepts" + " and rejections" * any(x.rejection for x in settings)
        if any(_has_encoder(x) and not (x.fitted and x.fitted.inputs) for x in settings):
            rest = "An encoder that reads tensors is not compared."
        elif table is None:
            rest = "Give a table to compare the encoders."
        else:
            rest = "The encoders were compared only on the table's rows."
        result = replace(result, reason=f"That is their rules, on equal {equal}. {rest}")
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
        cause = "They hold missing or unseen values."
        cause = "The networks read them differently." if comparison.has_encoder else cause
        reason = f"Some rows of the table get different answers. {cause}"
        return replace(result, equivalent=False, complete=False, reason=reason)
    return result


def _has_encoder(setting: Setting) -> bool:
    model = getattr(setting.model, "_stored", setting.model)
    parts = getattr(model, "architecture", None) or {}
    found = (name in parts or hasattr(model, name) for name in ("encoder", "networks"))
    return bool(setting.rejection) or any(found)


def _spelt(value: Value | None) -> str | None:
    """One model may have read a label as a number, and another as text."""
    if value is None or isinstance(value, str):
        return value
    return value_text(tidy(value) if isinstance(value, float) else value)


class _Comparison:
    def __init__(self, settings: Sequence[Setting], strict: bool, deadline: float) -> None:
        self._settings, self._strict, self._deadline = settings, strict, deadline
        self.outputs = _paired(*(setting.theory.outputs for setting in settings))
        self._vocabulary = merged(*(setting.theory.vocabulary for setting in settings))
        read = {name for setting in settings for name in columns_read(setting.theory)}
        fitted = [c for c in self._vocabulary if c.gaps is not None and c.name in read]
        scope = [] if strict else [seen(concept) for concept in fitted]
        self.covers = covers(Theory(self._vocabulary, Vocabulary({})), as_trained=bool(scope))
        # What both read as missing is no value. What just one misreads is part of its rules.
        self._codes: list[dict[str, dict[Any, Any]]] = [
            {
                c.name: misread(c, x.fitted, self._vocabulary[c.name].values)
                for c in x.theory.vocabulary
            }
            for x in settings
        ]
        self._readable: list[Formula] = []
        for name, codes in self._codes[0].items():
            if set(codes.values()) == {None} and codes == self._codes[1].get(name):
                self._readable.append(Literal(name, "not in", tuple(codes)))
                self._codes[0][name] = self._codes[1][name] = {}
        self._theories = [
            _rewritten(setting.theory, partial(reread, readings=codes), self._vocabulary)
            for setting, codes in zip(settings, self._codes, strict=True)
        ]
        self.has_encoder = any(map(_has_encoder, settings))
        self.is_one_model = _are_one(*(setting.model for setting in settings))
        choices: list[Concept] = []
        self._cases: list[dict[tuple[str, str | None], Formula]] = [{}, {}]
        for side, theory in enumerate(self._theories):
            own = {name: f"{name} in model {side + 1}" for name in theory.choices.names}
            choices += [replace(concept, name=own[concept.name]) for concept in theory.choices]
            assumed = all_of(theory.assumptions)
            for y in theory.outputs:
                for value, x in zip(
                    y.values, renamed(theory.definitions[y.name], own), strict=True
                ):
                    self._cases[side][y.name, _spelt(value)] = all_of([assumed, x])
        self._both = Theory(self._vocabulary + Vocabulary(choices), Vocabulary({}))
        self._scope = [*scope, *self._readable]
        self._solver = Solver(self._both, [all_of(self._scope)])

    def notes(self) -> Iterator[str]:
        for one, other in self.outputs:
            if one.name != other.name:
                yield f"The first decides {one.name!r}, and the second {other.name!r}."
        if any(isinstance(setting.model, Program) for setting in self._settings):
            yield "This compares the logic of programs, and not their probabilities."

    def _find(self, *formulas: Formula) -> World | None:
        found = self._solver.find(all_of(formulas), self._deadline)
        return None if isinstance(found, Core) else {n: found[n] for n in self._vocabulary.names}

    def _differ(self, one: Concept, other: Concept) -> Formula:
        old, new = self._cases
        return any_of(
            Connective("xor", (old.get((one.name, x), FALSE), new.get((other.name, x), FALSE)))
            for x in dict.fromkeys(map(_spelt, (*one.values, *other.values)))
        )

    def _replayed(self, world: World) -> tuple[World, ...] | None:
        """Each real model's answers, if they differ."""
        said = []
        for setting, codes in zip(self._settings, self._codes, strict=True):
            assert setting.replay is not None
            row = {name: world[name] for name in setting.theory.vocabulary.names}
            row |= {name: 0 for name in untyped_in(setting.theory) if row[name] is not None}
            said.append(setting.replay({n: codes.get(n, {}).get(x, x) for n, x in row.items()}))
        pairs = ((said[0][one.name], said[1][other.name]) for one, other in self.outputs)
        return tuple(said) if any(_spelt(old) != _spelt(new) for old, new in pairs) else None

    def decided(self, unknown: Difference) -> Difference:
        if self.is_one_model:
            return replace(unknown, equivalent=True, complete=True)
        differ, tried = any_of(self._differ(*pair) for pair in self.outputs), list[Formula]()
        relations = [theory.relation for theory in self._theories]
        replays = _REPLAYS * all(setting.replay for setting in self._settings)
        while (world := self._find(differ, *tried)) is not None and len(tried) < replays:
            if said := self._replayed(world):
                found = replace(unknown, equivalent=False, example=world, answers=said)
                return self._described(found) if set(relations) == {"exact"} else found
            tried.append(negation(describing(world)))
        if world is None and not tried and set(relations) <= {"exact", "selected"}:
            wider = Solver(self._both, self._readable).allows(differ, self._deadline)
            note = ["They differ on missing or unseen values, which a strict check covers."] * wider
            return replace(unknown, equivalent=True, complete=True, notes=(*note, *unknown.notes))
        for place, relation in zip(("first", "second"), relations, strict=True):
            if relation != "exact":
                return replace(
                    unknown,
                    reason=f"The {place} model's rules {RELATIONS[relation]}. {remedy(relation)}",
                )
        return replace(unknown, reason="The rules differ only at numbers that no float64 may hold.")

    def _described(self, found: Difference) -> Difference:
        """Prime implicants of each change of an answer."""
        formulas = [x for t in self._theories for x in (*t.assumptions, *(r.body for r in t.rules))]
        grid = Grid(self._vocabulary, [*formulas, *self._scope], self._strict)
        deadline = min(self._deadline, time.monotonic() + _DESCRIBING)
        space = Space(self._both, grid, self._scope, deadline)
        rules: list[Change] = []
        try:
            for pair in self.outputs:
                old, new = (self._answering(space, side, y) for side, y in enumerate(pair))
                for before, after in product(old, new):
                    if _spelt(before) == _spelt(after) or not space.meets(
                        {}, old[before], new[after]
                    ):
                        continue
                    both = space.region(all_of([old[before].formula, new[after].formula]))
                    cover = prime_cover(space, both, most=_MOST_TESTS)
                    if cover is None or len(rules) + len(cover) > _MOST_RULES:
                        return replace(found, rules=tuple(rules))
                    for cube in cover:
                        condition = formula_text(all_of(grid.tests(cube)), self._vocabulary)
                        rules.append(Change(pair[0].name, before, after, condition))
        except LimitError:
            return replace(found, rules=tuple(rules))
        return replace(found, rules=tuple(rules), complete=True)

    def _answering(self, space: Space, side: int, output: Concept) -> dict[Value | None, Region]:
        cases = {x: self._cases[side][output.name, _spelt(x)] for x in output.values}
        return {
            x: space.region(case)
            for x, case in [*cases.items(), (None, negation(any_of(cases.values())))]
        }


def _rewritten(
    theory: Theory, change: Callable[[Sequence[Formula]], list[Formula]], names: Vocabulary
) -> Theory:
    bodies = change([rule.body for rule in theory.rules])
    rules = (replace(rule, body=x) for rule, x in zip(theory.rules, bodies, strict=True))
    assumptions = tuple(change(theory.assumptions))
    return replace(theory, vocabulary=names, rules=tuple(rules), assumptions=assumptions)


def _with_lines_of(first: Setting, second: Setting) -> Setting:
    """A program's choice may be named by its line, which means nothing to another program."""
    old, new = second.theory.vocabulary.names, first.theory.vocabulary.names
    plain = ([re.sub(r" at line \d+", "", name) for name in names] for names in (old, new))
    if old == new or second.theory.relation != "exact" or next(plain) != next(plain):
        return second
    names = dict(zip(old, new, strict=True))
    vocabulary = Vocabulary(replace(c, name=names[c.name]) for c in second.theory.vocabulary)
    theory = _rewritten(second.theory, partial(renamed, names=names), vocabulary)
    return replace(second, theory=theory, replay=theory.decide)


def _are_one(first: Any, second: Any) -> bool:
    """Whether two models are the same object, or were read from files with the same networks."""
    if first is second:
        return True
    if not all(isinstance(model, Model) and not model.is_built for model in (first, second)):
        return False
    one, other = first._stored, second._stored
    if own_networks(one.architecture):  # Equal weights do not make equal code.
        return False
    described = [(x.theory, x.architecture, x.fitted and x.fitted.to_json()) for x in (one, other)]
    return (
        described[0] == described[1]
        and one.arrays.keys() == other.arrays.keys()
        and all(np.array_equal(x, other.arrays[name]) for name, x in one.arrays.items())
    )


def _paired(first: Vocabulary, second: Vocabulary) -> list[tuple[Concept, Concept]]:
    if len(first) == len(second) == 1:
        return list(zip(first, second, strict=True))
    if not first or not second:
        raise InputError("Assumptions alone decide nothing, so there are no answers to compare.")
    if set(first.names) != set(second.names):
        raise InputError(
            f"The models must decide the same things. The first decides {listed(first.names)}, and "
            f"the second {listed(second.names)}."
        )
    return [(output, second[output.name]) for output in first]
