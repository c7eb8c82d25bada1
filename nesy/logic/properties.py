"""Claims about a model: of one input, or of two that differ only in some columns."""

from dataclasses import dataclass

from nesy.logic.formula import Formula
from nesy.logic.vocabulary import Value


@dataclass(frozen=True)
class Independent:
    """Changing `columns` alone never changes `subject`: an output by its name, or a formula."""

    subject: str | Formula
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Monotone:
    """Raising a present `column` alone never turns `formula` from true to false.

    `order` lists categories from low to high, and is empty for a number. With `decreasing`, the
    same holds of lowering it.
    """

    formula: Formula
    column: str
    order: tuple[Value, ...] = ()
    decreasing: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


Claim = Formula | Independent | Monotone


@dataclass(frozen=True)
class Property:
    name: str
    claim: Claim
