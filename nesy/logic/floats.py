"""Floating-point sums, rounded step by step as the libraries of tree ensembles round them."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

ROUNDOFFS = {"float32": 2.0**-24, "float64": 2.0**-53}
"""The unit roundoff of each type: the largest relative error of one rounding."""


@dataclass(frozen=True, slots=True)
class Floats:
    """Each addition is rounded to `dtype`, and the total is divided by `divisor`, as for a mean.

    With `softmax`, the library compares the softmax of the totals. Its rounding can tie two
    totals that differ in their last bits.
    """

    dtype: str
    divisor: int = 1
    softmax: bool = False

    def rounded(self, number: float) -> float:
        if self.dtype == "float64":
            return float(number)
        return struct.unpack("f", struct.pack("f", number))[0]

    def total(self, constant: float, terms: Iterable[float]) -> float:
        # float64 has over twice the digits of float32, so rounding twice is as rounding once.
        for term in terms:
            constant = self.rounded(constant + term)
        return self.rounded(constant / self.divisor)

    def compared(self, totals: Sequence[float]) -> Sequence[float]:
        """The numbers of which the library takes the highest."""
        if not self.softmax:
            return totals
        top = max(totals)
        powers = [self.rounded(math.exp(self.rounded(total - top))) for total in totals]
        whole = self.rounded(math.fsum(powers))
        return [self.rounded(power / whole) for power in powers]

    def error(self, additions: int, size: float) -> float:
        """How far a total may be from the exact one, if its terms' sizes add up to at most `size`.

        This is the bound for recursive summation (Higham, Accuracy and Stability of Numerical
        Algorithms, 4.2), with room for the division and for a tie in the softmax.
        """
        unit = ROUNDOFFS[self.dtype]
        summed = math.expm1((additions + 2) * unit) * size / self.divisor
        return summed + 16 * unit * self.softmax + 1e-44
