"""The training loop."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from nesy.errors import InputError
from nesy.nn.concept_model import ConceptModel


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    labels: Mapping[str, Tensor]
    concepts: Mapping[str, Tensor] | None = None


def fit(
    model: ConceptModel,
    batches: Iterable[Batch],
    *,
    steps: int,
    learning_rate: float,
    on_step: Callable[[float], None] = lambda loss: None,
) -> None:
    """Take `steps` steps of Adam, at a rate that warms up and then falls to zero."""
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 20 * (step + 1) / steps, 2 * (1 - step / steps))
    )
    model.train()
    for step, batch in enumerate(islice(batches, steps)):
        loss = model.loss(batch.inputs, batch.labels, concepts=batch.concepts).mean()
        if not math.isfinite(value := loss.item()):
            raise InputError(
                f"The loss is {value} at step {step}. Check for a label that the rules can never "
                "give, and for too high a learning rate."
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        on_step(value)
    model.eval()
