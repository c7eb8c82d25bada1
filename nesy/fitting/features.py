"""A table's columns as features and classes, with warnings about those that would mislead."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from nesy.base.options import option, spelt
from nesy.data.cells import Categories, Cells, blanks_in
from nesy.data.crisp import heads_of
from nesy.data.marks import parse_numbers
from nesy.data.table import Table
from nesy.data.variants import has_telling_spellings, is_na_a_category, merged_categories
from nesy.errors import InputError, listed, warn
from nesy.logic.cells import cell_text
from nesy.logic.numerals import looks_numeric, plain_number
from nesy.logic.scoring import scores_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import MISSING, Concept, Vocabulary
from nesy.training.decision_lists.binning import bins_of
from nesy.training.decision_lists.conditions import MOST_BINS
from nesy.training.examples import Examples

MOST_CLASSES = 1000
_MOST_CODES = 5000
_ENOUGH_ROWS = 20
"""Below this, distinct or telling values are no sign of anything."""
_CALLED_ID = re.compile(r"(?i:(\b|_)id)$|[a-z]I[dD]$")


def features_of(
    table: Table,
    labels: np.ndarray,
    *,
    ignore: Collection[str],
    categorical: Collection[str],
    for_rules: bool = True,
) -> dict[str, Cells]:
    ignored, forced = set(map(table.find, ignore)), set(map(table.find, categorical))
    features, table.marks.unread = {}, ignored | forced
    for name in table.names:
        if name in ignored:
            continue
        cells = table.categories(name) if name in forced else _inferred(table, name, labels)
        if not (present := int((~blanks_in(cells)).sum())):
            warn(f"{name!r} has no values, so it is left out.")
            continue
        if isinstance(cells, Categories):
            if name not in forced and present >= _ENOUGH_ROWS and len(cells.values) > 0.9 * present:
                warn(
                    f"{name!r} looks like an identifier: nearly every row has its own value. It is "
                    f"left out. To keep it, name it as categorical{_or_as_numbers(name, cells)}."
                )
                continue
            if name not in forced:
                cells = merged_categories(name, cells, labels, table.named(name))
            if for_rules and len(cells.values) > MOST_BINS:
                warn(
                    f"{name!r} has {len(cells.values):,} categories, and learnt rules name only "
                    f"the {MOST_BINS} commonest. Group them if the others matter."
                )
        elif _may_identify(table, name, cells) and _numbers_the_rows(name, cells):
            if _CALLED_ID.search(name):
                warn(
                    f"{name!r} looks like an identifier: each row has its own whole number. It is "
                    "left out. To keep it, rename it."
                )
                continue
            warn(
                f"{name!r} looks like an identifier: each row has its own whole number. If so, "
                "ignore it."
            )
        features[name] = cells
    if not features:
        raise InputError(f"There is no column in {table.name} to learn from.")
    return features


def _or_as_numbers(name: str, cells: Categories) -> str:
    is_padded = all(looks_numeric(str(value)) for value in cells.values[:100])
    return f", or give the rules 'read {name} as number.' for padded numbers" if is_padded else ""


def _inferred(table: Table, name: str, labels: np.ndarray) -> Cells:
    """Where the labels show that a spelling counts, it is kept."""
    cells = table.inferred(name)
    if table.is_declared(name) or table.column(name).dtype.kind not in "OU":
        return cells
    if isinstance(cells, Categories):
        has_text = any(isinstance(value, str) for value in cells.values)
        if (
            has_text
            and "NA" not in table.missing
            and is_na_a_category(*table.distinct(name), labels)
        ):
            table.keep(name, ["NA"])
            return table.categories(name)
        return cells
    is_few = not table.concept(name, cells).unit and len(np.unique(cells)) <= _MOST_CODES
    is_coded = is_few and has_telling_spellings(table.texts(name), cells, labels)
    return table.categories(name) if is_coded else cells


def _may_identify(table: Table, name: str, numbers: np.ndarray) -> bool:
    return not table.concept(name, numbers).unit and not table.is_declared(name)


def _numbers_the_rows(name: str, numbers: np.ndarray) -> bool:
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < _ENOUGH_ROWS or (numbers % 1).any() or len(np.unique(numbers)) < len(numbers):
        return False
    # Amounts drawn from a wide range can all differ by chance. In a narrow one they would not.
    unlikely = len(numbers) ** 2 / 10 > float(numbers.max()) - float(numbers.min())
    named = _CALLED_ID.search(name) or re.search(r"(?i)(\b|_)(key|index|no|number)$", name)
    return bool(unlikely or named or (np.diff(numbers) > 0).all())


def vocabulary_of(features: Mapping[str, Cells], table: Table) -> Vocabulary:
    """`features` are some rows of the table's columns."""
    return Vocabulary(
        replace(table.concept(name, cells), gaps=bool(blanks_in(cells).any()))
        for name, cells in features.items()
    )


def refuse_continuous(name: str, labels: Categories, remedy: str) -> None:
    """Raise if the labels look like measurements. `remedy` is how to say that they are classes."""
    texts, rows = list(map(str, labels.values)), int((labels.codes != MISSING).sum())
    if not all(map(looks_numeric, texts)):
        if rows >= 20 and len(texts) > 0.9 * rows:
            raise InputError(
                f"Nearly every row has its own {name!r}, so it is no class to predict."
            )
        return
    whole = all(isinstance(plain_number(text.removesuffix(".0")), int) for text in texts)
    # Whole numbers with no gap, each on several rows, are the numbers of classes.
    numbered = (
        whole and len(texts) == np.ptp(parse_numbers(texts, ".")) + 1 and rows > 10 * len(texts)
    )
    many = len(texts) > (30 if whole else 10) and not (numbered and texts[0] in ("0", "1"))
    if many or (len(texts) > 5 and 2 * len(texts) > rows):
        raise InputError(
            f"The target {name!r} looks continuous: it has {len(texts):,} different numbers, such "
            f"as {listed(texts, most=3)}. nesy predicts classes, so cut it into ranges first or, "
            f"if these are classes, {remedy}."
        )


def check_classes(target: Concept, examples: Examples) -> None:
    present = [target.values[k] for k in np.unique(examples.labels)]
    if len(present) < 2:
        found = f"only 1 class, {present[0]!r}" if present else "no class"
        raise InputError(f"The target {target.name!r} has {found}. Learning needs at least two.")
    if len(target.values) > MOST_CLASSES:
        raise InputError(
            f"The target {target.name!r} has {len(target.values):,} classes, such as "
            f"{listed(present, most=3)}; the limit is {MOST_CLASSES:,}."
        )


def warn_of_leaks(target: Concept, examples: Examples) -> None:
    """Name the columns that alone mend nine in ten of the majority class's errors."""
    if len(examples) < _ENOUGH_ROWS:
        return
    labels, classes = examples.labels, len(target.values)
    baseline = len(labels) - np.bincount(labels).max()
    for name, cells in examples.cells.items():
        rows = bins_of(name, cells, labels, np.ones(len(labels))).rows.astype(int)
        table = np.bincount(rows * classes + labels, minlength=64 * classes).reshape(-1, classes)
        # A value seen once is always right about itself, which shows nothing.
        errors = len(labels) - table.max(axis=1)[table.sum(axis=1) > 1].sum()
        if errors <= 0.1 * baseline:
            warn(
                f"{name!r} alone gives {target.name!r} away in {1 - errors / len(labels):.1%} of "
                "rows. If it is a leak, known only after the outcome, ignore it."
            )


def class_weights_of(given: object, target: Concept, examples: Examples) -> np.ndarray | None:
    """From None, "balanced", or a mapping from some classes to their weights."""
    if given is None:
        return None
    if isinstance(given, str) and given == "balanced":
        totals = np.bincount(examples.labels, examples.weights, len(target.values))
        return totals.max() / np.where(totals > 0, totals, totals.max())
    if not isinstance(given, Mapping):
        raise InputError(
            f"{option('class_weight')} takes 'balanced' or a weight for each class, not {given!r}."
        )
    weights = np.ones(len(target.values))
    places = {cell_text(value): place for place, value in enumerate(target.values)}
    for value, weight in given.items():
        place = target.position(value) if value in target.values else places.get(cell_text(value))
        if place is None:
            raise InputError(
                f"{option('class_weight')} names {value!r}, which is no label. The labels are "
                f"{listed(target.values)}."
            )
        if not isinstance(weight, int | float | np.number) or not 0 <= weight < 1e100:
            raise InputError(
                f"The weight of the class {value!r} must be from 0 up, not {weight!r}."
            )
        weights[place] = weight
    if not weights[examples.labels].any():
        raise InputError("All class weights are zero.")
    return weights


def warn_of_unpredicted(
    theory: Theory,
    examples: Examples,
    class_weights: np.ndarray | None,
    *,
    learnt: bool,
    cutoff: Literal["given", "absent", "impossible"] = "impossible",
) -> None:
    """Name the classes that no rule gives or, with scores, that no training row gets."""
    [output] = theory.outputs
    is_scored = cutoff != "impossible" and bool(scores_of(theory, output.name))
    given = examples.predicted(theory) if is_scored else heads_of(theory, output.name)
    unnamed = np.setdiff1d(examples.labels, given)
    if class_weights is not None:
        unnamed = unnamed[class_weights[unnamed] > 0]
    if not len(unnamed):
        return
    more = "More rows or better columns may also help."
    balanced = spelt("class_weight='balanced'", "--class-weight 'balanced'")
    can_rank = is_scored or (learnt and len(theory.rules) > 1)
    if cutoff == "given":
        finer = f", or a model that ranks more finely, with {option('reasoner', 'linear')}"
        remedy = f"Choose another cut-off{'' if is_scored else finer}."
    elif cutoff == "absent" and len(output.values) == 2 and can_rank:
        remedy = (
            f"It is nowhere the likelier class. Set a cut-off, as with "
            f"{option('cutoff', 'recall=0.8')}, or weigh the classes with {balanced}."
        )
    elif not learnt:
        remedy = "Write a rule, or let more be learnt."
    elif class_weights is None:
        remedy = f"With {balanced}, errors on rarer classes count more. {more}"
    else:
        remedy = f"A larger weight in {option('class_weight')} may help. {more}"
    classes = listed(repr(output.values[k]) for k in unnamed)
    if is_scored:
        warn(f"The scores give {classes} to no training row. {remedy}")
    else:
        verb = "it is" if len(unnamed) == 1 else "they are"
        warn(f"No rule gives {classes}, so {verb} never predicted. {remedy}")
