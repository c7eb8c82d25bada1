"""What a projected CNF's hidden variables are to the search, found from the clauses alone."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from nesy.compilers.clauses import NO_OWNER, ClauseList

_MOST_SPLITS = 5
"""Enough to find that a gate with any truth table on six inputs is defined by them."""
_MOST_RESOLVENTS = 4096


def defined_by(
    clauses: Sequence[Sequence[int]], given: Iterable[int], spend: Callable[[int], None]
) -> list[int]:
    """`given`, and then variables that earlier ones define: models that agree on those agree on it.

    This is Padoa's test of definability (Lagniez, Lonca and Marquis, IJCAI 2016), on just those of
    a variable's clauses whose other variables are defined, so it may miss some. `spend` is told of
    the literals visited.
    """
    known = dict.fromkeys(given)
    unknown = [{x >> 1 for x in clause if x >> 1 not in known} for clause in clauses]
    mentions: dict[int, list[int]] = {}
    for number, variables in enumerate(unknown):
        for variable in variables:
            mentions.setdefault(variable, []).append(number)
    waiting = set(mentions)
    while waiting:
        candidates, waiting = sorted(waiting), set()
        for variable in candidates:
            if variable in known:
                continue
            own = [clauses[number] for number in mentions[variable] if len(unknown[number]) == 1]
            # Both of its values are possible just where these clauses hold without it.
            rest = [frozenset(x for x in clause if x >> 1 != variable) for clause in own]
            spend(len(mentions[variable]) + sum(map(len, own)))
            if _is_refuted(rest, _MOST_SPLITS):
                known[variable] = None
                for number in mentions[variable]:
                    unknown[number].remove(variable)
                    if len(unknown[number]) == 1:
                        waiting |= unknown[number]
    return list(known)


def _is_refuted(clauses: list[frozenset[int]], splits: int) -> bool:
    """Whether unit propagation, within this many nested splits, shows that no model exists."""
    while units := {literal for clause in clauses if len(clause) == 1 for literal in clause}:
        false = {literal ^ 1 for literal in units}
        if not false.isdisjoint(units):
            return True
        clauses = [clause - false for clause in clauses if clause.isdisjoint(units)]
    if not all(clauses):
        return True
    if not clauses or not splits:
        return False
    shortest = min(clauses, key=len)
    literal = min(shortest)
    return all(_is_refuted([*clauses, frozenset([x])], splits - 1) for x in (literal, literal ^ 1))


def with_owners(
    clauses: ClauseList, order: np.ndarray, is_hidden: np.ndarray, spend: Callable[[int], None]
) -> ClauseList:
    """The clauses, each owned by its last variable in `order` if that is hidden and can own it.

    It can if those clauses are blocked (Kullmann, 1999): all their resolvents on it always hold.
    """
    if not len(clauses):
        return clauses
    lasts = np.maximum.reduceat(np.argsort(order)[clauses.literals >> 1], clauses.starts[:-1])
    latest_first = np.argsort(-lasts, kind="stable")
    clauses, owners = clauses.select(latest_first), order[lasts[latest_first]]
    groups: dict[int, list[list[int]]] = {}
    for clause, owner in zip(clauses.lists(), owners.tolist(), strict=True):
        if is_hidden[owner]:
            groups.setdefault(owner, []).append(clause)
    can_own = np.zeros(len(order), bool)
    for owner, group in groups.items():
        true = [{x ^ 1 for x in c if x >> 1 != owner} for c in group if 2 * owner + 1 in c]
        false = [clause for clause in group if 2 * owner in clause]
        if len(true) * len(false) <= _MOST_RESOLVENTS:
            spend(len(group) + len(true) * len(false))
            can_own[owner] = not any(one.isdisjoint(other) for one in true for other in false)
    return replace(clauses, owners=np.where(can_own[owners], owners, NO_OWNER))
