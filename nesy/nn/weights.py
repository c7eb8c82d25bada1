"""A module's weights as the arrays of a file, and back."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nesy.errors import InputError

_SHAPED = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn}
_PRECISIONS = {str(x): x for x in (torch.float16, torch.bfloat16, torch.float32, torch.float64)}
_SPARE = 10**6
"""Numbers that a network may make besides its weights, while it is built."""


def arrays_of(state: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """NumPy has no bfloat16, so that is widened, with no loss."""
    arrays = {}
    for name, x in state.items():
        try:
            arrays[name] = (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"A file holds dense tensors of ordinary numbers, and {name!r} is not one "
                f"({error}). If its module is lazy, call the model once first."
            ) from None
    return arrays


def unsaved_precisions(module: nn.Module) -> dict[str, str]:
    """Of the buffers that are left out of the `state_dict`, and that a constructor makes anew."""
    return {name: str(x.dtype) for name, x in _unsaved(module).items()}


def _unsaved(module: nn.Module) -> dict[str, Tensor]:
    saved, buffers = module.state_dict(), module.named_buffers(remove_duplicate=False)
    return {name: x for name, x in buffers if name not in saved and x.is_floating_point()}


def fill(module: nn.Module, state: Mapping[str, Tensor], unsaved: Mapping[str, str]) -> None:
    """Load the weights, each in the precision that it has. Other buffers take theirs too."""
    made = _unsaved(module)
    _match_precision(module, {n: x.dtype for n, x in state.items() if x.is_floating_point()})
    for name, buffer in made.items():
        path, _, attribute = name.rpartition(".")
        dtype = _PRECISIONS.get(unsaved.get(name, ""), buffer.dtype)
        setattr(module.get_submodule(path), attribute, buffer.to(dtype))
    for name, own in module.state_dict().items():
        found = state.get(name, own)
        if found.dtype != own.dtype:
            raise TypeError(f"{name!r} holds {found.dtype}, not {own.dtype}")
    module.load_state_dict(state)


def _match_precision(module: nn.Module, dtypes: Mapping[str, torch.dtype]) -> None:
    if len(kinds := set(dtypes.values())) == 1:
        cast = {torch.float16: module.half, torch.bfloat16: module.bfloat16}
        (cast | {torch.float32: module.float, torch.float64: module.double})[kinds.pop()]()
        return
    for group in (module.named_parameters("", False), module.named_buffers("", False)):
        floats = {n: x for n, x in group if n in dtypes and x.is_floating_point()}
        if len({dtypes[name] for name in floats}) == 1:  # Half a layer is never cast.
            for name, x in floats.items():
                x.data = x.data.to(dtypes[name])
    for name, child in module.named_children():
        start = f"{name}."
        own = {n.removeprefix(start): x for n, x in dtypes.items() if n.startswith(start)}
        _match_precision(child, own)


def check_filled(module: nn.Module, parts: Iterable[nn.Module], given: Iterable[Any]) -> None:
    """Each of nesy's `parts` computes in one precision, apart from the networks `given` to it."""
    if name := next(infinite_weights(module), None):
        raise ValueError(f"{name!r} is not finite")
    foreign = {id(x) for network in given if isinstance(network, nn.Module) for x in _all(network)}
    for part in parts:
        if len({x.dtype for x in _all(part) if x.is_floating_point() and id(x) not in foreign}) > 1:
            raise ValueError(f"those of the {type(part).__name__} differ in precision")


def _all(module: nn.Module) -> Iterator[Tensor]:
    return chain(module.parameters(), module.buffers())


def infinite_weights(module: nn.Module) -> Iterator[str]:
    """A buffer of the user's own may be a mask of -inf, and GlanceNet starts with no limit."""
    for path, part in module.named_modules():
        weights = dict(part.named_parameters(path, False))
        if type(part).__module__.startswith("nesy."):
            weights |= {n: x for n, x in part.named_buffers(path, False) if n != f"{path}.limit"}
        yield from (name for name, x in weights.items() if not x.isfinite().all())


class WithinFile(TorchFunctionMode):
    """Stops a constructor before it makes far more numbers than the file could fill.

    So a size that a file merely claims takes no memory.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self._held = sum(array.size for array in arrays.values())
        self._left = 2 * self._held + _SPARE

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _SHAPED and args:
            shape = args[0] if isinstance(args[0], Sequence) else args
            self._left -= math.prod(max(1, size) for size in shape)
            if self._left < 0:
                raise ValueError(f"it needs more than the {self._held:,} numbers that are stored")
        return func(*args, **(kwargs or {}))
