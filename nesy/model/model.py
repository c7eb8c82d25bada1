"""A saved model: a theory that needs no torch, and networks that are built on first use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nesy.errors import InputError
from nesy.files import FilePath, Format
from nesy.language.printing import theory_text
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import World

if TYPE_CHECKING:
    import numpy as np

MODEL_FILE = Format("model", 1)


@dataclass(frozen=True, eq=False)
class Stored:
    """What a model file holds. `architecture` is None for rules alone."""

    theory: Theory
    architecture: Mapping[str, Any] | None = None
    arrays: Mapping[str, "np.ndarray"] = field(default_factory=dict)

    def write(self, path: FilePath) -> None:
        description = {"theory": self.theory.to_json(), "architecture": self.architecture}
        MODEL_FILE.write(path, description, self.arrays)

    def without_encoder(self) -> "Stored":
        if self.architecture is None or "reasoner" not in self.architecture:
            return self
        prefix = "reasoner."
        arrays = {n.removeprefix(prefix): x for n, x in self.arrays.items() if n.startswith(prefix)}
        return Stored(self.theory, self.architecture["reasoner"], arrays)

    @staticmethod
    def read(path: FilePath) -> "Stored":
        with MODEL_FILE.read(path) as (description, arrays):
            theory = Theory.from_json(description["theory"])
            return Stored(theory, description["architecture"], arrays)


class Model:
    """What `nesy.load` returns. Printing it gives its rules."""

    def __init__(self, stored: Stored, build: Callable[[Stored], Any]) -> None:
        self._stored, self._build = stored, build

    def theory(self) -> Theory:
        """The rules. Once `module` exists they are read from it, since it can be trained on."""
        return self.module.theory() if self.is_built else self._stored.theory

    @property
    def is_built(self) -> bool:
        return "module" in vars(self)

    @cached_property
    def module(self) -> Any:
        """The torch module that was saved."""
        return self._build(self._stored)

    def decide(self, concepts: World) -> World:
        """Each output's value, given each concept's. None means that the model abstains."""
        if self.is_built:
            return self.module.decide(concepts)
        return (self._reasoner if self.theory().choices else self.theory()).decide(concepts)

    @cached_property
    def _reasoner(self) -> Any:
        return self._build(self._stored.without_encoder())

    def predict(self, inputs: Any) -> dict[str, list[Any]]:
        """For each output, its value for each input, or None where the model abstains."""
        decided = self._run("predict", inputs)
        return {
            output.name: [
                None if i < 0 else output.values[i] for i in decided[output.name].tolist()
            ]
            for output in self.theory().outputs
        }

    def predict_proba(self, inputs: Any) -> dict[str, "np.ndarray"]:
        """For each output, `[inputs, values + 1]` probabilities. The last is for abstaining."""
        return self._run("predict_proba", inputs)

    def _run(self, method: str, inputs: Any) -> dict[str, Any]:
        if not hasattr(self.module, "encoder"):
            raise InputError(
                "This model has no encoder, so it reads no inputs. Give concept values to "
                "model.decide, or concept logits to model.module."
            )
        results = getattr(self.module, method)(inputs)
        return {name: result.cpu().numpy() for name, result in results.items()}

    def __str__(self) -> str:
        return theory_text(self.theory())

    def __repr__(self) -> str:
        return f"<Model of {self.theory()!r}>"
