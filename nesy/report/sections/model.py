"""What the model is, and what its rules are worth as an account of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nesy.data.embedding.columns import Embedded
from nesy.errors import counted, listed
from nesy.language.printing import formula_text, preface
from nesy.logic.formula import size_of
from nesy.logic.theory import Theory
from nesy.model.crisp import decide_cells
from nesy.model.model import program_text
from nesy.model.tabular import columns_read
from nesy.programs.program import Program
from nesy.report.case import Case
from nesy.report.section import Headline, Section, Tone, percent

_WORTH: dict[str, tuple[str, Tone, str]] = {
    "exact": ("Yes, exactly", "good", "Every answer follows from the rules in this report."),
    "selected": (
        "Only in part",
        "caution",
        "Every answer is backed by a listed rule, but a network picks which rule to use.",
    ),
    "local": (
        "No, case by case",
        "caution",
        "A network makes a new rule for each case, and may make one that is not listed.",
    ),
    "approximate": (
        "No, a summary",
        "caution",
        "A network decides. The rules only approximate what it does.",
    ),
    "opaque": ("No, it has none", "bad", "A network decides, and no rules describe it."),
}
_PROOFS = {
    "exact": "Properties of the rules can be proved, or refuted with an example.",
    "selected": "A property is proved only if it holds whichever rule the network picks.",
}
_REASONERS = {
    "cmr": "a Concept-based Memory Reasoner (CMR), which learns a set of rules",
    "dcr": "a Deep Concept Reasoner (DCR), a network that makes a rule for each case",
    "len": "a Logic Explained Network (LEN), a network from which rules are extracted",
    "linear": "a linear head, which adds up a score for each answer",
    "senn": "a self-explaining network (SENN), which weighs the concepts anew for each case",
    "rulelayer": "a fixed set of rules",
}


def section(case: Case) -> Section:
    theory, parts = case.theory, _parts(case)
    answer, tone, detail = _WORTH[theory.relation]
    if parts["encoder"] and theory.relation == "exact":
        answer = "Yes, given the concepts"
        detail = "A network reads the concepts, and can err. The rules alone then decide."
    if (imitated := dict(theory.measured).get("black_box_agreement")) is not None:
        answer, tone = "Yes, but it is an imitation", "caution"
        detail = f"It gave another model's answer on {percent(imitated)} of held-out rows."
    agreement = _agreement(case)
    if agreement is not None:
        detail += f" The listed rules give its answer on {percent(agreement)} of these rows."
    data = parts | {
        "detail": detail,
        "proofs": _PROOFS.get(
            theory.relation, "No property can be proved of this model. One can only be refuted."
        ),
        # For any other relation, the first line says what `detail` does.
        "measured": preface(theory)[theory.relation != "exact" :],
        "read": columns_read(theory) if theory.relation == "exact" else theory.vocabulary.names,
        "assumptions": _assumptions(theory),
    }
    figures = {"relation": theory.relation, "held_out": dict(theory.measured)}
    headline = Headline("Are the rules the model?", answer, detail, tone)
    return Section("model", "The model", data, figures | {"agreement": agreement}, (headline,))


def _agreement(case: Case) -> float | None:
    if case.theory.relation not in ("local", "approximate") or not case.theory.rules:
        return None
    summary = decide_cells(case.theory, case.readings.cells, case.rows)
    summary[case.readings.rejected] = -1  # The rules say that those get no answer.
    return float((summary == np.stack(list(case.answers.values()), axis=1)).all(axis=1).mean())


def _parts(case: Case) -> dict[str, Any]:
    """Whether it has an encoder and what that reads, what decides, and any program's text."""
    stored, model = case.stored, case.model
    described: Mapping[str, Any] = (stored and stored.architecture) or {}
    program = model if isinstance(model, Program) else getattr(model, "program", None)
    if program is not None or (stored and stored.is_program):
        clauses = () if program is None else program._database.disjunctions
        networks = described.get("networks") or any(clause.is_neural for clause in clauses)
        return {
            "encoder": "its inputs" * bool(networks),
            "reasoner": "a written program",
            "program": program_text(described) if program is None else str(program),
        }
    reasoner = getattr(model, "reasoner", model)
    kind = described.get("reasoner", described).get("kind") or type(reasoner).__name__
    unknown = "a rulebook" if case.theory.relation == "exact" else "a network"
    encoder = "the input" * ("encoder" in described or hasattr(model, "encoder"))
    if case.fitted and case.fitted.inputs:
        names = case.fitted.inputs.columns.names
        encoder = f"{counted(len(names), 'column')} ({listed(names)})"
        if isinstance(case.fitted.inputs, Embedded):
            encoder = f"{case.fitted.inputs},"
    name = _REASONERS.get(kind.lower().replace(" ", ""), unknown)
    return {"encoder": encoder, "reasoner": name, "program": None}


def _assumptions(theory: Theory) -> list[str]:
    return list(theory.wordings) or [
        formula_text(formula, theory.vocabulary)
        if size_of([formula]) <= 2000
        else "(an assumption that is too long to print)"
        for formula in theory.assumptions
    ]
