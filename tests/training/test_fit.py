import signal
from functools import partial

import pandas as pd
import pytest
import torch

import nesy
from nesy.nn import CBM, CEM, CMR, DCR, SENN, ConceptModel, Linear, RuleLayer, SharedEncoder

AB = {"a": bool, "b": bool}
fit = partial(nesy.fit, progress=False, learning_rate=0.03)


def model(reasoner=CMR, encoder=CBM, inputs=2):
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Linear(inputs, 24), torch.nn.ReLU())
    return ConceptModel(encoder(AB, backbone, features=24), reasoner(AB, {"y": bool}))


def conjunction(rows=400):
    x = torch.randn(rows, 2, generator=torch.Generator().manual_seed(1))
    return x, {"y": (x > 0).all(dim=1)}, (x > 0).long()


def test_labels_alone_teach_the_concepts():
    theory = nesy.parse_theory("y = true if a and b. y = false otherwise.", AB)
    learner = ConceptModel(SharedEncoder(AB, torch.nn.Linear(1, 1)), RuleLayer(theory))
    x, labels, known = conjunction()
    fit(learner, x[..., None], labels, epochs=60, learning_rate=0.2)
    assert ((learner.concepts(x[..., None]).logits > 0) == known).float().mean() > 0.97


@pytest.mark.parametrize("scheme", ["joint", "independent", "sequential"])
def test_schemes_with_half_the_concept_labels(scheme):
    (x, labels, known), learner = conjunction(), model(Linear)
    known[torch.rand(known.shape) < 0.5] = -1
    found = fit(learner, x, labels, concepts=known, scheme=scheme, epochs=60)
    assert min(*found.accuracy.values(), *found.concept_accuracy.values()) > 0.93
    assert nesy.verify(learner, "property it: y <-> a and b.")[0].proved


def test_only_joint_training_lets_the_task_move_the_encoder():
    x, labels, known = conjunction()

    def encoder(scheme, y):
        learner = model(Linear)
        fit(learner, x, {"y": y}, concepts=known, scheme=scheme, epochs=2, validation=False)
        return learner.encoder.scorer.weight

    for scheme in ("joint", "independent", "sequential"):
        same = torch.equal(encoder(scheme, labels["y"]), encoder(scheme, x[:, 0] > 0))
        assert same == (scheme != "joint")


def test_it_stops_early_and_keeps_the_best_weights():
    (x, labels, known), learner = conjunction(), model(Linear)
    contrary = x, {"y": ~labels["y"]}, 1 - known
    found = fit(learner, x, labels, concepts=known, validation=contrary, patience=1)
    assert len(found.losses) == 4
    kept = learner.loss(*contrary[:2], concepts=contrary[2]).mean().item()
    assert kept == pytest.approx(min(found.losses), rel=1e-4)


def dot(rows):
    u, v = torch.randn(2, rows, 2, generator=torch.Generator().manual_seed(2))
    known = torch.stack([u.sum(dim=1) > 0, v.sum(dim=1) < 0], dim=1).long()
    return torch.cat([u + v, u - v], dim=1), {"y": (u * v).sum(dim=1) > 0}, known


@pytest.mark.parametrize(
    ("reasoner", "passes"),
    [(CMR, False), (partial(Linear, embedding=16), True), (partial(DCR, embedding=16), True)],
)
def test_concepts_that_cannot_determine_the_task(reasoner, passes):
    (x, labels, known), learner = dot(2000), model(reasoner, CEM, 4)
    with pytest.warns(nesy.InputWarning, match="cannot determine 'y'.* 7[3-6]"):
        found = fit(learner, x, labels, concepts=known, epochs=30, learning_rate=0.01)
    assert found.ceiling["y"] == pytest.approx(0.75, abs=0.03)
    assert (found.accuracy["y"] > 0.83) == passes
    assert learner.theory().reads_input == passes


@pytest.mark.parametrize(
    "reasoner", [CMR, partial(Linear, embedding=16), partial(DCR, embedding=16), SENN]
)
def test_interventions_mend_concepts_that_the_input_hides(reasoner):
    (x, labels, known), learner = conjunction(800), model(reasoner, CEM)
    x = x + torch.randn(x.shape)
    fit(learner, x, labels, concepts=known, epochs=30, learning_rate=0.01)
    for order in ("random", "uncertain", ["b", "a"]):
        curve = nesy.nn.intervention_curve(learner, x, labels, concepts=known, order=order)
        assert curve[0] < curve[1] < curve[2]
        assert curve[2] > 0.97
    assert learner.predict(x, intervene={"a": False})["y"].float().mean() < 0.05


def test_a_data_frame_and_a_lazy_module(tmp_path):
    x, labels, known = conjunction()
    learner = ConceptModel(torch.nn.LazyLinear(2), CMR(AB, {"y": bool}))
    options = {"concepts": known, "epochs": 40, "checkpoint": tmp_path / "run"}
    assert fit(learner, pd.DataFrame(x.numpy()), labels, **options).accuracy["y"] > 0.9


def test_discrete_search_finds_what_descent_misses():
    vocabulary = {f"c{i}": bool for i in range(20)}
    logits = torch.randn(1500, 20)
    learner = ConceptModel(torch.nn.Identity(), CMR(vocabulary, {"y": bool}))
    found = fit(learner, logits, {"y": (logits[:, :3] > 0).sum(dim=1) % 2}, epochs=1)
    assert found.accuracy == {"y": 1}


def run(checkpoint, augment):
    (x, labels, known), learner = conjunction(), model(partial(CMR, selector="concepts"), CEM)
    options = {"epochs": 8, "reset_every": 2, "checkpoint": checkpoint, "augment": augment}
    return fit(learner, x, labels, concepts=known, **options), learner


def stopping(after, stop):
    steps = iter(range(10**6))
    return lambda x: stop() if next(steps) == after else x + torch.randn_like(x) / 9


def test_a_run_goes_on_exactly_after_each_ctrl_c(tmp_path, monkeypatch):
    """test_scale.py kills one."""
    monkeypatch.setattr("nesy.training.loop._SHORTEST", 4)
    path, (whole, expected) = tmp_path / "run", run(None, stopping(-1, None))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(path, stopping(6, partial(signal.raise_signal, signal.SIGINT)))
    resumed, learner = run(path, stopping(17, None))
    assert resumed == whole
    torch.testing.assert_close(learner.state_dict(), expected.state_dict(), atol=0, rtol=0)
    with pytest.raises(nesy.InputError, match="other data, options or networks"):
        fit(model(), *conjunction()[:2], concepts=conjunction()[2], checkpoint=path)


def test_a_loss_that_is_not_finite_names_its_cause():
    x, labels, known = conjunction()
    never = RuleLayer(nesy.parse_theory("y = false otherwise.", AB))
    with pytest.raises(nesy.InputError, match="inf at step 0.*never give the label y = True"):
        fit(ConceptModel(torch.nn.Linear(2, 2), never), x, labels)
    with pytest.raises(nesy.InputError, match="loss is .*(finite|learning rate)"):
        fit(model(), x * 1e15, labels, concepts=known, learning_rate=1e20)
    with pytest.raises(nesy.InputError, match="nan at step 0.*augmented"):
        fit(model(), x, labels, concepts=known, augment=torch.log)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": torch.zeros(400, 2) / 0}, "Row 0 of the inputs holds NaN"),
        ({"inputs": "x.csv"}, "a tensor or an array"),
        ({"labels": {"y": [True]}}, r"shape \[400\], but got \[1\]"),
        ({"labels": {}}, "No training row has a label for 'y'"),
        ({"concepts": {"A": [True] * 400}}, "Did you mean 'a'"),
        ({"concepts": torch.zeros(400, 3).long()}, r"shape \[400, 2\]"),
        ({"concepts": torch.full((400, 2), 2)}, "'a' holds positions from 0 to 1"),
        ({"scheme": "jointly"}, "Did you mean 'joint'"),
        ({"reset_every": 3}, "has a selector"),
    ],
)
def test_bad_input(change, message):
    given = dict(zip(("inputs", "labels", "concepts"), conjunction(), strict=True))
    with pytest.raises(nesy.InputError, match=message):
        fit(model(), **given | change)
