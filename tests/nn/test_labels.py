"""A list holds values and a tensor positions. A tensor that could hold either is refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import nesy
from nesy.logic.vocabulary import Concept
from nesy.nn import CMR, DCR, LEN, SENN, ConceptModel, Linear, Positions, ProgramModel, RuleLayer

CONCEPTS, OUTPUTS = nesy.Vocabulary({"n": [1, 2, 3]}), {"y": [1, 0]}
THEORY = nesy.parse_theory("y = 1 if n > 1. y = 0 otherwise.", CONCEPTS)
LOGITS = 9 * torch.eye(3).repeat(10, 1)
N, Y = [1, 2, 3] * 10, [0, 1, 1] * 10
N_AT, Y_AT = torch.tensor(N) - 1, 1 - torch.tensor(Y)
EITHER = "values or their positions.*tolist.*Positions"


def model_of():
    return ConceptModel(nn.Identity(), RuleLayer(THEORY))


def trained(labels, concepts, head=Linear):
    torch.manual_seed(0)
    encoder = nesy.nn.MixCEM(CONCEPTS, nn.Identity(), features=3)
    model = ConceptModel(encoder, head(CONCEPTS, OUTPUTS, embedding=16))
    nesy.fit(model, LOGITS, labels, concepts=concepts, epochs=1, progress=False)
    return model.reasoner.weight


def loss_of(kind):
    torch.manual_seed(0)
    return kind(CONCEPTS, OUTPUTS).loss


def supervised(concepts):
    (model := model_of()).record_supervision(concepts)
    return torch.tensor(model.supervision.values["n"])


ENTRIES = {
    "rules": lambda y, n: RuleLayer(THEORY).loss(LOGITS, y, concepts=n),
    **{
        kind.__name__: lambda y, n, kind=kind: loss_of(kind)(LOGITS, y, concepts=n)
        for kind in (CMR, DCR, LEN, Linear, SENN)
    },
    "concept loss": lambda y, n: RuleLayer(THEORY).concept_loss(LOGITS, n),
    "evidence": lambda y, n: RuleLayer(THEORY).layer(logits=-LOGITS, evidence=n),
    "call": lambda y, n: model_of()(-LOGITS, intervene=n),
    "intervene": lambda y, n: model_of().predict(-LOGITS, intervene=n),
    "do": lambda y, n: model_of().predict_proba(-LOGITS, do=n),
    "curve": lambda y, n: nesy.nn.intervention_curve(model_of(), -LOGITS, y, concepts=n),
    "supervision": lambda y, n: supervised(n),
    "fit": trained,
    "diagnose": lambda y, n: nesy.diagnose(model_of(), n, LOGITS).accuracy,
    "shortcuts": lambda y, n: nesy.find_shortcuts(THEORY, support=n).maps,
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_entry_refuses_a_bare_tensor_and_takes_either_meaning(entry):
    use = ENTRIES[entry]
    with pytest.raises(nesy.InputError, match=EITHER):
        use({"y": Y}, {"n": N_AT})
    expected = use({"y": Y}, {"n": N})
    assert_close(use({"y": Positions(Y_AT)}, {"n": Positions(N_AT)}), expected)
    assert_close(use(Positions(Y_AT[:, None]), Positions({"n": N_AT})), expected)


def test_arrays_hold_values_and_predictions_go_back_as_positions():
    layer = RuleLayer(THEORY)
    back = Positions(layer.predict(LOGITS))
    for labels in ({"y": np.array(Y)}, {"y": pd.Series(Y)}, {"y": Positions(Y_AT.numpy())}, back):
        assert layer.loss(LOGITS, labels).max() < 0.001
    for labels in ({"y": Y_AT}, Y_AT[:, None], {"y": Y_AT > 0}, {"y": Y_AT.to("meta")}):
        with pytest.raises(nesy.InputError, match=EITHER):
            layer.loss(LOGITS, labels)
    with pytest.raises(nesy.InputError, match="from 0 to 1"):
        layer.loss(LOGITS, Positions(Y_AT[:, None] + 1))


@pytest.mark.parametrize(
    ("values", "dtype", "is_clear"),
    [
        ((False, True), torch.bool, True),
        ((0, 1, 5), torch.long, True),
        ((10, 20), torch.long, True),
        ((0.5, 1.0), torch.long, True),
        (("no", "yes"), torch.bool, True),
        (("yes", "no"), torch.long, True),
        (("yes", "no"), torch.bool, False),
        ((-1, 1), torch.long, False),
        ((1.0, 2.0), torch.long, False),
        (("none", 0, 1), torch.long, False),
        (("1", "0"), torch.long, False),
        (None, torch.long, False),
    ],
)
def test_only_what_could_mean_either_is_refused(values, dtype, is_clear):
    concept = Concept("c", values) if values else Concept.of_intervals("c", [1.5, 4])
    head = Linear(nesy.Vocabulary([concept]), {"y": bool})
    logits, labels = torch.zeros(2, concept.width), torch.tensor([1, 0]).to(dtype)
    given = labels if is_clear else Positions(labels)
    assert head.positions(head.intervene(logits, {"c": given})).tolist() == [[1], [0]]
    if not is_clear:
        with pytest.raises(nesy.InputError, match=EITHER):
            head.intervene(logits, {"c": labels})


def dice():
    program = nesy.Program("nn(net,[X],Y,[1,2,3])::d(X,Y). s(S) :- d(a,A), d(b,B), S is A+B.")
    return ProgramModel(program, "s(S)", networks={"net": nn.Identity()})


def test_a_programs_answers_are_values_and_its_concepts_must_say_which():
    out = dice()(a=LOGITS, b=LOGITS)
    with pytest.raises(nesy.InputError, match=EITHER):
        out.log_prob({"d(a)": torch.tensor(N)})
    likeliest = Positions({name: out.probs(name).argmax(-1) for name in ("d(a)", "S")})
    for labels in (out.predict(), {"S": 2 * torch.tensor(N), "d(a)": N}, likeliest):
        assert out.log_prob(labels).min() > -0.001


def test_a_report_and_an_audit_read_tensors_as_training_does(tmp_path):
    def accuracy(model, inputs, labels):
        return nesy.write_report(model, inputs, tmp_path / "r.html", labels=labels).figures[
            "accuracy"
        ]

    inputs, sums = {"a": LOGITS, "b": LOGITS}, 2 * torch.tensor(N)
    assert accuracy(dice(), inputs, {"S": sums}) == accuracy(dice(), inputs, {"S": sums.tolist()})
    as_positions = accuracy(model_of(), LOGITS, Positions({"y": Y_AT}))
    assert as_positions == accuracy(model_of(), LOGITS, {"y": Y})
    with pytest.raises(nesy.InputError, match=EITHER):
        accuracy(model_of(), LOGITS, {"y": Y_AT})
    with pytest.raises(nesy.InputError, match=EITHER):
        nesy.audit(model_of(), LOGITS, concepts={"n": N, "y": Y_AT})


def test_the_command_line_learns_classes_that_count_from_one(command, tmp_path):
    table, model = tmp_path / "t.csv", tmp_path / "m.nesy"
    pd.DataFrame({"x": N * 3, "n": N * 3, "y": [3, 1, 2] * 30}).to_csv(table, index=False)
    options = "--target", "y", "--concepts", "n", "--epochs", 3, "-o", model
    assert command("fit", table, *options)[0] == 0
    assert command("predict", model, table, "--intervene")[1].split()[1:4] == ["3", "1", "2"]
    assert command("explain", model, table, "--row", 0)[1].startswith("row 0: y = 3")
    assert command("report", model, table, "-o", tmp_path / "r.html")[0] == 0


def test_a_data_frame_is_read_by_the_names_that_training_had(tmp_path):
    frame = pd.DataFrame(LOGITS.numpy(), columns=[*"abc"])
    model, turned = ConceptModel(nn.Linear(3, 3), RuleLayer(THEORY)), frame[[*"cab"]]
    options = {"epochs": 1, "learning_rate": 0.1, "progress": False}
    assert nesy.fit(model, frame, {"y": Y}, validation=(turned, {"y": Y}), **options).accuracy == {
        "y": 1
    }
    nesy.save(model, tmp_path / "m.nesy")
    loaded = nesy.load(tmp_path / "m.nesy", networks={"encoder": nn.Linear(3, 3)})
    assert loaded.predict(turned) == {"y": Y}
    with pytest.raises(nesy.InputError, match="trained on the columns a, b, c"):
        model.predict(frame.rename(columns={"c": "id"}))
