"""All that a kernel holds between calls: integers, and arrays of them."""

from functools import cache
from typing import Annotated, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from nesy.errors import LimitError

# Python reads a memoryview three times as fast as an array, and gets plain integers from it.
Int8s = Annotated[memoryview, np.int8]
Int32s = Annotated[memoryview, np.int32]
Int64s = Annotated[memoryview, np.int64]

_LONGEST = 2**31 - 1


class State:
    """Subclasses annotate their fields, which start as 0 or empty.

    A kernel adds to `ticks` as it works, about one for each item that it visits, and returns soon
    after they pass `until`.
    """

    ticks: int
    until: int

    @classmethod
    @cache
    def fields(cls) -> dict[str, type | None]:
        """The type of each field's items, or None for a single integer."""
        hints = get_type_hints(cls, include_extras=True)
        return {name: None if hint is int else hint.__metadata__[0] for name, hint in hints.items()}

    def __init__(self) -> None:
        for name, kind in self.fields().items():
            setattr(self, name, 0 if kind is None else np.zeros(0, kind).data)

    def put(self, **arrays: ArrayLike) -> None:
        """Set fields to copies of these arrays."""
        for name, array in arrays.items():
            setattr(self, name, np.array(array, self.fields()[name], order="C").data)

    def allocate(self, length: int, *names: str) -> None:
        """Set fields to zeros, which take no memory until they are written."""
        if length > _LONGEST:
            raise LimitError("The circuit has grown past what 32-bit indices can number.")
        for name in names:
            setattr(self, name, np.zeros(length, self.fields()[name]).data)

    def reserve(self, name: str, used: int, step: int) -> int:
        """Make room for `step` more items. Returns how many may be used with that room left.

        The array may move, so no view of it may be kept.
        """
        old = getattr(self, name)
        if used + step <= len(old):
            return len(old) - step
        if 4 * step < used < _LONGEST // 3 * 2:
            # A copy of a long array would take seconds, and double its memory meanwhile.
            array = old.obj
            old.release()
            array.resize(used + step + used // 4, refcheck=False)
            setattr(self, name, array.data)
        else:
            self.allocate(max(used + step, min(2 * (used + step), _LONGEST)), name)
            getattr(self, name)[:used] = old[:used]
        return len(getattr(self, name)) - step

    def make_room(self) -> None:
        """Called before each run. A kernel that is short of room returns, to have this called."""
