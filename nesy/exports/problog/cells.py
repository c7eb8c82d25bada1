"""Reading a cell in ProbLog.

`means(Column, Cell, Meaning)` holds of each cell that is understood, where the meaning is
`value(V)` or `missing`. A text is understood if it is one of the `spelling`s, or surely none of
them respelt, or marked as `other(Text)`.
"""

import unicodedata
from collections.abc import Iterator
from string import ascii_letters, digits, punctuation

from nesy.exports.decisions import Decisions
from nesy.exports.problog.terms import as_term
from nesy.exports.spellings import Spellings
from nesy.logic.cells import missing_codes
from nesy.logic.dates import DAY, SPANS
from nesy.logic.numerals import LARGEST
from nesy.logic.vocabulary import Concept, Value, folded

_SHARED = [
    "understood(C, X) :- means(C, X, _).",
    "means(C, X, M) :- \\+ number(X), spelling(C, S, M), X = S.",
]
_LETTERS = (ascii_letters + digits + punctuation).replace("'", "").replace("\\", "")
_RESPELT = [
    ":- use_module(library(string)).",
    "% A letter stands for its lower case, and a space or a quote for nothing. Any other",
    "% character could stand for any letters, and after a backslash anything could follow.",
    "gap(C, gap) :- str2lst(' ', Cs), Cs = [Quote, Space|_], (C = Quote; C = Space).",
    "odd(C, odd) :- \\+ letter(C, _), \\+ gap(C, _).",
    "may_spell([], []).",
    "may_spell([C|Cs], [L|Ls]) :- letter(C, K), K = L, may_spell(Cs, Ls).",
    "may_spell([C|Cs], Ls) :- \\+ letter(C, _), may_spell(Cs, Ls).",
    "may_spell([C|_], _) :- C @> '[', C @< ']'.",
    "may_spell([C|Cs], [_|Ls]) :- odd(C, _), may_spell([C|Cs], Ls).",
    "respelt(Column, X) :- str2lst(X, Cs), letters(Column, Ls), may_spell(Cs, Ls).",
    " ".join(f"letter({as_term(c)}, {as_term(c.lower())})." for c in _LETTERS),
]
_ANY_DIGIT = [
    "has_digit([C|_], yes) :- letter(C, _), C @>= '0', C @=< '9'.",
    "has_digit([_|Cs], yes) :- has_digit(Cs, yes).",
]
_DAYS = """days(Y, M, D, N) :-
    integer(Y), integer(M), integer(D), Y >= 1, Y =< 9999, M >= 1, M =< 12, D >= 1,
    first_day(Y, M, First), Next is M + 1, first_day(Y, Next, End), N is First + D - 1, N < End.
first_day(Y, M, N) :-
    Years is Y + (M + 9) // 12 - 1, Leaps is Years // 4 - Years // 100 + Years // 400,
    N is 365 * Years + Leaps + (153 * ((M + 9) mod 12) + 2) // 5 - 719468."""
_SECONDS = """seconds(H, M, S, N) :-
    integer(H), integer(M), integer(S), H >= 0, H < 24, M >= 0, M < 60, S >= 0, S < 60,
    N is 3600 * H + 60 * M + S."""
_TIMED = "datetime(Y, M, D, H, I, S)", "days(Y, M, D, A), seconds(H, I, S, B)"
_FORMS = {
    "": [("N", "number(N)")],
    "percent": [
        ("N", "number(N), abs(N) =< 1"),
        (
            "percent(P)",
            "number(P), abs(P) < 1000000, W is round(P * 1000000000), W / 1000000000 =:= P, "
            "N is W / 100000000000",
        ),
    ],
    "date": [("date(Y, M, D)", "days(Y, M, D, N)"), (_TIMED[0], f"{_TIMED[1]}, N is A")],
    "datetime": [
        ("date(Y, M, D)", f"days(Y, M, D, A), N is {DAY} * A"),
        (_TIMED[0], f"{_TIMED[1]}, N is {DAY} * A + B"),
    ],
    "time": [("time(H, I, S)", "seconds(H, I, S, N)")],
}
"""For each unit, how a cell is written, and the goals that make it the number N."""


def reading_clauses(decisions: Decisions, predicates: dict[str, str]) -> list[str]:
    """They define `reading(Column, Value)` and `unreadable`, for the columns of a table."""
    columns = [concept for concept in decisions.columns if concept.open]
    units = {concept.unit for concept in columns}
    clauses = list(_SHARED) if columns else []
    if any(c.name in decisions.untyped or (c.values and not c.is_boolean) for c in columns):
        clauses += _RESPELT
    if any(c.name in decisions.untyped and c.missing for c in columns):
        clauses += _ANY_DIGIT
    if units & {"date", "datetime"}:
        clauses.append(_DAYS)
    if units & set(SPANS):
        clauses.append(_SECONDS)
    for concept in columns:
        name = predicates[concept.name]
        clauses.append(f"reading({name}, V) :- {name}(X), means({name}, X, value(V)).")
        clauses.append(f"unreadable :- {name}(X), \\+ understood({name}, X).")
        if concept.values or concept.name in decisions.untyped:
            clauses += _category(name, Spellings.of(decisions, concept))
        else:
            clauses += _quantity(name, concept)
    return clauses


def _category(name: str, spellings: Spellings) -> Iterator[str]:
    is_boolean = spellings.concept.is_boolean
    for text in _cases([*spellings.texts, "true", "false"]):
        if (value := spellings.read(text)) != spellings.other or not is_boolean:
            yield f"spelling({name}, {as_term(text)}, {_meaning(value)})."
    numbers = {x: value for x, value in spellings.numbers.items() if round(x, 15) == x}
    for number, value in numbers.items():
        yield f"means({name}, X, {_meaning(value)}) :- number(X), X =:= {as_term(number)}."
    if not is_boolean:
        other, known = _meaning(spellings.other), [*numbers, *spellings.codes]
        goals = ["number(X)", *(f"X =\\= {as_term(number)}" for number in known)]
        yield f"means({name}, X, {other}) :- {', '.join(goals)}."
        yield f"means({name}, other(_), {other})."
        yield f"means({name}, X, {other}) :- atom(X), \\+ respelt({name}, X)."
        for letters in dict.fromkeys(map(_letters_of, [*spellings.texts, "true", "false"])):
            yield f"letters({name}, [{', '.join(map(as_term, letters))}])."
        if spellings.is_untyped and any(map(str.isdigit, "".join(spellings.concept.missing))):
            yield f"respelt({name}, X) :- str2lst(X, Cs), has_digit(Cs, yes)."  # As -9,0 is of -9.


def _letters_of(text: str) -> str:
    """What all the spellings of a text have in common, as far as ASCII shows it."""
    return "".join(c for c in unicodedata.normalize("NFKD", folded(text)) if c in _LETTERS)


def _quantity(name: str, concept: Concept) -> Iterator[str]:
    blank, codes = Spellings(concept, frozenset(), "other", True), missing_codes(concept)
    for text in _cases(blank.texts):
        if text in concept.missing or (blank.read(text) is None and not text[-1:].isdigit()):
            yield f"spelling({name}, {as_term(text)}, missing)."
    if concept.unit in SPANS:
        absent = [x for x in blank.numbers if str(x) in concept.missing]
    else:
        absent = list(codes)
        for text, end in (("inf", LARGEST), ("-inf", -LARGEST)):
            yield f"spelling({name}, {as_term(text)}, {_meaning(None if end in codes else end)})."
    for number in absent:
        yield f"means({name}, X, missing) :- number(X), X =:= {as_term(number)}."
    for form, goals in _FORMS[concept.unit]:
        present = "".join(f", N =\\= {as_term(code)}" for code in codes)
        yield f"means({name}, {form}, value(N)) :- {goals}{present}."
        if form != "N":
            for code in codes:
                yield f"means({name}, {form}, missing) :- {goals}, N =:= {as_term(code)}."


def _cases(texts: list[str]) -> list[str]:
    forms = (form for x in texts for form in (x, x.lower(), x.upper(), x.capitalize(), x.title()))
    return list(dict.fromkeys(forms))


def _meaning(value: Value | None) -> str:
    return "missing" if value is None else f"value({as_term(value)})"
