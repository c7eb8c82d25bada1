"""Claims about a model: of one input, or of two that differ only in some columns."""

from collections.abc import Iterable
from dataclasses import dataclass

from nesy.logic.formula import Formula, Literal, names_in
from nesy.logic.vocabulary import Value


class Probability(str):
    """The name of a number that a claim may test: the probability that `output` has `value`.

    As the subject of a claim about two inputs, its test "decided" stands for the number itself.
    """

    output: str
    value: Value

    def __new__(cls, output: str, value: Value) -> "Probability":
        name = super().__new__(cls, f"probability({output} = {value!r})")
        name.output, name.value = output, value
        return name

    def __getnewargs__(self) -> tuple[str, Value]:  # type: ignore[override]
        return self.output, self.value


@dataclass(frozen=True)
class Independent:
    """Changing `columns` alone never changes `subject`: an output by its name, or a formula."""

    subject: str | Formula
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Monotone:
    """Raising a present `column` alone never turns `formula` from true to false.

    `order` lists categories from low to high, and is empty for a number. With `decreasing`, the
    same holds of lowering it. With `from_blank` the one step compared is from a blank to any
    value, so that a blank never helps. Of a probability, the claim is that it never falls.
    """

    formula: Formula
    column: str
    order: tuple[Value, ...] = ()
    decreasing: bool = False
    from_blank: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


Claim = Formula | Independent | Monotone


@dataclass(frozen=True)
class Property:
    name: str
    claim: Claim


def formulas_of(claim: Claim) -> list[Formula]:
    """The formula that a claim is about. It has none if it is about a whole output."""
    if isinstance(claim, Independent):
        return [] if isinstance(claim.subject, str) else [claim.subject]
    return [claim.formula if isinstance(claim, Monotone) else claim]


def probability_in(claim: Claim) -> Probability | None:
    """The probability that a claim about two inputs compares between them, if it does."""
    for subject in formulas_of(claim) if isinstance(claim, Independent | Monotone) else ():
        if isinstance(subject, Literal) and subject.op == "decided":
            return subject.concept if isinstance(subject.concept, Probability) else None
    return None


def probabilities_in(formulas: Iterable[Formula]) -> list[Probability]:
    return sorted(name for name in names_in(formulas) if isinstance(name, Probability))


def is_about_probability(claim: Claim) -> bool:
    return bool(probabilities_in(formulas_of(claim)))


def outputs_in(formulas: Iterable[Formula]) -> set[str]:
    """As `names_in`, with each probability under the name of its output."""
    return {x.output if isinstance(x, Probability) else x for x in names_in(formulas)}
