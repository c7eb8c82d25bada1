"""`find_shortcuts`: whether an encoder could misread concepts and still get every label right."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from nesy.base.budget import Budget
from nesy.base.limits import builds_within
from nesy.base.options import option
from nesy.errors import InputError, LimitError, counted, listed
from nesy.language.printing import value_text
from nesy.model.opening import ModelLike, as_model
from nesy.programs.questions import Goals
from nesy.shortcuts.analysis import Shortcuts
from nesy.shortcuts.families import TableFamily
from nesy.shortcuts.joint_family import JointFamily
from nesy.shortcuts.label_diagrams import LabelDiagrams, Support
from nesy.shortcuts.map_cells import Map, Pins
from nesy.shortcuts.permuted_family import PermutedFamily
from nesy.shortcuts.prior import AlignmentPrior, table_leaders, weight_matrices
from nesy.shortcuts.problem import ShortcutProblem, problem_for
from nesy.shortcuts.witnesses import joint_witness, mislabelled, witness_of
from nesy.solvers.mdd import FALSE

_FAMILIES: dict[str, type[TableFamily | JointFamily]] = {
    "joint": JointFamily,
    "permuted": PermutedFamily,
}


def find_shortcuts(
    model: ModelLike,
    *,
    support: Any = None,
    prior: AlignmentPrior | None = None,
    queries: Goals | None = None,
    seconds: float = 60.0,
    reading: Mapping[str, Any] | None = None,
) -> Shortcuts:
    """The shortcuts open to an encoder that learns through a program's or a model's rules.

    `support` has the true concepts of the training examples: a table, a file with its `reading`
    options, or a mapping for each example. Without it, every world that satisfies the assumptions
    counts as seen. A program's label is the answers to `queries`, or to its own.

    This settles whether there is a shortcut, or raises `LimitError` after `seconds`. Counts and
    plans are worked out when the result is first asked for them.
    """
    if not isinstance(seconds, numbers.Real) or not float(seconds) > 0:
        raise InputError(f"The limit seconds must be a number above 0, not {seconds!r}.")
    model = as_model(model)
    with builds_within(seconds):
        problem, prior = problem_for(model, queries), checked_prior(prior)
    if not problem.concepts:
        unread = () if support is None else ("So the support was not read.",)
        return Shortcuts(prior.family, None, {}, (*problem.notes, *unread), None, problem)
    rows = None if support is None else problem.positions(support, "the support", reading)
    labels = LabelDiagrams(problem.theory, problem.concepts.names, Budget(seconds))
    weights = weight_matrices(prior, problem.concepts, problem.labelled(prior.family))
    witness = wrong = None
    try:
        labels.budget.check()
        shown = Support(labels, None if rows is None else whole_rows(rows))
        family = _FAMILIES.get(prior.family, TableFamily)(shown, prior, weights)
        if not family.is_settled:
            problem.theory.require("exact", purpose="Shortcut analysis")
        if isinstance(family, JointFamily):
            witness = joint_witness(pairs, labels) if (pairs := family.shortcut()) else None
        elif found := family.shortcut(Pins()):
            if rows is not None:
                found, wrong = _harmful(family, found)
            witness = witness_of(found, labels)
        notes = tuple(_support_notes(rows, problem, labels))
    except LimitError as error:
        raise LimitError(
            f"The search for a shortcut ended with no verdict: {error}. The limit is {seconds:g} "
            f"seconds; raise it with {option('seconds')}, or analyse fewer outputs at a time."
        ) from None
    unseen = {
        concept.name: values
        for concept, seen in zip(problem.concepts, family.seen, strict=True)
        if (values := tuple(x for i, x in enumerate(concept.values) if i not in seen))
    }
    notes = (*notes, *problem.notes, *_prior_notes(problem, prior, bool(witness)))
    world = labels.world(wrong) if wrong else None
    return Shortcuts(prior.family, world, unseen, notes, witness, problem, family, seconds)


def checked_prior(prior: object) -> AlignmentPrior:
    if not isinstance(prior, AlignmentPrior | None):
        raise InputError(f"prior is a nesy.AlignmentPrior(family=..), not {prior!r}.")
    return prior or AlignmentPrior()


def whole_rows(rows: np.ndarray) -> np.ndarray:
    if not len(whole := rows[(rows >= 0).all(axis=1)]):
        cause = ": each of its rows has an empty cell" if len(rows) else ""
        raise InputError(
            f"The support is empty{cause}. Give all the concept values of at least one example."
        )
    return whole


def _harmful(family: TableFamily, found: Map) -> tuple[Map, list[int] | None]:
    """A shortcut, and a world that it mislabels. One that has such a world is preferred."""
    labels = family.support.labels
    if (wrong := mislabelled(found, labels)) is None:
        with contextlib.suppress(LimitError):
            labels.budget.renew(1)
            other = family.shortcut(Pins(), telling=True)
            if other and (wrong := mislabelled(other, labels)):
                return other, wrong
        labels.budget.renew(math.inf)
    return found, wrong


def _support_notes(
    rows: np.ndarray | None, problem: ShortcutProblem, labels: LabelDiagrams
) -> Iterator[str]:
    if rows is not None and problem.theory.assumptions:
        whole = rows[(rows >= 0).all(axis=1)]
        if broken := int((labels.diagrams.leaves(labels.possible, whole) == FALSE).sum()):
            yield (
                f"The assumptions rule out {counted(broken, 'row')} of the support. Their label is "
                "taken to be that the model abstains."
            )
    if rows is None:
        yield "No support was given, so every possible combination of concepts counts as seen."
    elif partial := int(((rows := rows[(rows >= 0).any(axis=1)]) < 0).any(axis=1).sum()):
        yield (
            f"Of the support's {counted(len(rows), 'row')}, {partial:,} had an empty cell and "
            f"{'was' if partial == 1 else 'were'} left out. Filled in, they may rule out more."
        )


def _prior_notes(
    problem: ShortcutProblem, prior: AlignmentPrior, has_shortcut: bool
) -> Iterator[str]:
    if labelled := problem.labelled(prior.family):
        values = counted(sum(map(len, labelled.values())), "value")
        names = listed(map(value_text, labelled), most=4)
        yield f"Training had concept labels for {values} of {names}, which count as annotations."
    if problem.supervision and len(problem.supervision.values) > len(labelled):
        yield "A concept that had a label in only some rows is not pinned in this family."
    if problem.overlap and prior.family != "joint":
        yield (
            f"{problem.overlap} So one concept's reading can depend on another's value, which only "
            "the family joint covers. Diagnose the trained model too."
        )
    if limits := list(compress(("injective", "monotone"), (prior.injective, prior.monotone))):
        yield f"Only {' and '.join(limits)} maps were counted."
    networks, tables = list(problem.networks.values()), table_leaders(prior, problem.concepts)
    if networks and prior.family == "shared":
        if any(networks[var] != networks[leader] for var, leader in enumerate(tables)):
            yield (
                "Concepts that share a map here have different networks in the program, which can "
                "take more shortcuts. Give groups, or use the family per_concept."
            )
    elif has_shortcut and prior.family == "per_concept" and len(set(networks)) < len(networks):
        yield "One network reads several concepts, so the family shared may fit, and leave fewer."
