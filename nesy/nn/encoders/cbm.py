"""The concept bottleneck (Koh et al., ICML 2020)."""

from typing import Any

from torch import Tensor, nn

from nesy.errors import InputError
from nesy.logic.vocabulary import Declaration, Vocabulary
from nesy.nn.concepts import Concepts
from nesy.nn.reasoners.reasoner import check_sizes


class Encoder(nn.Module):
    """An encoder on a `backbone`, which is any module from inputs to `[..., features]`."""

    def __init__(
        self, vocabulary: Vocabulary | Declaration, backbone: nn.Module, features: int
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise InputError(f"The backbone must be a torch module, not {type(backbone).__name__}.")
        check_sizes(1, features=features)
        self.vocabulary, self.backbone = Vocabulary(vocabulary), backbone
        self.vocabulary.require_closed("An encoder")
        self.options: dict[str, Any] = {"features": features}

    def _features(self, inputs: Any) -> Tensor:
        features = self.backbone(inputs)
        if not isinstance(features, Tensor) or features.shape[-1:] != (self.options["features"],):
            found = (
                list(features.shape) if isinstance(features, Tensor) else type(features).__name__
            )
            raise InputError(
                f"The backbone should give [..., {self.options['features']}], but it gave {found}."
            )
        return features


class CBM(Encoder):
    """One linear layer from the backbone's features to the concepts' logits."""

    def __init__(
        self, vocabulary: Vocabulary | Declaration, backbone: nn.Module, *, features: int
    ) -> None:
        super().__init__(vocabulary, backbone, features)
        self.scorer = nn.Linear(features, self.vocabulary.width)

    def forward(self, inputs: Any) -> Concepts:
        features = self._features(inputs)
        return Concepts(self.scorer(features), features=features)
