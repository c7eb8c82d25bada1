"""A sound check that formulas exclude one another: they are the leaves of a decision tree.

Each formula is read as a disjunction of *terms*, and a term as a conjunction of tests. If every
term tests one subject, its values split the terms into branches, and so on down. The check is
syntactic, so it may miss formulas that exclude one another, but it accepts no others.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from nesy.compilers.gates import BUSES, GateBuilder

Term = dict[int, frozenset[int]]
"""The positions that each subject may take. See `GateBuilder.tested`."""


class SubjectCase(NamedTuple):
    """Some values of a subject, and what is left of each term that allows them, by its number."""

    subject: int
    positions: list[int]
    rests: dict[int, Term]


def operands(
    gates: GateBuilder, roots: Iterable[int], op: str, whole: Collection[int] = ()
) -> tuple[list[int], list[int]]:
    """What nested gates of `op` join, and those gates. The gates in `whole` are not opened."""
    leaves, inner, seen, stack = [], [], set(), list(roots)[::-1]
    while stack:
        if (number := stack.pop()) not in seen:
            seen.add(number)
            if gates[number].op == op and number not in whole:
                inner.append(number)
                stack += gates[number].args[::-1]
            else:
                leaves.append(number)
    return leaves, inner


def negated_in(gates: GateBuilder, formulas: Iterable[int]) -> set[int]:
    """The gates that some term denies. Another term must keep them whole, to be told apart."""
    leaves, _ = operands(gates, operands(gates, formulas, "or")[0], "and")
    return {gates[leaf].args[0] for leaf in leaves if gates[leaf].op == "not"}


def term_of(gates: GateBuilder, conjuncts: Iterable[int]) -> Term:
    term: Term = {}
    for subject, positions in map(gates.tested, conjuncts):
        term[subject] = frozenset(positions) & term.get(subject, frozenset(positions))
    return term


def branches(gates: GateBuilder, terms: dict[int, Term]) -> list[SubjectCase] | None:
    """A split of all the values of a subject that every term tests, or None if none does."""
    first = next(iter(terms.values()), {})
    common = [subject for subject in first if all(subject in term for term in terms.values())]
    if not common:
        return None

    def copies(subject: int) -> tuple[bool, int]:
        tests = [term[subject] for term in terms.values()]
        return len(set(tests)) > 1, sum(map(len, tests))

    subject = min(common, key=copies)
    allowing: list[list[int]] = [[] for _ in range(gates.size_of(subject))]
    rests = {}
    for number, term in terms.items():
        rests[number] = rest = term.copy()
        for position in rest.pop(subject):
            allowing[position].append(number)
    classes: dict[tuple[int, ...], list[int]] = {}
    for position, numbers in enumerate(allowing):
        classes.setdefault(tuple(numbers), []).append(position)
    return [SubjectCase(subject, at, {n: rests[n] for n in some}) for some, at in classes.items()]


class Exclusion(NamedTuple):
    """Whether no world satisfies two of some formulas, and whether each world satisfies one.

    The second leaves out the worlds in which a bus that they test has no value.
    """

    is_exclusive: bool
    is_exhaustive: bool


def exclusion(
    gates: GateBuilder, formulas: Sequence[int], spend: Callable[[int], None]
) -> Exclusion:
    """`spend` is told how many terms each step splits."""
    whole = negated_in(gates, formulas)
    owners, terms = list[int](), dict[int, Term]()
    for owner, formula in enumerate(formulas):
        for way in operands(gates, [formula], "or", whole)[0]:
            terms[len(owners)] = term_of(gates, operands(gates, [way], "and", whole)[0])
            owners.append(owner)
    is_exhaustive, stack = True, [(terms, True)]
    while stack:
        terms, must_cover = stack.pop()
        is_single = len({owners[number] for number in terms}) < 2
        if is_single and not (is_exhaustive and must_cover and all(terms.values())):
            continue
        spend(len(terms))
        if (split := branches(gates, terms)) is None:
            if not is_single:
                return Exclusion(False, False)
            is_exhaustive = False
        for subject, positions, rests in split or ():
            is_bus = subject >= 0 and gates[subject].op in BUSES
            is_undefined = is_bus and positions == [gates[subject].detail.size]
            stack.append((rests, must_cover and not is_undefined))
    return Exclusion(True, is_exhaustive)
