"""Two-input properties, and verdicts beside a table."""

import json

import numpy as np
import pandas as pd
import pytest

import nesy


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], 600)
    frame = pd.DataFrame({"sex": sex, "age": rng.integers(18, 80, 600)})
    frame["title"] = np.where(sex == "m", "mr", "ms")
    frame["months"] = frame.age * 12
    frame["town"] = rng.choice(["north", "south"], 600)
    frame["hired"] = np.where((frame.title == "mr") & frame.age.between(30, 60), "yes", "no")
    return frame


BOOK = nesy.parse_theory(
    "hired = yes if title = mr and age >= 30 and age <= 55. hired = no otherwise."
)


def test_a_pair_differs_in_the_named_column_alone():
    [verdict] = nesy.verify(BOOK, "property it: monotone(hired = yes, age).")
    first, second = verdict.counterexample, verdict.other
    assert first["age"] < second["age"]
    assert first | {"age": 0} == second | {"age": 0}
    assert (BOOK.decide(first), BOOK.decide(second)) == ({"hired": "yes"}, {"hired": "no"})
    assert nesy.verify(BOOK, "assume age <= 55. property it: monotone(hired = yes, age).")[0].proved


def test_with_no_pair_the_verdict_is_vacuous():
    [verdict] = nesy.verify(BOOK, "assume age = 40. property it: independent(hired, age).")
    assert verdict.verdict == "vacuous"


def test_a_real_row_is_preferred_and_violations_are_counted(people):
    text = "property one: age > 50 -> hired = no. property two: monotone(hired = yes, age)."
    one, two = nesy.verify(BOOK, text, table=people)
    hired = (people.title == "mr") & people.age.between(30, 55)
    assert one.violations == (hired & (people.age > 50)).sum()
    assert one.row == (hired & (people.age > 50)).idxmax()
    assert one.counterexample == people.loc[one.row, ["title", "age"]].to_dict()
    assert (two.violations, two.row) == (hired.sum(), hired.idxmax())


def test_independence_comes_with_group_rates_and_proxies(people):
    [verdict] = nesy.verify(BOOK, "property blind: independent(hired, sex).", table=people)
    assert verdict.proved
    [found] = verdict.groups
    said = np.where((people.title == "mr") & people.age.between(30, 55), "yes", "no")
    for group in found.groups:
        own = people.sex == group.name
        assert group.rows == own.sum()
        assert group.decisions["yes"] == pytest.approx((said[own] == "yes").mean())
        assert group.error_rate == pytest.approx((said != people.hired)[own].mean())
    assert found.proxies == {"title": 1.0}
    assert "never read sex" in str(verdict)
    assert "nothing about proxies" in str(verdict)


def test_a_fitted_model_knows_its_ignored_columns_and_twins(people, tmp_path, command, write):
    people.to_csv(table := tmp_path / "people.csv", index=False)
    model = tmp_path / "m.nesy"
    assert command("fit", table, "--target", "hired", "--ignore", "sex", "-o", model)[0] == 0
    claims = write("a.props", "property blind: independent(hired, sex).")
    status, out, _ = command("verify", model, claims)
    assert status == 0
    assert "title duplicates sex" in out
    status, _, err = command(
        "verify", model, write("b.props", "property b: independent(hired, sx).")
    )
    assert status == 2
    assert "Did you mean 'sex'" in err


@pytest.mark.parametrize("code", ["0", "0.00"])
def test_counterexamples_replay_through_predict(people, tmp_path, command, write, code):
    people.to_csv(table := tmp_path / "people.csv", index=False)
    model = tmp_path / "m.nesy"
    arguments = "--target", "hired", "--ignore", "sex,months", "--missing", code, "-o", model
    assert command("fit", table, *arguments)[0] == 0
    claims = write(
        "a.props",
        "property young: age < 1 and age > -1 -> hired = yes. property old: hired = no. "
        "property rises: monotone(hired = yes, age). property blind: independent(hired, title).",
    )
    status, out, _ = command("verify", model, claims, "--json", "--smt2", tmp_path / "out")
    assert status == 1
    pairs = [
        (verdict[row], verdict[said]["hired"])
        for verdict in json.loads(out)
        for row, said in (("counterexample", "prediction"), ("other", "other_prediction"))
        if verdict[row]
    ]
    assert len(pairs) == 6
    assert all(row["age"] != 0 for row, _ in pairs)
    pd.DataFrame([row for row, _ in pairs]).to_csv(rows := tmp_path / "rows.csv", index=False)
    assert command("predict", model, rows)[1].split()[1:] == [said for _, said in pairs]
    assert len(list((tmp_path / "out").glob("*.smt2"))) == 4


LIGHTS = nesy.parse_theory("action = stop if light = red. action = go otherwise.")


@pytest.mark.parametrize(
    ("value", "meant"), [("Red", "'red'"), ("'red '", "'red'"), ("'NA'", r"missing\(light\)")]
)
def test_a_value_that_no_cell_is_read_as_is_an_error(value, meant):
    with pytest.raises(nesy.InputError, match=f"column 22: No cell .* Did you mean {meant}"):
        nesy.verify(LIGHTS, f"property it: light = {value} -> action = go.")


def test_the_other_value_is_none_that_a_table_would_be_read_as():
    theory = nesy.parse_theory("y = a if race = Other or missing(race). y = b otherwise.")
    assert nesy.verify(theory, "property it: y = a.")[0].counterexample == {"race": "other_"}


def test_rows_are_changed_to_values_that_the_rules_do_not_name():
    text = (
        "assume decided(light). property a: monotone(action = stop, light, [red, amber, green]). "
        "property b: independent(action, light)."
    )
    table = {"light": ["red", "red", "green", "amber"]}
    assert [verdict.violations for verdict in nesy.verify(LIGHTS, text, table=table)] == [2, 4]


@pytest.mark.parametrize("table", [None, {"x": ["red", None]}])
def test_a_column_that_is_only_asked_to_be_missing_may_hold_text(table):
    theory = nesy.parse_theory("y = a if missing(x). y = b otherwise.")
    text = "property a: x = red -> y = b. property b: independent(y, x)."
    assert [x.verdict for x in nesy.verify(theory, text, table=table)] == ["proved", "refuted"]


def test_a_threshold_past_the_whole_floats_is_crossed():
    theory = nesy.parse_theory("y = a if x > 1e17. y = b otherwise.")
    assert nesy.verify(theory, "property it: independent(y, x).")[0].verdict == "refuted"


def test_a_misspelt_input_of_a_program_is_an_error():
    program = nesy.Program("nn(net, [X]) :: person(X). stop(X) :- person(X). query(stop(camera)).")
    with pytest.raises(nesy.InputError, match="Did you mean 'camera'"):
        nesy.verify(program, "property it: independent(stop(camera), person(camrea)).")


@pytest.mark.parametrize(
    "first", ["", "property other: decided(y).", "property o: missing(n) or a."]
)
def test_an_earlier_property_does_not_change_the_rows_counted(first):
    rules = nesy.parse_theory("y = yes if a. y = no otherwise.")
    table = {"a": [True, True, False], "n": [1, 5, 7]}
    *_, verdict = nesy.verify(rules, f"{first} property p: n > 2 -> y = no.", table=table)
    assert (verdict.violations, verdict.row) == (1, 1)
