"""Terms as text that reads back, spaced as ProbLog prints them."""

import re
from decimal import Decimal
from typing import Any

from nesy.programs.operators import INFIX, PREFIX, SYMBOLS
from nesy.programs.terms import CONS, NIL, Real, Struct, Term, Text, Var, is_a, spine

_PLAIN = re.compile(rf"[^\W\d_]\w*|\[\]|[!;]|{SYMBOLS}")
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}
_ARGUMENT = 999


def term_text(term: Term, *, most: int | None = None) -> str:
    """The term's text or, past `most` characters, its start."""
    pieces: list[str] = []
    length = 0
    stack: list[str | tuple[Term, int]] = [(term, 1200)]
    while stack:
        if isinstance(item := stack.pop(), str):
            pieces.append(item)
            length += len(item)
            if most is not None and length > most:
                return "".join(pieces)[:most] + "..."
        elif type(item[0]) is Struct:
            stack += _layout(*item)[::-1]
        else:
            stack.append(_leaf(item[0]))
    return "".join(pieces)


def brief(term: Term) -> str:
    """For a message."""
    return term_text(term, most=100)


def _layout(term: Struct, highest: int) -> list[str | tuple[Term, int]]:
    name, args = term.name, term.args
    if is_a(term, CONS, 2):
        items, end = spine(term)
        tail: list[Any] = [] if end == NIL else [" | ", (end, _ARGUMENT)]
        return ["[", *_joined(items, ", "), *tail, "]"]
    inner: list[str | tuple[Term, int]]
    if len(args) == 2 and name in INFIX and name != "|":
        priority, left, right = INFIX[name]
        spaced = f" {name} " if name.isalpha() else f"{name} " if name in (",", ";") else name
        signed = type(args[1]) in (int, Real) and args[1] < 0
        last: list[Any] = ["(", (args[1], right), ")"] if signed else [(args[1], right)]
        inner = [(args[0], left), spaced, *last]
    elif len(args) == 1 and name in ("\\+", "-") and _is_worded(args[0]):
        priority = PREFIX[name][0]
        inner = [name, (args[0], 0)]
    else:
        spelt = {"\\+": "'\\\\+'", ":-": "':-'"}.get(name) or _leaf(name)  # Never functors if bare.
        return [spelt, "(", *_joined(list(args), ","), ")"]
    return ["(", *inner, ")"] if priority > highest else inner


def _is_worded(term: Term) -> bool:
    """Whether the term can follow a prefix operator, and not run into it."""
    if type(term) is Struct:
        return term.name not in PREFIX or len(term.args) == 2
    return type(term) is Var or (type(term) is str and term.isalnum() and term not in INFIX)


def _joined(terms: list[Term], separator: str) -> list[str | tuple[Term, int]]:
    return [piece for term in terms for piece in (separator, (term, _ARGUMENT))][1:]


def _leaf(term: Term) -> str:
    kind = type(term)
    if kind is Var:
        return term.name
    if kind is int:
        return f"{Decimal(term):f}"
    if kind is Real:
        return repr(float(term))
    if kind is str and _PLAIN.fullmatch(term) and not term[0].isupper() and term != CONS:
        return term
    quote = '"' if kind is Text else "'"
    escapes = _ESCAPES | {quote: "\\" + quote}
    spelt = (escapes.get(c, c if c.isprintable() else f"\\x{ord(c):x}\\") for c in term)
    return quote + "".join(spelt) + quote
