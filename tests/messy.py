"""Messy tables, rules and properties as text, with what they truly mean. It never imports nesy.

Each cell and constant is drawn as a value and then spelt, so the oracle needs no parser. A spelling
that could mean two things is drawn only where the model was told, or shown, which is meant.
"""

import csv
import math
import operator
import random
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

OUTPUT = "y"
INFINITY = Fraction(10**400)
DAY = 24 * 3600
SPARE = ("void", 77)
"""Cells that no rule names, and that a rival model may take for missing."""

_EPOCH = datetime(1970, 1, 1)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CATEGORIES = {
    "words": ["red", "green", "dark blue", "it's", "a,b", "x\\", "None", "50%_off", "and"],
    "unicode": [
        "caf\xe9",
        "Z\xfcrich",
        "stra\xdfe",
        "\u6771\u4eac",
        "\xc5re",
        "\u03c3\u03b1\u03c2",
    ],
    "twins": ["ab", "AB", "Mb", "MB", "kb"],
    "named NA": ["NA", "EU", "APAC", "LATAM"],
    "zeros": ["007", "7", "070", "70", "0", "00", "12"],
    "decimal codes": ["250.10", "250.1", "250", "250.00", "401.9", "V57"],
    "ranges": ["3-9", "-6", "10-19", "0-2", "1/2", "20+"],
    "long codes": [str(2**53 + 1), str(2**53), "1234567890123456789", "1234567890123456788"],
    "small codes": ["1", "2", "3", "10", "25"],
}
_ALWAYS_SEEN = {"twins": 4, "named NA": 1, "zeros": 2, "decimal codes": 2, "long codes": 2}
"""How many of a kind's first values are in every table."""
_NUMBERS = ["-1250", "-2.5", "-1", "0", "0.1", "0.2", "0.3", "1", "1.125", "7", "40", "950", "1250"]
_SHARES = ["-0.035", "0", "0.007", "0.07", "0.086", "0.29", "0.5", "0.57", "1", "1.15"]
_DATES = ["1969-12-31", "1999-02-01", "2024-01-02", "2024-02-01", "2024-02-29", "2024-03-01"]
_CLOCKS = [0, 1800, 9 * 3600 + 300, 12 * 3600, 12 * 3600 + 1, 14 * 3600 + 1800, DAY - 1]
_NAMES = ["age", "Debt", "capital-gain", "start date", "gr\xf6\xdfe", "order", "x1", "Zone B"]
_LABELS = [
    ["granted", "refused", "review"],
    [">50K", "<=50K", "it's"],
    ["0", "1", "2"],
    ["007", "010", "3-9"],
]
KINDS = (*_CATEGORIES, "truths", "numbers", "infinities", "percent", "date", "datetime", "time")


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def word(text):
    return text if re.fullmatch(r"[^\W\d]\w*", text) and text != "and" else quoted(text)


def digits(number):
    return f"{Decimal(number.numerator) / Decimal(number.denominator):f}"


@dataclass(frozen=True)
class Style:
    """How a table's author writes. With `is_mark_known`, 1,250 has one meaning for the model."""

    mark: str
    is_mark_known: bool
    missing: tuple[str, ...]

    def numeral(self, number):
        text = digits(number)
        if re.search(r"\.[0-9]{3}$", text) and not self.is_mark_known:
            text += "0"
        return text.replace(".", self.mark)


@dataclass
class Column:
    """Training shows `seen`, and later rows also hold `unseen`. None is a blank."""

    name: str
    kind: str
    seen: list
    unseen: list
    has_gaps: bool = False
    is_declared: bool = False
    order: str = ""
    is_fitted: bool = False

    is_ordered = False

    @property
    def text(self):
        return word(self.name)

    def blank(self, rng, style):
        spellings = ["", "", " ", "?", *style.missing, *(x.upper() for x in style.missing)]
        if self.kind != "named NA":
            spellings.append("NA")
        if self.kind in ("numbers", "infinities") and "-9" in style.missing:
            spellings.append(f"-9{style.mark}0")
        return rng.choice(spellings)

    def cell(self, value, rng, style):
        if value is None:
            return self.blank(rng, style)
        return rng.choice(["{}", "{}", " {}", "{}  ", "\xa0{}"]).format(self.odd(value, rng, style))

    def taught(self, value, rng, style):
        """A second spelling in the training table."""
        return self.cell(value, rng, style)

    def typed(self, value):
        """As Python would hold it."""
        return value


class Categories(Column):
    @property
    def is_forced(self):
        """Whether only the user can know that these are categories, and all different."""
        return self.kind in ("twins", "decimal codes", "small codes", "ranges")

    def plain(self, value, style):
        return value

    def odd(self, value, rng, style):
        if self.kind == "twins" and value.lower() in ("ab", "mb"):
            return value
        decomposed = unicodedata.normalize("NFD", value)
        return rng.choice(
            [value, value.upper(), value.lower(), decomposed, value.replace(" ", "  ")]
        )

    def taught(self, value, rng, style):
        if value is None:
            return self.blank(rng, style)
        # Each value has one other spelling, so the labels cannot tell the two apart.
        return f" {value if self.is_forced else value.upper()}"

    def typed(self, value):
        return int(value) if self.kind == "small codes" and value.isdecimal() else value

    def literal(self, value, rng):
        is_code = re.fullmatch(r"0[0-9]+|[0-9]{16,}|[0-9]+[-/][0-9]+", value)
        is_numeral = re.fullmatch(r"-?[0-9.]+", value)
        if rng.random() < 0.2:
            return quoted(value)
        return value if is_code or (is_numeral and self.is_declared) else word(value)

    def meant(self, shown):
        """The value of a cell as nesy shows it."""
        return str(shown)

    def probes(self, constants):
        """A value from each range that tests of these constants can tell apart."""
        return [*self.seen, *self.unseen]

    def declaration(self, tests, is_bare):
        """What must be said of the column, beyond these tests of it, and perhaps more."""
        needed = {"twins": self.seen if is_bare else [], "named NA": ["NA"]}.get(self.kind, [])
        named = {x for test in tests for x in test.constants}
        if self.is_declared or not named.issuperset(needed):
            yield "{" + ", ".join(map(word, self.seen)) + "}"


class Truths(Column):
    def plain(self, value, style):
        return str(value)

    def odd(self, value, rng, style):
        return rng.choice([str(value), str(value).upper(), str(value).lower(), str(int(value))])

    def taught(self, value, rng, style):
        return self.blank(rng, style) if value is None else str(value).upper()

    def literal(self, value, rng):
        return rng.choice([str(value), str(value).lower()])

    def meant(self, shown):
        assert isinstance(shown, bool)
        return shown

    def probes(self, constants):
        return [False, True]

    def declaration(self, tests, is_bare):
        return ()


class Numbers(Column):
    is_ordered = True

    def plain(self, value, style):
        if abs(value) == INFINITY:
            return "inf" if value > 0 else "-inf"
        if self.kind == "percent":
            return style.numeral(100 * value) + "%"
        return style.numeral(value)

    def odd(self, value, rng, style):
        text = self.plain(value, style)
        if abs(value) == INFINITY:
            return text.replace("inf", rng.choice(["inf", "Infinity", "INF", "\u221e"]))
        if self.kind == "percent":
            return rng.choice([text, text.replace("%", " %"), text.replace("-", "\u2212")])
        spellings = [text, text.replace("-", "\u2212"), f"{text} \u20ac", f"{int(value * 1000)}e-3"]
        if value >= 0:
            spellings += [f"+{text}", f"\u20ac{text}"]
        if (100 * value).denominator == 1:
            group = rng.choice([" ", "," if style.mark == "." else "."])
            marks = str.maketrans({",": group, ".": style.mark})
            spellings += 2 * [f"{float(value):,.2f}".translate(marks)]
            if style.is_mark_known and value.denominator == 1:
                spellings += 2 * [f"{int(value):,}".translate(marks)]
        return rng.choice(spellings)

    def typed(self, value):
        if self.kind == "percent" and value > 1:
            return self.literal(value, None)  # As a bare number, it could be in percent already.
        return float(value) if abs(value) < INFINITY else float("inf" if value > 0 else "-inf")

    def literal(self, value, rng):
        return self.plain(value, Style(".", True, ()))

    def meant(self, shown):
        text = str(shown).replace(",", ".")
        if text.endswith("inf"):
            return -INFINITY if text[0] == "-" else INFINITY
        return Fraction(text[:-1]) / 100 if text.endswith("%") else Fraction(text)

    def probes(self, constants):
        near = (x + step * Fraction(1, 10**7) for x in constants for step in (-1, 0, 1))
        return sorted({*self.seen, *(x for x in near if abs(x) < 10**9 or abs(x) == INFINITY)})

    def declaration(self, tests, is_bare):
        finite = [all(abs(x) < INFINITY for x in test.constants) for test in tests]
        is_summed = any(test.is_sum for test in tests)
        if self.is_declared or (is_bare and not all(finite) and not is_summed):
            yield "percent" if self.kind == "percent" else "number"


class Moments(Column):
    """A date is days, and the others are seconds, from the start of 1970."""

    is_ordered = True

    def moment(self, value):
        return _EPOCH + timedelta(seconds=value * DAY if self.kind == "date" else value)

    def iso(self, value):
        forms = {"date": "%Y-%m-%d", "datetime": "%Y-%m-%dT%H:%M:%S", "time": "%H:%M:%S"}
        return self.moment(value).strftime(forms[self.kind])

    def plain(self, value, style):
        if not self.order:
            return self.iso(value)
        day = "%d/%m/%Y" if self.order == "dmy" else "%m/%d/%Y"
        return self.moment(value).strftime(day if self.kind == "date" else f"{day} %H:%M:%S")

    def odd(self, value, rng, style):
        moment = self.moment(value)
        days = ["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y", "%a, %d-%b-%Y"]
        days += {"dmy": ["%d/%m/%Y", "%d-%m-%Y"], "mdy": 2 * ["%m/%d/%Y"], "": []}[self.order]
        clocks = ["%H:%M:%S", "%I:%M:%S %p", "%H:%M:%S.000"]
        if not moment.second:
            clocks += ["%H:%M", "%I:%M%p"]
        if self.kind == "time":
            return moment.strftime(rng.choice(clocks))
        if self.kind == "date":
            return moment.strftime(rng.choice([*days, "%Y-%m-%d 00:00:00"]))
        if rng.random() < 0.3:
            zone = timezone(timedelta(minutes=rng.choice([0, 120, -330])))
            return moment.replace(tzinfo=UTC).astimezone(zone).isoformat()
        return moment.strftime(f"{rng.choice(days)} {rng.choice(clocks)}")

    def typed(self, value):
        return self.moment(value).time() if self.kind == "time" else self.moment(value)

    def literal(self, value, rng):
        text = self.iso(value)
        return rng.choice([text, text, text.replace("T", " "), quoted(text)])

    def meant(self, shown):
        text = f"1970-01-01T{shown}" if self.kind == "time" else shown
        seconds = int((datetime.fromisoformat(text) - _EPOCH).total_seconds())
        return seconds // DAY if self.kind == "date" else seconds

    def probes(self, constants):
        near = {*self.seen, *(x + step for x in constants for step in (-1, 0, 1))}
        return sorted(x for x in near if self.kind != "time" or 0 <= x < DAY)

    def declaration(self, tests, is_bare):
        if self.is_declared or (is_bare and not any(test.is_order for test in tests)):
            yield self.kind
        if self.order and is_bare:
            yield self.order


def _column(rng, name, kind):
    more = {"has_gaps": rng.random() < 0.5, "is_declared": rng.random() < 0.25}
    if kind == "truths":
        return Truths(name, kind, [False, True], [], **more)
    if kind in _CATEGORIES:
        kept = _ALWAYS_SEEN.get(kind, 0)
        values, rest = _CATEGORIES[kind][:kept], _CATEGORIES[kind][kept:]
        values += rng.sample(rest, len(rest))
        count = max(kept, 3)
        return Categories(name, kind, values[:count], [*values[count:][:2], SPARE[0]], **more)
    if kind in ("numbers", "infinities", "percent"):
        values = [*map(Fraction, rng.sample(_SHARES if kind == "percent" else _NUMBERS, 7))]
        seen, unseen = [Fraction("0.025" if kind == "percent" else "2.5"), *values[:4]], values[4:]
        if kind == "infinities":
            rng.choice([seen, unseen]).extend([-INFINITY, INFINITY])
        if kind != "percent":
            unseen.append(Fraction(SPARE[1]))
        return Numbers(name, kind, seen, unseen, **more)
    if kind == "time":
        values = rng.sample(_CLOCKS, 6)
        return Moments(name, kind, values[:4], values[4:], **more)
    # The 31st shows whether the day or the month comes first.
    values = [(datetime.fromisoformat(x) - _EPOCH).days for x in ["2024-01-31", *_DATES]]
    if kind == "datetime":
        values = [values[0] * DAY + 3600, *(x * DAY + rng.choice(_CLOCKS) for x in values[1:])]
    values[1:] = rng.sample(values[1:], 6)
    return Moments(name, kind, values[:4], values[4:], order=rng.choice(["", "dmy", "mdy"]), **more)


@dataclass(frozen=True)
class Use:
    """What a formula asks of one column."""

    name: str
    constants: tuple = ()
    is_order: bool = False
    is_sum: bool = False
    is_missing: bool = False


@dataclass(frozen=True)
class Formula:
    text: str
    holds: Callable[[dict], bool]
    tests: tuple[Use, ...] = ()
    premise: "Formula | None" = None


TRUE = Formula("true", lambda row: True)


def compared(column, op, constants, rng):
    """On a blank, `!=` and `not in` hold, and nothing else does."""
    name, texts = column.name, [column.literal(x, rng) for x in constants]
    right = "{" + ", ".join(texts) + "}" if op.endswith("in") else texts[0]

    def holds(row):
        if op in _ORDERS:
            return row[name] is not None and _ORDERS[op](row[name], constants[0])
        return (row[name] in constants) == (op in ("=", "in"))

    test = Use(name, tuple(constants), is_order=op in _ORDERS)
    return Formula(f"{column.text} {op} {right}", holds, (test,))


def missing(column):
    test = Use(column.name, is_missing=True)
    return Formula(f"missing({column.text})", lambda row: row[column.name] is None, (test,))


def negated(part):
    return Formula(f"not ({part.text})", lambda row: not part.holds(row), part.tests)


def joined(op, *parts):
    meaning = {
        "and": all,
        "or": any,
        "xor": lambda x: x[0] != x[1],
        "->": lambda x: not x[0] or x[1],
        "<->": lambda x: x[0] == x[1],
        "at_most": lambda x: sum(x) <= 1,
        "exactly": lambda x: sum(x) == 1,
    }[op]
    text = f" {op} ".join(f"({part.text})" for part in parts)
    if op in ("at_most", "exactly"):
        text = f"{op}(1, {', '.join(part.text for part in parts)})"
    tests = tuple(test for part in parts for test in part.tests)
    premise = joined("and", parts[0], parts[1].premise or TRUE) if op == "->" else None
    return Formula(text, lambda row: meaning([part.holds(row) for part in parts]), tests, premise)


def says(label):
    text = label if label[0].isdecimal() else word(label)
    return Formula(f"{OUTPUT} = {text}", lambda row: row[OUTPUT] == label)


def _summed(rng, one, other):
    sign = rng.choice([1, -1]) if isinstance(one, Numbers) else -1
    total, op = rng.choice(one.seen) + sign * rng.choice(other.seen), rng.choice([*_ORDERS])
    constant = one.literal(total, rng) if isinstance(one, Numbers) else total

    def holds(row):
        a, b = row[one.name], row[other.name]
        return None not in (a, b) and _ORDERS[op](a + sign * b, total)

    text = f"{one.text} {'+' if sign > 0 else '-'} {other.text} {op} {constant}"
    return Formula(text, holds, tuple(Use(x.name, is_sum=True) for x in (one, other)))


def _atom(rng, columns, *, blanks):
    column = rng.choice(columns)
    if blanks and rng.random() < 0.1:
        return missing(column)
    if column.kind == "truths":
        formula = compared(column, rng.choice(["=", "!="]), [rng.random() < 0.5], rng)
        bare = replace(compared(column, "=", [True], rng), text=column.text)
        return rng.choice([formula, bare])
    alike = [x for x in columns if x.kind == column.kind and x is not column]
    if alike and column.is_ordered and column.kind != "infinities" and rng.random() < 0.4:
        return _summed(rng, column, rng.choice(alike))
    op = rng.choice(["=", "!=", "in", "not in", *(2 * [*_ORDERS] if column.is_ordered else ["="])])
    values = column.seen
    # A fitted model takes a category that it never saw, in a rule, for a typing mistake.
    if rng.random() < 0.2 and (column.is_ordered or not column.is_fitted):
        values = [x for x in column.seen + column.unseen if x not in SPARE]
    return compared(column, op, rng.sample(values, 2 if op.endswith("in") else 1), rng)


def formula(rng, columns, depth=2, *, blanks=True):
    if not depth or rng.random() < 0.4:
        return _atom(rng, columns, blanks=blanks)
    op = rng.choice(
        ["and", "and", "and", "or", "or", "not", "xor", "->", "<->", "at_most", "exactly"]
    )
    parts = [formula(rng, columns, depth - 1, blanks=blanks) for _ in range(2)]
    return negated(parts[0]) if op == "not" else joined(op, *parts)


@dataclass(frozen=True)
class Rulebook:
    """A row gets no answer if it breaks `assumed`, or is blank in a column that is `filled`."""

    rules: tuple[tuple[str, Formula], ...]
    assumed: Formula = TRUE
    filled: tuple[str, ...] = ()
    spare_is_missing: bool = False

    @property
    def tests(self):
        return [test for _, body in [*self.rules, (None, self.assumed)] for test in body.tests]

    @property
    def names(self):
        return {test.name for test in self.tests}.union(self.filled)

    def is_filled(self, row):
        return all(row[name] is not None for name in self.filled)

    def answer(self, row):
        if self.spare_is_missing:
            row = {name: None if x in SPARE else x for name, x in row.items()}
        if not self.is_filled(row) or not self.assumed.holds(row):
            return None
        return next((label for label, body in self.rules if body.holds(row)), None)

    def answered(self, row):
        return {**row, OUTPUT: self.answer(row)}


@dataclass(frozen=True)
class Claim:
    """A formula of one row, or else what `varied` columns alone must not do to a `subject`."""

    kind: str
    text: str
    subject: Formula | None
    premise: Formula = TRUE
    varied: tuple[Column, ...] = ()
    rises: Callable[[object, object], bool] = operator.ne

    def is_pair(self, row, other):
        return any(self.rises(row[column.name], other[column.name]) for column in self.varied)

    def is_broken(self, row, other=None):
        """The rows have their answers."""
        if other is None:
            return not self.subject.holds(row)
        if not self.is_pair(row, other):
            return False
        if self.kind == "independent":
            return row[OUTPUT] != other[OUTPUT]
        return self.subject.holds(row) and not self.subject.holds(other)


@dataclass
class Case:
    """`source` is "bare" for a .rules file, "written" for one that is fitted, or "learnt"."""

    rng: random.Random
    source: str
    style: Style
    columns: list[Column]
    book: Rulebook
    labels: list[str]
    is_strict: bool
    is_mark_given: bool
    rows: list[dict] = field(default_factory=list)
    cells: list[dict] = field(default_factory=list)

    @property
    def forced(self):
        """The columns to name as categorical."""
        return [x.name for x in self.columns if isinstance(x, Categories) and x.is_forced]

    def column(self, name):
        return next(column for column in self.columns if column.name == name)

    def text(self, book, *, is_bare):
        """The rulebook, with the `read` statements that it needs and some that it does not."""
        lines = [
            f"{says(label).text} {'otherwise' if body is TRUE else 'if ' + body.text}."
            for label, body in book.rules
        ]
        if book.assumed is not TRUE:
            lines.append(f"assume {book.assumed.text}.")
        if is_bare:
            lines += [f"assume decided({word(name)})." for name in book.filled]
            spare = map(str, SPARE) if book.spare_is_missing else ()
            if spellings := [*self.style.missing, *spare]:
                lines.append(f"read {', '.join(map(quoted, spellings))} as missing.")
        if self.is_mark_given or (is_bare and self.style.is_mark_known):
            lines.append(f"read '{self.style.mark}' as decimal.")
        for column in self.columns:
            if column.name in book.names or not is_bare:
                tests = [test for test in book.tests if test.name == column.name]
                lines += [f"read {column.text} as {x}." for x in column.declaration(tests, is_bare)]
        return "\n".join(lines)

    def write(self, path, cells):
        """As CSV, with the header in any letter case if it has no labels."""
        names = [*cells[0]]
        header = names if OUTPUT in names else [self.rng.choice([x, x.upper()]) for x in names]
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=";" if self.style.mark == "," else ",")
            # With a number on each row, none is empty.
            writer.writerow([*header, "line"] if OUTPUT not in names else header)
            for line, row in enumerate(cells):
                texts = [self._spelt(row[name]) for name in names]
                writer.writerow([*texts, line] if OUTPUT not in names else texts)
        return path

    def _spelt(self, cell):
        if isinstance(cell, float) and math.isfinite(cell):
            return replace(self.style, is_mark_known=False).numeral(Fraction(repr(cell)))
        return "" if cell is None else str(cell)

    def training(self):
        """Rows with labels, and their cells. Each is there twice plainly spelt, and once oddly."""
        rng, rows, cells = self.rng, [{} for _ in range(16)], []
        style = replace(self.style, is_mark_known=self.is_mark_given)
        for column in self.columns:
            values = [*column.seen, None] if column.has_gaps else [*column.seen]
            values += rng.choices(values, k=len(rows) - len(values))
            for row, value in zip(rows, rng.sample(values, len(rows)), strict=True):
                row[column.name] = value
        for row, label in zip(rows, [*self.labels, *[None] * len(rows)], strict=False):
            row[OUTPUT] = label or self.book.answer(row) or self.labels[0]
            plain, odd = {OUTPUT: row[OUTPUT]}, {OUTPUT: row[OUTPUT]}
            for column in self.columns:
                value = row[column.name]
                plain[column.name] = "" if value is None else column.plain(value, style)
                odd[column.name] = column.taught(value, rng, style)
            cells += [plain, plain, odd]
        return [row for row in rows for _ in range(3)], cells

    def fitted(self, rules, assumed):
        """The rulebook as a fitted model has it: it takes no blank that training never had."""
        book = Rulebook(tuple(rules), assumed)
        asked = {x.name for _, body in self.book.rules for x in body.tests if x.is_missing}
        asked = asked if self.source == "written" else set()
        filled = (x.name for x in self.columns if x.name in book.names - asked and not x.has_gaps)
        return replace(book, filled=() if self.is_strict else tuple(filled))

    def rival(self, book):
        """Another rulebook, which often decides alike."""
        rng, rules = self.rng, [*book.rules]
        place = rng.randrange(len(rules))
        label, body = rules[place]
        columns = [column for column in self.columns if column.name in book.names]
        match rng.randrange(4) if columns else 0:
            case 0:
                return replace(book, spare_is_missing=True)
            case 1:
                rules.insert(place, (label, joined("and", body, formula(rng, columns, 0))))
            case 2:
                rules.insert(place, (rng.choice(rules)[0], formula(rng, columns, 1)))
            case 3:
                rules[place] = label, joined("or", body, formula(rng, columns, 0))
        return replace(book, rules=tuple(rules))

    def claims(self, book):
        """Some claims about the rulebook, and what they all assume."""
        rng, labels = self.rng, sorted({label for label, _ in book.rules})
        # A .rules file knows only the columns that it reads.
        columns = [x for x in self.columns if x.name in book.names or self.source != "bare"]
        label, body = rng.choice(book.rules)
        atom = formula(rng, columns, 0)
        pairs = [
            (joined("and", body, formula(rng, columns, 0)), says(label)),
            (says(rng.choice(labels)), formula(rng, columns, 1)),
            (atom, negated(says(rng.choice(labels)))),
        ]
        if rng.random() < 0.3:
            decided = Formula(f"decided({OUTPUT})", lambda row: row[OUTPUT] is not None)
            pairs.append((formula(rng, columns, 0), decided))
        claims = [
            Claim("formula", whole.text, whole, whole.premise)
            for premise, conclusion in pairs
            for whole in [joined("->", premise, conclusion)]
        ]
        varied = rng.sample(columns, min(len(columns), rng.choice([1, 1, 2])))
        text = f"independent({OUTPUT}, {', '.join(column.text for column in varied)})"
        claims.append(Claim("independent", text, None, varied=tuple(varied)))
        claims.append(self._monotone(says(rng.choice(labels)), varied[0]))
        if rng.random() < 0.2:  # Then no two rows may differ in that column.
            return claims, compared(varied[0], "=", varied[0].seen[:1], rng)
        return claims, formula(rng, columns, 0) if rng.random() < 0.3 else TRUE

    def _monotone(self, subject, column):
        arguments, order = [subject.text, column.text], None
        if isinstance(column, Categories):
            order = self.rng.sample(column.seen, 3)
            arguments.append(f"[{', '.join(column.literal(x, self.rng) for x in order)}]")
        if is_decreasing := self.rng.random() < 0.4:
            arguments.append("decreasing")

        def rises(old, new):
            if order:
                old, new = (order.index(x) if x in order else None for x in (old, new))
            return None not in (old, new) and (new < old if is_decreasing else old < new)

        text = f"monotone({', '.join(arguments)})"
        return Claim("monotone", text, subject, varied=(column,), rises=rises)


def draw(seed):
    rng = random.Random(seed)
    source = rng.choice(["bare", "bare", "written", "learnt"])
    kinds = [KINDS[seed % len(KINDS)], *rng.choices([*KINDS, "numbers", "numbers"], k=2)]
    if rng.random() < 0.4:
        kinds.append(kinds[0])
    columns = [_column(rng, *x) for x in zip(rng.sample(_NAMES, len(kinds)), kinds, strict=True)]
    columns = [replace(column, is_fitted=source != "bare") for column in columns]
    mark, is_mark_given = rng.choice(".,"), rng.random() < 0.4
    is_shown = source != "bare" and mark == "," and any(isinstance(x, Numbers) for x in columns)
    spellings = rng.sample(["-9", "n/a", "not known", "9999-12-31"], rng.randrange(3))
    style = Style(mark, is_mark_given or is_shown, tuple(spellings))

    labels = rng.choice(_LABELS)[: rng.choice([2, 3])]
    rules = [(rng.choice(labels), formula(rng, columns)) for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.7:
        rules.append((rng.choice(labels), TRUE))
    assumed = formula(rng, columns, 1, blanks=False) if rng.random() < 0.15 else TRUE
    book = Rulebook(tuple(rules), assumed)
    if source == "bare" and rng.random() < 0.2:
        book = replace(book, filled=(rng.choice(sorted(book.names)),))

    case = Case(rng, source, style, columns, book, labels, rng.random() < 0.25, is_mark_given)
    for _ in range(30):
        row = {x.name: rng.choice([*x.seen, *x.seen, *x.unseen, None]) for x in columns}
        case.rows.append(row)
        case.cells.append({x.name: x.cell(row[x.name], rng, style) for x in columns})
    return case
