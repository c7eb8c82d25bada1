"""`nesy diff`."""

import dataclasses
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
    print_json,
    reading_from,
    strict,
    subject_at,
    table_options,
)


@click.command()
@file("first", "MODEL")
@file("second", "MODEL")
@click.argument("table", metavar="[TABLE]", type=FILE, required=False)
@limit("--seconds", 60, "The time limit.")
@strict
@table_options
@as_json
def diff(first: Path, second: Path, table: Path | None, as_json: bool, **options: Any) -> None:
    """Prove two models equivalent, or say where they differ."""
    reading = reading_from(options)
    found = nesy.diff(subject_at(first), subject_at(second), table, reading=reading, **options)
    print_json(dataclasses.asdict(found)) if as_json else print(found)
    sys.exit({True: FINE, False: REFUTED, None: UNDECIDED}[found.equivalent])
