"""Differential testing of a converted model against its library, on rows at its thresholds.

The readers rest on how each library is known to behave. If a version behaves otherwise, this is
what stops a wrong model.
"""

import random
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nesy.base.names import fresh_name
from nesy.conversion.columns import InputColumn
from nesy.conversion.ensemble import TreeEnsemble
from nesy.conversion.rounding import above
from nesy.data.cells import Categories, Cells
from nesy.data.crisp import holding, row_of
from nesy.errors import InputError
from nesy.language.printing import world_text
from nesy.logic.formula import Formula, names_in
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import MISSING, Value
from nesy.model.dataset import Dataset
from nesy.model.predictions import Predictions

_ROWS = 512
_TOLERANCES = {"float32": 1e-6, "float64": 1e-12}
"""For probabilities. The libraries' `exp` differs from NumPy's in its last bits."""


def check(ensemble: TreeEnsemble, theory: Theory, labels: Sequence[Value]) -> None:
    """Raise unless each probe has the library's class, probabilities and, to the bit, sums."""
    cells = _probes(ensemble)
    frame = pd.DataFrame({x.name: _as_given(x, cells[x.name]) for x in ensemble.columns})
    theirs = ensemble.ask(frame)
    ours, [output] = Predictions(theory, None, Dataset(), (cells, _ROWS)), theory.outputs
    order = np.array([output.position(label) for label in labels])
    sums = ours.points[output.name][:, order[-len(ensemble.sums) :]]
    their_sums = sums if theirs.sums is None else theirs.sums
    gaps = abs(ours.probabilities()[output.name][:, order] - theirs.probs)
    agreements = {
        "score": (sums == np.reshape(their_sums, sums.shape)).all(axis=1),
        "class": ours.answers[output.name] == order[theirs.classes.astype(int)],
        "probability": (gaps <= _TOLERANCES[ensemble.floats.dtype]).all(axis=1),
    }
    for what, agrees in agreements.items():
        if not agrees.all():
            row = world_text(row_of(cells, list(cells), int(agrees.argmin())))
            raise InputError(
                f"The conversion would not be exact: the model gives another {what} on "
                f"{(~agrees).sum()} of {_ROWS} trial rows, as where {row:.300}. It has a setting, "
                "or its library a version, that nesy does not know."
            )


def _probes(ensemble: TreeEnsemble) -> dict[str, Cells]:
    """Each row is sent to some leaf, with its numbers at the very edges of that leaf's path."""
    generator = random.Random(0)
    pools = {x.name: _candidates(x, ensemble.largest) for x in ensemble.columns}
    picks = {name: generator.choices(range(len(pool)), k=_ROWS) for name, pool in pools.items()}
    trees = [tree for own in ensemble.sums for tree in own.trees]
    for row in range(_ROWS if trees else 0):
        leaf = generator.choice(generator.choice(trees).leaves)
        for name, allowed in _allowed(leaf, pools).items():
            if places := np.flatnonzero(allowed).tolist():
                edges = places[0], places[-1], generator.choice(places)
                picks[name][row] = generator.choice(edges)
    return {name: pool[np.array(picks[name])] for name, pool in pools.items()}


def _allowed(leaf: Formula, pools: Mapping[str, Cells]) -> dict[str, np.ndarray]:
    """Which of each column's candidates pass the tests on the way to the leaf."""
    allowed: dict[str, np.ndarray] = {}
    for test in leaf.args if leaf.op == "and" else [leaf]:
        [name] = names_in([test])
        allowed[name] = allowed.get(name, True) & holding(test, pools, len(pools[name]))
    return allowed


def _candidates(column: InputColumn, largest: float) -> Cells:
    """The numbers on both sides of each cut, in order, or else the categories, and some blanks."""
    if column.values:
        takes_unseen = column.takes_unseen and not column.concept.is_boolean
        values = (*column.values, *([_unseen(column.values)] if takes_unseen else []))
        return Categories(values, np.arange(MISSING if column.takes_blanks else 0, len(values)))
    numbers = np.unique([0, 1, -1e30, 1e30, *column.cuts, *map(above, column.cuts)])
    numbers = numbers[abs(numbers) <= largest]
    blanks = 1 + len(numbers) // 10 if column.takes_blanks else 0
    # In the middle, so that the first and the last that a path allows are numbers.
    return np.insert(numbers, len(numbers) // 2, [np.nan] * blanks)


def _unseen(values: list[Value]) -> Value:
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) == len(values):
        return int(max(numbers)) + 1
    return fresh_name("unseen", set(map(str, values)))


def _as_given(column: InputColumn, cells: Cells) -> np.ndarray | pd.Categorical:
    """The cells as the library takes them."""
    if not isinstance(cells, Categories):
        return cells
    categories = [*column.categories, *cells.values[len(column.categories) :]]
    return pd.Categorical.from_codes(cells.codes, categories)
