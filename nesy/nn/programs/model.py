"""`ProgramModel`, and the distribution that it gives for a batch of inputs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nesy.circuit.circuit import Circuit
from nesy.circuit.probs import TOLERANCE
from nesy.circuit.sums import offsets
from nesy.errors import InputError, listed, suggestion
from nesy.kernels.columns import UNKNOWN, Columns
from nesy.kernels.evaluator import BACKENDS, evaluator_for
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary, World
from nesy.model.crisp import decide_rows
from nesy.nn.programs.labels import Labelling
from nesy.nn.programs.networks import Networks
from nesy.nn.programs.priors import Priors
from nesy.programs.program import Program, task_for
from nesy.programs.questions import Goals


class ProgramModel(nn.Module):
    """A program with its networks, grounded and compiled once for the `queries`.

    Each variable of a query is an output, and so is each ground query. With no queries, the
    program's own are used. The networks return logits. Call the model with a tensor for each
    constant that a network reads.
    """

    def __init__(
        self,
        program: Program,
        queries: Goals | None = None,
        *,
        networks: Mapping[str, nn.Module] | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(program, Program):
            raise InputError(
                f"ProgramModel takes a nesy.Program, not {type(program).__name__}. Make one with "
                "nesy.Program(text) or nesy.Program.from_file(path)."
            )
        if backend not in BACKENDS:
            raise InputError(f"{backend!r} is not a backend. {suggestion(backend, BACKENDS)}")
        if not isinstance(networks, Mapping | None):
            raise InputError("Give the networks by name, as in networks={'net': module}.")
        self.program, self.queries, self.backend = program, queries, backend
        self._task = task = task_for(program, queries)
        neural = [choice for choice in task.choices if choice.clause.is_neural]
        self.networks = Networks(neural, task.networks, networks or {})
        self.priors = Priors(task.choices[len(neural) :])
        self._neural = Columns(Vocabulary(list(task.vocabulary)[: len(neural)]))
        self._labelling = Labelling(task)
        related, evidence = task.circuits
        self._related, self._evidence = evaluator_for(related), evidence and evaluator_for(evidence)
        self._starts = offsets(len(concept.values) for concept in related.vocabulary).tolist()

    @property
    def vocabulary(self) -> Vocabulary:
        """The random choices that the queries and the evidence reach."""
        return self._task.vocabulary

    @property
    def outputs(self) -> Vocabulary:
        """The ground queries, the variables, and the items of those that are lists."""
        return self._task.outputs

    @property
    def circuit(self) -> Circuit:
        """The one circuit, over the concepts and then the labels."""
        return self._related.circuit

    def forward(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> "Answers":
        if not isinstance(inputs, Mapping | None):
            names = listed(f"{name}=.." for name in self.networks.inputs)
            raise InputError(f"Give the inputs by name, as in model({names}).")
        inputs, log_weights = {**(inputs or {}), **named}, self.priors()[None]
        if self._neural.vocabulary:
            logits = self._neural.checked(self.networks(inputs), "logits")
            if logits.is_cpu:
                self._neural.check_logits(logits)
            neural = self._neural.log_weights(logits)
            fixed = log_weights.to(neural).expand(len(neural), -1)
            log_weights = torch.cat([neural, fixed], dim=1) if fixed.shape[1] else neural
        elif inputs:
            raise InputError(f"No network reads {listed(inputs)}, so call the model with no inputs.")
        return Answers(self, log_weights if log_weights.element_size() > 2 else log_weights.float())

    def learnt(self) -> dict[str, float]:
        """The present value of each `t(..)` probability, by its clause's head."""
        return self.priors.learnt()

    def theory(self) -> Theory:
        return self._task.theory

    def decide(self, concepts: World) -> World:
        """Each output's value, given each concept's. None means that the model abstains."""
        return self.theory().decide(concepts)

    def __reduce__(self) -> tuple[Any, ...]:
        # A ground program is too deep a graph to copy, and is quickly made again.
        networks = dict(zip(self.networks.names, self.networks.each, strict=True))
        return _rebuilt, (self.program, self.queries, networks, self.backend, self.priors.logits, self.training)


def _rebuilt(
    program: Program, queries: Goals | None, networks: Any, backend: str, logits: Any, training: bool
) -> ProgramModel:
    with torch.random.fork_rng(devices=[]):
        model = ProgramModel(program, queries, networks=networks, backend=backend)
    model.priors.logits, model.training = logits, training
    return model


class Answers:
    """The program's distribution for each row of a batch, given the program's evidence.

    Labels map an output, a variable or a concept to a tensor or a list with an entry for each row,
    or to one value for all rows. Numbers are the values themselves; where values are names, a
    tensor holds their positions. None, NaN, and -1 where that is no value, mark a missing label.
    """

    def __init__(self, model: ProgramModel, log_weights: Tensor) -> None:
        self._model, self._log_weights = model, log_weights

    def log_prob(self, labels: Mapping[str, Any]) -> Tensor:
        """`[rows]`: the exact log-probability of all of a row's labels together."""
        model = self._model
        weights, known = self._weights(model._labelling.positions(labels))
        result = self._total(model._related, weights) + known
        if model._evidence is None:
            return result
        return result - self._total(model._evidence, self._weights({})[0])

    def probs(self, name: str, *, given: Mapping[str, Any] | None = None) -> Tensor:
        """`[rows, values]` for a concept or an output, or `[rows]` for a Boolean one. No gradient.

        An output's probabilities sum to less than 1 where the query may have no answer.
        """
        model, names = self._model, self._model._labelling.names
        if (name := model._labelling.name(name)) not in names:
            items = listed(y for y in names.names if y.startswith(f"{name}["))
            raise InputError(f"{name} is a list, so ask for one of its items: {items}.")
        index, positions = names.index(name), model._labelling.positions(given or {})
        span = slice(model._starts[index], model._starts[index] + len(names[name].values))
        with torch.inference_mode(False), torch.enable_grad():
            weights = self._weights(positions)[0].detach().double().clone()
            scale = self._total(model._related, weights)
            if len(rows := (scale == -math.inf).nonzero()):
                raise InputError(f"What is given in row {int(rows[0])} is impossible.")
            if name in model.outputs:
                weights = self._weights(positions, opened=name)[0].detach().double().clone()
            total = self._total(model._related, weights.requires_grad_())
            # The derivative by a value's log-weight is the share of the total that uses it.
            shares = torch.autograd.grad(total.sum(), weights)[0][:, span]
        weights, total = weights.detach(), total.detach()
        if name in model.outputs:
            shares = shares * (total - scale).exp()[:, None]
        elif names[name].is_boolean:  # The circuit leaves it out wherever it does not matter.
            shares = shares + (1 - shares.sum(-1, keepdim=True)).clamp(min=0) * weights[:, span].exp()
        shares = shares.clamp(max=1).to(self._log_weights.dtype)
        return shares[:, 1] if names[name].is_boolean else shares

    def predict(self) -> dict[str, Any]:
        """The program's answers when each concept takes its likeliest value. Proofs are about this.

        Numbers and truths come as a tensor, with a dimension for a list of one length; other
        values come as a list. No answer is -1 among whole numbers from 0, NaN, or None.
        """
        model, weights = self._model, self._log_weights.detach()
        blocks = Columns(model.vocabulary).blocks(weights, values=True)
        positions = torch.cat([weights[:, :0].long(), *(x.argmax(-1) for _, x in blocks)], dim=1)
        decided = decide_rows(model.theory(), positions.cpu().numpy())
        by_name = dict(zip(model.outputs.names, decided.T, strict=True))
        return model._labelling.answers(by_name, weights.device)

    def _total(self, evaluator: Any, weights: Tensor) -> Tensor:
        return evaluator(weights, self._model.backend, True, TOLERANCE, weights.is_cpu)[:, 0]

    def _weights(self, positions: dict[str, list[int]], opened: str = "") -> tuple[Tensor, Any]:
        """The circuit's input, and the log-probability of the concepts that labels fix in it.

        In a row with no label for the output `opened`, each of its values weighs one.
        """
        model, task, weights = self._model, self._model._task, self._log_weights
        counts = {len(column): name for name, column in positions.items() if len(column) != 1}
        rows = len(weights) if model.networks.inputs else next(iter(counts), 1)
        for count, name in counts.items():
            if count != rows:
                raise InputError(f"Expected {rows} labels for {name}, one for each row, not {count}.")
        columns = {name: np.array(x, np.int64) for name, x in positions.items()}
        weights, known = weights.expand(rows, -1), 0
        starts, first = model._starts, len(task.vocabulary)
        if concepts := [name for name in columns if name in task.vocabulary]:
            chosen = np.full((rows, first), UNKNOWN)
            for name in concepts:
                chosen[:, task.vocabulary.index(name)] = columns[name]
            layout, fixed = Columns(task.vocabulary), torch.from_numpy(chosen).to(weights.device)
            one_hot = layout.one_hot(fixed)
            known = weights.where(one_hot, 0).sum(dim=1)  # type: ignore[assignment]
            weights = weights.where(layout.by_value(fixed < 0), torch.where(one_hot, 0, -math.inf))
        labels, every = np.full((rows, starts[-1] - starts[first]), -np.inf, np.float32), np.arange(rows)
        for index, output in enumerate(task.outputs, first):
            column, start = columns.get(output.name, UNKNOWN), starts[index] - starts[first]
            labels[every, start + column % (len(output.values) + 1)] = 0
            if output.name == opened:
                unknown = labels[:, start + len(output.values)]
                labels[unknown == 0, start : start + len(output.values)] = 0
                unknown[:] = -np.inf
        for index, query in enumerate(task.open, first + len(task.outputs)):
            asked = np.full(rows, any(part.name == opened for part in query.outputs))
            for part in (*query.roots, *query.outputs):
                asked |= columns.get(part.name, UNKNOWN) != UNKNOWN
            labels[every, starts[index] - starts[first] + asked] = 0
        return torch.cat([weights, torch.from_numpy(labels).to(weights)], dim=1), known
