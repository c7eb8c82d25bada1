"""Keeping Python's cycle collector out of the way of a build."""

import atexit
import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 500_000
"""Scanning so many objects takes about a tenth of a second."""


class _Marker:
    """Garbage that lasts just as long as what a failed build left."""

    def __init__(self) -> None:
        self.cycle = self


_left_behind = weakref.WeakSet[_Marker]()


@atexit.register
def _skip_last_collection() -> None:
    if _left_behind:
        gc.freeze()


@contextmanager
def uncollected() -> Iterator[None]:
    """Grounding makes millions of lasting objects, and scanning them takes 17 to 35% longer.

    Scanning them after a failure would hold its error up for seconds. So they wait for the next
    full collection, which comes before the next build at the latest.
    """
    if not gc.isenabled():
        yield
        return
    if _left_behind:
        gc.collect()
    gc.disable()
    try:
        yield
    except BaseException:
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            _left_behind.add(_Marker())
            gc.freeze()
            gc.unfreeze()  # This puts every object in the oldest generation.
        raise
    finally:
        gc.enable()
