"""Running kernels in slices, in the interpreter until machine code is worth having."""

import ctypes
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nesy.compilers.native.state import State

if TYPE_CHECKING:
    from nesy.compilers.native.object_code import ObjectCode

Kernel = Callable[[Any], bool]
Run = Callable[[Kernel, State], None]
"""Runs a kernel to its end."""

_WORTH_LOADING, _WORTH_COMPILING = 100_000, 2_000_000
"""Ticks in the interpreter, over a process's life: about 20 milliseconds, and half a second."""
_SHORTEST_SLICE, _LONGEST_SLICE = 20_000, 500_000


class Library:
    """The kernels of one package. Fields of one name have one type in all of their states."""

    def __init__(self, *kernels: Kernel) -> None:
        self._kernels = kernels
        self._fields: dict[str, type | None] = {}
        for kernel in kernels:
            for name, kind in next(iter(kernel.__annotations__.values())).fields().items():
                if self._fields.setdefault(name, kind) is not kind:
                    raise TypeError(f"The field {name} has two types.")
        self._places = {name: place for place, name in enumerate(self._fields)}
        self._interpreted = 0
        self._has_looked, self._asked_in = False, 0
        self._machine_code: dict[Kernel, Callable[[Any], int]] = {}
        self._owners: list[object] = []
        self._built: list[ObjectCode | None] = []

    def run(self, kernel: Kernel, state: State) -> Iterator[int]:
        """Run a kernel to its end. This yields the ticks of each slice, the same in every run."""
        is_done = False
        while not is_done:
            before = state.ticks
            state.until = before + min(max(before // 4, _SHORTEST_SLICE), _LONGEST_SLICE)
            while not is_done and state.ticks <= state.until:
                state.make_room()
                is_done = self._call(kernel, state)
            yield state.ticks - before

    def expect(self, ticks: int) -> None:
        """Take note of work to come, which may make it worth loading the code before it starts."""
        if ticks >= _WORTH_LOADING:
            self._interpreted = max(self._interpreted, _WORTH_LOADING)

    def prepare(self) -> None:
        """Get the machine code now, however long that takes."""
        if not self._machine_code:
            self._load(self._build())

    @property
    def is_being_built(self) -> bool:
        """Whether some process is making the machine code now."""
        from nesy.compilers.native.object_code import is_being_built

        return is_being_built(self._paths())

    def _call(self, kernel: Kernel, state: State) -> bool:
        if not self._machine_code:
            self._seek_machine_code()
        if not self._machine_code:
            before = state.ticks
            is_done = kernel(state)
            self._interpreted += state.ticks - before
            return is_done
        record, own = (ctypes.c_int64 * len(self._fields))(), state.fields()
        for name, kind in own.items():
            value = getattr(state, name)
            record[self._places[name]] = value if kind is None else _address(value)
        is_done = bool(self._machine_code[kernel](record))
        for name, kind in own.items():
            if kind is None:
                setattr(state, name, record[self._places[name]])
        return is_done

    def _seek_machine_code(self) -> None:
        if self._built:
            self._load(self._built[0])
        elif self._interpreted >= _WORTH_LOADING and not self._has_looked:
            self._has_looked = True
            self._load_stored()
        elif self._interpreted >= _WORTH_COMPILING and self._asked_in != os.getpid():
            self._asked_in = os.getpid()  # A fork does not inherit the thread.
            # The interpreter goes on meanwhile, so limits and Ctrl-C work as ever.
            threading.Thread(target=lambda: self._built.append(self._build()), daemon=True).start()

    def _paths(self) -> list[Path]:
        from nesy.compilers.native.object_code import paths_for

        layout = repr(([kernel.__name__ for kernel in self._kernels], self._fields))
        return paths_for(Path(inspect.getfile(self._kernels[0])).parent, layout)

    def _load_stored(self) -> None:
        from nesy.compilers.native.object_code import stored

        if code := stored(self._paths()):
            self._load(code)

    def _build(self) -> "ObjectCode | None":
        from nesy.compilers.native.object_code import built

        return built((self._kernels, self._fields), self._paths())

    def _load(self, code: "ObjectCode | None") -> None:
        if code:
            self._adopt(*code.load())
        else:  # Numba can still run what it could not hand over.
            from nesy.compilers.native.jit import translate

            functions = translate(self._kernels, self._fields)
            self._adopt(functions, [function.address for function in functions])

    def _adopt(self, owner: object, addresses: list[int]) -> None:
        self._owners.append(owner)  # Another thread may be running an earlier copy.
        functions = map(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p), addresses)
        self._machine_code = dict(zip(self._kernels, functions, strict=True))


def _address(array: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if len(array) else 0
