"""A backbone for the rows of a table."""

import torch
from torch import Tensor, nn

from nesy.errors import InputError


class TableNetwork(nn.Module):
    """From `[batch, inputs]` to `[batch, features]`: two hidden layers, beside the inputs.

    The inputs pass through too, since a concept is often little more than one column.
    """

    def __init__(self, *, inputs: int, hidden: int = 128) -> None:
        super().__init__()
        self.options, self.features = {"inputs": inputs, "hidden": hidden}, inputs + hidden
        self.layers = nn.Sequential(
            nn.Linear(inputs, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, hidden), nn.ReLU()
        )

    def forward(self, rows: Tensor) -> Tensor:
        if rows.shape[-1:] != (self.options["inputs"],):
            raise InputError(f"Expected [..., {self.options['inputs']}], not {list(rows.shape)}.")
        return torch.cat([rows, self.layers(rows)], dim=-1)
