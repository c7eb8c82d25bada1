"""Rules as a ProbLog program, in the part of the language that ProbLog 2.3 and nesy read alike.

Columns and outputs are the only predicates with one argument, so no other name can clash.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import count
from string import ascii_letters, digits, punctuation
from typing import Any

from nesy.errors import InputError
from nesy.exports.decisions import BOUND, Decisions, grouped, in_millionths, times, unique_names
from nesy.exports.spellings import Spellings
from nesy.language.printing import value_text
from nesy.logic.cells import missing_codes
from nesy.logic.dates import DAY, SPANS
from nesy.logic.formula import MILLION, Comparison
from nesy.logic.numerals import LARGEST
from nesy.logic.vocabulary import Concept, Value, folded, is_number
from nesy.model.model import Model
from nesy.programs.builtins import UNSUPPORTED
from nesy.programs.clauses import RESERVED
from nesy.programs.operators import INFIX, PREFIX
from nesy.programs.printing import term_text

_OPERATORS = {*INFIX, *PREFIX, "as"}
_OWN = """query evidence consult use_module ensure_loaded unknown check_state cmd_args condition
dbreference nocache possible primitive print_state probabilityX rational seq set_state try_call
writenl forall"""
_TAKEN = {*_OWN.split(), *_OPERATORS, *UNSUPPORTED, *(name for name, n in RESERVED if n == 1)}
_ORDERS = {"=": "=:=", "<=": "=<"}
_USAGE = """A text that is none of its column's spellings below, and could be one of them in another
letter case, spacing or Unicode form, gets no answer. If it is an unseen category, give it as
colour(other(teal)). The other cells are numbers, inf, '-inf', percent(8.6),
date(2024, 1, 31), datetime(2024, 1, 31, 14, 30, 0) in UTC, and time(14, 30, 0)."""
_SHARED = r"""understood(C, X) :- means(C, X, _).
means(C, X, M) :- \+ number(X), spelling(C, S, M), X = S."""
_LETTERS = (ascii_letters + digits + punctuation).replace("'", "").replace("\\", "")
_RESPELT = r""":- use_module(library(string)).
% A letter stands for its lower case, and a space or a quote for nothing. Any other
% character could stand for any letters, and after a backslash anything could follow.
gap(C, gap) :- str2lst(' ', Cs), Cs = [Quote, Space|_], (C = Quote; C = Space).
odd(C, odd) :- \+ letter(C, _), \+ gap(C, _).
may_spell([], []).
may_spell([C|Cs], [L|Ls]) :- letter(C, K), K = L, may_spell(Cs, Ls).
may_spell([C|Cs], Ls) :- \+ letter(C, _), may_spell(Cs, Ls).
may_spell([C|_], _) :- C @> '[', C @< ']'.
may_spell([C|Cs], [_|Ls]) :- odd(C, _), may_spell([C|Cs], Ls).
respelt(Column, X) :- str2lst(X, Cs), letters(Column, Ls), may_spell(Cs, Ls)."""
_ANY_DIGIT = """has_digit([C|_], yes) :- letter(C, _), C @>= '0', C @=< '9'.
has_digit([_|Cs], yes) :- has_digit(Cs, yes)."""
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


def problog_text(model: Model) -> str:
    decisions = Decisions.of(model)
    program = _Clauses(decisions)
    names = program.predicates
    required, lists = decisions.translated(decisions.required, program)
    guards = [*map(program.fitting, decisions.inexact), *required]
    lines = [f"{names[name]}(_) :- fail." for name in decisions.columns.names]
    if reading := _reading_clauses(decisions, names):
        guards.insert(0, "\\+ unreadable")
    rules, admissible = [], ""
    if guards:
        rules, admissible = [f"admissible :- {program.joined('and', guards)}."], "admissible, "
    numbers = count(1)
    for output in model.theory().outputs:
        head, own = names[output.name], lists[output.name]
        if not own:
            rules.append(f"{head}(_) :- fail.")
        # up_to_N holds if rule N or an earlier one does, which keeps later rules from deciding.
        earlier = no_earlier = ""
        for rule, text in own:
            n = next(numbers)
            rules += ["", f"rule_{n} :- {text}."]
            rules.append(f"{head}({_term(rule.value)}) :- {admissible}{no_earlier}rule_{n}.")
            if rule is not own[-1][0]:
                rules.append(f"up_to_{n} :- {earlier}rule_{n}.")
            earlier, no_earlier = f"up_to_{n}; ", f"\\+ up_to_{n}, "
        rules += ["", *(f"query({head}({_term(value)}))." for value in output.values)]
    usage = [
        "Add a fact for each cell, such as size(3). colour(red). insured(true). and none for a "
        "missing cell. Spell names and text as they are below. The query with probability 1 is the "
        "answer. If an output has no such query, there is no answer.",
        "ProbLog 2.3 rounds each number that it reads to 15 decimals, so a cell must have no more.",
        *([_USAGE] if reading else []),
        *decisions.notes_on_sums(),
        *decisions.notes_on_probabilities(),
        *(f"{value_text(name)} is called {new} here." for name, new in program.renamed.items()),
    ]
    comment = decisions.comment(
        "%", usage, lambda name: names[name].replace("\n", "\\n"), by_name=True
    )
    return "\n".join([*comment, *lines, *reading, *program.clauses, *rules])


class _Clauses:
    """A condition is a conjunction of goals, and a total is a goal with a gap for its result."""

    def __init__(self, decisions: Decisions) -> None:
        self._columns, self._numbers = decisions.columns, count(1)
        concepts = decisions.columns + decisions.theory.outputs
        names = unique_names(concepts.names, _mended)
        self.renamed = {name: _term(new) for name, new in names.items() if name != new}
        self.predicates = {name: _term(new) for name, new in names.items()}
        self.clauses: list[str] = []
        for concept in concepts:
            if both := {repr(x) for x in concept.values if is_number(x)} & {*concept.values}:
                raise InputError(
                    f"ProbLog cannot tell the number {min(both)} in {concept.name!r} from the same "
                    "as text. Rename one."
                )

    def test(self, name: str, op: str, value: Any) -> str:
        if op == "decided":
            return self._cell(name)[1]
        if op != "in":
            x, cell = self._cell(name)
            return f"{cell}, {x} {_ORDERS.get(op, op)} {_term(value)}"
        return self.joined("or", [self._equal(name, one) for one in value])

    def comparison(self, node: Comparison) -> str:
        coefficients, bound = in_millionths(node, self._columns)
        cells = {name: self._cell(name) for name in coefficients}
        terms = [times(k, f"round({cells[n][0]} * {MILLION})") for n, k in coefficients.items()]
        test = f"{' + '.join(terms) or 0} {_ORDERS.get(node.op, node.op)} {bound}"
        return ", ".join([*(goal for _, goal in cells.values()), test])

    def fitting(self, name: str) -> str:
        x, cell = self._cell(name)
        large = f"{cell}, abs({x}) >= {BOUND}"
        fine = f"{cell}, abs({x}) < {BOUND}, round({x} * {MILLION}) / {MILLION} =\\= {x}"
        return self.negation(self.joined("or", [large, fine]))

    def negation(self, condition: str) -> str:
        return f"\\+ {self.named(condition)}"

    def joined(self, op: str, conditions: Sequence[str]) -> str:
        if op == "xor":
            x, goal = self._summed(self.total(0, [1] * len(conditions), conditions))
            return self.named(f"{goal}, {x} mod 2 =:= 1")
        if op == "and":
            return ", ".join(grouped(conditions, lambda xs: self.named(", ".join(xs)))) or "true"
        return self._defined(conditions) if len(conditions) > 1 else [*conditions, "fail"][0]

    def total(self, constant: int, weights: Sequence[int], conditions: Sequence[str]) -> str:
        name = f"sum_{next(self._numbers)}"
        self.clauses.append(f"{name}(0, {constant}).")
        for step, (weight, text) in enumerate(zip(weights, conditions, strict=True), 1):
            part, before = self.named(text), f"{name}({step - 1}, M)"
            self.clauses.append(f"{name}({step}, N) :- {part}, {before}, N is M + {weight}.")
            self.clauses.append(f"{name}({step}, M) :- \\+ {part}, {before}.")
        return f"{name}({len(weights)}, {{}})"

    def ordered(self, total: str, op: str, other: str | int) -> str:
        x, goal = self._summed(total)
        if isinstance(other, str):
            other, second = self._summed(other)
            goal += f", {second}"
        return self.named(f"{goal}, {x} {_ORDERS.get(op, op)} {other}")

    def named(self, text: str, *, is_total: bool = False) -> str:
        return text if is_total or re.fullmatch(r"part_\d+", text) else self._defined([text])

    def _defined(self, bodies: Sequence[str]) -> str:
        name = f"part_{next(self._numbers)}"
        self.clauses += [f"{name} :- {body}." for body in bodies]
        return name

    def _cell(self, name: str) -> tuple[str, str]:
        """A new variable, and the goal that binds it."""
        x = f"X{next(self._numbers)}"
        if self._columns[name].open:
            return x, f"reading({self.predicates[name]}, {x})"
        return x, f"{self.predicates[name]}({x})"

    def _summed(self, total: str) -> tuple[str, str]:
        x = f"X{next(self._numbers)}"
        return x, total.format(x)

    def _equal(self, name: str, value: Value) -> str:
        """A plain call would not do: in ProbLog it tells 1 from 1.0, and 'a' from a."""
        x, cell = self._cell(name)
        if not is_number(value):
            return f"{cell}, {x} = {_term(value)}"
        if self._columns[name].values:
            cell += f", number({x})"
        return f"{cell}, {x} =:= {_term(value)}"


def _mended(name: str) -> str:
    return f"{name}_" if name in _TAKEN else name if name[0].isalnum() else f"column{name}"


def _term(value: Value) -> str:
    """A constant that ProbLog 2.3 and nesy read alike."""
    if not isinstance(value, str):
        if round(value, 15) != value:
            raise InputError(
                f"ProbLog would round {value!r} to 15 decimals. Export as smt2, sympy or sql."
            )
        return repr(value).lower()
    if re.fullmatch("[a-z][a-zA-Z0-9_]*", value) and value not in _OPERATORS:
        return value
    spelt = term_text(f" {value}")[2:-1]  # The space makes sure of quotes.
    # To ProbLog any backslash escapes the last quote, so an escaped line end, which is nothing,
    # stands between them.
    return f"'{spelt}\\\n'" if spelt.endswith("\\") else f"'{spelt}'"


def _reading_clauses(decisions: Decisions, predicates: dict[str, str]) -> list[str]:
    """Clauses that define `reading(Column, Value)` and `unreadable`, for a table's columns.

    `means(Column, Cell, Meaning)` holds of each cell that is understood, where the meaning is
    `value(V)` or `missing`. A text is understood if it is one of the `spelling`s, or surely none of
    them respelt, or marked as `other(Text)`.
    """
    columns = [concept for concept in decisions.columns if concept.open]
    units = {concept.unit for concept in columns}
    clauses = [_SHARED] if columns else []
    if any(c.name in decisions.untyped or (c.values and not c.is_boolean) for c in columns):
        clauses.append(_RESPELT)
        clauses.append(" ".join(f"letter({_term(c)}, {_term(c.lower())})." for c in _LETTERS))
    if any(c.name in decisions.untyped and c.missing for c in columns):
        clauses.append(_ANY_DIGIT)
    if units & {"date", "datetime"}:
        clauses.append(_DAYS)
    if units & set(SPANS):
        clauses.append(_SECONDS)
    for concept in columns:
        name = predicates[concept.name]
        clauses.append(f"reading({name}, V) :- {name}(X), means({name}, X, value(V)).")
        clauses.append(f"unreadable :- {name}(X), \\+ understood({name}, X).")
        if decisions.holds_text(concept):
            clauses += _category(name, Spellings.of(decisions, concept))
        else:
            clauses += _quantity(name, concept)
    return clauses


def _category(name: str, spellings: Spellings) -> Iterator[str]:
    is_boolean = spellings.concept.is_boolean
    for text in _cases([*spellings.texts, "true", "false"]):
        if (value := spellings.read(text)) != spellings.other or not is_boolean:
            yield f"spelling({name}, {_term(text)}, {_meaning(value)})."
    numbers = {x: value for x, value in spellings.numbers.items() if round(x, 15) == x}
    for number, value in numbers.items():
        yield f"means({name}, X, {_meaning(value)}) :- number(X), X =:= {_term(number)}."
    if not is_boolean:
        other, known = _meaning(spellings.other), [*numbers, *spellings.codes]
        goals = ["number(X)", *(f"X =\\= {_term(number)}" for number in known)]
        yield f"means({name}, X, {other}) :- {', '.join(goals)}."
        yield f"means({name}, other(_), {other})."
        yield f"means({name}, X, {other}) :- atom(X), \\+ respelt({name}, X)."
        for letters in dict.fromkeys(map(_letters_of, [*spellings.texts, "true", "false"])):
            yield f"letters({name}, [{', '.join(map(_term, letters))}])."
        if spellings.is_untyped and any(map(str.isdigit, "".join(spellings.concept.missing))):
            yield f"respelt({name}, X) :- str2lst(X, Cs), has_digit(Cs, yes)."  # As -9,0 is of -9.


def _letters_of(text: str) -> str:
    """What all the spellings of a text have in common, as far as ASCII shows it."""
    return "".join(c for c in unicodedata.normalize("NFKD", folded(text)) if c in _LETTERS)


def _quantity(name: str, concept: Concept) -> Iterator[str]:
    blank, codes = Spellings.of_blanks(concept), missing_codes(concept)
    for text in _cases(blank.texts):
        if text in concept.missing or (blank.read(text) is None and not text[-1:].isdigit()):
            yield f"spelling({name}, {_term(text)}, missing)."
    if concept.unit in SPANS:
        absent = blank.numbers_for_missing
    else:
        absent = list(codes)
        for text, end in (("inf", LARGEST), ("-inf", -LARGEST)):
            yield f"spelling({name}, {_term(text)}, {_meaning(None if end in codes else end)})."
    for number in absent:
        yield f"means({name}, X, missing) :- number(X), X =:= {_term(number)}."
    for form, goals in _FORMS[concept.unit]:
        present = "".join(f", N =\\= {_term(code)}" for code in codes)
        yield f"means({name}, {form}, value(N)) :- {goals}{present}."
        if form != "N":
            for code in codes:
                yield f"means({name}, {form}, missing) :- {goals}, N =:= {_term(code)}."


def _cases(texts: list[str]) -> list[str]:
    forms = (form for x in texts for form in (x, x.lower(), x.upper(), x.capitalize(), x.title()))
    return list(dict.fromkeys(forms))


def _meaning(value: Value | None) -> str:
    return "missing" if value is None else f"value({_term(value)})"
