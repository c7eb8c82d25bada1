"""A fixed rulebook as a reasoner."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from nesy.circuit.circuit import Circuit
from nesy.errors import InputError
from nesy.kernels.columns import UNKNOWN
from nesy.logic.theory import Theory, theory_of
from nesy.model.crisp import decide_rows
from nesy.nn.circuit_layer import CircuitLayer
from nesy.nn.reasoners.reasoner import Reasoner


class RuleLayer(Reasoner):
    """Exact rules, compiled to a circuit, so that labels alone can train the encoder before it."""

    def __init__(self, theory: Any, *, backend: str = "auto") -> None:
        theory = theory_of(theory)
        if theory.relation != "exact":
            raise InputError("These rules need their selector. Use CMR.without_selector first.")
        super().__init__(theory.vocabulary, theory.outputs)
        self._theory: Theory = theory
        self.layer = CircuitLayer(Circuit.from_theory(theory), backend=backend)
        labels = set(self.layer.circuit.outputs)
        self._widths = [len(o.values) + (f"not decided({o.name})" in labels) for o in self.outputs]

    def theory(self) -> Theory:
        return self._theory

    def forward(self, logits: Tensor) -> dict[str, Tensor]:
        parts = self.layer(logits=logits).split(self._widths, dim=-1)
        return {
            output.name: pad(part, (0, len(output.values) + 1 - part.shape[-1]), value=-math.inf)
            for output, part in zip(self.outputs, parts, strict=True)
        }

    def _decide(self, positions: Tensor) -> Tensor:
        decided = decide_rows(self._theory, positions.cpu().numpy())
        return torch.from_numpy(decided).to(positions.device)

    def _task_loss(self, logits: Tensor, labels: Tensor, known: Tensor) -> Tensor:
        """Minus the log-probability of each output's label, summed over the outputs."""
        picked = [
            log_probs.gather(-1, label.clamp(min=0)).masked_fill(label == UNKNOWN, 0)
            for log_probs, label in zip(self(logits).values(), labels.split(1, -1), strict=True)
        ]
        return -torch.cat(picked, dim=-1).sum(dim=-1)
