"""Finding a model, and then backbone literals and equivalent literals, within a budget."""

import numpy as np

from nesy.compilers.native.state import Int8s, Int32s, Int64s
from nesy.compilers.top_down.cdcl import (
    SATISFIABLE,
    UNKNOWN,
    Cdcl,
    end_call,
    learn,
    maintain,
    solve,
    start_call,
)
from nesy.compilers.top_down.propagation import (
    HEADER,
    NO_CLAUSE,
    OPEN,
    assign,
    backtrack,
    open_level,
    propagate,
)

_STARTING, _SOLVING, _PROBING, _REFUTING, _DONE = range(5)
_MOST_CONFLICTS = 1000


class Probing(Cdcl):
    """Level 0 gets the backbone literals that are found, and `model` a model if there is one.

    `equal` has for each literal one that is equivalent to it, of a variable no later than its own.
    Probing and then refuting each stop after `budget` ticks, beyond those for the first model.
    """

    is_satisfiable: int
    model: Int8s
    varies: Int8s
    equal: Int32s
    implied_by: Int64s
    budget: int
    deadline: int
    stage: int
    probed: int

    def __init__(self, variables: int, starts: np.ndarray, literals: np.ndarray) -> None:
        super().__init__(variables, starts, literals)
        self.allocate(variables, "model", "varies")
        self.allocate(2 * variables, "implied_by")
        self.put(equal=np.arange(2 * variables), scope=np.arange(variables))
        self.scope_size = variables


def probe(s: Probing) -> bool:
    """The kernel."""
    while s.stage != _DONE and s.ticks <= s.until and maintain(s):
        if s.depth > 0:
            _go_on_solving(s)
        elif propagate(s) != NO_CLAUSE:
            s.stage = _DONE
        elif s.stage == _STARTING:
            s.stage = _SOLVING
            start_call(s)
        elif s.probed == s.variables or s.ticks > s.deadline:
            s.stage, s.probed, s.deadline = s.stage + 1, 0, s.ticks + s.budget
        elif s.value[2 * s.probed] != OPEN or s.equal[2 * s.probed] != 2 * s.probed:
            s.probed += 1
        elif s.stage == _PROBING:
            _try_both_values(s, s.probed)
        elif s.varies[s.probed]:
            s.probed += 1
        elif _assume(s, 2 * s.probed + 1 - s.model[s.probed]):
            start_call(s)
    return s.stage == _DONE


def _assume(s: Probing, literal: int) -> bool:
    """Propagate the literal at level 1. If it fails, go back and assign what that teaches."""
    open_level(s)
    assign(s, literal, NO_CLAUSE)
    conflict = propagate(s)
    if conflict == NO_CLAUSE:
        return True
    unit = s.store[learn(s, conflict) + HEADER]
    backtrack(s, 0)
    assign(s, unit, NO_CLAUSE)
    return False


def _try_both_values(s: Probing, variable: int) -> None:
    if not _assume(s, 2 * variable):
        return
    for at in range(s.level_start[0], s.assigned):
        s.implied_by[s.trail[at]] = variable + 1
    backtrack(s, 0)
    if not _assume(s, 2 * variable + 1):
        return
    for at in range(s.level_start[0], s.assigned):
        literal = s.trail[at]
        if s.implied_by[literal ^ 1] == variable + 1 and literal >> 1 > variable:
            s.equal[literal], s.equal[literal ^ 1] = 2 * variable + 1, 2 * variable
    backtrack(s, 0)
    s.probed += 1


def _go_on_solving(s: Probing) -> None:
    answer = solve(s)
    if answer == SATISFIABLE:
        for variable in range(s.variables):
            if s.stage == _SOLVING:
                s.model[variable] = s.phase[variable]
            s.varies[variable] |= s.model[variable] ^ s.phase[variable]
            # The next model is to differ in as many of the candidates as it can.
            if not s.varies[variable]:
                s.phase[variable] ^= 1
        s.ticks += s.variables
    if s.stage == _SOLVING:
        if answer != UNKNOWN:
            s.is_satisfiable = answer == SATISFIABLE
            s.stage = _PROBING if s.is_satisfiable else _DONE
            s.budget += s.ticks if s.budget else 0
            s.deadline = s.ticks + s.budget
    elif answer != UNKNOWN:
        backtrack(s, 0)
        if answer != SATISFIABLE:
            assign(s, 2 * s.probed + s.model[s.probed], NO_CLAUSE)
    elif s.conflicts > s.conflicts_before + _MOST_CONFLICTS or s.ticks > s.deadline:
        end_call(s)
        backtrack(s, 0)
        s.probed += 1
