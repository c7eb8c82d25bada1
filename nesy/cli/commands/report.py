"""`nesy report`."""

import sys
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
    table_options,
)


@click.command()
@file("model")
@file("table")
@option("--output -o", "FILE.html", "Where to write the report.", type=FILE, required=True)
@option("--props properties", "PROPS", "Properties to check, besides the model's own.", type=FILE)
@option("--title", "TEXT", "The heading, in place of the model's file name.")
@limit("--seconds", 60, "The time limit for each property.")
@strict
@table_options
@as_json
def report(model: Path, table: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write a report on a model for a reviewer, as one HTML file.

    MODEL is a .nesy, .rules or .pl file. The report is written whatever the verdicts are, and the
    exit status is that of nesy verify: 1 if a property is refuted, and 3 if one is undecided.
    """
    reading = reading_from(options)
    written = nesy.write_report(model, table, output, reading=reading, **options)
    print_json(written.to_json()) if as_json else print(written)
    found = {verdict["verdict"] for verdict in written.figures["properties"]}
    sys.exit(REFUTED if "refuted" in found else UNDECIDED if found - {"proved"} else FINE)
