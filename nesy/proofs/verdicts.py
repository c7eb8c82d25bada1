"""Whether properties hold of a model: a proof, a counterexample that was replayed, or neither."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from nesy.errors import InputError, LimitError
from nesy.language.atoms import names_in
from nesy.language.printing import formula_text, value_text, world_text
from nesy.language.reading import read_properties, source_of
from nesy.language.syntax import Source
from nesy.logic.formula import (
    TRUE,
    Connective,
    Formula,
    Literal,
    all_of,
    any_of,
    evaluate,
    negation,
)
from nesy.logic.properties import Property
from nesy.logic.theory import RELATIONS, Theory, remedy, theory_of
from nesy.logic.vocabulary import Concept, World
from nesy.programs.claims import Subject
from nesy.programs.program import Program
from nesy.programs.source import Place
from nesy.programs.source import Source as ProgramSource
from nesy.proofs.solver import Solver

SECONDS = 60.0
_REPLAYS = 20
"""How many of z3's counterexamples are tried on the real model before giving up."""

Replay = Callable[[World], World]
Find = Callable[[Formula], World | list[int]]
"""`Solver.find`, within the scope and the time allowed."""


@dataclass(frozen=True)
class Verdict:
    """`verdict` is "proved", "refuted", "unknown" or "vacuous".

    A refutation has a `counterexample`, on which the real model gave `prediction`. The last two
    have a `reason`. `assumptions` are those that a proof used. For a proof about a model that
    was fitted to a table, `strictly` says whether it also holds of missing and unseen values in
    every column.
    """

    name: str
    formula: str
    verdict: str
    covers: str
    reason: str | None = None
    counterexample: World | None = None
    prediction: World | None = None
    assumptions: tuple[str, ...] = ()
    strictly: bool | None = None

    @property
    def proved(self) -> bool:
        return self.verdict == "proved"

    def __bool__(self) -> NoReturn:
        raise TypeError("A verdict is not just true or false. Use .proved, or read .verdict.")

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {value_text(self.name)}: {self.formula}"]
        if self.counterexample is not None:
            lines.append(f"counterexample: {world_text(self.counterexample)}")
        if self.prediction:
            said = {name: value for name, value in self.prediction.items() if value is not None}
            silent = ", ".join(value_text(name) for name in self.prediction if name not in said)
            answers = [f"says {world_text(said)}"] * bool(said) + [f"abstains on {silent}"] * bool(
                silent
            )
            lines.append(f"the model {' and '.join(answers)}")
        lines += [self.reason] if self.reason else []
        lines += [f"assuming {assumption}" for assumption in self.assumptions]
        lines += [f"covers {self.covers}"] if self.proved else []
        if self.strictly is not None:
            holds = "also holds" if self.strictly else "does not hold"
            lines.append(f"{holds} for missing and unseen values in all columns")
        return "\n  ".join(lines)


def verify(
    model: Any,
    properties: str | os.PathLike[str],
    *,
    seconds: float = SECONDS,
    strict: bool = False,
) -> list[Verdict]:
    """A verdict on each property, for a model, a reasoner, a program or a theory.

    `properties` is text such as `"property safe: red -> action != go."`, or the `Path` of a file.
    One that is not settled within `seconds` is "unknown". With `strict`, a model that was fitted
    to a table is held to missing and unseen values in every column, not just to what it saw.
    """
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise InputError(f"The limit seconds must be a number above 0, not {seconds!r}.")
    if isinstance(properties, str) and properties.endswith(".props") and ":" not in properties[2:]:
        raise InputError(f"Text is read as properties. To name a file, pass Path({properties!r}).")
    source = Source(properties, "text") if isinstance(properties, str) else source_of(properties)
    if isinstance(model, Program):
        written = ProgramSource(source.text, source.name)
        model = Subject(model, [(name, Place(written, at)) for name, at in names_in(source)])
    theory = theory_of(model)
    claims, assumed = read_properties(source, theory)
    assumptions = [*theory.assumptions, *assumed]
    # A replay needs the network that goes with the rules, and can give it nothing but concepts.
    bare = model is theory and theory.relation != "exact"
    replay = None if bare or theory.reads_input else model.decide
    solver = Solver(theory, assumptions)
    seen = [] if strict else [_seen(c) for c in theory.vocabulary if c.gaps is not None]
    verdicts = []
    for claim in claims:
        text = formula_text(claim.claim, theory.vocabulary + theory.outputs)
        verdict = Verdict(claim.name, text, "unknown", _scope(theory, bool(seen)))
        deadline = time.monotonic() + seconds

        def find(formula: Formula, deadline: float = deadline) -> World | list[int]:
            return solver.find(all_of([formula, *seen]), deadline)

        try:
            verdict = _judge(verdict, claim, find, assumptions, theory.wordings, replay)
            if verdict.verdict != "refuted" and theory.relation not in ("exact", "selected"):
                reason = f"The rules {RELATIONS[theory.relation]}, so they prove nothing about it."
                reason = f"{reason} {remedy(theory.relation)}"
                verdict = replace(verdict, verdict="unknown", reason=reason, assumptions=())
        except LimitError as error:
            reason = f"{error}, with {seconds:g} seconds allowed. Allow more, or split the claim."
            verdict = replace(verdict, reason=reason)
        if verdict.proved and seen:
            with contextlib.suppress(LimitError):
                found = solver.find(negation(claim.claim), deadline)
                verdict = replace(verdict, strictly=isinstance(found, list))
        verdicts.append(verdict)
    return verdicts


def _seen(concept: Concept) -> Formula:
    """That a column holds any number, a category seen in training, or a gap if it had one."""
    name = concept.name
    known = Literal(name, "in", concept.values) if concept.values else Literal(name, "decided")
    return any_of([known, *[Literal(name, "missing")] * bool(concept.gaps)])


def _judge(
    unknown: Verdict,
    claim: Property,
    find: Find,
    assumptions: Sequence[Formula],
    wordings: Sequence[str],
    replay: Replay | None,
) -> Verdict:
    found = find(negation(claim.claim))
    if isinstance(found, list):
        used = tuple(
            wordings[i] if i < len(wordings) else formula_text(assumptions[i]) for i in found
        )
        if reason := _vacuity(claim.claim, find):
            return replace(unknown, verdict="vacuous", reason=reason, assumptions=used)
        return replace(unknown, verdict="proved", assumptions=used)
    first = found
    tried: list[Formula] = []
    while replay and not isinstance(found, list) and len(tried) < _REPLAYS:
        prediction = replay(found)
        holds, *assumed = evaluate([claim.claim, *assumptions], {**found, **prediction})
        if all(assumed) and not holds:
            return replace(unknown, verdict="refuted", counterexample=found, prediction=prediction)
        same = (
            Literal(n, "missing") if v is None else Literal(n, "=", v) for n, v in found.items()
        )
        tried.append(negation(all_of(same)))
        found = find(all_of([negation(claim.claim), *tried]))
    reason = (
        f"The rules allow a violation near {world_text(first)}, but it was not reproduced on the "
        "model: it needs a rule that the selector may never pick, or a number that no float64 "
        "holds. If there is a selector, drop it and verify the exact rules."
    )
    return replace(unknown, reason=reason)


def _vacuity(formula: Formula, find: Find) -> str | None:
    """Why a formula that has no counterexample says nothing, if that is so."""
    if isinstance(find(TRUE), list):
        return "The assumptions contradict one another, so anything would follow."
    premises = []
    while isinstance(formula, Connective) and formula.op == "->":
        premises.append(formula.args[0])
        formula = formula.args[1]
    if premises and isinstance(find(all_of(premises)), list):
        premise = formula_text(all_of(premises))
        return f"The premise {premise} never holds. If that is the claim, state its negation."
    return None


def _scope(theory: Theory, as_trained: bool) -> str:
    if as_trained:
        return "every number, every category seen in training, and missing where training had it"
    if any(concept.open for concept in theory.vocabulary):
        return "every number and category, named or not, and missing values"
    selections = ", under every selection of a rule" if theory.choices else ""
    return f"every combination of concept values{selections}; not whether concepts are read rightly"
