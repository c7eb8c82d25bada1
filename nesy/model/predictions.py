"""`Predictions`: what a model made of some rows. Every feature that runs a model reads this."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.data.crisp import (
    ABSTAIN,
    cells_of,
    column_of,
    decide_cells,
    deciding_all,
    heads_of,
    row_of,
    totals_of,
)
from nesy.errors import InputError, counted, listed, warn
from nesy.logic.cells import is_blank, read_cell
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Value, Vocabulary, World, folded, plain
from nesy.model.dataset import Blanks, Dataset
from nesy.model.frequencies import probabilities
from nesy.model.scoring import linked_probabilities, points_of, scoring_for
from nesy.model.tabular import column_for, concepts_needed
from nesy.records.fitted import Fitted

if TYPE_CHECKING:
    from nesy.model.forward_passes import ProgramPass, ReasonerPass


@dataclass(frozen=True, eq=False)
class Predictions:
    """`Model.run` makes one. Each part is worked out when it is first asked for.

    Answers are the positions of values, or `ABSTAIN`. `network` is None where exact rules read the
    concepts from the data. `given` has those concepts, with the number of rows, and is None where
    a network reads them.
    """

    theory: Theory
    fitted: Fitted | None
    data: Dataset
    given: tuple[Mapping[str, Cells], int] | None
    network: "ReasonerPass | ProgramPass | None" = None

    @cached_property
    def _read(self) -> tuple[Mapping[str, Cells], int]:
        if self.given is not None:
            return self.given
        assert self.network is not None
        positions = self.network.positions()
        return cells_of(self.theory.vocabulary, positions), len(positions)

    @property
    def cells(self) -> Mapping[str, Cells]:
        """The concepts that matter. A closed one's codes are the positions of its values."""
        return self._read[0]

    def __len__(self) -> int:
        return self._read[1]

    def world(self, row: int) -> World:
        return row_of(self.cells, list(self.cells), row)

    @cached_property
    def positions(self) -> np.ndarray:
        """`[rows, concepts]`, if the concepts are all closed and all needed."""
        return positions_of(self.cells, self.theory.vocabulary.names)

    @cached_property
    def concept_probs(self) -> np.ndarray | None:
        """`[rows, values]`, with each value of each concept, if a network read them."""
        if self.given is not None or self.network is None:
            return None
        return self.network.concept_probs()

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each concept's columns of `concept_probs`."""
        ends = accumulate((len(concept.values) for concept in self.theory.vocabulary), initial=0)
        return dict(zip(self.theory.vocabulary.names, starmap(slice, pairwise(ends)), strict=True))

    @cached_property
    def rejected(self) -> np.ndarray:
        """`[rows]`: whether the encoder rejects the input as unfamiliar, and so abstains."""
        return np.zeros(len(self), bool) if self.network is None else self.network.rejected()

    @cached_property
    def unread(self) -> np.ndarray:
        """`[rows]`: whether it is rejected, or has a blank that the encoder does not take.

        The model does not trust its concepts there.
        """
        return self.rejected if self.data.blanks is None else self.rejected | self.data.blanks.rows

    @cached_property
    def blanks(self) -> Blanks:
        """The blanks that leave rows without an answer, in an encoder's inputs or in concepts."""
        if self.data.blanks is not None:
            return self.data.blanks
        return Blanks.of({name: self.cells[name] for name in self.theory.filled}, len(self))

    @cached_property
    def deciding(self) -> dict[str, np.ndarray]:
        """For each output of exact rules, `[rows]`: which of its rules decides, or `ABSTAIN`."""
        found = deciding_all(self.theory, self.cells, len(self))
        return dict(
            zip(self.theory.outputs.names, np.where(self.unread, ABSTAIN, found), strict=True)
        )

    @cached_property
    def answers(self) -> dict[str, np.ndarray]:
        """For each output, the real model's answers, shaped as the rows were."""
        if self.network is None:
            return {y: heads_of(self.theory, y)[rules] for y, rules in self.deciding.items()}
        columns = np.moveaxis(self.network.answers(), -1, 0)
        return self._without_blanks(dict(zip(self.theory.outputs.names, columns, strict=True)))

    @property
    def answer_rows(self) -> np.ndarray:
        """The same as `[rows, outputs]`."""
        return np.stack([column.ravel() for column in self.answers.values()], axis=1)

    def answers_if(self, rows: np.ndarray, cells: Mapping[str, Cells]) -> np.ndarray:
        """`[rows, outputs]`: the real model's answers, had it read these concepts in those rows."""
        if self.network is None or not self.theory.vocabulary:
            return decide_cells(self.theory, cells, len(rows))
        answers = self.network.answers_if(rows, positions_of(cells, self.theory.vocabulary.names))
        answers[self.unread[rows]] = ABSTAIN
        return answers

    @cached_property
    def rules(self) -> dict[str, tuple[Sequence[Rule | None], np.ndarray]]:
        """For each output, the distinct rules behind the answers, and which one each row has."""
        if self.theory.relation == "exact":
            deciding = self.deciding.items()
            return {y: ([*self.theory.rules_for(y), None], places) for y, places in deciding}
        from nesy.model.forward_passes import ReasonerPass

        assert isinstance(self.network, ReasonerPass)
        return {y: _distinct(rules) for y, rules in self.network.rules().items()}

    def probabilities(self, *, approximate: bool = False) -> dict[str, np.ndarray]:
        """For each output, `[rows, values + 1]`. The last column is for abstaining."""
        if self.given is None and self.network is not None:
            return self._without_blanks(self.network.probabilities(approximate))
        return {y: self.estimated(y) for y in self.theory.outputs.names}

    def estimated(self, output: str) -> np.ndarray:
        """One output's probabilities, by the deciding rule's training counts or by the scores."""
        if self.fitted is not None and self.fitted.counts is not None:
            return probabilities(self.theory, self.fitted, self.deciding[output])
        if (scoring := scoring_for(self.theory, self.fitted, output)) is None:
            raise InputError(
                "This model has no encoder, no scores and no training counts, so its answers have "
                "no probabilities. A rulebook gets some from "
                "nesy.fit_table(.., rules=, learn=False)."
            )
        totals = totals_of(list(scoring.scores.values()), self.cells, len(self))
        abstains = (self.deciding[output] == ABSTAIN)[:, None]
        return np.hstack([linked_probabilities(scoring, totals) * ~abstains, abstains])

    @cached_property
    def points(self) -> dict[str, np.ndarray]:
        """For each output, `[rows, values]`: each class's score, or NaN if it has none."""
        names = self.theory.outputs.names
        return {y: points_of(self.theory, y, self.cells, len(self)) for y in names}

    def _without_blanks(self, results: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if (blanks := self.data.blanks) is None:
            return results
        return {name: blanks.abstaining(x) for name, x in results.items()}

    def only(self, row: int) -> "Predictions":
        if not isinstance(row, int | np.integer) or not 0 <= row < len(self):
            raise InputError(
                f"There is no row {row!r}: the table has {counted(len(self), 'row')}, numbered "
                "from 0."
            )
        span, blanks = slice(row, row + 1), self.data.blanks
        data = Dataset(blanks=blanks and replace(blanks, places=blanks.places[span]))
        given = self.given and ({name: x[span] for name, x in self.cells.items()}, 1)
        return replace(self, data=data, given=given, network=self.network and self.network[span])

    def with_columns(self, names: Iterable[str]) -> "Predictions":
        """With more of the data's columns, as far as it has them. No answer depends on them."""
        if self.given is None:
            return self
        cells = dict(self.cells)
        for name in names:
            with contextlib.suppress(InputError):
                cells |= _cells(self.theory, self.data, [name], all_required=True)
        return replace(self, given=(cells, len(self)))


def concepts_in(
    theory: Theory, fitted: Fitted | None, data: Dataset
) -> tuple[dict[str, Cells], int]:
    """The concepts that a model needs, from data that has them, and the number of rows."""
    needed = concepts_needed(theory)
    if data.row is None:
        return _cells(theory, data, needed, all_required=True), len(data.table or ())
    # A fitted model ignores other names, as in a table. For any other, they may be slips.
    if not fitted and not {*map(folded, needed)} <= {folded(str(name)) for name in data.row}:
        known = {folded(name) for name in (theory.vocabulary + theory.outputs).names}
        for name in data.row:
            if folded(str(name)) not in known:
                theory.vocabulary.index(name)
    return _cells(theory, data, needed, all_required=fitted is not None), 1


def positions_of(cells: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
    return np.stack([cells[name].codes for name in names], axis=1)


def _cells(
    theory: Theory, data: Dataset, names: Sequence[str], *, all_required: bool
) -> dict[str, Cells]:
    """Unless `all_required`, an open column that a row leaves out counts as missing."""
    concepts = [theory.vocabulary[name] for name in names]
    if data.table is not None:
        data.table.require(names)
        return {c.name: _in_order(c, column_for(data.table, theory, c.name)) for c in concepts}
    row = data.row or {}
    spelt = {folded(str(name)): cell for name, cell in row.items()}
    required = [c.name for c in concepts if all_required or not c.open]
    if absent := [name for name in required if folded(name) not in spelt]:
        raise InputError(f"The row lacks {listed(map(repr, absent))}, which the model reads.")

    def value(concept: Concept) -> Value | None:
        cell = row.get(concept.name, spelt.get(folded(concept.name)))
        if concept.name in theory.untyped:
            return None if is_blank(concept, cell) else plain(cell)
        read = Vocabulary([concept]).checked({concept.name: read_cell(concept, cell)})[concept.name]
        if isinstance(read, str) and concept.gaps is not None and read not in concept.values:
            warn(
                f"The category {read!r} of {concept.name!r} is unseen in training, so it counts "
                "as none of the known categories."
            )
        return read

    return {c.name: column_of(c, [value(c)]) for c in concepts}


def _in_order(concept: Concept, cells: Cells) -> Cells:
    """A table lists just the values that it has, and a closed concept has its own order."""
    if concept.open or not isinstance(cells, Categories):
        return cells
    positions = np.array([concept.position(value) for value in cells.values], int)
    return Categories(concept.values, positions[cells.codes])


def _distinct(rules: list[Rule | None]) -> tuple[list[Rule | None], np.ndarray]:
    # A network may make a rule for each row, and hashing a formula costs more than its identity.
    by_identity = {id(rule): rule for rule in rules}
    places = {key: place for place, key in enumerate(by_identity)}
    return list(by_identity.values()), np.array([places[id(rule)] for rule in rules], int)
