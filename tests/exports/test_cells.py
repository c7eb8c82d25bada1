"""Each executable export reads a cell as the model does, or else gives no answer."""

# ruff: noqa: RUF001, RUF005

import math
import unicodedata
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import product

import pytest

import nesy
from nesy.logic.vocabulary import Concept
from tests.exports.engines import (
    DATABASES,
    ENGINES,
    by_cvc5,
    by_duckdb,
    by_nesy_query,
    by_postgresql,
    by_problog,
    by_sympy,
    by_z3,
    z3_says,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*This quotation holds:nesy.InputWarning")
each_engine = pytest.mark.parametrize("run", ENGINES, ids=lambda run: run.__name__)
SOLVERS = [by_z3, by_cvc5]
PROGRAMS = [by_problog, by_nesy_query]
BLANKS = [None, math.nan, "", "?", "NA"]
PADDED_BLANKS = ["  ", "\t?", "NA\xa0", "\u2003"]


def theory_on(tests, values=(), **reading):
    """The first of the tests of x that holds is the answer."""
    rules = [f"y = {place} if {test}." for place, test in enumerate(tests, 1)]
    vocabulary = nesy.Vocabulary([Concept("x", tuple(values), open=True, **reading)])
    return nesy.parse_theory(" ".join([*rules, "y = 0 otherwise."]), vocabulary)


def decided(theory, cell):
    try:
        return theory.decide({"x": cell})["y"]
    except nesy.InputError:
        return None


def check(run, theory, *, everywhere=(), in_text=(), in_sql=(), in_python=()):
    """Each group of cells must get the model's answer from fewer exports than the last.

    From the others it may also get none. A cell that the model refuses must get none.
    """
    groups = [everywhere, in_text, in_sql, in_python]
    reach = 4 if run is by_sympy else 3 if run in DATABASES else 2 if run in SOLVERS else 1
    cells = [(cell, place < reach) for place, group in enumerate(groups) for cell in group]
    assert len({decided(theory, cell) for cell, _ in cells}) > 1
    if run is by_problog:  # It is slow, and nesy runs the same program on them all.
        cells = cells[::4]
    answers = run(theory, [{"x": cell} for cell, _ in cells])
    wrong = [
        (cell, answer["y"], decided(theory, cell))
        for (cell, is_required), answer in zip(cells, answers, strict=True)
        if answer["y"] != decided(theory, cell) and (is_required or answer["y"] is not None)
    ]
    assert wrong == []


def apart(text):
    return unicodedata.normalize("NFD", text)


@each_engine
def test_categories_in_any_case_spacing_and_form(run):
    values = ["Red", "red", "light green", "École", "Straße", "οδός", "ミカン", "m²", "NA", "idle"]
    tests = [*(f"x = '{value}'" for value in values[:-1]), "missing(x)"]
    theory = theory_on(tests, values, missing=("Not known", "-9"))
    check(
        run,
        theory,
        everywhere=[*values, *BLANKS, "RED", "LIGHT GREEN", "ÉCOLE", "STRASSE", "NOT KNOWN", -9, 3]
        + ["-9.0", -9.0, "teal", "Ecole", "Zürich", "東京", "lightgreen", "na", "İdle", True],
        in_text=[*PADDED_BLANKS, " Red", "red\t", "\r\nred\xa0", "\u3000Red", "liGht \t green"]
        + ["light\xa0green", apart("École"), apart("ÉCOLE"), "STRAẞE", "ΟΔΌΣ", "not  knoWn", "M2"],
        in_python=["ｎａ", "ＬＩＧＨＴ green", "light\u2003green", "ﾐｶﾝ", "M²", "ſtraße", "－９"],
    )


@each_engine
def test_a_dotted_capital_i_is_not_an_i(run):
    theory = theory_on(["x = izmir", "x = 'İçel'"], ["izmir", "İçel"])
    check(run, theory, everywhere=["izmir", "IZMIR", "İzmir", "ızmir", "İÇEL", "içel"])


@each_engine
def test_a_capital_that_folds_unlike_its_small_letter(run):
    check(run, theory_on(["x = 'ΐ'"], ["ΐ"]), everywhere=["ΐ", "a"], in_python=["ΐ".upper()])


def test_postgresql_reads_every_unicode_form():
    theory = theory_on(["x = 'fine wine'", "x = 'ミカン'"], ["fine wine", "ミカン"])
    cells = ["ﬁne\u2003ＷＩＮＥ", "fine\u2028\x0bwine", "ﾐｶﾝ"]
    assert by_postgresql(theory, [{"x": x} for x in cells]) == [{"y": 1}, {"y": 1}, {"y": 2}]


@each_engine
def test_categories_that_are_numbers(run):
    values = [1, 2.5, "007", "250.10", "a", 0, 123456789012345]
    tests = ["x = 1", "x = 2.5", "x = '007'", "x = '250.10'", "x in {0, 123456789012345}"]
    check(
        run,
        theory_on([*tests, "missing(x)"], values, missing=("-9",)),
        everywhere=[*values, *BLANKS, "1", "1.0", 1.0, "2.5", 7, "7", 250.1, "01", "1.00", -9, 3]
        + [2.5000000000001, -0.0, "-0.0", 123456789012345.0, "123456789012345"],
        in_text=[" 1 ", "007\t", *([] if run in PROGRAMS else [math.nextafter(2.5, 3)])],
    )


@each_engine
def test_booleans(run):
    check(
        run,
        theory_on(["x", "missing(x)"], [False, True], missing=("n/a",)),
        everywhere=[True, False, 1, 0, 1.0, "true", "FALSE", "True", "N/A", *BLANKS, 2, "yes"],
        in_text=[" tRUE ", "1", "0", "1.0", "t"],
        in_python=["ｔｒｕｅ"],
    )


@each_engine
def test_numbers(run):
    tests = ["missing(x)", "x = inf", "x = -inf", "x > 1200", "x = 12", "x >= 0.1", "x < -3"]
    check(
        run,
        theory_on(tests, missing=("-9", "unknown")),
        everywhere=[12, 12.0, "12", "0.1", 0.1, 0.09, -9, -9.0, "-9", "-9.00", "UNKNOWN", *BLANKS]
        + [math.inf, -math.inf, "inf", "-inf", 1e300, -4, Decimal("0.1"), "007"]
        + ["twelve", "12 apples", "8.6%", "1,250", "nan", "0x10", "1_000", "--4", "1e", "$$5", "."],
        in_text=[*PADDED_BLANKS, " Unknown ", "Infinity", math.nextafter(0.1, 0)],
        in_sql=[
            "12.",
            "+12",
            " 12\t",
            "\xa012",
            "1.2E1",
            ".1",
            "1,5",
            "1,200.5",
            "1.200,5",
            "1,200,000",
            "$12",
        ]
        + ["12 €", "-∞", "1,2,3", "1,20.5", "1.5,000", "$", "1e-05", "0,100", "1.200.000"],
        in_python=["1 200,5", "\u22124", "-$4", "1'201", "1e999", "1,23,456", "１２"],
    )


@each_engine
@pytest.mark.parametrize("mark", ".,")
def test_the_decimal_mark(run, mark):
    check(
        run,
        theory_on(["x > 1000", "x > 1.2"], decimal=mark),
        everywhere=[1.125, 1.25, 1250, "1", "1250"],
        in_sql=["1.250", "1,250", "1.25", "1,25", "1.250,5", "1,250.5", "-1.250", "+1.250"],
    )


@each_engine
def test_percentages(run):
    check(
        run,
        theory_on(
            ["missing(x)", "x > 100%", "x > 8.6%", "x = 8.6%"], unit="percent", missing=("-9",)
        ),
        everywhere=["8.6%", "8.7%", "8.5%", "150%", 0.086, "0.086", 1, 8.6, "8.6", -9, math.inf]
        + [*BLANKS, "-900%", "%", "8.6%%", "%8", "1e1%"],
        in_sql=["8,6%", " 8.6 % ", "1,500.5%", "8.6e-2"],
    )


@pytest.mark.parametrize(
    ("run", "order"),
    [*product(ENGINES, ["mdy"]), *product(DATABASES, ["", "dmy"])],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_dates(run, order):
    tests = ["missing(x)", "x = 2024-02-01", "x > 2024-01-30", "x = 2024-01-02", "x < 1970-01-01"]
    check(
        run,
        theory_on(tests, unit="date", date_order=order, missing=("9999-12-31", "-9", "never")),
        everywhere=["2024-02-01", "2024-01-30", "2024-02-29", "1969-12-31", "0001-01-01", *BLANKS]
        + [date(2024, 2, 1), date(9999, 12, 31), datetime(2024, 2, 1, 23, 59), "9999-12-31", -9]
        + ["NEVER", "2023-02-29", "2024-13-01", "2024-04-31", "0000-01-01", 20240201, "soon"],
        in_sql=["31/01/2024", "01/31/2024", "01/02/2024", "1/2/2024", "1.2.2024", "01-02-2024"]
        + ["2024/2/1", " 2024.02.01 ", "2024-02-01T23:30:00-05:00", "31/12/9999", "02/02/2024"]
        + ["31/13/2024", "2024-02/01", "2024-02-01 25:00", "2024-02-01t", "2024-02-01 x"],
        in_python=["1 Feb 2024", "31/01/24", "2024-02", "2024-02-01 2:30 pm"],
    )


@each_engine
def test_dates_with_times(run):
    tests = ["missing(x)", "x = 2024-01-31T14:30:00", "x > 2024-01-31T14:30:00", "x >= 2024-01-31"]
    check(
        run,
        theory_on(tests, unit="datetime"),
        everywhere=["2024-01-31T14:30:00", "2024-01-31 14:30:01", "2024-01-31", "2024-01-30", None]
        + [datetime(2024, 1, 31, 14, 30), date(2024, 1, 31), "14:30:00", "2024-01-31 14:60:00"],
        in_text=["2024-01-31 14:30"],
        in_sql=[datetime(2024, 1, 31, 14, 30, 0, 999999), "31/01/2024 9:05", "2024-01-31T14:30Z"]
        + ["2024-01-31T15:30:00+01:00", "2024-01-31 09:00:00.25-0530", "2024-01-31 16:30:00 +02"]
        + ["2024-01-31 14:30:00 UTC", "9999-12-31T23:59:59-01:00", "2024-01-31 14:30:5"],
        in_python=["Jan 31, 2024 2:30 PM", "2024-01-31 14:30:00 EST"],
    )


@pytest.mark.parametrize("run", [by_postgresql, by_duckdb], ids=lambda run: run.__name__)
def test_a_timestamp_with_a_zone(run):
    theory = theory_on(["x = 2024-01-31T14:30:00"], unit="datetime")
    rows = [{"x": datetime(2024, 1, 31, hour, 30, tzinfo=UTC)} for hour in (14, 15)]
    assert run(theory, rows, {"x": "TIMESTAMP WITH TIME ZONE"}) == [{"y": 1}, {"y": 0}]


@each_engine
def test_times_of_day(run):
    check(
        run,
        theory_on(["missing(x)", "x = 14:30", "x > 09:00"], unit="time"),
        everywhere=["14:30:00", "09:00:00", "09:00:01", time(14, 30), "24:00:00", 52200, *BLANKS],
        in_text=["14:30"],
        in_sql=["9:01", time(14, 30, 0, 5), "14:30:00+01", "2024-01-31 14:30:00"],
        in_python=["2:30 pm"],
    )


@each_engine
def test_differences_of_dates(run):
    for unit, gap in (("date", 30), ("datetime", 30 * 86400)):
        columns = nesy.Vocabulary(Concept(name, (), open=True, unit=unit) for name in "ab")
        theory = nesy.parse_theory(f"y = late if a - b > {gap}. y = fine otherwise.", columns)
        rows = [{"a": a, "b": "2024-01-31"} for a in ("2024-03-01", "2024-03-02", "9999-12-31")]
        assert [x["y"] for x in run(theory, rows)] == ["fine", "late", "late"]


@each_engine
def test_a_column_that_may_hold_anything(run):
    theory = nesy.parse_theory("read -9, unknown as missing. y = 1 if missing(x). y = 0 otherwise.")
    check(
        run,
        theory,
        everywhere=[*BLANKS, "unknown", "UNKNOWN", -9, -9.0, "-9", 9, "text", "na", True, math.inf],
        in_text=[*PADDED_BLANKS, "-9.00", "12", "room 9"],
        in_sql=["-9e0", "-09", date(2024, 1, 31), "2024-01-31", "1,200"],
        in_python=["\u22129", "-9 €", "-900%", "ｕｎｋｎｏｗｎ", "-9E0"],
    )


@pytest.mark.parametrize("run", [*DATABASES, by_sympy], ids=lambda run: run.__name__)
def test_a_number_is_put_into_its_interval(run):
    ages = nesy.Vocabulary([Concept.of_intervals("x", [30, 40.5])])
    theory = nesy.parse_theory("y = 1 if x = 'up to 30'. y = 2 if x = '30 to 40.5'.", ages)
    check(run, theory, everywhere=[30, 30.5, "40.5", 41, "UP TO 30", "old", None, math.nan])


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_problog_does_not_guess_at_a_text(run):
    theory = theory_on(["x = red"], ["red"])
    respelt = [" rEd", "\tred", "red\xa0", "\uff52ed", "nA"]
    unseen = ["teal", "Re-d", "re", "Dark Red", "it's", "7a"]
    answers = run(theory, [{"x": cell} for cell in [*respelt, *unseen]])
    assert [answer["y"] for answer in answers] == [None] * len(respelt) + [0] * len(unseen)


def test_sympy_reads_names_as_decide_does():
    theory = nesy.parse_theory("y = 1 if colour = red. y = 0 otherwise.")
    twin = replace(
        theory, vocabulary=theory.vocabulary + nesy.Vocabulary([Concept("Colour", (), True)])
    )
    rows = [{"Colour": "red"}]
    assert by_sympy(theory, rows) == [theory.decide(rows[0])] == [{"y": 1}]
    assert by_sympy(twin, rows) == [twin.decide(rows[0])] == [{"y": 0}]


@each_engine
def test_an_accent_that_stands_alone(run):
    check(
        run,
        theory_on(["x = '´'", "x = 'O´Neil'"], ["´", "O´Neil"]),
        everywhere=["´", "O´Neil", "O"],
    )


def test_a_solver_can_search_for_a_row():
    theory = nesy.parse_theory(
        "read -9 as missing. y = 1 if n > -10 and n < -8 and paid > 2024-01-31 and rate > 120%."
    )
    script = f"""{nesy.export(theory, "smt2")}
    (declare-const day Real) (assert (= paid (cell-amount day)))
    (declare-const share Real) (assert (= rate (cell-amount share)))
    (assert (= y (number 1.0)))"""
    assert z3_says(f"{script} (check-sat)").strip() == "sat"
    for barred in ("(= n (number (- 9.0)))", "(< day 19754.0)"):
        assert z3_says(f"{script} (assert {barred}) (check-sat)").strip() == "unsat"
