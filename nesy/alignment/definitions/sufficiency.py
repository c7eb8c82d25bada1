"""Conditional interpretability: a smallest set of concepts, given which the rest tell nothing.

Sufficiency is monotone, so a smallest set is an implicit hitting set of the complements of the
insufficient sets. For exact rules an SMT solver tests a set; for data, a held-out probe does.
"""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from nesy.alignment.definitions.commuting_diagram import assumed_in
from nesy.alignment.figures import Figure, fields_json
from nesy.alignment.samples import Factor, check_seed, factors_in, read_rows, table_of
from nesy.base.bitset import bits, mask_of
from nesy.base.budget import Budget
from nesy.base.defaults import PROOF_SECONDS
from nesy.base.files import is_path
from nesy.data.table import Table
from nesy.errors import InputError, LimitError, counted, listed
from nesy.language.display import Shown
from nesy.language.printing import value_text
from nesy.logic.abstention import with_blanks
from nesy.logic.formula import TRUE, Formula, any_of, names_in, negation
from nesy.logic.properties import Independent
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import MISSING, Concept
from nesy.model.opening import ModelLike, as_model, is_model_like
from nesy.proofs.scope import covers
from nesy.proofs.self_composition import differs, doubled
from nesy.proofs.setting import Setting, setting_for
from nesy.proofs.verify import check_seconds
from nesy.simplify.discretisation import named_values
from nesy.solvers.hitting_set import Conflict, minimum_hitting_set
from nesy.solvers.smt import Oracle

_REMEMBERED = 3


@dataclass(frozen=True)
class Sufficiency(Shown):
    """`concepts` suffice for `targets`, and `spare` are the rest. Other sets may be as small.

    If not `smallest`, time ran out before smaller sets were ruled out. For rules that is proved,
    for what it `covers`. For data it is estimated on `rows`: `information` is what all the concepts
    tell a probe about the target, in nats, and `loss` is how much of that goes with the spare ones.
    """

    concepts: tuple[str, ...]
    spare: tuple[str, ...]
    targets: tuple[str, ...]
    smallest: bool
    covers: str | None = None
    rows: int | None = None
    information: Figure | None = None
    loss: Figure | None = None
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return fields_json(self)

    def __str__(self) -> str:
        total = counted(len(self.concepts) + len(self.spare), "concept")
        names, targets = (
            listed(map(value_text, x), most=30) for x in (self.concepts, self.targets)
        )
        lead = f"To {'decide' if self.rows is None else 'predict'} {targets}, "
        lines = [f"{lead}it is enough to know {names}: {len(self.concepts):,} of {total}."]
        if not self.concepts:
            lines = [f"{lead}no concept is needed."]
        elif self.smallest:
            lines.append(f"No smaller set {'is' if self.rows is None else 'seems to be'} enough.")
        else:
            lines.append("Time ran out, so a smaller set may be enough too. Allow more seconds.")
        if self.covers:
            lines.append(f"covers {self.covers}")
        if self.rows is not None:
            lines.append(f"On {counted(self.rows, 'held-out row')}, in nats:")
            lines += [f"all concepts tell {self.information}", f"the rest add {self.loss}"]
        return "\n  ".join([*lines, *self.notes])


def sufficient_concepts(
    subject: ModelLike | pd.DataFrame | Mapping[str, Any] | np.ndarray | list[Any],
    target: Any = None,
    *,
    assuming: str | None = None,
    strict: bool = False,
    concepts: Sequence[str] | None = None,
    tolerance: float = 0.01,
    seed: int = 0,
    seconds: float = PROOF_SECONDS,
    reading: Mapping[str, Any] | None = None,
) -> Sufficiency:
    """A smallest set of concepts on which a decision depends, or the best found within `seconds`.

    For a model, theory, program, file or text with exact rules: two inputs that agree on the set
    get the same answer for the output `target`, or for all outputs. Abstaining is an answer. Both
    inputs meet the rules' assumptions and the formula `assuming`, and are among those that
    `nesy.verify` covers, with its `strict`.

    For a table (or a `[rows, concepts]` array, or a path with its `reading` options), `target` is a
    column's name or a label for each row, and `concepts` are by default all other columns. A set
    suffices unless a probe's held-out log-loss is clearly higher without the rest, and by more than
    `tolerance` nats. An empty concept cell is a value, and a row without a target is left out.
    """
    check_seconds(seconds)
    is_table = isinstance(subject, Mapping | pd.DataFrame | Table)
    if isinstance(subject, str | os.PathLike) and is_path(subject):
        is_table = Path(subject).suffix.lower() not in (".nesy", ".rules", ".pl")
    if is_table or (isinstance(subject, Sized) and not is_model_like(subject)):
        if assuming is not None or strict:
            raise InputError("assuming and strict apply to rules. For a table, select its rows.")
        if not isinstance(tolerance, int | float) or not tolerance >= 0:
            raise InputError(f"tolerance is a number of nats from 0 up, not {tolerance!r}.")
        check_seed(seed)
        table = read_rows(subject, reading) if is_table else table_of(subject, "concept")
        return _of_data(*_columns(table, target, concepts), tolerance, seed, seconds)
    if concepts is not None:
        raise InputError("concepts picks columns of a table. For rules, leave it out.")
    setting = setting_for(as_model(cast(ModelLike, subject)))
    return _of_rules(setting, target, assuming, strict, seconds)


def _of_rules(
    setting: Setting, target: Any, assuming: str | None, strict: bool, seconds: float
) -> Sufficiency:
    theory, budget = setting.theory, Budget(seconds)
    theory = with_blanks(theory) if strict else theory
    theory.require("exact", purpose="Finding the concepts that a decision depends on")
    if not isinstance(target, str | None):
        raise InputError("For rules, target is the name of an output. Labels go with a table.")
    if not (outputs := list(theory.outputs) if target is None else [theory.outputs[target]]):
        raise InputError("These rules decide nothing. Write 'NAME = VALUE if FORMULA.'")
    assumed = [*theory.assumptions, *assumed_in(assuming, theory.vocabulary)]
    pairs = _Agreement(theory, outputs, assumed, budget)
    with contextlib.suppress(LimitError):  # The search then runs out of time too, and says so.
        if not pairs.exist():
            raise InputError("No input meets the assumptions. Remove one of them.")
    found, is_smallest = _smallest_subset(len(pairs.names), pairs.test, budget, free=pairs.free)
    kept = tuple(pairs.names[place] for place in bits(found))
    note = "That rests on the assumptions: where they fail, the other concepts may matter."
    return Sufficiency(
        kept,
        tuple(name for name in theory.vocabulary.names if name not in kept),
        tuple(output.name for output in outputs),
        is_smallest,
        covers(theory),
        notes=(note,) if len(assumed) > len(theory.filled) else (),
    )


def _columns(table: Table, target: Any, names: Sequence[str] | None) -> tuple[list[Factor], Factor]:
    if target is None:
        raise InputError("For a table, give a target: a column's name, or a label for each row.")
    own = table.find(target) if isinstance(target, str) else None
    labels = factors_in(table, names=[own]) if own else factors_in(table_of(target, "target"))
    if len(labels) != 1 or len(labels[0].levels) != len(table):
        raise InputError(f"The target must have one label for each of the {len(table):,} rows.")
    if names is None:
        names = [name for name in table.names if name != own]
    names = list(dict.fromkeys(map(table.find, [names] if isinstance(names, str) else names)))
    if not names or own in names:
        raise InputError("Give at least one concept, and leave the target out of the concepts.")
    return factors_in(table, names=names), labels[0]


def _of_data(
    concepts: Sequence[Factor], target: Factor, tolerance: float, seed: int, seconds: float
) -> Sufficiency:
    from nesy.alignment.probing import probes

    if reason := probes.obstacle(target):
        raise InputError(f"Nothing can be estimated: {reason}. Give more rows.")
    rows, notes = probes.probed_rows(target, len(concepts), seed)
    labels, budget = target.levels[rows], Budget(seconds)
    columns = [_features(concept, rows) for concept in concepts]

    @cache
    def scores(mask: int) -> np.ndarray:
        features = np.hstack([np.empty((len(rows), 0)), *(columns[place] for place in bits(mask))])
        return probes.held_out_log_probs(features, labels, seed=seed)[np.arange(len(rows)), labels]

    def loss(mask: int) -> Any:
        return probes.mean_of(scores((1 << len(concepts)) - 1) - scores(mask), 0, np.inf)

    def suffices(mask: int) -> bool:
        return loss(mask).value <= tolerance or loss(mask).low == 0

    def test(mask: int) -> int | None:
        budget.check()
        return mask if suffices(mask) else None

    found, is_smallest = 0, True
    if not suffices(0):
        found, is_smallest = _smallest_subset(len(concepts), test, budget)
    else:
        notes.append("The probe found nothing even in all of them. It may need more rows.")
    if (lost := loss(found)).high > tolerance:
        notes.append(f"These rows do not rule out that the rest add up to {lost.high:.3f} nats.")
    kept = tuple(concepts[place].name for place in bits(found))
    return Sufficiency(
        kept,
        tuple(concept.name for concept in concepts if concept.name not in kept),
        (target.name,),
        is_smallest,
        rows=len(rows),
        information=loss(0),
        loss=lost,
        notes=tuple(notes),
    )


def _features(concept: Factor, rows: np.ndarray) -> np.ndarray:
    """`[rows, columns]`, with a column that marks the empty cells."""
    if concept.numbers is None:
        return concept.levels[rows, None] == np.arange(MISSING, len(concept.values))
    numbers, present = concept.numbers[rows], concept.present[rows]
    middle = np.median(numbers[present]) if present.any() else 0
    return np.stack([np.where(present, numbers, middle), ~present], axis=1)


class _Agreement:
    """Whether two inputs that agree on some concepts get the same answers, by self-composition.

    Masks are of `names`, which has all that the outputs' rules and `assumed` read. `free` marks
    the concepts that no assumption ties to another.
    """

    def __init__(
        self, theory: Theory, outputs: Sequence[Concept], assumed: Sequence[Formula], budget: Budget
    ) -> None:
        bodies = [rule.body for y in outputs for rule in theory.rules_for(y.name)]
        read, in_assumptions = names_in(bodies), [names_in([formula]) for formula in assumed]
        mentioned = read.union(*in_assumptions)
        self.names = names = [name for name in theory.vocabulary.names if name in mentioned]
        pair = doubled(theory, Independent(outputs[0].name, tuple(names)), assumed)
        self._changes = [
            differs(c, pair.second[c.name], named_values(c, [*bodies, *assumed]))
            for c in (theory.vocabulary[name] for name in names)
        ]
        tied = {name for some in in_assumptions if len(some) > 1 for name in some}
        self.free = mask_of(place for place, name in enumerate(names) if name not in tied)
        # The second is never asked about an output, so it never has to reason about the rules.
        self._rules, self._inputs = (Oracle(pair.theory, pair.assumptions) for _ in range(2))
        self._apart = self._rules.switch(
            any_of(differs(y, pair.second[y.name], y.values) for y in outputs)
        )
        self._alike = [self._rules.switch(negation(change)) for change in self._changes]
        self._tied_alike = {
            place: self._inputs.switch(negation(self._changes[place]))
            for place, name in enumerate(names)
            if name in tied
        }
        self._sufficient = [mask_of(place for place, name in enumerate(names) if name in read)]
        self._budget = budget

    def exist(self) -> bool:
        """Whether any input meets the assumptions."""
        return self._inputs.conflict([self._inputs.switch(TRUE)], self._budget) is None

    def test(self, mask: int) -> int | None:
        """A part of the mask that suffices, or None if it does not."""
        if any(self._settles(mask, known) for known in self._sufficient[-_REMEMBERED:]):
            return mask
        alike = {self._alike[place]: place for place in bits(mask)}
        if (core := self._rules.conflict([self._apart, *alike], self._budget)) is None:
            return None
        self._sufficient.append(mask_of(alike[switch] for switch in core if switch in alike))
        return self._sufficient[-1]

    def _settles(self, mask: int, others: int) -> bool:
        """Whether the assumptions alone fix the others, given the mask. That is quicker to show."""
        if (left := others & ~mask) & self.free:
            return False
        changed = self._inputs.switch(any_of(self._changes[place] for place in bits(left)))
        alike = (self._tied_alike[place] for place in bits(mask & ~self.free))
        return self._inputs.conflict([changed, *alike], self._budget) is not None


def _smallest_subset(
    count: int, test: Callable[[int], int | None], budget: Budget, *, free: int = 0
) -> tuple[int, bool]:
    """A sufficient mask, and whether it is a smallest. All `count` items together must suffice.

    `test` gives a part of a mask that suffices, perhaps all of it, or None if the mask does not.
    Nothing can stand in for a `free` item, and it stands in for nothing.
    """
    best = everything = (1 << count) - 1
    try:
        for item in reversed(range(count)):
            if best >> item & 1 and (fewer := test(best & ~(1 << item))) is not None:
                best = fewer
    except LimitError:
        return best, False
    needed, tied = best & free, everything & ~free

    def conflict(chosen: int) -> Conflict | None:
        """What is left out of a largest set that holds the chosen and still does not suffice."""
        if test(grown := chosen | needed) is not None:
            return None
        waiting = [list(bits(tied & ~chosen))]
        while waiting:
            if test(grown | mask_of(some := waiting.pop())) is None:
                grown |= mask_of(some)
            elif half := len(some) // 2:
                waiting += [some[:half], some[half:]]
        return Conflict(tied & ~grown)

    if (best & tied).bit_count() <= 1:  # Without that one, what is left does not suffice.
        return best, True
    found, is_proved = minimum_hitting_set(conflict, budget)
    return min(best, best if found is None else found | needed, key=int.bit_count), is_proved
