"""`as_model`, `load` and `save`. Only this module looks at what a user passed as a model."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard, runtime_checkable

from nesy.base.files import FilePath, is_path
from nesy.errors import InputError, listed
from nesy.logic.theory import HasTheory, Theory
from nesy.model.arrays import by_position, is_converted
from nesy.model.model import Decider, Model
from nesy.model.networks import Networks
from nesy.programs.program import Program
from nesy.programs.python_predicates import Functions
from nesy.records.model_file import FUNCTION, own_networks
from nesy.records.reading import read_model, rules_or_program

if TYPE_CHECKING:
    from torch import nn

ModelLike: TypeAlias = Model | Theory | HasTheory | str | os.PathLike[str]
"""What `as_model` takes. Programs, classifiers and nesy's torch modules all have a `theory()`."""


@runtime_checkable
class Wrapper(Protocol):
    """Something that keeps a `Model` inside, as an estimator does."""

    def __nesy_model__(self) -> Model: ...


def as_model(given: ModelLike, networks: "Mapping[str, nn.Module] | None" = None) -> Model:
    """From a path, the text of rules or of a program, a theory, an estimator or a torch module.

    `networks` is as for `load`, and goes with a path.
    """
    if isinstance(given, str | os.PathLike) and is_path(given) and _suffix(given) != ".pl":
        return load(given, networks=networks)
    if networks:
        raise InputError("networks goes with the path of a .nesy file, as in nesy.load.")
    if isinstance(given, Model):
        return given
    if isinstance(given, str) and not is_path(given):
        return Model(rules_or_program(given))
    if isinstance(given, str | os.PathLike):
        return Model(Program.from_file(given))
    if isinstance(given, Wrapper):
        return given.__nesy_model__()
    if "nesy.nn" in sys.modules:  # Otherwise it is no module of ours, and torch need not load.
        from nesy.nn.serialisation import ModelModule, uncompiled_module

        if isinstance(module := uncompiled_module(given), ModelModule):
            return Model(Networks(module=module))
    if isinstance(given, Theory | HasTheory):
        decider = given if isinstance(given, Theory | Decider) else given.theory()
        return Model(decider, dependent=_declares_dependence(given))
    if libraries_of(given) & {"sklearn", "xgboost", "lightgbm"}:
        raise InputError(
            f"A {type(given).__name__} is another library's model. If it is made of trees, pass "
            "nesy.convert(estimator, target='y'), which predicts identically."
        )
    raise InputError(
        "Expected a model, a reasoner or a theory, or the path or the text of one, not "
        f"{type(given).__name__}."
    )


def libraries_of(given: object) -> set[str]:
    """The packages of its class and of that class's bases. None of them has to be imported."""
    return {base.__module__.partition(".")[0] for base in type(given).__mro__}


def _declares_dependence(given: Any) -> bool:
    """Whether a user's own kind of model, its encoder or a module inside it says `dependent`."""
    modules = given.modules() if callable(getattr(given, "modules", None)) else ()
    parts = given, getattr(given, "encoder", None), *modules
    return any(getattr(part, "dependent", False) for part in parts)


def is_model_like(given: object) -> TypeGuard[ModelLike]:
    """For a parameter that also takes a function or data."""
    # A DataFrame has an attribute for each column, so one named "theory" is no method.
    has_theory = callable(getattr(given, "theory", None))
    return isinstance(given, str | os.PathLike | Theory) or has_theory


def save(model: ModelLike, path: FilePath) -> None:
    """Write a model, classifier, reasoner or theory.

    Only an earlier model file is replaced, and a failure leaves it whole.
    """
    check_suffix(path)
    as_model(model).to_file().write(path)


def check_suffix(path: FilePath) -> None:
    if _suffix(path) in (".rules", ".pl"):
        raise InputError(f"{path} would be read back as text. Name a model file NAME.nesy.")


def load(
    path: FilePath,
    *,
    networks: "Mapping[str, nn.Module] | None" = None,
    predicates: Functions | None = None,
    function: Callable[[Any], Any] | None = None,
) -> Model:
    """Open a model file, a `.rules` file, or the rules of a `.pl` program. No code is run from any.

    A network of your own is stored as weights alone. To predict with it, pass a fresh one, as in
    `networks={"encoder": CNN()}`, or by the names that a program gives them. The
    rules can be read and verified without. A program's Python `predicates` are passed again too,
    and so is the `function` of a `BlackBox`.
    """
    if function is not None:
        return _with_function(path, function, networks or {}, predicates)
    if predicates and _suffix(path) == ".pl" and not networks:
        return Model(Program.from_file(path, predicates=predicates).theory())
    model = Model.from_file(read_model(path), networks, predicates)
    if predicates and model.program is None:
        raise InputError("Only a trained program takes predicates, and this model is none.")
    if networks and model.networks is None:
        raise InputError(f"The model has no place for the network {listed(map(repr, networks))}.")
    if networks or (predicates and model.networks and not model.networks.own_networks):
        _ = model.module  # A network that does not fit is refused now, not at first use.
    if model.fitted and isinstance(theory := model.decider, Theory) and is_converted(theory):
        return replace(model, tabulate=by_position(theory))
    return model


def _with_function(
    path: FilePath, function: Any, networks: Mapping[str, Any], predicates: Functions | None
) -> Model:
    file = None if _suffix(path) == ".pl" else read_model(path)
    if file is None or own_networks(file.architecture).get("reasoner") != FUNCTION:
        raise InputError("Only a BlackBox takes a function, and this model has none.")
    if not callable(function):
        raise InputError(f"function must be a function, not a {type(function).__name__}.")
    if predicates or "reasoner" in networks:
        raise InputError("A BlackBox takes only its function, and no predicates or network.")
    model = Model.from_file(file, {**networks, "reasoner": function})
    if networks:
        _ = model.module
    return model


def _suffix(path: FilePath) -> str:
    return Path(path).suffix.lower()
