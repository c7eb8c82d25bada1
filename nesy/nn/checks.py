"""Checks of the options that modules and `nesy.fit` take."""

import math
from numbers import Real
from typing import Any

from nesy.errors import InputError


def check_sizes(least: int, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or size < least:
            raise InputError(f"{name} must be a whole number from {least} up, not {size!r}.")


def check_shares(**shares: Any) -> None:
    for name, share in shares.items():
        if not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise InputError(f"{name} is a probability, not {share!r}.")


def check_weights(**weights: Any) -> None:
    for name, x in weights.items():
        if isinstance(x, bool) or not isinstance(x, Real) or not 0 <= float(x) < math.inf:
            raise InputError(f"{name} is a weight, a number from 0 up, not {x!r}.")
