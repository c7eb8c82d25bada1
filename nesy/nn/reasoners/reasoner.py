"""What all reasoners share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from nesy.errors import InputError
from nesy.kernels.columns import UNKNOWN, Columns, label_positions
from nesy.language.printing import theory_text
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary, World

Labels = Mapping[str, Any]
"""By name, a tensor of value positions with -1 for unknown, or a list of values with None."""


class Reasoner(nn.Module, ABC):
    """From `[..., vocabulary.width]` concept logits to a value for each of `outputs`.

    Calling it gives each output's log-probabilities, `[..., values + 1]`. The last column is for
    abstaining.
    """

    def __init__(self, vocabulary: Vocabulary, outputs: Vocabulary) -> None:
        super().__init__()
        if not vocabulary or not outputs:
            raise InputError("A reasoner needs at least one concept, and an output to decide.")
        vocabulary.require_closed("A reasoner")
        self.vocabulary, self.outputs = vocabulary, outputs
        self._columns = Columns(vocabulary)

    @abstractmethod
    def theory(self) -> Theory:
        """The rules as they stand."""

    @abstractmethod
    def _decide(self, positions: Tensor) -> Tensor:
        """From `[rows, concepts]` of value positions to `[rows, outputs]`, with -1 to abstain."""

    @abstractmethod
    def _task_loss(self, logits: Tensor, labels: Tensor, known: Tensor) -> Tensor:
        """`[...]`, from `[..., outputs]` labels and `[..., concepts]` concept labels."""

    @property
    def rules(self) -> str:
        """The rules as text."""
        return theory_text(self.theory())

    @torch.no_grad()
    def predict(self, logits: Tensor) -> dict[str, Tensor]:
        """For each output, the position of its value, or -1 where the rules abstain.

        The crisp rules are applied to each concept's likeliest value. Proofs are about this.
        """
        logits = self._checked(logits, validate=True)
        positions = self._columns.positions(logits)
        decided = self._decide(positions.reshape(-1, len(self.vocabulary)))
        columns = decided.reshape(*logits.shape[:-1], len(self.outputs)).unbind(-1)
        return dict(zip(self.outputs.names, columns, strict=True))

    @torch.no_grad()
    def decide(self, concepts: World) -> World:
        """Each output's value, given each concept's. None means that the rules abstain."""
        world = self.vocabulary.checked(concepts)
        row = [concept.position(world[concept.name]) for concept in self.vocabulary]
        decided = self._decide(torch.tensor([row]))[0].tolist()
        pairs = zip(self.outputs, decided, strict=True)
        return {output.name: None if i < 0 else output.values[i] for output, i in pairs}

    def loss(self, logits: Tensor, labels: Labels, *, concepts: Labels | None = None) -> Tensor:
        """`[...]`: each row's loss on the outputs' labels, plus that on any concept labels."""
        logits = self._checked(logits, validate=None)
        known = stacked_labels(self.vocabulary, concepts or {}, logits)
        loss = self._task_loss(logits, stacked_labels(self.outputs, labels, logits), known)
        if concepts:
            chosen = self._columns.one_hot(known)
            loss = loss - self._columns.log_weights(logits).where(chosen, 0).sum(dim=-1)
        return loss

    def _checked(self, logits: Tensor, *, validate: bool | None) -> Tensor:
        logits = self._columns.checked(logits, "logits")
        if validate or (logits.is_cpu and not torch.compiler.is_compiling()):
            self._columns.check_logits(logits)
        return logits


def stacked_labels(vocabulary: Vocabulary, labels: Labels, like: Tensor) -> Tensor:
    """`[..., concepts]` of positions, from labels for any of the concepts."""
    if not isinstance(labels, Mapping):
        raise InputError(f"Give labels by name, as in {{{vocabulary.names[0]!r}: labels}}.")
    positions = like.new_full((*like.shape[:-1], len(vocabulary)), UNKNOWN, dtype=torch.long)
    validate = like.is_cpu and not torch.compiler.is_compiling()
    for name, given in labels.items():
        column = label_positions(vocabulary[name], given, like, validate=validate)
        positions[..., vocabulary.index(name)] = column
    return positions
