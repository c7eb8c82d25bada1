"""`nesy demo`."""

import contextlib
import sys
from pathlib import Path

import click

from nesy.cli.options import (
    FILE,
    as_json,
    number,
    option,
    print_json,
)
from nesy.errors import InputError


@click.command()
@option(
    "--output -o folder",
    "DIR",
    "Where to write model.nesy and report.html.",
    type=FILE,
    default=".",
)
@number("--seed", "Seeds the split and the training.", most=2**32, default=0)
@as_json
def demo(folder: Path, seed: int, as_json: bool) -> None:
    """Learn to add handwritten digits, then prove the rules."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    print("Loading PyTorch...", file=sys.stderr)
    from nesy.cli.demonstration import run

    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        figures = run(folder, seed)
    if as_json:
        print_json(figures)
