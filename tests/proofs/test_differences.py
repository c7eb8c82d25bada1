import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import nesy
from nesy.logic.formula import evaluate
from tests.corpus import DOMAINS, WORLDS, rulebooks


@given(rulebooks(), rulebooks())
def test_the_rules_describe_just_where_two_models_differ(first, second):
    found = nesy.diff(first.theory, second.theory)
    answers = [[x.decide(w) if x.allows(w) else None for x in (first, second)] for w in WORLDS]
    assert found.equivalent == all(old == new for old, new in answers)
    assert found.complete
    text = " ".join(f"assume {change.condition}." for change in found.rules)
    conditions = nesy.parse_theory(text, DOMAINS).assumptions
    for world, (old, new) in zip(WORLDS, answers, strict=True):
        holding = zip(found.rules, evaluate(conditions, world), strict=True)
        said = {(change.first, change.second) for change, holds in holding if holds}
        assert said == ({(old, new)} if old != new else set())


def test_the_command_counts_affected_rows(command, write):
    old = write("old.rules", "y = a if x > 2. y = b otherwise.")
    same = write("same.rules", "y = b if not x > 2. y = a otherwise.")
    new = write("new.rules", "y = b if x <= 2. y = a otherwise.")
    table = write("t.csv", "x,id\n1,a\n,b\n3,c\n,d\n")
    assert command("diff", old, same, table)[0] == 0
    status, out, _ = command("diff", old, new, table, "--json")
    assert status == 1
    assert json.loads(out).items() >= {"equivalent": False, "affected": 2, "rows": 4}.items()
    assert json.loads(out)["example"] == {"x": None}


def test_a_code_that_only_one_model_reads_as_missing_is_a_difference(command, write, tmp_path):
    rules = write("a.rules", "y = a if x < 5. y = b otherwise.")
    x = np.arange(10)
    frame = pd.DataFrame({"x": x, "y": np.where(x < 5, "a", "b")})
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    for name, more in {"plain": (), "coded": ("--missing", "-999")}.items():
        options = "--target", "y", "--rules", rules, "--no-learn", "-o", tmp_path / f"{name}.nesy"
        assert command("fit", table, *options, *more)[0] == 0
    found = nesy.diff(*(nesy.load(tmp_path / f"{name}.nesy") for name in ("plain", "coded")))
    assert (found.equivalent, found.example) == (False, {"x": -999})


def test_rules_that_only_summarise_are_equivalent_only_to_themselves():
    heads = [nesy.nn.LEN(nesy.Vocabulary({"a": bool}), {"y": [0, 1]}) for _ in range(2)]
    heads[1].load_state_dict(heads[0].state_dict())
    assert nesy.diff(*heads).equivalent is None
    assert nesy.diff(heads[0], heads[0]).equivalent


def test_models_of_different_things_are_refused():
    with pytest.raises(nesy.InputError, match="'x' holds .* in one model"):
        nesy.diff(
            nesy.parse_theory("y = a if x > 1.", {"x": [1, 2]}), nesy.parse_theory("y = a if x.")
        )


def test_spellings_that_a_table_reads_alike_are_no_difference():
    texts = (f"y = a if light = {red}. y = b otherwise." for red in ("red", "Red"))
    assert nesy.diff(*map(nesy.parse_theory, texts)).equivalent


def test_scores_are_described_by_rules():
    texts = "y = a scores 1 * p. y = b scores 0.5.", "y = a if p and q. y = b otherwise."
    found = nesy.diff(*(nesy.parse_theory(text, {"p": bool, "q": bool}) for text in texts))
    assert list(map(str, found.rules)) == ["y changes from a to b if p and not q."]


def test_programs_are_compared_whatever_lines_their_clauses_stand_on():
    text = "0.5::a.\n0.1::q :- a.\nquery(q)."
    found = nesy.diff(nesy.Program(text), nesy.Program(f"% A note.\n{text}"))
    assert found.equivalent
    assert "not their probabilities" in str(found)


def test_equal_weights_do_not_make_networks_of_ones_own_equal(tmp_path):
    """A threshold of 0.5 makes it OR, and one of 1.5 AND. Neither is in the file."""
    import torch

    for cut in (0.5, 1.5):
        total = torch.nn.Linear(2, 1, bias=False).requires_grad_(False)
        total.weight.fill_(1)
        network = torch.nn.Sequential(total, torch.nn.Threshold(cut, -1))
        head = nesy.nn.CustomReasoner({"a": bool, "b": bool}, {"y": bool}, network)
        assert head.decide({"a": True, "b": False}) == {"y": cut < 1}
        nesy.save(head, tmp_path / f"{cut}.nesy")
    assert nesy.diff(*map(nesy.load, sorted(tmp_path.glob("*.nesy")))).equivalent is None
