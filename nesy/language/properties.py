"""Properties from text, in which a ground atom such as `digit(a, 3)` may be a name."""

from collections.abc import Callable, Collection, Iterator, Sequence

from lark import Token

from nesy.errors import InputError
from nesy.language.binding import FUNCTIONS, PAIRED, Binder, is_probability
from nesy.language.literals import category_of, is_name
from nesy.language.printing import value_text
from nesy.language.syntax import RuleText, Syntax
from nesy.logic.formula import Formula, Literal, fold, walk
from nesy.logic.properties import Claim, Independent, Monotone, Property
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Value, is_number

_EXAMPLES = {
    "independent": "income, sex",
    "monotone": "y = high, age",
    "blank_never_helps": "loan = granted, debt",
}
_DIRECTIONS = ("increasing", "decreasing")


def read_properties(
    source: RuleText, theory: Theory, inputs: Collection[str] = ()
) -> tuple[list[Property], list[Formula]]:
    """The properties in the text, and the assumptions under which all of them are claimed.

    `inputs` are the columns that an encoder reads, of which nothing can be claimed.
    """
    names = theory.vocabulary + theory.outputs
    functors = {name.partition("(")[0] for name in names.names if "(" in name}
    binder = Binder(source, names, theory.outputs.names)
    statements = with_atoms(source.statements(), functors.__contains__)
    unclaimable = set(inputs).difference(*(concept.values for concept in names))
    for node in walk(statement.args[-1] for statement in statements):
        if unclaimable and is_name(node) and (name := source.name_of(node)) in unclaimable:
            source.fail(
                node.token,
                f"{name!r} is an input of the model's network. Proofs start from the concepts that "
                "the network predicts, so they can say nothing of it.",
            )
    properties: dict[str, Property] = {}
    assumptions = []
    for statement in statements:
        if statement.kind == "rule":
            source.fail(statement.token, "Expected 'property NAME: FORMULA.', not a rule.")
        if statement.kind in ("link", "floats"):
            source.fail(statement.token, "What scores mean belongs with the model's rules.")
        if statement.kind == "read":
            source.fail(statement.token, "How cells are read belongs with the model's rules.")
        if statement.kind == "assume":
            assumptions.append(binder.formula(statement.args[-1]))
            continue
        name, claims = (
            source.name_of(statement.args[0]),
            _claims(source, binder, theory, statement.args[-1]),
        )
        for column, claim in claims.items():
            own = f"{name} ({column})" if len(claims) > 1 else name
            if own in properties:
                source.fail(statement.token, f"There is already a property named {own!r}.")
            properties[own] = Property(own, claim)
    if not properties:
        raise InputError(f"{source.name} states no property. Write 'property NAME: FORMULA.'")
    return list(properties.values()), assumptions


def paired_columns(source: RuleText) -> Iterator[tuple[str, tuple[Value, ...]]]:
    """The columns that two-input properties change, each with any order given for it."""
    for node in (statement.args[-1] for statement in source.statements()):
        if _function(node) == "monotone" and node.args[1:] and is_name(node.args[1]):
            order = (category_of(source, item) for item in _order(node.args[2:])[0])
            yield source.name_of(node.args[1]), tuple(dict.fromkeys(order))
        elif is_paired(node):
            yield from ((source.name_of(arg), ()) for arg in node.args[1:] if is_name(arg))


def is_paired(node: Syntax) -> bool:
    return _function(node) in PAIRED


def _function(node: Syntax) -> str:
    return node.token.lower() if node.kind == "call" else ""


def _claims(source: RuleText, binder: Binder, theory: Theory, node: Syntax) -> dict[str, Claim]:
    """One claim or, of `blank_never_helps`, one for each column, by its name."""
    if (function := _function(node)) not in PAIRED:
        return {"": binder.formula(node)}
    if len(node.args) < 2:
        example = f"{function}({_EXAMPLES[function]})"
        source.fail(node.token, f"{function} takes what is decided, then a column: {example}.")
    subject, columns = node.args[0], []
    changed = node.args[1:2] if function == "monotone" else node.args[1:]
    for arg in changed:
        if (concept := binder.concept(arg)).name in theory.outputs:
            source.fail(arg.token, f"{concept.name!r} is decided by the model, so it is no input.")
        if function == "blank_never_helps" and not concept.open:
            source.fail(arg.token, f"The concept {concept.name!r} always has a value.")
        columns.append(concept.name)
    if function == "monotone":
        return {"": _monotone(source, binder, node)}
    if function == "independent":
        return {"": _independent(source, binder, theory, subject, tuple(dict.fromkeys(columns)))}
    return {name: Monotone(_subject(binder, subject), name, from_blank=True) for name in columns}


def _subject(binder: Binder, node: Syntax) -> Formula:
    if is_probability(node):
        return Literal(binder.probability(node), "decided")
    return binder.formula(node)


def _independent(
    source: RuleText, binder: Binder, theory: Theory, subject: Syntax, names: tuple[str, ...]
) -> Independent:
    if is_name(subject) and binder.concept(subject).name in theory.outputs:
        return Independent(source.name_of(subject), names)
    if is_name(subject) and not binder.concept(subject).is_boolean:
        source.fail(
            subject.token,
            f"independent takes an output first, such as {[*theory.outputs.names, 'y'][0]}.",
        )
    return Independent(_subject(binder, subject), names)


def _order(args: tuple[Syntax, ...]) -> tuple[list[Syntax], bool]:
    """The values of an order, whether or not they are in brackets, and whether it is decreasing."""
    directed = bool(args) and args[-1].kind == "word" and args[-1].token.lower() in _DIRECTIONS
    listed = args[:-1] if directed else args
    items = [item for arg in listed for item in (arg.args if arg.kind == "list" else [arg])]
    return items, directed and args[-1].token.lower() == "decreasing"


def _monotone(source: RuleText, binder: Binder, node: Syntax) -> Monotone:
    formula, concept = _subject(binder, node.args[0]), binder.concept(node.args[1])
    items, decreasing = _order(node.args[2:])
    if len(items) == 1:
        source.fail(
            items[0].token, "Expected decreasing here, or at least two values from low to high."
        )
    order = tuple(binder.value(concept, item) for item in items)
    if len(set(order)) < len(order):
        source.fail(items[0].token, "An order names each value once.")
    if not order and (concept.is_boolean or concept.cuts):
        order = concept.values
    elif not order and not all(map(is_number, concept.values)):
        source.fail(
            node.args[1].token,
            f"The categories of {concept.name!r} have no order. List them from low to high, as in "
            "monotone(FORMULA, size, [small, medium, large]).",
        )
    return Monotone(formula, concept.name, order or tuple(sorted(concept.values)), decreasing)


def with_atoms(statements: Sequence[Syntax], is_atom: Callable[[str], bool]) -> list[Syntax]:
    """The statements, where each call of a name that `is_atom` accepts is one quoted name."""

    def rewritten(node: Syntax, args: list[tuple[Syntax, str | None]]) -> tuple[Syntax, str | None]:
        """The node, and its text if it is a term."""
        texts, text = [text for _, text in args if text is not None], None
        has_terms = len(texts) == len(args)
        if node.kind == "list" and has_terms:
            text = f"[{', '.join(texts)}]"
        elif not args:
            text = str(node.token)
        elif node.kind == "-" and has_terms:
            text = "-".join(["", *texts][-2:])
        elif node.kind == "call" and node.token.lower() not in FUNCTIONS and has_terms:
            text = f"{node.token}({','.join(texts)})"
            if is_atom(str(node.token)):
                quoted = Token.new_borrow_pos("QUOTED", value_text(text), node.token)
                return Syntax("quoted", quoted), text
        return Syntax(node.kind, node.token, tuple(arg for arg, _ in args)), text

    return [node for node, _ in fold(statements, rewritten)]


def words_in(source: RuleText) -> Iterator[tuple[str, int]]:
    """Every word and atom in the formulas of a text, with its offset."""
    statements = with_atoms(source.statements(), lambda _: True)
    for node in walk(statement.args[-1] for statement in statements if statement.kind != "read"):
        if is_name(node):
            yield source.name_of(node), node.token.start_pos or 0
