"""The reference kernel: plain torch operations, a layer at a time, on any device.

Each value is a mantissa and an int32 exponent. Unlike logarithms, that keeps full precision far
below the smallest float, has signs for the backward pass, and needs no float64.
"""

import math

import numpy as np
import torch
from torch import Tensor

from nesy.kernels.program import INPUTS, LEAST_EXPONENT, ZERO_EXPONENT, Program

_MOST_CELLS = 2**26
"""A batch with more slots than this in all is taken in chunks, and its forward pass is redone."""
_LN2, _LN2_HIGH = math.log(2), 0.693359375
_BITS = {torch.float32: (torch.int32, 23, 127), torch.float64: (torch.int64, 52, 1023)}
"""The integers of the same size, the bits of the mantissa, and the exponent's bias."""


class TorchKernel:
    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, layers = program.in_layers()

        def indices(*arrays: np.ndarray) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays)).to(device)

        steps = [(s.slots, indices(s.left, s.right), indices(s.owners)) for s in layers.steps]
        middle = int(np.searchsorted(layers.bounds, program.forward))
        self._passes = steps[:middle], steps[middle:]
        self._roots, self._gradients = (
            indices(self._program.roots),
            indices(self._program.gradients),
        )
        self._chunk = max(1, _MOST_CELLS // layers.sums.slots)

    def forward(self, x: Tensor, *, keep: bool) -> tuple[Tensor, tuple[Tensor, ...]]:
        if len(x) > self._chunk:
            return torch.cat([self.forward(p, keep=False)[0] for p in x.split(self._chunk)]), ()
        program = self._program
        mantissas = x.new_empty(program.sums.slots, len(x))
        exponents = torch.empty_like(mantissas, dtype=torch.int32)
        for slot, constant in enumerate((0, 1, -1)):
            mantissas[slot], exponents[slot] = constant, 0 if constant else ZERO_EXPONENT
        if program.log:
            valid, possible = x <= 0, x.T > LEAST_EXPONENT * _LN2
            power = torch.where(possible, x.T / _LN2, 0).round()
            rest = x.T - power * _LN2_HIGH - power * (_LN2 - _LN2_HIGH)
            given, power = torch.where(possible, rest.exp(), 0), power.int()
        else:  # Scaling up first keeps subnormal probabilities whole.
            valid = (x >= 0) & (x <= 1)
            given, power = x.T * 2.0**64, x.new_full((), -64, dtype=torch.int32)
        inputs = slice(INPUTS, program.seeds)
        _normalise(given, power, mantissas[inputs], exponents[inputs])
        self._run(0, mantissas, exponents)
        power = exponents[self._roots]
        result = mantissas[self._roots].log() + power.to(x.dtype) * _LN2
        result.masked_fill_(power < LEAST_EXPONENT, -math.inf)
        invalid = ~valid.all(dim=1, keepdim=True)
        result = result.T.masked_fill(invalid, math.nan).contiguous()
        return result, (mantissas, exponents, invalid) if keep else ()

    def backward(self, x: Tensor, upstream: Tensor, kept: tuple[Tensor, ...]) -> Tensor:
        if len(x) > self._chunk:
            parts = zip(x.split(self._chunk), upstream.split(self._chunk), strict=True)
            return torch.cat([self.backward(*part, ()) for part in parts])
        mantissas, exponents, invalid = kept or self.forward(x, keep=True)[1]
        power = exponents[self._roots]
        seeds = torch.where(power < LEAST_EXPONENT, 0, upstream.T / mantissas[self._roots])
        slots = slice(self._program.seeds, self._program.sums.first)
        _normalise(seeds, -power, mantissas[slots], exponents[slots])
        self._run(1, mantissas, exponents)
        # In two halves, since a power of two can overflow where the product does not.
        power = exponents[self._gradients]
        half = power >> 1
        gradient = mantissas[self._gradients] * half.to(x.dtype).exp2()
        gradient *= (power - half).to(x.dtype).exp2()
        return gradient.T.masked_fill(invalid, math.nan).contiguous()

    def _run(self, which: int, mantissas: Tensor, exponents: Tensor) -> None:
        _, width, bias = _BITS[mantissas.dtype]
        for slots, factors, owners in self._passes[which]:
            terms = torch.mul(*mantissas.index_select(0, factors).chunk(2))
            powers = torch.add(*exponents.index_select(0, factors).chunk(2))
            total, top = mantissas[slots], exponents[slots]
            if len(owners) == len(total):
                _normalise(terms, powers, total, top)
                continue
            spread = owners[:, None].expand_as(powers)
            top.fill_(ZERO_EXPONENT).scatter_reduce_(0, spread, powers, "amax")
            scales = powers.sub_(top.index_select(0, owners)).add_(bias).clamp_(min=0)
            terms *= (scales.to(_BITS[terms.dtype][0]) << width).view(terms.dtype)
            _normalise(total.zero_().scatter_add_(0, spread, terms), top, total, top)


def _normalise(values: Tensor, powers: Tensor, mantissas: Tensor, exponents: Tensor) -> None:
    """Write `values * 2^powers` as mantissas from 1 up to 2, and exponents."""
    integer, width, bias = _BITS[values.dtype]
    biased = (values.view(integer) >> width).bitwise_and_(2 * bias + 1)
    torch.mul(values, ((2 * bias - biased) << width).view(values.dtype), out=mantissas)
    torch.add(powers, biased.int(), out=exponents)
    exponents.sub_(bias).clamp_(min=ZERO_EXPONENT).masked_fill_(biased == 0, ZERO_EXPONENT)
