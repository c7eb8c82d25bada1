"""What `nesy.fit` adds to the loss to steer an encoder away from reasoning shortcuts."""

import hashlib
import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from nesy.errors import InputError
from nesy.kernels.columns import UNKNOWN
from nesy.nn.concept_model import ConceptModel
from nesy.nn.encoders.shared import SharedEncoder
from nesy.nn.mitigations import Reconstruction, diversity_loss, entropy_loss
from nesy.nn.reasoners.reasoner import check_sizes

DIVERSITY = 1
"""The weight of BEARS' term, unless one is given."""

_SAMPLE = 4096


@dataclass(frozen=True, kw_only=True)
class Mitigation:
    """The weights of the terms, as `nesy.fit` takes them, and an ensemble's `earlier` members."""

    concept_weight: float = 0
    entropy: float = 0
    temperature: float = 0
    reconstruction: float = 0
    style: int = 0
    diversity: float = 0
    earlier: tuple[ConceptModel, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for name, weight in self.weights.items():
            if (
                isinstance(weight, bool)
                or not isinstance(weight, Real)
                or not 0 <= float(weight) < math.inf
            ):
                raise InputError(f"{name} is a weight, a number from 0 up, not {weight!r}.")
        check_sizes(0, style=self.style)
        if self.style and not self.reconstruction:
            raise InputError("style is a code for the decoder, so it needs reconstruction above 0.")

    @property
    def weights(self) -> dict[str, Any]:
        names = "concept_weight", "entropy", "temperature", "reconstruction", "diversity"
        return {name: getattr(self, name) for name in names}

    def __bool__(self) -> bool:
        return any(self.weights.values())

    def identity(self) -> bytes:
        """What tells a checkpoint of this run from another's. Empty when there is no term."""
        digest = hashlib.sha256(repr(self).encode())
        for weight in (x for member in self.earlier for x in member.encoder.parameters()):
            digest.update(weight.detach().double().cpu().numpy().tobytes())
        return digest.digest() if self else b""

    def decoder(self, model: ConceptModel, inputs: Tensor) -> Reconstruction | None:
        if not self.reconstruction:
            return None
        sample = model.placed(inputs[torch.randperm(len(inputs))[:_SAMPLE]])
        shared = isinstance(model.encoder, SharedEncoder)
        return Reconstruction(model, sample, shared=shared, style=self.style)

    def exploration(self, model: ConceptModel, logits: Tensor, inputs: Tensor) -> Tensor:
        """`[rows]`: the terms that fade. They choose which reading is learnt, but if they stayed,
        they would blur even the concepts that the labels settle.
        """
        loss = logits.new_zeros(len(logits))
        if self.temperature:
            loss = loss + self.temperature * diversity_loss(model, logits, [])
        if self.diversity and self.earlier:
            earlier = [member.concepts(inputs) for member in self.earlier]
            # A new reading gains up to the logarithm of the number of members. Unchecked, that
            # comes to be worth more to a late member than the labels are.
            share = min(1, math.log(3, len(earlier) + 1))
            loss = loss + share * self.diversity * diversity_loss(model, logits, earlier)
        return loss

    def balance(self, model: ConceptModel, logits: Tensor, weights: Tensor) -> Tensor | float:
        return self.entropy and self.entropy * entropy_loss(model, logits, weights=weights)

    def annotation(
        self, model: ConceptModel, logits: Tensor, known: Tensor, weights: Tensor
    ) -> Tensor | float:
        """The mean loss of a concept label, which does not shrink as unlabelled rows are added."""
        if not self.concept_weight or not (
            count := float((known != UNKNOWN).sum(-1).to(weights) @ weights)
        ):
            return 0
        losses = model.reasoner.concept_loss(logits, known.to(logits.device))
        return self.concept_weight * (losses * weights.to(losses)).sum() / count
