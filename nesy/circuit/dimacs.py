"""Reading DIMACS CNF files, with XOR clauses, a projection and literal weights.

Projection and weights follow the Model Counting Competition's format of 2021. A line of another
dialect is read where it has one meaning, and refused where model counters disagree.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from itertools import chain
from typing import NamedTuple, NoReturn

from nesy.base.files import FilePath, read_text
from nesy.circuit.sdd_format import MOST_VARIABLES
from nesy.compilers.gates import Gate, Problem
from nesy.errors import InputError, warn

MOST_MEGABYTES = 100
_ONE = Fraction(1)
_KINDS = ("mc", "wmc", "pmc", "pwmc")
_NUMBER = re.compile(
    r"[+-]?(\d+/0*[1-9]\d*|(\d+(\.\d*)?|\.\d+)(e[+-]?0*\d{1,4})?)", re.ASCII | re.IGNORECASE
)
_PLAIN_CLAUSE = re.compile(r"\s*+(?:-?[1-9]\d{0,9}+\s++)++0\s*+", re.ASCII)
_LONGEST_NUMBER = 1000
_WEIGHTED_HEADER = (
    "'p wcnf' weighs clauses for MaxSAT, which nesy does not solve. If the weights are of "
    "literals, write 'p cnf' and lines 'c p weight LITERAL WEIGHT 0'."
)
_QUANTIFIER = (
    "this is a quantifier line (QDIMACS), which nesy does not read. To count with some variables "
    "existential, name the others in 'c p show VARIABLES 0'."
)

_Clause = tuple[str, tuple[int, ...]]
"""An "or" or an "xor", and its literals."""


class Cnf(NamedTuple):
    """`shown[v]` is the file's number for the problem's variable v. `weights` are a `Circuit`'s."""

    problem: Problem
    shown: list[int]
    weights: tuple[Fraction, ...] | None


def read_cnf(path: FilePath, tick: Callable[[], None] = lambda: None) -> Cnf:
    """The conjunction of the file's clauses, with the variables outside its projection hidden.

    `tick` is called every thousand lines or clauses.
    """
    header: tuple[int, int, int] | None = None
    counting = _CountingLines(path)
    fail = counting.fail
    clauses: list[_Clause] = []
    literals: list[int] = []
    number = last = 1

    def close(op: str) -> None:
        # A repeated literal cancels in an XOR, so only a disjunction may drop it.
        clauses.append((op, tuple(sorted(set(literals) if op == "or" else literals))))
        literals.clear()

    text = read_text(path, most_megabytes=MOST_MEGABYTES)
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if not number % 1000:
            tick()
        if header and _PLAIN_CLAUSE.fullmatch(line):  # Nearly every line, so it has a short cut.
            *found, _ = map(int, line.split())
            if max(map(abs, found)) <= header[1]:
                literals += found
                close("or")
                continue
        if not (words := line.lower().split()):
            continue
        if counting.read(number, words):
            # These dialects end a line with a weight, where the others have a 0.
            if number == len(lines) and not {"w", "weights"}.isdisjoint(words[:2]):
                fail(number, "the file may be cut short here. If not, end it with a line break.")
            continue
        if words[0][0] == "c":
            continue
        if words[0] == "%":  # SATLIB's files end this way, with a stray 0 after it.
            break
        if header is None:
            match [*words[:2], *map(_integer_in, words[2:])]:
                case ["p", "cnf" | "pcnf", int(variables), int(promised)]:
                    header = number, variables, promised
                case ["p", "pcnf", int(variables), int(promised), int()]:
                    header = number, variables, promised
                case ["p", "wcnf", *_]:
                    fail(number, _WEIGHTED_HEADER)
            if header is None or min(header) < 0:
                fail(number, f"expected the header 'p cnf VARIABLES CLAUSES', not {line[:40]!r}.")
            if header[1] > MOST_VARIABLES:
                fail(number, f"{header[1]:,} variables is past the limit of {MOST_VARIABLES:,}.")
            if words[1] == "pcnf":
                counting.read(number, ["c", "t", "pmc"])
            continue
        if words[0] in ("a", "e", "r", "d"):
            fail(number, _QUANTIFIER)
        last, op = number, "or"
        if re.fullmatch(r"x([+-]?\d+)?", words[0]):
            op, words = "xor", " ".join(words)[1:].partition("c")[0].split()
            if literals or words[-1:] != ["0"] or "0" in words[:-1]:
                fail(number, "an XOR clause has a line to itself, from its x to its 0.")
        for word in words:
            literal = _integer_in(word)
            if literal is None and word[0] == "c":
                break
            if literal is None:
                fail(
                    number, f"a clause is whole numbers that end with 0; {word[:40]!r} is not one."
                )
            if abs(literal) > header[1]:
                fail(number, f"variable {abs(literal)} is past the header's {header[1]} variables.")
            if literal:
                literals.append(literal)
            else:
                close(op)
    if header is None:
        fail(number, "the file ends with no header 'p cnf VARIABLES CLAUSES'.")
    if literals and not text[-1].isspace() and last == number:
        fail(last, "the last clause ends with no 0, so the file may be cut short. If not, add it.")
    if literals:  # The format lets the last clause go without its 0.
        close("or")
    if len(clauses) == header[2] + 1 and clauses[-1] == ("or", ()):
        clauses.pop()  # A stray 0 after the clauses promised is not an empty clause.
    if len(clauses) != header[2]:
        fail(
            header[0],
            f"the header promises {header[2]:,} clauses, but the file holds {len(clauses):,}. "
            "If no clause or 0 is missing or extra, correct the header.",
        )
    shown, weights = counting.question(header[1])
    return Cnf(_conjunction(clauses, shown, header[1], tick), shown, weights)


def _conjunction(
    clauses: Iterable[_Clause], shown: list[int], variables: int, tick: Callable[[], None]
) -> Problem:
    """A gate for each literal that is used, one for each distinct clause, and one for them all."""
    hidden = sorted(set(range(1, variables + 1)).difference(shown))
    places = {variable: place for place, variable in enumerate(shown + hidden)}
    tick()
    distinct = dict.fromkeys(clauses)
    tick()
    used = dict.fromkeys(chain.from_iterable(literals for _, literals in distinct))
    numbers = {literal: number for number, literal in enumerate(used)}
    gates = [Gate("in", (), (places[abs(x)], (int(x > 0),))) for x in used]
    for op, literals in distinct:
        if not len(gates) % 1000:
            tick()
        gates.append(Gate(op, tuple(map(numbers.__getitem__, literals))))
    gates.append(Gate("and", tuple(range(len(used), len(gates)))))
    return Problem((2,) * variables, tuple(gates), (len(gates) - 1,), hidden=len(hidden))


def _integer_in(word: str) -> int | None:
    digits = word[1:] if word[0] in "+-" else word
    return int(word) if digits.isdecimal() and len(digits) < 20 else None


def _number_in(word: str) -> Fraction | None:
    """A decimal, a fraction or scientific notation, exactly. Its size is bounded."""
    return Fraction(word) if len(word) <= _LONGEST_NUMBER and _NUMBER.fullmatch(word) else None


class _CountingLines:
    """The lines that say what to count. They may come anywhere, so they are checked at the end."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._kind: tuple[int, str] | None = None
        # For `c p show` and for `c ind`: each variable's line.
        self._shown: dict[str, dict[int, int]] = {}
        self._weights: dict[int, tuple[int, Fraction]] = {}
        self._listed: tuple[int, int] | None = None
        self._cachet_line: int | None = None

    def read(self, line: int, words: Sequence[str]) -> bool:
        """Whether these lower-case words were such a line. Prose that starts alike is not."""
        match words:
            case ["c", "t", kind, *_] if re.fullmatch(r"[pwa]*mc(-\w+)?", kind):
                self._declare(line, "pwmc" if kind == "wpmc" else kind)
            case ["c", "p", "show" | "optshow", *fields] | ["vp", *fields]:
                self._show(line, "c p show", fields)
            case ["c", "ind", *fields] if _are_numbers(fields[:1]):
                self._show(line, "c ind", fields)
            case ["c", "p", "weight", literal, weight, "0"]:
                self._weigh(line, literal, weight)
            case ["c", "p", "weight", *_]:
                self.fail(line, "expected 'c p weight LITERAL WEIGHT 0', with one real weight.")
            case ["c", "weights", *fields] if _are_numbers(fields[:1]):
                self._listed = line, len(fields)
                for place, weight in enumerate(fields):
                    self._weigh(line, f"{'-' if place % 2 else ''}{place // 2 + 1}", weight)
            case ["w", *fields]:
                self._weigh_as_cachet(line, fields)
            case ["c", "w", *fields] if len(fields) in (2, 3) and _are_numbers(fields):
                self._weigh_as_cachet(line, fields)
            case ["c", "max", *fields, "0"] if _are_numbers(fields):
                self.fail(line, "'c max' asks for Max#SAT, which nesy does not solve.")
            case ["c", "must", "multiply", "by", factor, *_] if factor not in ("1", "2**0", "1/1"):
                self.fail(
                    line,
                    "'c MUST MULTIPLY BY' is a preprocessor's factor, which a circuit cannot hold. "
                    "Compile the original file, or delete the line and multiply the count by it.",
                )
            case _:
                return False
        return True

    def question(self, variables: int) -> tuple[list[int], tuple[Fraction, ...] | None]:
        """The variables that are counted, in order, and their weights if the count is weighted."""
        named = [(v, line) for shown in self._shown.values() for v, line in shown.items()]
        named += [(abs(literal), line) for literal, (line, _) in self._weights.items()]
        for variable, line in named:
            if variable > variables:
                self.fail(line, f"variable {variable} is past the header's {variables} variables.")
        if self._listed and self._listed[1] != 2 * variables:
            self.fail(self._listed[0], f"'c weights' takes {2 * variables:,}: two a variable.")
        shown = self._projection(variables)
        weights = tuple(weight for variable in shown for weight in self._weights_of(variable))
        self._check_hidden_weights(set(shown))
        is_weighted = bool(self._weights)
        if self._kind is not None:
            line, kind = self._kind
            is_weighted = "w" in kind
            if not is_weighted and any(weight != 1 for weight in weights):
                self.fail(
                    line,
                    f"'c t {kind}' asks for no weights, but the file has some. Write "
                    f"'c t {kind[:-2]}wmc', or delete the weights.",
                )
        return shown, weights if is_weighted else None

    def fail(self, line: int, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, line {line}: {problem}")

    def _declare(self, line: int, kind: str) -> None:
        if kind not in _KINDS:
            self.fail(line, f"nesy cannot answer 'c t {kind}', only {', '.join(_KINDS)}.")
        if self._kind is not None and self._kind[1] != kind:
            self.fail(line, f"'c t {kind}' contradicts line {self._kind[0]}. Delete one.")
        self._kind = line, kind

    def _show(self, line: int, dialect: str, fields: Sequence[str]) -> None:
        numbers = [_integer_in(field) for field in fields]
        variables = [number for number in numbers if number is not None and number > 0]
        if numbers != [*variables, 0]:
            self.fail(line, f"'{dialect}' takes variables, from 1 up, and then 0.")
        self._shown.setdefault(dialect, {}).update(dict.fromkeys(variables, line))

    def _weigh(self, line: int, literal_text: str, weight_text: str) -> None:
        literal, weight = _integer_in(literal_text), _number_in(weight_text)
        if not literal:
            self.fail(line, f"a weight is for a literal, and {literal_text[:40]!r} is not one.")
        if weight is None:
            self.fail(
                line,
                f"{weight_text[:40]!r} is not a weight such as 0.3, 3/10 or 3e-1, with an exponent "
                "of at most four digits.",
            )
        earlier, known = self._weights.setdefault(literal, (line, weight))
        if known != weight:
            self.fail(line, f"literal {literal} has another weight on line {earlier}. Delete one.")

    def _weigh_as_cachet(self, line: int, fields: Sequence[str]) -> None:
        self._cachet_line = self._cachet_line or line
        match fields:
            case [variable, weight] if variable[0] not in "+-" and _number_in(weight) == -1:
                self._weigh(line, variable, "1")  # Cachet's mark of a variable with no weight.
                self._weigh(line, f"-{variable}", "1")
            case [literal, weight] | [literal, weight, "0"]:
                self._weigh(line, literal, weight)
            case _:
                self.fail(line, "expected 'w LITERAL WEIGHT'.")

    def _projection(self, variables: int) -> list[int]:
        sets = [sorted(shown) for shown in self._shown.values()]
        if sets[1:] and sets[0] != sets[1]:
            raise InputError(
                f"{self._path}: 'c p show' and 'c ind' name different variables. Delete the lines "
                "of one kind."
            )
        shown = sets[0] if sets else list(range(1, variables + 1))
        if self._kind is not None:
            line, kind = self._kind
            if "p" in kind and not sets:
                self.fail(
                    line,
                    f"'c t {kind}' asks for a projection, but no 'c p show' line gives one. Add "
                    f"it, or write 'c t {kind[1:]}'.",
                )
            if "p" not in kind and len(shown) < variables:
                self.fail(
                    line,
                    f"'c t {kind}' counts over all variables, but '{next(iter(self._shown))}' "
                    f"names only some. Write 'c t p{kind}', or delete those lines.",
                )
        return shown

    def _weights_of(self, variable: int) -> tuple[Fraction, Fraction]:
        false, true = self._weights.get(-variable), self._weights.get(variable)
        if false and true:
            return false[1], true[1]
        if (given := true or false) is None:
            if self._cachet_line is not None:
                self.fail(
                    self._cachet_line,
                    f"no 'w' line weighs variable {variable}. Cachet takes that for 0.5, and other "
                    f"counters for 1. Add 'w {variable} 0.5', or 'w {variable} -1' for 1.",
                )
            return _ONE, _ONE
        line, weight = given
        if not 0 <= weight <= 1:
            self.fail(
                line,
                f"this weight is no probability, so literal {-variable if true else variable} "
                "needs a weight of its own. Add one.",
            )
        return (1 - weight, weight) if true else (weight, 1 - weight)

    def _check_hidden_weights(self, shown: set[int]) -> None:
        for literal, (line, weight) in self._weights.items():
            if abs(literal) in shown or (weight == 1 and -literal in self._weights):
                continue
            problem = f"variable {abs(literal)} has a weight, but is projected away"
            # `c ind` may only claim that the others follow from it, and then their weights count.
            if "c p show" not in self._shown:
                self.fail(line, f"{problem} by 'c ind'. Add it there, or delete its weights.")
            warn(f"{self._path}, line {line}: {problem}. Only the shown variables' weights count.")
            return


def _are_numbers(fields: Iterable[str]) -> bool:
    found = [re.fullmatch(r"[+-]?[0-9.][0-9.e/+,-]*", field) for field in fields]
    return bool(found) and all(found)
