"""Keeping OpenMP usable in a forked process.

GNU OpenMP keeps a team of threads between parallel regions. A forked child has the record of the
team but not its threads, so its first region waits for ever, in the kernel and in torch alike.
Importing this module has the team dismissed before each fork. Each side then starts a new one.
"""

import os
import sys
from contextlib import suppress

_CARRIERS = ("torch._C", "sklearn.utils._openmp_helpers")
"""Extension modules that are each linked to their own copy of OpenMP."""
_OMP_PAUSE_SOFT = 1
_PF_FORKNOEXEC = 0x40


def has_live_team() -> bool:
    """False in a fork that may have inherited a team, where no parallel region may be entered."""
    return os.getpid() == _live_in


def _is_fork() -> bool:
    with suppress(OSError), open("/proc/self/stat", "rb") as status:
        flags = int(status.read().rpartition(b")")[2].split()[6])
        return bool(flags & _PF_FORKNOEXEC)
    return False


def _dismiss() -> None:
    global _is_dismissed
    import ctypes

    _is_dismissed = has_live_team()
    if not _is_dismissed:  # Dismissing a dead team would wait for ever too.
        return
    for name in _CARRIERS:
        if path := getattr(sys.modules.get(name), "__file__", None):
            pause = getattr(ctypes.CDLL(path), "omp_pause_resource_all", None)  # From OpenMP 5.
            if pause is None or pause(_OMP_PAUSE_SOFT) != 0:
                _is_dismissed = False


def _resume() -> None:
    global _is_dismissed, _live_in
    if _is_dismissed:
        _live_in = os.getpid()
    _is_dismissed = False


_is_dismissed = False
_live_in = None if _is_fork() else os.getpid()
if sys.platform == "linux":
    os.register_at_fork(before=_dismiss, after_in_parent=_resume, after_in_child=_resume)
