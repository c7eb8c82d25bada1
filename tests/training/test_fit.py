import itertools

import pytest
import torch

import nesy
from nesy.training.fit import Batch, fit


def model():
    theory = nesy.parse_theory(
        "y = 0 if a and b. y = 1 otherwise.", {"a": bool, "b": bool}, outputs={"y": range(3)}
    )
    encoder = nesy.nn.SharedEncoder(theory.vocabulary, torch.nn.Linear(1, 1))
    return nesy.nn.ConceptModel(encoder, nesy.nn.RuleLayer(theory))


def test_labels_alone_teach_the_concepts():
    x, learner = torch.randn(200, 2, 1), model()
    batch = Batch(x, {"y": 1 - (x > 0).all(dim=1)[:, 0].long()})
    fit(learner, itertools.repeat(batch), steps=150, learning_rate=0.2)
    assert ((learner.concept_logits(x) > 0) == (x[..., 0] > 0)).float().mean() > 0.97


def test_an_impossible_label_stops_training():
    batch = Batch(torch.randn(1, 2, 1), {"y": torch.tensor([2])})
    with pytest.raises(nesy.InputError, match="inf at step 0.*can never give"):
        fit(model(), [batch], steps=1, learning_rate=0.1)
