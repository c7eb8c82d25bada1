"""The `nesy` command. Each command imports what it needs, so that the others start quickly."""

import codecs
import contextlib
import csv
import dataclasses
import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import nesy
from nesy.errors import InputError, InputWarning, LimitError, NesyError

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


TableFile = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, Excel, Parquet or JSON file.")
]


def _option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **more)


Names = Annotated[str | None, _option("COL,..", "The columns of a file with no header.")]
Missing = Annotated[list[str] | None, _option("VALUE", "Another spelling of a missing cell.")]
Decimal = Annotated[str | None, _option(".|,", "The decimal mark, where the cells leave doubt.")]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook.")]
Encoding = Annotated[str | None, _option("NAME", "The encoding of a text file, if not UTF-8.")]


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
def fit(
    table: TableFile,
    target: Annotated[str, _option("COL", "The column to predict.")],
    output: Annotated[Path, _option("MODEL", "Where to save the model.", "--output", "-o")],
    concepts: Annotated[
        list[str] | None, _option("COL,..", "Concepts to predict from the other columns.")
    ] = None,
    encoder: Annotated[str | None, _option("cbm|cem", "From inputs to concepts.")] = None,
    reasoner: Annotated[
        str | None, _option("cmr|dcr|len|linear|senn", "From concepts to the target.")
    ] = None,
    selector: Annotated[
        str | None, _option("none|concepts|input", "What picks among a CMR's rules.")
    ] = None,
    logic: Annotated[str | None, _option("goedel|product", "A DCR's fuzzy logic.")] = None,
    scheme: Annotated[
        str | None, _option("joint|independent|sequential", "How the two parts train.")
    ] = None,
    epochs: Annotated[int | None, _option("N", "The most passes over the rows.", min=1)] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Keep just the extracted rules.")] = False,
    max_rules: Annotated[int | None, _option("N", "A budget of rules.", min=0)] = None,
    max_literals: Annotated[int | None, _option("N", "A budget of conditions.", min=0)] = None,
    written: Annotated[Path | None, _option("FILE", "Rules that come first.", "--rules")] = None,
    learn: Annotated[bool, typer.Option(help="Whether to learn more rules after those.")] = True,
    ignore: Annotated[list[str] | None, _option("COL,..", "Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _option("COL,..", "Numbers that are codes.")] = None,
    class_weight: Annotated[
        list[str] | None, _option("balanced|LABEL=W", "What an error on a class costs.")
    ] = None,
    weights: Annotated[str | None, _option("COL", "A column of sample weights.")] = None,
    groups: Annotated[str | None, _option("COL", "Rows that agree here are never split.")] = None,
    validation: Annotated[Path | None, _option("TABLE", "Measure on this table.")] = None,
    seed: Annotated[int, _option("N", "The same seed gives the same model.", min=0)] = 0,
    names: Names = None,
    missing: Missing = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Learn a short rulebook from a table, on its columns or on concepts read from them."""
    from nesy.cli.fit import run
    from nesy.cli.fit_request import Goal, Networks, Request

    text, report = run(
        Request(
            table=table,
            target=target,
            output=output,
            concepts=_listed(concepts or []),
            networks=Networks(
                encoder=encoder,
                reasoner=reasoner,
                selector=selector,
                logic=logic,
                scheme=scheme,
                epochs=epochs,
                exact=exact,
            ),
            written=written,
            learns=learn,
            goal=Goal(max_rules=max_rules, max_literals=max_literals, seed=seed),
            class_weights=class_weight or (),
            weights=weights,
            groups=groups,
            validation=validation,
            ignore=_listed(ignore or []),
            categorical=_listed(categorical or []),
            reading=_reading(names, missing, decimal, sheet, encoding),
        )
    )
    if as_json:
        _print_json(report)
    else:
        print(text)


@app.command()
def predict(
    model: ModelFile,
    table: TableFile,
    rule: Annotated[bool, typer.Option("--rule", help="Add the rule that decided.")] = False,
    scores: Annotated[bool, typer.Option("--scores", help="Add a score for each class.")] = False,
    concepts: Annotated[bool, typer.Option("--concepts", help="Add the concepts as read.")] = False,
    intervene: Annotated[
        bool, typer.Option("--intervene", help="Take concepts from the table, where it has them.")
    ] = False,
    do: Annotated[list[str] | None, _option("CONCEPT=VALUE", "Set a concept in every row.")] = None,
    names: Names = None,
    missing: Missing = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Print a prediction for each row of a table, as CSV."""
    from nesy.cli.predict import Extras, run
    from nesy.report.scores import write_csv

    reading = _reading(names, missing, decimal, sheet, encoding)
    extras = Extras(rule=rule, scores=scores, concepts=concepts, intervene=intervene, do=do or ())
    columns = run(nesy.load(model), table, reading, extras)
    if as_json:
        rows = zip(*([cells[i] for i in rows] for cells, rows in columns.values()), strict=True)
        _print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        write_csv(sys.stdout, columns)


def _listed(options: list[str]) -> list[str]:
    """Names with commas between. One that holds a comma takes double quotes."""
    return [name.strip() for row in csv.reader(options, skipinitialspace=True) for name in row]


def _reading(
    names: str | None,
    missing: list[str] | None,
    decimal: str | None,
    sheet: str | None,
    encoding: str | None,
) -> dict[str, Any]:
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is . or , and not {decimal!r}.")
    try:
        encoding = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    return {
        "names": _listed([names or ""]),
        "missing": missing or [],
        "decimal": decimal,
        "sheet": sheet,
        "encoding": "utf-8-sig" if encoding == "utf-8" else encoding,
    }


@app.command()
def rules(
    model: ModelFile,
    form: Annotated[str, typer.Option("--format", metavar="text", help="The notation.")] = "text",
    as_json: Json = False,
) -> None:
    """Print a model's rules."""
    from nesy.saving import read_stored

    if form != "text":
        raise InputError(f"{form!r} is not a format that nesy can print. Choose text, or --json.")
    stored = read_stored(model)
    if as_json:
        _print_json(stored.rules_json())
    else:
        print(stored.text())


@app.command()
def verify(
    model: ModelFile,
    properties: Annotated[Path, typer.Argument(metavar="PROPS", help="A file of properties.")],
    seconds: Annotated[float, typer.Option(help="The time limit for each property.")] = 60,
    strict: Annotated[
        bool, typer.Option("--strict", help="Cover missing and unseen values in every column.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Prove each property of a model, or find a counterexample."""
    verdicts = nesy.verify(nesy.load(model), properties, seconds=seconds, strict=strict)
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
