"""Reading a cell in SQL as a category, a Boolean, or anything that is not missing."""

from collections.abc import Iterable, Mapping

from nesy.exports.spellings import Spellings, inverted, ranges
from nesy.exports.sql.dialects import Dialect
from nesy.exports.sql.numbers import is_missing_code, numeral
from nesy.exports.sql.steps import Column, case, is_in
from nesy.logic.cells import cell_text, missing_codes
from nesy.logic.vocabulary import Concept, Value, folded

_MOST_NESTED = 10
"""SQLite's parser has a shallow stack."""
_TRUTHS = {"yes", "no", "y", "n", "t", "f", "on", "off", "0", "1"}
"""What a loader may turn into a Boolean, besides true and false."""


def label(dialect: Dialect, concept: Concept, value: Value | None) -> str:
    """What stands for a value once it is read. A column's labels are all of one type."""
    if value is None:
        return "NULL"
    if _has_numbers(concept):
        return "-1" if isinstance(value, str) else dialect.number(value)
    return dialect.text(cell_text(value))


def read_category(column: Column, spellings: Spellings, name: str) -> str:
    dialect, concept = column.dialect, spellings.concept
    text = column.text()
    numbers = {x: value for x, value in spellings.numbers.items() if abs(x) < 1e15}
    needs_number = bool(numbers or spellings.codes or concept.cuts or missing_codes(concept))
    stored = column.stored() if needs_number or dialect.has_nan else ""
    key = _folded(column, text, spellings) if spellings.loose else text

    def labelled(value: Value | None) -> str:
        return label(dialect, concept, value)

    def lookup(sql: str, table: Mapping[str, Value | None]) -> list[tuple[str, str]]:
        held = {x: v for x, v in table.items() if dialect.has_nul or "\0" not in x}
        return [(column.among(sql, xs), labelled(v)) for v, xs in inverted(held).items()]

    other = labelled(spellings.other)
    branches = [(f"{text} IS NULL", "NULL")]
    if dialect.has_nan:
        branches.append((f"{stored} = 'NaN'", "NULL"))
    if missing_codes(concept):
        branches.append((is_missing_code(column, concept, text, stored), "NULL"))
    elif numbers and not concept.cuts:
        # A stored number prints in many ways, and not always in full.
        known = {dialect.number(x): v for x, v in numbers.items()}
        branches += [(is_in(stored, xs), labelled(v)) for v, xs in inverted(known).items()]
        branches.append((f"abs({stored}) < 1e15", other))
    if spellings.codes:
        column.doubts.append(is_in(stored, [dialect.number(x) for x in spellings.codes]))
    branches += [*lookup(text, spellings.exact), *lookup(key, spellings.loose)]
    if concept.cuts and not concept.unit:  # One of dates or percentages goes by its name.
        amount = f"COALESCE({stored}, {numeral(dialect, text, '.')})"
        amount = column.then("number", amount, is_number=True)
        tests = [*(f"<= {dialect.number(cut)}" for cut in concept.cuts), "IS NOT NULL"]
        pairs = zip(tests, concept.values, strict=True)
        branches += [(f"{amount} {test}", labelled(value)) for test, value in pairs]
    if all(value == "NULL" for _, value in branches) and other == "NULL":
        other = "''"  # Nothing tests it, but it needs a type.
    read = column.finish(name, case(branches, other), is_number=_has_numbers(concept))
    if concept.open and concept.is_boolean:
        column.doubts.append(f"{read} = {other}")
    elif concept.open:
        column.doubts += _doubts(column, spellings, text, key)
    return read


def _doubts(column: Column, spellings: Spellings, text: str, key: str) -> Iterable[str]:
    dialect = column.dialect
    if spellings.doubtful and not dialect.normalises:
        tests = [dialect.like(key, _holding(ranges(spellings.doubtful)))]
        if foreign := [span for span in spellings.foreign if not span[0].isupper()]:
            tests.append(f"NOT ({dialect.like(key, _holding(foreign))})")
        tests.append(f"NOT ({column.among(key, spellings.loose)})")
        if odd := [x for x in spellings.exact if not spellings.doubtful.isdisjoint(x)]:
            tests.append(f"NOT ({column.among(text, odd)})")
        yield "\n      AND ".join(tests)
    if not dialect.normalises:
        for piece in spellings.deceptive:
            yield f"{dialect.position}({text}, {dialect.text(piece)}) > 0"
    listed = set(map(folded, spellings.concept.spellings[0]))
    is_boolean = dialect.is_boolean(column.cell)
    if is_boolean and listed & _TRUTHS and not listed & {"true", "false"}:
        yield f"{column.first('boolean', case([(is_boolean, '1')]), is_number=True)} = 1"


def _holding(spans: Iterable[tuple[str, str]]) -> str:
    return f"*[{''.join(a if a == b else f'{a}-{b}' for a, b in spans)}]*"


def _has_numbers(concept: Concept) -> bool:
    return concept.is_boolean or (concept.is_numeric and not concept.open)


def _folded(column: Column, text: str, spellings: Spellings) -> str:
    """As much of `folded` as can make the text one of the keys."""
    dialect, pairs = column.dialect, dict[str, str]()
    for variant, fold in spellings.variants.items():
        if dialect.normalises and len(variant) > 1:
            continue
        # The others' ASCII letters are lowered first. Old Unicode tables lack later letters.
        is_lowered = dialect.lowers_unicode and variant < "\u0460" and variant.lower() == fold
        if not is_lowered or len(variant) > 1 or len(fold) > 1:
            pairs[_lowered(dialect, variant)] = fold
    if dialect.lowers_unicode and any("i" in key for key in spellings.loose):
        text = f"replace({text}, {dialect.text(chr(0x130))}, {dialect.text(folded(chr(0x130)))})"
    replacements = list(pairs.items())
    if any(" " in key for key in spellings.loose):
        if dialect.normalises:
            replacements += [(c, " ") for c in sorted(spellings.doubtful) if _stays_space(c)]
        # A run of spaces becomes one. No capital is left in the text, so X can mark them.
        replacements += [(" ", " X"), ("X ", ""), ("X", "")]
    key = dialect.lower(text)
    for place, (old, new) in enumerate(replacements, 1):
        key = f"replace({key}, {dialect.text(old)}, {dialect.text(new)})"
        if place % _MOST_NESTED == 0 and place < len(replacements):
            key = column.then("key", key)
    return column.then("key", key)


def _lowered(dialect: Dialect, variant: str) -> str:
    is_apart = dialect.lowers_unicode and len(variant) > 1
    return "".join(c.lower() if c.isascii() or is_apart else c for c in variant)


def _stays_space(character: str) -> bool:
    """Whether it is white space that NFKC does not turn into a plain space."""
    return character.isspace() and (character < "\xa0" or character in "\u1680\u2028\u2029")
