"""Splitting what is left of a formula into components that share no variable.

A component is known exactly by its variables and by those of its clauses that have lost a literal,
since any other clause belongs to it just if all of its variables do (Thurley, SAT 2006).
"""

import numpy as np

from nesy.compilers.native.state import Int32s, Int64s
from nesy.compilers.top_down.cdcl import Cdcl
from nesy.compilers.top_down.nodes import mix
from nesy.compilers.top_down.propagation import FALSE, OPEN, TRUE

VARIABLES, VARIABLES_END, CLAUSES, CLAUSES_END, KEY, KEY_END, DIGEST, NODE, FIELDS = range(9)
"""A component's fields: its ranges of `members` and of `keys`, its key's hash, and its circuit."""
_SHORTENED = 4
"""What a clause that has lost a literal adds to the `frequency` of its variables. Others add 1."""


class Splitter(Cdcl):
    """A stack of `components`. Their variables and clauses are listed in rising order.

    A clause's `owner` is a variable whose clauses constrain nothing else, or else the constant.
    They come after all others that mention it, and are dropped once none of those is left.
    """

    starts: Int32s
    literals: Int32s
    owner: Int32s
    components: Int64s
    components_top: int
    components_limit: int
    members: Int32s
    members_top: int
    members_limit: int
    keys: Int64s
    keys_top: int
    keys_limit: int
    leader: Int32s
    component_of: Int32s
    frequency: Int32s
    live: Int32s
    clause_count: int

    def __init__(
        self, variables: int, starts: np.ndarray, literals: np.ndarray, owner: np.ndarray
    ) -> None:
        super().__init__(variables, starts, literals)
        self.put(starts=starts, literals=literals, owner=owner)
        self.clause_count = len(owner)
        self.allocate(variables + 1, "leader", "component_of", "frequency")
        self.allocate(2 * len(owner), "live")
        self.members_top, self.components_top = variables + len(owner), FIELDS
        self.put(members=np.concatenate([np.arange(variables), np.arange(len(owner))]))
        self.put(components=[0, variables, variables, self.members_top, 0, 0, 0, 0])

    def make_room(self) -> None:
        super().make_room()
        most = self.variables + self.clause_count
        self.members_limit = self.reserve("members", self.members_top, most)
        self.keys_limit = self.reserve("keys", self.keys_top, most)
        most = FIELDS * self.variables
        self.components_limit = self.reserve("components", self.components_top, most)


def split(s: Splitter, whole: int) -> None:
    """Push the components that are left of one, in the order of their first variables."""
    components, members, leader, keys = s.components, s.members, s.leader, s.keys
    low, high = components[whole + VARIABLES], components[whole + VARIABLES_END]
    for at in range(low, high):
        leader[members[at]] = members[at]
        s.frequency[members[at]] = 0
    count = _connect(s, components[whole + CLAUSES], components[whole + CLAUSES_END])
    s.ticks += 30 + 3 * (high - low) + count

    # The ends first count the members.
    first = part = s.components_top
    for at in range(low, high):
        variable = members[at]
        if s.frequency[variable] > 0:
            if leader[variable] == variable:
                part = s.components_top
                s.components_top += FIELDS
                components[part + VARIABLES_END] = components[part + CLAUSES_END] = 0
            else:
                part = s.component_of[leader[variable]]
            s.component_of[variable] = part
            components[part + VARIABLES_END] += 1
    if s.components_top == first + FIELDS:
        components[first + CLAUSES_END] = count >> 1
    else:
        for at in range(0, count, 2):
            components[s.component_of[s.live[at]] + CLAUSES_END] += 1
    top = s.members_top
    for part in range(first, s.components_top, FIELDS):
        middle = top + components[part + VARIABLES_END]
        end = middle + components[part + CLAUSES_END]
        components[part + VARIABLES] = components[part + VARIABLES_END] = top
        components[part + CLAUSES] = components[part + CLAUSES_END] = middle
        top = end
    s.members_top = top
    for at in range(low, high):
        if s.frequency[members[at]] > 0:
            end = s.component_of[members[at]] + VARIABLES_END
            members[components[end]] = members[at]
            components[end] += 1
    for at in range(0, count, 2):
        end = s.component_of[s.live[at]] + CLAUSES_END
        members[components[end]] = s.live[at + 1]
        components[end] += 1

    # A key is a sparse bit set: each word has 32 bits of it, below their place among such words.
    top = s.keys_top
    for part in range(first, s.components_top, FIELDS):
        components[part + KEY] = top
        middle = components[part + CLAUSES]
        word = members[components[part + VARIABLES]] >> 5 << 32
        for at in range(components[part + VARIABLES], components[part + CLAUSES_END]):
            item = members[at]
            if at >= middle:
                if item >= 0:
                    continue
                members[at] = ~item
                item = s.variables + ~item
            if item >> 5 != word >> 32:
                keys[top] = word
                top += 1
                word = item >> 5 << 32
            word |= 1 << (item & 31)
        keys[top] = word
        top += 1
        components[part + KEY_END], digest = top, 0
        for at in range(components[part + KEY], top):
            digest = mix(digest + (keys[at] >> 32), keys[at] & 0xFFFFFFFF)
        components[part + DIGEST] = digest
    s.keys_top = top


def _connect(s: Splitter, low: int, high: int) -> int:
    """Union-find over the live clauses, in which a variable's leader is no larger than it.

    `live` gets a variable of each, and the clause or, if it has lost a literal, its complement.
    """
    value, literals, leader, frequency = s.value, s.literals, s.leader, s.frequency
    members, starts, owners, live = s.members, s.starts, s.owner, s.live
    count = ticks = 0
    for at in range(low, high):
        clause = members[at]
        start, end = starts[clause], starts[clause + 1]
        ticks += end - start
        found = value[literals[start]] | value[literals[start + 1]]
        place = start + 2
        while place < end and found < TRUE:
            found |= value[literals[place]]
            place += 1
        if found >= TRUE or (value[2 * owners[clause]] | frequency[owners[clause]]) == 0:
            continue
        root = -1
        for place in range(start, end):
            if value[literals[place]] == OPEN:
                variable = literals[place] >> 1
                frequency[variable] += _SHORTENED if found == FALSE else 1
                other = leader[variable]
                if other != root:
                    while leader[other] != other:
                        leader[other] = leader[leader[other]]
                        other = leader[other]
                    if root < 0:
                        root = other
                    leader[max(root, other)] = min(root, other)
                    root = min(root, other)
                    leader[variable] = root
        live[count], live[count + 1] = root, ~clause if found == FALSE else clause
        count += 2
    s.ticks += ticks
    return count
