"""Unit propagation with two watched literals (Moskewicz et al., DAC 2001), and its clause store."""

import numpy as np

from nesy.compilers.native.state import Int8s, Int32s, Int64s
from nesy.compilers.top_down.heap import Heap

OPEN, FALSE, TRUE = 0, 1, 2
NO_CLAUSE = -1
SIZE, LIFE, HEADER = 0, 1, 2
"""A clause in `store` is its size, how many reductions it will outlive, and its literals."""
FOREVER = 2**30


class Propagator(Heap):
    """Clauses of two literals or more, and a partial assignment.

    One more variable than `variables` is always true. A clause is known by its place in `store`,
    and its first two literals are watched. A watch is another literal of the clause, and the clause
    or, if that is binary, its bitwise complement. A literal has room to watch all of its clauses.
    """

    variables: int
    store: Int32s
    store_top: int
    store_limit: int
    watches: Int32s
    watches_top: int
    watches_limit: int
    watch_start: Int32s
    watch_end: Int32s
    watch_room: Int32s
    occurrences: Int32s
    value: Int8s
    level: Int32s
    reason: Int32s
    trail: Int32s
    assigned: int
    propagated: int
    depth: int
    level_start: Int64s

    def __init__(self, variables: int, starts: np.ndarray, literals: np.ndarray) -> None:
        super().__init__(variables + 1)
        self.variables = variables
        self.allocate(2 * variables + 2, "watch_start", "watch_end", "watch_room", "occurrences")
        self.allocate(2 * variables + 2, "value")
        self.allocate(variables + 4, "level", "reason", "trail", "level_start")
        self.value[2 * variables], self.value[2 * variables + 1] = FALSE, TRUE
        sizes = np.diff(starts)
        headers = np.stack([sizes, np.full_like(sizes, FOREVER)], axis=1).ravel()
        self.put(store=np.insert(literals, np.repeat(starts[:-1], HEADER), headers))
        self.store_top = len(self.store)

    def make_room(self) -> None:
        self.store_limit = self.reserve("store", self.store_top, self.variables + HEADER + 2)
        # A new clause may move every list, to twice its length.
        most = 4 * len(self.store) + 8 * len(self.value)
        self.watches_limit = self.reserve("watches", self.watches_top, most)


def assign(s: Propagator, literal: int, reason: int) -> None:
    s.value[literal] = TRUE
    s.value[literal ^ 1] = FALSE
    s.level[literal >> 1] = s.depth
    s.reason[literal >> 1] = reason
    s.trail[s.assigned] = literal
    s.assigned += 1


def assign_units(s: Propagator, literals: np.ndarray) -> None:
    """For use before a kernel starts. The literals must be of distinct variables."""
    value = np.asarray(s.value)
    value[literals], value[literals ^ 1] = TRUE, FALSE
    np.asarray(s.reason)[literals >> 1] = NO_CLAUSE
    np.asarray(s.trail)[: len(literals)] = literals
    s.assigned = len(literals)


def open_level(s: Propagator) -> None:
    s.level_start[s.depth] = s.assigned
    s.depth += 1


def backtrack(s: Propagator, depth: int) -> None:
    if depth < s.depth:
        kept, value, trail = s.level_start[depth], s.value, s.trail
        for at in range(kept, s.assigned):
            value[trail[at]] = OPEN
            value[trail[at] ^ 1] = OPEN
        s.assigned = s.propagated = kept
        s.depth = depth


def propagate(s: Propagator) -> int:
    """Assign what the clauses imply. Returns a clause that is false, or `NO_CLAUSE`."""
    value, store, watches = s.value, s.store, s.watches
    conflict = NO_CLAUSE
    while s.propagated < s.assigned and conflict == NO_CLAUSE:
        false = s.trail[s.propagated] ^ 1
        s.propagated += 1
        at, end = s.watch_start[false], s.watch_end[false]
        s.ticks += 4 + end - at
        while at < end:
            other, clause = watches[at], watches[at + 1]
            at += 2
            if value[other] == TRUE:
                continue
            if clause < 0:
                clause = ~clause
            else:
                first = clause + HEADER
                other = store[first] ^ store[first + 1] ^ false
                watches[at - 2] = other
                if value[other] == TRUE:
                    continue
                spare, stop = first + 2, first + store[clause + SIZE]
                while spare < stop and value[store[spare]] == FALSE:
                    spare += 1
                s.ticks += 4 + spare - first
                if spare < stop:
                    watched = store[spare]
                    store[first], store[first + 1], store[spare] = other, watched, false
                    _watch(s, watched, other, clause)
                    at, end = at - 2, end - 2
                    watches[at], watches[at + 1] = watches[end], watches[end + 1]
                    continue
            if value[other] == FALSE:
                conflict = clause
                break
            assign(s, other, clause)
        s.watch_end[false] = end
    return conflict


def _watch(s: Propagator, literal: int, other: int, clause: int) -> None:
    end = s.watch_end[literal]
    s.watches[end], s.watches[end + 1] = other, clause
    s.watch_end[literal] = end + 2


def _watch_clause(s: Propagator, clause: int) -> None:
    one, other = s.store[clause + HEADER], s.store[clause + HEADER + 1]
    mark = ~clause if s.store[clause + SIZE] == 2 else clause
    _watch(s, one, other, mark)
    _watch(s, other, one, mark)


def _move_watches(s: Propagator, literal: int) -> None:
    start, top = s.watch_start[literal], s.watches_top
    length = s.watch_end[literal] - start
    for offset in range(length):
        s.watches[top + offset] = s.watches[start + offset]
    s.watch_start[literal], s.watch_end[literal] = top, top + length
    s.watch_room[literal] = 3 * s.occurrences[literal] // 2 + 2
    s.watches_top += 2 * s.watch_room[literal]


def attach(s: Propagator, size: int, life: int) -> int:
    """Add the clause whose literals have been written past the store's top."""
    clause = s.store_top
    s.store[clause + SIZE], s.store[clause + LIFE] = size, life
    s.store_top += HEADER + size
    for at in range(clause + HEADER, s.store_top):
        literal = s.store[at]
        s.occurrences[literal] += 1
        if s.occurrences[literal] > s.watch_room[literal]:
            _move_watches(s, literal)
    _watch_clause(s, clause)
    return clause


def reduce_store(s: Propagator) -> None:
    """Delete the clauses whose life is over, unless they are reasons, and watch the rest anew."""
    store = s.store
    for literal in range(2 * s.variables + 2):
        s.occurrences[literal] = s.watch_start[literal] = s.watch_end[literal] = 0
    clause = top = 0
    while clause < s.store_top:
        size, life = store[clause + SIZE], store[clause + LIFE]
        for at in range(clause + HEADER, clause + HEADER + 2):
            if s.value[store[at]] == TRUE and s.reason[store[at] >> 1] == clause:
                s.reason[store[at] >> 1] = top
                life = max(life, 1)
        if life > 0:
            store[top + SIZE], store[top + LIFE] = size, life - (life < FOREVER)
            for offset in range(HEADER, HEADER + size):
                store[top + offset] = store[clause + offset]
                s.occurrences[store[top + offset]] += 1
            top += HEADER + size
        clause += HEADER + size
    s.ticks += 2 * (clause + s.variables)
    s.store_top, s.watches_top, clause = top, 0, 0
    for literal in range(2 * s.variables + 2):
        _move_watches(s, literal)
    while clause < top:
        _watch_clause(s, clause)
        clause += HEADER + store[clause + SIZE]
