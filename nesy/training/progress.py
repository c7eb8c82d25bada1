"""Training's progress, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nesy.training.loop import Show

_SECONDS_BETWEEN_LINES = 3


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Show]:
    """Draws a bar or, in a log, writes a line now and then. A state with no steps is a notice."""
    from rich.console import Console
    from rich.progress import Progress

    sys.stdout.flush()
    console, due = Console(stderr=True), 0.0
    drawn = wanted and (console.is_terminal or console.is_jupyter)
    with Progress(console=console, transient=True, disable=not drawn) as bar:
        task = bar.add_task("   training")

        def show(state: str, step: int, most: int) -> None:
            nonlocal due
            if wanted and not most:
                print(f"   {state}", file=sys.stderr)
            elif drawn:
                bar.update(task, completed=step, total=most, description=f"   {state}")
            elif wanted and time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                print(f"   step {step:,} of at most {most:,}: {state}", file=sys.stderr)

        yield show
