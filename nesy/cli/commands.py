"""The `nesy` command. Each command imports what it needs, so that the others start quickly."""

import signal
import sys
import warnings
from typing import Any

import click

import nesy
from nesy.cli import explaining, proving
from nesy.cli.audit import audit
from nesy.cli.bounds import bounds
from nesy.cli.compile import compile_
from nesy.cli.demo import demo
from nesy.cli.fit import fit
from nesy.cli.options import (
    BAD_INPUT,
    UNDECIDED,
)
from nesy.cli.predict import predict
from nesy.cli.query import query
from nesy.cli.report import report
from nesy.cli.shortcuts import shortcuts
from nesy.errors import InputWarning, LimitError, NesyError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which here means refuted.
            sys.exit(128 + signal.SIGINT)


@click.group(
    cls=_Commands,
    epilog="Exit status: 0 fine, 1 refuted, 2 bad input, 3 undecided or a limit was hit.",
)
@click.version_option(nesy.__version__, message="nesy %(version)s", help="Print the version.")
def app() -> None:
    """Learn rules, write rules and prove them."""


for command in (
    demo,
    fit,
    predict,
    query,
    compile_,
    explaining.rules,
    explaining.explain,
    proving.verify,
    proving.diff,
    report,
    shortcuts,
    audit,
    bounds,
):
    app.add_command(command)


def main() -> None:
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"nesy: warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings(action="always", category=InputWarning):
            warnings.showwarning = show
            app(prog_name="nesy")
    except NesyError as error:
        print(f"nesy: {error}", file=sys.stderr)
        sys.exit(UNDECIDED if isinstance(error, LimitError) else BAD_INPUT)
