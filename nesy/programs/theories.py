"""A ground program as a `Theory`: its random choices are concepts, and its gates make rules."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from math import isfinite, prod
from operator import and_, or_

from nesy.compilers.buses import boolean_form
from nesy.compilers.cycles import break_cycles
from nesy.compilers.gates import GateBuilder
from nesy.logic.formula import TRUE, Connective, Formula, literal_for, negation
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary
from nesy.programs.annotated_disjunctions import Choice
from nesy.programs.database import Database
from nesy.programs.ground_formula import GroundFormula
from nesy.programs.printing import term_text
from nesy.programs.terms import Real, Struct, Term, compound, is_ground, parts, standard_order
from nesy.programs.unification import unify

_MOST_RULES = 500
"""Up to this many, each way to a value is a rule of its own."""
NONE = "(none)"
"""The value of a choice that picks none of its alternatives."""
_MIXED = "choice"


def value_for(term: Term) -> Value:
    """A ground term as a concept's value: a number if a float64 holds it, or else text."""
    if type(term) is Real and isfinite(term):
        return float(term)
    is_plain = type(term) is str or (type(term) is int and abs(term) <= 2**53)
    return term if is_plain else term_text(term)


def in_order(choices: Iterable[Choice], database: Database) -> list[Choice]:
    """Neural choices first, then by clause and instance. Saved weights rely on this order."""
    numbers = {clause: n for n, clause in enumerate(database.disjunctions)}
    return sorted(
        choices,
        key=lambda choice: (
            not choice.clause.is_neural,
            numbers.get(choice.clause, len(numbers)),
            standard_order(Struct("$", tuple(filter(is_ground, choice.instance)))),
        ),
    )


def vocabulary_for(choices: list[Choice], database: Database, taken: Collection[str]) -> Vocabulary:
    """A concept for each choice. It has its atom's name if nothing else makes that atom true."""
    described = [_described(choice) for choice in choices]
    uses = Counter([*taken, *(name for name, _ in described)])
    concepts, seen = [], Counter[str]()
    for choice, (name, values) in zip(choices, described, strict=True):
        if uses[name] > 1 or name == _MIXED or not _stands_alone(choice, database):
            name += f" at line {choice.clause.place.line}"
            if extra := [x for x in choice.instance if not choice.clause.is_fact and is_ground(x)]:
                name += f" for {', '.join(map(term_text, extra))}"
        seen[name] += 1
        if seen[name] > 1:
            name += f" #{seen[name]}"
        concepts.append(Concept(name, tuple(values[option] for option in choice.possible)))
    return Vocabulary(concepts)


def _described(choice: Choice) -> tuple[str, list[Value]]:
    """The atom without the argument that varies, and a value for each option."""
    if choice.is_boolean:
        return term_text(choice.atoms[0]), [True, False]
    names, rows = zip(*map(parts, choice.atoms), strict=True)
    name, values = _MIXED, [term_text(atom) for atom in choice.atoms]
    if len(set(names)) == len(set(map(len, rows))) == 1:
        columns = list(zip(*rows, strict=True))
        fixed = [column[0] for column in columns if len(set(column)) == 1]
        if len(fixed) == len(columns) - 1:
            varying = choice.values or next(c for c in columns if len(set(c)) > 1)
            name, values = term_text(compound(names[0], fixed)), [*map(value_for, varying)]  # type: ignore[list-item]
    if len({*values, NONE}) <= len(values):
        values = [f"{value} #{number}" for number, value in enumerate(values, 1)]
    return name, [*values, NONE]


def _stands_alone(choice: Choice, database: Database) -> bool:
    for atom in choice.atoms:
        name, args = parts(atom)
        predicate = database.find((name, len(args)), choice.clause.place.source)
        if predicate is None:
            return False
        for number in predicate.candidates(args):
            head, body, _ = predicate.clauses[number]
            own = body is not None and body.key[0] == "$choose" and body.detail[0] is choice.clause
            if not own and unify(head, args, {}) is not None:
                return False
    # A categorical concept drops an argument, and must not be taken for an atom that lacks it.
    shorter = (name, len(args) - 1)
    return choice.is_boolean or shorter not in database.predicates


def theory_for(
    formula: GroundFormula,
    variables: Sequence[int],
    vocabulary: Vocabulary,
    outputs: Vocabulary,
    cases: Sequence[tuple[str, Value, int]],
    evidence: Mapping[int, str],
) -> Theory:
    """Each case is an output, a value and its gate. A Boolean output is otherwise false."""
    evidence = {gate: text for gate, text in evidence.items() if gate != formula.gates.true}
    tick = partial(formula.allowance.check, "Writing the rules")
    roots = [*(gate for _, _, gate in cases), *evidence]
    gates, roots = boolean_form(formula.gates, roots, tick, adders=True)
    problem = break_cycles(gates.problem(variables, roots), unroll=True)
    concepts, formulas = list(vocabulary), list[Formula]()
    for op, args, detail in problem.gates:
        tick()
        if op == "in":
            formulas.append(literal_for(concepts[detail[0]], detail[1]))
        elif op == "not":
            formulas.append(negation(formulas[args[0]]))
        else:
            formulas.append(Connective(op, tuple(formulas[arg] for arg in args)))
    bodies = [formulas[root] for root in problem.roots]
    ways = [body.args if body.op == "or" else (body,) for body in bodies[: len(cases)]]
    if sum(map(len, ways)) > _MOST_RULES:
        ways = [(body,) if some else () for body, some in zip(bodies, ways, strict=False)]
    rules = []
    for (name, value, _), some in zip(cases, ways, strict=True):
        rules += [Rule(name, value, body) for body in some]
        if value is True and not (some and rules[-1].is_default):
            rules.append(Rule(name, False, TRUE))
    assumptions, wordings = tuple(bodies[len(cases) :]), tuple(evidence.values())
    return Theory(vocabulary, outputs, tuple(rules), assumptions, wordings=wordings)


def always_holds(gates: GateBuilder, root: int) -> bool:
    """Whether a gate holds in every world. A gate too large for a truth table gives False."""
    needed, sizes, stack = set[int](), dict[int, int](), [root]
    while stack:
        if (number := stack.pop()) not in needed:
            op, args, detail = gates[number]
            needed.add(number)
            stack += args
            if op == "in":
                sizes[detail[0]] = gates.sizes[detail[0]]
            if op in ("feedback", "is") or len(needed) > 2000 or prod(sizes.values()) > 2**14:
                return False
    everywhere, run, masks = (1 << prod(sizes.values())) - 1, 1, {}
    for variable, size in sizes.items():
        first = everywhere // ((1 << run * size) - 1) * ((1 << run) - 1)
        masks[variable] = [first << run * position for position in range(size)]
        run *= size
    tables: dict[int, int] = {}
    for number in sorted(needed):
        op, args, detail = gates[number]
        if op == "in":
            inputs = [masks[detail[0]][i] for i in detail[1]]
        else:
            inputs = [tables[arg] for arg in args]
        table = reduce(and_, inputs, everywhere) if op == "and" else reduce(or_, inputs, 0)
        tables[number] = everywhere ^ table if op == "not" else table
    return tables[root] == everywhere
