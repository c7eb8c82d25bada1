"""Unification with the occurs check, and variants. A binding may hold other bound variables."""

from collections.abc import Sequence
from operator import is_

from nesy.programs.terms import Struct, Symbolic, Term, Var, variables

Bindings = dict[Var, Term]
"""Several branches of a search share one, so it is copied before anything is added."""


class UndecidedError(Exception):
    """What comes next depends on the value of this symbolic term."""

    def __init__(self, term: Symbolic) -> None:
        self.term = term


def resolve(term: Term, bindings: Bindings) -> Term:
    """The term with every bound variable replaced."""
    while type(term) is Var:
        if term not in bindings:
            return term
        term = bindings[term]
    if type(term) is not Struct or term.ground:
        return term
    waiting: list[tuple[Struct, list[Term]]] = []
    done: dict[int, Term] = {}
    args: list[Term] = []
    while True:
        for arg in term.args[len(args) :]:
            while type(arg) is Var and arg in bindings:
                arg = bindings[arg]
            if type(arg) is Struct and not arg.ground:
                if id(arg) not in done:
                    waiting.append((term, args))
                    term, args = arg, []
                    break
                arg = done[id(arg)]
            args.append(arg)
        else:
            is_same = all(map(is_, args, term.args))
            built = term if is_same else Struct(term.name, tuple(args), term.places)
            done[id(term)] = built
            if not waiting:
                return built
            term, args = waiting.pop()
            args.append(built)


def resolve_all(terms: Sequence[Term], bindings: Bindings) -> tuple[tuple[Term, ...], bool]:
    """The terms resolved, and whether they are all ground."""
    values, ground = [], True
    for term in terms:
        while type(term) is Var:
            if term not in bindings:
                ground = False
                break
            term = bindings[term]
        if type(term) is Struct and not term.ground:
            term = resolve(term, bindings)
            ground = ground and term.ground
        values.append(term)
    return tuple(values), ground


def unify(left: Sequence[Term], right: Sequence[Term], bindings: Bindings) -> Bindings | None:
    """The bindings, extended by the most general unifier of each pair, or None."""
    bindings = bindings.copy()
    pairs, undecided = list(zip(left, right, strict=True)), None
    for a, b in pairs:
        while type(a) is Var and a in bindings:
            a = bindings[a]
        while type(b) is Var and b in bindings:
            b = bindings[b]
        if a is b:
            continue
        if type(b) is Var and type(a) is not Var:
            a, b = b, a
        if type(a) is Var:
            if type(b) is Struct and not b.ground:
                b = resolve(b, bindings)
                if a in variables([b]):
                    return None
            bindings[a] = b
        elif type(a) is not Struct or type(b) is not Struct:
            if a != b:
                if not isinstance(a, Symbolic) and not isinstance(b, Symbolic):
                    return None
                undecided = undecided or (a if isinstance(a, Symbolic) else b)
        elif a.ground and b.ground and not (a.mask or b.mask):
            if a != b:
                return None
        elif a.name != b.name or len(a.args) != len(b.args):
            return None
        else:
            pairs += zip(a.args, b.args, strict=True)
    if undecided:
        raise UndecidedError(undecided)
    return bindings


def renamed_apart(terms: Sequence[Term]) -> tuple[Term, ...]:
    """The terms with new variables."""
    return resolve_all(terms, {old: Var(old.name) for old in variables(terms)})[0]


class Variants:
    """Renames variables so that terms which differ only in their variables become equal."""

    def __init__(self) -> None:
        self._standard: list[Var] = []

    def first(self, count: int) -> list[Var]:
        while len(self._standard) < count:
            self._standard.append(Var())
        return self._standard[:count]

    def of(self, terms: Sequence[Term]) -> tuple[tuple[Term, ...], list[Var]]:
        """The standard variant, and the variables that it replaces."""
        found = variables(terms)
        free = list(found)
        standard = self.first(len(free))
        if free == standard:
            return tuple(terms), free
        # The terms may hold standard variables in another order, which must not be chained.
        if any(variable in found for variable in standard):
            terms = renamed_apart(terms)
            return resolve_all(terms, dict(zip(variables(terms), standard, strict=True)))[0], free
        return resolve_all(terms, dict(zip(free, standard, strict=True)))[0], free
