"""Random models with probabilities, random claims about them, and the verdict by enumeration.

Each is made twice, as text for nesy and as plain Python functions, which share no code with it.

python -m benchmarks.generated_scores [--cases N] [--start SEED]
"""

import argparse
import math
import operator
import random
from collections import Counter
from fractions import Fraction
from itertools import permutations, product

import numpy as np

import nesy
from nesy.model.model import Model
from nesy.records.fitted import Fitted

KINDS = ("scorecard", "two scores", "softmax", "rulebook", "booster", "float softmax", "forest")
NUMBERS, JOBS = (0, 0.5, 1, 1.3, 1.5, 2, 3, 4, None), ("a", "b", "c", "d", None)
DOMAINS = {"x": NUMBERS, "z": NUMBERS, "job": JOBS}
ROWS = [dict(zip(DOMAINS, row, strict=True)) for row in product(*DOMAINS.values())]
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def column_test(rng):
    """Its text and its function."""
    name = rng.choice(list(DOMAINS))
    if rng.random() < 0.15:
        return f"missing({name})", lambda row: row[name] is None
    if name == "job":
        some = rng.sample("abc", rng.randint(1, 2))
        return f"job in {{{', '.join(some)}}}", lambda row: row["job"] in some
    op, cut = rng.choice(list(ORDERS)), rng.choice([1, 2])
    return f"{name} {op} {cut}", lambda row: row[name] is not None and ORDERS[op](row[name], cut)


def both(one, other):
    return f"{one[0]} and {other[0]}", lambda row: one[1](row) and other[1](row)


def opposite(test):
    return f"not ({test[0]})", lambda row: not test[1](row)


def condition(rng):
    one, other = column_test(rng), column_test(rng)
    either = f"({one[0]} or {other[0]})", lambda row: one[1](row) or other[1](row)
    return rng.choice([one, one, one, opposite(one), both(one, other), either])


def leaves(rng, depth):
    if depth == 0:
        return [("true", lambda row: True)]
    test = column_test(rng)
    sides = test, opposite(test)
    return [both(side, leaf) for side in sides for leaf in leaves(rng, rng.randrange(depth))]


class Case:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.kind = KINDS[seed % len(KINDS)]
        is_many = "softmax" in self.kind or (self.kind in ("forest", "rulebook") and seed % 2)
        self.classes = ["u", "v", "w"] if is_many else ["u", "v"]
        self.first = [
            (rng.choice(self.classes), condition(rng)) for _ in range(rng.randrange(4) // 3)
        ]
        self.filled = [name for name in DOMAINS if rng.random() < 0.15]
        self.strict = rng.random() < 0.3
        self.counts, self.lines = None, []
        if self.kind == "rulebook":
            self._rulebook()
        elif self.kind == "forest":
            self._forest()
        else:
            self._scores()
        self.said = [self._said(row) for row in ROWS]
        self.assumed = self._part() if rng.random() < 0.3 else None
        self._claim()

    def _rulebook(self):
        rng = self.rng
        self.first += [(rng.choice(self.classes), condition(rng)) for _ in range(rng.randint(1, 3))]
        if rng.random() < 0.7:
            self.first.append((rng.choice(self.classes), ("true", lambda row: True)))
        self.counts = [
            [rng.choice([1, 4, 9, 25]) + k for k in range(len(self.classes))] for _ in self.first
        ]

    def _scores(self):
        rng, is_float = self.rng, self.kind in ("booster", "float softmax")
        # Some of these sums tie, and float32 rounds others across a tie.
        weights = ["0.1", "0.2", "0.3", "1", "2", "3e-8" if is_float else "0.5"]
        signs = rng.choice(["+", "-", "+-"])
        self.terms = {}
        for value in self.classes:
            is_constant = value == "u" and self.kind in ("scorecard", "booster")
            count = 0 if is_constant else rng.randint(1, 4)
            trees = [leaves(rng, 2) if is_float else [condition(rng)] for _ in range(count)]
            terms = [(rng.choice(signs) + rng.choice(weights), x) for tree in trees for x in tree]
            self.terms[value] = [(rng.choice(["0", "0.3", "-1"]), None), *terms]
        self.slope = rng.choice(["1", "0.5"])
        linked = self.classes[1:] if self.kind in ("scorecard", "booster") else self.classes
        self.intercepts = {value: rng.choice(["+0", "-0.15"]) for value in linked}
        if self.kind == "two scores":
            self.slope, self.intercepts = "1", dict.fromkeys(linked, "+0")
        else:
            for value, intercept in self.intercepts.items():
                self.lines.append(f"logit(y = {value}) = {self.slope} * score {intercept}.")
        if is_float:
            self.lines.append(f"float32(y{', softmax' if self.kind == 'float softmax' else ''}).")

    def _forest(self):
        self.terms = {value: [("0", None)] for value in self.classes}
        self.trees = self.rng.randint(1, 4)
        for leaf in (leaf for _ in range(self.trees) for leaf in leaves(self.rng, 2)):
            votes = Counter(self.rng.choices(self.classes, k=(size := self.rng.choice([1, 3, 10]))))
            for value in self.classes:
                self.terms[value].append((f"+{votes[value] / size!r}", leaf))
        self.lines += [f"probability(y = {value}) = score." for value in self.classes]
        self.lines.append(f"float64(y, {self.trees}).")

    def _said(self, row):
        """The answer, and the probability of each class."""
        deciding = next((at for at, (_, test) in enumerate(self.first) if test[1](row)), None)
        if any(row[name] is None for name in self.filled) or (self.counts and deciding is None):
            return None, dict.fromkeys(self.classes, 0.0)
        if self.counts:
            counts = self.counts[deciding]
            shares = [(x + 1 / len(counts)) / (sum(counts) + 1) for x in counts]
            return self.first[deciding][0], dict(zip(self.classes, shares, strict=True))
        number = {"booster": np.float32, "float softmax": np.float32, "forest": float}.get(
            self.kind, Fraction
        )
        totals = {
            value: sum(number(w) for w, test in terms if test is None or test[1](row))
            for value, terms in self.terms.items()
        }
        if self.kind == "forest":
            compared = probs = {value: total / self.trees for value, total in totals.items()}
        else:
            logits = dict.fromkeys(self.classes, Fraction(0))
            for value, intercept in self.intercepts.items():
                total = Fraction(totals[value] if number is Fraction else float(totals[value]))
                logits[value] = Fraction(self.slope) * total + Fraction(intercept)
            probs = {
                k: 1 / math.fsum(math.exp(x - own) for x in logits.values())
                for k, own in logits.items()
            }
            compared = totals
        if self.kind == "float softmax":
            powers = {k: np.float32(math.exp(x - max(totals.values()))) for k, x in totals.items()}
            compared = {k: x / np.float32(math.fsum(powers.values())) for k, x in powers.items()}
        return max(compared, key=compared.get) if deciding is None else self.first[deciding][
            0
        ], probs

    def _part(self):
        """A test of a row and of what the model says of it."""
        rng, value = self.rng, self.rng.choice(self.classes)
        if (kind := rng.randrange(4)) == 0:
            return f"y = {value}", lambda row, said: said[0] == value
        if kind == 1:
            op, bound = rng.choice(list(ORDERS)), rng.choice([0, 0.11, 0.31, 0.47, 0.71, 0.93, 1])
            text = f"probability(y = {value}) {op} {bound}"
            return text, lambda row, said: ORDERS[op](said[1][value], bound)
        text, holds = condition(rng)
        return text, lambda row, said: holds(row)

    def _claim(self):
        rng, value, column = self.rng, self.rng.choice(self.classes), self.rng.choice(list(DOMAINS))
        subject, self.level = rng.choice(
            [
                (f"probability(y = {value})", lambda said: said[1][value]),
                (f"y = {value}", lambda said: said[0] == value),
                (f"y != {value}", lambda said: said[0] != value),
                (f"probability(y = {value}) > 0.41", lambda said: said[1][value] > 0.41),
            ][: rng.choice([1, 4])]
        )
        self.columns, self.is_rise = [column], lambda low, high: True
        match rng.choice(["one row", "one row", "monotone", "monotone", "independent", "blank"]):
            case "one row":
                self.columns, self.parts = [], [self._part() for _ in range(3)]
                self.claim = "({}) and ({}) -> ({})".format(*(text for text, _ in self.parts))
            case "independent":
                self.columns = rng.sample(list(DOMAINS), rng.randint(1, 2))
                self.claim = f"independent({subject}, {', '.join(self.columns)})"
            case "blank":
                self.claim = f"blank_never_helps({subject}, {column})"
                self.is_rise = lambda low, high: low is None and high is not None
            case _:
                order = rng.sample("abc", rng.randint(2, 3)) if column == "job" else [*NUMBERS[:-1]]
                listed = f", [{', '.join(order)}]" if column == "job" else ""
                if rng.random() < 0.5:
                    listed, order = f"{listed}, decreasing", order[::-1]
                self.claim = f"monotone({subject}, {column}{listed})"
                self.is_rise = lambda low, high: (
                    low in order and high in order[order.index(low) + 1 :]
                )

    def model(self):
        lines = [f"y = {value} if {test[0]}." for value, test in self.first]
        for value, terms in () if self.counts else self.terms.items():
            texts = (w if test is None else f"{w[0]} {w[1:]} * ({test[0]})" for w, test in terms)
            lines.append(f"y = {value} scores {' '.join(texts)}.")
        lines += [*self.lines, *(f"assume decided({name})." for name in self.filled)]
        columns = nesy.parse_theory("o = 1 if x > 0 and z > 0 and job in {a, b, c}.").vocabulary
        theory = nesy.parse_theory("\n".join(lines), columns, outputs={"y": self.classes})
        return Model(theory, self.counts and Fitted(np.array(self.counts, float), row_weight=1))

    def verdict(self):
        assumed = f"assume {self.assumed[0]}." if self.assumed else ""
        text = f"{assumed} property p: {self.claim}."
        return nesy.verify(self.model(), text, strict=self.strict)[0]

    def violation(self):
        """The worst: 1 for a truth, a gap in probability, 0 for none, or None if vacuous."""
        rows = [
            (row, said)
            for row, said in zip(ROWS, self.said, strict=True)
            if (self.strict or all(row[name] is not None for name in self.filled))
            and (not self.assumed or self.assumed[1](row, said))
        ]
        if not self.columns:
            truths = ([holds(*x) for _, holds in self.parts] for x in rows)
            return max((not then for one, two, then in truths if one and two), default=None)
        groups = {}
        for row, said in rows:
            rest = tuple(cell for name, cell in row.items() if name not in self.columns)
            changed = [row[name] for name in self.columns]
            groups.setdefault(rest, []).append((changed, self.level(said)))
        pairs = (pair for group in groups.values() for pair in permutations(group, 2))
        falls = (max(x - y, 0) for (low, x), (high, y) in pairs if self.is_rise(low[0], high[0]))
        return max(falls, default=None)

    def agrees(self, verdict):
        """Probabilities that differ only in their last bits may count as equal or not."""
        if (worst := self.violation()) is None:
            return verdict.verdict == "vacuous"
        return 0 < worst < 1e-14 or verdict.verdict == ("refuted" if worst else "proved")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--start", type=int, default=0)
    arguments, tally = parser.parse_args(), Counter()
    for seed in range(arguments.start, arguments.start + arguments.cases):
        case = Case(seed)
        verdict = case.verdict()
        tally[verdict.verdict if case.agrees(verdict) else "wrong"] += 1
        if not case.agrees(verdict):
            print(
                f"seed {seed}, worst violation {case.violation()}", case.model(), verdict, sep="\n"
            )
    print(dict(tally))


if __name__ == "__main__":
    main()
