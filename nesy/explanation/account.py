"""A global explanation as a value: what is known of each class, and how it prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any

from nesy.errors import listed
from nesy.language.display import Shown
from nesy.language.printing import value_text
from nesy.logic.vocabulary import Value


@dataclass(frozen=True)
class ClassAccount:
    """When `output` is `value`. `formula` is None if it would be too long to print.

    `implicants` are an irredundant cover of prime implicants, unless that is long. The `necessary`
    conditions hold whenever the formula does, and it does not read the `irrelevant` concepts.
    `influence` is how often changing each other concept changes it; None if that was not counted.
    """

    output: str
    value: Value
    formula: str | None
    implicants: tuple[str, ...] | None
    necessary: tuple[str, ...]
    irrelevant: tuple[str, ...]
    influence: dict[str, float] | None
    is_default: bool = False

    def __str__(self) -> str:
        return self._text(whole=True)

    def _text(self, whole: bool) -> str:
        """Unless `whole`, the default leaves out what it shares with the one other class."""
        head = f"{value_text(self.output)} = {value_text(self.value)}"
        if self.is_default:
            rule = f"{head} otherwise."
        elif self.formula is None:
            rule = f"% {head} has no formula that is short enough to print."
        elif self.implicants and self.formula == " or ".join(self.implicants):
            rule = f"{head} if " + "\n  or ".join(self.implicants) + "."
        else:
            rule = f"{head} if {self.formula}."
        return "\n  % ".join([rule, *self._remarks(whole)])

    def _remarks(self, whole: bool) -> Iterator[str]:
        if self.necessary and (whole or self.value is not False):
            yield f"necessary: {' and '.join(self.necessary)}"
        if self.is_default and not whole:
            return
        if self.influence:
            shares = (f"{value_text(name)} {x:.3g}" for name, x in self.influence.items())
            yield f"influence: {listed(shares)}"
        if self.irrelevant and self.formula != "false":
            yield f"irrelevant: {listed(map(value_text, self.irrelevant))}"


@dataclass(frozen=True)
class Account(Shown):
    """A model's classes. It prints as a rulebook.

    If `proved`, each formula holds just where the model gives that class, for all inputs that it
    `covers` and that meet the `assumptions`. Otherwise `notes` say what the formulas are worth,
    and `agreement` is the share of held-out rows on which they gave the model's answer, if known.
    `reading` has the statements that say how cells are read. `scores` has the rules of each output
    for which they are shorter than any formulas.
    """

    relation: str
    proved: bool
    agreement: float | None
    covers: str
    assumptions: tuple[str, ...]
    classes: tuple[ClassAccount, ...]
    notes: tuple[str, ...] = ()
    reading: tuple[str, ...] = ()
    scores: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        claim = [f"Proved equivalent to the model, for {self.covers}."] if self.proved else []
        heading = [f"% {line}" for line in (*claim, *self.notes)]
        heading += [f"assume {formula}." for formula in self.assumptions]
        parts = ["\n".join([*heading, *self.reading])]
        for output, group in groupby(self.classes, lambda found: found.output):
            own = sorted(group, key=lambda found: found.is_default)
            if output in self.scores:
                parts += [self.scores[output], "\n".join(_remarks_on_scores(own))]
            else:
                parts += [found._text(whole=len(own) > 2) for found in own]
        return "\n\n".join(parts).strip()


def _remarks_on_scores(classes: Sequence[ClassAccount]) -> Iterator[str]:
    for found in classes:
        if found.necessary:
            head = f"{value_text(found.output)} = {value_text(found.value)}"
            yield f"% necessary for {head}: {' and '.join(found.necessary)}"
    if classes[0].irrelevant:
        yield f"% irrelevant: {listed(map(value_text, classes[0].irrelevant))}"
