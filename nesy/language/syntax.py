"""The grammar of rules and properties, and its LALR(1) parser, which Lark generates.

The trees do not yet tell names from values. `binding` does that, given a vocabulary.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import NoReturn

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from nesy.base.source import Place, PlacedError, Source
from nesy.errors import InputError, warn
from nesy.language.characters import DASHES, QUOTATION_MARKS, character_text, hidden_in
from nesy.language.printing import ESCAPES, KEYWORDS, WORD

MOST_OPEN = 20_000
"""The brackets, operators and operands that may wait to be completed, in one nested formula."""
_UNESCAPED = {escape: character for character, escape in ESCAPES.items()}

_JOINED = (
    r"[0-9]+(\.[0-9]+)?([-:\/][0-9]+(\.[0-9]+)?)+"
    r"([T ][0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?(Z|[+-][0-9]{2}:[0-9]{2})?)?"
    r"(?![0-9]|\.[0-9]|[eE][+-]?[0-9]|\s*\*)"
)
"""Numerals with no space between, as in 3-9 or 2024-01-31. But `1-2 * x` is a score."""
_ASSIGNED = re.compile(r"\s*=")
_CALLED = re.compile(r"\s*\(")
_OPENING = {"logit": "LINK", "probability": "LINK", "float32": "FLOATS", "float64": "FLOATS"}
_GRAMMAR = rf"""
start: (rule | default | scoring | assume | property | read | link | floats)*
rule: operand EQUALS value _IF iff "."
default: operand EQUALS value _OTHERWISE "."
scoring: operand EQUALS value WORD SIGN? term (SIGN term)* "."
term: NUMBER ("*" (operand | "(" iff ")"))?
assume: ASSUME iff "."
property: _PROPERTY operand ":" iff "."
read: _READ values WORD (WORD | BRACE values "}}") "."
link: LINK "(" operand EQUALS value ")" EQUALS slope? WORD intercept? "."
slope: operand "*"
intercept: SIGN operand
floats: FLOATS "(" value ("," value)* ")" "."

?iff: implies | implies IFF implies -> binary
?implies: xor | xor IMPLIES implies -> binary
?xor: or | or (XOR or)+ -> chain
?or: and | and (OR and)+ -> chain
?and: not | not (AND not)+ -> chain
?not: test | NOT not -> prefix
?test: sum | sum (EQUALS | ORDER) sum -> binary | sum NOT? IN BRACE values "}}" -> member
?sum: signed | sum SIGN signed -> binary
?signed: operand | SIGN signed -> prefix | "(" iff ")" | WORD "(" arguments ")" -> call
    | OPEN values "]" -> listed | BRACE values "}}" -> listed
?value: operand | SIGN operand -> prefix
values: (value ("," value)*)?
arguments: iff ("," iff)*
operand: WORD | QUOTED | NUMBER | JOINED

AND: "and"i
ASSUME: "assume"i
_IF: "if"i
IN: "in"i
NOT: "not"i
OR: "or"i
_OTHERWISE: "otherwise"i
_PROPERTY: "property"i
XOR: "xor"i
IFF.2: "<->"
IMPLIES.2: "->"
EQUALS: "="
OPEN: "["
BRACE: "{{"
ORDER: "!=" | "<=" | ">=" | "<" | ">"
SIGN: "+" | "-"
WORD: /{WORD}/
QUOTED: /'(?:[^'\n]|'')*'/
NUMBER: /[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+|%)?/
JOINED.2: /{_JOINED}/
%declare _READ LINK FLOATS
%ignore /\s+/
%ignore /(?<![0-9])%[^\n]*/
"""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Syntax:
    """A node of a syntax tree.

    `kind` is a statement, a lower-case operator, "call", "word", "quoted", "number" or "joined".
    """

    kind: str
    token: Token
    args: tuple["Syntax", ...] = ()


class RuleText(Source):
    """The text of a rulebook or of properties, parsed when its statements are first asked for."""

    def place(self, at: Token | int) -> Place:
        """The place of a token or an offset."""
        return Place(self, at if isinstance(at, int) else at.start_pos or 0)

    def fail(self, at: Token | int, problem: object) -> NoReturn:
        self.place(at).fail(problem)

    @contextmanager
    def locating(self, node: Syntax) -> Iterator[None]:
        """Errors that have no place yet get this node's."""
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            self.fail(node.token, error)

    def statements(self) -> list[Syntax]:
        return self._statements

    @cached_property
    def _statements(self) -> list[Syntax]:
        try:
            return self._parse()
        except UnexpectedCharacters as error:
            stray = f"{character_text(error.char)} {_STRAY}"
            self.fail(error.pos_in_stream or 0, _CHARACTERS.get(error.char, stray))
        except _MalformedError as error:
            self.fail(*error.args)
        except UnexpectedToken as error:
            if error.state is None:
                self.fail(error.token, _unexpected(error.token, error.expected))
            if "_READ" in _pending(error):
                self.fail(error.token, _READING)
            if "LINK" in _pending(error):
                self.fail(error.token, _LINKING)
            if _is_bare_formula(error):
                self.fail(error.token, _BARE)
            start = error.token.start_pos or 0
            if meant := _OPERATORS.get(self.text[start - 1 : start + 1]):
                self.fail(error.token, f"This operator is written {meant}")
            self.fail(error.token, _unexpected(error.token, error.expected))

    def _parse(self) -> list[Syntax]:
        parser, token, doubt = _parser().parse_interactive(self.text), None, ""
        waiting = parser.parser_state.value_stack
        is_first = True
        for token in parser.iter_parse():
            # The word opens a statement without being reserved, as a column may have that name.
            if (
                is_first
                and token.lower() == "read"
                and not _ASSIGNED.match(self.text, token.end_pos or 0)
            ):
                token.type = "_READ"
            if is_first and _CALLED.match(self.text, token.end_pos or 0):
                token.type = _OPENING.get(token.lower(), token.type)
            is_first = token == "."
            if len(waiting) > MOST_OPEN:
                self.fail(
                    token,
                    f"This formula nests past the limit of {MOST_OPEN:,} open brackets, operators "
                    "and operands. Split it into several rules.",
                )
            if token.type == "QUOTED" and not doubt and (doubt := hidden_in(token)):
                warn(self.place(token).described(doubt))
        return parser.feed_eof(token)

    def name_of(self, leaf: Syntax) -> str:
        """The text that a word or a quotation stands for."""
        if leaf.kind == "word":
            return str(leaf.token)
        if leaf.kind != "quoted":
            self.fail(leaf.token, f"Expected a name, not {str(leaf.token)!r}.")

        def unescape(match: re.Match[str]) -> str:
            if match[1] and int(match[1], 16) < 0x110000:
                return chr(int(match[1], 16))
            if match[0] not in _UNESCAPED:
                self.fail(leaf.token, "Within quotes, a backslash is written twice.")
            return _UNESCAPED[match[0]]

        return re.sub(r"''|\\u\{([0-9a-f]{1,6})\}|\\.?", unescape, leaf.token[1:-1])


_STRAY = "has no meaning here. A name or value that holds it takes single quotes."
_ONLY_SUMS = "A condition can only add and subtract; make any other quantity a column."
_TYPED = ("<=", ">=", "!=", "->", "<->")
_CHARACTERS = {
    "'": "This quotation does not end on its line.",
    **dict.fromkeys(f'"{QUOTATION_MARKS}', "Names and values take plain single quotes: '."),
    **dict.fromkeys("&|!~\u2227\u2228\xac", "The connectives are words: and, or, not."),
    **dict.fromkeys(DASHES, "Type a plain minus, -. A name or value with a dash takes quotes."),
    **{
        sign: f"This operator is written {typed}"
        for sign, typed in zip("\u2264\u2265\u2260\u2192\u2194", _TYPED, strict=True)
    },
    **dict.fromkeys("/^", f"{_ONLY_SUMS} A name or value that holds this sign takes quotes."),
    "#": "A comment starts with %.",
    "%": "Only a plain number takes a percent sign. Put a space before a comment.",
}
_OPERATORS = {"==": "=", "<>": "!=", "=<": "<=", "=>": ">= to compare, or -> to imply."}
_READING = "Write it as in: read -9, unknown as missing. Or: read paid, due as date."
_LINKING = (
    "Say what a score means as in: logit(y = bad) = 0.3 * score - 2. A claim about a probability "
    "starts with 'property NAME:'."
)
_BARE = (
    "A formula is no statement by itself. Write 'property NAME: FORMULA.', 'assume FORMULA.' or "
    "'NAME = VALUE if FORMULA.'"
)


def _pending(error: UnexpectedToken) -> set[str]:
    """The types of the tokens that the parser has shifted, and not yet reduced."""
    return {part.type for part in error.state.value_stack if isinstance(part, Token)}


def _is_bare_formula(error: UnexpectedToken) -> bool:
    """Whether an operator came before any keyword had opened the statement's formula."""
    if error.token.type not in ("LPAR", "ORDER", "IMPLIES", "IFF"):
        return False
    read = _pending(error)
    return bool(read) and not read & {"ASSUME", "_PROPERTY", "_IF", "SIGN"}


def _unexpected(token: Token, expected: set[str]) -> str:
    if token.type == "$END":
        return "The text ends within a statement. Each statement ends with a full stop."
    found = f"{str(token)!r} was not expected here."
    if "ASSUME" in expected:
        return (
            f"{found} A statement is 'NAME = VALUE if FORMULA.', 'NAME = VALUE otherwise.', "
            "'assume FORMULA.' or 'property NAME: FORMULA.'"
        )
    if token.type == "IFF":
        return f"{found} A chain of <-> needs parentheses."
    if token == "*":
        return f"{found} {_ONLY_SUMS}"
    if token.type == "ORDER":
        return f"{found} Join two comparisons with 'and', as in 1 < x and x <= 2."
    if token.lower() == "is":
        return f"{found} Write NAME = VALUE, or missing(NAME)."
    if "WORD" in expected and "_IF" not in expected:
        reserved = token.lower() in KEYWORDS
        return f"{found} " + ("As a name it takes quotes." if reserved else "Give a name or value.")
    return (
        f"{found} Is a full stop, a bracket, or an 'if', 'and' or 'or' missing? Names and values "
        "that are not plain words or numbers take single quotes."
    )


class _MalformedError(Exception):
    """A statement fits the grammar, and has a wrong word. It holds that token, and a message."""


class _Build(Transformer):
    """Runs as the parser reduces, so that no recursion follows the depth of the text."""

    def start(self, parts: list) -> list:
        return parts

    values = arguments = start

    def operand(self, parts: list) -> Syntax:
        return Syntax(parts[0].type.lower(), parts[0])

    def prefix(self, parts: list) -> Syntax:
        return Syntax(parts[0].lower(), parts[0], (parts[1],))

    assume = prefix

    def chain(self, parts: list) -> Syntax:
        return Syntax(parts[1].lower(), parts[1], tuple(parts[::2]))

    binary = chain

    def member(self, parts: list) -> Syntax:
        return Syntax("not in" if len(parts) == 5 else "in", parts[1], (parts[0], *parts[-1]))

    def listed(self, parts: list) -> Syntax:
        return Syntax("list", parts[0], tuple(parts[1]))

    def call(self, parts: list) -> Syntax:
        return Syntax("call", parts[0], tuple(parts[1]))

    def rule(self, parts: list) -> Syntax:
        return Syntax("rule", parts[0].token, (parts[0], *parts[2:]))

    default = rule

    def term(self, parts: list) -> Syntax:
        return Syntax("term", parts[0], tuple(parts[1:]))

    def scoring(self, parts: list) -> Syntax:
        if parts[3].lower() != "scores":
            raise UnexpectedToken(parts[3], set())
        terms = [
            Syntax("-", sign, (term,)) if isinstance(sign, Token) and sign == "-" else term
            for sign, term in pairwise(parts[3:])
            if isinstance(term, Syntax)
        ]
        return self.rule([*parts[:3], Syntax("scores", parts[3], tuple(terms))])

    def read(self, parts: list) -> Syntax:
        items, word, kind, *listed = parts
        if word.lower() != "as" or not items:
            raise _MalformedError(word, _READING)
        return Syntax("read", word, (Syntax("word", kind, tuple(*listed)), *items))

    def slope(self, parts: list) -> Syntax:
        return Syntax("slope", parts[0].token, (parts[0],))

    def intercept(self, parts: list) -> Syntax:
        return Syntax("intercept", parts[0], (self.prefix(parts),))

    def link(self, parts: list) -> Syntax:
        [word] = (part for part in parts[5:] if isinstance(part, Token))
        if word.lower() != "score":
            raise _MalformedError(word, _LINKING)
        return Syntax("link", parts[0], tuple(x for x in parts if isinstance(x, Syntax)))

    def floats(self, parts: list) -> Syntax:
        return Syntax("floats", parts[0], tuple(parts[1:]))

    def property(self, parts: list) -> Syntax:
        return Syntax("property", parts[0].token, tuple(parts))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Build())
