"""Circuit files, and the cache that keeps compiled circuits by their problem's content."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from nesy.base.files import FilePath, Format, cache_folder, trim_cache
from nesy.compilers.arithmetic_circuit import WEIGHTS, ArithmeticCircuit, Compiled
from nesy.compilers.gates import Problem
from nesy.errors import InputError

CIRCUIT_FILE = Format("circuit", 2)
"""Version 2 may hold weights, which a reader of version 1 would pass over."""
_CACHE_ENTRY = Format("cache entry", 2)
"""Raising this version, as a fix to a compiler must, retires every entry."""
_LONGEST_WEIGHT = 20_000


def to_arrays(sums: ArithmeticCircuit, roots: np.ndarray) -> dict[str, np.ndarray]:
    arrays = {"starts": sums.starts, "left": sums.left, "right": sums.right, "roots": roots}
    return {name: array.astype(np.int32) for name, array in arrays.items()}


def from_arrays(arrays: Mapping[str, np.ndarray], weights: int) -> Compiled:
    """The circuit and its roots. Kernels trust every index, so each is checked here."""
    named = [arrays[name] for name in ("starts", "left", "right", "roots")]
    if any(array.dtype != np.int32 or array.ndim != 1 for array in named):
        raise ValueError("its arrays are not lists of int32")
    starts, left, right, roots = (array.astype(np.int64) for array in named)
    sums = ArithmeticCircuit(WEIGHTS + weights, starts, left, right)
    if starts[0] != 0 or not starts[-1] == len(left) == len(right) or (sums.fan_in < 1).any():
        raise ValueError("its nodes and edges do not match")
    ends = sums.first + sums.owners
    for nodes, end in ((left, ends), (right, ends), (roots, sums.size)):
        if ((nodes < 0) | (nodes >= end)).any():
            raise ValueError("an edge leads to no earlier node")
    return sums, roots


def weights_to_json(weights: Sequence[Fraction] | None) -> list[str] | None:
    """Weights in hexadecimal, since Python refuses to convert long integers to decimal."""
    return None if weights is None else [f"{w.numerator:x}/{w.denominator:x}" for w in weights]


def weights_from_json(
    texts: Sequence[str] | None, sums: ArithmeticCircuit
) -> tuple[Fraction, ...] | None:
    if texts is None:
        return None
    if not isinstance(texts, list) or len(texts) != sums.first - WEIGHTS:
        raise ValueError("its weights and concepts do not match")
    if any(len(text) > _LONGEST_WEIGHT for text in texts):
        raise ValueError("a weight is longer than any that a DIMACS file can give")
    pairs = (text.split("/") for text in texts)
    return tuple(Fraction(int(above, 16), int(below, 16)) for above, below in pairs)


def check_products(sums: ArithmeticCircuit, sizes: Sequence[int]) -> None:
    """Refuse a node that no formula gives: one with a probability above 1, or too many factors.

    A few dozen nodes that square one another would make a model count that fills the memory.
    """
    shares = [0.0, 1.0, *np.repeat([1 / size for size in sizes], sizes).tolist()]
    factors = [0] * WEIGHTS + [1] * sum(sizes)
    for pairs in sums:
        shares.append(sum(shares[a] * shares[b] for a, b in pairs))
        factors.append(max(factors[a] + factors[b] for a, b in pairs))
        if shares[-1] > 1 + 1e-6 or factors[-1] > len(sizes):
            raise ValueError("a node is no probability")


class CacheEntry:
    """One problem's place in a cache. A cache that cannot be read or written is just a miss."""

    def __init__(
        self, problem: Problem, folder: FilePath | None, tick: Callable[[], None] = lambda: None
    ) -> None:
        self._weights = sum(problem.sizes[: problem.shown])
        digest = hashlib.sha256(f"{_CACHE_ENTRY.version} {replace(problem, gates=())!r}".encode())
        for start in range(0, len(problem.gates), 1000):
            if start:  # A small problem is compiled however short the limit.
                tick()
            digest.update(repr([*map(tuple, problem.gates[start : start + 1000])]).encode())
        self._key = digest.hexdigest()
        self._folder = Path(folder or cache_folder())
        self._path = self._folder / f"{self._key}.compiled"

    def read(self) -> Compiled | None:
        with contextlib.suppress(InputError), _CACHE_ENTRY.read(self._path) as (key, arrays):
            if key == {"problem": self._key}:
                with contextlib.suppress(OSError):
                    os.utime(self._path)
                return from_arrays(arrays, self._weights)
        return None

    def write(self, sums: ArithmeticCircuit, roots: np.ndarray) -> None:
        """Store the circuit, and drop the longest unused ones if the cache has grown too large."""
        with contextlib.suppress(InputError, OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path.unlink(missing_ok=True)  # It may be too damaged to be known as an entry.
            _CACHE_ENTRY.write(self._path, {"problem": self._key}, to_arrays(sums, roots))
            trim_cache(self._path)
