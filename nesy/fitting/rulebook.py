"""Learning a decision list whose rules test a table's own columns."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from nesy.errors import InputError
from nesy.fitting.features import class_weights_of, vocabulary_of
from nesy.fitting.options import RuleOptions, no_learning
from nesy.fitting.reading import LabelledTable
from nesy.language.binding import PRESENCE
from nesy.language.literals import is_name
from nesy.language.reading import read_theory
from nesy.language.syntax import RuleText
from nesy.logic.abstention import allowing_blanks, refusing_blanks
from nesy.logic.dates import SPANS
from nesy.logic.formula import Formula, Literal, fold, names_in, score_of, walk, with_args
from nesy.logic.properties import Independent, Monotone
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary
from nesy.model.model import Model
from nesy.model.unread import without_unread_cells
from nesy.proofs.setting import read_setting
from nesy.proofs.verdict import Verdict
from nesy.proofs.verify import verify
from nesy.records.fitted import Fitted
from nesy.simplify.discretisation import named_values
from nesy.training.cegis.learning import Requirements
from nesy.training.decision_lists.learning import Goal, learn
from nesy.training.decision_lists.thresholds import roundest_moment
from nesy.training.examples import Examples
from nesy.training.ranking.lists import ListLimits
from nesy.training.ranking.required import learn_required
from nesy.training.ranking.search import ranked


class RulebookLearner:
    """Making one refuses whatever can be refused before the search."""

    def __init__(self, data: LabelledTable, options: RuleOptions) -> None:
        self.data, self.options, self.examples = data, options, data.examples[data.kept]
        self.written = _starting_theory(data, self.examples, options)
        if options.written is not None and not options.learn and not self.written.rules:
            raise InputError(
                f"{options.written.name} holds no rule, and {no_learning()} needs some."
            )
        self.goal = Goal(
            max_rules=options.max_rules,
            max_literals=options.max_literals,
            class_weights=class_weights_of(options.class_weight, data.target, self.examples),
            seed=options.seed,
        )
        self.requirements = None
        if options.required is not None and options.learn:
            labels = self.examples.labels
            self.requirements = Requirements.of(options.required, self.written, data.fitted, labels)

    def search(self, examples: Examples) -> Theory:
        """The rules that decide, with those that only rank among them."""
        if not self.options.learn:
            return self.written
        if self.requirements is None:
            theory = learn(self.written, examples, self.goal)
            limits = ListLimits.after(self.written, theory)
            return ranked(theory, examples, self.goal, limits) if self.options.ranks else theory
        if not self.options.ranks and not self.requirements.on_probabilities:
            return self.requirements.learn(examples, self.goal)

        def verdicts(theory: Theory) -> list[Verdict]:
            return verify(self._model_of(theory, examples), self.options.required)

        # Rules that lack some rows only serve to measure, and must not fail a fit that succeeded.
        must_meet = len(examples) == len(self.examples)
        return learn_required(self.requirements, examples, self.goal, verdicts, must_meet=must_meet)

    def learn(self, examples: Examples) -> Model:
        """The model of these rows. It meets the requirements, but is not yet certified."""
        return replace(
            self._model_of(self.search(examples), examples), digests=(self.data.digest(),)
        )

    def _model_of(self, theory: Theory, examples: Examples) -> Model:
        fitted, required = self.data.fitted, self.options.required
        theory = _finished(theory, self.written, examples, fitted, required)
        unweighted = replace(examples, weights=np.ones(len(examples)))
        is_given = theory.links and any(score_of(rule.body) for rule in self.written.rules)
        fitted = replace(
            fitted,
            counts=None if theory.links else examples.counts(theory),
            rows=None if theory.links else unweighted.counts(theory),
            class_weights=None if is_given else self.goal.class_weights,  # No weight moved those.
            row_weight=float(examples.weights.sum() / examples.evidence.sum()),
        )
        return Model(theory, fitted)


def _starting_theory(data: LabelledTable, examples: Examples, options: RuleOptions) -> Theory:
    """The table's columns, with any written rules."""
    vocabulary, outputs = vocabulary_of(examples.cells, data.table), Vocabulary([data.target])
    written, required = options.written, options.required
    declared = {name for x in (written, required) if x for name in _tested_for_blanks(x)}
    vocabulary = allowing_blanks(vocabulary, vocabulary.names if options.strict else declared)
    return read_theory(written, vocabulary, outputs) if written else Theory(vocabulary, outputs)


def _tested_for_blanks(source: RuleText) -> Iterator[str]:
    """The columns of `blank_never_helps`, `missing` and `not decided` or, in a rule, `decided`.

    A property that asks for `decided(c)` wants no answer on a blank, and so declares none.
    """
    for statement in (x for x in source.statements() if x.kind in ("rule", "property")):
        for node in walk([statement.args[-1]]):
            if node.kind == "call" and node.token.lower() == "blank_never_helps":
                yield from (source.name_of(x) for x in node.args[1:] if is_name(x))
            call, wanted = (node.args[0], "decided") if node.kind == "not" else (node, "missing")
            tests = PRESENCE if statement.kind == "rule" else (wanted,)
            if call.kind == "call" and call.token.lower() in tests and is_name(call.args[0]):
                yield source.name_of(call.args[0])


def _finished(
    theory: Theory, written: Theory, examples: Examples, fitted: Fitted, required: RuleText | None
) -> Theory:
    """It abstains on blanks that training never had, and holds no cell of an unread column."""
    tested: Collection[str] = ()
    if required is not None:
        claims = (x.claim for x in read_setting(Model(theory, fitted), required).properties)
        tested = names_in(x for x in claims if not isinstance(x, Independent | Monotone))
    # A requirement has a say in the thresholds, and they must not move after it.
    theory = theory if required else _with_round_dates(theory, written, examples)
    # Rules may name a category that training lacked. Listed, it matches in any letter case.
    formulas = [*(rule.body for rule in theory.rules), *theory.assumptions]
    concepts = (
        replace(c, values=named_values(c, formulas)) if c.name in theory.names_read else c
        for c in theory.vocabulary
    )
    theory = replace(theory, vocabulary=Vocabulary(concepts))
    return without_unread_cells(refusing_blanks(theory, tested))


def _with_round_dates(theory: Theory, written: Theory, examples: Examples) -> Theory:
    """Learnt thresholds move to a round date or time, without passing any training cell."""

    def rounded(node: Formula, args: list[Formula]) -> Formula:
        if not isinstance(node, Literal) or node.op not in (">", "<="):
            return with_args(node, args)
        if (unit := theory.vocabulary[node.concept].unit) not in SPANS:
            return node
        cells = np.asarray(examples.cells[node.concept])
        below, above = cells[cells <= node.value], cells[cells > node.value]
        if not len(below) or not len(above):
            return node
        return replace(node, value=roundest_moment(int(below.max()), int(above.min()), unit))

    count = sum(not rule.is_default for rule in written.rules)
    bodies = fold([rule.body for rule in theory.rules[count:]], rounded)
    learnt = (replace(x, body=body) for x, body in zip(theory.rules[count:], bodies, strict=True))
    return replace(theory, rules=(*theory.rules[:count], *learnt))
