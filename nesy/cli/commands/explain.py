"""`nesy explain`."""

import sys
from pathlib import Path
from typing import Any

import click

import nesy
from nesy.cli.options import (
    FILE,
    FINE,
    UNDECIDED,
    as_json,
    columns,
    model_file,
    option,
    print_json,
    reading_from,
    table_options,
    time_to_minimise,
)


@click.command()
@model_file("model")
@click.argument("table", type=FILE, required=False)
@click.option("--row", metavar="N", type=int, help="The row, from 0. By default, every row.")
@option("--toward", "CLASS", "Change the answer to this one.")
@columns("--fixed", "Columns that a change must leave alone.")
@option("--output", "NAME", "Explain just this one of several outputs.")
@time_to_minimise
@table_options
@as_json
def explain(model: Path, table: Path | None, as_json: bool, **options: Any) -> None:
    """Say why a row gets its answer, and what would change it.

    Without TABLE, this is nesy rules --by-class.
    """
    reading = reading_from(options)
    found = nesy.explain(nesy.load(model), table, reading=reading, **options)
    every = found if isinstance(found, list) else [found]
    if as_json:
        print_json([x.to_json() for x in every] if every is found else found.to_json())
    else:
        print(*every, sep="\n")
    sys.exit(FINE if all(getattr(x, "minimal", True) for x in every) else UNDECIDED)
