"""`nesy report`."""

import sys
from pathlib import Path
from typing import Any

import click

import nesy
from nesy.cli.options import (
    FILE,
    as_json,
    model_file,
    option,
    print_json,
    reading_from,
    status_of,
    strict,
    table_options,
    time_to_prove,
)


@click.command()
@model_file("model")
@click.argument("table", type=FILE, required=False)
@option("--output -o", "FILE.html", "Where to write the report.", type=FILE, required=True)
@option("--props properties", "PROPS", "Properties to check, besides the model's own.", type=FILE)
@option("--title", "TEXT", "The heading, in place of the model's file name.")
@time_to_prove
@strict
@table_options
@as_json
def report(model: Path, table: Path | None, output: Path, as_json: bool, **options: Any) -> None:
    """Write a report on a model for a reviewer, as one HTML file.

    MODEL is a .nesy, .rules or .pl file. Without TABLE, the report has what needs no data. It is
    written whatever the verdicts are, and the exit status is that of nesy verify: 1 if a property
    is refuted, and 3 if one is undecided.
    """
    reading = reading_from(options)
    written = nesy.write_report(model, table, output, reading=reading, **options)
    print_json(written.to_json()) if as_json else print(written)
    sys.exit(status_of(verdict["verdict"] for verdict in written.figures["properties"]))
