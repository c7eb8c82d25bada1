"""What requirements on a probability's size ask of a rulebook, and rules that can meet them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nesy.data.crisp import holding
from nesy.logic.formula import FALSE, TRUE, Formula, Literal, names_in, negation
from nesy.logic.graph import to_table
from nesy.logic.properties import Claim, Independent, Monotone, Probability
from nesy.logic.vocabulary import Concept
from nesy.model.frequencies import smoothed
from nesy.simplify.discretisation import constants_for
from nesy.training.cegis.regions import given, joined, parts
from nesy.training.decision_lists.binning import bins_of
from nesy.training.examples import Examples

_FEWEST_ROWS = 20
"""Under a rule that is made for a bound. The frequencies of fewer say little."""


@dataclass(frozen=True, eq=False)
class Bound:
    """On the rows `where`, the probabilities must lie from `least` to `most`, each `[classes]`."""

    where: Formula
    least: np.ndarray
    most: np.ndarray

    def guard(self, examples: Examples, class_weights: np.ndarray | None) -> Formula:
        """The body of a rule for these rows: `where`, widened if its frequencies need that."""

        def support(body: Formula) -> float:
            """Its rows, if their frequencies are within the bound."""
            weights = examples.evidence * holding(body, examples.cells, len(examples))
            counts = np.bincount(examples.labels, weights, len(self.least))
            probs = smoothed(counts, class_weights)
            return counts.sum() if ((self.least <= probs) & (probs <= self.most)).all() else -1

        if support(self.where) >= _FEWEST_ROWS:
            return self.where
        options = [(support(x), x) for x in (self.where, *_wider(self.where, examples))]
        if enough := [option for option in options if option[0] >= _FEWEST_ROWS]:
            return min(enough, key=lambda option: option[0])[1]
        return max(options, key=lambda option: option[0])[1]


def bounds_in(claims: Sequence[Claim], output: Concept, readable: set[str]) -> list[Bound]:
    """Those that follow from the claims whatever the decision is. A proof must find the others."""
    found = []
    for claim in claims:
        if isinstance(claim, Independent | Monotone):
            continue
        for name in sorted(x for x in names_in([claim]) if isinstance(x, Probability)):
            # Each stretch between two thresholds is tried at its middle.
            cuts = sorted({0, 1, *(x for x in constants_for(name, [claim]) if 0 < x < 1)})
            regions: dict[str, tuple[Formula, set[int]]] = {}
            for place in range(len(cuts) - 1):
                broken = given(negation(claim), name, (cuts[place] + cuts[place + 1]) / 2)
                for where in parts(broken, "or") if broken is not FALSE else ():
                    regions.setdefault(repr(to_table([where])), (where, set()))[1].add(place)
            for where, barred in regions.values():
                names, free = names_in([where]), set(range(len(cuts) - 1)) - barred
                if not free or any(isinstance(x, Probability) or x == output.name for x in names):
                    continue
                least, most = np.zeros(len(output.values)), np.ones(len(output.values))
                own = output.position(name.value)
                least[own], most[own] = cuts[min(free)], cuts[max(free) + 1]
                tests = (x for x in parts(where, "and") if names_in([x]) <= readable)
                found.append(Bound(joined("and", tests), least, most))
    return found


def _wider(where: Formula, examples: Examples) -> Iterator[Formula]:
    """The region with one of its conditions left out, or with one threshold moved outward."""
    tests = parts(where, "and")
    for test in tests:
        others = [x for x in tests if x is not test]
        if (rest := joined("and", others)) is not TRUE:
            yield rest
        if isinstance(test, Literal) and test.op in (">", ">=", "<", "<="):
            cells, is_above = examples.cells[test.concept], test.op.startswith(">")
            for cut in bins_of(test.concept, cells, examples.labels, examples.evidence).cuts:
                if cut < test.value if is_above else cut > test.value:
                    moved = replace(test, op=">" if is_above else "<=", value=cut)
                    yield joined("and", [*others, moved])
