"""The Concept-based Memory Reasoner (Debot et al., NeurIPS 2024)."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from nesy.errors import InputError, suggestion
from nesy.kernels.columns import UNKNOWN, log_sum
from nesy.logic.formula import all_of, literal_for
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Declaration, Vocabulary
from nesy.nn.reasoners.reasoner import Labels, Reasoner, stacked_labels
from nesy.simplify.pruning import prune

SELECTORS = ("concepts",)
POSITIVE, NEGATIVE, IRRELEVANT = range(3)
_PULL = 0.3


class CMR(Reasoner):
    """Learns a memory of rules, and a selector that picks one of them for each input.

    Each value of each output has `rules` rules. A rule is an embedding, decoded to a role for
    each concept column: positive (it must be true), negative (it must be false) or irrelevant.
    The selector reads each concept's likeliest value. If the rule that it picks holds, that rule
    decides; otherwise the model abstains.

    Roles are soft in `loss` alone. Everything else uses the likeliest role, as `theory` does.
    """

    def __init__(
        self,
        vocabulary: Vocabulary | Declaration,
        outputs: Vocabulary | Declaration,
        *,
        selector: str,
        rules: int = 20,
        width: int = 64,
    ) -> None:
        super().__init__(Vocabulary(vocabulary), Vocabulary(outputs))
        if selector not in SELECTORS:
            raise InputError(f"{selector!r} is not a selector. {suggestion(selector, SELECTORS)}")
        if not (isinstance(rules, int) and isinstance(width, int) and min(rules, width) > 0):
            raise InputError(
                f"rules and width must be whole numbers from 1 up, not {rules} and {width}."
            )
        _ = self.vocabulary + self.outputs  # Refuses a name that is used twice.
        self.options = {"selector": selector, "rules": rules, "width": width}
        self._each = rules
        self._sizes = [rules * len(output.values) for output in self.outputs]
        columns, total = self.vocabulary.width, sum(self._sizes)
        self.embeddings = nn.Parameter(torch.randn(total, width))
        self.decoder = _two_layers(width, width, 3 * columns)
        self.selector = _two_layers(columns, width, total)
        has_column = [value is not False for c in self.vocabulary for value in c.values]
        self.has_column: Tensor
        self.register_buffer(
            "has_column", torch.tensor(has_column).nonzero()[:, 0], persistent=False
        )

    def theory(self) -> Theory:
        sizes = [len(concept.values) for concept in self.vocabulary]
        parts = [part.tolist() for part in self._allowed().split(sizes, dim=1)]
        heads = [
            (o.name, value) for o in self.outputs for value in o.values for _ in range(self._each)
        ]
        rules = []
        for (output, value), *masks in zip(heads, *parts, strict=True):
            body = all_of(
                literal_for(concept, (i for i, allowed in enumerate(mask) if allowed))
                for concept, mask in zip(self.vocabulary, masks, strict=True)
                if not all(mask)
            )
            rules.append(Rule(output, value, body))
        return Theory(self.vocabulary, self.outputs, tuple(rules), relation="selected")

    def without_selector(
        self, logits: Tensor, labels: Labels, *, concepts: Labels | None = None
    ) -> Theory:
        """The crisp rules, pruned on examples, as an exact theory that needs no selector.

        That is a new model, to be measured and verified afresh. Raises `InputError` if two of the
        rules that are needed give different values and can both hold.
        """
        logits = self._checked(logits, validate=True)
        rows = self._concept_values(logits, stacked_labels(self.vocabulary, concepts or {}, logits))
        targets = stacked_labels(self.outputs, labels, logits)
        arrays = (x.reshape(-1, x.shape[-1]).cpu().numpy() for x in (rows, targets))
        return prune(self.theory(), *arrays)

    def forward(self, logits: Tensor) -> dict[str, Tensor]:
        logits = self._checked(logits, validate=None)
        log_holds = self._columns.log_conjunctions(logits, self._allowed())
        log_fails = _log_complement(log_holds)
        selections = self._selections(self._bits(self._columns.positions(logits)))
        results = {}
        for output, chosen, holds, fails in self._by_output(selections, log_holds, log_fails):
            values = log_sum((chosen + holds).unflatten(-1, (len(output.values), self._each)))
            results[output.name] = torch.cat([values, log_sum(chosen + fails)[..., None]], dim=-1)
        return results

    def _decide(self, positions: Tensor) -> Tensor:
        positions = positions.to(self.embeddings.device)
        forbidden, values = ~self._allowed(), self._columns.one_hot(positions)
        start, decided = 0, []
        for _, chosen in self._by_output(self._selections(self._bits(positions))):
            rule = chosen.argmax(dim=-1)
            fails = (forbidden[start + rule] & values).any(dim=-1)
            decided.append((rule // self._each).masked_fill(fails, UNKNOWN))
            start += chosen.shape[-1]
        return torch.stack(decided, dim=-1)

    def _task_loss(self, logits: Tensor, labels: Tensor, known: Tensor) -> Tensor:
        """Some rule for the label should be picked, hold, and resemble the row; no other hold.

        On crisp concepts each of these is a matrix product in log space. The concepts are their
        labels where known and their likeliest values elsewhere, so this trains the rules alone.
        """
        bits = self._bits(self._concept_values(logits, known))
        positive, negative, irrelevant = self._log_roles().unbind(-1)

        def score(share: float) -> Tensor:
            either = irrelevant + math.log(share)
            return bits @ positive.logaddexp(either).T + (1 - bits) @ negative.logaddexp(either).T

        log_holds, log_prototype = score(1), score(1 / 2)
        log_fails = _log_complement(log_holds.clamp(max=-1e-4))
        loss = torch.zeros_like(bits[..., 0])
        parts = self._by_output(self._selections(bits), log_holds + log_prototype, log_fails)
        for (_, chosen, fit, fails), label in zip(parts, labels.split(1, dim=-1), strict=True):
            own = label.clamp(min=0) * self._each + torch.arange(self._each, device=label.device)
            fit, chosen = fit.gather(-1, own), chosen.gather(-1, own)
            conflicts = fails.gather(-1, own).sum(dim=-1) - fails.sum(dim=-1)
            # The selector learns from the rules but does not steer them, and a row that no rule
            # resembles pulls on all of its label's rules. Otherwise a rule that was passed over at
            # the start would never learn, and the others would stretch to cover too much.
            picked = (fit.detach().softmax(dim=-1) * chosen).sum(dim=-1)
            pull = (1 - fit.detach().amax(dim=-1).exp()) * fit.mean(dim=-1)
            total = conflicts - fit.logsumexp(dim=-1) - picked - _PULL * pull
            loss = loss + total.masked_fill(label[..., 0] == UNKNOWN, 0)
        return loss

    def _log_roles(self) -> Tensor:
        """`[rules, columns, 3]`."""
        return self.decoder(self.embeddings).unflatten(-1, (-1, 3)).log_softmax(dim=-1)

    @torch.no_grad()
    def _allowed(self) -> Tensor:
        """`[rules, weights]`: the values of each concept that each crisp rule allows."""
        with torch.autocast(self.embeddings.device.type, enabled=False):
            roles = self._log_roles().argmax(dim=-1)
        blocks = []
        for boolean, block in self._columns.blocks(roles):
            required, refused = block == POSITIVE, block == NEGATIVE
            if boolean:
                blocks.append(torch.cat([~required, ~refused], dim=-1).flatten(1))
            else:  # The values exclude one another, so requiring one refuses all the others.
                blocks.append((~refused & (required.sum(-1, keepdim=True) == required)).flatten(1))
        return torch.cat(blocks, dim=1)

    def _concept_values(self, logits: Tensor, known: Tensor) -> Tensor:
        return torch.where(known == UNKNOWN, self._columns.positions(logits), known)

    def _bits(self, positions: Tensor) -> Tensor:
        """`[..., columns]` of zeros and ones."""
        return self._columns.one_hot(positions)[..., self.has_column].to(self.embeddings.dtype)

    def _selections(self, bits: Tensor) -> Tensor:
        """`[..., rules]`: log-probabilities that sum to one within each output."""
        parts = self.selector(bits).split(self._sizes, dim=-1)
        return torch.cat([part.log_softmax(dim=-1) for part in parts], dim=-1)

    def _by_output(self, *tensors: Tensor) -> Iterator[tuple[Any, ...]]:
        return zip(self.outputs, *(x.split(self._sizes, dim=-1) for x in tensors), strict=True)


def _two_layers(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.LeakyReLU(), nn.Linear(width, outputs))


def _log_complement(log_probs: Tensor) -> Tensor:
    certain = log_probs >= 0
    return (-log_probs.masked_fill(certain, -1).expm1()).log().masked_fill(certain, -math.inf)
