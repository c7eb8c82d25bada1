import math

import pytest
import torch
from hypothesis import given, settings

import nesy
from nesy.logic.formula import evaluate
from tests.corpus import DOMAINS, OUTPUTS, VOCABULARY, WORLDS, chance, rulebooks


def logits_and_probs():
    logits = torch.randn(VOCABULARY.width, dtype=torch.float64)
    parts = [logits[VOCABULARY.span(name)] for name in DOMAINS]
    return logits, torch.cat([p.sigmoid() if len(p) == 1 else p.softmax(0) for p in parts]).tolist()


def sure_of(world):
    return [
        9.0 if world[name] == value else -9.0
        for name, values in DOMAINS.items()
        for value in values[values[0] is False :]
    ]


@settings(max_examples=30)
@given(rulebooks())
def test_a_rule_layer_agrees_with_enumeration(book):
    layer, (logits, row) = nesy.nn.RuleLayer(book.theory), logits_and_probs()
    expected = [sum(chance(w, row) for w in WORLDS if book.decide(w) == y) for y in (0, 1, 2, None)]
    assert layer(logits)["y"].exp().tolist() == pytest.approx(expected, abs=1e-12)
    decided = layer.predict(torch.tensor([sure_of(world) for world in WORLDS]))["y"].tolist()
    assert [None if y < 0 else y for y in decided] == [book.decide(world) for world in WORLDS]


def test_crisp_and_soft_can_differ_and_a_tie_goes_to_the_first_value():
    layer = nesy.nn.RuleLayer(
        nesy.parse_theory("y = 0 if a or b. y = 1 otherwise.", {"a": bool, "b": bool})
    )
    assert layer.predict(torch.zeros(2))["y"] == 1
    assert layer(torch.zeros(2))["y"].exp().tolist() == pytest.approx([0.75, 0.25, 0])


def test_the_loss_skips_unknown_labels():
    layer = nesy.nn.RuleLayer(nesy.parse_theory("y = on if a. y = off otherwise.", {"a": bool}))
    loss = layer.loss(
        torch.zeros(3, 1), {"y": ["on", None, None]}, concepts={"a": torch.tensor([1, 0, -1])}
    )
    assert loss.tolist() == pytest.approx([2 * math.log(2), math.log(2), 0])


@pytest.mark.parametrize("seed", range(4))
def test_a_cmr_computes_what_its_theory_says(seed):
    torch.manual_seed(seed)
    head = nesy.nn.CMR(VOCABULARY, OUTPUTS, selector="concepts", rules=4).double()
    with torch.no_grad():  # Mostly irrelevant roles make rules that sometimes hold.
        head.decoder[-1].bias.view(-1, 3)[:, 2] += 0.4
    theory, (logits, row) = head.theory(), logits_and_probs()

    def selection(logits):
        parts = [logits[VOCABULARY.span(name)] for name in DOMAINS]
        return head.selector(
            torch.cat([p > 0 if len(p) == 1 else p == p.max() for p in parts]).double()
        )

    expected = [0.0] * 3
    for rule, share in zip(theory.rules, selection(logits).softmax(0).tolist(), strict=True):
        expected[rule.value] += share * sum(
            chance(w, row) for w in WORLDS if evaluate([rule.body], w)[0]
        )
    assert 0 < sum(expected) < 1
    assert head(logits)["y"].exp().tolist() == pytest.approx([*expected, 1 - sum(expected)])
    for world in WORLDS[::9]:
        rule = theory.rules[selection(torch.tensor(sure_of(world))).argmax()]
        assert head.decide(world) == {"y": rule.value if evaluate([rule.body], world)[0] else None}


def trained(vocabulary, outputs, logits, labels):
    head = nesy.nn.CMR(vocabulary, outputs, selector="concepts", rules=8)
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        head.loss(logits, labels).mean().backward()
        optimizer.step()
    return head


def test_a_cmr_learns_two_tasks_and_ignores_a_distractor():
    logits = torch.randn(200, 3)
    a, b, _ = (logits > 0).T
    labels = {"odd": a ^ b, "both": a & b}
    head = trained(dict.fromkeys("abc", bool), dict.fromkeys(labels, bool), logits, labels)
    assert all((head.predict(logits)[name] == labels[name]).all() for name in labels)
    assert nesy.nn.RuleLayer(head.without_selector(logits, labels)).rules.splitlines() == [
        "odd = false if not a and not b.",
        "odd = false if a and b.",
        "odd = true if not a and b.",
        "odd = true if a and not b.",
        "both = false if not a.",
        "both = false if not b.",
        "both = true if a and b.",
    ]
    verdicts = nesy.verify(head, "property wrong: not both. property picked: decided(both).")
    assert [verdict.verdict for verdict in verdicts] == ["refuted", "unknown"]


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (torch.zeros(2, 3), {"y": [0, 1]}, r"shape \[..., 2\], but got \[2, 3\]"),
        (torch.full((2, 2), math.nan), {"y": [0, 1]}, "NaN in row 0, for 'a'"),
        (torch.zeros(2, 2), {"z": [0, 1]}, "no 'z'"),
        (torch.zeros(2, 2), {"y": torch.zeros(2, 1).long()}, r"shape \[2\], but got \[2, 1\]"),
        (torch.zeros(2, 2), {"y": torch.tensor([0, 2])}, "from 0 to 1.*not 2"),
        (torch.zeros(2, 2), {"y": torch.zeros(2)}, "integers"),
        (torch.zeros(2, 2), torch.zeros(2), "by name"),
    ],
)
def test_bad_input(logits, labels, message):
    head = nesy.nn.CMR({"a": bool, "b": bool}, {"y": [0, 1]}, selector="concepts")
    with pytest.raises(nesy.InputError, match=message):
        head.loss(logits, labels)
