"""Every way to ask a model gives one answer on messy input, which is that of an oracle.

`messy.draw(seed)` makes each case. Nothing in it is ambiguous, so a refusal fails the test too.
"""

import json
from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
import pytest

import nesy
from nesy.cli.commands import app
from nesy.logic.cells import read_cell
from nesy.logic.formula import Literal, walk
from nesy.logic.vocabulary import Concept
from tests import messy
from tests.exports import engines
from tests.messy import OUTPUT, TRUE

pytestmark = pytest.mark.filterwarnings("ignore::nesy.InputWarning")

SEEDS = range(2 * len(messy.KINDS))
VERDICTS = ("proved", "refuted", "vacuous")
SERVERS = (engines.by_postgresql, engines.by_mysql)


def label_of(value):
    return None if value is None else str(value)


def predicted(model, table):
    return [label_of(value) for value in model.predict(table)[OUTPUT]]


class Trial:
    """A case with its model. `book` is the oracle, and `met` counts what the checks came upon."""

    def __init__(self, seed, folder):
        self.case = case = messy.draw(seed)
        self.engines = {engines.by_sqlite, engines.ENGINES[seed % len(engines.ENGINES)]}
        self.folder, self.met, self.classifier = folder, Counter([case.source]), None
        self.table = case.write(folder / "rows.csv", case.cells)
        if case.source == "bare":
            self.book, self.model = case.book, self.loaded(case.text(case.book, is_bare=True))
        else:
            self.fit()
        self.answers = [self.book.answer(row) for row in case.rows]
        self.met.update(case.column(name).kind for name in self.book.names)

    def loaded(self, text):
        (self.folder / "model.rules").write_text(text, encoding="utf-8")
        return nesy.load(self.folder / "model.rules")

    def fit(self):
        case, path = self.case, self.folder / "model.nesy"
        learns, (self.taught, self.taught_cells) = case.source == "learnt", case.training()
        text = case.text(messy.Rulebook(()) if learns else case.book, is_bare=False)
        if case.rng.random() < 0.5:
            self.classifier = self.fitted_in_python(text, learns=learns)
            nesy.save(self.classifier, path)
        else:
            self.fit_by_command(text, path, learns=learns)
        self.model = nesy.load(path)
        if learns:
            self.book = case.fitted(map(self.learnt, self.described["rules"]), TRUE)
        else:
            self.book = case.fitted(case.book.rules, case.book.assumed)

    def fitted_in_python(self, text, *, learns):
        frame = pd.DataFrame(self.taught_cells)
        return nesy.RuleClassifier(
            rules=text or None,
            learn=learns,
            strict=self.case.is_strict,
            categorical=self.case.forced,
            missing=self.case.style.missing,
        ).fit(frame.drop(columns=OUTPUT), frame[OUTPUT])

    def fit_by_command(self, text, path, *, learns):
        case, rules = self.case, self.folder / "given.rules"
        table = case.write(self.folder / "train.csv", self.taught_cells)
        options = [f"--target={OUTPUT}", f"--output={path}", f"--validation={table}"]
        options += [f"--missing={spelling}" for spelling in case.style.missing]
        options += [f"--categorical={name}" for name in case.forced]
        options.append("--learn" if learns else "--no-learn")
        if text:
            rules.write_text(text, encoding="utf-8")
            options.append(f"--rules={rules}")
        if case.is_strict:
            options.append("--strict")
        app(["fit", str(table), *options], standalone_mode=False)

    @cached_property
    def described(self):
        return json.loads(nesy.export(self.model, "json"))

    def learnt(self, rule):
        """The oracle's form of a rule that was learnt, from its JSON."""
        parts = []
        for test in rule["body"]:
            column, op, value = self.case.column(test["concept"]), test["op"], test["value"]
            if op in ("missing", "decided"):
                blank = messy.missing(column)
                parts.append(blank if op == "missing" else messy.negated(blank))
            else:
                values = map(column.meant, value if isinstance(value, list) else [value])
                parts.append(messy.compared(column, op, [*values], self.case.rng))
        return str(rule["head"]["value"]), messy.joined("and", *parts) if parts else TRUE

    def replayed(self, model, *rows):
        """The predictions for rows that nesy made up, once they are written to a file."""
        cells = [{x.name: row.get(x.name) for x in self.case.columns} for row in rows]
        return predicted(model, self.case.write(self.folder / "replay.csv", cells))

    def typed_rows(self):
        return [
            {n: None if x is None else self.case.column(n).typed(x) for n, x in row.items()}
            for row in self.case.rows
        ]

    def assert_answers(self, model):
        assert predicted(model, self.table) == self.answers
        known = model.theory().vocabulary
        for rows in (self.case.cells, self.typed_rows()):
            assert predicted(model, pd.DataFrame(rows)) == self.answers
            decided = [model.decide({n: x for n, x in row.items() if n in known}) for row in rows]
            assert [label_of(x[OUTPUT]) for x in decided] == self.answers


def check_predictions(trial):
    trial.assert_answers(trial.model)
    for cells, answer in zip(trial.case.cells[:3], trial.answers, strict=False):
        assert trial.replayed(trial.model, cells) == [answer]  # No other row has a say.
    nesy.save(trial.model, trial.folder / "saved.nesy")
    assert predicted(nesy.load(trial.folder / "saved.nesy"), trial.table) == trial.answers
    for row, answer in zip(trial.case.rows, trial.answers, strict=True):
        if answer is None:
            trial.met["no rule holds" if trial.book.is_filled(row) else "unfamiliar blank"] += 1
        elif any(row[name] is None for name in trial.book.names):
            trial.met["answered blank"] += 1
        elif any(row[name] == "void" for name in trial.book.names):
            trial.met["unseen category"] += 1


def check_training(trial):
    if trial.case.source == "bare":
        return
    bodies = [body for _, body in trial.book.rules]
    supports = Counter(
        next(place for place, body in enumerate(bodies) if body.holds(row))
        for row in trial.taught
        if trial.book.answer(row) is not None
    )
    found = [rule["support"] for rule in trial.described["rules"]]
    assert found == [supports[place] for place in range(len(bodies))]
    if trial.classifier is not None:
        frame = pd.DataFrame(trial.case.cells)
        taken = np.array([trial.book.is_filled(row) for row in trial.case.rows])
        found = trial.classifier.predict(frame[taken])
        assert [*map(label_of, found)] == np.array(trial.answers)[taken].tolist()
        if not taken.all():
            with pytest.raises(nesy.InputError, match="is blank in row"):
                trial.classifier.predict(frame)


def check_printed_rules(trial):
    printed = trial.loaded(str(trial.model))
    trial.assert_answers(printed)
    assert nesy.diff(trial.model, printed).equivalent is True
    if trial.case.source != "bare":  # That is how a model is edited.
        path = trial.folder / "again.nesy"
        nesy.save(trial.fitted_in_python(str(trial.model), learns=False), path)
        assert predicted(nesy.load(path), trial.table) == trial.answers


def check_shortened_rules(trial):
    short = nesy.shorten(trial.model)
    assert predicted(short, trial.table) == trial.answers
    if short.theory().rules:
        assert predicted(trial.loaded(str(short)), trial.table) == trial.answers
    assert nesy.diff(trial.model, short).equivalent is True


def check_circuit(trial):
    """A circuit has no blanks, so it gets the full rows, over the values that they hold."""
    theory, case = trial.model.theory(), trial.case
    names = sorted(trial.book.names)
    full = [i for i, row in enumerate(case.rows) if all(row[name] is not None for name in names)]
    if not names or not full:
        return
    tests = walk([*(rule.body for rule in theory.rules), *theory.assumptions])
    tests = [test for test in tests if isinstance(test, Literal) and test.value is not None]
    concepts, columns = [], []
    for name in names:
        concept = theory.vocabulary[name]
        cells = [case.cells[i][name] for i in full]
        read = [0 if name in theory.untyped else read_cell(concept, cell) for cell in cells]
        named = [
            value
            for test in tests
            if test.concept == name
            for value in (test.value if isinstance(test.value, tuple) else [test.value])
        ]
        values = concept.values if concept.is_boolean else tuple(dict.fromkeys(read + named))
        concepts.append(Concept(name, values))
        columns += [[x == value for x in read] for value in values[-concepts[-1].width :]]
    closed = replace(theory, vocabulary=nesy.Vocabulary(concepts))
    circuit = nesy.Circuit.from_theory(closed, cache=False)
    for i, probs in zip(full, circuit.probability(np.array(columns, float).T), strict=True):
        true = [output for output, p in zip(circuit.outputs, probs, strict=True) if p > 0.5]
        if (answer := trial.answers[i]) is not None:
            assert true == [f"{OUTPUT} = {answer}"]
        else:
            assert true in ([], [f"not decided({OUTPUT})"])
    trial.met["circuit"] += 1


def check_exports(trial):
    """An export that cannot read a spelling gives no answer. It never gives a wrong one."""
    names = trial.model.theory().vocabulary.names
    spelt = [{name: row[name] for name in names} for row in trial.case.cells]
    for run in trial.engines:
        count = len(spelt) if run in (*engines.DATABASES, engines.by_sympy) else 3
        legible, answers = legible_rows(trial, run)[:count], trial.answers[:count]
        rows = [{name: row[name] for name in names} for row in legible]
        try:
            said = [label_of(x[OUTPUT]) for x in run(trial.model, rows + spelt[:count])]
        except pytest.skip.Exception:  # That database is not installed.
            continue
        assert said[:count] == answers, run.__name__
        for one, answer in zip(said[count:], answers, strict=True):
            assert one == answer or (one is None and run is not engines.by_sympy), run.__name__
        trial.met[run.__name__] += 1


def legible_rows(trial, run):
    """The rows with each cell in a form that the manual says this export reads."""
    case, rows = trial.case, trial.typed_rows()
    for row, cells in zip(rows, case.cells, strict=True):
        if run in (engines.by_problog, engines.by_nesy_query):
            # ProbLog cannot look inside a text to see that it is no missing code.
            row.update({x: "void" for x in trial.model.theory().untyped if row[x] is not None})
        elif run is not engines.by_sympy:
            row.update({x.name: cells[x.name] for x in case.columns if not x.is_ordered})
    return rows


def check_explanations(trial):
    case, book = trial.case, trial.book
    table = case.write(trial.folder / "few.csv", case.cells[:3])
    for i, found in enumerate(nesy.explain(trial.model, table)):
        row, answer = case.rows[i], trial.answers[i]
        assert label_of(found.prediction) == answer
        kept = {name: row[name] for name in found.sufficient}
        for other in (other | kept for other in case.rows):
            if book.is_filled(other) and book.assumed.holds(other):
                assert book.answer(other) == answer, (found, other)
        if found.contrastive:
            changed = label_of(found.changed_prediction)
            assert None not in found.contrastive.values()
            assert changed != answer
            assert trial.replayed(trial.model, case.cells[i] | found.contrastive) == [changed]
            trial.met["advice"] += 1


def check_difference(trial):
    case, book = trial.case, trial.case.rival(trial.book)
    rival = trial.loaded(case.text(book, is_bare=True))
    answers = [book.answer(row) for row in case.rows]
    assert predicted(rival, trial.table) == answers
    differing = sum(a != b for a, b in zip(trial.answers, answers, strict=True))
    found = nesy.diff(trial.model, rival)
    assert found.equivalent is not None, found
    if found.equivalent:
        assert not differing
    else:
        said = [trial.replayed(model, found.example)[0] for model in (trial.model, rival)]
        assert said == [label_of(x[OUTPUT]) for x in found.answers], found
        assert said[0] != said[1]
    assert nesy.diff(trial.model, rival, trial.table).affected == differing
    trial.met["equivalent" if found.equivalent else "different"] += 1


def check_verdicts(trial):
    claims, assumed = trial.case.claims(trial.book)
    lines = [f"property p{i}: {claim.text}." for i, claim in enumerate(claims)]
    text = trial.properties = "\n".join(
        lines if assumed is TRUE else [f"assume {assumed.text}.", *lines]
    )
    for strict in (False, True) if trial.book.filled else (False,):
        verdicts = nesy.verify(trial.model, text, strict=strict)
        counted = nesy.verify(trial.model, text, strict=strict, table=trial.table)
        for claim, verdict, with_table in zip(claims, verdicts, counted, strict=True):
            judge = Judge(trial, claim, assumed, strict)
            judge.check(verdict)
            judge.check(with_table)
            judge.check_count(with_table)
            assert with_table.verdict == verdict.verdict, (verdict, with_table)
            trial.met[f"{claim.kind} {verdict.verdict}"] += 1
            trial.met[f"strictly {verdict.verdict}"] += strict


class Judge:
    """The oracle's view of one claim."""

    def __init__(self, trial, claim, assumed, strict):
        self.trial, self.book, self.claim = trial, trial.book, claim
        self.assumed, self.strict = assumed, strict

    def covers(self, row, *, strict=False):
        is_taken = strict or self.strict or self.book.is_filled(row)
        return is_taken and self.book.assumed.holds(row) and self.assumed.holds(row)

    @cached_property
    def inputs(self):
        """For each row of the table: it alone, or else it with each change of the columns."""
        tests, names = [*self.book.tests, *self.assumed.tests], [x.name for x in self.claim.varied]
        probes = (
            [*x.probes([c for test in tests if test.name == x.name for c in test.constants]), None]
            for x in self.claim.varied
        )
        changes = [dict(zip(names, values, strict=True)) for values in product(*probes)]
        return [
            [(row, self.book.answered(row | change)) for change in changes] if names else [(row,)]
            for row in map(self.book.answered, self.trial.case.rows)
        ]

    @cached_property
    def broken(self):
        return [[rows for rows in some if self.claim.is_broken(*rows)] for some in self.inputs]

    def check(self, verdict):
        assert verdict.verdict != "unknown", verdict
        if verdict.verdict == "refuted":
            self.check_counterexample(verdict)
            return
        own = self.trial.described["assumptions"]
        is_assumed = any(assumption not in own for assumption in verdict.assumptions)
        for rows in (rows for some in self.broken for rows in some):
            assert not all(self.covers(x, strict=verdict.strictly) for x in rows), (verdict, rows)
            if verdict.proved and not is_assumed:
                assert any(row[OUTPUT] is None for row in rows), (verdict, rows)
        if verdict.verdict == "vacuous":
            for rows in (rows for some in self.inputs for rows in some):
                is_met = self.claim.is_pair(*rows) if rows[1:] else self.claim.premise.holds(*rows)
                assert not (is_met and all(map(self.covers, rows))), (verdict, rows)

    def check_counterexample(self, verdict):
        trial, shown = self.trial, [verdict.counterexample, verdict.other]
        shown = shown if self.claim.varied else shown[:1]
        said = [label_of(x[OUTPUT]) for x in (verdict.prediction, verdict.other_prediction) if x]
        assert trial.replayed(trial.model, *shown) == said, verdict
        rows = [self.meant(row) | {OUTPUT: y} for row, y in zip(shown, said, strict=True)]
        assert all(map(self.covers, rows)), verdict
        assert self.claim.is_broken(*rows), verdict
        differing = {name for name in shown[0] if rows[0][name] != rows[-1][name]}
        assert differing <= {column.name for column in self.claim.varied}, verdict

    def meant(self, shown):
        """A column of which nothing is asked but whether it is blank may be shown as anything."""
        subject, row = self.claim.subject or TRUE, dict.fromkeys(self.trial.case.rows[0])
        tests = [*self.book.tests, *self.assumed.tests, *subject.tests]
        compared = {test.name for test in tests if not test.is_missing}
        for name, cell in shown.items():
            is_read = cell is not None and (name in compared or self.is_ordered(name))
            row[name] = self.trial.case.column(name).meant(cell) if is_read else cell
        return row

    def is_ordered(self, name):
        return self.claim.kind == "monotone" and self.claim.varied[0].name == name

    def check_count(self, verdict):
        count = sum(any(all(map(self.covers, rows)) for rows in some) for some in self.broken)
        if not any(note.startswith("Not every change was tried") for note in verdict.notes):
            assert verdict.violations == count, verdict


CHECKS = [
    check_predictions,
    check_training,
    check_printed_rules,
    check_shortened_rules,
    check_circuit,
    check_exports,
    check_explanations,
    check_difference,
    check_verdicts,
]
EXERCISED = [
    *("bare", "written", "learnt", *messy.KINDS),
    *("no rule holds", "unfamiliar blank", "answered blank", "unseen category"),
    *("circuit", "advice", "equivalent", "different"),
    *(run.__name__ for run in engines.ENGINES if run not in SERVERS),
    *map(" ".join, product(["formula", "independent", "monotone", "strictly"], VERDICTS)),
]


def test_every_way_to_ask_agrees_with_the_oracle(tmp_path):
    met = Counter()
    for seed in SEEDS:
        (folder := tmp_path / str(seed)).mkdir()
        try:
            trial = Trial(seed, folder)
            for check in CHECKS:
                trial.case.rng.seed(seed)  # So that a check can be run alone.
                check(trial)
        except Exception as error:
            error.add_note(f"The seed is {seed}, and its files are in {folder}.")
            raise
        met += trial.met
    assert [name for name in EXERCISED if not met[name]] == []
