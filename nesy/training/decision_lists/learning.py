"""Learning a decision list (Rivest, Machine Learning 1987), also called an ordered rule list.

The columns are discretised, simulated annealing minimises the list's description length, and each
threshold is then placed on the undiscretised rows. The search is a heuristic: no list that it finds
is known to be the shortest. Rows that are a whole truth table get a list with no error.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from nesy.data.crisp import ABSTAIN, holding
from nesy.errors import InputError
from nesy.logic.formula import TRUE, Literal, all_of, conjuncts, names_in, size_of
from nesy.logic.theory import Rule, Theory
from nesy.simplify.cubes import LabelledWorlds
from nesy.simplify.juntas import cells_in
from nesy.simplify.truth_tables import TruthTable, truth_table
from nesy.training.decision_lists.binning import Bins, bins_of
from nesy.training.decision_lists.conditions import ANY, CATEGORIES, NUMBERS, price
from nesy.training.decision_lists.costs import Costs
from nesy.training.decision_lists.mdl import Pricing
from nesy.training.decision_lists.search import MOST_RULES, Rulebook, SearchProblem, search
from nesy.training.decision_lists.thresholds import best_threshold
from nesy.training.examples import Examples

_MOST_LEVELS = 10


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The budgets take in the written rules, and leave `otherwise` out."""

    max_rules: int | None = None
    max_literals: int | None = None
    class_weights: np.ndarray | None = None
    seed: int = 0


def literal_count(rules: tuple[Rule, ...]) -> int:
    return size_of([rule.body for rule in rules])


def learn(
    written: Theory,
    examples: Examples,
    goal: Goal,
    *,
    unread: Collection[str] = (),
    slopes: Mapping[str, np.ndarray] | None = None,
) -> Theory:
    """The written rules as they are, then learnt ones, then the written or a learnt `otherwise`.

    `written` gives the vocabulary and the one output, and may have no rules. No learnt rule reads
    the columns `unread`. `slopes` has, for some numeric columns, a number for each class: with 1
    its rules may only bound the column from below, and with -1 only from above.
    """
    classes = len(written.outputs[written.outputs.names[0]].values)
    costs = Costs.of(examples, goal.class_weights, classes)
    # Rules with no error are the best under any weights, and lopsided ones would hide them.
    if (even := costs.tempered()) is not None:
        theory = _learnt(written, examples, goal, even, unread, slopes or {})
        if not costs.by_row[examples.predicted(theory) != examples.labels].any():
            return theory
    return _learnt(written, examples, goal, costs, unread, slopes or {})


def _learnt(
    written: Theory,
    examples: Examples,
    goal: Goal,
    costs: Costs,
    unread: Collection[str],
    slopes: Mapping[str, np.ndarray],
) -> Theory:
    [output] = written.outputs
    first = tuple(rule for rule in written.rules if not rule.is_default)
    default = next((output.position(r.value) for r in written.rules if r.is_default), None)
    most_rules = MOST_RULES if goal.max_rules is None else int(goal.max_rules) - len(first)
    literals = literal_count(first)
    most_literals = 10**6 if goal.max_literals is None else int(goal.max_literals) - literals
    if min(most_rules, most_literals) < 0:
        raise InputError(
            f"The written rules are already past the budget: there are {len(first)}, with "
            f"{literals} literals. Raise the budget, or shorten them."
        )
    anything = Rule(output.name, output.values[0], TRUE)
    predicted = examples.predicted(replace(written, rules=(*first, anything)))
    # The search sees only the rows that no written rule decides, and on which the model answers.
    left = (examples.deciding(replace(written, rules=first)) == ABSTAIN) & (predicted != ABSTAIN)
    rest, classes = examples[left], len(output.values)
    rest = replace(rest, cells={name: x for name, x in rest.cells.items() if name not in unread})
    evidence, weights = examples.evidence, costs.by_row
    totals = np.bincount(examples.labels, weights, classes)
    if not len(rest) or not rest.cells:
        commonest = np.bincount(rest.labels, weights[left], classes) if len(rest) else totals
        value = output.values[commonest.argmax() if default is None else default]
        return replace(written, rules=(*first, Rule(output.name, value, TRUE)))

    columns = [bins_of(name, x, rest.labels, evidence[left]) for name, x in rest.cells.items()]
    columns = [replace(c, kind=NUMBERS) if c.name in slopes else c for c in columns]
    by_class = np.stack([slopes.get(c.name, np.zeros(classes, int)) for c in columns], axis=1)
    bins = np.stack([column.rows for column in columns], axis=1)
    kinds, sizes = np.array([[c.kind for c in columns], [c.size for c in columns]])

    choices = (sizes * (1 + (kinds == NUMBERS))).sum()
    settled = weights[~left & (predicted != examples.labels)].sum()
    pricing, budgets = Pricing(totals, choices), (most_rules, most_literals)
    task = SearchProblem(
        bins, kinds, sizes, rest.labels, classes, pricing, settled, *budgets, default, by_class
    )
    book = search(task, weights[left], goal.seed)
    if task.errors(book).any():
        every = columns  # The rows that written rules decide count toward a truth table too.
        if not left.all():
            every = [bins_of(n, examples.cells[n], examples.labels, evidence) for n in rest.cells]
        table = _table_in(every, examples.labels, evidence)
        if table and (exact := _exact_rules(table, book, task, weights[left], goal.seed)):
            book, task = exact, replace(task, pricing=replace(pricing, flat=0))
    found, last = book
    rules = []
    for *masks, head in found.tolist():
        body = all_of(x for c, mask in zip(columns, masks, strict=True) for x in c.literals(mask))
        rules.append(Rule(output.name, output.values[head], body))
    theory = replace(written, rules=(*rules, Rule(output.name, output.values[last], TRUE)))
    theory = _polished(theory, replace(rest, weights=weights[left]), task, costs.lightest)
    return replace(theory, rules=first + theory.rules)


def is_truth_table(examples: Examples) -> bool:
    """Whether the rows hold every combination of the columns that matter."""
    labels, evidence = examples.labels, examples.evidence
    columns = [bins_of(name, cells, labels, evidence) for name, cells in examples.cells.items()]
    return _table_in(columns, labels, evidence) is not None


def _polished(theory: Theory, examples: Examples, task: SearchProblem, lightest: float) -> Theory:
    """Each threshold moved to the roundest number that is about as good, on the rows unbinned.

    `lightest` is the least class weight. Rounding may not cost more rows because they are light.
    """
    [output], rules = theory.outputs, list(theory.rules)
    wrong = examples.weights[examples.predicted(theory) != examples.labels].sum()
    tolerance = lightest * task.pricing.literal(wrong + task.settled_errors) / 4
    reached = np.ones(len(examples), bool)
    for place, rule in enumerate(rules[:-1]):
        literals = list(conjuncts(rule.body) or ())
        for index, literal in enumerate(literals):
            if literal.op not in (">", "<="):
                continue
            present = Literal(literal.concept, "decided")
            others = all_of([present, *literals[:index], *literals[index + 1 :]])
            near = examples[reached & holding(others, examples.cells, len(examples))]
            later = near.predicted(replace(theory, rules=tuple(rules[place + 1 :]))) == near.labels
            gain = near.weights * ((near.labels == output.position(rule.value)).astype(int) - later)
            values = np.asarray(near.cells[literal.concept])
            extra = gain if literal.op == ">" else -gain
            threshold = best_threshold(values, extra, literal.value, tolerance)
            literals[index] = replace(literal, value=threshold)
        rules[place] = replace(rule, body=all_of(literals))
        reached &= ~holding(rules[place].body, examples.cells, len(examples))
    # Each rule names the commonest class among its rows, as its probabilities will.
    counts = examples.counts(replace(theory, rules=tuple(rules)))
    sloped = set(compress(examples.cells, map(any, task.slopes.T)))
    for place in range(len(rules) - (task.default is not None)):
        if counts[place].any() and not sloped & names_in([rules[place].body]):
            rules[place] = replace(rules[place], value=output.values[counts[place].argmax()])
    kept = [rule for rule, count in zip(rules[:-1], counts, strict=False) if count.any()]
    while kept and kept[-1].value == rules[-1].value:
        kept.pop()
    return replace(theory, rules=(*kept, rules[-1]))


def _table_in(
    columns: Sequence[Bins], labels: np.ndarray, weights: np.ndarray
) -> TruthTable | None:
    """The truth table that the rows hold, if any. One of its axes may stand for several columns."""
    # A number with many values, or few rows to each, is a measurement: later rows fall between.
    most = min(_MOST_LEVELS, max(2, weights.sum() / 2))
    listable = [
        place
        for place, c in enumerate(columns)
        if ((c.rows != c.size).all() if c.kind == CATEGORIES else c.size <= most)
    ]
    if not listable:
        return None
    bins = np.stack([column.rows for column in columns], axis=1)
    groups = _one_hot_groups(columns, listable)
    rows = np.stack([cells_in(bins, g) if len(g) > 1 else bins[:, g[0]] for g in groups], axis=1)
    table = truth_table(LabelledWorlds(rows, labels, weights), unread=len(columns) - len(listable))
    return table and replace(table, columns=[c for g in table.columns for c in groups[g]])


def _one_hot_groups(columns: Sequence[Bins], places: list[int]) -> list[list[int]]:
    """Neighbouring columns of two values that exclude each other are one category's."""
    groups: list[list[int]] = []
    taken = None
    for place in places:
        rows = columns[place].rows
        ones = rows == 1 if rows.max() == 1 else None
        if ones is None or taken is None or (ones & taken).any():
            groups.append([place])
            taken = ones
        else:
            groups[-1].append(place)
            taken = taken | ones
    return groups


def _exact_rules(
    table: TruthTable, short: Rulebook, task: SearchProblem, weights: np.ndarray, seed: int
) -> Rulebook | None:
    """Rules that mend the errors of the `short` ones, unless those look like noise."""
    wrong, exact = task.errors(short), _fitted(task, table.columns, seed)
    if exact is None or weights[task.errors(exact)].sum() >= weights[wrong].sum():
        return None
    literals = _literals(short[0], task)
    # Written rules may have taken cells, and then the search's errors are not all of them.
    if _literals(exact[0], task) > 2 * literals:
        cells = cells_in(task.bins, table.columns)
        if cells.max() + 1 == table.labels.size:
            exceptions = np.bincount(cells, wrong) > 0
            if table.takes_for_noise(exceptions, literals * math.log(task.pricing.choices)):
                return None
    return exact


def _fitted(task: SearchProblem, columns: list[int], seed: int) -> Rulebook | None:
    """The search on one row for each cell, where a rule always pays if it mends one.

    It is None if there is no room for so many rules, and no budget asked for fewer.
    """
    rows = np.unique(cells_in(task.bins, columns), return_index=True)[1]
    # It may take an interval, which is two literals, to single out a number's value.
    longest = sum(2 if task.kinds[c] == NUMBERS and task.sizes[c] > 2 else 1 for c in columns)
    pricing = replace(task.pricing, totals=np.bincount(task.labels[rows]), flat=0.8 / longest)
    small = replace(
        task,
        bins=np.ascontiguousarray(task.bins[rows][:, columns]),
        kinds=task.kinds[columns],
        sizes=task.sizes[columns],
        labels=task.labels[rows],
        slopes=np.ascontiguousarray(task.slopes[:, columns]),
        pricing=pricing,
        settled_errors=0,
    )
    rules, default = search(small, np.ones(len(rows)), seed)
    # A cell that the search missed gets a rule of its own, where budgets and slopes allow.
    missed = small.errors((rules, default))
    own = np.column_stack([1 << small.bins[missed].astype(np.int64), small.labels[missed]])
    mended = np.vstack([own, rules])
    if len(mended) > task.most_rules >= MOST_RULES:
        return None
    has_room = len(mended) <= task.most_rules and _literals(mended, small) <= task.most_literals
    if has_room and not small.slopes.any():
        rules = mended
    widened = np.full((len(rules), len(task.kinds) + 1), ANY)
    widened[:, [*columns, -1]] = rules
    return widened, default


def _literals(rules: np.ndarray, task: SearchProblem) -> int:
    columns = list(zip(task.kinds.tolist(), task.sizes.tolist(), strict=True))
    return sum(
        price.py_func(mask, *column)[0]
        for rule in rules[:, :-1].tolist()
        for mask, column in zip(rule, columns, strict=True)
    )
