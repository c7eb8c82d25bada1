"""Terms as text that reads back, spaced as ProbLog prints them."""

import re
from decimal import Decimal
from typing import Any

from nesy.programs.operators import INFIX, PREFIX, SYMBOLS
from nesy.programs.terms import CONS, NIL, Real, Struct, Symbolic, Term, Text, Var, is_a, spine

_PLAIN = re.compile(rf"[^\W\d_]\w*|\[\]|[!;]|{SYMBOLS}")
_RUN = re.compile(f"(?=..){SYMBOLS}")
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}
_ARGUMENT = 999


def term_text(term: Term, *, most: int | None = None) -> str:
    """The term's text or, past `most` characters, its start."""
    pieces: list[str] = []
    length = 0
    stack: list[str | tuple[Term, int]] = [(term, 1200)]
    while stack:
        if isinstance(item := stack.pop(), str):
            if pieces and _RUN.fullmatch(pieces[-1][-1:] + item[:1]):
                pieces.append(" ")  # Or the two would read as one symbol.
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
    """The term's text, cut short enough for a message."""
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
        signed = [type(x) in (int, Real) and x < 0 for x in args]
        first = _operand(args[0], left, bracketed=signed[0] and priority <= PREFIX["-"][0])
        inner = [*first, spaced, *_operand(args[1], right, bracketed=signed[1])]
    elif len(args) == 1 and name in ("\\+", "-") and _is_worded(args[0], name):
        priority = PREFIX[name][0]
        inner = [name, (args[0], 0)]
    else:
        spelt = {"\\+": "'\\\\+'", ":-": "':-'"}.get(name) or _leaf(name)  # Never functors if bare.
        return [spelt, "(", *_joined(list(args), ","), ")"]
    return ["(", *inner, ")"] if priority > highest else inner


def _operand(term: Term, highest: int, *, bracketed: bool = False) -> list[Any]:
    """An atom that is itself an operator takes brackets."""
    bracketed |= type(term) is str and (term in INFIX or term in PREFIX)
    return ["(", (term, highest), ")"] if bracketed else [(term, highest)]


def _is_worded(term: Term, after: str) -> bool:
    """Whether the term can follow a prefix operator, and not run into it."""
    if after == "-" and is_a(term, ",", 2):  # It would read as a subtraction's two arguments.
        return False
    if type(term) is Struct:
        is_infix = term.name in INFIX and len(term.args) == 2
        return is_infix or (term.name not in PREFIX and term.name not in INFIX)
    return type(term) is Var or (type(term) is str and term.isalnum() and term not in INFIX)


def _joined(terms: list[Term], separator: str) -> list[str | tuple[Term, int]]:
    return [piece for term in terms for piece in (separator, (term, _ARGUMENT))][1:]


def _leaf(term: Term) -> str:
    kind = type(term)
    if kind is Var:
        return term.name
    if isinstance(term, Symbolic):
        return "_"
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
