"""`nesy.fit`: from labelled inputs to a trained model with its rules settled."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nesy.data.cells import Categories
from nesy.errors import InputError, listed, suggestion, warn
from nesy.files import FilePath
from nesy.kernels.columns import UNKNOWN
from nesy.model.digest import Digest
from nesy.nn.concept_model import ConceptModel, as_rows
from nesy.nn.concepts import Concepts
from nesy.nn.encoders.shared import SharedEncoder
from nesy.nn.ensemble import Ensemble
from nesy.nn.labels import Labels, stacked_labels
from nesy.nn.reasoners.cmr import CMR
from nesy.nn.reasoners.reasoner import check_sizes
from nesy.nn.reasoners.rule_layer import RuleLayer
from nesy.simplify.boxes import Evidence
from nesy.training.holdout import held_out, last_labels
from nesy.training.loop import SCHEMES, Augment, Plan, Rows, identity_of, train
from nesy.training.mitigation import DIVERSITY, Mitigation
from nesy.training.processes.devices import chosen_device, device_of
from nesy.training.processes.ranks import is_first, processes
from nesy.training.processes.team import Team
from nesy.training.progress import progress_bar
from nesy.training.second_search import Arrays, search_again
from nesy.training.tables.features import checked_weights

FEWEST_TO_SPLIT = 25


@dataclass(frozen=True)
class Training:
    """Figures by name. Accuracies are on the validation rows, and are empty without any.

    `ceiling` is the best accuracy that any function of the concepts has on the training rows whose
    concepts are all labelled. `losses` has each round's validation loss. An ensemble's
    accuracies are of its vote and its mean concepts, and its losses are each member's in turn.
    """

    accuracy: dict[str, float]
    concept_accuracy: dict[str, float]
    ceiling: dict[str, float]
    losses: list[float]


def fit(
    model: ConceptModel | Ensemble,
    inputs: Any,
    labels: Labels,
    *,
    concepts: Labels | None = None,
    weights: Any = None,
    validation: bool | Sequence[Any] = True,
    scheme: str = "joint",
    epochs: int | None = None,
    batch_size: int = 128,
    learning_rate: float = 0.003,
    patience: int = 3,
    reset_every: int | None = None,
    concept_weight: float = 0,
    entropy: float = 0,
    temperature: float = 0,
    reconstruction: float = 0,
    style: int = 0,
    diversity: float | None = None,
    augment: Augment | None = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Training:
    """Train a model in place, keep its best weights, and extract its rules.

    Under torchrun, every process makes this call with the same rows. All start from the first
    one's weights and end with the same model, and only the first writes and prints.

    Args:
        model: a `ConceptModel`, or an `Ensemble` of them, whose members are trained in turn.
        inputs: a tensor, an array or a DataFrame of numbers, with a row for each example. The
            model keeps a digest of a DataFrame, by which a report knows it again.
        labels, concepts: by name, a list of values with None for unknown, or a tensor of value
            positions with -1.
        weights: a weight for each row.
        validation: True to hold out a fifth of the rows, False for none, or other rows as
            `(inputs, labels)`, which concepts and then weights may follow.
        scheme: "joint" trains both parts on both losses. "independent" trains the reasoner on the
            concepts' labels. "sequential" trains the encoder first, and then holds it fixed.
        epochs: the most to run. By default, 100 rounds, each an epoch but 50 to 2,000 steps.
        batch_size: the rows of one step, in all processes together.
        learning_rate: the encoder's. Each reasoner has its own, `LEARNING_RATE`.
        patience: after this many rounds with no gain the rate falls; the third time, it stops.
        reset_every: rounds between resets of a CMR's selector, in the first half of training.
        concept_weight: for when few rows have concept labels. Each step also draws some of those
            rows, and adds this much of a label's mean loss. Rare labels are never held out. With
            the annotations that `find_shortcuts` plans, try
            `concept_weight=3, entropy=6, temperature=1`.
        entropy: the weight of `nesy.nn.entropy_loss`, which presumes balanced concepts.
        temperature: a reward for each row's entropy over its concepts, which fades to nothing in
            five rounds. It keeps the encoder from settling on a reading before labels pick one.
        reconstruction, style: the weight of `nesy.nn.Reconstruction`, and the size of its style
            code. The decoder is not kept.
        diversity: for an ensemble, the weight of `nesy.nn.diversity_loss`, which fades as
            `temperature` does. By default, 1.
        augment: a random change to make to each batch of inputs.
        checkpoint: a file to save the run in as it goes. If it exists, the run goes on from it.
            An ensemble has one for each member, with `.0`, `.1` and so on after the name.
        progress: whether to show progress on standard error.
        device: "cpu", "cuda", "cuda:N" or "mps". The model goes there, and comes back to where it
            was. Under torchrun, "cuda" gives each process its own GPU. By default, it stays put.
        seed: with the same first weights, the same seed gives the same model.
    """
    members: list[Any] = list(model.members) if isinstance(model, Ensemble) else [model]
    if not isinstance(first := members[0], ConceptModel):
        raise InputError(
            f"fit takes a nesy.nn.ConceptModel, not {type(first).__name__}. An Ensemble of "
            "ConceptModels also does; anything else trains in a loop of your own."
        )
    if diversity is not None and first is model:
        raise InputError("diversity is for a nesy.nn.Ensemble, whose members it pushes apart.")
    mitigation = Mitigation(
        concept_weight=concept_weight,
        entropy=entropy,
        temperature=temperature,
        reconstruction=reconstruction,
        style=style,
        diversity=0 if first is model else DIVERSITY if diversity is None else diversity,
    )
    if scheme not in SCHEMES:
        raise InputError(f"{scheme!r} is not a scheme. {suggestion(scheme, SCHEMES)}")
    counts = {"epochs": epochs, "reset_every": reset_every}
    check_sizes(
        1,
        batch_size=batch_size,
        patience=patience,
        **{k: n for k, n in counts.items() if n is not None},
    )
    check_sizes(0, seed=seed)
    if not 0 < learning_rate < float("inf"):
        raise InputError(f"The learning rate must be above 0, not {learning_rate!r}.")
    if reset_every and any(getattr(x.reasoner, "selector", None) is None for x in members):
        raise InputError("reset_every is for a CMR that has a selector.")
    plan = Plan(
        scheme=scheme,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        patience=patience,
        reset_every=reset_every,
        seed=seed,
    )
    team = _team(device_of(model) if device is None else chosen_device(device))
    # Apple's GPU has no float64, which the work before and after the loop needs.
    with team.working(), nullcontext() if team.device.type == "mps" else team.holding(model):
        rows = _rows(first, inputs, labels, concepts, weights)
        digests = _digests(first, inputs, rows)
        rows, other = _split(first, rows, validation, seed, keep_rare=bool(concept_weight))
        counted = rows[rows.weights > 0] if (rows.weights <= 0).any() else rows
        for member in members:
            member.prepare(counted.inputs, counted.labels, concepts=counted.known)
            member.concepts(rows.inputs[:2])  # Gives lazy modules their weights.
            _check_mitigation(member, rows, mitigation)
        team.check_same(partial(_outline, members, plan, mitigation, rows, other))
        team.adopt(model)
        _check_supervision(first, rows, scheme)
        ceiling = _ceilings(first, rows)
        scaled = [x and _scaled(x, team.device) for x in (rows, other)]
        # The caller's random stream is left as it was.
        devices = {weight.device.index for weight in model.parameters() if weight.is_cuda}
        losses = []
        for place, member in enumerate(members):
            with (
                torch.random.fork_rng(list(devices)),
                torch.enable_grad(),
                team.holding(model),
                progress_bar(progress and is_first()) as show,
            ):
                if member is not model:
                    show(f"member {place + 1} of {len(members)}", 0, 0)
                losses += train(
                    member,
                    scaled[0] or rows,
                    scaled[1],
                    replace(plan, seed=seed + place * 2**32),
                    mitigation=replace(mitigation, earlier=tuple(members[:place])),
                    augment=augment,
                    checkpoint=checkpoint
                    if member is model
                    else checkpoint and f"{checkpoint}.{place}",
                    show=show,
                    team=team,
                )
            unseen = other and (other.inputs, other.labels, other.known)
            member.settle(
                counted.inputs, counted.labels, concepts=counted.known, held_out=unseen or None
            )
            member.trained_on = (*(x for x in member.trained_on if x not in digests), *digests)
            if _encoder_learns(member) or getattr(member.encoder, "IS_FITTED_AT_ONCE", False):
                member.record_supervision(rows.known[rows.weights > 0])
            seen = _extract(member, rows, other, ceiling, seed)
            team.adopt(member)  # Another machine's rounding could have tipped a rule.
        if isinstance(model, Ensemble):
            _check_members(model, rows[rows.weights > 0])
        return team.agreed(Training(*_measured(model, other, seen), ceiling, losses))


def _team(device: torch.device) -> Team:
    if processes() == 1:
        return Team(device)
    from nesy.training.processes.fabric_team import FabricTeam

    return FabricTeam(device)


def _outline(
    members: list[ConceptModel], plan: Plan, mitigation: Mitigation, *sets: Rows | None
) -> str:
    """What all processes must share. The inputs may differ, as embeddings do by rounding."""
    shaped = [x and replace(x, inputs=torch.tensor(x.inputs.shape)) for x in sets]
    return " ".join(identity_of(member, plan, mitigation, *shaped) for member in members)


def _scaled(rows: Rows, device: torch.device) -> Rows:
    weights = rows.weights / rows.weights.mean()
    return replace(rows, weights=weights.float() if device.type == "mps" else weights)


def _measured(
    model: ConceptModel | Ensemble, other: Rows | None, seen: Concepts | None
) -> tuple[dict[str, float], dict[str, float]]:
    """The accuracies of the outputs and of the concepts, on the validation rows."""
    if other is None or seen is None:
        return {}, {}
    if isinstance(model, Ensemble):
        reasoner, answers = model.members[0].reasoner, model.predict(other.inputs)
        read = torch.stack([x.argmax(-1) for x in model.concept_probs(other.inputs).values()], -1)
    else:
        reasoner = model.reasoner
        answers, read = reasoner.predict(seen), reasoner.positions(seen)
    return (
        _accuracies(reasoner.outputs.names, torch.stack([*answers.values()], -1), other.labels),
        _accuracies(reasoner.vocabulary.names, read, other.known),
    )


def _split(
    model: ConceptModel, rows: Rows, validation: Any, seed: int, *, keep_rare: bool
) -> tuple[Rows, Rows | None]:
    """The training rows and the validation rows."""
    if validation is False:
        return rows, None
    if isinstance(validation, tuple | list) and len(validation) in (2, 3, 4):
        return rows, _rows(model, *validation)
    if validation is not True:
        raise InputError(
            "validation is True, False, (inputs, labels) or (inputs, labels, concepts)."
        )
    kept = torch.from_numpy(
        held_out(rows.labels[:, 0].numpy(), None, seed) & (len(rows) >= FEWEST_TO_SPLIT)
    )
    kept &= ~torch.from_numpy(last_labels(rows.known.numpy(), kept.numpy()))
    for column in rows.known.T if keep_rare else ():
        _, value, counts = column.unique(return_inverse=True, return_counts=True)
        kept &= (column == UNKNOWN) | (counts[value] >= FEWEST_TO_SPLIT)
    return (rows[~kept], rows[kept]) if kept.any() else (rows, None)


def _extract(
    model: ConceptModel, rows: Rows, other: Rows | None, ceiling: dict[str, float], seed: int
) -> Concepts | None:
    """Settles the rules, and gives the concepts of the validation rows."""
    reasoner, read = model.reasoner, model.concepts(rows.inputs)
    # On the scale of Kish's effective sample, a heavy row is still one witness for a rule.
    rows = replace(rows, weights=rows.weights * (rows.weights.sum() / rows.weights.square().sum()))
    extract = partial(
        reasoner.extract, read, rows.labels, concepts=rows.known, weights=rows.weights
    )
    if other is None:
        extract()
        return None
    extract(held_out=(seen := model.concepts(other.inputs), other.labels))
    if isinstance(reasoner, CMR) and reasoner.selector is None:
        search_again(
            reasoner, _arrays(reasoner, read, rows), _arrays(reasoner, seen, other), ceiling, seed
        )
    return seen


def _digests(model: ConceptModel, inputs: Any, rows: Rows) -> tuple[Digest, ...]:
    """One for a table, and none for tensors."""
    names = [str(name).strip() for name in getattr(inputs, "columns", ())]
    if not names or len(set(names)) < len(names):
        return ()
    cells = dict(zip(names, rows.inputs.double().numpy().T, strict=True))
    labels = zip(model.reasoner.outputs, rows.labels.numpy().T, strict=True)
    return (Digest.of(cells, [Categories(output.values, x) for output, x in labels]),)


def _arrays(head: CMR, predicted: Concepts, rows: Rows) -> Arrays:
    values = head.positions(predicted).cpu().where(rows.known == UNKNOWN, rows.known)
    return values.numpy(), rows.labels.numpy(), rows.weights.numpy()


def _rows(
    model: ConceptModel,
    inputs: Any,
    labels: Labels,
    concepts: Labels | None = None,
    weights: Any = None,
) -> Rows:
    inputs, reasoner = as_rows(inputs).detach(), model.reasoner
    if not len(inputs):
        raise InputError("The inputs have no rows.")
    if inputs.is_floating_point() and len(wrong := (~inputs.isfinite()).nonzero()):
        raise InputError(f"Row {int(wrong[0, 0])} of the inputs holds NaN or infinity.")
    like = torch.empty(len(inputs), 0)
    targets = stacked_labels(reasoner.outputs, labels, like)
    known = stacked_labels(reasoner.vocabulary, {} if concepts is None else concepts, like)
    weights = np.ones(len(inputs)) if weights is None else np.asarray(weights, float)
    return Rows(inputs, targets, known, torch.tensor(checked_weights(weights, len(inputs))))


def _encoder_learns(model: ConceptModel) -> bool:
    return any(weight.requires_grad for weight in model.encoder.parameters())


def _check_mitigation(model: ConceptModel, rows: Rows, mitigation: Mitigation) -> None:
    if mitigation and not _encoder_learns(model):
        names = listed(name for name, weight in mitigation.weights.items() if weight)
        raise InputError(f"The encoder has no weights to train, so {names} would change nothing.")
    if mitigation.concept_weight and not rows.annotated.any():
        raise InputError(
            "concept_weight weighs concept labels, but no training row has one. Pass concepts=, "
            "such as find_shortcuts(..).labels(truth)."
        )


def _check_supervision(model: ConceptModel, rows: Rows, scheme: str) -> None:
    def unlabelled(names: Sequence[str], labels: Tensor) -> str:
        pairs = zip(names, (labels == UNKNOWN).all(dim=0), strict=True)
        return listed(repr(name) for name, none in pairs if none)

    reasoner = model.reasoner
    if names := unlabelled(reasoner.outputs.names, rows.labels):
        raise InputError(f"No training row has a label for {names}.")
    names = unlabelled(reasoner.vocabulary.names, rows.known[rows.weights > 0])
    if isinstance(model.encoder, SharedEncoder) and rows.annotated.any():
        return  # A label of one concept teaches the network that reads them all.
    if (
        names
        and _encoder_learns(model)
        and not (isinstance(reasoner, RuleLayer) and scheme == "joint")
    ):
        warn(
            f"No training row has a label for {names}. Unless the encoder was trained before, "
            "nothing ties such a concept to its name."
        )


def _check_members(ensemble: Ensemble, rows: Rows) -> None:
    """A member that misses the labels makes the ensemble unsure of concepts that they settle."""
    scores = []
    for member in ensemble.members:
        answers = torch.stack([*member.predict(rows.inputs).values()], dim=-1).cpu()
        scores.append(float((answers == rows.labels)[rows.labels != UNKNOWN].double().mean()))
    if min(scores) < max(scores) - 0.1:
        warn(
            f"Member {scores.index(min(scores))} gets {min(scores):.0%} of the training labels "
            f"right, and the best gets {max(scores):.0%}, so its dissent is no sign of a shortcut. "
            "Lower diversity, train for longer, or leave it out of the ensemble."
        )


def _ceilings(model: ConceptModel, rows: Rows) -> dict[str, float]:
    ceilings, whole = {}, rows[(rows.known != UNKNOWN).all(dim=-1)]
    for name, labels in zip(model.reasoner.outputs.names, whole.labels.T, strict=True):
        evidence = Evidence(whole.known.numpy(), labels.numpy(), whole.weights.numpy())
        if len(evidence):
            ceilings[name] = evidence.ceiling()
        if ceilings.get(name, 1) < 0.99:
            warn(
                f"The concepts cannot determine {name!r}: rows with the same concepts have "
                "different labels, so no rules over them can be right on more than about "
                f"{ceilings[name]:.1%}. A model that passes this ceiling decides by something "
                "else. Add concepts, or check the labels."
            )
    return ceilings


def _accuracies(names: Sequence[str], answers: Tensor, labels: Tensor) -> dict[str, float]:
    right, counts = (answers.cpu() == labels) & (labels >= 0), (labels >= 0).sum(dim=0).tolist()
    hits = zip(names, right.sum(dim=0).tolist(), counts, strict=True)
    return {name: count / total for name, count, total in hits if total}
