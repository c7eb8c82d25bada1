"""Reading DIMACS CNF files."""

from typing import NoReturn

from nesy.circuit.gates import Gates, Problem
from nesy.circuit.sdd_file import MOST_VARIABLES
from nesy.errors import InputError
from nesy.files import FilePath, read_text

MOST_MEGABYTES = 100


def read_cnf(path: FilePath) -> Problem:
    """The conjunction of the file's clauses. Variable i of the file is variable i - 1 here."""
    header: tuple[int, int, int] | None = None
    gates = Gates()
    clauses: list[int] = []
    literals: set[int] = set()
    number = last = 1

    def fail(line: int, problem: str) -> NoReturn:
        raise InputError(f"{path}, line {line}: {problem}")

    def close() -> None:
        tests = [gates.add("in", detail=(abs(x) - 1, (int(x > 0),))) for x in sorted(literals)]
        clauses.append(gates.add("or", tests))
        literals.clear()

    text = read_text(path, most_megabytes=MOST_MEGABYTES)
    for number, line in enumerate(text.split("\n"), 1):
        words = line.lower().split()
        if not words or words[0][0] == "c":
            continue
        if words[0] == "%":  # SATLIB's files end this way, with a stray 0 after it.
            break
        if header is None:
            counts = [_integer(word) for word in words[2:]]
            match counts:
                case [int(variables), int(promised)] if words[:2] == ["p", "cnf"]:
                    header = number, variables, promised
            if header is None or min(header) < 0:
                fail(number, f"expected the header 'p cnf VARIABLES CLAUSES', not {line[:40]!r}.")
            if header[1] > MOST_VARIABLES:
                fail(number, f"{header[1]:,} variables is past the limit of {MOST_VARIABLES:,}.")
            continue
        last = number
        for word in words:
            literal = _integer(word)
            if literal is None and word[0] == "c":
                break
            if literal is None:
                fail(
                    number, f"a clause is whole numbers that end with 0; {word[:40]!r} is not one."
                )
            if abs(literal) > header[1]:
                fail(number, f"variable {abs(literal)} is past the header's {header[1]} variables.")
            if literal:
                literals.add(literal)
            else:
                close()
    if header is None:
        fail(number, "the file ends with no header 'p cnf VARIABLES CLAUSES'.")
    if literals and not text[-1].isspace() and last == number:
        fail(last, "the last clause ends with no 0, so the file may be cut short. If not, add it.")
    if literals:  # The format lets the last clause go without its 0.
        close()
    if len(clauses) == header[2] + 1 and clauses[-1] == gates.add("or"):
        clauses.pop()  # A stray 0 after the clauses promised is not an empty clause.
    if len(clauses) != header[2]:
        fail(
            header[0],
            f"the header promises {header[2]:,} clauses, but the file holds {len(clauses):,}. "
            "If no clause or 0 is missing or extra, correct the header.",
        )
    return gates.problem(
        [gates.variable(2) for _ in range(header[1])],
        [gates.add("and", list(dict.fromkeys(clauses)))],
    )


def _integer(word: str) -> int | None:
    digits = word[1:] if word[0] in "+-" else word
    return int(word) if digits.isdecimal() and len(digits) < 20 else None
