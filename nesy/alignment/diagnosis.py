"""`diagnose`: what a trained encoder has made of its concepts, from a few annotated rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nesy.alignment.confusion import Confusion
from nesy.alignment.diagnoses import Diagnosis
from nesy.errors import InputError, LimitError, counted
from nesy.explanation.readings import readings_for
from nesy.language.printing import value_text, world_text
from nesy.logic.vocabulary import World
from nesy.model.crisp import decide_rows
from nesy.programs.questions import Goals
from nesy.proofs.setting import setting_for
from nesy.shortcuts.diagrams import Clock
from nesy.shortcuts.labels import Labels
from nesy.shortcuts.prior import AlignmentPrior
from nesy.shortcuts.rows import positions_in
from nesy.shortcuts.search import checked_prior, whole_rows
from nesy.shortcuts.subject import Subject, subject_for
from nesy.shortcuts.wiring import Map
from nesy.shortcuts.witnesses import joint_witness, witness_of

STEADY, LEVEL = 0.8, 0.05
"""A value is read steadily unless, at this level of a test, it gets one reading less often."""


class _Cell(NamedTuple):
    """One entry of the map that was learnt: its commonest reading, and how often that was."""

    name: str
    agreeing: int
    rows: int


def diagnose(
    model: Any,
    truth: Any,
    inputs: Any = None,
    *,
    read: Any = None,
    prior: AlignmentPrior | None = None,
    support: Any = None,
    queries: Goals | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Diagnosis:
    """Whether an encoder reads its concepts as intended and, if not, what it does instead.

    `truth` has the true concepts of some rows that the model was not trained on, as a table or a
    mapping of columns; cells may be empty. The model reads their `inputs`, which a model fitted to
    a table finds in `truth` itself. Or `read` has the concepts as any encoder read them.

    The commonest reading of each value makes a map. That is a shortcut if it keeps the labels of
    the `support`, or without one of the annotated rows.
    """
    subject, prior = subject_for(model, queries), checked_prior(prior)
    if not (concepts := subject.concepts):
        raise InputError(f"There is nothing to diagnose. {subject.notes[0]}")
    true = positions_in(truth, subject, "the true concepts", reading, whole=False)
    said = _read(model, subject, truth if inputs is None else inputs, read, inputs, reading)
    if len(true) != len(said):
        raise InputError(f"There are {len(true):,} annotated rows, but {len(said):,} were read.")
    if not ((true := np.where(said < 0, -1, true)) >= 0).any():
        raise InputError("No cell is annotated. Give the true concepts of at least one row.")
    labels, leaders = Labels(subject.theory, concepts.names, Clock(60)), prior.tables(concepts)
    confusion = {
        c.name: Confusion.of(c, true[known, slot], said[known, slot])
        for slot, c in enumerate(concepts)
        if (known := true[:, slot] >= 0).any()
    }
    pooled = [
        _counts(true, said, _peers(leaders, slot), labels.sizes) for slot in range(len(leaders))
    ]
    unknown = {
        c.name: values
        for c, counts in zip(concepts, pooled, strict=True)
        if (values := tuple(x for x, row in zip(c.values, counts, strict=True) if not row.any()))
    }
    found = Diagnosis("intended", prior.family, "", confusion, unknown, len(true))
    seen = true[(true >= 0).all(axis=1)]
    if support is not None:
        seen = whole_rows(positions_in(support, subject, "the support", reading))  # type: ignore[assignment]
    if prior.family == "joint":
        found, seen, images = _joint(found, labels, prior, true, said)
    else:
        found, seen, images = _tables(found, labels, prior, true, said, seen)
    return (
        found
        if found.verdict != "shortcut"
        else _judged(found, model, subject, labels, seen, images)
    )


def _read(
    model: Any, subject: Subject, source: Any, read: Any, inputs: Any, reading: Any
) -> np.ndarray:
    if read is not None:
        if inputs is not None:
            raise InputError("Give the inputs, or the concepts as they were read, but not both.")
        return positions_in(read, subject, "the concepts read", reading, whole=False)
    has_inputs = inputs is not None or subject.fitted
    if has_inputs and (readings := readings_for(model, source, reading)).probs is not None:
        columns: list[Any] = [readings.cells[name] for name in subject.concepts.names]
        return np.stack([column.codes for column in columns], axis=1)
    raise InputError(
        "A diagnosis needs what the encoder reads. Give the inputs that its networks take, or its "
        "readings as a table with read= (--read)."
    )


def _peers(leaders: Sequence[int], slot: int) -> list[tuple[int, int]]:
    return [(peer, peer) for peer, leader in enumerate(leaders) if leader == leaders[slot]]


def _counts(
    true: np.ndarray, said: np.ndarray, pairs: Sequence[tuple[int, int]], sizes: Sequence[int]
) -> np.ndarray:
    """`[true value, value read]`, summed over pairs of a source and the slot that reads it."""
    counts = np.zeros((sizes[pairs[0][0]],) * 2, int)
    for source, slot in pairs:
        known = (true[:, source] >= 0) & (said[:, slot] >= 0)
        np.add.at(counts, (true[known, source], said[known, slot]), 1)
    return counts


def _tables(
    found: Diagnosis,
    labels: Labels,
    prior: AlignmentPrior,
    true: np.ndarray,
    said: np.ndarray,
    seen: np.ndarray,
) -> tuple[Diagnosis, np.ndarray, np.ndarray]:
    """The diagnosis, with any misreading called a shortcut; and rows with their images."""
    concepts, leaders, sizes = list(labels.concepts), prior.tables(labels.concepts), labels.sizes

    def fitted(sources: Sequence[int]) -> tuple[list[np.ndarray], _Cell | None]:
        counts = [
            _counts(
                true, said, _peers(leaders, slot) if source == slot else [(source, slot)], sizes
            )
            for slot, source in enumerate(sources)
        ]
        cells = [
            _Cell(f"{value_text(concepts[i].name)} at {_value(concepts[j], v)}", x.max(), x.sum())
            for i, j in enumerate(sources)
            for v, x in enumerate(counts[i] if leaders[i] == i or i != j else ())
        ]
        return counts, _unsteady(cells)

    sources: Sequence[int] = range(len(sizes))
    counts, unsteady = fitted(sources)
    if unsteady or prior.family == "permuted":
        traded = _best_sources(true, said, sizes)
        if (other := fitted(traded))[1] is None and traded != list(sources):
            sources, (counts, unsteady) = traded, other
    if unsteady:
        return _outside(found, _unsteady_text(unsteady)), seen, seen
    # A tie goes to the intended reading.
    learnt = Map(sources, [(2 * x + np.eye(len(x))).argmax(axis=1).tolist() for x in counts])
    witness, known = witness_of(learnt, labels), [x.any(axis=1) for x in counts]
    found = replace(found, readings=witness.readings, sources=witness.sources)
    if not witness.readings:
        return found, seen, seen
    found = replace(found, verdict="shortcut", reason=f"The encoder {witness.text}.")
    if witness.sources and prior.family != "permuted":
        return (
            _outside(found, "It reads concepts from one another, as the family permuted does."),
            seen,
            seen,
        )
    for concept, table, rows in zip(concepts, learnt.tables, known, strict=True):
        steps, name = np.diff(images := np.array(table)[rows]), value_text(concept.name)
        if prior.injective and len(set(images)) < len(images):
            return _outside(found, f"It reads two values of {name} alike."), seen, seen
        if prior.monotone and (steps > 0).any() and (steps < 0).any():
            return (
                _outside(found, f"It neither keeps nor reverses the order of {name}."),
                seen,
                seen,
            )
    seen = seen[Map(sources, known).read(seen).all(axis=1)]  # type: ignore[arg-type]
    return found, seen, learnt.read(seen)


def _value(concept: Any, position: int) -> str:
    return world_text({concept.name: concept.values[position]})


def _best_sources(true: np.ndarray, said: np.ndarray, sizes: Sequence[int]) -> list[int]:
    """The concept that best accounts for each reading. Its own has a head start, for chance."""
    from scipy.optimize import linear_sum_assignment

    fits = np.full((len(sizes),) * 2, -np.inf)
    for slot, source in np.argwhere(np.equal.outer(sizes, sizes)):
        counts = _counts(true, said, [(source, slot)], sizes)
        share = counts.max(axis=1).sum() / counts.sum() if counts.any() else float(slot == source)
        fits[slot, source] = share + (1 - STEADY) / 2 * (slot == source)
    return linear_sum_assignment(fits, maximize=True)[1].tolist()


def _joint(
    found: Diagnosis, labels: Labels, prior: AlignmentPrior, true: np.ndarray, said: np.ndarray
) -> tuple[Diagnosis, np.ndarray, np.ndarray]:
    if not (whole := (true >= 0).all(axis=1)).any():
        raise InputError("The family joint needs rows in which every concept is annotated.")
    rows, which = np.unique(true[whole], axis=0, return_inverse=True)
    images, cells = rows.copy(), []
    for number, row in enumerate(rows):
        options, counts = np.unique(
            said[whole][which.ravel() == number], axis=0, return_counts=True
        )
        images[number] = options[(2 * counts + (options == row).all(axis=1)).argmax()]
        cells.append(_Cell(f"({world_text(labels.world(row))})", counts.max(), counts.sum()))
    if unsteady := _unsteady(cells):
        found = _outside(found, _unsteady_text(unsteady))
    elif len(moved := np.flatnonzero((images != rows).any(axis=1))):
        witness = joint_witness([(rows[moved[0]], images[moved[0]])], labels)
        more = f", and misreads {len(moved) - 1:,} more" * (len(moved) > 1)
        found = replace(found, verdict="shortcut", reason=f"The encoder {witness.text}{more}.")
        if prior.injective and len(np.unique(images, axis=0)) < len(images):
            found = _outside(found, "It reads two examples alike.")
    return found, rows, images


def _unsteady(cells: Sequence[_Cell]) -> _Cell | None:
    """The least steady cell, if it or all of them together fail the test."""
    from scipy.special import bdtr

    cells = [cell for cell in cells if cell.rows]
    agreeing, rows = np.array([cell[1:] for cell in cells]).T
    chances = bdtr(agreeing, rows, STEADY)
    together = bdtr(agreeing.sum(), rows.sum(), STEADY)
    return (
        cells[chances.argmin()] if min(chances.min() * len(cells), together) < LEVEL / 2 else None
    )


def _unsteady_text(cell: _Cell) -> str:
    return (
        f"No one map fits: the commonest reading of {cell.name} comes in only {cell.agreeing:,} of "
        f"{counted(int(cell.rows), 'case')}. The encoder is unsure, or goes by something else."
    )


def _outside(found: Diagnosis, reason: str) -> Diagnosis:
    return replace(found, verdict="outside the family", reason=f"{found.reason} {reason}".strip())


def _judged(
    found: Diagnosis,
    model: Any,
    subject: Subject,
    labels: Labels,
    rows: np.ndarray,
    images: np.ndarray,
) -> Diagnosis:
    """A misreading is a shortcut only if it keeps the labels."""
    if not (images != rows).any():
        raise InputError(
            f"{found.reason} To tell whether that keeps the labels, annotate every concept of some "
            "rows that have those values, or give a support that has them."
        )
    rows, first = np.unique(rows, axis=0, return_index=True)
    both = np.vstack([rows, images[first]])
    true, read = np.split(_labels_of(both, model, subject, labels), 2)
    if not len(wrong := np.flatnonzero((true != read).any(axis=1))):
        return replace(found, reason=f"{found.reason} That keeps all {len(rows):,} labels checked.")
    world: World = labels.world(rows[wrong[0]])
    reason = (
        f"{found.reason} That changes {len(wrong):,} of the {len(rows):,} labels checked, such as "
        f"that of {world_text(world)}, so training has stopped at a poor optimum."
    )
    return replace(found, verdict="not label-preserving", reason=reason, mislabelled=world)


def _labels_of(rows: np.ndarray, model: Any, subject: Subject, labels: Labels) -> np.ndarray:
    theory = subject.theory
    if theory.relation != "exact" and (replay := setting_for(model).replay) is not None:
        return np.array([[*replay(labels.world(row)).values()] for row in rows], object)
    theory.require("exact", purpose="Telling whether a misreading keeps the labels")
    if len(theory.vocabulary) == len(subject.concepts):
        return decide_rows(theory, rows)
    try:
        return labels.of(rows)
    except LimitError as error:
        raise LimitError(f"The labels of the misread rows were not worked out: {error}.") from None
