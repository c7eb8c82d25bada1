"""Rules as a LaTeX fragment, which needs only amsmath."""

from decimal import Decimal

from nesy.exports.decisions import worth_naming
from nesy.language.printing import constants_of, preface, sides_of
from nesy.logic.cells import Spelt
from nesy.logic.formula import (
    MILLION,
    AnyScore,
    Comparison,
    Count,
    FloatScore,
    Formula,
    Literal,
    Score,
    fold,
    score_of,
)
from nesy.logic.links import Link
from nesy.logic.numerals import LARGEST
from nesy.logic.vocabulary import Value, Vocabulary, is_number, tidy
from nesy.model.model import Model

_SIGNS = {"<=": r"\le", ">=": r"\ge", "!=": r"\ne", "in": r"\in", "not in": r"\notin"}
_JOINS = {"and": "land", "or": "lor", "xor": "oplus", "->": "rightarrow", "<->": "leftrightarrow"}
_WORDED = {"\\": "backslash", "<": "less", ">": "greater", "|": "bar", "~": "asciitilde"}
_WORDED |= {"^": "asciicircum", "'": "quotesingle", "`": "asciigrave"}
_ESCAPES = {c: rf"\text{word}{{}}" for c, word in _WORDED.items()}
_ESCAPES |= {c: "\\" + c for c in "#$%&_{}"} | {'"': r'\texttt{"}'}
_BREAK = "\0"
"""Where a row may be broken. It never stands in escaped text."""
_WIDTH = 100
_MOST_ROWS = 200
"""In one `align*`, which TeX holds in memory whole."""


def latex_text(model: Model) -> str:
    theory = model.theory()
    bodies = [score_of(rule.body) or rule.body for rule in theory.rules]
    formulas = [*theory.assumptions, *bodies]
    names, parts = worth_naming(formulas), list[tuple[str, str]]()

    def said(node: Formula, args: list[tuple[str, bool]]) -> tuple[str, bool]:
        """The node's text, and whether it needs brackets beside a connective."""
        text = _said(node, [f"({x})" if loose else x for x, loose in args], theory.vocabulary)
        if id(node) in names:
            parts.append((rf"\varphi_{{{len(parts) + 1}}}", rf"\equiv {text}"))
            return parts[-1][0], False
        return text, node.op in _JOINS and len(node.args) > 1

    texts = (text for text, _ in fold(formulas, said))
    rows = [(r"\text{assume}", next(texts)) for _ in theory.assumptions]
    for rule, text in zip(theory.rules, texts, strict=True):
        word = "scores" if score_of(rule.body) else "if"
        is_last_resort = rule.is_default and theory.relation != "selected"
        body = r"\text{otherwise}" if is_last_resort else rf"\text{{{word} }} {text}"
        rows.append((f"{_value(rule.output)} = {_value(rule.value)}", body))
    rows += map(_link, theory.links)
    notes = preface(theory)
    for floats in dict.fromkeys(x.floats for x in bodies if isinstance(x, FloatScore)):
        divided = "" if floats.divisor == 1 else f", and divided by {floats.divisor}"
        notes.append(f"Scores are added in order, in {floats.dtype}{divided}.")
    if model.fitted is not None and model.fitted.counts is not None:
        notes.append("The training counts, which give the probabilities, are left out.")
    if theory.relation != "selected" and not any(map(score_of, (r.body for r in theory.rules))):
        notes.append("The first rule that holds decides.")
    lines = [r"% Needs \usepackage{amsmath}.", *map(_escaped, notes)]
    broken = [row for head, body in [*rows, *parts] for row in _broken(head, body)]
    for start in range(0, len(broken), _MOST_ROWS):
        some = " \\\\\n".join(broken[start : start + _MOST_ROWS])
        lines += [r"{\allowdisplaybreaks\begin{align*}", some, r"\end{align*}}"]
    return "\n".join(lines)


def _link(link: Link) -> tuple[str, str]:
    head = rf"\operatorname{{{link.kind}}}({_value(link.output)} = {_value(link.value)})"
    slope = "" if link.slope == 1 else rf"{_value(tidy(link.slope))} \cdot "
    sign = "-" if link.intercept < 0 else "+"
    intercept = f" {sign} {_value(tidy(abs(link.intercept)))}" if link.intercept else ""
    return head, rf"= {slope}\text{{score}}{intercept}"


def _broken(head: str, body: str) -> list[str]:
    first, *pieces = body.split(_BREAK)
    rows = [rf"  {head} \quad & {first}"]
    for piece in pieces:
        if len(rows[-1].partition(" & ")[2]) + len(piece) > _WIDTH:
            rows.append(r"  & \quad {}")
        rows[-1] += f" {piece}"
    return rows


def _said(node: Formula, args: list[str], columns: Vocabulary) -> str:
    if isinstance(node, Literal):
        return _literal(node, columns)
    if isinstance(node, Comparison):
        return f" {_SIGNS.get(node.op, node.op)} ".join(sides_of(node, columns, _value))
    if isinstance(node, AnyScore):
        constant, *weights = (
            Decimal(x) / MILLION if isinstance(node, Score) else Decimal(repr(x))
            for x in (node.constant, *node.weights)
        )
        terms = (rf"{weight:+f}\,[{x}]" for weight, x in zip(weights, args, strict=True))
        return _BREAK.join([f"{constant:f}", *terms])
    if isinstance(node, Count):
        counted = f"{_BREAK}+ ".join(f"[{x}]" for x in args) or "0"
        return f"({counted} {_SIGNS.get(node.op, node.op)} {node.bound})"
    if node.op == "not":
        is_wrapped = node.args[0].op in _JOINS
        return rf"\lnot {args[0]}" if is_wrapped else rf"\lnot ({args[0]})"
    joined = f"{_BREAK}\\{_JOINS[node.op]} ".join(args)
    return joined or (r"\top" if node.op == "and" else r"\bot")


def _literal(literal: Literal, columns: Vocabulary) -> str:
    name, sign = _value(literal.concept), _SIGNS.get(literal.op, literal.op)
    if literal.op in ("decided", "missing"):
        return rf"\operatorname{{{literal.op}}}({name})"
    constants = constants_of(literal, columns)
    if literal.op in ("in", "not in"):
        return rf"{name} {sign} \{{{f',{_BREAK}'.join(map(_value, constants))}\}}"
    if literal.value is True:
        return rf"\lnot {name}" if literal.negated else name
    return f"{name} {sign} {_value(constants[0])}"


def _value(value: Value) -> str:
    if is_number(value) and abs(value) == LARGEST:
        value = Spelt("inf" if value > 0 else "-inf")
    if isinstance(value, Spelt) and value.endswith(("inf", "%")):
        return value.replace("inf", r"\infty").replace("%", r"\%")
    if isinstance(value, str | bool):
        return rf"\text{{{_escaped(value if isinstance(value, str) else str(value).lower())}}}"
    digits, _, power = repr(value).partition("e")
    return rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits


def _escaped(text: str) -> str:
    spelt = "".join(_ESCAPES.get(c) or _character(c) for c in text)
    # TeX would merge these.
    return spelt.replace("--", "-{}-").replace("--", "-{}-").replace("  ", r" \ ")


def _character(c: str) -> str:
    """pdfLaTeX stops at a character that it lacks, so there the code point stands in."""
    if " " <= c <= "~" or ("À" <= c <= "ÿ" and c not in "ÐÞðþ"):
        return c
    code = f"[U+{ord(c):04X}]"
    return rf"\ifdefined\Umathchar {c}\else {code}\fi{{}}" if c.isprintable() else code
