"""The vocabulary of a rulebook that comes without one, told from how it uses each name."""

from collections.abc import Sequence

from nesy.language.binding import (
    CONNECTIVES,
    ambiguity,
    is_name,
    refuse_hyphen,
    signed_leaves,
    value_of,
)
from nesy.language.printing import COUNTS
from nesy.language.syntax import Source, Syntax
from nesy.logic.formula import ORDERS, walk
from nesy.logic.vocabulary import Concept, Value, Vocabulary, is_number


def infer_vocabulary(source: Source, formulas: Sequence[Syntax]) -> Vocabulary:
    """Open concepts: Boolean, numeric, or categorical with the values that the formulas name."""
    values: dict[str, list[Value]] = {}
    unclear: list[tuple[str, Syntax]] = []
    ordered: set[str] = set()

    def note(node: Syntax, *named: Value) -> None:
        if is_name(node) and source.name_of(node):
            values.setdefault(source.name_of(node), []).extend(named)

    for formula in formulas:
        note(formula, True)
    for node in walk(formulas):
        refuse_hyphen(source, node, None)
        if node.kind in (*CONNECTIVES, "term") or node.kind == "call":
            counted = node.kind != "call" or node.token.lower() in COUNTS
            for arg in node.args:
                note(arg, *[True] * counted)
        elif node.kind in ("in", "not in"):
            note(node.args[0], *(value_of(source, arg) for arg in node.args[1:]))
        elif node.kind in ORDERS or node.kind == "!=":
            left, right = node.args
            equality = node.kind in ("=", "!=") and is_name(left)
            kinds = [leaf.kind for _, leaf in signed_leaves(right)]
            if equality and right.kind == "word" and is_name(right):
                note(left)
                unclear.append((source.name_of(left), right))
            elif equality and (right.kind in ("word", "quoted") or kinds == ["number"]):
                note(left, value_of(source, right))
            else:
                for _, leaf in [*signed_leaves(left), *signed_leaves(right)]:
                    note(leaf)
                    ordered.update([source.name_of(leaf)] if is_name(leaf) else [])
    for name, word in unclear:
        if word.token not in values or any(value is True for value in values[word.token]):
            values[name].append(str(word.token))
        elif name not in ordered and word.token not in ordered:
            source.fail(word.token, ambiguity(word.token))
    return Vocabulary(_concept(name, named) for name, named in values.items())


def _concept(name: str, named: list[Value]) -> Concept:
    if named and isinstance(named[0], bool):
        return Concept(name, (False, True), open=True)
    if all(map(is_number, named)):
        return Concept(name, (), open=True)
    return Concept(
        name, tuple(dict.fromkeys(v for v in named if not isinstance(v, bool))), open=True
    )
