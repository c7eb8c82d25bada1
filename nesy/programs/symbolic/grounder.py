"""The tabling grounder, on terms that may be symbolic.

In every world its ground program has the same answers and proofs as the plain grounder's. It may
also hold derivations that hold in no world, where two calls split the same value.

An integer argument of a recursive call is replaced by a `Parameter`, so that one table serves every
value of an accumulator. If the call turns out to inspect it, grounding starts again without that.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from nesy.base.limits import Allowance
from nesy.base.source import Place
from nesy.programs.annotated_disjunctions import Choice
from nesy.programs.builtins import COMPARISONS, ENUMERATORS, TESTS, WRITERS
from nesy.programs.clauses import CALLS, COLLECTORS, BodyGoal, Predicate, link
from nesy.programs.database import Database
from nesy.programs.derivations import (
    MERGED,
    CallTable,
    Derivation,
    Pick,
    TabledAnswer,
    Takes,
    is_certain,
)
from nesy.programs.findall import Item, Solution, each_once
from nesy.programs.ground_formula import GroundFormula, strong_components
from nesy.programs.grounder import Frame, Frames, Grounder, place_of, resumed
from nesy.programs.symbolic.algebra import Algebra
from nesy.programs.symbolic.merging import (
    MergingProofEnumerator,
    conditional_list,
    exclusion_of,
    merged,
)
from nesy.programs.symbolic.splitting import Widening, require_one_use, require_plain, split
from nesy.programs.symbolic.values import (
    PARAMETRIC,
    BusValue,
    LinearForm,
    Parameter,
    is_integer,
    is_list,
    is_scalar,
    replaced,
    symbolic_in,
)
from nesy.programs.terms import (
    CONS,
    NIL,
    Struct,
    Symbolic,
    Term,
    Var,
    is_a,
    is_ground,
    mask_in,
    spine,
    variables,
)
from nesy.programs.unification import Bindings, UndecidedError, renamed_apart, resolve_all, unify

_AGAIN = "$again", 0
_BLIND = {("=", 2), ("var", 1), ("nonvar", 1), ("ground", 1)}
"""These read a symbolic term only where unification does."""
_BY_RECURSION = {("length", 2): (0, "$length"), ("$nth", 3): (1, "$item")}
"""Which argument is a list, and the library's predicate that reads it a cell at a time."""
_MOST_ANSWERS = 32
"""Symbolic answers that do not merge can multiply, so a table's later ones are split."""


class UnsuitedError(Exception):
    """The program does something whose result depends on its terms being plain."""


class SymbolicGrounder(Grounder):
    """No argument in `inspected` becomes a `Parameter`. `UndecidedError` names more of them."""

    is_symbolic = True

    def __init__(
        self, database: Database, steps: int, allowance: Allowance, inspected: set[Parameter]
    ) -> None:
        super().__init__(database, steps, allowance)
        self.algebra = Algebra(GroundFormula(allowance), self._spend)
        # The goals' answers, and the certain solutions that a collected list no longer mentions.
        self._roots: list[TabledAnswer] = []
        self._proofs, self._widening = MergingProofEnumerator(self.algebra), Widening()
        self._inspected = inspected
        self._merged: dict[CallTable, list[TabledAnswer]] = {}
        self._sure_inputs: set[tuple[Term, Term]] | None = None
        self._depths = Counter[Predicate]()

    @property
    def doubtful_inputs(self) -> set[tuple[Term, Term]]:
        """Those met after a branch on a symbolic term, which plain grounding might never meet."""
        return set() if self._sure_inputs is None else self.inputs - self._sure_inputs

    def unread_choices(self) -> Iterable[Choice]:
        """A merged answer that is certain would hide its choices, were its value never read."""
        plain: set[TabledAnswer] = set()
        for group in strong_components(self._roots, lambda node: node.inputs()):
            for answer in (x for x in group if x.certain and not _is_merged(x)):
                ways = (way for way in answer.derivations if is_certain(way))
                calls = ([x for x in way if type(x) is not int] for way in ways)
                if group[1:] or any(map(plain.issuperset, calls)):
                    plain.add(answer)
        groups = strong_components(self._roots, lambda x: () if x in plain else x.inputs())
        nodes = (node for group in groups for node in group if node not in plain)
        ways = (way for node in nodes if type(node) is TabledAnswer for way in node.derivations)
        return {item.choice: None for way in ways for item in way if type(item) is Pick}

    def has_one_answer(self, relation: TabledAnswer) -> bool:
        ways = [TabledAnswer([derivation]) for derivation in relation.derivations]
        return exclusion_of(self.algebra, ways).is_exclusive

    def _root(
        self, goal: Term, place: Place, free: list[Var], labelled: dict[Var, int]
    ) -> CallTable:
        table = super()._root(goal, place, free, labelled)
        self._roots += table.answers.values()
        return table

    def _intercept(self, frame: Frame) -> Frames | None:  # type: ignore[override]
        try:
            if frame[1] is None:
                self._require_answer(frame[0], frame[2])
                return None
            frames = self._step(frame)
        except UndecidedError as error:
            return self._split(frame, error.term)
        return None if frames is None else iter(frames)

    def _split(self, frame: Frame, term: Symbolic, first: int = 0) -> Frames:
        self._note_branch()
        return split(self.algebra, frame, term, first)

    def _note_branch(self) -> None:
        if self._sure_inputs is None:
            self._sure_inputs = set(self.inputs)

    def _require_answer(self, table: CallTable, bindings: Bindings) -> None:
        if table.labelled:  # A label may be on a symbolic value, but not on a list's shape.
            for _, value in self._parts.settled(table, bindings):
                is_cell = type(value) is BusValue and any(is_a(x, CONS, 2) for x in value.values)
                if is_cell or not is_scalar(value):
                    require_plain([value])
        is_root = not self._open
        if is_root or table.cyclic or table.consumers or len(table.answers) >= _MOST_ANSWERS:
            require_plain(resolve_all(table.returned, bindings)[0])

    def _labels(self, table: CallTable, bindings: Bindings) -> Derivation:
        """They come in the order that the program worked them out, for a compiler to follow."""
        items: list[tuple[int, Any]] = []
        for label in self._parts.labels(table, bindings):
            if type(value := self.algebra.listed(label.value)) is BusValue:
                ways = (
                    (Takes(value.bus, some), label._replace(value=plain))
                    for plain, some in value.positions(range(len(value.values))).items()
                )
                items.append((value.bus.serial, TabledAnswer(ways, table)))
            else:
                items.append((-1, label._replace(value=value)))
        return tuple(item for _, item in sorted(items, key=itemgetter(0)))

    def _step(self, frame: Frame) -> Iterable[Frame] | None:
        """The frames after this goal, or None if the plain grounder's way will do."""
        table, goal, bindings, used = frame
        key = goal.key
        if key == _AGAIN:
            return self._tabled(frame, goal.detail, goal.args)
        if key in WRITERS:
            raise UnsuitedError
        if key not in _BLIND:
            require_one_use(frame)
        args = resolve_all(goal.args, bindings)[0]
        if goal.test is not None:
            return self._tested(frame, args)
        if key == ("$choose", 0):
            require_plain([*args, *resolve_all([goal.detail[0].output], bindings)[0]])
        elif key in CALLS and isinstance(args[0], Symbolic):
            raise UndecidedError(args[0])
        elif key == ("findall", 3):
            return self._collect(_with_own_result(frame))
        elif key in COLLECTORS:
            require_plain(args[:2])
            return self._all(_with_own_result(frame), *args[:2])
        elif (key in ENUMERATORS or key in TESTS) and key not in self.database.predicates:
            if key == ("is_list", 1) and is_list(args[0]):
                return [(table, goal.next, bindings, used)]
            if key in _BY_RECURSION and any(map(mask_in, args)):
                return self._on_list(frame, args)
            require_plain(args)
        return None

    def _tested(self, frame: Frame, args: Sequence[Term]) -> list[Frame]:
        table, goal, bindings, used = frame
        name = goal.key[0]
        if name in COMPARISONS and any(map(mask_in, args)):
            truth = self.algebra.compared(name, *args)
            if type(truth) is BusValue:
                self._note_branch()
                used = *used, Takes(truth.bus, [at for at, x in enumerate(truth.values) if x])
            return [(table, goal.next, bindings, used)] if truth else []
        if name == "is" and any(map(mask_in, args)):
            value = self.algebra.value(args[1])
            table, goal, bindings, used = _with_own_result(frame, 0)
            return [(table, goal.next, {**bindings, goal.args[0]: value}, used)]
        if name in ("==", "\\==") and all(map(is_ground, args)):
            is_same = unify(args[:1], args[1:], {}) is not None
            return [(table, goal.next, bindings, used)] if is_same == (name == "==") else []
        if goal.key not in _BLIND and name != "\\=":
            require_plain(args)
        found = goal.test(goal.args, bindings)
        return [] if found is None else [(table, goal.next, found, used)]

    def _on_list(self, frame: Frame, args: Sequence[Term]) -> Frames | None:
        """These builtins read only a list's cells, and so leave its items symbolic."""
        at, name = _BY_RECURSION[frame[1].key]
        if not is_list(args[at]) or type(args[1 - at]) not in (Var, int):
            require_plain([args[1 - at], spine(args[at])[1], *args])
        if isinstance(spine(args[at])[1], Symbolic):
            return self._tabled(frame, self.database.library.predicates[name, len(args)], args)
        return self._builtin(_with_own_result(frame))

    def _all(self, frame: Frame, template: Term, called: Term) -> Frames:
        """`all` goes by the order in which answers are first found, so it finds them plainly."""
        caller, goal, bindings, used = frame
        place, free = place_of(caller, goal), list(variables([template, called]))
        plain = Grounder(self.database, self._left, self.allowance)
        plain._choices, plain.inputs = self._choices, self.inputs
        items = plain._items(template, each_once(plain._root(called, place, free, {})), free)
        self._spend(plain.spent // 2)
        result, after = goal.args[2], goal.next
        if goal.key[0] == "all":
            after = BodyGoal(("\\=", 2), (result, NIL), after, goal.place, TESTS["\\=", 2])
        for number, (listed, condition) in enumerate(self._lists(items, place)):
            step = (number, condition) if condition else ()
            yield caller, after, {**bindings, result: listed}, (*used, *step)

    def _items(self, template: Term, solutions: list[Solution], free: list[Var]) -> list[Item]:
        self._roots += (answer for answer, condition in solutions if condition is None)
        return super()._items(template, solutions, free)

    def _lists(self, items: Sequence[Item], place: Place) -> list[Item]:
        if all(is_ground(item) for item, _ in items):
            listed, certain = conditional_list(self.algebra, items, place)
            self._roots += certain
            return [(listed, None)]
        return super()._lists(items, place)

    def _linked(
        self, body: Term, place: Place, after: BodyGoal | None, bindings: Bindings
    ) -> tuple[BodyGoal | None, Bindings]:
        """A split replaces terms in the bindings, so no goal may hold a symbolic term itself."""
        more: Bindings = {}

        def named(term: Term) -> Term:
            if mask_in(term):
                more[variable := Var()] = term
                return variable
            return term

        def lifted(goal: Term) -> Term:
            if type(goal) is not Struct or not goal.mask:
                return named(goal)
            is_control = goal.name in (",", ";", "->") and len(goal.args) == 2
            args = tuple(map(lifted if is_control else named, goal.args))
            return Struct(goal.name, args, goal.places)

        return link(lifted(body), place, after), bindings | more

    def _clauses(self, table: CallTable, predicate: Predicate) -> Frames:
        self._depths[predicate] += 1
        yield from self._matched(table, predicate)
        self._depths[predicate] -= 1

    def _matched(self, table: CallTable, predicate: Predicate) -> Iterable[Frame]:
        clauses, frames = predicate.clauses, list[Frame]()
        numbers = predicate.candidates([Var() if mask_in(arg) else arg for arg in table.args])
        self._spend(len(numbers) // 4)
        try:
            for number in numbers:
                if (bindings := unify(clauses[number].args, table.args, {})) is not None:
                    frames.append((table, clauses[number].body, bindings, (number,)))
        except UndecidedError as error:  # Each case is a call of its own, which others may share.
            own = {Var(): arg for arg in table.args}
            again = BodyGoal(_AGAIN, tuple(own), None, table.origin, detail=predicate)
            return self._split((table, again, own, ()), error.term, len(clauses))
        return frames

    def _tabled(self, frame: Frame, predicate: Predicate | None, args: Any) -> Frames:
        caller, goal, bindings, used = frame
        assert predicate is not None
        args, given = resolve_all(args, bindings)[0], dict[Parameter, Term]()
        if self._depths[predicate]:
            args, given = self._abstracted(predicate, args)
            try:
                self._widening.check(predicate, args)
            except UndecidedError as error:
                yield from self._split(frame, error.term)
                return
        table, free, work = self._table(frame, predicate, args, {})
        yield from work
        caller.unordered |= table.unordered or not table.complete
        if not table.complete:
            terms = [*args, *(value for values in table.answers for value in values)]
            for term in symbolic_in(terms):
                raise UndecidedError(next(symbolic_in(terms, PARAMETRIC), term))
            table.consumers.append(consumer := (caller, goal.next, bindings, used, free))
            yield from resumed([consumer], list(table.answers.values()))
            return
        self._at = caller, goal
        for answer in self._answers(table, place_of(caller, goal)):
            values = answer.values if answer.ground else renamed_apart(answer.values)
            if given:
                at_values = partial(self._at_values, given)
                values = tuple(replaced(value, PARAMETRIC, at_values) for value in values)
            found = bindings | dict(zip(free, values, strict=True))
            yield caller, goal.next, found, (*used, answer)

    def _answers(self, table: CallTable, place: Place) -> list[TabledAnswer]:
        if table not in self._merged:
            answers = list(table.answers.values())
            if len(answers) > 1 and not table.cyclic and table.name not in ("query", "evidence"):
                answers = [one] if (one := merged(self.algebra, answers, place)) else answers
            self._merged[table] = answers
        return self._merged[table]

    def _abstracted(
        self, predicate: Predicate, args: Sequence[Term]
    ) -> tuple[list[Term], dict[Parameter, Term]]:
        """The arguments with parameters for integers, and what each parameter stands for."""
        general, given = list(args), {}
        for position, arg in enumerate(args):
            if is_integer(arg) and (own := Parameter(predicate, position)) not in self._inspected:
                general[position], given[own] = self.algebra.linear({own: 1}, 0), arg
        if given:  # A caller's parameter in another argument would be taken for the call's own.
            others = [arg for at, arg in enumerate(args) if Parameter(predicate, at) not in given]
            for term in symbolic_in(others, PARAMETRIC):
                raise UndecidedError(term)
        return general, given

    def _at_values(self, given: dict[Parameter, Term], term: Symbolic) -> Term:
        assert type(term) is LinearForm
        rest = term.terms.copy()
        multiples = [(rest.pop(parameter), given[parameter]) for parameter in term.parameters]
        return self.algebra.combination([(1, self.algebra.linear(rest, term.constant)), *multiples])


def _is_merged(answer: TabledAnswer) -> bool:
    return answer.table is not None and answer.table.name == MERGED


def _with_own_result(frame: Frame, at: int = -1) -> Frame:
    """The goal with a new variable as one argument, and then a goal that unifies the two."""
    table, goal, bindings, used = frame
    args, result = list(goal.args), Var()
    equation = BodyGoal(("=", 2), (args[at], result), goal.next, goal.place, TESTS["=", 2])
    args[at] = result
    return table, replace(goal, args=tuple(args), next=equation), bindings, used
