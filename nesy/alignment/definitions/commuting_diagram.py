"""The commuting diagram h(t(x)) = t(m(x)), and its proof for every x when m and h are theories.

An SMT solver gets the model's concepts and a copy of the person's, tied by the translation t, and
looks for an input on which the two ways round differ. One that it finds is replayed on the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nesy.alignment.definitions.translations import (
    Correspondence,
    are_alike,
    can_take,
    link_to,
    spelt_by,
)
from nesy.base.budget import Budget
from nesy.base.names import fresh_name
from nesy.errors import InputError, listed, suggestion
from nesy.language.printing import value_text, world_text
from nesy.language.reading import read_theory
from nesy.language.syntax import RuleText
from nesy.logic.abstention import with_blanks
from nesy.logic.cells import as_cells, misread
from nesy.logic.formula import (
    TRUE,
    Comparison,
    Connective,
    Formula,
    Literal,
    all_of,
    any_of,
    describing,
    evaluate,
    names_in,
    negation,
)
from nesy.logic.numerals import plain_number
from nesy.logic.renaming import renamed
from nesy.logic.theory import RELATIONS, Theory, remedy
from nesy.logic.vocabulary import Concept, Value, Vocabulary, World, is_number
from nesy.model.tabular import columns_read
from nesy.proofs.scope import covers
from nesy.proofs.setting import Setting
from nesy.simplify.discretisation import named_values
from nesy.solvers.smt import Core, Solver

UNNAMED = "prediction"
"""The name of the one answer of a function or an estimator."""
_REPLAYS = 20


@dataclass(frozen=True)
class Square:
    """x, t(x), m(x), t(m(x)) and h(t(x)). `row` is the place of x among the rows, from 0."""

    inputs: World
    translated_inputs: World
    answers: World
    translated_answers: World
    human_answers: World
    row: int | None = None

    @property
    def commutes(self) -> bool:
        return all(are_alike(x, self.human_answers[y]) for y, x in self.translated_answers.items())


def paired(
    own: Sequence[str], human: Sequence[str], links: Mapping[str, Correspondence]
) -> list[Correspondence]:
    """A link to each of the person's outputs. One output on each side needs no common name."""
    if len(own) == len(human) == 1:
        link = links.get(own[0], Correspondence(own[0], own[0], {}))
        if link.target in (own[0], human[0]) or human[0] == UNNAMED:
            return [Correspondence(own[0], human[0], link.values)]
    found = [link_to(name, links) for name in human]
    if strays := [link.target for link in found if link.source not in own]:
        raise InputError(
            f"The person decides {strays[0]!r}, and none of the model's outputs becomes that. "
            f"Translate one of {listed(map(repr, own))} to it."
        )
    return found


def answer_for(human: Theory | None, link: Correspondence, value: Value | None) -> Value | None:
    """The model's answer in the person's terms."""
    return link(value) if human is None else spelt_by(human.outputs[link.target], link(value))


class CommutingDiagram:
    def __init__(
        self,
        setting: Setting,
        human: Theory,
        links: Mapping[str, Correspondence],
        assuming: str | None,
        strict: bool,
    ) -> None:
        self._setting, self._human, own = setting, human, setting.theory
        self.outputs = paired(own.outputs.names, human.outputs.names, links)
        self._inputs = [link_to(name, links) for name in columns_read(human)]
        self._untyped = own.untyped, human.untyped
        self._vocabulary = self._all_inputs()
        self.notes = tuple(
            f"The model does not take {value_text(link.source)}, so it may have any value."
            for link in self._inputs
            if link.source not in own.vocabulary
        )
        assumed = assumed_in(assuming, self._vocabulary)
        self._read = {*columns_read(own), *(x.source for x in self._inputs), *names_in(assumed)}
        filled = () if strict else own.filled
        self._scope = [*(Literal(name, "decided") for name in filled), *assumed]
        self.covers = covers(with_blanks(own) if strict else own, rejection=setting.rejection)
        if assuming:
            self.covers += f", assuming {assuming}"
        taken = {*self._vocabulary.names, *own.choices.names}
        self._copies = {x.target: fresh_name(f"{x.target} (person)", taken) for x in self._inputs}
        self._ties: list[Formula] = []
        self._unreadable: list[Formula] = []
        for link in self._inputs:
            for case, effect in self._cases(link):
                if effect is None:
                    self._unreadable.append(case)
                else:
                    self._ties.append(Connective("->", (case, effect)))

    def _all_inputs(self) -> Vocabulary:
        """The model's concepts, and any that only the person reads or says the kind of."""
        own, fitted = self._setting.theory, self._setting.fitted
        concepts = {concept.name: concept for concept in own.vocabulary}
        ignored = fitted.ignored if fitted else Vocabulary({})
        for link in self._inputs:
            name = link.source
            if name in own.outputs:
                raise InputError(
                    f"The person reads {link.target!r}, which would be the model's own answer "
                    f"{name!r}. Translate an input to it."
                )
            if name not in concepts and name in ignored:
                concepts[name] = replace(ignored[name], gaps=None)
            elif name not in concepts or name in self._untyped[0]:
                concepts[name] = _source_for(link, self._human.vocabulary[link.target])
            link.check(concepts[name])
        return Vocabulary(concepts.values())

    def _cases(self, link: Correspondence) -> Iterator[tuple[Formula, Formula | None]]:
        """Cases that cover the source, each with what the person sees, or None if unreadable."""
        source, target = self._vocabulary[link.source], self._human.vocabulary[link.target]
        copy, is_untyped = self._copies[target.name], target.name in self._untyped[1]
        theirs = named_values(target, self._human.formulas)
        named = list(named_values(source, [*self._setting.theory.formulas, *self._scope]))
        if has_more := source.open and not source.is_boolean:
            more = [int(x) if isinstance(x, bool) else x for x in (*link.listed, *theirs)]
            # A number is read as the category that is spelt like it, such as '2'.
            more += [x for text in theirs if (x := plain_number(str(text))) is not None]
            respelt = misread(source, more) if source.values else {}
            more = [x for x in more if x not in respelt or x in link.listed]
            named += [x for x in more if source.values or is_number(x)]
        named = list(dict.fromkeys(named))
        blank = [None] if source.open else []
        for value in [*named, *blank]:
            case, seen = describing({source.name: value}), self._seen(link, value)
            readable = can_take(target, seen, self._untyped[1])
            seen = 0 if is_untyped and seen is not None else seen
            yield case, describing({copy: seen}) if readable else None
        if not has_more:
            return
        rest = _other(source.name, named)
        if callable(link.values):
            yield rest, None
        elif is_untyped:
            yield rest, Literal(copy, "decided")
        elif not target.values and not source.values:
            yield rest, Comparison(((1, source.name),), "=", ((1, copy),))
        elif target.open and target.values and not target.is_boolean:
            yield rest, _other(copy, theirs)
        else:
            yield rest, None

    def _seen(self, link: Correspondence, value: Value | None) -> Value | None:
        return spelt_by(self._human.vocabulary[link.target], link(value))

    def _differing(self) -> Formula:
        """Abstaining is an answer too, and is what rules do where their assumptions fail."""
        apart: list[Formula] = []
        for link in self.outputs:
            own = _answers(self._setting.theory, link.source)
            human = _answers(self._human, link.target)
            theirs = dict(zip(human, renamed(list(human.values()), self._copies), strict=True))
            for value, case in own.items():
                expected = answer_for(self._human, link, value)
                alike = any_of(x for answer, x in theirs.items() if are_alike(answer, expected))
                apart.append(all_of([case, negation(alike)]))
        return any_of(apart)

    def prove(self, budget: Budget) -> tuple[str, str | None, Square | None]:
        """The verdict, with its reason or its counterexample. Raises `LimitError` on a time-out."""
        own, relation = self._setting.theory, self._setting.theory.relation
        copies = (replace(self._human.vocabulary[x], name=new) for x, new in self._copies.items())
        both = Theory(self._vocabulary + own.choices + Vocabulary(copies), Vocabulary({}))
        solver, unreadable = Solver(both, [all_of(self._scope)]), any_of(self._unreadable)
        broken = [self._differing(), *self._ties, negation(unreadable)]
        whole = all_of(Literal(name, "decided") for name in sorted(self._read))
        is_allowed = False
        for wish in (whole, TRUE):  # A full row is easier to read.
            for _ in range(_REPLAYS if self._setting.replay else 1):
                if isinstance(found := solver.find(all_of([*broken, wish]), budget), Core):
                    break
                is_allowed, world = True, {name: found[name] for name in self._vocabulary.names}
                if (square := self._replayed(world)) and not square.commutes:
                    return "refuted", None, square
                broken.append(negation(describing(world)))
        if relation != "exact" and (is_allowed or relation != "selected"):
            return "unknown", f"The model's rules {RELATIONS[relation]}. {remedy(relation)}", None
        if is_allowed:
            return "unknown", "The rules differ only at values that did not replay.", None
        if not isinstance(found := solver.find(unreadable, budget), Core):
            return "unknown", self._why_unread(found), None
        if not solver.allows(all_of(own.assumptions), budget):
            return "vacuous", "No input meets the assumptions.", None
        return "proved", None, None

    def _why_unread(self, world: World) -> str:
        for link in self._inputs:
            cases = [case for case, effect in self._cases(link) if effect is None]
            if any(evaluate(cases, world)):
                break
        if callable(link.values):
            return (
                f"The values of {link.source!r} go through a function, which cannot be tried on "
                "all of them. Write its test into the person's rules."
            )
        takes = listed(map(value_text, self._human.vocabulary[link.target].values)) or "numbers"
        return (
            "It commutes wherever the person can read the translation, but not every input has "
            f"one, as when {world_text({link.source: world[link.source]})}: {link.target!r} takes "
            f"{takes}. Map more values, or narrow the claim with assuming=."
        )

    def _replayed(self, world: World) -> Square | None:
        """The square at a world, by the real model and the person's rules, and not the solver."""
        if self._setting.replay is None or not all(evaluate(self._scope, world)):
            return None
        own, human = self._setting.theory, self._human
        seen = {link.target: self._seen(link, world[link.source]) for link in self._inputs}
        if not all(can_take(human.vocabulary[n], x, self._untyped[1]) for n, x in seen.items()):
            return None
        said = self._setting.replay(_for(own, world, self._untyped[0]))
        is_exact = own.relation == "exact"
        return Square(
            {name: x for name, x in world.items() if name in self._read or not is_exact},
            seen,
            said,
            {x.target: answer_for(human, x, said[x.source]) for x in self.outputs},
            human.decide(as_cells(human.vocabulary, _for(human, seen, self._untyped[1]))),
        )


def check_names(setting: Setting, links: Mapping[str, Correspondence]) -> None:
    """Bare rules list only the columns that they read, so any other name may be a column too."""
    own, fitted = setting.theory, setting.fitted
    known = [*own.vocabulary.names, *own.outputs.names, *(fitted.ignored.names if fitted else ())]
    is_bare = not fitted and all(concept.open for concept in own.vocabulary)
    if not is_bare and (name := next((x for x in links if x not in known), None)) is not None:
        raise InputError(
            f"The translation has {name!r}, but the model does not. {suggestion(name, known)}"
        )


def _source_for(link: Correspondence, target: Concept) -> Concept:
    """A column of which only the translation, or else the person, says what it holds."""
    if not (keys := link.listed):
        return Concept(link.source, () if callable(link.values) else target.values, open=True)
    if all(isinstance(key, bool) for key in keys):
        return Concept(link.source, (False, True), open=True)
    # Values that are not listed reach the person as they are, and may be the person's categories.
    is_numeric = all(map(is_number, keys)) and (target.is_boolean or not target.values)
    return Concept(link.source, () if is_numeric else keys, open=True)


def _other(name: str, named: Sequence[Value]) -> Formula:
    return all_of([Literal(name, "decided"), Literal(name, "not in", tuple(named))])


def _answers(theory: Theory, output: str) -> dict[Value | None, Formula]:
    assumed, pairs = all_of(theory.assumptions), theory.definitions[output]
    cases: dict[Value | None, Formula] = {
        value: all_of([assumed, case])
        for value, case in zip(theory.outputs[output].values, pairs, strict=True)
    }
    return cases | {None: negation(any_of(cases.values()))}


def _for(theory: Theory, world: World, untyped: frozenset[str]) -> World:
    """A value for each of the theory's concepts, of which those that it never reads may be any."""
    row = {c.name: world.get(c.name, (*c.values, 0)[0]) for c in theory.vocabulary}
    return row | {name: 0 for name in untyped if row[name] is not None}


def assumed_in(text: str | None, vocabulary: Vocabulary) -> tuple[Formula, ...]:
    if text is None:
        return ()
    if not isinstance(text, str):
        raise InputError(f"assuming takes a formula as text, such as 'age >= 18', not {text!r}.")
    source = RuleText(f"assume {text.strip().removesuffix('.')} .", "assuming")
    return read_theory(source, vocabulary).assumptions
