"""The inner loop of rule search: greedy coordinate ascent on one rule, a condition at a time.

A column is cut into bins. A condition is a bit mask of the bins that it allows: first the
column's `size` bins of values, then one for any other category, then one for missing cells. A
set of rows is an array of 64-bit words.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

MOST_BINS = 61
ANY = -1
"""The mask of no condition."""
CATEGORIES, NUMBERS, CODES = range(3)
"""Kinds of column. Codes are a few whole numbers, which take sets as well as thresholds."""

EACH_VALUE = 0.15
"""What a set pays for each value past its first, in literals. A free choice would fit noise."""
_TIE = 0.01
"""Among conditions that do equally well, this prefers the one that is plainer to read."""


class Data(NamedTuple):
    bins: np.ndarray
    """`[rows, columns]`."""
    labels: np.ndarray
    weights: np.ndarray
    kinds: np.ndarray
    sizes: np.ndarray
    in_bin: np.ndarray
    """`[columns, 63, words]`: the rows in each bin."""
    in_class: np.ndarray
    """`[classes, words]`."""
    slopes: np.ndarray
    """`[classes, columns]`: 1 where a class's rules may only bound a number from below, -1 where
    only from above, and otherwise 0."""


compiled = njit(
    nogil=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)
"""For functions that neither make nor return an array, so that Numba need count no references."""


@compiled
def weight_of(rows: Any, weights: Any) -> float:
    total = 0.0
    for w in range(len(rows)):
        word = rows[w]
        while word:
            total += weights[64 * w + trailing_zeros(word)]
            word &= word - 1
    return total


@compiled
def price(mask: int, kind: int, size: int) -> tuple[int, float]:
    """How many literals a condition prints as, and what it costs."""
    if mask == ANY:
        return 0, 0.0
    every = (1 << size) - 1
    values = mask & every
    if values == 0 or values == every:
        return 1, 1.0 + 2 * _TIE
    if kind != CATEGORIES and not mask >> size & 1:
        if values & (values + 1) == 0 or (every ^ values) & ((every ^ values) + 1) == 0:
            return 1, 1.0
        if kind == NUMBERS:
            return 2, 2.0
    negative = mask >> size & 1
    listed, cost = values ^ every if negative else values, 1 - EACH_VALUE
    while listed:
        listed, cost = listed & (listed - 1), cost + EACH_VALUE
    return 1, cost + _TIE * (negative + 2 * (kind == CODES))


@compiled
def follows(mask: int, size: int, slope: int) -> bool:
    """Whether a condition that holds goes on holding as a number moves the way of `slope`."""
    every = (1 << size) - 1
    low = mask & every if slope < 0 else ~mask & every
    return slope == 0 or low & (low + 1) == 0


@compiled
def _best_condition(
    gains: Any, kind: int, size: int, literal: float, room: int, slope: int
) -> tuple[int, float]:
    """The mask with the most gain less cost, and that amount. A literal costs `literal`."""
    total = 0.0
    for b in range(size + 2):
        total += gains[b]
    best, most = ANY, total
    if room < 1:
        return best, most
    missing, every = gains[size + 1], (1 << size) - 1
    for mask, gain in ((1 << size + 1, missing), (every | 1 << size, total - missing)):
        if gain - literal * (1 + 2 * _TIE) > most:
            best, most = mask, gain - literal * (1 + 2 * _TIE)
    if kind != CATEGORIES:
        below, least, start = 0.0, np.inf, 0
        for b in range(1, size):
            below += gains[b - 1]
            low = (1 << b) - 1
            for mask, gain in ((low, below), (every ^ low, total - missing - below)):
                if gain - literal > most and follows(mask, size, slope):
                    best, most = mask, gain - literal
            if kind == NUMBERS and room > 1 and not slope and below - least - 2 * literal > most:
                best, most = low ^ start, below - least - 2 * literal
            if below < least:
                least, start = below, low
    if kind != NUMBERS:
        for sign in (1, -1):  # Listing the values to take, or those to refuse.
            top, listed, gain = 0, 0, 0.0
            for b in range(size):
                if sign * gains[b] > sign * gains[top]:
                    top = b
            for b in range(size):
                if b == top or sign * gains[b] > literal * EACH_VALUE:
                    listed, gain = listed | 1 << b, gain + gains[b]
            mask, gain = (listed, gain) if sign > 0 else (~listed & (4 << size) - 1, total - gain)
            gain -= literal * price(mask, kind, size)[1]
            if gain > most and listed != every:
                best, most = mask, gain
    return best, most


@compiled
def allowed_rows(data: Any, column: int, mask: int, rows: Any) -> None:
    """Fill `rows` with those that a condition allows."""
    rows[:] = 0
    for b in range(data.sizes[column] + 2):
        if mask >> b & 1:
            members = data.in_bin[column, b]
            for w in range(len(rows)):
                rows[w] |= members[w]


@compiled
def improve(
    data: Any, rule: Any, slopes: Any, sets: Any, terms: Any, room: int, steps: int, spare: Any
) -> int:
    """Change one condition at a time, for as long as that gains more than it costs.

    `sets` are `(allowed, good, bad)`, and `terms` are `(literal, caution)`. The rule gains the
    weight of the `good` rows that it covers, and loses `caution` times that of the `bad`. `allowed`
    is `[columns, words]`, and is kept in step with the rule's conditions. `spare` is scratch
    memory: `[columns, 63]` of floats and `[columns]` of integers. It returns the work, in cells.
    """
    columns, bins, weights = len(rule), data.bins, data.weights
    allowed, good, bad = sets
    literal, caution = terms
    gains, tested = spare
    work = 0
    for _ in range(steps):
        count = used = 0
        for c in range(columns):
            gains[c, : data.sizes[c] + 2] = 0
            if rule[c] != ANY:
                tested[count], count = c, count + 1
                used += price(rule[c], data.kinds[c], data.sizes[c])[0]
        # One pass serves every column: changing a condition can only lose rows that pass them
        # all, or win rows that fail it alone.
        covered = 0.0
        for w in range(len(good)):
            passing, failing_once = good[w] | bad[w], 0
            for t in range(count):
                rows = allowed[tested[t], w]
                passing, failing_once = passing & rows, failing_once & rows | passing & ~rows
            for t in range(count + 1):
                word = passing if t == count else failing_once & ~allowed[tested[t], w]
                while word:
                    bit = trailing_zeros(word)
                    row, word = 64 * w + bit, word & (word - 1)
                    gain = weights[row] * (1.0 if good[w] >> bit & 1 else -caution)
                    work += 4 if t < count else 4 + columns
                    if t < count:
                        gains[tested[t], bins[row, tested[t]]] += gain
                    else:
                        covered += gain
                        for c in range(columns):
                            gains[c, bins[row, c]] += gain
        column, chosen, most = -1, ANY, 1e-9
        first = np.random.randint(columns)  # So that ties go to any column.
        for turn in range(columns):
            c = (first + turn) % columns
            kind, size = data.kinds[c], data.sizes[c]
            literals, cost = price(rule[c], kind, size)
            left, work = room - used + literals, work + 4 * size + len(good)
            mask, gain = _best_condition(gains[c], kind, size, literal, left, slopes[c])
            if gain - covered + literal * cost > most + 1e-9:
                column, chosen, most = c, mask, gain - covered + literal * cost
        if column < 0:
            break
        rule[column] = chosen
        if chosen != ANY:
            allowed_rows(data, column, chosen, allowed[column])
    return work
