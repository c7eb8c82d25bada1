"""What each section of a report hands to the page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Tone = Literal["plain", "good", "caution", "bad"]


@dataclass(frozen=True)
class Headline:
    """One finding for the summary: a `question`, its short `answer`, and a sentence on that."""

    question: str
    answer: str
    detail: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Section:
    """`templates/NAME.html` shows `data`, and `--json` prints `figures` under `name`.

    If there is a reason why it is `left_out`, the page gives that in its place.
    """

    name: str
    title: str
    data: Mapping[str, Any] = field(default_factory=dict)
    figures: Any = None
    headlines: tuple[Headline, ...] = ()
    left_out: str | None = None


def percent(share: float | None) -> str:
    """A share that is not quite all, or not quite none, never reads as if it were."""
    if share is None:
        return "\N{EN DASH}"
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def label(value: Any) -> str:
    """A value as its user wrote it, without the quotes of the rule language."""
    if value is None:
        return "missing"
    return value if isinstance(value, str) else repr(value).lower()
