"""Sections as one HTML page that loads nothing, in which users' text stays text."""

import base64
import hashlib
import re
from collections.abc import Sequence
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from nesy.errors import counted
from nesy.language.printing import amount_text
from nesy.report.case import Case
from nesy.report.section import Section, label, percent

_HIDDEN = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Characters that do not show, and of which some reorder the text around them."""
_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RIGHT_TO_LEFT = re.compile(f"{_LETTER}(?:[ _\u200c\u200d-]*{_LETTER})*")


def page(case: Case, sections: Sequence[Section], *, title: str | None, notes: list[str]) -> str:
    style, script = (
        (files("nesy.report") / "templates" / name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return (
        _environment()
        .get_template("page.html")
        .render(
            case=case,
            sections=sections,
            title=title
            or case.model_file.name
            or f"A model of {_clip(case.theory.outputs.names[0])}",
            notes=notes,
            today=date.today().isoformat(),
            policy=Markup(policy),
            style=Markup(style),
            script=Markup(script),
        )
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nesy.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": amount_text,
        "bare": _bare,
        "clip": _clip,
        "counted": counted,
        "label": label,
        "number": "{:,}".format,
        "percent": percent,
    }
    return environment


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _bare(value: Any) -> Markup:
    """Text for an attribute or a title, where no tag may stand."""
    return escape(_HIDDEN.sub(lambda found: f"\\u{{{ord(found[0]):x}}}", str(value)))


def _shown(value: Any) -> Any:
    """Right-to-left words are set apart. Otherwise `a > b` between two would show as `b < a`."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return Markup(_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", str(_bare(value))))


def _clip(text: str, most: int = 60) -> str:
    """The end is kept, since long names often differ only there."""
    if len(text) <= most:
        return text
    tail = most // 4
    return f"{text[: most - tail - 1]}\N{HORIZONTAL ELLIPSIS}{text[len(text) - tail :]}"
