"""A literal means what was typed, or is refused with the reason."""

from itertools import product

import pytest

import nesy
from nesy import InputError
from nesy.language.literals import is_slip

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")
LONG = "9007199254740993"


@pytest.mark.parametrize(
    ("test", "holding", "failing"),
    [
        ("x in {007, 250.10, A12}", ["007", "250.10", "a12"], ["7", "250.1", "07"]),
        ("x = 007", ["007", " 007"], ["7", "0007"]),
        ("x in {250.10, 250.1} and x != 250.1", ["250.10"], ["250.1", "250.100"]),
        ("x in {+44, UK}", ["+44"], ["44"]),
        ("x = +4412345", ["+4412345"], ["4412345"]),
        ("x > 2024-01", ["2024-02-01"], ["2024-01-31"]),
        (
            "x >= 2024-02 and x <= 2024-02",
            ["2024-02-01", "2024-02-29"],
            ["2024-01-31", "2024-03-01"],
        ),
        ("x <= 2024-01-31 and x > 2024-01-01 09:00", ["2024-01-31 23:59"], ["2024-02-01"]),
        ("x in {1e5, none}", ["1e5", "1E5"], ["100000"]),
        ("x in {true, maybe}", ["TRUE", "maybe"], ["1", "false"]),
        ("x = 3-9", ["3-9"], ["-6", "3"]),
        ("x in {1/2, 16:9}", ["1/2", "16:9"], ["0.5"]),
        (f"x = {LONG}", [LONG], ["9007199254740992"]),
        ("x = 9007199254740992", ["9007199254740992"], [LONG]),
        ("x = NA", ["NA", "na"], ["EU", "", "?"]),
        ("x = '?' or x = 'n/a'", ["?", "N/A"], ["NA", ""]),
        ("x = NA or missing(x)", ["NA", "", "?"], ["EU"]),
        ("x = 7", ["7", "7.0", "007"], ["8"]),
        ("x >= 09 and x != 10.50", ["9", "09", "11"], ["8", "10.5"]),
        ("x > 3 - 9", ["-5"], ["-6"]),
        ("x > 2024-01-31", ["2024-02-01", "1 Feb 2024", "13/02/2024"], ["2024-01-31 23:59"]),
        ("'2024-01-31' < x", ["Feb 1, 2024"], ["31.01.2024", ""]),
        ("x = 2024-01-31", ["2024-01-31", "1/31/2024", "2024-01-31T10:00"], ["2024-01-30"]),
        ("x in {2024-01-31, never}", ["2024-01-31", "never"], ["1/31/2024"]),
        ("x > 2024-01-31 10:00", ["2024-01-31T10:00:01", "2024-02-01"], ["2024-01-31T11:00+02:00"]),
        ("x >= 09:30", ["9:30", "2:15 pm"], ["09:29:59", "12:05 AM"]),
        ("x > 8.6%", ["8.61%", "120 %", "0.09"], ["8.6%", "8.60%", "0.086"]),
        ("x in {5%, none}", ["5%"], ["0.05"]),
        ("x < inf and x > -inf", ["1e308", "-3"], ["inf", "-Infinity", "1e999"]),
        ("x > 1e308", ["inf", "+INF", "\u221e"], ["1e308", "-inf"]),
    ],
)
def test_what_a_test_holds_of(test, holding, failing, write):
    model = nesy.load(write("m.rules", f"y = yes if {test}. y = no otherwise."))
    again = nesy.load(write("again.rules", str(model)))
    expected = ["yes"] * len(holding) + ["no"] * len(failing)
    for one in (model, again):
        assert one.predict({"x": holding + failing})["y"] == expected
        assert [one.decide({"x": cell})["y"] for cell in holding + failing] == expected
    assert nesy.diff(model, again).equivalent


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = a if x > 3-9.", "3-9 is no number"),
        ("y = a if x > 1. y = b if x = 3-9.", "3-9 is no number"),
        ("y = a if x + 3-9 > z.", "3-9 is no number"),
        (f"y = a if x > {LONG}.", "more digits than a float64 holds"),
        ("y = a if x = 250.10.", r"Write 250.1 or '250.10'"),
        ("y = a if x in {1,007}.", "no commas"),
        ("y = a if x > 1 or x = NA.", r"Did you mean missing\(x\)"),
        ("y = a if x = ''.", r"Did you mean missing\(x\)"),
        ("y = a if x > 2020-01-01 and x = 2024-01.", "spans many values"),
        ("y = a if x > 2024-02-30.", "2024-02-30 is no number"),
        ("y = a if x > 01/02/2024.", "day or the month"),
        ("y = a if x > 2024-01-31 or x < 5.", "holds dates, so it cannot be '5'"),
        ("y = a if x - 2024-01-31 > 5.", "never in a sum"),
        ("read x, z as date. y = a if x + z > 5.", "holds dates. Compare it with another"),
        ("y = a if x > 5% or x < 70.", "70 could mean 70% or 7000%"),
        ("read -9 as missing. y = a if x = -9.", r"Did you mean missing\(x\)"),
        ("read x as dates. y = a if x > z.", "Did you mean 'date'"),
        ("read x is date. y = a if x > z.", "read paid, due as date"),
        ("read ';' as decimal. y = a if x > 1.", "one decimal mark"),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        nesy.parse_theory(text)


def test_an_answer_keeps_its_spelling():
    theory = nesy.parse_theory("y = 007 if a. y = 3-9 if b. y = 250.10 otherwise.")
    assert theory.outputs["y"].values == ("007", "3-9", "250.10")


def test_read_is_still_a_name_and_a_score_needs_no_spaces():
    theory = nesy.parse_theory("read = yes scores 1-2*seen. read = no scores 0.")
    assert [theory.decide({"seen": x})["read"] for x in (False, True)] == ["yes", "no"]
    assert nesy.parse_theory("y = a if read and not as.").decide({"read": 1}) == {"y": "a"}


def test_a_difference_of_dates_counts_days():
    theory = nesy.parse_theory(
        "read paid, due as date. y = late if paid - due > 30. y = ok if true."
    )
    rows = [{"paid": day, "due": "2024-01-31"} for day in ("2024-03-01", "2 March 2024")]
    assert [theory.decide(row)["y"] for row in rows] == ["ok", "late"]
    claims = "property a: paid - due >= 31 <-> y = late. property b: paid > due -> y = late."
    whole, refuted = nesy.verify(theory, claims)
    assert (whole.proved, theory.decide(refuted.counterexample)) == (True, {"y": "ok"})


def test_nothing_lies_beyond_an_infinity_or_the_end_of_a_day():
    theory = nesy.parse_theory("y = a if x > 5 and at > 09:00. y = b otherwise.")
    claims = "property a: y = a -> x <= inf. property b: y = a -> at <= 23:59:59."
    assert [x.proved for x in nesy.verify(theory, claims)] == [True, True]
    [found] = nesy.verify(theory, "property c: y = a -> x < inf.")
    assert found.counterexample["x"] == "inf"


@pytest.mark.parametrize("word", ["studnet", "studen", "students", "stident", "Studnet"])
def test_a_slip_in_a_category_is_never_proved(word):
    theory = nesy.parse_theory("y = no if job in {student, cook}. y = yes otherwise.")
    for text in (
        f"property p: job = {word} -> y = yes.",
        f"assume job in {{{word}}}. property p: y = yes.",
    ):
        with pytest.raises(InputError, match="Did you mean 'student'"):
            nesy.verify(theory, text)
    others = (
        f"property a: job = '{word}' -> y = yes. property b: job in {{book, pilot}} -> y = yes."
    )
    assert [x.proved for x in nesy.verify(theory, others)] == [True, True]


def test_slips_are_the_words_one_edit_away():
    words = ["".join(x) for size in range(5) for x in product("abc", repeat=size)]
    for word in words:
        cuts = [(word[:i], word[i:]) for i in range(len(word) + 1)]
        near = {a + c + b[k:] for a, b in cuts for c in ("", *"abc") for k in (0, 1)}
        near |= {a + b[1::-1] + b[2:] for a, b in cuts}
        assert {x for x in words if is_slip(x, word)} == near.intersection(words) - {word}


def test_a_quoted_slip_gets_a_note():
    theory = nesy.parse_theory("y = a if job = 'self-employed'. y = b otherwise.")
    [found] = nesy.verify(theory, "property p: job = 'self employed' -> y = b.")
    assert "another category than 'self-employed'" in str(found)
