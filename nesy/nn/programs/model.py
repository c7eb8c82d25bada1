"""A probabilistic logic program with neural predicates (Manhaeve et al., NeurIPS 2018)."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from nesy.base.files import FilePath, is_path
from nesy.circuit.circuit import Circuit
from nesy.errors import InputError, listed
from nesy.kernels.columns import Columns, is_readable
from nesy.kernels.engine import Engine, refuse_tracing
from nesy.logic.positions import by_name
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary, World
from nesy.nn.programs.answers import Answers
from nesy.nn.programs.labelling import Labelling
from nesy.nn.programs.networks import NeuralPredicates
from nesy.nn.programs.priors import Priors
from nesy.nn.running import evaluating
from nesy.programs.program import Program, task_for
from nesy.programs.questions import Goals
from nesy.records.traits import Supervision


class ProgramModel(nn.Module):
    """A DeepProbLog program with its networks, grounded and compiled once for the `queries`.

    Each variable of a query is an output, and so is each ground query. With no queries, the
    program's own are used. The networks return logits, or end in a sigmoid or a softmax. Call the
    model with a tensor for each constant that a network reads.
    """

    supervision: Supervision | None = None
    """The concept labels that it was trained with, or None if that is not recorded."""
    _home: Tensor | None

    def __init__(
        self,
        program: Program | FilePath,
        queries: Goals | None = None,
        *,
        networks: Mapping[str, nn.Module] | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if isinstance(program, str | PathLike):
            program = Program.from_file(program) if is_path(program) else Program(str(program))
        if not isinstance(program, Program):
            raise InputError(
                f"ProgramModel takes a program, its text or its path, not {type(program).__name__}."
            )
        if not isinstance(networks, Mapping | None):
            raise InputError("Give the networks by name, as in networks={'net': module}.")
        self.program, self.queries = program, queries
        self.task = task = task_for(program, queries, compiled=True)
        neural = [choice for choice in task.choices if choice.clause.is_neural]
        self.networks = NeuralPredicates(neural, task.networks, networks or {})
        self.priors = Priors(
            task.choices[len(neural) :], Vocabulary(list(task.vocabulary)[len(neural) :])
        )
        self.neural = Columns(task.neural)
        self.labelling = Labelling(task)
        # With no weights, nothing else would follow the model to a device.
        is_bare = not neural and self.priors.logits is None
        home = torch.empty(0, dtype=torch.long) if is_bare else None
        self.register_buffer("_home", home, persistent=False)
        circuit, evidence = task.circuits
        self.engine = Engine(circuit, backend, task.labels, evidence)

    @property
    def vocabulary(self) -> Vocabulary:
        """The random choices that the queries and the evidence reach."""
        return self.task.vocabulary

    @property
    def outputs(self) -> Vocabulary:
        """The ground queries, the variables, and the items of those that are lists."""
        return self.task.outputs

    @property
    def circuit(self) -> Circuit:
        """The one circuit, over the concepts and then the labels."""
        return self.engine.circuit

    def forward(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> Answers:
        refuse_tracing()
        if inputs is not None and not isinstance(inputs, Mapping):
            names = listed(f"{name}=.." for name in self.networks.inputs)
            raise InputError(f"Give the inputs by name, as in model({names}).")
        if twice := [name for name in named if name in (inputs or {})]:
            raise InputError(f"The input {listed(twice)} is given twice.")
        inputs = {**(inputs or {}), **named}
        if inputs and not self.neural.sizes:
            raise InputError(
                f"No network reads {listed(inputs)}, so call the model with no inputs."
            )
        return self.answers_for(self.with_priors(self.networks(inputs)))

    def with_priors(self, logits: Tensor) -> Tensor:
        """`[rows, columns]` of logits for all choices, from those for the neural ones."""
        if not self.neural.sizes:
            return self.priors(self._home).expand(len(logits), -1)
        logits = self.neural.checked(logits, "logits")
        if is_readable(logits):
            self.neural.check_logits(logits)
        if len(self.neural.sizes) == len(self.engine.columns.sizes):
            return logits
        return torch.cat([logits, self.priors(logits).to(logits).expand(len(logits), -1)], dim=1)

    def answers_for(self, logits: Tensor) -> Answers:
        rows = len(logits) if self.networks.inputs or len(logits) != 1 else None
        return Answers(self.engine, self.labelling, logits, rows)

    @torch.no_grad()
    def answers(self, inputs: Mapping[str, Any], *, intervene: Any = None) -> Answers:
        """As a call, but in evaluation mode. `intervene` has labels that make concepts certain."""
        with evaluating(self):
            answers = self(inputs)
        if not intervene:
            return answers
        known, _ = self.labelling.on_device(intervene, answers.rows, answers.logits.device)
        for name in by_name(intervene):
            self.vocabulary.index(self.labelling.name(name))  # This refuses an output.
        assert known is not None
        logits = answers.logits.expand(len(known), -1)
        return self.answers_for(self.engine.columns.fixed(logits, known))

    def record_supervision(self, concepts: Mapping[str, Any]) -> None:
        """Note the concept labels of the rows that you trained on, or `{}` for none.

        Labels of outputs may be among them. Each call adds to the record, which shortcut analysis
        reads.
        """
        known = self.labelling.positions(concepts)[0].numpy()
        self._keep(Supervision.of(self.vocabulary, known, self.supervision))

    def _keep(self, supervision: Supervision) -> None:
        self.supervision = supervision

    def learnt(self) -> dict[str, float]:
        """The present value of each `t(..)` probability, by its clause's head."""
        return self.priors.learnt()

    def theory(self) -> Theory:
        return self.task.theory

    def decide(self, concepts: World) -> World:
        """Each output's value, given each concept's. None means that the model abstains."""
        return self.theory().decide(concepts)

    def __reduce__(self) -> tuple[Any, ...]:
        # A ground program is too deep a graph to copy, and is quickly made again.
        given = self.program, self.queries, self.networks.by_name(), self.engine.backend
        return _rebuilt, (*given, self.priors.logits, self.training, self.supervision, self._home)


def _rebuilt(
    program: Program,
    queries: Goals | None,
    networks: Mapping[str, nn.Module],
    backend: str,
    logits: nn.Parameter | None,
    training: bool,
    supervision: Supervision | None,
    home: Tensor | None,
) -> ProgramModel:
    with torch.random.fork_rng(devices=[]):
        model = ProgramModel(program, queries, networks=networks, backend=backend)
    model.priors.logits, model.training, model.supervision = logits, training, supervision
    model._home = home
    return model
