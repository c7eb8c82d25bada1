"""What a model that was fitted to a table remembers besides its rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from nesy.data.embedding.columns import Embedded
from nesy.data.inputs import Inputs
from nesy.logic.theory import Theory, vocabulary_to_json
from nesy.logic.vocabulary import Value, Vocabulary
from nesy.records.ranges import Range


class OneHot(NamedTuple):
    """Columns of 0 and 1 of which at most one is set in a row, or just one if `is_complete`."""

    names: tuple[str, ...]
    is_complete: bool


class Cutoff(NamedTuple):
    """The class `positive` is given from this probability up. `asked` is how the user set it."""

    positive: Value
    probability: float
    asked: str


@dataclass(frozen=True, eq=False)
class Fitted:
    counts: np.ndarray | None
    """`[rules, classes]`: the sample weight of each class among the rows that each rule decided."""
    missing: tuple[str, ...] = ()
    """More spellings of a missing cell, for the labels. Each column has its own."""
    names: tuple[str, ...] = ()
    """The columns' names, if the file had no header."""
    inputs: Inputs | Embedded | None = None
    """What its encoder reads, if it has one. Then it has no counts."""
    ignored: Vocabulary = field(default_factory=lambda: Vocabulary({}))
    """The training table's other columns, which properties may name."""
    twins: tuple[tuple[str, str], ...] = ()
    """Pairs of columns that gave each other away in training."""
    decimal: str | None = None
    """The training table's decimal mark, if it was given or a comma made it matter."""
    strict: bool = False
    """Whether every column may be blank, also one that its encoder reads."""
    class_weights: np.ndarray | None = None
    """`[classes]`, if the user gave any. They multiply the counts in a probability."""
    row_weight: float | None = None
    """The sample weight that counts as one row."""
    one_hot: tuple[OneHot, ...] = ()
    """What advice must keep to. The model answers other rows too, and proofs cover them."""
    cased: tuple[str, ...] = ()
    """Columns in which training kept apart spellings such as Mb and MB."""
    rows: np.ndarray | None = None
    """As `counts`, but of real rows, whatever their weights."""
    cutoff: Cutoff | None = None
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """The numbers that training saw in each numeric column, which advice keeps to."""
    turned: tuple[int, ...] = ()
    """The places of the rules to which the cut-off gave the other class."""

    def for_rules(self, theory: Theory) -> "Fitted":
        """With the ranges of just the columns that they read, since a range's ends are cells."""
        read = (c.name for c in theory.vocabulary if c.open and c.name in theory.names_read)
        return replace(self, ranges={x: self.ranges[x] for x in read if x in self.ranges})

    def to_json(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            return vocabulary_to_json(value) if isinstance(value, Vocabulary) else value.tolist()

        fields = vars(self) | {"inputs": self.inputs and self.inputs.to_json()}
        return msgspec.to_builtins(fields, enc_hook=plain)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns that its encoder reads."""
        return self.inputs.columns.names if self.inputs else ()
