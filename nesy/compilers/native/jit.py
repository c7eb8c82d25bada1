"""Translating kernels to machine code with Numba. Nothing else in the compilers imports it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core.datamodel.models import RecordModel
from numba.extending import register_model

from nesy.compilers.native.state import State

_OPTIONS = {"error_model": "numpy", "boundscheck": False, "_nrt": False}


class _Slots(types.Record):
    """A record that may hold pointers, for which NumPy has no type."""

    dtype = np.dtype(np.int64)


register_model(_Slots)(RecordModel)


def translate(kernels: Sequence[Callable], fields: Mapping[str, type | None]) -> list[Any]:
    """A C function for each kernel. Its argument points to 8 bytes for each of the `fields`."""
    slots = [
        (name, {"type": _type_of(kind), "offset": 8 * place})
        for place, (name, kind) in enumerate(fields.items())
    ]
    record = _Slots(slots, 8 * len(slots), aligned=True)

    def declared(hint: Any) -> Any:
        if hasattr(hint, "__metadata__"):
            return _type_of(hint.__metadata__[0])
        if hint is not None and issubclass(hint, State):
            return record
        return {None: types.void, int: types.int64, bool: types.boolean}[hint]

    def with_compiled_callees(function: Any) -> FunctionType:
        scope = dict(function.__globals__)
        for name in function.__code__.co_names:
            if inspect.isfunction(scope.get(name)):
                scope[name] = compiled(scope[name])
        return FunctionType(function.__code__, scope)

    @cache
    def compiled(function: Any) -> Any:
        *parameters, result = map(declared, function.__annotations__.values())
        unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        jit = numba.njit(result(*parameters), **_OPTIONS, **unwrapped)
        return jit(with_compiled_callees(function))

    jit = numba.cfunc(types.int64(record), **_OPTIONS)
    return [jit(with_compiled_callees(kernel)) for kernel in kernels]


def _type_of(items: type | None) -> Any:
    return types.int64 if items is None else types.CPointer(numba.from_dtype(items))


def standalone(functions: Sequence[Any], machine: Any) -> tuple[bytes, list[str]]:
    """An object file that needs neither Numba nor Python, and the functions' names in it."""
    whole = binding.parse_assembly(functions[0].inspect_llvm())
    for function in functions[1:]:
        whole.link_in(binding.parse_assembly(function.inspect_llvm()))
    names = [function.native_name for function in functions]
    # With all else private, LLVM finds that nothing raises, and drops the code for reporting it.
    for symbol in (*whole.functions, *whole.global_variables):
        if not symbol.is_declaration and symbol.name not in names:
            symbol.linkage = "internal"
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(whole, passes)
    for symbol in (*whole.functions, *whole.global_variables):
        if symbol.is_declaration and not symbol.name.startswith("llvm."):
            raise RuntimeError(f"The kernels' machine code needs the symbol {symbol.name}.")
    return machine.emit_object(whole), names
