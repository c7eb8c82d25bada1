"""Running one C function on several threads.

The threads are torch's own OpenMP team where there is one. They are already awake between a
model's operations, and a second pool would compete with them for the cores.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from nesy.kernels.forks import has_live_team

_OPENMP = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _OPENMP is not None:
    _OPENMP.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _OPENMP.restype = None


def run_on_threads(function: Callable[[int], None], argument: int, threads: int) -> None:
    """Call a ctypes function on at most `threads` threads at once, without the GIL."""
    if threads == 1:
        function(argument)
    elif _OPENMP is not None and has_live_team():
        _OPENMP(function, argument, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(function, [argument] * threads))
