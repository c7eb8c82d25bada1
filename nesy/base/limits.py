"""Limits on the time and memory of one build, which grounding and compiling share."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from typing import Self

from nesy.base.budget import Budget
from nesy.base.options import option
from nesy.base.progress import Show, progress_bar
from nesy.errors import InputError, LimitError

_BETWEEN_LOOKS = 0.02
"""Seconds between readings of the memory, each of which is a call to the system."""
_QUIET, _BETWEEN_REPORTS = 3, 0.5
_LEAST_SHARED = 0.5
"""Seconds. A small program is ground however short the limit, so that its answer is "unknown"."""

# A program is ground far below the function that the user gave a limit, so that goes with the call.
_shared: ContextVar[tuple[float, Budget] | None] = ContextVar("shared", default=None)


@dataclass(frozen=True)
class Limits:
    seconds: float
    gigabytes: float

    def __post_init__(self) -> None:
        for name, limit in asdict(self).items():
            if not isinstance(limit, int | float) or not limit > 0:
                raise InputError(f"The limit {name} must be a number above 0, not {limit!r}.")


@contextmanager
def builds_within(seconds: float) -> Iterator[None]:
    """All builds together get this long, unless their own limits are shorter."""
    token = _shared.set((float(seconds), Budget(max(seconds, _LEAST_SHARED))))
    try:
        yield
    finally:
        _shared.reset(token)


class OverLimitError(LimitError):
    """The time or the memory ran out, so no other method is worth trying."""


class Allowance:
    """What is left of the limits. Memory is what this process has gained since the build began.

    With `progress`, a build that takes some seconds says what it is doing, until the `with` ends.
    """

    def __init__(self, limits: Limits, *, progress: bool = False) -> None:
        self.limits, self.time, self._clock = limits, Budget(limits.seconds), Budget(0)
        if (shared := _shared.get()) and shared[1].left < limits.seconds:
            self.limits, self.time = replace(limits, seconds=shared[0]), shared[1]
        self.largest: Callable[[], str] = str
        """Says which part of a program has grown most, as a sentence."""
        self._look, self._report = Budget(_BETWEEN_LOOKS), Budget(_QUIET if progress else math.inf)
        self._before: int | None = None
        self._bar, self._show = ExitStack(), list[Show]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def check(self, doing: str, *, more: int = 0) -> None:
        """Raise if a limit is passed, or would be with `more` bytes. Call this often."""
        if passed := self.passed(doing, more=more):
            raise self.error(passed, doing)

    def passed(self, doing: str, *, more: int = 0) -> str | None:
        """The name of the limit that is passed, if one is."""
        if self.time.is_spent:
            return "seconds"
        if self._report.is_spent:
            self._describe(doing)
        if self._look.is_spent or more > 1e7:
            import psutil

            self._look.renew(_BETWEEN_LOOKS)
            held = psutil.Process().memory_info().rss
            self._before = held if self._before is None else self._before
            if held - self._before + more > self.limits.gigabytes * 1e9:
                return "gigabytes"
        return None

    def error(self, passed: str, doing: str, state: str = "", remedy: str = "") -> OverLimitError:
        limit = f"{asdict(self.limits)[passed]:g} {passed}"
        first = f"{doing} passed the limit of {limit}{state and '; '}{state}."
        last = f"{remedy or 'If the work is meant, raise the limit'} with {option(passed)}."
        return OverLimitError(" ".join(filter(None, (first, self.largest(), last))))

    def _describe(self, doing: str) -> None:
        if not self._show:
            self._show.append(self._bar.enter_context(progress_bar(True, "{done} s: {state}")))
        spent, most = round(-self._clock.left), math.ceil(min(self.limits.seconds, 1e9))
        self._show[0](f"{doing}. {self.largest()}".rstrip(), spent, most)
        self._report.renew(_BETWEEN_REPORTS)
