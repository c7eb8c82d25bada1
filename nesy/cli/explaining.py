"""`nesy rules` and `nesy explain`."""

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
    file,
    flag,
    limit,
    option,
    print_json,
    reading_from,
    table_options,
)
from nesy.errors import InputError

seconds = limit("--seconds", 8, "The time limit, past which a result may not be minimal.")


@click.command()
@file("model")
@option("--format form", "NAME", "text, json, problog, sympy, smt2, sql or latex.", default="text")
@flag("--simplify", "Print shorter rules that are proved to decide alike.")
@flag("--by-class", "Print a formula for each class, and the concepts that matter to it.")
@flag("--strict", "With --by-class, cover missing and unseen values in every column.")
@seconds
@as_json
def rules(
    model: Path, form: str, simplify: bool, by_class: bool, as_json: bool, **options: Any
) -> None:
    """Print the rules of a .nesy, .rules or .pl file."""
    from nesy.saving import read_stored

    form = "json" if as_json and form.lower() == "text" else form.lower()
    if (as_json and form != "json") or (by_class and form not in ("text", "json")):
        raise InputError(f"--format {form} does not go with --json or --by-class.")
    stored = read_stored(model)
    if by_class:
        found = nesy.explain(stored, **options)
        print_json(found.to_json()) if form == "json" else print(found)
        return
    print(
        nesy.export(nesy.shorten(stored, seconds=options["seconds"]) if simplify else stored, form)
    )


@click.command()
@file("model")
@click.argument("table", type=FILE, required=False)
@click.option("--row", metavar="N", type=int, help="The row, from 0. By default, every row.")
@option("--toward", "CLASS", "Change the answer to this one.")
@columns("--fixed", "Columns that a change must leave alone.")
@option("--output", "NAME", "Explain just this one of several outputs.")
@seconds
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
