"""A cycle of gates as ground rules, and linear rules for one that is doubly recursive.

`path(X,Y) :- path(X,Z), path(Z,Y)` means the same with `edge(X,Z)` for its first goal, because
joining paths is associative (Ioannidis and Wong, JACM 1991). That is checked here on the ground
rules themselves, so it holds in every world, whatever the predicates are.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from nesy.compilers.gates import GateBuilder, Problem


class HornRule(NamedTuple):
    """A way to derive an atom: from gates outside its cycle, and a `body` of the cycle's atoms."""

    factors: frozenset[int]
    body: tuple[int, ...]


Rules = dict[int, list[HornRule]]
"""The rules of each atom."""

_NO_FACTORS: frozenset[int] = frozenset()


def rules_of(
    problem: Problem,
    members: set[int],
    wanted: set[int],
    new: Mapping[int, int],
    spend: Callable[[int], None],
) -> Rules:
    """A cycle's rules. The `wanted` members are among the atoms, and `new` renames the factors."""
    gates = problem.gates
    atoms = wanted | {gates[n].args[0] for n in members if gates[n].op == "feedback"}
    factors = {arg for n in members if gates[n].op == "and" for arg in gates[n].args}
    rules: Rules = {}
    meanings: dict[int, HornRule] = {}

    def meaning(number: int) -> HornRule:
        if number not in members:
            return HornRule(frozenset([new[number]]), ())
        return meanings.get(number) or HornRule(_NO_FACTORS, (number,))

    for number in sorted(members):
        op, args, _ = gates[number]
        spend(3 * len(args))
        own = [meaning(arg) for arg in args]
        if op == "and":
            body = dict.fromkeys(atom for part in own for atom in part.body)
            own = [HornRule(_NO_FACTORS.union(*(part.factors for part in own)), tuple(body))]
        if number not in atoms and (op == "feedback" or (op == "and" and number not in factors)):
            meanings[number] = own[0]
        else:
            rules[number] = [rule for rule in own if number not in rule.body]
    return rules


def linearised(rules: Rules, gates: GateBuilder, spend: Callable[[int], None]) -> Rules | None:
    """Rules of at most one body atom with the same least model, or None if none are found.

    An atom's *base* is what derives it without any rule of two atoms. Each such rule gets the base
    in place of its first atom, and rules of one atom go. The new rules derive nothing that the old
    do not, and `_is_associative` and `_commutes` show that their model is closed under the old.
    """
    longest = max((len(rule.body) for own in rules.values() for rule in own), default=0)
    if longest <= 1:
        return rules
    copies: dict[int, set[int]] = {atom: set() for atom in rules}
    for head, own in rules.items():
        for factors, body in own:
            if len(body) > 2 or (len(body) == 1 and factors):
                return None
            if len(body) == 1:
                copies[body[0]].add(head)
    bases: dict[int, set[int]] = {}
    for first, own in rules.items():
        if terms := {gates.all_of(sorted(factors)) for factors, body in own if not body}:
            implied = [first]
            for atom in implied:
                spend(len(implied))
                implied += copies[atom].difference(implied)
                bases.setdefault(atom, set()).update(terms)
    joins: dict[tuple[int, ...], list[tuple[int, frozenset[int]]]] = {}
    steps: Rules = {atom: [] for atom in rules}
    for head, own in rules.items():
        for rule in own:
            if len(rule.body) == 2:
                joins.setdefault(rule.body, []).append((head, rule.factors))
                if rule.body[0] in bases:
                    steps[head].append(rule)

    def derived(first: int, second: int, known: frozenset[int]) -> list[int]:
        return [head for head, factors in joins.get((first, second), ()) if factors <= known]

    if not _is_associative(rules, copies, steps, derived, spend):
        return None
    if not _commutes(copies, steps, derived, spend):
        return None
    base = {atom: gates.any_of(sorted(terms)) for atom, terms in bases.items()}
    linear = {
        head: [HornRule(factors | {base[body[0]]}, body[1:]) for factors, body in own]
        for head, own in steps.items()
    }
    for atom, gate in base.items():
        linear[atom].append(HornRule(frozenset([gate]), ()))
    return linear


_Derived = Callable[[int, int, frozenset[int]], list[int]]


def _is_associative(
    rules: Rules,
    copies: dict[int, set[int]],
    steps: Rules,
    derived: _Derived,
    spend: Callable[[int], None],
) -> bool:
    """Whether the linear model is closed under each rule `head :- first, second`.

    By induction on the derivation of `first`. If its base holds, the linear rule applies. Otherwise
    it came from the base of `start` and from `rest`, which has a shorter derivation. So whatever
    `rest` and `second` derive holds, and it is enough that `start` and one of those derive `head`.
    So is it that `head` is a copy of `start`, whose base it then shares.
    """
    for head, own in rules.items():
        for factors, (first, second) in (rule for rule in own if len(rule.body) == 2):
            spend(1 + 3 * len(steps[first]))
            for more, (start, rest) in steps[first]:
                known = factors | more
                held = [*derived(rest, second, known), rest, second]
                if head == start or head in copies[start] or head in held:
                    continue
                if not any(head in derived(start, atom, known) for atom in held):
                    return False
    return True


def _commutes(
    copies: dict[int, set[int]], steps: Rules, derived: _Derived, spend: Callable[[int], None]
) -> bool:
    """Whether the linear model is closed under each rule of one atom, such as that of symmetry.

    By the same induction, given closure under the rules of two atoms. Bases are closed already.
    """
    for atom, heads in copies.items():
        for known, (start, rest) in steps[atom] if heads else ():
            held = {start, rest, *copies[start], *copies[rest]}
            spend(len(held) ** 2)
            if not heads <= held.union(*(derived(a, b, known) for a in held for b in held)):
                return False
    return True
