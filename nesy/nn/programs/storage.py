"""A `ProgramModel` as plain data. The file holds the program's text, with all that it consults."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from nesy.circuit.isolation import Limits
from nesy.logic.theory import Theory
from nesy.model.crisp import decide_rows
from nesy.nn.programs.model import ProgramModel
from nesy.programs.database import File
from nesy.programs.program import program_of


def describe_program(model: ProgramModel, describe: Callable[[Any], Any]) -> dict[str, Any]:
    program, networks = model.program, model.networks
    return {
        "kind": "program",
        "files": [
            {"name": Path(file.name).name, "text": file.text, "consults": file.consults}
            for file in program._database.files
        ],
        "steps": program._steps,
        "limits": {name: min(limit, 1e9) for name, limit in asdict(program._limits).items()},
        "queries": model.queries,
        "networks": {n: describe(x) for n, x in zip(networks.names, networks.each, strict=True)},
        "learnt": model.learnt(),
    }


def restore_program(data: Mapping[str, Any], networks: Mapping[str, nn.Module]) -> ProgramModel:
    files = [File(file["name"], file["text"], file["consults"]) for file in data["files"]]
    program = program_of(files, data["steps"], Limits(**data["limits"]))
    return ProgramModel(program, data["queries"], networks=networks)


def agrees(model: ProgramModel, stated: Theory) -> bool:
    """Whether the stated rules decide as the program does, on a sample of worlds.

    Their form may differ, since it depends on the release that grounded the program.
    """
    if (stated.vocabulary, stated.outputs) != (model.vocabulary, model.outputs):
        return False
    sizes = [len(concept.values) for concept in stated.vocabulary]
    worlds = np.random.default_rng(0).integers(np.array(sizes, int), size=(256, len(sizes)))
    return np.array_equal(decide_rows(stated, worlds), decide_rows(model.theory(), worlds))
