"""What an encoder hands to a reasoner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Concepts:
    """An encoder's reading of some inputs. A reasoner takes a bare tensor as `logits`.

    - `logits`: `[..., vocabulary.width]`.
    - `embeddings`: `[..., values, size]`, with one for each value of each concept; a Boolean has
      false and then true. A concept's embedding is their mean under its probabilities, so an
      intervention moves it too.
    - `features`: `[..., size]`, an embedding of the whole input.
    - `revealed`: `[..., concepts]` of Booleans. In the task's loss, these concepts take their
      labels, where those are given.
    """

    logits: Tensor
    embeddings: Tensor | None = None
    features: Tensor | None = None
    revealed: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> "Concepts":
        parts = vars(self).items()
        return replace(self, **{name: change(part) for name, part in parts if part is not None})

    def __getitem__(self, rows: Tensor | slice) -> "Concepts":
        return self.map(lambda part: part[rows])

    @staticmethod
    def of(given: "Tensor | Concepts") -> "Concepts":
        return given if isinstance(given, Concepts) else Concepts(given)

    @staticmethod
    def joined(batches: Sequence["Concepts"]) -> "Concepts":
        names = [name for name, part in vars(batches[0]).items() if part is not None]
        return Concepts(**{name: torch.cat([vars(x)[name] for x in batches]) for name in names})
