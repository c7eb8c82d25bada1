"""A row's scores in one line: the totals, and the terms that held."""

from decimal import Decimal
from functools import cache

import numpy as np

from nesy.data.crisp import totals_of
from nesy.errors import counted
from nesy.language.printing import formula_text, value_text
from nesy.logic.formula import MILLION, AnyScore, Score, score_of
from nesy.model.predictions import Predictions

_MOST_TERMS, _MOST_LEAVES = 40, 3
_MOST_CELLS = 2**24


def number_text(score: AnyScore, number: float) -> str:
    """A weight or a total of this score, in points. Only a float's is rounded."""
    if isinstance(score, Score):
        return f"{Decimal(int(number)) / MILLION:f}"
    return f"{number:.4g}"


def weights_in(score: AnyScore) -> np.ndarray:
    """The constant and then the weights, as they count in a total."""
    numbers = np.array([score.constant, *score.weights])
    return numbers if isinstance(score, Score) else numbers / score.floats.divisor


def points_texts(found: Predictions, output: str, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct texts for rows that scores decided, and which one each row has.

    A text has the highest score and the next. It spells out the first of those that has terms.
    """
    rules = [rule for rule in found.theory.rules_for(output) if score_of(rule.body)]
    scores = [score for rule in rules if (score := score_of(rule.body))]
    winners = found.deciding[output][rows] - (len(found.theory.rules_for(output)) - len(rules))
    weights, name = [weights_in(score) for score in scores], value_text(output)
    by_size = [np.argsort(-abs(own[1:]), kind="stable") for own in weights]

    @cache
    def term(k: int, place: int) -> str:
        weight, condition = weights[k][place + 1], scores[k].args[place]
        size, test = (
            number_text(scores[k], abs(weight)),
            formula_text(condition, found.theory.vocabulary),
        )
        return f"{'-' if weight < 0 else '+'} {size} * ({test})"

    def spelt(k: int, holds: np.ndarray) -> str:
        held = by_size[k][holds[by_size[k]]].tolist()
        most = _MOST_TERMS if isinstance(scores[k], Score) else _MOST_LEAVES
        parts = [number_text(scores[k], weights[k][0]), *(term(k, x) for x in held[:most])]
        if rest := held[most:]:
            total = weights[k][1:][rest].sum()
            size, sign = number_text(scores[k], abs(total)), "-" if total < 0 else "+"
            parts.append(f"{sign} {size} from {counted(len(rest), 'smaller term')}")
        return f" = {' '.join(parts)}" if held else ""

    texts: dict[str, int] = {}
    places = []
    step = max(1, _MOST_CELLS // sum(map(len, weights)))
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        cells = {column: own[some] for column, own in found.cells.items()}
        results = totals_of(
            [*scores, *(x for score in scores for x in score.args)], cells, len(some)
        )
        totals, truths = np.stack(results[: len(scores)], 1), results[len(scores) :]
        holds = np.array(truths, bool).reshape(len(truths), len(some)).T
        own_holds = np.split(holds, np.cumsum([len(score.args) for score in scores[:-1]]), axis=1)
        for row, winner in enumerate(winners[start : start + step].tolist()):
            others = (k for k in np.argsort(-totals[row], kind="stable").tolist() if k != winner)
            shown = [winner, *others][:2]
            detailed = next((k for k in shown if scores[k].args), None)
            parts = (
                f"{value_text(rules[k].value)} scores {number_text(scores[k], totals[row, k])}"
                + (spelt(k, own_holds[k][row]) if k == detailed else "")
                for k in shown
            )
            places.append(texts.setdefault(f"{name} = {'; '.join(parts)}.", len(texts)))
    return list(texts), np.array(places, int)
