"""What a model says of itself, without being run: its parts, and what it learnt from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nesy.data.embedding.columns import Embedded
from nesy.errors import counted, listed
from nesy.language.printing import formula_text, preface
from nesy.logic.formula import size_of
from nesy.logic.theory import Theory, theory_of
from nesy.model.digest import Digest
from nesy.model.model import Model, program_text
from nesy.model.supervision import supervision_of
from nesy.model.tabular import columns_read
from nesy.programs.program import Program

_PROOFS = {
    "exact": "Properties of the rules can be proved, or refuted with an example.",
    "selected": "A property is proved only if it holds whichever rule the network picks.",
}
_NO_PROOFS = "No property can be proved of this model. One can only be refuted."
_REASONERS = {
    "cmr": "a Concept-based Memory Reasoner (CMR), which learns a set of rules",
    "dcr": "a Deep Concept Reasoner (DCR), a network that makes a rule for each case",
    "len": "a Logic Explained Network (LEN), a network from which rules are extracted",
    "linear": "a linear head, which adds up a score for each answer",
    "senn": "a self-explaining network (SENN), which weighs the concepts anew for each case",
    "customreasoner": "a network of the author's own, or the rules that it gives",
    "rulelayer": "a fixed set of rules",
}


@dataclass(frozen=True, kw_only=True)
class Overview:
    """Its texts are for a reviewer."""

    kind: str
    network_reads: str
    """Empty if no network reads the concepts."""
    encoder: str | None
    own_networks: tuple[str, ...]
    """The classes of the user's own networks, of which a file holds only the weights."""
    reasoner: str
    program: str | None
    read: tuple[str, ...]
    """The concepts or columns on which the answer can depend."""
    assumptions: tuple[str, ...]
    cautions: tuple[str, ...]
    proofs: str
    training: tuple[str, ...]


def overview_of(model: Any) -> Overview:
    theory, stored = theory_of(model), getattr(model, "_stored", None)
    described: Mapping[str, Any] = (stored and stored.architecture) or {}
    fitted, text = stored and stored.fitted, None
    program = model if isinstance(model, Program) else getattr(model, "program", None)
    encoder = described.get("encoder", {}).get("kind")
    if hasattr(model, "encoder"):
        encoder = type(model.encoder).__name__
    if program is not None or (stored and stored.is_program):
        clauses = () if program is None else program._database.disjunctions
        networks = described.get("networks") or any(clause.is_neural for clause in clauses)
        kind = "program" if isinstance(model, Program) else "trained program"
        reads, reasoner = "its inputs" * bool(networks), "a written program"
        text = program_text(described) if program is None else str(program)
    else:
        head = getattr(model, "reasoner", model)
        name = described.get("reasoner", described).get("kind") or type(head).__name__
        unknown = "a rulebook" if theory.relation == "exact" else "a network"
        reasoner = _REASONERS.get(name.lower().replace(" ", ""), unknown)
        reads = "the input" * bool(encoder)
        if fitted and isinstance(fitted.inputs, Embedded):
            reads = f"{fitted.inputs},"
        elif fitted and fitted.inputs:
            names = fitted.inputs.columns.names
            reads = f"{counted(len(names), 'column')} ({listed(names)})"
        if encoder or described or hasattr(model, "parameters"):
            kind = "concept model" if encoder else "reasoner"
        else:
            kind = "table model" if fitted else "rulebook" if theory.outputs else "assumptions"
    return Overview(
        kind=kind,
        network_reads=reads,
        encoder=encoder,
        own_networks=tuple(dict.fromkeys(_own_networks(described))),
        reasoner=reasoner,
        program=text,
        read=(*(columns_read(theory) if theory.relation == "exact" else theory.vocabulary.names),),
        assumptions=_assumptions(theory),
        cautions=tuple(preface(theory)),
        proofs=_PROOFS.get(theory.relation, _NO_PROOFS),
        training=tuple(_training(model, theory, kind)),
    )


def trained_on(model: Any) -> tuple[Digest, ...]:
    if isinstance(model, Model) and model.is_built and model._stored.architecture:
        return getattr(model.module, "trained_on", ())
    return getattr(getattr(model, "_stored", model), "trained_on", ())


def _training(model: Any, theory: Theory, kind: str) -> Iterator[str]:
    for digest in trained_on(model):
        columns = f"{counted(len(digest.columns), 'column')} ({listed(digest.columns)})"
        yield f"It was fitted to a table of {counted(digest.rows, 'row')} and {columns}."
    if not trained_on(model):
        yield "It holds no record of training data."
    if kind not in ("concept model", "trained program"):
        return
    if (known := supervision_of(model)) is None:
        yield "It does not record whether its concepts had labels."
        return
    if known.complete:
        yield f"Every training row had a label for {listed(known.complete)}."
    if some := [name for name in known.values if name not in known.complete]:
        yield f"Some training rows had a label for {listed(some)}."
    if none := [name for name in theory.vocabulary.names if name not in known.values]:
        yield f"No training row had a label for {listed(none)}."


def _own_networks(part: Any) -> Iterator[str]:
    if isinstance(part, Mapping):
        if part.get("kind") == "own":
            yield str(part["class"])
        for inner in part.values():
            yield from _own_networks(inner)


def _assumptions(theory: Theory) -> tuple[str, ...]:
    return theory.wordings or tuple(
        formula_text(formula, theory.vocabulary)
        if size_of([formula]) <= 2000
        else "(an assumption that is too long to print)"
        for formula in theory.assumptions
    )
