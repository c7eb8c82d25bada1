"""The model's probabilities: how well they rank the rows (ROC), and whether they come true."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from nesy.errors import counted
from nesy.model.figures_text import figure_text
from nesy.model.forecasts import Forecast, RiskBand
from nesy.model.scores import Scores, by_class, forecast_in
from nesy.report.section import Case, Headline, Section, Tone, class_label, percent

_BANDS, _MOST_CURVES, _MOST_CLASSES = 10, 6, 20
_GRID = 400
"""A drawn curve keeps one point in each square of a grid this fine."""
_RECALLS = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_Z = 1.96


def ranking(case: Case) -> Section | None:
    """Of the first labelled output that has probabilities."""
    found = ((name, scores, forecast_in(scores)) for name, scores in case.scores.items())
    output, scores, forecast = next((x for x in found if x[2]), (None, None, None))
    if scores is None or forecast is None:
        return None
    bands, each = forecast.calibration(_BANDS), by_class(scores)
    places = [scores.positive] if scores.positive is not None else []
    places = places or np.argsort(-scores.confusion.sum(axis=1), kind="stable").tolist()
    curves = [curve for k in places[:_MOST_CURVES] if (curve := _curve(scores, k))]
    commonest = int(scores.confusion.sum(axis=1).argmax())
    figures = {
        "output": output,
        "positive": None if scores.positive is None else scores.classes[scores.positive],
        "rows": len(forecast.probs),
        "auc": scores.auc,
        "brier": scores.brier,
        "baseline_brier": scores.of_always(commonest).brier,
        "predicted": forecast.predicted,
        "observed": forecast.observed,
        "roc": curves,
        "calibration": [asdict(band) | {"interval": _interval(band)} for band in bands],
        "cutoffs": [] if scores.positive is None else _cutoffs(forecast),
    }
    data = figures | {
        "is_binary": scores.positive is not None,
        "classes": [each[k] for k in places[:_MOST_CLASSES]],
        "unanswered": scores.rows - len(forecast.probs),
        "top": _top(max(max(band.predicted, _interval(band)[1]) for band in bands)),
    }
    return Section(
        "ranking", "Ranking and calibration", data, figures, _headlines(scores, forecast)
    )


def _curve(scores: Scores, position: int) -> dict[str, Any] | None:
    """`decisions` are the false and the true positive rate of the model's own answers."""
    forecast = forecast_in(scores, position)
    if forecast is None or forecast.roc is None:
        return None
    _, firsts = np.unique((forecast.roc * _GRID).round(), axis=0, return_index=True)
    kept = forecast.roc[np.union1d(firsts, [len(forecast.roc) - 1])]
    answered, is_own = scores.confusion[:, :-1], np.arange(len(scores.classes)) == position
    rates = [float(x[:, position].sum() / x.sum()) for x in (answered[~is_own], answered[is_own])]
    curve = {"class": scores.classes[position], "auc": forecast.auc, "decisions": rates}
    return curve | {"points": kept.round(4).tolist()}


def _cutoffs(forecast: Forecast) -> list[dict[str, float]]:
    """The highest cut-off that reaches each of some recalls, and what it does to these rows."""
    if forecast.roc is None:
        return []
    levels, (false, true), rate = (
        np.unique(forecast.probs)[::-1],
        forecast.roc[1:].T,
        forecast.observed,
    )
    flagged = true * rate + false * (1 - rate)
    return [
        {
            "cutoff": float(levels[k]),
            "flagged": float(flagged[k]),
            "recall": float(true[k]),
            "precision": float(true[k] * rate / flagged[k]),
        }
        for k in np.unique(np.searchsorted(true, np.array(_RECALLS) - 1e-9))
    ]


def _interval(band: RiskBand) -> tuple[float, float]:
    """Wilson's 95% interval for the observed rate."""
    rate, shrink = band.observed, _Z**2 / band.rows
    reach = _Z * math.sqrt((rate * (1 - rate) + shrink / 4) / band.rows)
    low, high = ((rate + shrink / 2 + sign * reach) / (1 + shrink) for sign in (-1, 1))
    return max(low, 0), min(high, 1)


def _top(highest: float) -> float:
    """The end of both axes, so that small risks fill the chart."""
    return next(
        top for top in (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1) if highest <= top + 1e-6 or top == 1
    )


def _headlines(scores: Scores, forecast: Forecast) -> tuple[Headline, ...]:
    if scores.auc is None:
        return ()
    detail = f"Chance is 0.5. The Brier score is {figure_text('brier', scores.brier)}."
    if scores.positive is not None:
        name, rows = class_label(scores.classes[scores.positive]), len(forecast.probs)
        if len(scores.classes) > 2:
            detail += f" Both are of {name} against the rest."
        detail += (
            f" It expects {percent(forecast.predicted)} of {counted(rows, 'row')} to be {name}, "
            f"and {percent(forecast.observed)} are."
        )
    tone: Tone = "plain" if scores.auc >= 0.6 else "caution"
    return (Headline("How well does it rank?", f"AUC {scores.auc:.3f}", detail, tone),)
