"""The errors and warnings that nesy gives on purpose."""

import difflib
import warnings
from collections.abc import Iterable


class NesyError(Exception):
    """The root of every error that nesy raises on purpose."""


class InputError(NesyError, ValueError):
    """A file, tensor or argument is wrong. The command line exits with status 2."""


class LimitError(NesyError):
    """The work passed a limit on time or memory. The command line exits with status 3."""


class InputWarning(UserWarning):
    """The input was usable, but may not mean what it was taken to mean."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


def located(name: str, text: str, line: int, column: int, problem: object) -> str:
    """A message that shows a place in a text. Lines and columns count from 1."""
    skip = max(0, column - 60)
    shown = text.split("\n", line)[line - 1][skip : skip + 100]
    excerpt = "".join(c if c.isprintable() else " " for c in shown)
    return (
        f"{name}, line {line}, column {column}: {problem}\n"
        f"    {excerpt.rstrip()}\n    {' ' * (column - 1 - skip)}^"
    )


def listed(items: Iterable[object], *, most: int = 12) -> str:
    """The first few items, for a message."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suggestion(wrong: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest of `known`, or lists them."""
    options = list(known)
    spellings = {str(option).casefold(): option for option in options}
    if near := difflib.get_close_matches(str(wrong).casefold(), spellings, n=1):
        return f"Did you mean {spellings[near[0]]!r}?"
    return f"Choose from {listed(map(repr, options))}." if options else "There are none."
