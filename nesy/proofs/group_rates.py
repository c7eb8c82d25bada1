"""Decision and error rates for each group, and proxies: what independence leaves open."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from nesy.data.cells import Categories, Cells
from nesy.language.printing import value_text
from nesy.logic.cells import as_cell
from nesy.logic.properties import Independent, outputs_in
from nesy.logic.vocabulary import MISSING, Concept
from nesy.model.scores import as_classes
from nesy.model.tabular import columns_read
from nesy.proofs.violations import CheckedRows

_MOST_SHOWN, _FEWEST_ROWS, _TELLING = 12, 10, 0.05


@dataclass(frozen=True)
class GroupRates:
    """`decisions` are shares of its rows. `error_rate` is None unless the table has labels."""

    name: str
    rows: int
    decisions: dict[str, float]
    error_rate: float | None


@dataclass(frozen=True)
class Groups:
    """`proxies` are columns that the model reads, and how well each alone predicts the group.

    That is balanced accuracy on rows not looked at, scaled so that guessing is 0 and knowing is 1.
    """

    column: str
    output: str
    groups: tuple[GroupRates, ...]
    proxies: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        shown = sorted(self.groups, key=lambda group: -group.rows)[:_MOST_SHOWN]
        shown = [group for group in self.groups if group in shown]
        values = list(self.groups[0].decisions)[:_MOST_SHOWN]
        column = value_text(self.column)
        table = [[column, "rows", *values, "errors"]]
        for group in shown:
            shares = [*map(group.decisions.get, values), group.error_rate]
            texts = ("" if x is None else f"{x:.1%}" for x in shares)
            table.append([group.name, f"{group.rows:,}", *texts])
        if all(group.error_rate is None for group in shown):
            table = [row[:-1] for row in table]
        first, *widths = (max(map(len, cells)) for cells in zip(*table, strict=True))
        lines = [f"{value_text(self.output)} for each group:"]
        for name, *rest in table:
            lines.append("  ".join(["", name.ljust(first), *map(str.rjust, rest, widths)]))
        if len(shown) < len(self.groups):
            lines.append(f"  and {len(self.groups) - len(shown):,} smaller groups")
        if told := ", ".join(f"{value_text(name)} {x:.2f}" for name, x in self.proxies.items()):
            lines.append(f"Columns that it reads and that predict {column} (0 to 1): {told}")
        else:
            lines.append(f"No column that it reads predicts {column} alone.")
        return "\n".join(lines)


def groups_for(rows: CheckedRows, claim: Independent) -> tuple[Groups, ...]:
    if not rows.count:
        return ()
    theory, subject = rows.theory, claim.subject
    named = {subject} if isinstance(subject, str) else outputs_in([subject])
    found = []
    for column in claim.columns:
        names, codes = grouped(rows.cells[column], theory.vocabulary[column], 4)
        reported, sizes = np.unique(codes, return_counts=True)
        if len(reported) > _MOST_SHOWN:  # Among many groups, a small one could identify a person.
            reported = reported[sizes >= _FEWEST_ROWS]
        others = (name for name in columns_read(theory) if name not in claim.columns)
        binned = {x: grouped(rows.cells[x], theory.vocabulary[x], 16)[1] for x in others}
        scores = {name: _predictability(bins, codes) for name, bins in binned.items()}
        ranked = sorted(scores.items(), key=lambda pair: -pair[1])
        proxies = {name: round(score, 4) for name, score in ranked if score >= _TELLING}
        for output in (y for y in theory.outputs if y.name in named):
            said: Any = rows.cells[output.name]
            labels = np.full(rows.count, MISSING)
            if rows.table.has(output.name):
                labels = as_classes(rows.table.texts(output.name), output).codes
            answers = dict(enumerate(map(value_text, output.values)))
            if (said.codes == MISSING).any():
                answers[MISSING] = "abstains"
            groups = []
            for code in reported:
                own, truth = said.codes[codes == code], labels[codes == code]
                errors = (own != truth)[truth != MISSING]
                shares = {name: float((own == k).mean()) for k, name in answers.items()}
                rate = float(errors.mean()) if len(errors) else None
                groups.append(GroupRates(names[code], len(own), shares, rate))
            if groups:
                found.append(Groups(column, output.name, tuple(groups), proxies))
    return tuple(found)


def grouped(cells: Cells, concept: Concept, most: int) -> tuple[list[str], np.ndarray]:
    """Names, of which the last is for missing, and each row's place among them."""
    if isinstance(cells, Categories):
        names = [*map(value_text, cells.values), "missing"]
        return names, cells.codes % len(names)

    def spelt(cut: float) -> str:
        cell = as_cell(concept, float(cut))
        return cell if isinstance(cell, str) else f"{cut:.15g}"

    present = cells[~np.isnan(cells)]
    if len(cuts := np.unique(present)) <= max(most, _MOST_SHOWN):
        names = list(map(spelt, cuts))
    else:
        cuts = np.unique(np.quantile(present, np.linspace(0, 1, most + 1)[1:], method="nearest"))
        names = [f"up to {spelt(cut)}" for cut in cuts]
    return [*names, "missing"], np.searchsorted(cuts, cells)


def _predictability(column: np.ndarray, groups: np.ndarray) -> float:
    """A lookup table is learnt on a random half of the rows, and scored on the other."""
    import pandas as pd

    half = np.random.default_rng(0).random(len(groups)) < 0.5
    frame = pd.DataFrame({"value": column, "group": groups})
    shares = frame[half].groupby("group")["value"].value_counts(normalize=True).sort_values()
    guesses = {value: group for group, value in shares.index}
    tested = frame[~half]
    is_right = tested["value"].map(guesses) == tested["group"]
    recalls = is_right.groupby(tested["group"]).agg(["mean", "size"])
    recalls = recalls[recalls["size"] >= 5]
    if (count := len(recalls)) < 2:
        return 0.0
    score = (recalls["mean"].mean() * count - 1) / (count - 1)
    noise = np.sqrt((0.25 / recalls["size"]).sum()) / (count - 1)
    return float(score) if score > 2.5 * noise else 0.0
