"""An encoder and a reasoner, joined."""

from typing import Any

import torch
from torch import Tensor, nn

from nesy.errors import InputError
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import World
from nesy.model.digest import Digest
from nesy.model.supervision import Supervision
from nesy.nn.concepts import Concepts
from nesy.nn.labels import Labels, label_rows, stacked_labels
from nesy.nn.reasoners.reasoner import Reasoner, evaluating

_BATCH = 1024


class ConceptModel(nn.Module):
    """`encoder` is any module from inputs to `Concepts` or logits. The methods are the reasoner's.

    `intervene` makes concepts certain before the reasoner reads them: it maps a name to one value
    for all rows, or to a label for each row, where an unknown one leaves the prediction.
    """

    trained_on: tuple[Digest, ...] = ()
    """The tables that `nesy.fit` trained it on."""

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

    def forward(self, inputs: Any, *, intervene: Labels | None = None) -> dict[str, Tensor]:
        return self.reasoner(self._intervened(self.encoder(inputs), intervene))

    def loss(self, inputs: Any, labels: Labels, *, concepts: Labels | None = None) -> Tensor:
        return self.reasoner.loss(self.encoder(inputs), labels, concepts=concepts)

    def predict(self, inputs: Any, *, intervene: Labels | None = None) -> dict[str, Tensor]:
        return self.reasoner.predict(self.concepts(inputs, intervene=intervene))

    def predict_proba(self, inputs: Any, *, intervene: Labels | None = None) -> dict[str, Tensor]:
        return self.reasoner.predict_proba(self.concepts(inputs, intervene=intervene))

    @torch.no_grad()
    def concepts(self, inputs: Any, *, intervene: Labels | None = None) -> Concepts:
        """What the reasoner needs of a tensor or an array of inputs, in evaluation mode."""

        def read(batch: Tensor) -> Concepts:
            found, reasoner = Concepts.of(self.encoder(self.placed(batch))), self.reasoner
            embeddings = found.embeddings if reasoner.embedding else None
            return Concepts(found.logits, embeddings, found.features if reasoner.features else None)

        with evaluating(self.encoder):
            found = Concepts.joined([read(batch) for batch in as_rows(inputs).split(_BATCH)])
        return self._intervened(found, intervene)

    def placed(self, inputs: Tensor) -> Tensor:
        """The inputs on the encoder's device and, if they are floats, in its precision."""
        if (weight := next(self.parameters(), None)) is None:
            return inputs
        return inputs.to(weight.device, weight.dtype if inputs.is_floating_point() else None)

    @property
    def supervision(self) -> Supervision | None:
        """The concept labels that the encoder was trained with, or None if that is not recorded."""
        recorded = getattr(self.encoder, "_nesy_supervision", None)
        return recorded and recorded.within(self.reasoner.vocabulary)

    def record_supervision(self, concepts: Labels) -> None:
        """Note the concept labels of the rows that your own loop trained on, or `{}` for none.

        `nesy.fit` does this itself. Each call adds to the record, which shortcut analysis reads.
        """
        vocabulary = self.reasoner.vocabulary
        known = stacked_labels(vocabulary, concepts, torch.empty(label_rows(concepts), 0))
        self._keep(Supervision.of(vocabulary, known.numpy(), self.supervision))

    def _keep(self, supervision: Supervision) -> None:
        # It is a fact about the encoder, and so goes with it to any other reasoner.
        vars(self.encoder)["_nesy_supervision"] = supervision

    def theory(self) -> Theory:
        return self.reasoner.theory()

    def decide(self, concepts: World) -> World:
        return self.reasoner.decide(concepts)

    def _intervened(self, concepts: Any, values: Labels | None) -> Any:
        return concepts if values is None else self.reasoner.intervene(concepts, values)


def as_rows(inputs: Any) -> Tensor:
    try:
        rows = (
            torch.tensor(inputs.to_numpy())
            if hasattr(inputs, "to_numpy")
            else torch.as_tensor(inputs)
        )
    except (TypeError, ValueError, RuntimeError, KeyError):
        rows = None
    if rows is None or not rows.ndim:
        raise InputError(
            f"The inputs must be a tensor or an array of numbers with a row for each example, not "
            f"this {type(inputs).__name__}."
        )
    return rows
