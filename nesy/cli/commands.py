"""The `nesy` command. Each command imports what it needs, so that the others start quickly."""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import nesy
from nesy.errors import InputError, LimitError, NesyError

FINE, REFUTED, BAD_INPUT, UNDECIDED = range(4)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Exit status: 0 fine, 1 refuted, 2 bad input, 3 undecided or a limit was hit.",
)

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .nesy or .rules file.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nesy {nesy.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn rules, write rules and prove them."""


@app.command()
def demo(
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write model.nesy.")
    ] = Path(),
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, help="Seeds the split and the training.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """Learn to add handwritten digits, then prove the rules."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    print("Loading PyTorch...", file=sys.stderr)
    from nesy.cli.demo import run

    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        figures = run(folder, seed)
    if as_json:
        _print_json(figures)


@app.command()
def rules(
    model: ModelFile,
    form: Annotated[str, typer.Option("--format", metavar="text", help="The notation.")] = "text",
    as_json: Json = False,
) -> None:
    """Print a model's rules."""
    from nesy.language.printing import rules_json, theory_text

    if form != "text":
        raise InputError(f"{form!r} is not a format that nesy can print. Choose text, or --json.")
    theory = nesy.load(model).theory()
    if as_json:
        _print_json(rules_json(theory))
    else:
        print(theory_text(theory))


@app.command()
def verify(
    model: ModelFile,
    properties: Annotated[Path, typer.Argument(metavar="PROPS", help="A file of properties.")],
    seconds: Annotated[float, typer.Option(help="The time limit for each property.")] = 60,
    as_json: Json = False,
) -> None:
    """Prove each property of a model, or find a counterexample."""
    verdicts = nesy.verify(nesy.load(model), properties, seconds=seconds)
    if as_json:
        _print_json([dataclasses.asdict(verdict) for verdict in verdicts])
    else:
        print(*verdicts, sep="\n")
    found = {verdict.verdict for verdict in verdicts}
    raise typer.Exit(REFUTED if "refuted" in found else FINE if found == {"proved"} else UNDECIDED)


@app.command("compile")
def compile_(
    source: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .cnf, .sdd, .nesy or .circuit file.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the circuit.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="The limit on the compiler's time.")] = 120,
    gigabytes: Annotated[float, typer.Option(help="The limit on the compiler's memory.")] = 4,
    cache: Annotated[bool, typer.Option(help="Reuse and keep compiled circuits.")] = True,
    as_json: Json = False,
) -> None:
    """Compile a formula to a circuit, and count its models exactly."""
    options: dict[str, Any] = {"seconds": seconds, "gigabytes": gigabytes, "cache": cache}
    match source.suffix.lower():
        case ".cnf" | ".dimacs":
            circuit = nesy.Circuit.from_cnf(source, **options)
        case ".sdd":
            circuit = nesy.Circuit.from_sdd(source)
        case ".circuit":
            circuit = nesy.Circuit.load(source)
        case ".nesy" | ".rules":
            circuit = nesy.Circuit.from_theory(nesy.load(source), **options)
        case _:
            raise InputError(f"Name {source} with .cnf, .sdd, .nesy or .circuit to say what it is.")
    if output is not None:
        if output.exists() and output.samefile(source):
            raise InputError(f"-o would overwrite {source}. Name the circuit NAME.circuit.")
        circuit.save(output)
    counts = {name: circuit.model_count(index) for index, name in enumerate(circuit.outputs)}
    sys.set_int_max_str_digits(0)  # A count can have more digits than Python prints by default.
    if as_json:
        _print_json(
            {"variables": len(circuit.vocabulary), "edges": circuit.edges, "models": counts}
        )
    else:
        print(f"{len(circuit.vocabulary):,} variables, {circuit.edges:,} edges")
        for name, count in counts.items():
            print(f"models of {name}: {count}")


def _print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def main() -> None:
    try:
        app(prog_name="nesy")
    except NesyError as error:
        print(f"nesy: {error}", file=sys.stderr)
        sys.exit(UNDECIDED if isinstance(error, LimitError) else BAD_INPUT)
