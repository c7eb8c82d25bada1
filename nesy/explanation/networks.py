"""Abductive and contrastive explanations where no rule decides, by running the network."""

import math
from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np

from nesy.base.budget import Budget
from nesy.data.crisp import answers_of, cells_of, holding
from nesy.explanation.abductive import is_wanted
from nesy.explanation.explanation import Correction, Question, Searched
from nesy.logic.formula import all_of
from nesy.logic.vocabulary import World
from nesy.model.predictions import Predictions

_BATCH, _MOST_LISTED, _MOST_TRIED = 2**10, 2**14, 2**16


class NetworkExplainer:
    """Runs a network on one row's changed concepts. All else that it reads stays fixed."""

    def __init__(self, predictions: Predictions, row: int, said: World, question: Question) -> None:
        self._predictions, self._row, self._said, self._question = predictions, row, said, question
        self._theory, self._own = predictions.theory, predictions.positions[row]
        self._concepts = list(predictions.theory.vocabulary)
        self._sizes = np.array([len(concept.values) for concept in self._concepts])

    def search(self, seconds: float) -> Searched:
        kept, is_minimal = self._sufficient(Budget(seconds / 2))
        changes, finished = self._changes(Budget(seconds / 2))
        names = tuple(self._concepts[c].name for c in kept)
        return Searched(names, changes, is_minimal and finished)

    def correction(self) -> Correction | None:
        """The concept that is likeliest to be misread in a way that changes the answer."""
        assert self._predictions.concept_probs is not None
        owners = np.repeat(np.arange(len(self._sizes)), self._sizes)
        values = np.concatenate([np.arange(size) for size in self._sizes])
        worlds = np.tile(self._own, (len(owners), 1))
        worlds[np.arange(len(owners)), owners] = values
        answers, anything = self._answers(worlds), Question(self._question.outputs)
        alters = is_wanted(self._theory, answers, self._said, anything)
        chances = self._predictions.concept_probs[self._row] * alters
        totals = np.bincount(owners, chances)
        if not totals.any():
            return None
        best = int(np.where(owners == totals.argmax(), chances, 0).argmax())
        concept, outputs = self._concepts[owners[best]], self._question.outputs
        [said] = answers_of(self._theory, answers[best : best + 1], outputs)
        value, prediction = concept.values[values[best]], self._question.shown(said)
        return Correction(concept.name, float(totals.max()), value, prediction)

    def _answers(self, worlds: np.ndarray) -> np.ndarray:
        cells = cells_of(self._theory.vocabulary, worlds)
        return self._predictions.answers_if(np.full(len(worlds), self._row), cells)

    def _wanted(self, worlds: np.ndarray, question: Question) -> np.ndarray:
        cells = cells_of(self._theory.vocabulary, worlds)
        allowed = holding(all_of(self._theory.assumptions), cells, len(worlds))
        return allowed & is_wanted(self._theory, self._answers(worlds), self._said, question)

    def _sufficient(self, budget: Budget) -> tuple[list[int], bool]:
        """An AXp by deletion. A sample can show that a concept is needed, never that it is not."""
        free, is_minimal, rng = list[int](), True, np.random.default_rng(0)
        anything = Question(self._question.outputs)
        for concept in reversed(range(len(self._sizes))):
            if budget.is_spent:
                is_minimal = False
                break
            sizes = self._sizes[places := [*free, concept]]
            count = math.prod(sizes.tolist())
            worlds = np.tile(self._own, (count if count <= _MOST_LISTED else _BATCH, 1))
            if count <= _MOST_LISTED:
                worlds[:, places] = np.indices(sizes.tolist()).reshape(len(sizes), -1).T
            else:
                worlds[:, places] = rng.integers(sizes, size=(_BATCH, len(sizes)))
            if not self._wanted(worlds, anything).any():
                if count <= _MOST_LISTED:
                    free.append(concept)
                else:
                    is_minimal = False
        return [c for c in range(len(self._sizes)) if c not in free], is_minimal

    def _changes(self, budget: Budget) -> tuple[tuple[World, ...], bool]:
        """All sets of one concept, then of two, and so on."""
        loose = [c for c, x in enumerate(self._concepts) if x.name not in self._question.fixed]
        tried = 0
        for size in range(1, len(loose) + 1):
            pending = self._differing(loose, size)
            while batch := list(islice(pending, _BATCH)):
                if (tried := tried + len(batch)) > _MOST_TRIED or budget.is_spent:
                    return (), False
                worlds = np.array(batch)
                if len(found := worlds[self._wanted(worlds, self._question)][:64]):
                    return tuple(map(self._change, found)), True
        return (), True

    def _differing(self, loose: list[int], size: int) -> Iterator[np.ndarray]:
        others = {place: self._others(place) for place in loose}
        for places in map(list, combinations(loose, size)):
            for positions in product(*(others[place] for place in places)):
                world = self._own.copy()
                world[places] = positions
                yield world

    def _others(self, place: int) -> list[int]:
        """The positions to which a concept may move."""
        concept, own = self._concepts[place], self._own[place]
        values, permits = concept.values, self._question.permits
        others = [*range(own + 1, len(values)), *range(own)]
        return [x for x in others if permits(concept, values[own], values[x])]

    def _change(self, world: np.ndarray) -> World:
        triples = zip(self._concepts, world, self._own, strict=True)
        return {concept.name: concept.values[new] for concept, new, old in triples if new != old}
