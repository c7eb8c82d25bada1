"""Models that fit the same labels with different readings of the concepts."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from nesy.errors import InputError
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary
from nesy.nn.concept_model import ConceptModel
from nesy.nn.mitigations import columns_of, concept_probs, normalised_entropies
from nesy.nn.programs.model import ProgramModel


class Ensemble(nn.Module):
    """A BEARS ensemble (Marconato et al., 2024), which is unsure where concepts are ambiguous.

    The members are all `ConceptModel`s or all `ProgramModel`s, each with networks of its own.
    `nesy.fit` trains them in turn; in your own loop, use `diversity_loss`. The methods take
    what a member takes, which for a program is a mapping of inputs by name.
    """

    def __init__(self, members: Iterable[ConceptModel] | Iterable[ProgramModel]) -> None:
        super().__init__()
        given: list[Any] = list(members) if isinstance(members, Iterable) else []
        kinds = ConceptModel, ProgramModel
        if len(given) < 2 or not any(all(isinstance(x, kind) for x in given) for kind in kinds):
            raise InputError(
                "An ensemble takes a list of two or more ConceptModels, or of ProgramModels. Of "
                "a loaded model, pass its module."
            )
        owners: dict[int, int] = {}
        for place, member in enumerate(given):
            if (names := _names(member)) != _names(given[0]):
                raise InputError(
                    f"The members must have the same concepts and outputs, but member {place} has "
                    f"{names[0] + names[1]}, unlike member 0."
                )
            for weight in member.parameters():
                if weight.requires_grad and owners.setdefault(id(weight), place) != place:
                    raise InputError(
                        f"Members {owners[id(weight)]} and {place} share weights, so training one "
                        "would undo the other. Make new networks for each, or freeze that part."
                    )
        self.members: Any = nn.ModuleList(given)
        self._columns, self.outputs = columns_of(given[0]), _names(given[0])[1]
        self.vocabulary = self._columns.vocabulary
        self._is_program = isinstance(given[0], ProgramModel)

    def concept_probs(self, inputs: Any) -> dict[str, Tensor]:
        """For each concept, the members' mean `[rows, values]`. A Boolean has false, then true."""
        parts = self._mean(inputs).split([len(c.values) for c in self.vocabulary], dim=-1)
        return dict(zip(self.vocabulary.names, parts, strict=True))

    def uncertainty(self, inputs: Any) -> dict[str, Tensor]:
        """For each concept, `[rows]`: the entropy of `concept_probs`, from 0 (sure) to 1 (even)."""
        entropies = normalised_entropies(self._columns, self._mean(inputs)).clamp(0, 1)
        return dict(zip(self.vocabulary.names, entropies.unbind(-1), strict=True))

    def predict(self, inputs: Any) -> dict[str, Any]:
        """For each row, what most members predict. A tie goes to the earliest of them.

        Each decides from its own concepts, since a blend of two readings need not keep the label.
        """
        first = self.members[0]
        if self._is_program:
            answers = self._read(inputs)
            votes = torch.stack([torch.from_numpy(x._decided()) for x in answers])
        else:
            each = (list(member.predict(inputs).values()) for member in self.members)
            votes = torch.stack([torch.stack(x, dim=-1) for x in each])
        by_name = dict(zip(self.outputs.names, commonest(votes).unbind(-1), strict=True))
        if not self._is_program:
            return by_name
        decided = {name: x.numpy() for name, x in by_name.items()}
        return first._labelling.answers(decided, answers[0]._log_weights.device)

    def predict_proba(self, inputs: Any, *, approximate: bool = False) -> dict[str, Tensor]:
        """For each output, the members' mean `[rows, values + 1]`. The last is for abstaining."""
        if self._is_program:
            each = [
                {name: _with_rest(answers.probs(name)) for name in self.outputs.names}
                for answers in self._read(inputs)
            ]
        else:
            each = [
                member.predict_proba(inputs, approximate=approximate) for member in self.members
            ]
        return {y: torch.stack([x[y] for x in each]).mean(dim=0) for y in self.outputs.names}

    def theory(self) -> Theory:
        """Raises: saving, proofs and explanations are each about one reading of the concepts."""
        raise InputError(
            "An ensemble's members read the concepts in different ways, so it has no one theory to "
            "save, prove or explain. Take ensemble.members one by one: nesy.save(member, path) "
            "saves each, and nesy.nn.Ensemble([nesy.load(path).module, ..]) joins them again."
        )

    def _read(self, inputs: Any) -> list[Any]:
        if not self._is_program:
            return [member.concepts(inputs) for member in self.members]
        if not isinstance(inputs, Mapping):
            raise InputError("The members are programs, so give the inputs by name: {'a': images}.")
        return [member.answers(inputs) for member in self.members]

    def _mean(self, inputs: Any) -> Tensor:
        each = [concept_probs(self._columns, read) for read in self._read(inputs)]
        return torch.stack(each).mean(dim=0)


def commonest(votes: Tensor) -> Tensor:
    """`[members, rows, outputs]` to `[rows, outputs]`. A tie goes to the earliest member."""
    agreeing = torch.stack([(votes == vote).all(dim=-1).sum(dim=0) for vote in votes])
    return votes.take_along_dim(agreeing.argmax(dim=0)[None, :, None], dim=0)[0]


def _names(member: ConceptModel | ProgramModel) -> tuple[Vocabulary, Vocabulary]:
    named = member.reasoner if isinstance(member, ConceptModel) else member
    return named.vocabulary, named.outputs


def _with_rest(probs: Tensor) -> Tensor:
    if probs.ndim == 1:
        return pad(torch.stack([1 - probs, probs], dim=1), (0, 1))
    return torch.cat([probs, (1 - probs.sum(dim=1, keepdim=True)).clamp(min=0)], dim=1)
