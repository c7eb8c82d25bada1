"""A model as one decision list for each output, which is translated into any `Notation`.

Also here are the comment that an export starts with, and the fixed-point arithmetic of languages
that have only floats and integers. If a float is the nearest to `n / MILLION`, and `n` has at most
15 digits, then that quotient is its shortest decimal, so such cells add exactly in millionths.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Protocol

from nesy.base.names import fresh_name
from nesy.errors import listed
from nesy.language.printing import preface, scoring_lines, value_text
from nesy.logic.abstention import accepted
from nesy.logic.dates import SPANS
from nesy.logic.formula import (
    MILLION,
    NEGATIONS,
    AnyScore,
    Comparison,
    Count,
    Formula,
    Literal,
    Score,
    all_of,
    fold,
    names_in,
    tests_by_name,
    walk,
)
from nesy.logic.theory import Rule, Theory, selection
from nesy.logic.vocabulary import Concept, Vocabulary, exact
from nesy.model.model import Model
from nesy.model.tabular import rejection_name

_UNITS = {
    "": "A number",
    "percent": "A percentage",
    "date": "A date",
    "datetime": "A date and time",
    "time": "A time of day",
}
BOUND = 10**9
"""A cell in a sum must be smaller, for its millionths to have at most 15 digits."""
_MOST_NESTED = 6
_MOST_JOINED = 30


class Notation(Protocol):
    """Each method gives the text of a condition, except `total`, which gives a whole number's."""

    def test(self, name: str, op: str, value: Any) -> str:
        """A test of one column by "in", "decided" or an order. It is false of a missing cell."""

    def comparison(self, node: Comparison) -> str: ...

    def negation(self, condition: str) -> str: ...

    def joined(self, op: str, conditions: Sequence[str]) -> str:
        """The "and", "or" or "xor" of any number of conditions."""

    def total(self, constant: int, weights: Sequence[int], conditions: Sequence[str]) -> str: ...

    def ordered(self, total: str, op: str, other: str | int) -> str: ...

    def named(self, text: str, *, is_total: bool = False) -> str:
        """What stands for a text that is used again, or that nests deeply."""


@dataclass(frozen=True)
class Decisions:
    """For each output, rules of which the first that holds decides.

    A selection is a column, and so is an encoder's `rejection`, which `theory` assumes is false.
    """

    theory: Theory
    rules: dict[str, list[Rule]]
    columns: Vocabulary
    """Those that are read."""
    untyped: frozenset[str]
    """The columns that may hold anything, since the rules only ask whether they are missing."""
    rejection: str | None
    is_counted: bool = False
    """Whether the rules' training counts give probabilities."""

    @staticmethod
    def of(model: Model) -> "Decisions":
        theory, rejection = model.theory(), None
        if theory.rejects:
            rejection = rejection_name(theory, model.fitted)
            theory = replace(
                theory,
                vocabulary=theory.vocabulary + Vocabulary({rejection: bool}),
                assumptions=(accepted(rejection), *theory.assumptions),
            )
        rules: dict[str, list[Rule]] = {name: [] for name in theory.outputs.names}
        for rule in theory.rules:
            own, body = rules[rule.output], rule.body
            if theory.relation == "selected":
                body = all_of([Literal(selection(rule.output), "=", len(own)), body])
            if not (own and own[-1].is_default):
                own.append(Rule(rule.output, rule.value, body))
        formulas = [*theory.assumptions, *(rule.body for own in rules.values() for rule in own)]
        read = names_in(formulas)
        columns = Vocabulary(c for c in theory.vocabulary + theory.choices if c.name in read)
        is_counted = model.fitted is not None and model.fitted.counts is not None
        return Decisions(theory, rules, columns, theory.untyped & read, rejection, is_counted)

    def translated(
        self,
        required: Sequence[Formula],
        notation: Notation,
        scored: Callable[[AnyScore, list[str]], str] | None = None,
    ) -> tuple[list[str], dict[str, list[tuple[Rule, str]]]]:
        """The text of each `required` formula, and each output's rules with their bodies' text.

        `scored` gives a score's text from its conditions', in place of the notation's `total`.
        """
        formulas = [*required, *self.bodies]
        names = worth_naming(formulas)

        def text(node: Formula, args: list[str]) -> str:
            if scored and isinstance(node, AnyScore):
                return scored(node, args)
            said, is_total = _said(node, args, notation), isinstance(node, Score)
            return notation.named(said, is_total=is_total) if id(node) in names else said

        texts = iter(fold(formulas, text))
        first = [next(texts) for _ in required]
        return first, {y: [(rule, next(texts)) for rule in own] for y, own in self.rules.items()}

    @cached_property
    def _tests(self) -> dict[str, list[Literal]]:
        return tests_by_name([*self.theory.assumptions, *self.bodies])

    def constants(self, name: str) -> list[Any]:
        """The values that a column is compared with, outside sums."""
        return list(dict.fromkeys(x for test in self._tests[name] for x in test.constants))

    def tests_presence(self, name: str) -> bool:
        return any(test.value is None for test in self._tests[name])

    def holds_text(self, concept: Concept) -> bool:
        """Whether the column is read by its `Spellings`, and not as a number, date or time."""
        return bool(concept.values) or concept.name in self.untyped

    @cached_property
    def inexact(self) -> list[str]:
        """The columns in sums that can hold a number which is not a whole count of millionths."""
        nodes = walk([*self.theory.assumptions, *self.bodies])
        summed = names_in(node for node in nodes if isinstance(node, Comparison))
        columns = (c for c in self.columns if c.name in summed and c.unit not in SPANS)
        return [c.name for c in columns if c.open or not all(_fits(float(x)) for x in c.values)]

    def notes_on_sums(self) -> Iterator[str]:
        if self.inexact:
            yield (
                "Sums are exact, in whole millionths. There is no answer if a cell of "
                f"{listed(map(value_text, self.inexact), most=40)} has over six decimals, or is a "
                "billion or more in size."
            )

    def notes_on_probabilities(self) -> Iterator[str]:
        """For an export that leaves them out."""
        if self.is_counted or self.theory.links:
            yield "This export holds only the decisions. One to SQL can give probabilities too."
            yield from (f"The model has {line}" for line in scoring_lines(self.theory))

    @property
    def bodies(self) -> list[Formula]:
        return [rule.body for own in self.rules.values() for rule in own]

    @property
    def required(self) -> list[Formula]:
        """What an answer needs: each closed concept has one of its values, and assumptions hold."""
        domains = (Literal(c.name, "in", c.values) for c in self.columns if not c.open)
        return [*domains, *self.theory.assumptions]

    def comment(
        self,
        mark: str,
        usage: Iterable[str],
        spelt: Callable[[str], str] = value_text,
        *,
        by_name: bool = False,
    ) -> list[str]:
        """What the rules are worth, how to use them, and what each column holds.

        With `by_name`, the export does not put a number into its interval.
        """
        paragraphs = [*preface(self.theory), *usage, *self._legend(spelt, by_name)]
        return [
            f"{mark} {line}"
            for paragraph in paragraphs
            for line in textwrap.wrap(paragraph, 96, break_long_words=False, break_on_hyphens=False)
        ]

    def _legend(self, spelt: Callable[[str], str], by_name: bool) -> Iterator[str]:
        kinds: dict[str, list[str]] = {}
        for concept in self.columns:
            kinds.setdefault(self._kind(concept), []).append(spelt(concept.name))
        yield from (f"{kind}: {listed(names, most=40)}." for kind, names in kinds.items())
        if any(concept.cuts for concept in self.columns):
            forms = "by its name" if by_name else "by its name, or as a number in it"
            yield f"Give an interval {forms}. It includes its upper end, and not its lower."
        if any(not concept.open for concept in self.columns):
            yield "The export starts from these concepts. It holds no network that predicts them."

    def _kind(self, concept: Concept) -> str:
        if concept.name in self.theory.choices:
            return "The place, from 0, of the selected rule among its output's"
        if concept.name == self.rejection:
            return "Whether the encoder rejects the input, true or false"
        if concept.name in self.untyped:
            return "Anything, or missing"
        if concept.is_boolean:
            return "True, false or missing" if concept.open else "True or false"
        if concept.open:
            return f"{'A category' if concept.values else _UNITS[concept.unit]}, or missing"
        return f"One of {listed(map(value_text, concept.values))}"


def unique_names(names: Iterable[str], mended: Callable[[str], str]) -> dict[str, str]:
    """A distinct spelling for each name. One that `mended` leaves alone keeps its own."""
    wanted = {name: mended(name) for name in names}
    taken = {name for name, spelling in wanted.items() if name == spelling}
    for name, spelling in wanted.items():
        if name != spelling:
            wanted[name] = fresh_name(spelling, taken)
            taken.add(wanted[name])
    return wanted


def in_millionths(node: Comparison, columns: Vocabulary) -> tuple[dict[str, int], int]:
    """Coefficients for the cells' millionths, and what `node.op` compares their sum with."""
    coefficients, constant = node.difference()
    beyond = largest_sum(coefficients, columns) + 1
    bound = max(Fraction(-beyond), min(-constant * MILLION, Fraction(beyond)))
    if node.op == "=" and bound % 1:
        return coefficients, beyond
    return coefficients, math.ceil(bound) if node.op in ("<", ">=") else math.floor(bound)


def largest_sum(coefficients: Mapping[str, int], columns: Vocabulary) -> int:
    """In millionths. A date or a time is a whole number, and may be over `BOUND`."""
    sizes = {name: SPANS.get(columns[name].unit, (0, BOUND))[1] for name in coefficients}
    return MILLION * sum(abs(k) * sizes[name] for name, k in coefficients.items())


def _fits(number: float) -> bool:
    return abs(number) < BOUND and (exact(number) * MILLION).denominator == 1


def worth_naming(formulas: Sequence[Formula]) -> set[int]:
    """The ids of nodes without whose names the text could grow exponentially, or nest deeply."""
    nodes = walk(formulas)
    uses = Counter(map(id, [*formulas, *(arg for node in nodes for arg in node.args)]))
    names, heights = set(), dict[int, int]()
    for node in nodes:
        height = max((heights[id(arg)] + 1 for arg in node.args), default=0)
        if node.args and (uses[id(node)] > 1 or height >= _MOST_NESTED):
            names.add(id(node))
        heights[id(node)] = 0 if id(node) in names else height
    return names


def times(factor: int, term: str) -> str:
    return term if factor == 1 else f"{factor} * {term}"


def grouped(texts: Sequence[str], join: Callable[[Sequence[str]], str]) -> Sequence[str]:
    """A few texts in place of many, since parsers recurse along a chain of one operator."""
    while len(texts) > _MOST_JOINED:
        texts = [join(texts[at : at + _MOST_JOINED]) for at in range(0, len(texts), _MOST_JOINED)]
    return texts


def _said(node: Formula, args: list[str], notation: Notation) -> str:
    if isinstance(node, Literal):
        op = NEGATIONS.get(node.op, node.op)
        op, value = ("in", (node.value,)) if op == "=" else (op, node.value)
        empty = op == "in" and not value
        test = notation.joined("or", []) if empty else notation.test(node.concept, op, value)
        return notation.negation(test) if node.negated else test
    if isinstance(node, Comparison):
        return notation.comparison(node)
    if isinstance(node, Score):
        return notation.total(node.constant, node.weights, args)
    if isinstance(node, Count):
        bound = min(node.bound, len(args) + 1)
        return notation.ordered(notation.total(0, [1] * len(args), args), node.op, bound)
    match node.op:
        case "not":
            return notation.negation(args[0])
        case "->":
            return notation.joined("or", [notation.negation(args[0]), args[1]])
        case "<->":
            return notation.negation(notation.joined("xor", args))
        case "highest":
            return notation.joined("and", [notation.ordered(args[0], ">=", x) for x in args[1:]])
    return notation.joined(node.op, args)
