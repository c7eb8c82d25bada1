"""The description of a model that `nesy info` prints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nesy.errors import counted, listed
from nesy.language.printing import value_text
from nesy.logic.cells import HOLDS
from nesy.proofs.verdict import Verdict
from nesy.records.model_file import FUNCTION


def description_text(found: Mapping[str, Any], verdicts: Sequence[Verdict]) -> str:
    relation, reads, concepts = found["relation"], found["network_reads"], found["concepts"]
    network = [f"reads {reads.removesuffix(',')}"] if reads else []
    if found["encoder"] not in (None, "own"):
        network.append(f"encoder: {found['encoder']}")
    network += [
        f"calls {x}, whose code is elsewhere"
        if x == FUNCTION
        else f"has only the weights of {x}, whose code is elsewhere"
        for x in found["own_networks"]
    ]
    cautions = list(found["cautions"])
    if relation == "exact":
        cautions.insert(0, f"The rules are the model{', given the concepts' if reads else ''}.")
    count = f", with {counted(found['rules'], 'rule')}" if found["rules"] else ""
    count = "" if found["scores"] and not reads else count
    rows = {
        "kind": [found["kind"]],
        "SHA-256": [found["file"]["sha256"]] if found["file"]["sha256"] else [],
        "decides": _few(_line(name, values) for name, values in found["outputs"].items()),
        "network": network,
        "concepts" if reads else "reads": _few(_line(x, **concepts[x]) for x in found["read"]),
        "does not read": [_names(found["unread"])] if found["unread"] else [],
        "also missing": [_names(found["missing"])] if found["missing"] else [],
        "decided by": [found["reasoner"] + count] if found["outputs"] else [],
        "scores": _few(found["scores"]),
        "cut-off": [found["cutoff_text"]] if found["cutoff"] else [],
        "relation": [f"{relation}: {cautions[0]}", *cautions[1:], found["proofs"]],
        "assumes": _few(found["assumptions"]),
        "training": found["training"],
        "required": [line for x in verdicts for line in str(x).split("\n")] or ["nothing"],
        "commands": [", ".join(found["commands"])],
    }
    return "\n".join(
        f"{'' if place else title:15}{_visible(line)}"
        for title, lines in rows.items()
        for place, line in enumerate(lines)
    )


def _line(name: str, values: Sequence[Any], gaps: bool = False, unit: str = "") -> str:
    holds = _names(values) or (HOLDS[unit] if unit else "a number")
    return f"{value_text(name)}: {holds}" + (", or missing" if gaps else "")


def _names(values: Iterable[Any]) -> str:
    return listed(map(value_text, values), most=20)


def _few(lines: Iterable[str], most: int = 30) -> list[str]:
    every = list(lines)
    if len(every) <= most:
        return every
    return [*every[:most], f"and {len(every) - most:,} more, in --json"]


def _visible(line: str) -> str:
    """The file may come from anyone, and must not write lines of its own or move the cursor."""
    return "".join(c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in line)
