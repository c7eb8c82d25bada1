"""Learning a short, ordered rulebook from a table's columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.errors import InputError, listed, warn
from nesy.logic.formula import TRUE, Comparison, Literal, all_of, conjuncts, fold, names_in
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept
from nesy.model.crisp import ABSTAIN, deciding_rules, heads_of, holding
from nesy.model.digest import Digest
from nesy.training.tables.binning import bins_of
from nesy.training.tables.conditions import NUMBERS
from nesy.training.tables.pricing import Pricing
from nesy.training.tables.search import MOST_RULES, Task, search
from nesy.training.tables.thresholds import best_threshold

_RARE, _FEWEST = 0.1, 5
"""A class with less than this share of the rows, but this many, is owed a rule."""
_LIFT = 3
"""Its rules must be right this many times as often as a guess."""


@dataclass(frozen=True, eq=False)
class Examples:
    """`labels` are positions among the output's values, and `weights` are sample weights."""

    cells: Mapping[str, Cells]
    labels: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        cells = {name: column[rows] for name, column in self.cells.items()}
        return Examples(cells, self.labels[rows], self.weights[rows])

    def digest(self, target: Concept) -> Digest:
        return Digest.of(self.cells, [Categories(target.values, self.labels)])

    def deciding(self, theory: Theory) -> np.ndarray:
        return deciding_rules(theory, theory.outputs.names[0], self.cells, len(self))

    def predicted(self, theory: Theory) -> np.ndarray:
        return heads_of(theory, theory.outputs.names[0])[self.deciding(theory)]

    def counts(self, theory: Theory) -> np.ndarray:
        """`[rules, classes]`: the weight of each class among the rows that each rule decides."""
        [output] = theory.outputs
        counts = np.zeros((len(theory.rules) + 1, len(output.values)))
        np.add.at(counts, (self.deciding(theory), self.labels), self.weights)
        return counts[:-1]


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The budgets take in the written rules, and leave `otherwise` out."""

    max_rules: int | None = None
    max_literals: int | None = None
    class_weights: np.ndarray | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("max_rules", "max_literals"):
            most = getattr(self, name)
            if most is not None and not (isinstance(most, int | np.integer) and most >= 0):
                raise InputError(f"{name} must be a whole number from 0 up, not {most!r}.")


def literal_count(rules: tuple[Rule, ...]) -> int:
    bodies = [rule.body for rule in rules]
    return sum(fold(bodies, lambda node, args: sum(args) + isinstance(node, Literal | Comparison)))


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
    return _learnt(written, examples, goal, unread, slopes or {})[0]


def with_rare_classes(written: Theory, examples: Examples, goal: Goal) -> Goal:
    """With the class weights that `learn` ends on, so that changes to its rules heed them too."""
    [output] = written.outputs
    if goal.class_weights is not None or not _are_rare(examples, len(output.values)).any():
        return goal
    raised = _learnt(written, examples, goal, (), {})[1]
    return replace(goal, class_weights=raised) if (raised > 1).any() else goal


def _are_rare(examples: Examples, classes: int) -> np.ndarray:
    totals = np.bincount(examples.labels, evidence_of(examples.weights), classes)
    return (totals / totals.sum() < _RARE) & (totals >= _FEWEST)


def _learnt(
    written: Theory,
    examples: Examples,
    goal: Goal,
    unread: Collection[str],
    slopes: Mapping[str, np.ndarray],
) -> tuple[Theory, np.ndarray]:
    """Also by how much each class's weight was raised."""
    [output] = written.outputs
    first = tuple(rule for rule in written.rules if not rule.is_default)
    default = next((output.position(r.value) for r in written.rules if r.is_default), None)
    most_rules = MOST_RULES if goal.max_rules is None else int(goal.max_rules) - len(first)
    most_literals = (
        10**6 if goal.max_literals is None else int(goal.max_literals) - literal_count(first)
    )
    if min(most_rules, most_literals) < 0:
        raise InputError(
            f"The written rules are already past the budget: there are {len(first)}, with "
            f"{literal_count(first)} literals. Raise the budget, or shorten them."
        )
    predicted = examples.predicted(
        replace(written, rules=(*first, Rule(output.name, output.values[0], TRUE)))
    )
    left = (examples.deciding(replace(written, rules=first)) == ABSTAIN) & (predicted != ABSTAIN)
    rest, classes = examples[left], len(output.values)
    rest = replace(rest, cells={name: x for name, x in rest.cells.items() if name not in unread})
    evidence = evidence_of(examples.weights)
    totals = np.bincount(examples.labels, evidence, classes)
    if not len(rest) or not rest.cells:
        commonest = np.bincount(rest.labels, evidence[left], classes) + 1e-9 * totals
        value = output.values[commonest.argmax() if default is None else default]
        return replace(written, rules=(*first, Rule(output.name, value, TRUE))), np.ones(classes)

    columns = [bins_of(name, x, rest.labels, evidence[left]) for name, x in rest.cells.items()]
    columns = [replace(c, kind=NUMBERS) if c.name in slopes else c for c in columns]
    by_class = np.stack([slopes.get(c.name, np.zeros(classes, int)) for c in columns], axis=1)
    bins = np.stack([column.rows for column in columns], axis=1)
    kinds, sizes = np.array([[c.kind for c in columns], [c.size for c in columns]])

    choices = (sizes * (1 + (kinds == NUMBERS))).sum()

    def attempt(class_weights: np.ndarray) -> Theory:
        by_row = class_weights[examples.labels]
        weights = evidence * by_row / by_row.max()
        # A class that outweighs all others together must not shrink them to less than a few rows.
        light = by_row < by_row.max()
        enough = min(evidence[light].sum(), weights[~light].sum())
        if 0 < (others := weights[light].sum()) < enough:
            weights = weights * min(enough / others, 100)
        settled = weights[~left & (predicted != examples.labels)].sum()
        pricing = Pricing(np.bincount(examples.labels, weights), choices)
        budgets = most_rules, most_literals
        task = Task(
            bins, kinds, sizes, rest.labels, classes, pricing, settled, *budgets, default, by_class
        )
        found, last = search(task, weights[left], goal.seed)
        rules = [
            Rule(
                output.name,
                output.values[head],
                all_of(x for c, mask in zip(columns, masks, strict=True) for x in c.literals(mask)),
            )
            for *masks, head in found.tolist()
        ]
        theory = replace(written, rules=(*rules, Rule(output.name, output.values[last], TRUE)))
        lightest = by_row[by_row > 0].min() / by_row.max()
        theory = _polished(theory, replace(rest, weights=weights[left]), task, lightest)
        return replace(theory, rules=first + theory.rules)

    def neglected(theory: Theory) -> np.ndarray:
        given = examples.predicted(theory) + 1
        right = examples.weights * (given == examples.labels + 1)
        hits, tries = (np.bincount(given, w, classes + 1)[1:] for w in (right, examples.weights))
        owed = _are_rare(examples, classes) & (goal.class_weights is None)
        return owed & (hits <= _LIFT * (totals / totals.sum()) * tries)

    chosen = np.ones(classes) if goal.class_weights is None else goal.class_weights
    theory = candidate = attempt(chosen)
    # Fewest errors can mean never naming a rare class. Raise its weight until it has a rule.
    boosts = used = np.ones(classes)
    for _ in range(3 if most_rules and most_literals else 0):
        if not (owed := neglected(candidate)).any():
            break
        boosts = boosts * np.where(owed, totals.max() / np.maximum(totals, 1), 1) ** (1 / 3)
        candidate = attempt(chosen * boosts)
        if neglected(candidate).sum() < neglected(theory).sum():
            theory, used = candidate, boosts
    if raised := [f"{output.values[k]!r} {used[k]:.0f} times" for k in np.flatnonzero(used > 1)]:
        warn(
            f"To give rare classes rules, errors on them count more: {listed(raised)}. That costs "
            "some accuracy; class weights of your own turn it off."
        )
    return theory, used


def evidence_of(sample_weights: np.ndarray) -> np.ndarray:
    """Weights under which a heavy row is still one witness, so that no rule is made for it alone.

    Small whole numbers count as repeated rows. Other sample weights are put on the scale of Kish's
    effective sample.
    """
    if (sample_weights % 1 == 0).all() and sample_weights.mean() <= 10:
        return sample_weights
    shares = sample_weights / sample_weights.sum()
    return shares / (shares**2).sum()


def _polished(theory: Theory, examples: Examples, task: Task, lightest: float) -> Theory:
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
            others = all_of(
                [Literal(literal.concept, "decided"), *literals[:index], *literals[index + 1 :]]
            )
            near = examples[reached & holding(others, examples.cells, len(examples))]
            later = near.predicted(replace(theory, rules=tuple(rules[place + 1 :]))) == near.labels
            gain = near.weights * ((near.labels == output.position(rule.value)).astype(int) - later)
            values = np.asarray(near.cells[literal.concept])
            extra = gain if literal.op == ">" else -gain
            literals[index] = replace(
                literal, value=best_threshold(values, extra, literal.value, tolerance)
            )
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
