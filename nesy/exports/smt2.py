"""Rules as SMT-LIB2: a constant for each column, and a definition for each output.

A table's cell is read by regular expressions for its spellings, and by arithmetic on its digits.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

from nesy.errors import InputError
from nesy.exports.decisions import Decisions, unique_names
from nesy.exports.spellings import SPACES, Spellings, inverted, ranges
from nesy.language.printing import value_text
from nesy.logic.cells import missing_codes
from nesy.logic.dates import DAY, SPANS
from nesy.logic.formula import Comparison
from nesy.logic.numerals import LARGEST
from nesy.logic.vocabulary import Concept, Value, exact
from nesy.model.model import Model

_DIGIT = '(re.range "0" "9")'
_TWO = f"{_DIGIT} {_DIGIT}"
_DATE = f'{_TWO} {_TWO} (str.to_re "-") {_TWO} (str.to_re "-") {_TWO}'
_SIXTY = f'(str.to_re ":") (re.range "0" "5") {_DIGIT}'
_NOT_WORD = '(re.* (re.diff re.allchar (re.union (re.range "a" "d") (re.range "f" "z"))))'
_MAYBE_NUMERAL = f"(re.++ {_NOT_WORD} {_DIGIT} {_NOT_WORD})"
_PAIRS = [("\t", "\r"), ("\x1c", " "), ("\u2000", "\u200a")]
_SPACE = [*_PAIRS, *((c, c) for c in SPACES if not any(a <= c <= b for a, b in _PAIRS))]

_LARGEST = f"(define-fun cell-largest () Real {exact(LARGEST)}.0)"
# A decimal of up to 15 digits is the shortest one of its float64.
_DECIMAL = f"""(define-fun cell-decimal ((t String) (mark String)) Cell
  (let ((minus (str.prefixof "-" t)))
  (let ((u (ite (or minus (str.prefixof "+" t)) (str.substr t 1 (str.len t)) t)))
  (let ((at (str.indexof (str.++ u mark) mark 0)))
  (let ((whole (str.substr u 0 at)) (rest (str.substr u (+ at 1) (str.len u))))
  (let ((above (str.to_int whole))
        (below (str.to_int (str.substr (str.++ rest "{"0" * 15}") 0 15))))
  (let ((size (+ (to_real above) (/ (to_real below) {10**15}.0))))
  (ite (and (>= above 0) (>= below 0) (<= (+ (str.len whole) (str.len rest)) 15))
    (number (ite minus (- size) size)) unreadable))))))))"""
_DAYS = f"""(define-fun cell-days ((t String)) Cell
  (let ((y (str.to_int (str.substr t 0 4))) (m (str.to_int (str.substr t 5 2)))
        (d (str.to_int (str.substr t 8 2))))
  (let ((leap (and (= (mod y 4) 0) (or (distinct (mod y 100) 0) (= (mod y 400) 0))))
        (years (ite (<= m 2) (- y 1) y)) (months (mod (+ m 9) 12)))
  (ite (and (str.in_re t (re.++ {_DATE})) (>= y 1) (<= 1 m 12)
            (<= 1 d (ite (= m 2) (ite leap 29 28) (- 31 (mod (mod (- m 1) 7) 2)))))
    (number (to_real (+ (* 365 years) (div years 4) (- (div years 100)) (div years 400)
                        (div (+ (* 153 months) 2) 5) d (- 719469))))
    unreadable))))"""
_SECONDS = f"""(define-fun cell-seconds ((t String)) Cell
  (let ((h (str.to_int (str.substr t 0 2))) (m (str.to_int (str.substr t 3 2)))
        (s (ite (> (str.len t) 5) (str.to_int (str.substr t 6 2)) 0)))
  (ite (and (str.in_re t (re.++ {_TWO} {_SIXTY} (re.opt (re.++ {_SIXTY})))) (< h 24))
    (number (to_real (+ (* 3600 h) (* 60 m) s))) unreadable)))"""
_MOMENT = f"""(define-fun cell-moment ((t String) (timed Bool)) Cell
  (let ((day (cell-days (str.substr t 0 10)))
        (clock (cell-seconds (ite (> (str.len t) 10) (str.substr t 11 (str.len t)) "00:00"))))
  (ite (and ((_ is number) day) ((_ is number) clock)
            (or (= (str.len t) 10) (= (str.at t 10) "T") (= (str.at t 10) " ")))
    (ite timed (number (+ (* {DAY}.0 (number-in day)) (number-in clock))) day) unreadable)))"""
LAST_CHARACTER = "\U0002ffff"
_CELL = """(declare-datatype Cell
  ((missing) (number (number-in Real)) (text (text-in String)) (truth (truth-in Bool))
   (cell-amount (cell-amount-in Real)) (unreadable)))"""
_WORDS = """cell-amount cell-amount-in cell-days cell-decimal cell-largest cell-moment cell-seconds
cell-space unreadable
missing number text truth number-in text-in truth-in true false not and or xor ite
iff if distinct let forall exists match par as lambda is update div mod rem abs divisible to_real
to_int is_int select store const map default concat extract repeat exp sqrt pi euler sin cos tan csc
sec cot asin acos atan sinh cosh tanh asinh acosh atanh arcsin arccos arctan arccsc arcsec arccot
iand piand tuple bag fp sep pto wand emp nil insert union intersection setminus complement subset
eqrange char assert echo exit pop push reset simplify include equals equiv int2bv nat2bv
RNE RNA RTP RTN RTZ NaN BINARY DECIMAL HEXADECIMAL NUMERAL STRING Bool Int Real String Cell Array
implies Seq Set RegLan Tuple Relation Table RoundingMode"""
_TAKEN = frozenset(_WORDS.split())
_THEORIES = r"(str|re|seq|set|bag|rel|table|tuple|fp|int|real|ff|nullable|sep)\.|bv|round[NT]|is-"
_COMMANDS = r"(declare|define|get|set|check|reset|block|find)-|(part|read)-\d+$"
_FORMS = """Each read-N is a cell as the model reads it. A category or a spelling of missing may be
in any letter case and spacing. Other text has no padding, and is inf, 8.6%, 2024-01-31,
2024-01-31T14:30:00 or 14:30:00. A percentage, date or time may also be (cell-amount N): a fraction,
days or seconds from 1970, or seconds from midnight. Any other number is (number N). A row with a
cell that cannot be read for sure gets no answer."""


def smt2_text(model: Model) -> str:
    decisions = Decisions.of(model)
    script = _Script(decisions)
    required, lists = decisions.translated(decisions.theory.assumptions, script)
    assumed = [script.named(text) for text in required]
    if tests := [f"(distinct {read} unreadable)" for read in script.readings.values()]:
        assumed.insert(0, script.named(script.joined("and", tests)))
    for output, rules in lists.items():
        cases, last = [f"  (ite (not {name}) missing" for name in assumed], "missing"
        for rule, text in rules:
            if rule.is_default:
                last = cell_term(rule.value)
            else:
                cases.append(f"  (ite {text} {cell_term(rule.value)}")
        start = f"(define-fun {script.symbols[output]} () Cell"
        script.lines += [start, *cases, f"  {last}{')' * len(cases)})"]
    outputs = " ".join(script.symbols[name] for name in list(decisions.rules)[:3])
    usage = [
        "Assert each cell, as in (assert (= size (number 2.5))). A Cell is (number 2.5), "
        '(text "red"), (truth true) or missing; any other sort takes a plain value. Then '
        "check-sat, and get-value of an output, where missing is no answer:",
        f"(check-sat) (get-value ({outputs}))",
        *([_FORMS] if script.readings else []),
        *decisions.notes_on_probabilities(),
        *(f"{value_text(n)} is called {script.symbols[n]} here." for n in script.renamed),
    ]
    start_lines = ["(set-option :produce-models true)", "(set-logic ALL)", _CELL]
    return "\n".join([*decisions.comment(";", usage, by_name=True), *start_lines, *script.lines])


class _Script:
    """`_category` and `_quantity` take a `cell` to a value, `missing` or `unreadable`."""

    def __init__(self, decisions: Decisions) -> None:
        names = unique_names((decisions.columns + decisions.theory.outputs).names, _mended)
        self.renamed = [name for name, new in names.items() if name != new]
        self.symbols = {
            name: new if re.fullmatch("[A-Za-z][A-Za-z0-9_-]*", new) else f"|{new}|"
            for name, new in names.items()
        }
        self._sorts = {concept.name: _sort(concept) for concept in decisions.columns}
        self.lines: list[str] = []
        self.readings: dict[str, str] = {}
        for concept in decisions.columns:
            symbol, sort = self.symbols[concept.name], self._sorts[concept.name]
            self.lines.append(f"(declare-const {symbol} {sort})")
            if not concept.open and not concept.is_boolean:
                self.lines.append(f"(assert {self.test(concept.name, 'in', concept.values)})")
            elif concept.open:
                self.lines.append(f"(assert (distinct {symbol} unreadable))")
                if not concept.unit:
                    self.lines.append(f"(assert (not ((_ is cell-amount) {symbol})))")
        self._helpers: dict[str, None] = {}
        definitions = []
        for concept in (c for c in decisions.columns if c.open):
            self._need(f"(define-fun cell-space () RegLan {_class(_SPACE)})")
            if decisions.holds_text(concept):
                body = self._category(Spellings.of(decisions, concept))
            else:
                body = self._quantity(concept)
            read = self.readings[concept.name] = f"read-{len(self.readings) + 1}"
            # The column's own name could be one that the reading binds.
            given = f"(let ((cell {self.symbols[concept.name]}))\n  {body})"
            definitions.append(f"(define-fun {read} () Cell {given})")
        self.lines += [*self._helpers, *definitions]

    def test(self, name: str, op: str, value: Any) -> str:
        symbol, is_cell = self._read(name), self._sorts[name] == "Cell"
        if op == "decided":
            return f"(distinct {symbol} missing)" if is_cell else "true"
        if op == "in":
            spelt = map(cell_term if is_cell else as_term, value)
            return self.joined(
                "or", [symbol if x == "true" else f"(= {symbol} {x})" for x in spelt]
            )
        return self._given([name], f"({op} {self._number(name)} {as_term(value)})")

    def comparison(self, node: Comparison) -> str:
        coefficients, constant = node.difference()
        terms = [
            self._number(name) if k == 1 else f"(* {as_term(k)} {self._number(name)})"
            for name, k in coefficients.items()
        ]
        total = applied("+", terms, "0.0")
        return self._given(list(coefficients), f"({node.op} {total} {real_term(-constant)})")

    def negation(self, condition: str) -> str:
        return f"(not {condition})"

    def joined(self, op: str, conditions: Sequence[str]) -> str:
        return applied(op, conditions, "true" if op == "and" else "false")

    def total(self, constant: int, weights: Sequence[int], conditions: Sequence[str]) -> str:
        terms = [f"(ite {x} {whole_term(w)} 0)" for x, w in zip(conditions, weights, strict=True)]
        return applied("+", [whole_term(constant), *terms] if constant else terms, "0")

    def ordered(self, total: str, op: str, other: str | int) -> str:
        return f"({op} {total} {other})"

    def named(self, text: str, *, is_total: bool = False) -> str:
        name = f"part-{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () {'Int' if is_total else 'Bool'} {text})")
        return name

    def _read(self, name: str) -> str:
        return self.readings.get(name, self.symbols[name])

    def _number(self, name: str) -> str:
        symbol = self._read(name)
        return f"(number-in {symbol})" if self._sorts[name] == "Cell" else symbol

    def _given(self, names: Sequence[str], test: str) -> str:
        cells = [self._read(name) for name in names if self._sorts[name] == "Cell"]
        return self.joined("and", [*(f"((_ is number) {cell})" for cell in cells), test])

    def _need(self, *helpers: str) -> None:
        self._helpers |= dict.fromkeys(helpers)

    def _category(self, spellings: Spellings) -> str:
        concept, text = spellings.concept, "(text-in cell)"
        other = "unreadable" if concept.is_boolean else cell_term(spellings.other)

        def term(value: Value | None) -> str:
            return other if value is not None and value == spellings.other else cell_term(value)

        texts = [(f"(str.contains {text} {as_term(x)})", "unreadable") for x in spellings.deceptive]
        texts += [(_matches(text, xs), term(value)) for value, xs in _patterns(spellings)]
        if concept.open and (doubtful := spellings.doubtful | _overlapping(spellings)):
            pattern = f"(re.++ re.all {_class(ranges(doubtful - set(SPACES)))} re.all)"
            is_foreign = f"(re.++ re.all {_class(spellings.foreign)} re.all)"
            is_doubtful = (
                f"(and (str.in_re {text} {pattern}) (not (str.in_re {text} {is_foreign})))"
            )
            texts.append((is_doubtful, "unreadable"))
        if missing_codes(concept):  # In a column that may hold anything.
            self._need(_DECIMAL, _LARGEST)
            number = f'(cell-decimal {text} ".")'
            texts.append((_among(number, missing_codes(concept)), "missing"))
            texts.append((f"((_ is number) {number})", other))
            texts.append((f"(str.in_re {text} {_MAYBE_NUMERAL})", "unreadable"))
            if LARGEST in map(abs, missing_codes(concept)):
                either = " ".join(_any_case(word, {}) for word in ("inf", "\u221e"))
                pattern = f"(re.++ re.all (re.union {either}) re.all)"
                texts.append((f"(str.in_re {text} {pattern})", "unreadable"))
        numbers = [(_among("cell", xs), term(v)) for v, xs in inverted(spellings.numbers).items()]
        if spellings.codes:
            numbers.append((_among("cell", spellings.codes), "unreadable"))
        truths = [(f"(= cell {cell_term(x)})", term(spellings.read(x))) for x in (False, True)]
        branches = [("(= cell missing)", "missing"), *numbers]
        branches += [(test, value) for test, value in truths if value != other]
        return _chain([*branches, ("((_ is text) cell)", _chain(texts, other, "    "))], other)

    def _quantity(self, concept: Concept) -> str:
        text, blank = "(text-in cell)", Spellings.of_blanks(concept)
        texts = [(_matches(text, xs), "missing") for v, xs in _patterns(blank) if v is None]
        numbers: list[tuple[str, str]] = []
        if concept.unit in SPANS:
            if blank.numbers_for_missing:
                numbers.append((_among("cell", blank.numbers_for_missing), "missing"))
            self._need(_SECONDS)
            parsed, given = f"(cell-seconds {text})", "unreadable"
            if concept.unit != "time":
                self._need(_DAYS, _MOMENT)
                parsed = f"(cell-moment {text} {as_term(concept.unit == 'datetime')})"
        else:
            self._need(_LARGEST)
            # Digits in text are left unread, since they stall a solver's search for a row.
            parsed, given = "unreadable", "cell"
            for sign, end in (("+", "cell-largest"), ("-", "(- cell-largest)")):
                words = [f"{sign}{word}" for word in ("inf", "Inf", "infinity", "Infinity")]
                if sign == "+":
                    words += [word[1:] for word in words]
                texts.append((_matches(text, map(_literally, words)), f"(number {end})"))
                is_beyond = f"({'>' if sign == '+' else '<'} (number-in cell) {end})"
                numbers.append((f"(and ((_ is number) cell) {is_beyond})", f"(number {end})"))
            if concept.unit == "percent":
                self._need(_DECIMAL)
                mark = as_term(concept.decimal or ".")
                digits = f"(cell-decimal (str.substr {text} 0 (- (str.len {text}) 1)) {mark})"
                is_percent = f'(and (str.suffixof "%" {text}) ((_ is number) {digits}))'
                texts.append((is_percent, f"(number (/ (number-in {digits}) 100.0))"))
                # Without its sign, a percentage over 1 could be out by a factor of 100.
                is_small = "(and ((_ is number) cell) (<= (- 1.0) (number-in cell) 1.0))"
                is_known = _among("cell", [*missing_codes(concept), LARGEST, -LARGEST])
                given = f"(ite (or {is_small} {is_known}) cell unreadable)"
        branches = [("((_ is text) cell)", _chain(texts, parsed, "    ")), *numbers]
        branches += [("((_ is number) cell)", given), ("(= cell missing)", "missing")]
        if concept.unit:
            amount = "(cell-amount-in cell)"
            tests = ["((_ is cell-amount) cell)"]
            if concept.unit in SPANS:
                first, last = map(as_term, SPANS[concept.unit])
                tests += [f"(is_int {amount})", f"(<= {first} {amount} {last})"]
            else:
                tests.append(f"(<= (- cell-largest) {amount} cell-largest)")
            branches.insert(0, (applied("and", tests, "true"), f"(number {amount})"))
        value = _chain(branches, "unreadable")
        if codes := missing_codes(concept):
            return f"(let ((value {value}))\n  (ite {_among('value', codes)} missing value))"
        return value


def _sort(concept: Concept) -> str:
    if concept.open:
        return "Cell"
    if concept.is_boolean or concept.is_numeric:
        return "Bool" if concept.is_boolean else "Real"
    return "String" if all(isinstance(value, str) for value in concept.values) else "Cell"


def _mended(name: str) -> str:
    """Bars quote a symbol, but do not set it apart from a solver's own."""
    if name in _TAKEN or not name[0].isalnum() or re.match(f"{_THEORIES}|{_COMMANDS}", name):
        name = f"column {name}"
    return "".join(c if c.isprintable() and c not in "|\\" else "_" for c in name)


def _chain(branches: list[tuple[str, str]], otherwise: str, indent: str = "  ") -> str:
    lines = [f"(ite {test} {value}" for test, value in branches]
    return f"\n{indent}".join([*lines, otherwise]) + ")" * len(lines)


def _among(cell: str, numbers: Iterable[float]) -> str:
    ends = {LARGEST: "(number cell-largest)", -LARGEST: "(number (- cell-largest))"}
    return applied("or", [f"(= {cell} {ends.get(x) or cell_term(x)})" for x in numbers], "false")


def _patterns(spellings: Spellings) -> list[tuple[Value | None, list[str]]]:
    """For each value in turn, regular expressions for the trimmed texts that are read as it."""

    def held(table: Mapping[str, Value | None]) -> dict[Value | None, list[str]]:
        return inverted({x: v for x, v in table.items() if max(x, default="") <= LAST_CHARACTER})

    exact = [(v, [*map(_literally, xs)]) for v, xs in held(spellings.exact).items()]
    forms = inverted(spellings.variants)
    loose = held(spellings.loose).items()
    return [*exact, *((v, [_any_case(x, forms) for x in xs]) for v, xs in loose)]


def _matches(text: str, patterns: Iterable[str]) -> str:
    either = applied("re.union", list(patterns), "re.none")
    return f"(str.in_re {text} (re.++ (re.* cell-space) {either} (re.* cell-space)))"


def _literally(text: str) -> str:
    return f"(str.to_re {as_term(text)})"


def _any_case(key: str, forms: Mapping[str, Sequence[str]]) -> str:
    """`forms` has the variants of each piece of a key, such as those of ss."""

    def spelt(piece: str) -> str:
        if piece == " ":
            return "(re.+ cell-space)"
        if len(piece) > 1:
            own = [applied("re.++", [*map(spelt, piece)], "")]
        else:
            cases = sorted({piece, piece.upper()}) if piece.isascii() else [piece]
            own = [_literally(x) for x in cases]
        return applied("re.union", [*own, *map(_literally, forms.get(piece, ()))], "")

    longer = sorted((re.escape(x) for x in forms if len(x) > 1), key=len, reverse=True)
    pieces = re.findall("|".join([*longer, "."]), key, re.DOTALL)
    return applied("re.++", [*map(spelt, pieces)], _literally(""))


def _overlapping(spellings: Spellings) -> set[str]:
    """Letters that `_any_case` may miss, as sss can be cut into ss and s in two ways."""
    longer = {x: fold for x, fold in spellings.variants.items() if len(fold) > 1}
    spans = sorted(
        (key, found.start(), found.start() + len(fold))
        for key in spellings.loose
        for fold in set(longer.values())
        for found in re.finditer(f"(?={re.escape(fold)})", key)
    )
    is_shared = any(a[0] == b[0] and b[1] < a[2] for a, b in pairwise(spans))
    return {x[-1] for x in longer} if is_shared else set()


def _class(spans: Iterable[tuple[str, str]]) -> str:
    each = [_literally(a) if a == b else f"(re.range {as_term(a)} {as_term(b)})" for a, b in spans]
    return applied("re.union", each, "re.none")


def applied(op: str, args: Sequence[str], unit: str) -> str:
    return f"({op} {' '.join(args)})" if len(args) > 1 else [*args, unit][0]


def cell_term(value: Value | None) -> str:
    if value is None:
        return "missing"
    kind = "text" if isinstance(value, str) else "truth" if isinstance(value, bool) else "number"
    return f"({kind} {as_term(value)})"


def as_term(value: Value) -> str:
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else real_term(exact(value))
    if any(c > LAST_CHARACTER for c in value):
        raise InputError(f"SMT-LIB has no string for {value!r}. Export as sympy or sql.")
    spelt = (c if " " <= c <= "~" and c != "\\" else f"\\u{{{ord(c):x}}}" for c in value)
    return '"' + "".join(spelt).replace('"', '""') + '"'


def whole_term(number: int) -> str:
    return f"(- {-number})" if number < 0 else str(number)


def real_term(number: Fraction) -> str:
    """In full, since every number here is a decimal."""
    places = 1
    while 10**places % number.denominator:
        places += 1
    whole, rest = divmod(int(abs(number) * 10**places), 10**places)
    size = f"{whole}.{rest:0{places}}"
    return f"(- {size})" if number < 0 else size
