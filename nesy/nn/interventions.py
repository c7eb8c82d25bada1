"""Which concepts a person should correct, and how much a model gains by it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from nesy.errors import InputError, warn
from nesy.kernels.columns import UNKNOWN, Columns
from nesy.logic.positions import Positions
from nesy.nn.concept_model import ConceptModel
from nesy.nn.concepts import Concepts
from nesy.nn.encoders.intcem import IntCEM
from nesy.nn.labels import Labels, stacked_labels

_MOST_POINTS = 20


def next_concept(
    model: ConceptModel, inputs: Any, *, intervene: Labels | None = None, skip: Iterable[str] = ()
) -> list[str | None]:
    """For each row, the concept that an `IntCEM`'s policy would have a person correct next.

    `intervene` has the corrections so far, as in `predict`, and `skip` names concepts that nobody
    can check. A row with no concept left gets None.
    """
    encoder, predicted = _with_policy(model), model.concepts(inputs)
    vocabulary = encoder.vocabulary
    known = stacked_labels(vocabulary, {} if intervene is None else intervene, predicted.logits)
    closed = known != UNKNOWN
    closed[..., list(map(vocabulary.index, [skip] if isinstance(skip, str) else skip))] = True
    places = encoder._asked(predicted, known, closed).flatten().tolist()
    names = [*vocabulary.names, None]
    return [names[place] for place in places]


def intervention_curve(
    model: ConceptModel,
    inputs: Any,
    labels: Labels,
    *,
    concepts: Labels,
    order: str | Sequence[str] = "random",
    seed: int = 0,
) -> dict[int, float]:
    """The accuracy of `predict`, by how many concepts of each row take their labels.

    `order` is "random" (for each row anew), "uncertain" (a row's least sure concept first),
    "policy" (as `next_concept` asks, after each answer), or the concepts' names. Past 20 concepts,
    the counts go up in even steps. A concept that has no label stays as predicted.
    """
    _check_model(model)
    reasoner, predicted = model.reasoner, model.concepts(inputs)
    vocabulary, logits = reasoner.vocabulary, predicted.logits
    targets = stacked_labels(reasoner.outputs, labels, logits)
    known, count = stacked_labels(vocabulary, concepts, logits), len(vocabulary)
    if not (labelled := targets != UNKNOWN).any():
        raise InputError("No row has a label, so there is no accuracy to measure.")
    if not isinstance(order, str):
        places = list(dict.fromkeys(map(vocabulary.index, order)))
        turns, count = torch.full((count,), count), len(places)
        turns[places] = torch.arange(count)
    elif order == "random":
        keys = torch.rand(known.shape, generator=torch.Generator().manual_seed(seed))
        turns = keys.argsort().argsort()
    elif order == "uncertain":
        columns = Columns(vocabulary)
        sure = columns.log_weights(logits).where(columns.one_hot(columns.positions(logits)), 0)
        turns = columns.by_concept(sure).argsort(stable=True).argsort()
    elif order == "policy":
        turns = _policy_turns(_with_policy(model), predicted, known)
    else:
        raise InputError(
            f"The order is 'random', 'uncertain', 'policy' or a list of names, not {order!r}."
        )
    curve = {}
    for corrected in sorted({round(i * count / _MOST_POINTS) for i in range(_MOST_POINTS + 1)}):
        shown = known.masked_fill(turns.to(known.device) >= corrected, UNKNOWN)
        answers = reasoner.predict(model._corrected(predicted, Positions(shown)))
        right = torch.stack(list(answers.values()), dim=-1) == targets
        curve[corrected] = float(right[labelled].double().mean())
    return curve


def _check_model(model: Any) -> None:
    if not isinstance(model, ConceptModel):
        raise InputError(
            f"This takes a nesy.nn.ConceptModel, not {type(model).__name__}. A loaded model has "
            "one as its .module. For a program, use model.answers(inputs, intervene=..)."
        )


def _with_policy(model: ConceptModel) -> IntCEM:
    _check_model(model)
    if not isinstance(encoder := model.encoder, IntCEM):
        raise InputError(
            f"{type(encoder).__name__} has no policy of interventions. Train a nesy.nn.IntCEM, "
            "or correct the least sure concept first, as order='uncertain' does."
        )
    if not encoder.policy.weight.any():
        warn(
            "The policy has learnt nothing, so it asks about the least sure concept first. It "
            "learns from concept labels, in nesy.fit or through ConceptModel.loss."
        )
    return encoder


def _policy_turns(encoder: IntCEM, predicted: Concepts, known: Tensor) -> Tensor:
    """`[rows, concepts]`: at which turn each is asked about. One with no label wastes its turn."""
    count = known.shape[-1]
    turns = torch.full_like(known, count)
    for turn in range(count):
        asked = turns < count
        places = encoder._asked(predicted, known.masked_fill(~asked, UNKNOWN), asked)
        turns.scatter_(-1, places[..., None], turn)
    return turns
