"""`nesy compile`."""

import sys
from pathlib import Path
from typing import Any

import click

import nesy
from nesy.cli.options import FILE, as_json, compiler_limits, file, option, print_json
from nesy.errors import InputError


@click.command("compile")
@file("source", "FILE")
@option("--output -o", "FILE", "Save the circuit.", type=FILE)
@compiler_limits
@click.option("--cache/--no-cache", default=True, help="Reuse and keep compiled circuits.")
@as_json
def compile_(source: Path, output: Path | None, as_json: bool, **options: Any) -> None:
    """Compile a formula to a circuit, and count its models.

    FILE is a .cnf, .sdd, .nesy, .pl or .circuit file.
    """
    from nesy.circuit.storage import CIRCUIT_FILE

    if output is not None:
        CIRCUIT_FILE.check_target(output)
    match source.suffix.lower():
        case ".cnf" | ".dimacs":
            circuit = nesy.Circuit.from_cnf(source, **options)
        case ".sdd":
            circuit = nesy.Circuit.from_sdd(source)
        case ".circuit":
            circuit = nesy.Circuit.load(source)
        case ".nesy" | ".rules" | ".pl":
            theory = nesy.load(source).theory()
            if any(concept.open for concept in theory.vocabulary):
                raise InputError(
                    f"{source} tests a table's cells, which may hold any value, so it has no "
                    "models to count. Write it as a .pl program, or give the values in Python, "
                    "with nesy.parse_theory(text, vocabulary)."
                )
            circuit = nesy.Circuit.from_theory(theory, **options)
        case _:
            raise InputError(
                f"Cannot compile {source}. Give a file whose name ends in .cnf, .sdd, .nesy, .pl "
                "or .circuit."
            )
    if output is not None:
        circuit.save(output)
    counts = {name: circuit.model_count(index) for index, name in enumerate(circuit.outputs)}
    sys.set_int_max_str_digits(0)  # A count can have more digits than Python prints by default.
    if as_json:
        print_json({"variables": len(circuit.vocabulary), "edges": circuit.edges, "models": counts})
    else:
        print(f"{len(circuit.vocabulary):,} variables, {circuit.edges:,} edges")
        for name, count in counts.items():
            print(f"models of {name}: {count}")
