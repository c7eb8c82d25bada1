"""Counterexamples by random testing, for models so large that a search takes long to set up."""

from collections.abc import Iterator

import numpy as np

from nesy.base.bitset import bits
from nesy.data.cells import Categories, Cells
from nesy.data.crisp import column_of, decide_cells, holding
from nesy.logic.formula import all_of, names_in, score_of
from nesy.logic.properties import Claim, formulas_of, probabilities_in
from nesy.logic.vocabulary import World
from nesy.proofs.probabilities import measured
from nesy.proofs.scores import boxes
from nesy.proofs.self_composition import Obligation, varied_in
from nesy.proofs.setting import Setting
from nesy.simplify.discretisation import NumberAxis

_FEWEST_TERMS, _ROWS, _TRIED = 10_000, 4000, 3
_BLANKS = 0.05


def suspects(setting: Setting, claim: Claim, duty: Obligation) -> Iterator[World]:
    """A few of the obligation's worlds in which it is broken, if random cells meet any.

    They are only suggestions, to be replayed on the real model.
    """
    theory, rng = setting.theory, np.random.default_rng(0)
    scores = filter(None, (score_of(rule.body) for rule in setting.written.rules))
    if sum(len(score.args) for score in scores) < _FEWEST_TERMS or setting.model.networks:
        return
    tests = boxes.tests_in([*theory.formulas, *formulas_of(claim), *setting.assumed])
    tests = [x for x in tests if getattr(x, "concept", "") in theory.vocabulary]
    space = boxes.Cells(theory.vocabulary, tests)
    axes, broken = space.grid.columns, all_of([duty.broken, *duty.assumptions])
    asked = [x for x in probabilities_in([broken]) if x.output in theory.outputs]
    read = {*theory.names_read, *varied_in(claim), *names_in([broken]) & {*theory.vocabulary.names}}
    if not read <= space.grid.places.keys():  # A column that no literal tests has no cells.
        return

    def run(codes: list[np.ndarray]) -> dict[str, Cells]:
        cells = {
            a.concept.name: column_of(a.concept, a.points)[x]
            for a, x in zip(axes, codes, strict=True)
        }
        answers = zip(theory.outputs, decide_cells(theory, cells, _ROWS).T, strict=True)
        said = {y.name: Categories(y.values, x) for y, x in answers}
        return {**cells, **said, **measured(setting, asked, cells, _ROWS)}

    first, second = [], []
    for axis, mask in zip(axes, space.whole(), strict=True):
        filled = mask & axis.present if isinstance(axis, NumberAxis) else mask
        cells, blank = np.array(list(bits(filled))), len(axis.points) - 1
        places = rng.integers(len(cells), size=_ROWS)
        # A column's general trend hides its exceptions, so most of its steps are short.
        moved = (places + rng.geometric(0.5, _ROWS) ** 2 * rng.choice([-1, 1], _ROWS)) % len(cells)
        first.append(np.where(rng.random(_ROWS) < _BLANKS, blank, cells[places]))
        other = np.where(rng.random(_ROWS) < _BLANKS, blank, cells[moved])
        second.append(other if axis.concept.name in varied_in(claim) else first[-1])
    own = run(first)
    both = duty.of_both(own, run(second)) if duty.second else own
    for row in np.flatnonzero(holding(broken, both, _ROWS))[:_TRIED].tolist():
        low, high = (space.point(tuple(1 << int(x[row]) for x in side)) for side in (first, second))
        yield low | {duty.second[name]: high[name] for name in varied_in(claim)}
