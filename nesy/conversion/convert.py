"""`convert`: a fitted model of another library, as an exact `Model`."""

import importlib
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nesy.base.options import options_as
from nesy.conversion.columns import GivenColumns, as_value, concept_values
from nesy.conversion.ensemble import TreeEnsemble
from nesy.conversion.probes import check
from nesy.errors import InputError, NesyError, counted
from nesy.logic.vocabulary import Concept, folded
from nesy.model.arrays import by_position
from nesy.model.model import Model
from nesy.model.opening import libraries_of
from nesy.records.fitted import Fitted

_READERS = {"xgboost": "xgboost", "lightgbm": "lightgbm", "interpret": "ebm"}
"""The module that reads each library's models. Their classes derive from scikit-learn's too."""
_CONVERTED = (
    "nesy.convert takes the classifiers of scikit-learn that are made of trees, and those of "
    "XGBoost, LightGBM and EBM. For rules that imitate any other model, use nesy.distil."
)


@options_as("keywords")
def convert(
    estimator: Any, target: str = "y", *, columns: Any = None, classes: Sequence[Any] | None = None
) -> Model:
    """A fitted tree, forest, booster or EBM as a model that predicts identically, or an error.

    Proofs, differences and explanations of the result are about the estimator itself.

    Args:
        estimator: a classifier of scikit-learn, XGBoost, LightGBM or InterpretML, or a `Booster`.
        target: the name that rules and properties give to its answer.
        columns: the columns' names in order, or the training DataFrame. By default they are the
            estimator's own, or x0, x1 and so on if it has none.
        classes: names for the classes, in the order of `predict_proba`, in place of its own.
    """
    estimator, given = _unwrapped(estimator), GivenColumns.of(columns)
    with _unknown_layouts(estimator):
        ensemble = _read(estimator, given)
    if len(ensemble.classes) < 2:
        raise InputError("The model was fitted to one class, so it decides nothing.")
    labels = ensemble.classes if classes is None else classes
    if (
        isinstance(labels, str)
        or not isinstance(labels, Sized)
        or len(labels) != len(ensemble.classes)
    ):
        raise InputError(f"classes must list {counted(len(ensemble.classes), 'name')}.")
    output = Concept(target, concept_values(target, labels))
    if folded(target) in (folded(column.name) for column in ensemble.columns):
        raise InputError(f"A column is named {target!r}. Give the answer another name, as target=.")
    values = [as_value(label) for label in labels]
    theory = ensemble.theory(output, values)
    with _unknown_layouts(estimator):
        check(ensemble, theory, values)
    return Model(theory, Fitted(None), tabulate=by_position(theory))


def _unwrapped(estimator: Any) -> Any:
    """The model that a search, or a pipeline with no transform, hands its rows to."""
    while True:
        _check_estimator(estimator)
        if isinstance(estimator, BaseSearchCV):
            if not hasattr(estimator, "best_estimator_"):
                raise InputError("The search kept no model. Fit it with refit=True.")
            estimator = estimator.best_estimator_
        elif isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            for name, step in estimator.steps[:-1]:
                if step not in (None, "passthrough"):
                    raise InputError(
                        f"The pipeline's step {name!r}, a {type(step).__name__}, is not converted. "
                        "For a model of the transformed columns, convert its last step, with "
                        "columns=pipeline[:-1].get_feature_names_out()."
                    )
            estimator = estimator[-1]
        else:
            return estimator


def _check_estimator(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise InputError(f"{estimator.__name__} is a class. Convert a fitted instance of it.")
    name = type(estimator).__name__
    for method in ("predict", "predict_proba", "decision_function"):
        owner = next((x for x in type(estimator).__mro__ if method in vars(x)), None)
        is_own = owner and owner.__module__.partition(".")[0] not in ("sklearn", *_READERS)
        if is_own or method in getattr(estimator, "__dict__", ()):
            raise InputError(f"This {name} has its own {method}. {_CONVERTED}")
    if not hasattr(estimator, "__sklearn_tags__"):
        return
    if is_regressor(estimator):
        raise InputError(f"{name} is a regressor, and only classifiers are converted.")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(f"This {name} is not fitted. Call its fit first.") from None


def _read(estimator: Any, given: GivenColumns) -> TreeEnsemble:
    """Only the estimator's own library is imported."""
    libraries = libraries_of(estimator)
    module = next((_READERS[x] for x in _READERS if x in libraries), "scikit_learn")
    ensemble = importlib.import_module(f"nesy.conversion.{module}").read(estimator, given)
    if ensemble is None:
        raise InputError(f"A {type(estimator).__name__} is not converted. {_CONVERTED}")
    return ensemble


@contextmanager
def _unknown_layouts(estimator: Any) -> Iterator[None]:
    try:
        yield
    except NesyError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"This {type(estimator).__name__} is laid out in a way that nesy does not know "
            f"({error!r:.200}). It may come from another version of its library."
        ) from error
