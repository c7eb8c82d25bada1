"""Scores in SQL: a named sum for each class, with a line for each term, and their probabilities."""

import math
import re
from collections.abc import Sequence

from nesy.errors import InputError
from nesy.exports.decisions import grouped
from nesy.exports.sql.dialects import Sqlite
from nesy.exports.sql.steps import RowSteps
from nesy.logic.cells import cell_text
from nesy.logic.formula import MILLION, AnyScore, FloatScore, Score, score_of
from nesy.logic.scoring import Scoring
from nesy.logic.theory import Rule
from nesy.logic.vocabulary import Value

_TERMS_IN_A_STEP = 200
"""Parsers recurse along a sum, and brackets would change how floats round."""
_LEAST_EXPONENT = -700
"""PostgreSQL raises an error where a power underflows."""
_UNITS = {10: "tenths", 100: "hundredths", 1000: "thousandths", MILLION: "millionths"}


class ScoreSteps:
    """Adds the rules' scores as steps that follow all those defined so far.

    Exact scores are whole numbers of the largest decimal unit that will do. Where one of `refusals`
    holds a score is NULL, so that its arithmetic cannot overflow.
    """

    def __init__(self, steps: RowSteps, rules: Sequence[Rule], refusals: Sequence[str]) -> None:
        self._steps, self._dialect, self._refusals = steps, steps.dialect, refusals
        self._first = steps.count
        scored = [(score, rule.value) for rule in rules if (score := score_of(rule.body))]
        self._classes = {id(score): value for score, value in reversed(scored)}
        self._totals: dict[int, str] = {}
        exact = (x for s, _ in scored if isinstance(s, Score) for x in (s.constant, *s.weights))
        common = math.gcd(MILLION, *exact)
        self._unit = next(10**power for power in range(6, -1, -1) if common % 10**power == 0)
        for score, _ in scored:
            _check_floats(score)

    def notes(self) -> list[str]:
        if (parts := MILLION // self._unit) == 1:
            return []
        unit = _UNITS.get(parts, f"units of 1/{parts:,}")
        return [f"The steps add scores exactly, as whole {unit} of a point."]

    def total(self, score: AnyScore, conditions: Sequence[str]) -> str:
        """What stands for the score, given the text of each of its conditions."""
        if isinstance(score, FloatScore):
            first, *weights = map(self.double, (score.constant, *score.weights))
            first = self._as_double(first)
        else:
            first, *weights = (str(x // self._unit) for x in (score.constant, *score.weights))
            if abs(score.constant) + sum(map(abs, score.weights)) >= 2**31 * self._unit:
                first = self._dialect.as_integer(first)  # A small literal may have 32 bits.
        pairs = zip(conditions, weights, strict=True)
        terms = [f"\n    + CASE WHEN {x} THEN {weight} ELSE 0 END" for x, weight in pairs]
        total, label = first, self._classes.get(id(score), "")
        for step, at in enumerate(range(0, len(terms), _TERMS_IN_A_STEP), self._first):
            total += "".join(terms[at : at + _TERMS_IN_A_STEP])
            if self._refusals:
                refused = "".join(f"WHEN {x} THEN NULL " for x in self._refusals)
                total = f"CASE {refused}ELSE {total} END"
            total = self._define(step, "score", label, total)
        if isinstance(score, FloatScore) and score.floats.divisor != 1:
            total = f"{total} / {score.floats.divisor}"
        self._totals[id(score)] = total
        return total

    def points(self, score: AnyScore) -> str:
        """The score in points. `total` must have been asked for it."""
        total = self._totals[id(score)]
        if isinstance(score, FloatScore) or self._unit == MILLION:
            return total
        return f"{self._as_double(total)} / {MILLION // self._unit}"

    def probability(self, scoring: Scoring, value: Value) -> str:
        """The class's probability, by the links."""
        if value not in scoring.scores:
            return self._as_double("0")
        if scoring.kind == "probability":
            return self._linked(scoring, value)
        step = self._steps.count
        logits = {
            x: self._define(step, "logit", x, self._linked(scoring, x)) for x in scoring.scores
        }
        top = self._steps.last("top", self._greatest([*logits.values()]))
        below = {
            x: self._greatest([f"{z} - {top}", str(_LEAST_EXPONENT)]) for x, z in logits.items()
        }
        odds = {x: self._exp(step + 2, x, exponent) for x, exponent in below.items()}
        whole = grouped([*odds.values()], lambda some: f"({' + '.join(some)})")
        return f"{odds[value]} / ({' + '.join(whole)})"

    def _linked(self, scoring: Scoring, value: Value) -> str:
        if (link := scoring.links.get(value)) is None:
            return self._as_double("0")
        text = self._as_double(self.points(scoring.scores[value]))
        if link.slope != 1:
            text = f"{self.double(link.slope)} * {text}"
        sign = "-" if link.intercept < 0 else "+"
        return f"{text} {sign} {self.double(abs(link.intercept))}" if link.intercept else text

    def _exp(self, step: int, value: Value, exponent: str) -> str:
        """SQLite may be built without EXP. There it is a Padé approximant of the 4096th root."""
        if not isinstance(self._dialect, Sqlite):
            return self._define(step, "odds", value, f"EXP({exponent})")
        x = self._define(step, "part", value, f"{exponent} / 4096.0")
        above, below = (f"120 {s} {x} * (60 {s} {x} * (12 {s} {x}))" for s in "+-")
        power = self._define(step + 1, "root", value, f"({above})\n    / ({below})")
        for later, role in enumerate(["root"] * 3 + ["odds"], step + 2):
            power = self._define(later, role, value, " * ".join([power] * 8))
        return power

    def _greatest(self, numbers: Sequence[str]) -> str:
        def join(some: Sequence[str]) -> str:
            return f"{self._dialect.greatest}({', '.join(some)})" if len(some) > 1 else some[0]

        return join(grouped(numbers, join))

    def double(self, number: float) -> str:
        """A constant that the database reads as just this float64."""
        text = self._dialect.number(number)
        return text if "e" in text or isinstance(self._dialect, Sqlite) else f"{text}e0"

    def _as_double(self, number: str) -> str:
        return f"CAST({number} AS {self._dialect.double})"

    def _define(self, step: int, role: str, value: Value, sql: str) -> str:
        word = re.sub(r"[^a-z0-9]+", "_", cell_text(value).lower())[:30]
        name = self._steps.unused(f"{role}_{word}".rstrip("_"))
        return self._steps.define(step, name, sql, is_number=True)


def _check_floats(score: AnyScore) -> None:
    if isinstance(score, FloatScore) and (score.floats.dtype != "float64" or score.floats.softmax):
        rounding = (
            "compares their softmax" if score.floats.dtype == "float64" else "adds in float32"
        )
        raise InputError(
            f"SQL cannot match this model at a tie: its library gives each class a score, and "
            f"{rounding}. Run the model with nesy or with that library."
        )
