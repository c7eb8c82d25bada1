"""The `nesy` command. Each command imports what it needs, so that the others start quickly."""

import signal
import sys
import warnings
from typing import Any

import click

import nesy
from nesy.cli.commands import (
    audit,
    bounds,
    compile,
    demo,
    diff,
    explain,
    fit,
    info,
    predict,
    query,
    report,
    rules,
    shortcuts,
    verify,
)
from nesy.cli.options import BAD_INPUT, UNDECIDED
from nesy.errors import InputWarning, LimitError, NesyError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which here means refuted.
            sys.exit(128 + signal.SIGINT)


@click.group(
    cls=_Commands,
    epilog="Exit status: 0 fine, 1 refuted or faulty, 2 bad input, 3 undecided or a limit hit.",
)
@click.version_option(nesy.__version__, message="nesy %(version)s", help="Print the version.")
def app() -> None:
    """Learn rules, write rules and prove them."""


for command in (
    audit.audit,
    bounds.bounds,
    compile.compile_,
    demo.demo,
    diff.diff,
    explain.explain,
    fit.fit,
    info.info,
    predict.predict,
    query.query,
    report.report,
    rules.rules,
    shortcuts.shortcuts,
    verify.verify,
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
