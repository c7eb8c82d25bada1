"""`nesy rules`, `explain`, `verify` and `diff`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import nesy
from nesy.base import defaults
from nesy.cli.options import (
    FILE,
    FINE,
    REFUTED,
    UNDECIDED,
    as_json,
    columns,
    comma_separated,
    facts,
    flag,
    limit,
    make_folder,
    model_file,
    option,
    print_json,
    print_result,
    status_of,
    strict,
    table_options,
    time_to_minimise,
    time_to_prove,
)
from nesy.errors import InputError

if TYPE_CHECKING:
    from nesy.model.model import Model


@click.command()
@model_file("model")
@option("--format form", "NAME", "text, json, problog, sympy, smt2, sql or latex.", default="text")
@option("--dialect", "NAME", "For sql: sqlite (the default), postgresql, mysql or duckdb.")
@option(
    "--select",
    "PART,..",
    "For sql: any of decision (the default), points and probability.",
    multiple=True,
    callback=lambda _, __, given: comma_separated(given),
)
@flag("--simplify", "Print shorter rules that are proved to decide alike.")
@flag("--by-class", "Print a formula for each class, and the concepts that matter to it.")
@flag("--strict", "With --by-class, cover missing and unseen values in every column.")
@facts
@time_to_minimise
@as_json
def rules(
    model: Path,
    form: str,
    dialect: str | None,
    select: list[str],
    simplify: bool,
    by_class: bool,
    facts: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Print the rules of a .nesy, .rules or .pl file."""
    form = "json" if as_json and form.lower() == "text" else form.lower()
    if (as_json and form != "json") or (by_class and form not in ("text", "json")):
        raise InputError(f"--format {form} does not go with --json or --by-class.")
    if (dialect is not None or select) and form != "sql":
        raise InputError(f"--{'select' if select else 'dialect'} goes only with --format sql.")
    subject = _given(model, facts) if facts else model
    if by_class:
        print_result(nesy.explain(subject, **options), form == "json")
        return
    printed = nesy.shorten(subject, seconds=options["seconds"]) if simplify else subject
    print(nesy.export(printed, form, dialect=dialect, select=select))


@click.command()
@model_file("model")
@click.argument("table", type=FILE, required=False)
@click.option("--row", metavar="N", type=int, help="The row, from 0. By default, every row.")
@option("--toward", "CLASS", "Change the answer to this one.")
@columns("--fixed", "Columns that a change must leave alone.")
@columns("--only-up", "Columns that a change may only raise.")
@columns("--only-down", "Columns that a change may only lower.")
@option("--output", "NAME", "Explain just this one of several outputs.")
@time_to_minimise
@table_options
@as_json
def explain(model: Path, table: Path | None, as_json: bool, **options: Any) -> None:
    """Say why a row gets its answer, and what would change it.

    Without TABLE, this is nesy rules --by-class.
    """
    found = nesy.explain(model, table, **options)
    if not isinstance(found, list):
        print_result(found, as_json)
    elif as_json:
        print_json([x.to_json() for x in found])
    else:
        print(*found, sep="\n")
    rows = found if isinstance(found, list) else [found]
    sys.exit(FINE if table is None or all(row.minimal for row in rows) else UNDECIDED)


@click.command()
@model_file("model")
@click.argument("properties", metavar="[PROPS]", type=FILE, required=False)
@option("--table", "TABLE", "Count its violating rows, and compare its groups.", type=FILE)
@option("--smt2", "DIR", "Write each obligation there as SMT-LIB2.", type=FILE)
@facts
@time_to_prove
@strict
@table_options
@as_json
def verify(
    model: Path,
    properties: Path | None,
    table: Path | None,
    smt2: Path | None,
    facts: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Prove each property, or find a counterexample.

    MODEL is a .nesy, .rules or .pl file. Without PROPS, this checks its rules for faults, and
    proves the properties that it was fitted to have.
    """
    from nesy.proofs.obligation_files import check_obligation_folder, write_obligations

    reading, subject = options.pop("reading"), _given(model, facts)
    stated = properties is not None or subject.properties
    if not stated and (table or smt2):
        raise InputError("--table and --smt2 go with properties. Name a file of them.")
    if smt2 is not None:
        make_folder(smt2)
        check_obligation_folder(smt2)
    verdicts = (
        nesy.verify(subject, properties, table=table, reading=reading, **options) if stated else []
    )
    if smt2 is not None:
        write_obligations(verdicts, smt2)
    findings = [] if properties is not None else nesy.check_rules(subject, **options)
    described = [verdict.to_json() for verdict in verdicts]
    if not as_json:
        lines = [*map(str, verdicts), *map(str, findings)]
        if properties is None and not any(x.is_fault or x.kind == "unknown" for x in findings):
            lines.append("No faults in the rules.")
        print("\n".join(lines))
    elif properties is None:
        print_json({"properties": described, "findings": [x.to_json() for x in findings]})
    else:
        print_json(described)
    kinds = ["refuted" if finding.is_fault else finding.kind for finding in findings]
    sys.exit(status_of([*kinds, *(verdict.verdict for verdict in verdicts)]))


@click.command()
@model_file("first", "MODEL")
@model_file("second", "MODEL")
@click.argument("table", metavar="[TABLE]", type=FILE, required=False)
@limit("--seconds", defaults.PROOF_SECONDS, "The time limit.")
@strict
@table_options
@as_json
def diff(first: Path, second: Path, table: Path | None, as_json: bool, **options: Any) -> None:
    """Prove two models equivalent, or say where they differ.

    Each MODEL is a .nesy, .rules or .pl file. With TABLE, this also counts the rows whose answers
    differ. The exit status is 1 if the models differ, and 3 if that is undecided.
    """
    found = nesy.diff(first, second, table, **options)
    print_result(found, as_json)
    sys.exit({True: FINE, False: REFUTED, None: UNDECIDED}[found.equivalent])


def _given(path: Path, facts: tuple[str, ...]) -> "Model":
    from nesy.model.opening import as_model

    return as_model(path).given(facts) if facts else as_model(path)
