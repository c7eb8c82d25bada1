"""Labels as users give them, and as tensors of positions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nesy.errors import InputError
from nesy.kernels.columns import UNKNOWN, label_positions
from nesy.logic.vocabulary import Vocabulary

Labels = Mapping[str, Any] | Tensor
"""By name, a tensor of value positions with -1 for unknown, or a list of values with None.

One tensor of positions, with a column for each name in order, will also do.
"""


def label_loss(log_probs: list[Tensor], labels: Tensor) -> Tensor:
    """Minus the log-probability of each output's label, summed over the outputs."""
    picked = [
        part.gather(-1, label.clamp(min=0)).masked_fill(label == UNKNOWN, 0)
        for part, label in zip(log_probs, labels.split(1, -1), strict=True)
    ]
    return -torch.cat(picked, dim=-1).sum(dim=-1)


def label_rows(labels: Labels) -> int:
    """How many rows the labels are for. One value for all rows counts as one."""
    for column in labels.values() if isinstance(labels, Mapping) else [labels]:
        if isinstance(column, list | tuple | range) or getattr(column, "ndim", 0) > 0:
            return len(column)
    return 1


def stacked_labels(vocabulary: Vocabulary, labels: Labels, like: Tensor) -> Tensor:
    """`[..., concepts]` of positions, from labels for any of the concepts."""
    shape = (*like.shape[:-1], len(vocabulary))
    validate = like.is_cpu and not torch.compiler.is_compiling()
    if isinstance(labels, Tensor) and labels.shape == shape and not labels.is_floating_point():
        sizes = torch.tensor([len(concept.values) for concept in vocabulary], device=labels.device)
        if not validate or ((labels.long() >= UNKNOWN) & (labels < sizes)).all():
            return labels.to(like.device, torch.long)
        labels = dict(zip(vocabulary.names, labels.unbind(-1), strict=True))  # To name the fault.
    if not isinstance(labels, Mapping):
        raise InputError(
            f"Give labels by name, as in {{{vocabulary.names[0]!r}: labels}}, or as one tensor of "
            f"integer positions, of shape {list(shape)}."
        )
    positions = like.new_full(shape, UNKNOWN, dtype=torch.long)
    for name, given in labels.items():
        column = label_positions(vocabulary[name], given, like, validate=validate)
        positions[..., vocabulary.index(name)] = column
    return positions
