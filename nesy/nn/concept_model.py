"""An encoder and a reasoner, joined."""

from typing import Any

import torch
from torch import Tensor, nn

from nesy.errors import InputError
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import World
from nesy.nn.reasoners.reasoner import Labels, Reasoner

_BATCH = 1024


class ConceptModel(nn.Module):
    """`encoder` is any module from inputs to concept logits. The methods are the reasoner's."""

    def __init__(self, encoder: nn.Module, reasoner: Reasoner) -> None:
        super().__init__()
        if not isinstance(encoder, nn.Module) or not isinstance(reasoner, Reasoner):
            raise InputError(
                "ConceptModel takes a torch module and then a reasoner, such as CMR or RuleLayer, "
                f"not {type(encoder).__name__} and {type(reasoner).__name__}."
            )
        if getattr(encoder, "vocabulary", reasoner.vocabulary) != reasoner.vocabulary:
            raise InputError(
                f"The encoder has {encoder.vocabulary}, but the reasoner has {reasoner.vocabulary}."
            )
        self.encoder, self.reasoner = encoder, reasoner

    def forward(self, inputs: Any) -> dict[str, Tensor]:
        return self.reasoner(self.encoder(inputs))

    def loss(self, inputs: Any, labels: Labels, *, concepts: Labels | None = None) -> Tensor:
        return self.reasoner.loss(self.encoder(inputs), labels, concepts=concepts)

    def predict(self, inputs: Any) -> dict[str, Tensor]:
        return self.reasoner.predict(self.concept_logits(inputs))

    @torch.no_grad()
    def predict_proba(self, inputs: Any) -> dict[str, Tensor]:
        """Exact probabilities under the concepts' distribution. The last column is abstaining.

        The likeliest value here can differ from `predict`, which settles each concept first.
        """
        return {name: x.exp() for name, x in self.reasoner(self.concept_logits(inputs)).items()}

    @torch.no_grad()
    def concept_logits(self, inputs: Any) -> Tensor:
        """The encoder's logits for a tensor or an array of inputs, in evaluation mode."""
        inputs = torch.as_tensor(inputs)
        if (weight := next(self.encoder.parameters(), None)) is not None:
            dtype = weight.dtype if inputs.is_floating_point() else None
            inputs = inputs.to(weight.device, dtype)
        modes = {module: module.training for module in self.encoder.modules()}
        self.encoder.eval()
        try:
            return torch.cat([self.encoder(part) for part in inputs.split(_BATCH)])
        finally:
            for module, training in modes.items():
                module.training = training

    def theory(self) -> Theory:
        return self.reasoner.theory()

    def decide(self, concepts: World) -> World:
        return self.reasoner.decide(concepts)
