"""Link functions: how the scores of an output's classes become probabilities.

Decisions go by the scores alone. So a cut-off, which is a class's constant, moves no probability.
"""

from dataclasses import dataclass

from nesy.errors import InputError
from nesy.logic.vocabulary import Value, Vocabulary

KINDS = ("logit", "probability")


@dataclass(frozen=True)
class Link:
    """`kind(output = value) = slope * score + intercept`, of that class's own score in points.

    Probabilities are the softmax of the logits, and a scored class with no link has the logit 0.
    With the kind "probability", as for a forest's mean, every scored class has a link.
    """

    output: str
    value: Value
    kind: str = "logit"
    slope: float = 1
    intercept: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "slope", float(self.slope))
        object.__setattr__(self, "intercept", float(self.intercept))


def check_links(links: tuple[Link, ...], outputs: Vocabulary) -> None:
    first: dict[str, Link] = {}
    seen = set()
    for link in links:
        if (key := (link.output, outputs[link.output].position(link.value))) in seen:
            raise InputError(f"It is said twice what the score of {link.value!r} means.")
        seen.add(key)
        if link.kind not in KINDS:
            raise InputError(f"A score gives a logit or a probability, not {link.kind!r:.20}.")
        if not (0 < link.slope < 1e9 and abs(link.intercept) < 1e9):
            raise InputError("A score's slope is above 0, and its numbers are under a billion.")
        other = first.setdefault(link.output, link)
        if (link.kind, link.slope) != (other.kind, other.slope):
            raise InputError(
                f"The scores of {link.output!r} are compared with one another, so they take one "
                "slope, and all give logits or all give probabilities."
            )
