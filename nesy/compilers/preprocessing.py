"""Simplifying clauses to an equivalent formula, as a circuit needs: no variable is eliminated."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nesy.compilers.clauses import NO_OWNER, ClauseList
from nesy.compilers.native.library import Run
from nesy.compilers.top_down.probing import Probing, probe
from nesy.compilers.top_down.propagation import FALSE, OPEN, TRUE, assign_units

_TICKS_PER_LITERAL = 200


class Simplified(NamedTuple):
    """The formula is the `units` and the `clauses`, which share no variable. It has the `model`."""

    clauses: ClauseList
    units: np.ndarray
    model: np.ndarray


def simplify(
    variables: int, clauses: ClauseList, run: Run, *, substitute: bool
) -> Simplified | None:
    """The normalised clauses without the backbone that is found, or None if they have no model.

    With `substitute`, a literal that equals an earlier one is left only in two clauses that say so.
    No clause then has an owner.
    """
    sizes = clauses.sizes
    units = np.flatnonzero(np.bincount(clauses.literals[clauses.starts[:-1][sizes == 1]]))
    if (sizes == 0).any() or (np.diff(units >> 1) == 0).any():
        return None
    clauses = clauses.select(np.flatnonzero(sizes > 1))
    state = Probing(variables, clauses.starts, clauses.literals)
    state.budget = _TICKS_PER_LITERAL * len(clauses.literals)
    assign_units(state, units)
    run(probe, state)
    if not state.is_satisfiable:
        return None

    value = np.asarray(state.value)[: 2 * variables]
    found = value[clauses.literals]
    clauses = clauses.without(found == FALSE, found == TRUE)
    is_disowned = substitute | np.append(value[::2] != OPEN, True)[clauses.owners]
    clauses = replace(clauses, owners=np.where(is_disowned, NO_OWNER, clauses.owners))
    units, equal = np.flatnonzero(value == TRUE), np.array(state.equal, np.int64)
    replaced = np.flatnonzero((equal != np.arange(len(equal))) & (value == OPEN))
    if substitute and len(replaced):
        links = ClauseList.of_rows(np.stack([equal[replaced] ^ 1, replaced], axis=1))
        clauses = (clauses.renamed(equal) + links).normalised()
        if (clauses.sizes == 1).any():
            whole = clauses + ClauseList.of_rows(units[:, None])
            return simplify(variables, whole, run, substitute=False)
    return Simplified(clauses, units, np.asarray(state.model))
