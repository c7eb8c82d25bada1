"""The compiled part of the CPU kernel: a whole program, run on one tile of rows at a time.

A slot holds a vector with a lane for each row of the tile. A tile is first run in plain float64.
Values lie in [0, 1] and so does each one's effect on a root, so underflow costs a root less than
1e-307 a pair. If every root is above `_SAFE`, that loss cannot show. Otherwise the tile is run
again *wide*, with an exponent beside each mantissa.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import cfunc, float32, float64, int64, njit, types, uint32

from nesy.kernels.program import INPUTS, LEAST_EXPONENT, ZERO_EXPONENT
from nesy.kernels.simd import (
    add,
    exponent_of,
    full,
    length,
    load,
    multiply,
    multiply_add,
    pointer,
    power_of_two,
    store,
    subtract,
    take_ticket,
    where_at_least,
    zeros,
)

# A job is an array of int64. The first fields describe the program, and the others one call.
CODE, MIDDLE, END, ROOTS, GRADIENTS, SLOTS, WIDTH, OUTPUTS, LOG = range(9)
ROWS, DOUBLE, GIVEN, RESULT, UPSTREAM, GRADIENT, SCRATCH, STRIDE = range(9, 17)
WORKER, TILE, OVERFLOW = range(17, 20)

_SAFE = 1e-200
_LN2, _LN2_HIGH, _LN2_LOW = math.log(2), 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(n) for n in range(13, -1, -1))

_compiled = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_compiled
def _maximum(a: Any, b: Any) -> Any:
    return where_at_least(a, b, a, b)


@_compiled
def _scaled(mantissa: Any, exponent: Any) -> Any:
    return multiply(mantissa, power_of_two(_maximum(exponent, full(-1023.0, exponent))))


@_compiled
def _run(start: int, stop: int, values: int, zero: Any) -> None:
    """Code is runs of nodes of one fan-in: `nodes, fan-in`, then `target, left, right, ..` each."""
    while start < stop:
        code = pointer(start, uint32)
        nodes, span = int64(code[0]), 1 + 2 * int64(code[1])
        end = 2 + nodes * span
        for at in range(2, end, span):
            total = multiply(load(values, code[at + 1], zero), load(values, code[at + 2], zero))
            k = at + 3
            while k < at + span:
                left, right = load(values, code[k], zero), load(values, code[k + 1], zero)
                total = multiply_add(left, right, total)
                k += 2
            store(values, code[at], total)
        start += 4 * end


@_compiled
def _run_wide(start: int, stop: int, values: int, powers: int, zero: Any) -> None:
    nothing = full(ZERO_EXPONENT, zero)
    while start < stop:
        code = pointer(start, uint32)
        nodes, span = int64(code[0]), 1 + 2 * int64(code[1])
        end = 2 + nodes * span
        for at in range(2, end, span):
            top, total = nothing, zero
            for k in range(at + 1, at + span, 2):
                power = add(load(powers, code[k], zero), load(powers, code[k + 1], zero))
                top = _maximum(power, top)
            for k in range(at + 1, at + span, 2):
                power = add(load(powers, code[k], zero), load(powers, code[k + 1], zero))
                left = _scaled(load(values, code[k], zero), subtract(power, top))
                total = multiply_add(left, load(values, code[k + 1], zero), total)
            shift = exponent_of(total)
            store(values, code[at], multiply(total, power_of_two(subtract(zero, shift))))
            power = where_at_least(shift, full(-1022.0, zero), add(top, shift), nothing)
            store(powers, code[at], power)
        start += 4 * end


@_compiled
def _exp(x: Any) -> Any:
    """e^x as a mantissa and an exponent. Unlike the C library's, it takes a vector at once."""
    least, rounder = full(LEAST_EXPONENT * _LN2, x), full(1.5 * 2.0**52, x)
    power = subtract(multiply_add(x, full(1 / _LN2, x), rounder), rounder)
    rest = multiply_add(power, full(-_LN2_LOW, x), multiply_add(power, full(-_LN2_HIGH, x), x))
    mantissa = full(0.0, x)
    for coefficient in _TAYLOR:
        mantissa = multiply_add(mantissa, rest, full(coefficient, x))
    mantissa = where_at_least(x, least, mantissa, full(0.0, x))
    return mantissa, where_at_least(x, least, power, full(ZERO_EXPONENT, x))


@_compiled
def _get(job: Any, field: int, index: int) -> float:
    if job[DOUBLE]:
        return pointer(job[field], float64)[index]
    return pointer(job[field], float32)[index]


@_compiled
def _put(job: Any, field: int, index: int, value: float) -> None:
    if job[DOUBLE]:
        pointer(job[field], float64)[index] = value
    else:
        pointer(job[field], float32)[index] = value


@_compiled
def _fill(job: Any, row: int, rows: int, values: int, powers: int, zero: Any) -> None:
    """Set the constants and inputs: wide, unless `powers` is 0. Spare lanes repeat a row."""
    lanes, width, cells = length(zero), job[WIDTH], pointer(values, float64)
    store(values, 0, zero)
    store(values, 1, full(1.0, zero))
    store(values, 2, full(-1.0, zero))
    for lane in range(lanes):
        source, target = (row + min(lane, rows - 1)) * width, INPUTS * lanes + lane
        if job[DOUBLE]:
            doubles = pointer(job[GIVEN], float64)
            for column in range(width):
                cells[target + column * lanes] = doubles[source + column]
        else:
            singles = pointer(job[GIVEN], float32)
            for column in range(width):
                cells[target + column * lanes] = singles[source + column]
    # A lane of `faults` turns NaN, and stays so, once its row has an input out of range.
    low, high = full(-math.inf if job[LOG] else 0.0, zero), full(0.0 if job[LOG] else 1.0, zero)
    faults, fault = zero, full(math.nan, zero)
    for slot in range(INPUTS, INPUTS + width):
        x = load(values, slot, zero)
        faults = where_at_least(x, low, where_at_least(high, x, faults, fault), fault)
        if job[LOG]:
            mantissa, power = _exp(x)
            store(values, slot, mantissa if powers else _scaled(mantissa, power))
            if powers:
                store(powers, slot, power)
    store(values, job[SLOTS], faults)
    if powers:
        exponents = pointer(powers, float64)
        for cell in range((INPUTS if job[LOG] else INPUTS + width) * lanes):
            cells[cell], shift = math.frexp(cells[cell])
            exponents[cell] = shift if cells[cell] else ZERO_EXPONENT


@_compiled
def _is_safe(job: Any, values: int, lanes: int) -> bool:
    cells, roots = pointer(values, float64), pointer(job[ROOTS], uint32)
    for output in range(job[OUTPUTS]):
        for lane in range(lanes if roots[output] else 0):  # Slot 0 is zero beyond doubt.
            if cells[roots[output] * lanes + lane] < _SAFE:
                return False
    return True


@_compiled
def _finish_forward(job: Any, row: int, rows: int, values: int, powers: int, lanes: int) -> None:
    """Write the results and set the seeds. An output of probability 0 passes no gradient."""
    cells, exponents = pointer(values, float64), pointer(powers, float64)
    roots, outputs = pointer(job[ROOTS], uint32), job[OUTPUTS]
    for output in range(outputs):
        for lane in range(lanes):
            index = (row + min(lane, rows - 1)) * outputs + output
            root = roots[output] * lanes + lane
            value, power = cells[root], exponents[root] if powers else 0.0
            possible = value > 0 and power >= LEAST_EXPONENT
            fault = cells[job[SLOTS] * lanes + lane]
            if job[RESULT] and lane < rows:
                result = math.log(value) + power * _LN2 if possible else -math.inf
                _put(job, RESULT, index, result + fault)
            upstream = _get(job, UPSTREAM, index) if job[UPSTREAM] else 1.0
            seed = (INPUTS + job[WIDTH] + output) * lanes + lane
            cells[seed] = upstream / value if possible else 0.0
            if powers:
                cells[seed], shift = math.frexp(cells[seed])
                exponents[seed] = shift - power if cells[seed] else ZERO_EXPONENT


@_compiled
def _finish_backward(job: Any, row: int, rows: int, values: int, powers: int, lanes: int) -> None:
    cells, exponents = pointer(values, float64), pointer(powers, float64)
    slots, width = pointer(job[GRADIENTS], uint32), job[WIDTH]
    doubles, singles = pointer(job[GRADIENT], float64), pointer(job[GRADIENT], float32)
    double, overflow = job[DOUBLE], False
    largest = 1.7e308 if double else 3.4e38
    for lane in range(rows):
        target, fault = (row + lane) * width, cells[job[SLOTS] * lanes + lane]
        for column in range(width):
            cell = slots[column] * lanes + lane
            value = math.ldexp(cells[cell], int(exponents[cell])) if powers else cells[cell]
            overflow |= abs(value) > largest
            if double:
                doubles[target + column] = value + fault
            else:
                singles[target + column] = value + fault
    if overflow:
        job[OVERFLOW] = 1


@_compiled
def _work(address: int, zero: Any) -> None:
    """One thread's share of a job: it takes tiles until none is left."""
    job, lanes = pointer(address, int64), length(zero)
    values = job[SCRATCH] + take_ticket(address + 8 * WORKER) * job[STRIDE]
    while True:
        row = take_ticket(address + 8 * TILE) * lanes
        if row >= job[ROWS]:
            return
        rows, powers = min(lanes, job[ROWS] - row), int64(0)
        _fill(job, row, rows, values, powers, zero)
        _run(job[CODE], job[MIDDLE], values, zero)
        if not _is_safe(job, values, lanes):
            powers = values + 8 * lanes * (job[SLOTS] + 1)
            _fill(job, row, rows, values, powers, zero)
            _run_wide(job[CODE], job[MIDDLE], values, powers, zero)
        _finish_forward(job, row, rows, values, powers, lanes)
        if job[GRADIENT]:
            if powers:
                _run_wide(job[MIDDLE], job[END], values, powers, zero)
            else:
                _run(job[MIDDLE], job[END], values, zero)
            _finish_backward(job, row, rows, values, powers, lanes)


@cache
def worker(lanes: int) -> Callable[[int], None]:
    """A C function that works on the job at an address. Its machine code is cached on disk."""

    def work(address: int) -> None:
        _work(address, zeros(lanes))

    try:
        return cfunc(types.void(int64), cache=True)(work).ctypes
    except RuntimeError:  # Numba found no folder that it may write to.
        return cfunc(types.void(int64))(work).ctypes
