"""The one training loop: rounds of Adam, each ended by a validation and a checkpoint."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nesy.errors import InputError
from nesy.files import FilePath
from nesy.kernels.columns import UNKNOWN
from nesy.nn.concept_model import ConceptModel
from nesy.nn.concepts import Concepts
from nesy.nn.encoders.encoder import Encoder, Lesson
from nesy.training.checkpoints import Progress, Run
from nesy.training.mitigation import Mitigation
from nesy.training.processes.team import Team

SCHEMES = {"joint": ("joint",), "independent": ("labels",), "sequential": ("encoder", "reasoner")}
"""The stages of each way to train a concept bottleneck."""

_MOST_ROUNDS, _WARM_UP, _SLOWINGS = 100, 25, 3
_FADING = 5
"""The rounds over which the terms for exploring fade, unless that is most of the run."""
_DECODING = 0.003
"""The learning rate of the decoder, whose inputs have one scale whatever the encoder is."""
_SHORTEST, _LONGEST = 50, 2000
"""A round is an epoch, within these limits on its steps."""
_HASHED = 4096
"""The rows that are copied at a time, to take their digest."""


@dataclass(frozen=True, eq=False)
class Rows:
    """`labels` and `known` are `[rows, outputs]` and `[rows, concepts]` of value positions."""

    inputs: Tensor
    labels: Tensor
    known: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Tensor | slice) -> "Rows":
        return Rows(self.inputs[rows], self.labels[rows], self.known[rows], self.weights[rows])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def annotated(self) -> Tensor:
        """Which rows have a concept label that counts."""
        return (self.known != UNKNOWN).any(dim=-1) & (self.weights > 0)


@dataclass(frozen=True, kw_only=True)
class Plan:
    scheme: str
    epochs: int | None
    batch_size: int
    learning_rate: float
    patience: int
    reset_every: int | None
    seed: int


Augment = Callable[[Tensor], Tensor]
Show = Callable[[str, int, int], None]
"""Is told of the state in words, the steps taken, and the most that there will be."""


def train(
    model: ConceptModel,
    rows: Rows,
    held_out: Rows | None,
    plan: Plan,
    *,
    mitigation: Mitigation,
    augment: Augment | None,
    checkpoint: FilePath | None,
    show: Show,
    team: Team,
) -> list[float]:
    """Leaves the model with its best weights, and gives each round's validation loss."""
    rates = (model.encoder, plan.learning_rate), (model.reasoner, model.reasoner.LEARNING_RATE)
    groups = [
        {"params": weights, "lr": rate, "full": rate}
        for part, rate in rates
        if (weights := [weight for weight in part.parameters() if weight.requires_grad])
    ]
    if not groups and getattr(model.encoder, "IS_FITTED_AT_ONCE", False):
        return []
    if not groups:
        raise InputError("The model has no weights to train.")
    torch.manual_seed(plan.seed % 2**63)
    if decoder := mitigation.decoder(model, rows.inputs):
        groups.append({"params": list(decoder.parameters()), "lr": _DECODING, "full": _DECODING})
    identity = identity_of(model, plan, mitigation, rows, held_out) if checkpoint else ""
    run = Run(model, torch.optim.Adam(groups, fused=True), identity, team, decoder=decoder)
    if run.resume(checkpoint):
        show(f"resuming from {checkpoint}", 0, 0)
    with team.training([model] if decoder is None else [model, decoder]):
        _rounds(run, rows, held_out, plan, mitigation, augment, checkpoint, show)
    model.eval()
    return run.progress.losses


def _rounds(
    run: Run,
    rows: Rows,
    held_out: Rows | None,
    plan: Plan,
    mitigation: Mitigation,
    augment: Augment | None,
    checkpoint: FilePath | None,
    show: Show,
) -> None:
    model: Any = run.model
    team, annotated = run.team, rows.annotated.nonzero()[:, 0]
    epoch = math.ceil(len(rows) / plan.batch_size)
    length = min(max(epoch, _SHORTEST), _LONGEST)
    most = length * _MOST_ROUNDS if plan.epochs is None else epoch * plan.epochs
    stages, next_save = SCHEMES[plan.scheme], 0.0
    while (now := run.progress).stage < len(stages):
        stage = stages[now.stage]
        # Seeding each round makes a resumed run the same as one that never stopped.
        team.seed(
            int(np.random.SeedSequence([plan.seed, now.stage, now.step]).generate_state(1)[0])
        )
        if plan.reset_every and len(now.losses) % plan.reset_every == 0 < 2 * now.step < most:
            model.reasoner.reset_selector()
            team.adopt(model.reasoner)
            now.waited = 0
        model.train().encoder.train(stage != "reasoner")
        losses, terms = [], Mitigation() if stage == "reasoner" else mitigation
        for batch in _batches(rows, plan.batch_size, min(length, most - now.step)):
            share = min(1, (now.step + 1) / min(_WARM_UP, most / 10 + 1), 3 * (1 - now.step / most))
            for group in run.optimizer.param_groups:
                group["lr"] = group["full"] * share * 0.3**now.slowed
            drawn = len(batch)
            if terms.concept_weight:
                batch += rows[annotated[torch.randint(len(annotated), [math.ceil(drawn / 4)])]]
            inputs = model.placed(batch.inputs)
            batch = replace(batch, inputs=inputs if augment is None else augment(inputs))
            heat = max(0, 1 - now.step / min(_FADING * length, 0.6 * most))
            losses.append(_step(run, batch, drawn, stage, terms, heat))
            now.step += 1
            show(f"loss {np.mean(losses[-20:]):.3f}", now.step, most)
        team.adopt(model, only_buffers=True)
        loss = _validation_loss(run, held_out, plan, stage, terms) if held_out else np.mean(losses)
        _judge(run, team.agreed(float(loss)), plan, keep=bool(held_out))
        if now.step >= most or now.slowed >= _SLOWINGS:
            if run.best:
                model.load_state_dict(run.best)
            run.progress, run.best = Progress(now.stage + 1, losses=now.losses), {}
        if checkpoint is not None and (time.monotonic() >= next_save or run.progress is not now):
            start = time.monotonic()
            run.write(checkpoint)
            next_save = start + 10 * (time.monotonic() - start)  # A tenth of the time, at most.


def _batches(rows: Rows, size: int, count: int) -> Iterator[Rows]:
    """Batches of one size, since a last one of a single row would break a batch norm."""
    size = min(size, len(rows))
    orders = [torch.randperm(len(rows)) for _ in range(math.ceil(count * size / len(rows)))]
    return (rows[order] for order in torch.cat(orders).split(size)[:count])


def _judge(run: Run, loss: float, plan: Plan, *, keep: bool) -> None:
    """After `patience` rounds with no real gain, slow down. The third time is the end."""
    now = run.progress
    now.losses.append(loss)
    gain = math.inf if now.least_loss is None else now.least_loss - loss
    now.waited = 0 if gain > 0.002 + 0.002 * abs(loss) else now.waited + 1
    if gain > 0:
        now.least_loss = loss
        if keep:
            run.best = {name: x.clone() for name, x in run.model.state_dict().items()}
    if now.waited >= plan.patience:
        now.waited, now.slowed = 0, now.slowed + 1


def _read(run: Run, batch: Rows, stage: str) -> tuple[Concepts, Tensor]:
    """The concepts, and each row's weighted loss by the encoder's own terms."""
    model: Any = run.model
    inputs, encoder = model.placed(batch.inputs), model.encoder
    labels, known, weights = (
        x.to(inputs.device) for x in (batch.labels, batch.known, batch.weights)
    )
    with run.team.sharing(encoder.backbone if isinstance(encoder, Encoder) else encoder):
        if stage == "reasoner":
            with torch.no_grad():
                return Concepts.of(encoder(inputs)), 0 * weights
        found, own = model._taught(Lesson(inputs, labels, known), with_task=stage == "joint")
    return found, own * weights


def _loss(run: Run, found: Concepts, batch: Rows, stage: str, terms: Mitigation) -> Tensor:
    """Each row's weighted loss."""
    model: Any = run.model
    device = found.logits.device
    labels, known = batch.labels.to(device), batch.known.to(device)
    if found.logits.isnan().any():
        return found.logits.sum(dim=-1)
    if stage in ("joint", "reasoner"):
        loss = model.reasoner.loss(found, labels, concepts=known)
    else:
        loss = model.reasoner.concept_loss(found, known)
    if stage == "labels" and model.reasoner._learns:
        given = model.reasoner.intervene(found.map(Tensor.detach), known)
        loss = loss + model.reasoner.loss(given, labels, concepts=known)
    if terms.reconstruction and run.decoder:
        loss = loss + terms.reconstruction * run.decoder(found.logits, batch.inputs)
    return loss * batch.weights.to(device)


def _step(run: Run, batch: Rows, drawn: int, stage: str, terms: Mitigation, heat: float) -> float:
    loss, value = run.team.forward(partial(_objective, run, batch, drawn, stage, terms, heat))
    run.optimizer.zero_grad()
    if loss.requires_grad:
        run.team.backward(loss)
    run.optimizer.step()
    return value


def _objective(
    run: Run, batch: Rows, drawn: int, stage: str, terms: Mitigation, heat: float
) -> tuple[Tensor, float]:
    """The loss, and the value to report. Rows after the first `drawn` give only concept labels."""
    model: Any = run.model
    (found, own), main, extra = _read(run, batch, stage), batch[:drawn], batch[drawn:]
    loss = _loss(run, found[:drawn] if extra else found, main, stage, terms).mean()
    loss = loss + own[:drawn].mean()
    if terms:
        loss = loss + terms.balance(model, found.logits[:drawn], main.weights)
        loss = loss + terms.annotation(model, found.logits[drawn:], extra.known, extra.weights)
    if not math.isfinite(value := loss.item()):
        raise InputError(f"The loss is {value} at step {run.progress.step}. {_cause(model, batch)}")
    if heat and terms:  # Left out of the value, by which the rounds are compared.
        exploration = terms.exploration(model, found.logits[:drawn], main.inputs)
        loss = loss + heat * (exploration * main.weights.to(exploration)).mean()
    return loss, value


@torch.no_grad()
def _validation_loss(run: Run, rows: Rows, plan: Plan, stage: str, terms: Mitigation) -> float:
    model: Any = run.model.eval()
    total, parts = 0.0, []
    for start in range(0, len(rows), plan.batch_size):
        batch = rows[start : start + plan.batch_size]
        found, own = _read(run, batch, stage)
        total += (own + _loss(run, found, batch, stage, terms)).sum().item()
        parts += [found.logits] if terms else []
        if not math.isfinite(total):
            raise InputError(f"The validation loss is {total}. {_cause(model, batch)}")
    if not terms:
        return total / len(rows)
    logits = torch.cat(parts)  # The rows may be sorted, so one batch says nothing of balance.
    balance = terms.balance(model, logits, rows.weights)
    return total / len(rows) + float(
        balance + terms.annotation(model, logits, rows.known, rows.weights)
    )


@torch.no_grad()
def _cause(model: ConceptModel, batch: Rows) -> str:
    if not batch.inputs.isfinite().all():
        return "Some inputs are NaN or infinite once they are augmented or cast."
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            return f"The weights {name} are no longer finite. Lower the learning rate."
    concepts = model.concepts(batch.inputs)
    if not concepts.logits.isfinite().all():
        return "The encoder gives logits that are not finite. Scale the inputs, or lower the rate."
    outputs = zip(model.reasoner.outputs, model.reasoner(concepts).values(), strict=True)
    for (output, log_probs), labels in zip(
        outputs, batch.labels.T.to(concepts.logits.device), strict=True
    ):
        never = log_probs.gather(-1, labels.clamp(min=0)[:, None])[:, 0] == -math.inf
        if len(wrong := labels[never & (labels != UNKNOWN)]):
            return (
                f"The rules can never give the label {output.name} = {output.values[wrong[0]]!r}."
            )
    return "A row's concept labels may rule out its label, or the learning rate may be too high."


def identity_of(model: ConceptModel, plan: Plan, mitigation: Mitigation, *sets: Rows | None) -> str:
    """A digest of a run's data, options and networks, but not of the first weights."""
    reasoner = model.reasoner
    shapes = [(name, list(weight.shape)) for name, weight in model.named_parameters()]
    options = [(type(part).__name__, getattr(part, "options", None)) for part in model.modules()]
    described = astuple(plan), shapes, options, reasoner.vocabulary, reasoner.outputs
    digest = hashlib.sha256(repr((described, reasoner._given())).encode() + mitigation.identity())
    for rows in filter(None, sets):
        wholes = rows.inputs, rows.labels, rows.known, rows.weights
        for part in (part for whole in wholes for part in whole.split(_HASHED)):
            dense = part.cpu().flatten().clone(memory_format=torch.contiguous_format)
            digest.update(dense.view(torch.uint8).numpy().data)
    return digest.hexdigest()
