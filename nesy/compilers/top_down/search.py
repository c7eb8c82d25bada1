"""Exhaustive DPLL search with component caching, whose trace is a decision-DNNF.

As in D4 (Lagniez and Marquis, IJCAI 2017), a component is entered only with a model of it in hand.
Its first branch follows that model, and its second asks the SAT solver for another. So the whole
formula is satisfiable wherever the search goes. Learnt clauses then imply nothing of a component
that its own clauses do not, and no entry of the cache ever has to be withdrawn.
"""

import numpy as np

from nesy.compilers.arithmetic_circuit import ONE, ZERO
from nesy.compilers.native.state import Int8s, Int32s, Int64s
from nesy.compilers.top_down.cache import Cache, look_up, rehash_entries, remember
from nesy.compilers.top_down.cdcl import SATISFIABLE, UNKNOWN, learn, maintain, solve, start_call
from nesy.compilers.top_down.components import (
    FIELDS,
    NODE,
    VARIABLES,
    VARIABLES_END,
    split,
)
from nesy.compilers.top_down.nodes import (
    WIDTH,
    Nodes,
    node_of,
    pop_product,
    push_factor,
    rehash_nodes,
)
from nesy.compilers.top_down.propagation import (
    NO_CLAUSE,
    OPEN,
    assign,
    backtrack,
    open_level,
    propagate,
)

HIDDEN, DEFINED, SHOWN = range(3)
"""A variable's role. Branches on a hidden one could overlap, unless the shown ones define it."""

OCCURRENCE, _CONFLICT = 8, 1
"""What a unit of a variable's frequency adds to its score, and each recent conflict with it."""

_PART, _LITERAL, _LEFT, _RIGHT, _CHILDREN, _NEXT, _MEMBERS, _KEYS, _FRAME = range(9)
"""A frame for each level: its component and decision, the first branch's two factors once they are
known, its children and the next of them to compile, and the stacks' heights before those."""
_BRANCHING, _SOLVING, _DESCENDING, _DONE = range(4)
_MOST_WORDS = 2**26


class Search(Cache, Nodes):
    """`weight` has each literal's node, and `bias` adds to a variable's score for branching."""

    role: Int8s
    weight: Int32s
    bias: Int64s
    frames: Int64s
    stage: int
    root: int

    def __init__(
        self, variables: int, starts: np.ndarray, literals: np.ndarray, owner: np.ndarray
    ) -> None:
        super().__init__(variables, starts, literals, owner)
        self.allocate(_FRAME * (variables + 2), "frames")
        self.allocate(64, "factors", "factor_keys")
        self.most_words = _MOST_WORDS
        # The whole formula is compiled as if it were a second branch.
        self.frames[_LEFT] = self.frames[_RIGHT] = ONE
        self.frames[_CHILDREN], self.frames[_MEMBERS] = self.components_top, self.members_top

    def make_room(self) -> None:
        super().make_room()
        self.nodes_limit = self.reserve("nodes", self.nodes_top, WIDTH * (self.variables + 2))
        most = self.variables + self.clause_count + 2
        self.entries_limit = self.reserve("entries", self.entries_top, most)
        if self.nodes_top >= WIDTH * self.node_mask:
            self.node_mask, self.nodes_hashed = 4 * self.node_mask | 4095, 0
            self.allocate(self.node_mask + 1, "node_buckets")
        if self.entry_count >= self.bucket_mask:
            self.bucket_mask, self.entries_hashed = 4 * self.bucket_mask | 4095, 0
            self.allocate(self.bucket_mask + 1, "buckets")


def search(s: Search) -> bool:
    """The kernel. It leaves the formula's node in `root`."""
    rehash_nodes(s)
    rehash_entries(s)
    while s.stage != _DONE and s.ticks <= s.until and maintain(s) and _has_room(s):
        has_failed = False
        if s.stage == _BRANCHING:
            has_failed = not _branch(s)
        elif s.stage == _SOLVING:
            answer = solve(s)
            if answer != UNKNOWN:
                s.stage, has_failed = _DESCENDING, answer != SATISFIABLE
        else:
            _descend(s)
        if has_failed:
            _finish(s, ZERO, ZERO)
    return s.stage == _DONE


def _has_room(s: Search) -> bool:
    return (
        s.components_top <= s.components_limit
        and s.members_top <= s.members_limit
        and s.keys_top <= s.keys_limit
        and s.nodes_top <= s.nodes_limit
        and s.entries_top <= s.entries_limit
    )


def _branch(s: Search) -> bool:
    """Propagate the last decision, and split what is left. Returns False after a conflict."""
    frame = _FRAME * s.depth
    conflict = propagate(s)
    if conflict != NO_CLAUSE:
        if s.depth > 0:
            learn(s, conflict)
        return False
    split(s, s.frames[frame + _PART])
    s.frames[frame + _NEXT] = s.frames[frame + _CHILDREN]
    s.stage, s.scope_size = _DESCENDING, 0
    for part in range(s.frames[frame + _CHILDREN], s.components_top, FIELDS):
        s.components[part + NODE] = look_up(s, part)
        if s.components[part + NODE] == ZERO and s.frames[frame + _LEFT] != ZERO:
            for at in range(s.components[part + VARIABLES], s.components[part + VARIABLES_END]):
                s.scope[s.scope_size] = s.members[at]
                s.scope_size += 1
    if s.scope_size > 0:
        start_call(s)
        s.stage = _SOLVING
    return True


def _descend(s: Search) -> None:
    """Enter the next child that is not known or, if there is none, end the branch."""
    frames, frame = s.frames, _FRAME * s.depth
    part = frames[frame + _NEXT]
    while part < s.components_top and s.components[part + NODE] != ZERO:
        part += FIELDS
    frames[frame + _NEXT] = part
    if part == s.components_top:
        _multiply(s)
        return
    variable = _choose(s, part)
    if variable < 0:
        s.components[part + NODE] = ONE
        remember(s, part)
    else:
        frame += _FRAME
        frames[frame + _PART], frames[frame + _LEFT] = part, ZERO
        frames[frame + _CHILDREN] = s.components_top
        frames[frame + _MEMBERS], frames[frame + _KEYS] = s.members_top, s.keys_top
        _decide(s, 2 * variable + s.phase[variable])


def _choose(s: Search, part: int) -> int:
    """The variable with the best VSADS score (Sang, Beame and Kautz, SAT 2005) plus bias.

    It is -1 if none is shown, since all that matters then is that the component has a model.
    """
    best, best_score, roles = -1, -1, 0
    for at in range(s.components[part + VARIABLES], s.components[part + VARIABLES_END]):
        variable = s.members[at]
        roles |= s.role[variable]
        score = s.bias[variable] + OCCURRENCE * s.frequency[variable]
        score += _CONFLICT * s.activity[variable]
        if score > best_score and s.role[variable] != HIDDEN:
            best, best_score = variable, score
    return best if roles & SHOWN else -1


def _decide(s: Search, literal: int) -> None:
    open_level(s)
    assign(s, literal, NO_CLAUSE)
    s.frames[_FRAME * s.depth + _LITERAL] = literal
    s.stage = _BRANCHING


def _multiply(s: Search) -> None:
    """End a branch as two factors: its largest child, and the rest, which often recurs."""
    components, frame = s.components, _FRAME * s.depth
    whole, child = s.frames[frame + _PART], s.frames[frame + _CHILDREN]
    largest, most = -1, 0
    for part in range(child, s.components_top, FIELDS):
        size = components[part + VARIABLES_END] - components[part + VARIABLES]
        if size > most and components[part + NODE] != ONE:
            largest, most = part, size
    for at in range(components[whole + VARIABLES], components[whole + VARIABLES_END]):
        variable, factor = s.members[at], ONE
        if s.value[2 * variable] != OPEN:
            factor = s.weight[2 * variable + (s.value[2 * variable] & 1)]
        elif child < s.components_top and variable == s.members[components[child + VARIABLES]]:
            factor = ONE if child == largest else components[child + NODE]
            child += FIELDS
        if factor != ONE:
            push_factor(s, factor, variable)
    s.ticks += 20 + 2 * (components[whole + VARIABLES_END] - components[whole + VARIABLES])
    right = pop_product(s, 1) if largest < 0 else components[largest + NODE]
    _finish(s, pop_product(s, 0), right)


def _finish(s: Search, left: int, right: int) -> None:
    """Leave a branch whose circuit is `left * right`, for the other branch or for the parent."""
    frames, frame = s.frames, _FRAME * s.depth
    if s.depth == 0:
        s.root = ZERO if left == ZERO else node_of(s, left, right, ZERO, ZERO)
        s.stage = _DONE
        return
    backtrack(s, s.depth - 1)
    s.components_top = frames[frame + _CHILDREN]
    s.members_top, s.keys_top = frames[frame + _MEMBERS], frames[frame + _KEYS]
    if frames[frame + _LEFT] == ZERO:
        frames[frame + _LEFT], frames[frame + _RIGHT] = left, right
        _decide(s, frames[frame + _LITERAL] ^ 1)
    else:
        part = frames[frame + _PART]
        node = node_of(s, frames[frame + _LEFT], frames[frame + _RIGHT], left, right)
        s.components[part + NODE] = node
        remember(s, part)
        s.stage = _DESCENDING
