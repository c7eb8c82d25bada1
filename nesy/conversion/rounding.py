"""Where a test on rounded numbers turns, among the float64 numbers that cells hold."""

import math
import struct
from collections.abc import Callable

import numpy as np

from nesy.logic.numerals import LARGEST


def below(number: float) -> float:
    return math.nextafter(number, -math.inf)


def above(number: float) -> float:
    return math.nextafter(number, math.inf)


def float32_cuts(thresholds: np.ndarray, *, strict: bool = False) -> list[float]:
    """For each `t`, the largest float64 `x` with `float32(x) <= t`, or `< t` if `strict`.

    That is the midpoint of two neighbouring float32 numbers, or the float64 just under it if the
    midpoint rounds up, as it does to an even last digit.
    """
    with np.errstate(over="ignore"):
        low = thresholds.astype(np.float32)
        fails = low >= thresholds if strict else low > thresholds
        low = np.where(fails, np.nextafter(low, np.float32(-np.inf)), low)
        high = np.nextafter(low, np.float32(np.inf))
        # Rounding overflows as if 2^128 were the next float32.
        ends = np.array([low, high], float).clip(-(2.0**128), 2.0**128)
        middle = ends.sum(axis=0) / 2
        cuts = np.where(middle.astype(np.float32) == low, middle, np.nextafter(middle, -np.inf))
    cuts[low == np.inf] = LARGEST
    cuts[strict & (thresholds == -np.inf)] = -np.inf
    return cuts.tolist()


def last_failing(holds: Callable[[float], bool], dtype: str, high: float) -> float:
    """The largest number of that type of which a monotone test is false, by bisection.

    The test is false of 0 and true of `high`.
    """
    real, whole = ("<f", "<i") if dtype == "float32" else ("<d", "<q")

    def number(bits: int) -> float:  # Positive floats are in the order of their bits.
        return struct.unpack(real, struct.pack(whole, bits))[0]

    failing, holding = 0, struct.unpack(whole, struct.pack(real, high))[0]
    while holding - failing > 1:
        middle = (failing + holding) // 2
        failing, holding = (failing, middle) if holds(number(middle)) else (middle, holding)
    return number(failing)
