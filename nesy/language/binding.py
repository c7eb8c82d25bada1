"""Syntax trees to formulas: deciding which words are names and which are values."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nesy.errors import InputError, listed, suggestion
from nesy.language.printing import COUNTS, value_text
from nesy.language.syntax import Source, Syntax
from nesy.logic.checks import check_node
from nesy.logic.formula import (
    FALSE,
    MILLION,
    ORDERS,
    TRUE,
    Comparison,
    Connective,
    Count,
    Formula,
    Literal,
    Score,
    Term,
    all_of,
    any_of,
    fold,
    negation,
)
from nesy.logic.vocabulary import Concept, Value, Vocabulary, exact

CONNECTIVES = ("not", "and", "or", "xor", "->", "<->")
PRESENCE = ("decided", "missing")
PAIRED = ("independent", "monotone")
FUNCTIONS = (*COUNTS, *PRESENCE, *PAIRED)
_GROUP = re.compile(r"[0-9],0[0-9]{2}\b")
_TRUTHS = {"true": True, "false": False}


Reader = Callable[[Concept, Value], Value | None]


def is_name(node: Syntax) -> bool:
    """Whether the node could be a name."""
    return node.kind == "quoted" or (node.kind == "word" and node.token.lower() not in _TRUTHS)


def signed_leaves(side: Syntax) -> list[tuple[int, Syntax]]:
    """The operands of a sum, from left to right, each with its sign."""
    leaves, stack = [], [(1, side)]
    while stack:
        sign, node = stack.pop()
        if node.kind in ("+", "-"):
            stack.append((-sign if node.kind == "-" else sign, node.args[-1]))
            stack += [(sign, arg) for arg in node.args[:-1]]
        else:
            leaves.append((sign, node))
    return leaves


def value_of(source: Source, node: Syntax) -> Value:
    """What a word, a quotation or a signed number stands for as a value."""
    (sign, leaf), *rest = signed_leaves(node)
    if leaf.kind == "number" and not rest:
        number = sign * float(leaf.token)
        if not math.isfinite(number):
            source.fail(leaf.token, "This number is too large for a float64.")
        if not number and re.match(r"[^eE]*[1-9]", leaf.token):
            source.fail(leaf.token, "This number is too small for a float64.")
        return int(number) if leaf.token.isdecimal() and abs(number) < 2**53 else number
    if node.kind not in ("word", "quoted"):
        source.fail(node.token, "Expected one value here.")
    return source.name_of(node) if is_name(node) else _TRUTHS[node.token.lower()]


def refuse_hyphen(source: Source, node: Syntax, known: Vocabulary | None) -> None:
    """`capital-gain` is far more often one name than a difference."""
    if node.kind != "-" or len(node.args) != 2 or node.args[0].kind not in ("word", "number"):
        return
    start = node.args[0].token.start_pos or 0
    end = start
    while end < len(source.text) and (source.text[end].isalnum() or source.text[end] in "_-"):
        end += 1
    joined = source.text[start:end]
    parts = joined.split("-")
    if len(parts) < 2 or not all(parts):
        return
    spelt = known is not None and (joined in known or any(c.lists(joined) for c in known))
    if spelt or not all(p.isdecimal() or (known is not None and p in known) for p in parts):
        source.fail(
            node.args[0].token,
            f"Write '{joined}' in single quotes if it is one name or value, or put spaces "
            "around the minus sign.",
        )


def ambiguity(word: str) -> str:
    return (
        f"'{word}' is also a name. If a value is meant, put it in single quotes. Two columns of "
        "numbers can be compared as x - y = 0; two of categories need a vocabulary."
    )


def _equal(one: Concept, other: Concept) -> Formula:
    if one.is_numeric and other.is_numeric:
        return Comparison(((1, one.name),), "=", ((1, other.name),))
    shared = (value for value in one.values if other.lists(value))
    return any_of(all_of(Literal(c.name, "=", value) for c in (one, other)) for value in shared)


class Binder:
    """Reads formulas in which each name must be one of `names`."""

    def __init__(self, source: Source, names: Vocabulary, read: Reader | None = None) -> None:
        self._source, self._names, self._read = source, names, read

    def formula(self, root: Syntax) -> Formula:
        return self._as_formula(*fold([root], self._bind))

    def score(self, root: Syntax) -> Score:
        constant, weights, args = 0, [], []
        for [(sign, term)] in map(signed_leaves, root.args):
            number = float(term.token)
            if not number < 10**9 or (weight := sign * exact(number) * MILLION) % 1:
                self._source.fail(term.token, "A weight is under a billion, with up to 6 decimals.")
            if term.args:
                weights.append(int(weight))
                args.append(self.formula(*term.args))
            else:
                constant += int(weight)
        return Score(constant, tuple(weights), tuple(args))

    @contextmanager
    def at(self, node: Syntax) -> Iterator[None]:
        """Errors that have no place yet get this node's."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self._source.name}, line "):
                raise
            self._source.fail(node.token, error)

    def value(self, concept: Concept, node: Syntax) -> Value:
        """A value of the concept. A category may be spelt like true, false or a number."""
        spelt = node.kind in ("word", "number") and concept.lists(node.token)
        value = str(node.token) if spelt else value_of(self._source, node)
        if concept.is_boolean and value in (0, 1):
            value = bool(value)
        with self.at(node):
            check_node(Literal(concept.name, "=", value), Vocabulary([concept]))
        if self._read and concept.values and (read := self._read(concept, value)) != value:
            meant = f"missing({value_text(concept.name)})" if read is None else repr(read)
            self._source.fail(node.token, f"No cell is read as {value!r}. Did you mean {meant}?")
        return value

    def _bind(self, node: Syntax, args: list[Formula | Syntax]) -> Formula | Syntax:
        """A formula, or the node itself where only its parent can tell what it means."""
        if node.kind in CONNECTIVES:
            formulas = tuple(map(self._as_formula, args))
            return negation(*formulas) if node.kind == "not" else Connective(node.kind, formulas)
        if node.kind in ("in", "not in"):
            concept = self.concept(node.args[0])
            values = tuple(self.value(concept, arg) for arg in node.args[1:])
            for arg in node.args[2:] if concept.is_numeric else ():
                if _GROUP.match(self._source.text, (arg.token.start_pos or 0) - 2):
                    self._source.fail(arg.token, "A number has no commas: write 1000, not 1,000.")
            return Literal(concept.name, node.kind, values)
        if node.kind in ORDERS or node.kind == "!=":
            formula = self._compare(node.args[0], node.kind.lstrip("!"), node.args[1])
            with self.at(node):
                check_node(formula, self._names)
            return negation(formula) if node.kind == "!=" else formula
        if node.kind == "call":
            return self._call(node, args)
        refuse_hyphen(self._source, node, self._names)
        return node

    def _as_formula(self, bound: Formula | Syntax) -> Formula:
        if not isinstance(bound, Syntax):
            return bound
        if bound.kind == "list":
            self._source.fail(
                bound.token, "A list stands only in monotone, or after 'in' with {..}."
            )
        if bound.kind not in ("word", "quoted"):
            self._source.fail(
                bound.token, "A number is not true or false. Compare it with another."
            )
        if not is_name(bound) and bound.token not in self._names:
            return TRUE if value_of(self._source, bound) else FALSE
        literal = Literal(self.concept(bound).name, "=", True)
        with self.at(bound):
            check_node(literal, self._names)
        return literal

    def concept(self, node: Syntax) -> Concept:
        with self.at(node):
            return self._names[self._source.name_of(node)]

    def _compare(self, left: Syntax, op: str, right: Syntax) -> Formula:
        if op == "=" and (items := self._items(left)) and (others := self._items(right)):
            if items.keys() != others.keys():
                self._source.fail(right.token, "These two lists have different shapes.")
            if any(place.endswith(":]") for place in items):
                self._source.fail(left.token, "Only lists of one length can be compared whole.")
            return all_of(_equal(one, others[place]) for place, one in items.items())
        if left.kind in ("word", "quoted"):
            concept = self.concept(left)
            leaves = signed_leaves(right)
            if len(leaves) == 1 and leaves[0][1].kind == "number":
                if concept.cuts:
                    return self._intervals(concept, op, right)
                value = self.value(concept, right) if op == "=" else value_of(self._source, right)
                return Literal(concept.name, op, value)
            if op == "=" and right.kind in ("word", "quoted"):
                if not self._means_a_name(concept, right):
                    return Literal(concept.name, op, self.value(concept, right))
                if not (concept.is_numeric and (other := self.concept(right)).is_numeric):
                    return self._same_category(concept, self.concept(right), right)
                return _equal(concept, other)
        return Comparison(self._terms(left), op, self._terms(right))

    def _items(self, node: Syntax) -> dict[str, Concept]:
        """The parts of a program's answer that is a list, by what follows its name."""
        if node.kind != "word" or node.token in self._names:
            return {}
        start = f"{node.token}["
        return {c.name[len(start) :]: c for c in self._names if c.name.startswith(start)}

    def _intervals(self, concept: Concept, op: str, number: Syntax) -> Literal:
        cut = value_of(self._source, number)
        if op not in (">", "<=") or cut not in concept.cuts:
            self._source.fail(
                number.token,
                f"The model knows only which interval {concept.name!r} is in. Test it with > or <= "
                f"and one of {listed(concept.cuts)}.",
            )
        place = concept.cuts.index(cut) + 1
        return Literal(
            concept.name, "in", concept.values[place:] if op == ">" else concept.values[:place]
        )

    def _means_a_name(self, concept: Concept, node: Syntax) -> bool:
        """Whether `concept = node` compares two names. A value of the concept comes first."""
        word = self._source.name_of(node)
        if word not in self._names or concept.lists(word):
            return False
        takes_any_word = concept.open and not concept.is_numeric and not concept.is_boolean
        return not (takes_any_word and (node.kind == "quoted" or self._names[word].is_boolean))

    def _same_category(self, one: Concept, other: Concept, place: Syntax) -> Formula:
        if any(concept.open and not concept.is_boolean for concept in (one, other)):
            self._source.fail(place.token, ambiguity(other.name))
        shared = [value for value in one.values if other.lists(value)]
        if not shared or one.is_boolean != other.is_boolean:
            self._source.fail(place.token, f"{one.name!r} and {other.name!r} share no value.")
        return _equal(one, other)

    def _terms(self, side: Syntax) -> tuple[Term, ...]:
        return tuple(
            (
                sign,
                value_of(self._source, leaf) if leaf.kind == "number" else self.concept(leaf).name,
            )
            for sign, leaf in signed_leaves(side)
        )

    def _call(self, node: Syntax, args: list[Formula | Syntax]) -> Formula:
        function = node.token.lower()
        if function in PRESENCE:
            if len(args) != 1:
                self._source.fail(node.token, f"{function} takes one name.")
            return Literal(self.concept(node.args[0]).name, function)
        if function in PAIRED:
            self._source.fail(
                node.token,
                f"{function} compares two inputs, so it is a whole property by itself. To hold it "
                "to some rows, add 'assume FORMULA.'",
            )
        if function not in COUNTS:
            hint = suggestion(function, FUNCTIONS)
            self._source.fail(node.token, f"There is no {function}(..). {hint}")
        bound = value_of(self._source, node.args[0])
        if type(bound) is not int or bound < 0 or len(args) < 2:
            self._source.fail(node.token, f"{function} takes a count from 0 up, then formulas.")
        return Count(COUNTS[function], bound, tuple(map(self._as_formula, args[1:])))
