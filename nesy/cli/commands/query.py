"""`nesy query`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

import nesy
from nesy.cli.options import (
    as_json,
    compiler_limits,
    flag,
    model_file,
    number,
    option,
    print_json,
)
from nesy.errors import InputError


@click.command()
@model_file("program")
@option("--query goals", "GOAL", "Ask this, in place of the file's queries.", multiple=True)
@option("--evidence", "GOAL", "More evidence, such as rain or 'not rain'.", multiple=True)
@flag("--most-probable", "Print the most probable world.")
@number("--steps", "The limit on grounding.", least=1)
@compiler_limits
@as_json
def query(
    program: Path, goals: Any, evidence: Any, most_probable: bool, as_json: bool, **limits: Any
) -> None:
    """Print the probability of each query of a ProbLog program."""
    from nesy.cli.printing.queries import marginals_text, world_text

    if program.suffix.lower() in (".nesy", ".rules"):
        raise InputError(f"{program} is a model, not a ProbLog program. Try nesy rules.")
    loaded = nesy.Program.from_file(program, **{k: x for k, x in limits.items() if x is not None})
    given = dict.fromkeys(evidence, True)
    if most_probable:
        world = loaded.most_probable(goals or None, evidence=given)
        described = {"probability": world.probability} | dataclasses.asdict(world)
        print_json(described) if as_json else print(world_text(world))
    else:
        found = loaded.query(goals or None, evidence=given)
        print_json(found) if as_json else print(marginals_text(found))
