"""A reasoner's mean answer over the concepts' distribution, where no circuit gives it."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from nesy.kernels.columns import Columns
from nesy.nn.concepts import Concepts

Answer = Callable[[Concepts], list[Tensor]]
"""From certain concepts to each output's `[rows, values + 1]` probabilities."""

MOST_WORLDS = 2**12
_MOST_DRAWS, _ROWS = 2**16, 2**13


def count_worlds(columns: Columns, idle: Collection[str] = ()) -> int:
    return math.prod(len(x.values) for x in columns.vocabulary if x.name not in idle)


def over_worlds(
    answer: Answer, columns: Columns, logits: Tensor, idle: Collection[str] = ()
) -> list[Tensor]:
    """The exact mean over independent concepts, of an answer that does not read the `idle` ones."""
    values = (range(1 if x.name in idle else len(x.values)) for x in columns.vocabulary)
    worlds = torch.tensor(list(product(*values)), device=logits.device)
    is_free = worlds.new_tensor([x.name in idle for x in columns.vocabulary for _ in x.values])
    blank = logits.new_zeros(len(worlds), columns.vocabulary.width)
    answers = answer(Concepts(columns.fixed(blank, worlds)))
    chances = columns.log_conjunctions(logits, columns.one_hot(worlds) | is_free.bool())
    return [chances.exp() @ part.to(chances.dtype) for part in answers]


def over_samples(
    answer: Answer, columns: Columns, rows: Concepts, samples: Tensor, weights: Tensor
) -> list[Tensor]:
    """The mean over `[rows, draws, concepts]` samples. `rows` has what else the answer reads."""
    draws = samples.shape[1]
    if len(samples) > (most := max(1, _MOST_DRAWS // draws)):
        spans = (slice(at, at + most) for at in range(0, len(samples), most))
        groups = (over_samples(answer, columns, rows[x], samples[x], weights[x]) for x in spans)
        return [torch.cat(x) for x in zip(*groups, strict=True)]
    worlds, places = samples.flatten(0, 1), None
    if rows.embeddings is None and rows.features is None:  # Many rows then share an answer.
        worlds, places = _distinct(worlds)
    parts = []
    for at in torch.arange(len(worlds), device=worlds.device).split(_ROWS):
        own = rows[at // draws]
        parts.append(answer(replace(own, logits=columns.fixed(own.logits, worlds[at].long()))))
    answers = (torch.cat(x).to(weights) for x in zip(*parts, strict=True))
    each = (x if places is None else x[places] for x in answers)
    return [torch.einsum("rd,rdv->rv", weights, x.unflatten(0, (-1, draws))) for x in each]


def _distinct(worlds: Tensor) -> tuple[Tensor, Tensor]:
    """As `unique` over rows, with its inverse, but many times as fast: each row is one key."""
    rows = np.ascontiguousarray(worlds.cpu().numpy())
    keys = rows.view(f"V{rows[0].nbytes}")[:, 0]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return worlds[firsts], torch.from_numpy(places).to(worlds.device)
