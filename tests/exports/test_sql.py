"""What differs among databases: names, escapes, collations, settings and column types."""

import math
import random
import re
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

import psycopg
import pytest

import nesy
from nesy.logic.formula import Literal
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept
from tests.exports.databases import DIALECTS, execute, load
from tests.exports.engines import by_database
from tests.exports.test_cells import theory_on
from tests.exports.test_meaning import RULES

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
TEXTS = ["x\\", "\\'; SELECT 1 -- ", "a\\nb", "a\nb", "a\rb", "%s", "%(x)s", ":name", "a'b", "$$"]
TEXTS += ["/*", "é", "😀", "a\\é", "a\x1ab", "#"]


def answers(dialect, theory, cells, kind=None):
    types = {} if kind is None else {"x": kind}
    return [x["y"] for x in by_database(dialect, theory, [{"x": x} for x in cells], types)]


def echoing(texts, name="x"):
    """Each text is its own answer."""
    rules = tuple(Rule("y", text, Literal(name, "=", text)) for text in texts)
    column = nesy.Vocabulary([Concept(name, tuple(texts), open=True)])
    return Theory(column, nesy.Vocabulary({"y": texts}), rules)


@contextmanager
def setting(dialect, change, back):
    execute(dialect, change)
    try:
        yield
    finally:
        execute(dialect, back)


def test_the_command_takes_a_dialect(command):
    path = RULES / "loan.rules"
    for spelt, name in {"Postgres": "postgresql", "mariadb": "mysql", "duckdb": "duckdb"}.items():
        status, output, _ = command("rules", path, "--format", "sql", "--dialect", spelt)
        assert (status, output) == (0, nesy.export(nesy.load(path), "sql", dialect=name) + "\n")
    assert "Did you mean 'mysql'" in command("rules", path, "--format=sql", "--dialect=mysq")[2]
    assert command("rules", path, "--dialect", "mysql")[0] == 2
    with pytest.raises(nesy.InputError, match="Only SQL has dialects"):
        nesy.export(nesy.load(path), "smt2", dialect="sqlite")


@pytest.mark.parametrize(
    ("dialect", "change", "back"),
    [
        *((dialect, "SELECT 1", "SELECT 1") for dialect in DIALECTS),
        ("postgresql", "SET standard_conforming_strings = off", "RESET ALL"),
        ("mysql", "SET sql_mode = 'NO_BACKSLASH_ESCAPES'", "SET sql_mode = DEFAULT"),
        ("mysql", "SET sql_mode = 'ANSI,TRADITIONAL'", "SET sql_mode = DEFAULT"),
        ("mysql", "SET NAMES utf8mb4 COLLATE utf8mb4_unicode_ci", "SET NAMES utf8mb4"),
    ],
)
def test_text_stays_text(dialect, change, back):
    texts = TEXTS if dialect == "postgresql" else [*TEXTS, "a\0b"]
    with setting(dialect, change, back):
        assert answers(dialect, echoing(texts), [*texts, "a"]) == [*texts, None]


@each_dialect
def test_a_driver_finds_no_parameter(dialect):
    theory = replace(echoing(TEXTS), measured=(("agreement", 0.5),))
    percent = theory_on(["x > 5%"], unit="percent")
    for text in (nesy.export(x, "sql", dialect=dialect) for x in (theory, percent)):
        assert not re.search(r"%|(?<![\w:]):\w", text)


@each_dialect
def test_a_name_cannot_leave_the_comment(dialect):
    name = "X\nSELECT 1;\r-- */ \\"
    assert by_database(dialect, echoing(["a"], name), [{name: "a"}]) == [{"y": "a"}]


@each_dialect
def test_columns_named_like_the_steps(dialect):
    names = ["text_1", "TEXT_2", "spaces", "readable", "step_0", "cells", "t", "False", "user"]
    theory = nesy.parse_theory(f"y = 1 if {' and '.join(f'{x!r} = a' for x in names)}.")
    rows = [dict.fromkeys(names, " A"), *(dict.fromkeys(names, "a") | {x: "b"} for x in names)]
    assert [x["y"] for x in by_database(dialect, theory, rows)] == [1, *[None] * len(names)]


@each_dialect
@pytest.mark.parametrize("test", ["age > 1", "'two words' = a", "order"])
def test_a_table_without_the_column_is_an_error(dialect, test):
    sql = nesy.export(nesy.parse_theory(f"y = 1 if {test}."), "sql", dialect=dialect)
    with pytest.raises(Exception, match="no such column|does not exist|Unknown column|not found"):
        execute(dialect, f"SELECT {sql} FROM (SELECT 1 AS other) AS t")


def test_postgresql_names_keep_their_case():
    theory = nesy.parse_theory("y = 1 if LOAN > 5 and JOB = Mgr. y = 0 otherwise.")
    sql = nesy.export(theory, "sql", dialect="postgresql")
    load("postgresql", {"loan": "integer", "job": "text"}, [{"loan": 6, "job": "mgr"}])
    with pytest.raises(psycopg.errors.UndefinedColumn):
        execute("postgresql", f"SELECT {sql} FROM t")
    advice = re.search(r"^-- (FROM .*)", sql, re.MULTILINE)[1].replace("your_table", "t")
    assert execute("postgresql", f"SELECT {sql} {advice}") == [(1,)]
    twins = nesy.parse_theory("y = 1 if age > 1 and Age > 2.")
    assert by_database("postgresql", twins, [{"age": 2, "Age": 3}]) == [{"y": 1}]


@pytest.mark.parametrize(
    ("dialect", "name", "value", "message"),
    [
        ("postgresql", "x", "a\0", "no text with NUL"),
        ("mysql", "x" * 65, "a", "cannot name"),
        ("mysql", "x ", "a", "cannot name"),
        ("duckdb", "x\0", "a", "cannot name"),
    ],
)
def test_refusals(dialect, name, value, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.export(echoing([value], name), "sql", dialect=dialect)


@pytest.mark.parametrize(
    ("dialect", "kind"),
    [
        ("sqlite", "TEXT COLLATE NOCASE"),
        ("postgresql", "CHAR(9)"),
        ("mysql", "VARCHAR(9) COLLATE utf8mb4_general_ci"),
        ("mysql", "VARCHAR(9) CHARACTER SET latin1"),
        ("mysql", "VARBINARY(9)"),
        ("duckdb", "VARCHAR COLLATE NOCASE.NOACCENT"),
    ],
)
def test_a_collation_changes_nothing(dialect, kind):
    cells = ["Red", "red", "RED", "réd", "red ", "Red", "RÉD"]
    expected = ["Red", "red", None, "réd", "red", "Red", "réd"]
    assert answers(dialect, echoing(["Red", "red", "réd"]), cells, kind) == expected


@each_dialect
@pytest.mark.parametrize(
    "kind", ["SMALLINT", "BIGINT", "NUMERIC(9, 3)", "FLOAT4", "DOUBLE PRECISION", "TEXT"]
)
def test_numeric_types(dialect, kind):
    cells = [1, 2, -9, None] if "INT" in kind else [1, 2, -9, None, 0.1, 1.125, 94.4]
    tests = ["missing(x)", "x = 0.1", "x = 1.125", "x >= 94.4", "x + x = 4"]
    for mark in "." if kind == "TEXT" else ".,":
        theory = theory_on(tests, missing=("-9",), decimal=mark)
        assert answers(dialect, theory, cells, kind) == [0, 5, 1, 1, 2, 3, 4][: len(cells)]
    codes = theory_on(["missing(x)", "x = 2", "x = 0.1"], [1, 2, 0.1], missing=("-9",))
    assert answers(dialect, codes, cells, kind) == [0, 2, 1, 1, 3, 0, 0][: len(cells)]


@each_dialect
def test_decimals_next_to_a_threshold(dialect):
    rng = random.Random(0)
    numbers = [rng.uniform(0, 1000) for _ in range(60)]
    # SQLite 3.40 misreads the first two.
    numbers += [0.002877, 0.011227, 1e22, 1e23, 3e-7, *(round(x, 8) for x in numbers)]
    theory = theory_on([f"x in {{{', '.join(map(repr, numbers))}}}"])
    near = [math.nextafter(x, end) for x in numbers for end in (0, x, math.inf)]
    for cells in (near, [*map(repr, near)]):
        assert answers(dialect, theory, cells) == [0, 1, 0] * len(numbers)


@each_dialect
def test_an_integer_that_float64_rounds_to_a_threshold_gets_no_answer(dialect):
    theory = theory_on(["x > 1e16"])
    assert answers(dialect, theory, [10**16, 10**16 + 1, 10**17]) == [0, None, 1]


@pytest.mark.parametrize("dialect", ["postgresql", "duckdb"])
def test_yes_and_no_loaded_as_booleans_get_no_wrong_answer(dialect):
    theory = theory_on(["x = yes"], ["yes", "no"])
    assert answers(dialect, theory, ["yes", None], "BOOLEAN") == [None, 0]


def test_postgresql_dates_do_not_go_by_its_style():
    theory = theory_on(["x = 2024-01-02"], unit="date", date_order="dmy")
    with setting("postgresql", "SET DateStyle = 'SQL, MDY'", "RESET ALL"):
        assert answers("postgresql", theory, [date(2024, 1, 2), date(2024, 2, 1)]) == [1, 0]


@each_dialect
def test_large_scores_do_not_overflow(dialect):
    text = "y = a scores 2000 * p + 2000 * q. y = b scores 0.000001 - 2000 * p."
    rows = [{"p": True, "q": True}, {"p": False, "q": False}]
    assert by_database(dialect, nesy.parse_theory(text), rows) == [{"y": "a"}, {"y": "b"}]


@each_dialect
def test_the_types_of_answers(dialect):
    text = """truth = true if x > 0. whole = 3 if x > 0. real = 0.1 if x > 0. real = 2 otherwise.
    mixed = 1 if x > 0. mixed = none otherwise."""
    sql = nesy.export(nesy.parse_theory(text), "sql", dialect=dialect)
    [row] = execute(dialect, f"SELECT {sql} FROM (SELECT 1 AS x) AS t")
    assert row == (True, 3, 0.1, 1 if dialect == "sqlite" else "1")
    assert type(row[0]) is (bool if dialect in ("postgresql", "duckdb") else int)


@each_dialect
def test_it_can_fill_a_table_from_bad_cells(dialect):
    """MySQL turns a warning into an error there."""
    columns = nesy.Vocabulary([Concept("x", (), True), Concept("d", (), True, unit="date")])
    theory = nesy.parse_theory("y = 1 if x > 1 and d > 2024-01-01.", columns)
    rows = [{"x": "2", "d": "2024-02-01"}, {"x": "many", "d": "soon"}, {"x": "", "d": "2024-13-01"}]
    load(dialect, {"x": "TEXT", "d": "TEXT"}, rows)
    sql = nesy.export(theory, "sql", dialect=dialect)
    with setting(dialect, f"CREATE TABLE u AS SELECT place, {sql} AS y FROM t", "DROP TABLE u"):
        assert execute(dialect, "SELECT y FROM u ORDER BY place") == [(1,), (None,), (None,)]
