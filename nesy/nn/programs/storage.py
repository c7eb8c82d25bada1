"""A `ProgramModel` as plain data. The file holds the program's text, with all that it consults."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from nesy.base.budget import Budget
from nesy.errors import warn
from nesy.logic.formula import Connective, all_of, any_of
from nesy.logic.theory import Theory
from nesy.nn.programs.model import ProgramModel
from nesy.programs.program import saved_grounding
from nesy.records.description import MOST_FOR_A_PROGRAM, program_in


def describe_program(model: ProgramModel, describe: Callable[[Any], Any]) -> dict[str, Any]:
    steps, limits = model.program.steps, model.program.limits
    for name, limit in {"steps": steps, **asdict(limits)}.items():
        if limit > (most := MOST_FOR_A_PROGRAM[name]):
            warn(
                f"A saved program opens with {name}={most:,.0f} at most. If yours needs more, also "
                "keep the model's state_dict()."
            )
    return {
        "kind": "program",
        "files": [
            {"name": Path(file.name).name, "text": file.text, "consults": file.consults}
            for file in model.program.database.files
        ],
        "steps": steps,
        "limits": {name: min(limit, 1e9) for name, limit in asdict(limits).items()},
        "queries": model.queries,
        "networks": {name: describe(x) for name, x in model.networks.by_name().items()},
        "learnt": model.learnt(),
        "grounding": saved_grounding(model.program, model.task),
    }


def restore_program(data: Mapping[str, Any], networks: Mapping[str, nn.Module]) -> ProgramModel:
    return ProgramModel(program_in(data), data["queries"], networks=networks)


def agrees(model: ProgramModel, stated: Theory) -> bool:
    """Whether the stated rules decide as the program does, in every world.

    Their form may differ, since it depends on the release that grounded the program.
    """
    if (own := model.theory()) == stated:
        return True
    if len({(x.vocabulary, x.outputs, x.relation, x.rejects) for x in (own, stated)}) > 1:
        return False
    from nesy.solvers.smt import Solver

    assumed = all_of(own.assumptions)
    differences = [
        all_of([assumed, Connective("xor", pair)])
        for name in own.outputs.names
        for pair in zip(own.definitions[name], stated.definitions[name], strict=True)
    ]
    differences.append(Connective("xor", (assumed, all_of(stated.assumptions))))
    budget = Budget(model.program.limits.seconds)
    return not Solver(own, []).allows(any_of(differences), budget)
