import json
from dataclasses import replace

import pytest
from hypothesis import given, settings

import nesy
from tests.corpus import WORLDS, rulebooks


@settings(max_examples=50)
@given(rulebooks())
def test_findings_agree_with_enumeration(book):
    theory, worlds = book.theory, [world for world in WORLDS if book.allows(world)]
    findings = nesy.check_rules(theory)
    if not worlds:
        assert [finding.kind for finding in findings] == ["contradiction"]
        return
    answers = [book.decide(world) for world in worlds]

    def without(number):
        rules = theory.rules[:number] + theory.rules[number + 1 :]
        return [replace(theory, rules=rules).decide(world)["y"] for world in worlds]

    idle = {x.rules[0] for x in findings if x.kind in ("never fires", "shadowed", "redundant")}
    assert idle == {n for n in range(len(theory.rules)) if without(n) == answers}
    kinds = {finding.kind for finding in findings}
    assert ("unreachable" in kinds) == bool(set(theory.outputs["y"].values) - set(answers))
    assert ("abstains" in kinds) == (None in answers or len(worlds) < len(WORLDS))


@pytest.mark.parametrize(
    ("rules", "kind", "places", "status"),
    [
        ("y = a if x > 2 and x < 1. y = a if z. y = b otherwise.", "never fires", [0], 1),
        ("y = a if x > 1. y = a if x > 2. y = b otherwise.", "shadowed", [1, 0], 1),
        ("y = a if x > 2. y = a if x > 1. y = b otherwise.", "redundant", [0], 1),
        ("y = a if x > 2. y = b if z. y = c otherwise.", "overlap", [0, 1], 0),
        ("y = a if x > 2. y = b if x <= 2.", "abstains", [], 0),
    ],
)
def test_each_kind_on_the_command_line(rules, kind, places, status, command, write):
    code, out, _ = command("verify", write("a.rules", rules), "--json")
    assert [(x["kind"], x["rules"]) for x in json.loads(out)["findings"]] == [(kind, places)]
    assert code == status
