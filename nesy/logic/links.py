"""Link functions: how the scores of an output's classes become probabilities.

Decisions go by the scores alone. So a cut-off, which is a class's constant, moves no probability.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nesy.errors import InputError
from nesy.logic.formula import AnyScore, score_of
from nesy.logic.vocabulary import Concept, Value, Vocabulary

if TYPE_CHECKING:
    from nesy.logic.theory import Theory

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


@dataclass(frozen=True, eq=False)
class Scoring:
    """An output's scores and their links, by class. A class with no score has the probability 0."""

    output: Concept
    scores: Mapping[Value, AnyScore]
    links: Mapping[Value, Link]

    @property
    def kind(self) -> str:
        return next(iter(self.links.values())).kind

    @property
    def slope(self) -> float:
        return next(iter(self.links.values())).slope


def scores_of(theory: "Theory", output: str) -> dict[Value, AnyScore]:
    """Each scored class's score, in the rules' order. There are none if a class has two."""
    pairs = [(r.value, score) for r in theory.rules_for(output) if (score := score_of(r.body))]
    return dict(pairs) if len(dict(pairs)) == len(pairs) else {}


def scoring_of(theory: "Theory", output: str) -> Scoring | None:
    """None unless two classes or more have scores. With no link at all, scores are logits."""
    scores = scores_of(theory, output)
    links = {link.value: link for link in theory.links if link.output == output}
    if len(scores) < 2 or not links.keys() <= scores.keys():
        return None
    if len(links) < len(scores) and any(x.kind == "probability" for x in links.values()):
        return None
    return Scoring(theory.outputs[output], scores, links or {x: Link(output, x) for x in scores})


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
