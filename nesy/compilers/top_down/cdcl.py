"""Conflict-driven clause learning (Marques-Silva and Sakallah, 1999), on some of the variables.

It has first-UIP learning, VSIDS, phase saving and restarts, and keeps a learnt clause for as long
as conflicts use it or its glue is low (Audemard and Simon, IJCAI 2009). It works above the levels
that its caller has assigned, and leaves those as they were.
"""

import numpy as np

from nesy.compilers.native.state import Int8s, Int32s, Int64s
from nesy.compilers.top_down.heap import pop, push
from nesy.compilers.top_down.propagation import (
    FOREVER,
    HEADER,
    LIFE,
    NO_CLAUSE,
    OPEN,
    SIZE,
    Propagator,
    assign,
    attach,
    backtrack,
    open_level,
    propagate,
    reduce_store,
)

UNKNOWN, SATISFIABLE, UNSATISFIABLE = 0, 1, 2
_FIRST_BUMP = 1 << 20
_RESTART = 64
_SHORTEST_GAP, _LONGEST_GAP = 200, 2000
"""Conflicts between two reductions of the learnt clauses."""
_CALLS_PER_REDUCTION = 16


class Cdcl(Propagator):
    """A call decides the variables in `scope`, which have its number as their `call`.

    It leaves their values in `phase`. Its first level, `floor`, has no decision.
    """

    scope: Int32s
    scope_size: int
    cursor: int
    call: Int64s
    calls: int
    floor: int
    phase: Int8s
    seen: Int8s
    met: Int32s
    met_count: int
    level_seen: Int64s
    activity: Int64s
    bump: int
    conflicts: int
    conflicts_before: int
    next_restart: int
    next_reduction: int
    reduction_gap: int
    shortest_gap: int
    calls_reduced: int

    def __init__(self, variables: int, starts: np.ndarray, literals: np.ndarray) -> None:
        super().__init__(variables, starts, literals)
        self.allocate(variables + 4, "scope", "call", "phase", "seen", "met", "level_seen")
        self.allocate(variables + 1, "activity")
        self.bump = _FIRST_BUMP
        self.shortest_gap = self.reduction_gap = _SHORTEST_GAP


def start_call(s: Cdcl) -> None:
    """Begin to look for values of the variables that the caller has put in `scope`."""
    s.calls += 1
    for at in range(s.scope_size):
        s.call[s.scope[at]] = s.calls
    open_level(s)
    s.floor, s.cursor = s.depth, 0
    s.conflicts_before, s.next_restart = s.conflicts, s.conflicts + _RESTART


def solve(s: Cdcl) -> int:
    """Go on to the next conflict, or to the answer."""
    conflict = propagate(s)
    while conflict == NO_CLAUSE:
        variable = _undecided(s)
        if variable < 0:
            for at in range(s.scope_size):
                s.phase[s.scope[at]] = s.value[2 * s.scope[at]] & 1
            end_call(s)
            return SATISFIABLE
        open_level(s)
        assign(s, 2 * variable + s.phase[variable], NO_CLAUSE)
        conflict = propagate(s)
    is_first = s.conflicts == s.conflicts_before
    clause = learn(s, conflict)
    if s.depth == s.floor:
        end_call(s)
        return UNSATISFIABLE
    if is_first:  # Most calls meet no conflict, and need no heap.
        for at in range(s.scope_size):
            push(s, s.scope[at])
    depth = max(s.floor, s.level[s.store[clause + HEADER + 1] >> 1])
    is_restart = s.conflicts >= s.next_restart and depth > s.floor
    _retreat(s, s.floor if is_restart else depth)
    if is_restart:
        s.next_restart = s.conflicts + _RESTART + (s.conflicts - s.conflicts_before) // 64
    else:
        assign(s, s.store[clause + HEADER], clause)
    return UNKNOWN


def end_call(s: Cdcl) -> None:
    for at in range(1, s.heap_size + 1):
        s.place[s.heap[at]] = 0
    s.heap_size = 0
    s.ticks += 2 * s.scope_size
    backtrack(s, s.floor - 1)


def _undecided(s: Cdcl) -> int:
    if s.conflicts == s.conflicts_before:
        while s.cursor < s.scope_size:
            s.cursor += 1
            if s.value[2 * s.scope[s.cursor - 1]] == OPEN:
                return s.scope[s.cursor - 1]
    while s.heap_size > 0:
        variable = pop(s)
        if s.value[2 * variable] == OPEN:
            return variable
    return -1


def _retreat(s: Cdcl, depth: int) -> None:
    for at in range(s.level_start[depth], s.assigned):
        literal = s.trail[at]
        if s.call[literal >> 1] == s.calls:
            s.phase[literal >> 1] = literal & 1
            push(s, literal >> 1)
    backtrack(s, depth)


def learn(s: Cdcl, conflict: int) -> int:
    """Add the first-UIP clause. It starts with the UIP's literal, and then the next latest."""
    store, seen, level = s.store, s.seen, s.level
    met = pending = 0
    glue = 1
    s.conflicts += 1
    at, clause, pivot = s.assigned, conflict, -1
    while True:
        store[clause + LIFE] = max(store[clause + LIFE], 1 + (store[clause + SIZE] <= 12))
        s.ticks += 8 + 2 * store[clause + SIZE]
        for place in range(clause + HEADER, clause + HEADER + store[clause + SIZE]):
            variable = store[place] >> 1
            if not seen[variable] and variable != pivot and level[variable] > 0:
                seen[variable] = 1
                _bump(s, variable)
                if level[variable] == s.depth:
                    pending += 1
                else:
                    s.met[met] = store[place]
                    met += 1
                    glue += s.level_seen[level[variable]] != s.conflicts
                    s.level_seen[level[variable]] = s.conflicts
        at -= 1
        while not seen[s.trail[at] >> 1]:
            at -= 1
        pivot = s.trail[at] >> 1
        seen[pivot] = 0
        pending -= 1
        if pending == 0:
            break
        clause = s.reason[pivot]

    first = s.store_top + HEADER
    # A unit is padded with the false constant, so that it can be watched.
    store[first], store[first + 1] = s.trail[at] ^ 1, 2 * s.variables
    size, s.met_count = 1, met
    for place in range(met):
        literal = s.met[place]
        if not _is_redundant(s, literal >> 1):
            store[first + size] = literal
            if level[literal >> 1] > level[store[first + 1] >> 1]:
                store[first + size], store[first + 1] = store[first + 1], literal
            size += 1
    for place in range(s.met_count):
        seen[s.met[place] >> 1] = 0
    _decay(s)
    return attach(s, max(size, 2), FOREVER if size <= 2 else 8 if glue <= 2 else 1)


def _is_redundant(s: Cdcl, variable: int) -> bool:
    """Whether the learnt clause's other literals imply this one (Sörensson and Biere, SAT 2009).

    The variables on the way are added to `met`, and marked in `seen` if they are implied too.
    """
    store, seen, level = s.store, s.seen, s.level
    start = done = s.met_count
    clause = s.reason[variable]
    while clause != NO_CLAUSE:
        s.ticks += 2 + store[clause + SIZE]
        for at in range(clause + HEADER, clause + HEADER + store[clause + SIZE]):
            other = store[at] >> 1
            if not seen[other] and level[other] > 0:
                if s.reason[other] == NO_CLAUSE or s.level_seen[level[other]] != s.conflicts:
                    clause = NO_CLAUSE
                    break
                seen[other], s.met[s.met_count] = 1, store[at]
                s.met_count += 1
        if clause != NO_CLAUSE:
            if done == s.met_count:
                return True
            clause = s.reason[s.met[done] >> 1]
            done += 1
    for at in range(start, s.met_count):
        seen[s.met[at] >> 1] = 0
    s.met_count = start
    return False


def _bump(s: Cdcl, variable: int) -> None:
    s.activity[variable] += 1
    s.priority[variable] += s.bump
    if s.place[variable] != 0:
        push(s, variable)


def _decay(s: Cdcl) -> None:
    s.bump += s.bump >> 4
    if s.bump > _FIRST_BUMP << 32:
        s.bump >>= 32
        for variable in range(s.variables):
            s.priority[variable] >>= 32
    if s.conflicts & 255 == 0:
        for variable in range(s.variables):
            s.activity[variable] >>= 1
        s.ticks += s.variables


def maintain(s: Cdcl) -> bool:
    """Between steps, reduce the learnt clauses when that is due. Returns whether one more fits.

    The first reduction is due at once, and sets up the watches.
    """
    if s.store_top > s.store_limit or s.watches_top > s.watches_limit:
        return False
    if s.conflicts >= s.next_reduction:
        # Learnt clauses speed up long calls, and only slow down the propagation in short ones.
        wanted = _CALLS_PER_REDUCTION * s.reduction_gap // (1 + s.calls - s.calls_reduced)
        least = s.shortest_gap + s.store_top // 1000
        s.reduction_gap = max(min(wanted, _LONGEST_GAP + s.conflicts // 64), least)
        s.next_reduction, s.calls_reduced = s.conflicts + s.reduction_gap, s.calls
        reduce_store(s)
    return s.watches_top <= s.watches_limit
