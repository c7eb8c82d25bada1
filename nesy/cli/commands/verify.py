"""`nesy verify`."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import nesy
from nesy.cli.options import (
    FILE,
    FINE,
    REFUTED,
    UNDECIDED,
    as_json,
    file,
    limit,
    option,
    print_json,
    reading_from,
    strict,
    subject_at,
    table_options,
)
from nesy.errors import InputError
from nesy.files import write_atomically


@click.command()
@file("model")
@click.argument("properties", metavar="[PROPS]", type=FILE, required=False)
@option("--table", "TABLE", "Count its violating rows, and compare its groups.", type=FILE)
@option("--smt2", "DIR", "Write each obligation there as SMT-LIB2.", type=FILE)
@limit("--seconds", 60, "The time limit for each property.")
@strict
@table_options
@as_json
def verify(
    model: Path,
    properties: Path | None,
    table: Path | None,
    smt2: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Prove each property, or find a counterexample.

    MODEL is a .nesy, .rules or .pl file. Without PROPS, this checks its rules for faults, and
    proves the properties that it was fitted to have.
    """
    reading, subject = reading_from(options), subject_at(model)
    stated = properties is not None or (hasattr(subject, "_stored") and subject._stored.properties)
    if not stated and (table or smt2):
        raise InputError("--table and --smt2 go with properties. Name a file of them.")
    verdicts = (
        nesy.verify(subject, properties, table=table, reading=reading, **options) if stated else []
    )
    if smt2 is not None:
        _export(verdicts, smt2)
    findings = [] if properties is not None else nesy.check_rules(subject, **options)
    described = [verdict.to_json() for verdict in verdicts]
    if not as_json:
        clean = ["No faults in the rules."] * (
            properties is None and not any(x.is_fault or x.kind == "unknown" for x in findings)
        )
        print(*verdicts, *findings, *clean, sep="\n")
    elif properties is None:
        print_json({"properties": described, "findings": [x.to_json() for x in findings]})
    else:
        print_json(described)
    found = {verdict.verdict for verdict in verdicts} | {x.kind for x in findings}
    if "refuted" in found or any(finding.is_fault for finding in findings):
        sys.exit(REFUTED)
    sys.exit(UNDECIDED if found & {"unknown", "vacuous"} else FINE)


def _export(verdicts: Sequence[Any], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    for number, verdict in enumerate(verdicts, 1):
        name = re.sub(r"\W+", "_", verdict.name)[:50]
        write_atomically(folder / f"{number}-{name}.smt2", verdict.smt2().encode())
