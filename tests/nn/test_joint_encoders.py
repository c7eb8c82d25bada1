import csv
import io
import math
import warnings
from functools import cache
from itertools import product

import pytest
import torch
from torch import nn

import nesy
from benchmarks.joint_encoders import (
    KINDS,
    TWINS,
    hidden,
    others_right,
    trained,
    twins,
    xor_layer,
)
from nesy.errors import InputError, InputWarning
from nesy.nn import (
    CBM,
    CMR,
    ECBM,
    LEN,
    SENN,
    Autoregressive,
    ConceptModel,
    Concepts,
    Ensemble,
    Linear,
    Stochastic,
)

pytestmark = pytest.mark.filterwarnings("ignore:The concepts are dependent")
each_kind = pytest.mark.parametrize("kind", [ECBM, Autoregressive, Stochastic])
MIXED = nesy.Vocabulary(
    {
        "a": bool,
        "shade": ["dark", "mid", "light"],
        "c": bool,
        "d": bool,
        "size": [1, 2, 3],
        "b": bool,
    }
)
OUTPUTS = {"differ": ["no", "yes"]}


def untrained(kind, vocabulary=MIXED, reasoner=None, **options):
    """With weights that make the concepts depend strongly on each other."""
    encoder = kind(vocabulary, nn.Identity(), features=2, **options)
    for name, weight in encoder.named_parameters():
        if name in ("prototypes", "loadings", "links", "heads"):
            nn.init.normal_(weight, std=0.25 if kind is Autoregressive else 0.12)
    return ConceptModel(encoder, reasoner or xor_layer(vocabulary)).eval()


def worlds_of(vocabulary):
    return torch.tensor(list(product(*(range(len(c.values)) for c in vocabulary))))


def columns_of(vocabulary, worlds):
    hot = [
        nn.functional.one_hot(x, len(c.values)) for c, x in zip(vocabulary, worlds.T, strict=True)
    ]
    return torch.cat([x[:, -c.width :] for c, x in zip(vocabulary, hot, strict=True)], 1).double()


@torch.no_grad()
def joint(encoder, x):
    """One row's probability of each world, from the model's definition."""
    vocabulary, x = encoder.vocabulary, x.double()
    w = {name: weight.double() for name, weight in encoder.named_parameters()}
    worlds = worlds_of(vocabulary)
    bits, base = columns_of(vocabulary, worlds), w["scorer.weight"] @ x + w["scorer.bias"]
    if isinstance(encoder, ECBM):
        by_prototype = (bits @ (10 * w["prototypes"]).T).softmax(0) * (10 * w["shares"]).exp()
        of_class = by_prototype.unflatten(1, (encoder.options["classes"], -1)).sum(-1)
        odds = (bits @ base).exp() * (
            of_class @ (w["classifier.weight"] @ x + w["classifier.bias"]).exp()
        )
        return odds / odds.sum()
    if isinstance(encoder, Stochastic):
        loadings = 10 * w["loadings"]
        if encoder.changes is not None:
            loadings = loadings + (w["changes.weight"] @ x).view_as(loadings)
        mean = base * (1 + math.pi / 8 * loadings.square().sum(-1)).sqrt()
        noise = torch.randn(10_000, loadings.shape[1], generator=torch.Generator().manual_seed(1))
        logits = mean + torch.cat([noise, -noise]).double() @ loadings.T
        return (logits.float() @ bits.T.float()).softmax(1).mean(0).double()
    context = (w["context.weight"] @ x + w["context.bias"]).view(len(vocabulary), -1)
    probs = torch.ones(len(worlds)).double()
    for k, concept in enumerate(vocabulary):
        span = vocabulary.span(concept.name)
        units = context[k] + (bits[:, : span.start] - 0.5) @ (3 * w["links"][k, :, : span.start]).T
        scores = base[span] + units.relu() @ (3 * w["heads"][span]).T
        each = torch.cat([0 * scores, scores], 1) if concept.is_boolean else scores
        probs *= each.softmax(1).gather(1, worlds[:, k, None])[:, 0]
    return probs


def largest_error(model, x, told):
    """Of the marginals and of the probability of a xor b, against enumeration."""
    vocabulary = model.encoder.vocabulary
    worlds = worlds_of(vocabulary)
    probs = torch.stack([joint(model.encoder, row) for row in x])
    for name, value in told.items():
        probs *= worlds[:, vocabulary.index(name)] == vocabulary[name].position(value)
    probs /= probs.sum(1, keepdim=True)
    logits = model.concepts(x, intervene=told).logits
    parts = ((c, logits[:, vocabulary.span(c.name)]) for c in vocabulary)
    marginals = torch.cat([x.sigmoid() if c.is_boolean else x.softmax(1) for c, x in parts], 1)
    differ = worlds[:, vocabulary.index("a")] != worlds[:, vocabulary.index("b")]
    found = torch.cat([marginals, model.predict_proba(x, intervene=told)["differ"][:, 1:2]], 1)
    truth = probs @ torch.cat([columns_of(vocabulary, worlds), differ[:, None]], 1)
    return float((found - truth).abs().max())


@cache
def taught_twins(kind):
    inputs, labels, known = twins(640, 0)
    data, quick = (inputs, labels, hidden(known, 0.3, 0)), {"learning_rate": 0.03, "batch_size": 64}
    return trained(
        kind, xor_layer(), data, 0, epochs=6, scheme="independent", validation=False, **quick
    )


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_correction_improves_the_others_in_both_directions_but_not_in_a_cbm(kind):
    model, (inputs, _, known) = taught_twins(kind), twins(150, 1)
    for told in (0, 2):
        before, after = others_right(model, inputs, known, [told])
        assert before < 0.75
        assert after == before if kind is CBM else after > 0.9


@each_kind
def test_twins_rarely_differ_though_their_marginals_say_that_they_often_do(kind):
    model, inputs = taught_twins(kind), twins(100, 1)[0]
    apart = model.reasoner.predict_proba(model.concepts(inputs).logits)["differ"][:, 1].mean()
    assert model.predict_proba(inputs)["differ"][:, 1].mean() < 0.15 < 0.3 < apart


@pytest.mark.parametrize(
    ("kind", "options", "tolerance"),
    [
        (ECBM, {"classes": 2}, 1e-5),
        (Autoregressive, {}, 1e-5),
        (Stochastic, {}, 0.04),
        (Stochastic, {"vocabulary": TWINS, "rank": 2, "amortised": True}, 0.015),
    ],
)
def test_probabilities_agree_with_enumeration(kind, options, tolerance):
    model, x = untrained(kind, **options), torch.randn(1, 2)
    if options.get("amortised"):
        nn.init.normal_(model.encoder.changes.weight)
    assert (model.encoder.caveat() is None) == (kind is not Stochastic)
    for told in ({}, {"a": True}, {"b": False, "shade": "mid"}):
        assert largest_error(model, x, told) < tolerance


@pytest.mark.parametrize("kind", [ECBM, Autoregressive])
def test_with_many_worlds_they_are_estimates_within_the_stated_error(kind):
    model = untrained(kind, MIXED + nesy.Vocabulary(dict.fromkeys("efg", bool)))
    for told in ({}, {"a": True}, {"g": False, "size": 2, "b": True}):
        with pytest.warns(InputWarning, match="1,024 fixed draws.*0.016"):
            assert largest_error(model, torch.randn(3, 2), told) < 3 * 0.016


def chain(count):
    """The first concept is almost never true. The middle copies it, and the last that."""
    names = ["a", *(f"c{place}" for place in range(count - 2)), "b"]
    model = untrained(Autoregressive, nesy.Vocabulary(dict.fromkeys(names, bool)))
    with torch.no_grad():
        encoder = model.encoder.requires_grad_(False)
        for weight in encoder.parameters():
            weight.zero_()
        encoder.scorer.bias[0] = -12
        for cause, effect in ((0, count // 2), (count // 2, count - 1)):
            encoder.links[effect, 0, cause], encoder.heads[effect, 0] = 2, 40 / 9
            encoder.scorer.bias[effect] = -20
    return model


@pytest.mark.parametrize("count", [4, 120])
def test_a_nearly_impossible_correction_finds_its_rare_cause(count):
    logits = chain(count).concepts(torch.zeros(1, 2), intervene={"b": True}).logits[0]
    assert logits[[0, count // 2]].sigmoid().min() > 0.99
    assert (logits[1].sigmoid() - 0.5).abs() < 0.05


@torch.no_grad()
def test_a_nearly_impossible_correction_is_followed_into_the_gaussians_tail():
    model = untrained(Stochastic, nesy.Vocabulary({"a": bool, "b": bool}), rank=1)
    model.encoder.loadings.fill_(0.5)
    model.encoder.scorer.bias.copy_(torch.tensor([-8, -8]))
    z = torch.linspace(-12, 12, 10_001).double()
    p = (5 * z - 8 * math.sqrt(1 + 25 * math.pi / 8)).sigmoid()
    weights = (-z * z / 2).softmax(0) * p
    found = model.concepts(torch.zeros(1, 2), intervene={"b": True}).logits[0, 0].sigmoid()
    assert weights.sum() < 1e-5
    assert found == pytest.approx(float(weights @ p / weights.sum()), abs=0.005)


def test_a_correction_that_leaves_few_effective_draws_says_so():
    model = untrained(
        Autoregressive, nesy.Vocabulary(dict.fromkeys("abcdefghijklmnopqrstuvwxyz", bool)), draws=64
    )
    nn.init.normal_(model.encoder.heads, std=2)
    with pytest.warns(InputWarning, match="effective draws"):
        model.concepts(torch.randn(64, 2), intervene=dict.fromkeys("opqrstuvwxyz", True))


@each_kind
def test_corrections_add_up_and_do_moves_nothing_else(kind):
    model, x = untrained(kind, draws=64), torch.randn(3, 2)
    plain, first = model.concepts(x), model.concepts(x, intervene={"a": True, "b": True})
    both = model.concepts(x, intervene={"a": True, "b": False, "size": 2})
    second = model.condition(first, {"b": False, "size": 2})
    torch.testing.assert_close(second.logits, both.logits)
    forced = model.concepts(x, do={"a": True})
    assert torch.equal(forced.logits[:, 1:], plain.logits[:, 1:])
    later = model.condition(forced, {"b": False}).logits
    torch.testing.assert_close(
        later, model.concepts(x, intervene={"b": False}, do={"a": True}).logits
    )
    found = model.predict_proba(x, do={"a": False})["differ"][:, 1]
    torch.testing.assert_close(found, plain.logits[:, -1].sigmoid(), atol=0.15, rtol=0)
    with pytest.raises(InputError, match="not from this"):
        model.condition(Concepts(plain.logits), {"a": True})


@pytest.mark.parametrize(
    ("kind", "draws"), [(ECBM, 256), (Autoregressive, 256), (Autoregressive, 64), (Stochastic, 64)]
)
def test_the_loss_and_its_gradient_are_those_of_the_joint_likelihood(kind, draws):
    model, x = untrained(kind, draws=draws), torch.randn(1, 2)
    probs, worlds = joint(model.encoder, x[0]), worlds_of(MIXED)
    fits = (worlds[:, 1] == 2) & (worlds[:, 5] == 1)
    truth = -probs[fits].sum().log() - probs[worlds[:, 0] != worlds[:, 5]].sum().log()
    rows = 1 if draws == 256 else 200
    loss = model.train().loss(
        x.expand(rows, 2), {"differ": "yes"}, concepts={"shade": "light", "b": True}
    )
    assert loss.mean().item() == pytest.approx(float(truth), abs=1e-4 if rows == 1 else 0.25)
    # The slope along the first concept's bias, which only summing it out can reach.
    loss.mean().backward()
    model.encoder.scorer.bias.data[0] += 0.01
    probs = joint(model.encoder, x[0])
    moved = -probs[fits].sum().log() - probs[worlds[:, 0] != worlds[:, 5]].sum().log()
    slope = pytest.approx(float(moved - truth) / 0.01, abs=0.005 if rows == 1 else 0.08)
    assert model.encoder.scorer.bias.grad[0].item() == slope


@pytest.mark.parametrize("draws", [256, 32])
def test_a_row_with_every_label_has_its_exact_likelihood(draws):
    encoder, x = untrained(Autoregressive, draws=draws).encoder, torch.randn(1, 2)
    found = encoder._log_likelihood(x.expand(144, 2), worlds_of(MIXED), None)
    torch.testing.assert_close(found, joint(encoder, x[0]).log().float())


@pytest.mark.filterwarnings("ignore:After these corrections")
@each_kind
def test_many_concepts_one_row_no_rows_and_float64(kind):
    names = {f"c{place}": bool for place in range(110)} | {"many": list(range(130))}
    vocabulary = TWINS + nesy.Vocabulary(names)
    model = untrained(kind, vocabulary, Linear(vocabulary, OUTPUTS), draws=32).double()
    x, told = torch.randn(3, 2), {"many": [None, 129, None], "c9": [None, None, True]}
    stream = torch.get_rng_state()
    with warnings.catch_warnings(action="ignore"):
        together = model.predict_proba(x, intervene=told)["differ"]
    assert torch.equal(stream, torch.get_rng_state())
    torch.testing.assert_close(together[:1], model.predict_proba(x[:1])["differ"])
    torch.testing.assert_close(together.sum(1), torch.ones(3).double())
    assert model.predict_proba(x[:0], intervene={"a": True})["differ"].shape == (0, 3)
    found = model.encoder(x.double().requires_grad_())
    assert found.samples.dtype == torch.int16
    assert found.logits.requires_grad
    assert model.concepts(x).samples.shape == (3, 0, len(vocabulary))


@pytest.mark.filterwarnings("ignore:These probabilities are the head's own")
@pytest.mark.parametrize("head", [CMR, LEN, Linear, SENN])
def test_a_reasoner_averages_its_answers_over_the_samples(head, monkeypatch):
    monkeypatch.setattr("nesy.nn.concept_model._BATCH", 5)
    monkeypatch.setattr("nesy.nn.reasoners.expectations._MOST_DRAWS", 24)
    options = {CMR: {"selector": "input", "features": 2}, SENN: {"features": 2}}.get(head, {})
    model, x = untrained(ECBM, TWINS, head(TWINS, OUTPUTS, **options)), torch.randn(7, 2)
    for weight in model.reasoner.parameters():
        nn.init.normal_(weight)
    told, worlds, expected = torch.tensor([0, 1, -1, 1, -1, 0, 1]), worlds_of(TWINS), []
    for row, b in zip(x, told, strict=True):
        probs = joint(model.encoder, row) * ((worlds[:, 2] == b) | (b < 0))
        blank = Concepts(torch.zeros(12, 5), features=row.expand(12, 2))
        answers = model.reasoner.predict_proba(model.reasoner.intervene(blank, worlds))["differ"]
        expected.append((probs / probs.sum()).float() @ answers)
    found = model.predict_proba(x, intervene={"b": told})["differ"]
    torch.testing.assert_close(found, torch.stack(expected))


@each_kind
def test_it_is_saved_with_its_noise(kind, tmp_path):
    model, x = untrained(kind, draws=32), torch.randn(3, 2)
    nesy.save(model, tmp_path / "m.nesy")
    loaded = nesy.load(tmp_path / "m.nesy")
    assert (loaded.predict_proba(x)["differ"] == model.predict_proba(x)["differ"].numpy()).all()
    for subject in (model, loaded):
        with pytest.raises(InputError, match="concepts are dependent"):
            nesy.probability_bounds(subject, "differ = yes")


def test_whatever_takes_them_as_independent_says_so():
    model, other, x = untrained(ECBM), untrained(Autoregressive), torch.randn(2, 2)
    with pytest.warns(InputWarning, match="as if they were not"):
        model(x)
    with pytest.warns(InputWarning, match="as if they were independent"):
        nesy.explain(model, x)
    each = [member.predict_proba(x)["differ"] for member in (model, other)]
    torch.testing.assert_close(Ensemble([model, other]).predict_proba(x)["differ"], sum(each) / 2)
    with pytest.warns(InputWarning, match="only marginals"):
        model.train().encoder(x)


def test_the_class_energy_learns_from_labels_only_with_the_task():
    model, x = untrained(ECBM, classes=2), torch.randn(4, 2)
    one, other = (model._batch(x, {"differ": y}, {"a": True}) for y in ("no", "yes"))
    assert torch.equal(*(model.encoder.training_step(y, None)[1] for y in (one, other)))
    each = [model.encoder._log_likelihood(x, y.concepts, y.labels).exp() for y in (one, other)]
    summed = model.encoder._log_likelihood(x, one.concepts, torch.full((4, 1), -1)).exp()
    torch.testing.assert_close(sum(each), summed)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (ECBM, {"classes": 3}, "Pass classes=2"),
        (ECBM, {"prototypes": 0}, "prototypes must"),
        (Autoregressive, {"draws": 5}, "draws must"),
        (Stochastic, {"amortised": "yes"}, "True or False"),
    ],
)
def test_bad_options(kind, options, message):
    with pytest.raises(InputError, match=message):
        untrained(kind, **options)


@pytest.mark.parametrize(
    ("name", "said"), [("ecbm", "exact"), ("autoregressive", "exact"), ("stochastic", "estimates")]
)
def test_the_command_line(name, said, command, write, tmp_path):
    inputs, _, known = twins(400, 0)
    lines = [
        f"{x:.3f},{a},{a},{a}" for x, a in zip(inputs[:, 0], known[:, 0].tolist(), strict=True)
    ]
    table, model = write("t.csv", "\n".join(["x,a,b,y", *lines])), tmp_path / "m.nesy"
    rules = write("r.rules", "y = 1 if b.\ny = 0 otherwise.")
    options = ["--concepts", "a,b", "--encoder", name, "--rules", rules, "--no-learn"]
    status, out, err = command("fit", table, "--target", "y", *options, "--epochs", 30, "-o", model)
    assert status == 0, err
    assert f"probabilities are {said}" in " ".join(out.split())

    def predicted(*more):
        _, out, err = command("predict", model, write("n.csv", "x,a\n-0.3,1\n0.3,0"), *more)
        return list(csv.DictReader(io.StringIO(out))), " ".join(err.split())

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        plain, err = predicted("--scores")
    assert f"probabilities are {said}" in err
    assert predicted("--scores", "--do", "a=1")[0] == plain
    answers = [[row["prediction"] for row in x] for x in (plain, predicted("--intervene")[0])]
    assert answers[0] == answers[1][::-1] != answers[1]


def test_a_call_gives_joint_figures_and_marginals_alone_are_refused():
    model, x = untrained(Autoregressive), torch.randn(4, 2)
    with torch.no_grad():
        torch.testing.assert_close(model(x)["differ"].exp(), model.predict_proba(x)["differ"])
    with pytest.raises(InputError, match="without their samples"):
        model.reasoner.predict_proba(model.concepts(x))
