"""CMR's two networks: the memory of soft rules, and the selector."""

from typing import Any

import torch
from torch import Tensor, nn

from nesy.kernels.columns import Columns

POSITIVE, NEGATIVE, IRRELEVANT = range(3)
_LEAST = -40.0
"""A rule that is further than this from holding passes no gradient, and no denormal number."""


class Memory(nn.Module):
    """Rule embeddings, each decoded to a role for each concept column."""

    def __init__(self, rules: int, columns: int, width: int) -> None:
        super().__init__()
        self.embeddings = nn.Parameter(torch.randn(rules, width))
        self.hidden, self.roles = nn.Linear(width, width), nn.Linear(width, 3 * columns)

    def forward(self) -> Tensor:
        """`[3, columns, rules]` of logits."""
        hidden = nn.functional.leaky_relu(self.hidden(self.embeddings))
        logits = torch.addmm(self.roles.bias[:, None], self.roles.weight, hidden.T)
        return logits.unflatten(0, (3, -1))

    @torch.no_grad()
    def allowed(self, columns: Columns) -> Tensor:
        """`[rules, values]`: the values of each concept that each rule's likeliest roles allow."""
        with torch.autocast(self.embeddings.device.type, enabled=False):
            roles = self().permute(2, 1, 0).contiguous().argmax(dim=-1)
        blocks = []
        for boolean, block in columns.blocks(roles):
            required, refused = block == POSITIVE, block == NEGATIVE
            if boolean:
                blocks.append(torch.cat([~required, ~refused], dim=-1).flatten(1))
            else:  # The values exclude one another, so requiring one refuses all the others.
                blocks.append((~refused & (required.sum(-1, keepdim=True) == required)).flatten(1))
        return torch.cat(blocks, dim=1)


class Match(torch.autograd.Function):
    """How soft rules fit rows of crisp bits, in matrix products, with the gradient written out.

    On a bit, a rule holds with probability `role + irrelevant`, where `role` is positive or
    negative as the bit is. As a prototype, it gives the bit `role + irrelevant / 2`.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, bits: Tensor, own: Tensor, prototype: float
    ) -> tuple[Tensor, Tensor]:
        """From `[3, columns, rules]`, `[rows, columns]`, and `[rows, some]` of rules' numbers.

        Gives `[rows, some]`, the log-probability that each of the row's own rules holds plus
        `prototype` times its log-likelihood, and `[rows]`, the expected count of others that hold.
        """
        roles = logits.softmax(dim=0)
        holding = (roles[:2] + roles[IRRELEVANT]).add_(1e-12)
        giving = torch.add(roles[:2], roles[IRRELEVANT], alpha=0.5).add_(1e-12)
        log_holding = holding.log()
        both = torch.add(log_holding, giving.log(), alpha=prototype)

        bits = nn.functional.pad(bits, (0, 1), value=1)  # The last adds up every bit's false side.

        def summed(table: Tensor, out: Tensor | None = None) -> Tensor:
            true, false = table
            return torch.mm(bits, torch.cat([true - false, false.sum(0, keepdim=True)]), out=out)

        fit = (scratch := summed(both)).gather(1, own)
        holds = summed(log_holding, scratch).scatter_(1, own, _LEAST).clamp_(min=_LEAST).exp_()
        ctx.save_for_backward(roles, holding, giving, bits, own, holds)
        ctx.prototype = prototype
        return fit, holds.sum(dim=1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_fit: Tensor, by_others: Tensor) -> tuple[Tensor, None, None, None]:
        roles, holding, giving, bits, own, holds = ctx.saved_tensors

        def by_side(sums: Tensor) -> Tensor:
            return torch.stack([sums[:-1], sums[-1] - sums[:-1]])

        fitting = by_side(bits.T @ torch.zeros_like(holds).scatter_(1, own, by_fit))
        slopes = torch.empty_like(roles)
        by_holding = by_side((bits.T * by_others) @ holds).add_(fitting).div_(holding)
        by_giving = fitting.mul_(ctx.prototype).div_(giving)
        torch.add(by_holding, by_giving, out=slopes[:2])
        torch.sum(by_holding.add_(by_giving, alpha=0.5), dim=0, out=slopes[IRRELEVANT])
        slopes.mul_(roles)
        return slopes.addcmul_(roles, slopes.sum(dim=0), value=-1), None, None, None


class Selector(nn.Module):
    """Scores each value of each output, and each rule among those for its value."""

    def __init__(self, inputs: int, values: int, rules: int, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, width)
        # With many values and few rows, the direct path learns what the hidden layer would blur.
        self.direct, self.values = nn.Linear(inputs, values), nn.Linear(width, values, bias=False)
        self.keys, self.rules = nn.Embedding(values, width), nn.Linear(width, rules)

    def forward(self, inputs: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """`[rows, all values]`, and `[rows, some, rules]` for the `[rows or 1, some]` values."""
        hidden = nn.functional.leaky_relu(self.hidden(inputs))
        liking = self.rules(hidden[:, None] * self.keys(values))
        return self.direct(inputs) + self.values(hidden), liking

    def reset(self) -> None:
        for layer in (self.hidden, self.direct, self.values, self.keys, self.rules):
            layer.reset_parameters()
