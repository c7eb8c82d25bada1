"""`nesy demo`."""

import contextlib
import sys
from pathlib import Path

import click

from nesy.cli.options import (
    FILE,
    as_json,
    make_folder,
    number,
    option,
    print_json,
)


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
    make_folder(folder)
    print("Loading PyTorch...", file=sys.stderr)
    from nesy.cli.demonstration import run

    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        figures = run(folder, seed)
    if as_json:
        print_json(figures)
