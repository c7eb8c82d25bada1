"""`nesy.fit` on programs, through rock-paper-scissors."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

import nesy
from nesy.nn import Ensemble, ProgramModel

GAME = nesy.Program("""
    nn(hand, [I], S, [rock, paper, scissors])::shows(I, S).
    beats(rock, scissors). beats(scissors, paper). beats(paper, rock).
    result(A, B, left) :- shows(A, X), shows(B, Y), beats(X, Y).
    result(A, B, right) :- shows(A, X), shows(B, Y), beats(Y, X).
    result(A, B, draw) :- shows(A, X), shows(B, X).
""")
SIGNS, RESULTS = ["rock", "paper", "scissors"], ["draw", "left", "right"]
QUICK = {"epochs": 12, "batch_size": 32, "learning_rate": 0.1, "progress": False}


def game(network=None):
    return ProgramModel(GAME, "result(a, b, R)", networks={"hand": network or nn.Linear(3, 3)})


def rounds(rows=150):
    a, b = torch.randint(3, (2, rows))
    inputs = {
        name: torch.eye(3)[x] + 0.05 * torch.randn(rows, 3) for name, x in [("a", a), ("b", b)]
    }
    truth = {"shows(a)": [SIGNS[x] for x in a], "shows(b)": [SIGNS[x] for x in b]}
    return inputs, {"R": [RESULTS[x] for x in (a - b) % 3]}, truth


def reading(model):
    return model.networks.each[0](torch.eye(3)).argmax(-1).tolist()


def test_labels_alone_leave_a_rotation_and_the_planned_annotation_removes_it():
    inputs, labels, truth = rounds()
    prior, model = nesy.AlignmentPrior(family="shared"), game()
    assert nesy.fit(model, inputs, labels, **QUICK).accuracy == {"R": 1.0}
    assert reading(model) in ([0, 1, 2], [1, 2, 0], [2, 0, 1])
    found = nesy.find_shortcuts(model, support=truth, prior=prior)
    assert (found.maps, model.supervision.values) == (3, {})
    known = found.labels(truth, each=5)
    for _ in range(3):
        model = game()
        nesy.fit(model, inputs, labels, concepts=known, concept_weight=3, temperature=1, **QUICK)
        assert reading(model) == [0, 1, 2]
    assert nesy.find_shortcuts(model, support=truth, prior=prior).identified


def test_the_loss_is_that_of_enumeration_with_missing_labels_and_weights():
    inputs, labels, truth = rounds(40)
    results = [x if row % 3 else None for row, x in enumerate(labels["R"])]
    known = {"shows(a)": [x if row % 2 else None for row, x in enumerate(truth["shows(a)"])]}
    model, weights = game(), torch.rand(40)
    held = inputs, {"R": results}, known, weights
    training = nesy.fit(model, inputs, labels, validation=held, **QUICK | {"epochs": 1})
    a, b = (model.networks.each[0](inputs[name]).softmax(-1).tolist() for name in "ab")
    losses = [
        -math.log(
            sum(
                a[row][x] * b[row][y]
                for x, y in itertools.product(range(3), repeat=2)
                if results[row] in (None, RESULTS[(x - y) % 3])
                and known["shows(a)"][row] in (None, SIGNS[x])
            )
        )
        for row in range(40)
    ]
    assert training.losses == pytest.approx([np.average(losses, weights=weights)], 1e-4)
    right = [
        SIGNS[torch.tensor(a[row]).argmax()] == known["shows(a)"][row] for row in range(1, 40, 2)
    ]
    assert training.concept_accuracy == {"shows(a)": sum(right) / 20}


def test_probabilities_are_learnt_with_no_network():
    coin = ProgramModel(nesy.Program("t(_)::heads."), "heads")
    tosses = {"heads": [True] * 30 + [False] * 10}
    nesy.fit(coin, {}, tosses, validation=False, progress=False)
    assert coin.learnt()["heads"] == pytest.approx(0.75, abs=0.01)
    assert coin.supervision is None


def test_labels_of_a_frozen_network_pin_nothing():
    program = nesy.Program("nn(f, [X])::p(X). nn(g, [X])::q(X). y :- p(a), q(a).")
    networks = {"f": nn.Linear(1, 1).requires_grad_(False), "g": nn.Linear(1, 1)}
    model, known = ProgramModel(program, "y", networks=networks), {"p(a)": True, "q(a)": True}
    nesy.fit(model, {"a": torch.ones(4, 1)}, {"y": True}, concepts=known, **QUICK)
    assert model.supervision.values == {"q(a)": (True,)}


def test_a_list_is_labelled_whole():
    addition = nesy.Program.from_file("rules/addition.pl")
    digits = torch.randint(10, (2, 300, 2))
    totals = (digits * torch.tensor([1, 10])).sum((0, 2))
    sums = totals[:, None] // torch.tensor([1, 10, 100]) % 10
    network = nn.Linear(10, 10)
    model = ProgramModel(addition, "add_numbers(2, Sum)", networks={"reader": network})
    inputs = dict(zip("ab", torch.eye(10)[digits], strict=True))
    known = {"digit(a(0))": digits[0, :, 0]}
    training = nesy.fit(model, inputs, {"Sum": sums}, concepts=known, reconstruction=1, **QUICK)
    assert training.accuracy == {"Sum[0]": 1.0, "Sum[1]": 1.0, "Sum[2]": 1.0}
    assert model(inputs).predict()["Sum"].equal(sums)


def test_a_stopped_run_ends_with_the_same_weights(tmp_path):
    inputs, labels, _ = rounds()
    model, steps = game(), itertools.count()
    whole, options = copy.deepcopy(model), QUICK | {"epochs": 20, "entropy": 1, "reconstruction": 1}

    def shaken(batch):
        return {name: x + 0.01 * torch.randn_like(x) for name, x in batch.items()}

    def stopping(batch):
        if next(steps) == 60:
            raise KeyboardInterrupt
        return shaken(batch)

    nesy.fit(whole, inputs, labels, augment=shaken, **options)
    options["checkpoint"] = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        nesy.fit(model, inputs, labels, augment=stopping, **options)
    with pytest.raises(nesy.InputError, match="other data"):
        nesy.fit(game(), {"b": inputs["a"], "a": inputs["b"]}, labels, **options)
    nesy.fit(resumed := game(), inputs, labels, augment=shaken, **options)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_an_ensemble_finds_every_rotation():
    inputs, labels, _ = rounds()
    ensemble = Ensemble([game() for _ in range(3)])
    assert nesy.fit(ensemble, inputs, labels, **QUICK).accuracy == {"R": 1.0}
    assert sorted(map(reading, ensemble.members)) == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]


def test_refusals():
    inputs, labels, truth = rounds(30)
    gap = inputs | {"b": inputs["b"].index_fill(0, torch.tensor(7), math.nan)}
    clash = {"shows(a)": "rock", "shows(b)": "rock"}
    for given, results, options, message in [
        (inputs["a"], labels, {}, "inputs by name, as in {'a': tensor, 'b': tensor}"),
        ({"a": inputs["a"]}, labels, {}, "also read b"),
        (gap, labels, {}, "Row 7 of the input 'b' holds NaN"),
        ({name: x[:0] for name, x in inputs.items()}, {"R": []}, {}, "no rows"),
        (inputs, {"R": labels["R"][1:]}, {}, "Expected 30 labels for R"),
        (inputs, {"R": None}, {}, "No training row has a label for R"),
        (inputs, labels | truth, {"concepts": truth}, "two labels"),
        (inputs, {"R": "left"}, {"concepts": clash}, "never give .* = rock, R = left"),
        (inputs, labels, {"scheme": "sequential"}, "takes no scheme='sequential'"),
        (inputs, labels, {"reset_every": 1}, "CMR"),
        (inputs, labels, {"concept_weight": 1}, "no training row has one"),
        (inputs, labels, {"augment": lambda batch: batch["a"]}, "gives them by name"),
    ]:
        with pytest.raises(nesy.InputError, match=message):
            nesy.fit(game(), given, results, **options, **QUICK)
    with pytest.raises(nesy.InputError, match="not ProgramModel"):
        nesy.nn.intervention_curve(game(), inputs, labels, concepts=truth)
