"""Each executable format, run on rows as its opening comment says. They share no code with nesy."""

import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from fractions import Fraction

import cvc5
import z3
from problog import get_evaluatable
from problog.program import PrologString

import nesy
from nesy.exports.formats import export
from nesy.language.printing import value_text
from nesy.logic.theory import theory_of


def by_sqlite(model, rows):
    theory = theory_of(model)
    names = (theory.vocabulary + theory.choices).names
    columns = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({columns or 'unread'})")
        cells = [[row.get(name) for name in names] or [None] for row in rows]
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(cells[0]))})", cells)
        found = database.execute(f"SELECT {export(model, 'sql')} FROM t").fetchall()
    return [dict(zip(theory.outputs.names, answers, strict=True)) for answers in found]


def by_sympy(model, rows):
    space = {}
    exec(export(model, "sympy"), space)
    return [space["decide"](row) for row in rows]


def renamed(text, name):
    """What the opening comment says that a name is called, if anything."""
    found = re.search(rf"^. {re.escape(value_text(name))} is called (.*) here\.$", text, re.M)
    return found and found[1]


def prolog(value):
    if not isinstance(value, str):
        return repr(value).lower()
    if re.fullmatch("[a-z][a-z0-9_]*", value) and value not in ("or", "not", "is", "mod"):
        return value
    spelt = value.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return f"'{spelt}\\\n'" if spelt.endswith("\\") else f"'{spelt}'"


def by_programs(model, rows, run):
    text, found = export(model, "problog"), []
    outputs = theory_of(model).outputs

    def atom(name, value):
        return f"{renamed(text, name) or prolog(name)}({prolog(value)})"

    cases = [(y.name, value) for y in outputs for value in y.values]
    asked = [f"case{i} :- {atom(*case)}. query(case{i})." for i, case in enumerate(cases)]
    for row in rows:
        facts = [f"{atom(name, value)}." for name, value in row.items() if value is not None]
        chances = run("\n".join([text, *facts, *asked]))
        true = [case for i, case in enumerate(cases) if chances[f"case{i}"] == 1]
        assert len(true) == len(dict(true)) == sum(chances.values()) / 2  # With its own queries.
        found.append(dict.fromkeys(outputs.names) | dict(true))
    return found


def problog_chances(text):
    return {
        str(k): p for k, p in get_evaluatable().create_from(PrologString(text)).evaluate().items()
    }


def by_problog(model, rows):
    return by_programs(model, rows, problog_chances)


def by_nesy_query(model, rows):
    return by_programs(model, rows, lambda text: nesy.Program(text).query())


def smt(value, *, is_cell):
    if value is None:
        return "missing"
    if isinstance(value, str):
        kind, text = "text", '"' + "".join(f"\\u{{{ord(c):x}}}" for c in value) + '"'
    elif isinstance(value, bool):
        kind, text = "truth", str(value).lower()
    else:
        above, below = Fraction(Decimal(repr(value))).as_integer_ratio()
        kind, text = "number", f"(/ (- {max(above, 0)}.0 {max(-above, 0)}.0) {below}.0)"
    return f"({kind} {text})" if is_cell else text


def by_solver(model, rows, run):
    text, outputs = export(model, "smt2"), theory_of(model).outputs
    declared = re.findall(r"^\(declare-const (.*) (\w+)\)$", text, re.M)
    sorts = {symbol.strip("|"): sort for symbol, sort in declared}

    def symbol(name):
        return (renamed(text, name) or name).strip("|")

    lines = [text]
    for i, y in enumerate(outputs):
        place = str(len(y.values) + 1)
        for j, value in enumerate([*y.values, None]):
            place = f"(ite (= |{symbol(y.name)}| {smt(value, is_cell=True)}) {j} {place})"
        lines.append(f"(declare-const place{i} Int) (assert (= place{i} {place}))")
    for row in rows:
        lines.append("(push 1)")
        for name in (theory_of(model).vocabulary + theory_of(model).choices).names:
            if sort := sorts.get(symbol(name)):
                cell = smt(row.get(name), is_cell=sort == "Cell")
                lines.append(f"(assert (= |{symbol(name)}| {cell}))")
        lines += [
            "(check-sat)",
            *(f"(get-value (place{i}))" for i in range(len(outputs))),
            "(pop 1)",
        ]
    said = run("\n".join(lines))
    assert "error" not in said
    places = map(int, re.findall(r"\(place\d+ (\d+)\)", said))
    return [{y.name: [*y.values, None][next(places)] for y in outputs} for _ in rows]


def z3_says(script):
    """Between push and pop, z3 is slow with strings unless it is told to substitute the cells."""
    context = z3.Context()
    script = script.replace("\n(check-sat)", "\n(check-sat-using (then simplify solve-eqs smt))")
    return z3.Z3_eval_smtlib2_string(context.ref(), script)


def cvc5_says(script):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("incremental", "true")
    parser, said = cvc5.InputParser(solver), []
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "export")
    while not (command := parser.nextCommand()).isNull():
        said.append(command.invoke(solver, parser.getSymbolManager()))
    return "".join(said)


def by_z3(model, rows):
    return by_solver(model, rows, z3_says)


def by_cvc5(model, rows):
    return by_solver(model, rows, cvc5_says)


ENGINES = [by_sqlite, by_sympy, by_problog, by_nesy_query, by_z3, by_cvc5]
