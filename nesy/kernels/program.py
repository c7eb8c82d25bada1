"""What every kernel runs: a circuit and its backward pass, as one list of sums of products."""

from dataclasses import dataclass, replace

import numpy as np

from nesy.circuit.circuit import Circuit
from nesy.circuit.derivative import differentiate
from nesy.circuit.smoothing import WEIGHTS, smooth
from nesy.circuit.sums import ONE, ZERO, Layers, Sums, offsets

MINUS_ONE, INPUTS = 2, 3
"""The slot of a third constant, and of the first input."""

LEAST_EXPONENT = -(2**27)
"""Kernels carry an exponent beside each mantissa. A result below 2 to this power reads as 0."""
ZERO_EXPONENT = 4 * LEAST_EXPONENT
"""The exponent of zero. Any product with it is below the least, and still fits 32 bits."""


@dataclass(frozen=True, eq=False)
class Program:
    """The given slots are three constants, `width` inputs, and a seed for each output.

    A kernel fills the inputs and runs the first `forward` nodes, after which `roots` hold the
    outputs' probabilities. It sets each seed to the output's gradient over its probability and
    runs the other nodes, after which `gradients` hold the inputs' gradients.

    With `log`, a kernel is handed the logarithm of a weight for each value of each variable.
    Otherwise it is handed probabilities, in the vocabulary's columns.
    """

    sums: Sums
    forward: int
    roots: np.ndarray
    gradients: np.ndarray
    log: bool

    @property
    def width(self) -> int:
        return len(self.gradients)

    @property
    def seeds(self) -> int:
        """The slot of the first seed."""
        return INPUTS + self.width

    def in_layers(self) -> tuple["Program", Layers]:
        """The same program, with its nodes in layers that do not straddle the two passes."""
        layers, moved = self.sums.in_layers(after=self.forward)
        roots, gradients = moved[self.roots], moved[self.gradients]
        return replace(self, sums=layers.sums, roots=roots, gradients=gradients), layers


def program_for(circuit: Circuit, *, log: bool) -> Program:
    vocabulary = circuit.vocabulary
    sizes = [len(concept.values) for concept in vocabulary]
    # A Boolean's two weights always sum to one, so it can stay out of a term at no cost.
    categorical = [v for v, concept in enumerate(vocabulary) if not concept.is_boolean]
    sums, roots = smooth(circuit.sums, circuit.roots, sizes, categorical)

    # Given probabilities, each "false" weight that is read becomes a node: 1 * 1 + p * -1.
    is_false = np.array([not log and x is False for c in vocabulary for x in c.values], bool)
    width = int((~is_false).sum())
    first = INPUTS + width + len(roots)
    weights = INPUTS + np.cumsum(~is_false) - ~is_false
    read = np.zeros(sums.slots, bool)
    read[np.concatenate([sums.left, sums.right, roots])] = True
    negated = np.flatnonzero(is_false & read[WEIGHTS : sums.first])
    count = len(negated)
    left = np.stack([np.full(count, ONE), weights[negated]], axis=1).ravel()
    weights[negated] = first + np.arange(count)
    moved = np.concatenate([[ZERO, ONE], weights, first + count + np.arange(sums.nodes)])
    forward = Sums(
        first,
        offsets(np.concatenate([np.full(count, 2), sums.fan_in])),
        np.concatenate([left, moved[sums.left]]),
        np.concatenate([np.tile([ONE, MINUS_ONE], count), moved[sums.right]]),
    )
    inputs, seeds = np.arange(INPUTS, INPUTS + width), np.arange(INPUTS + width, first)
    both, gradients = differentiate(forward, moved[roots], seeds, inputs, scaled=log)
    return Program(both, forward.nodes, moved[roots], gradients, log)
