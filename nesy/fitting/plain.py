"""Learning, proving and measuring a model whose rules test a table's own columns."""

import sys

import numpy as np

from nesy.data.cells import Categories
from nesy.errors import NesyError, counted
from nesy.fitting.copies import groups_of
from nesy.fitting.cutoffs import OperatingPoint
from nesy.fitting.features import warn_of_unpredicted
from nesy.fitting.options import RuleOptions
from nesy.fitting.reading import LabelledTable, TableLike
from nesy.fitting.rulebook import RulebookLearner
from nesy.fitting.scorecard import learner_for
from nesy.model.dataset import Dataset
from nesy.model.measuring import measured
from nesy.model.model import Model
from nesy.model.predictions import Predictions
from nesy.proofs.verdict import Verdict
from nesy.training.cegis.learning import certified
from nesy.training.decision_lists.learning import is_truth_table
from nesy.training.holdout import held_out

_FEWEST_TO_SPLIT = 10
_CLASH = (
    "Without the cut-off, all are proved. Choose another cut-off, or write a rule for the rows "
    "that the requirement is about: rules come before the scores, and no cut-off moves them."
)
_WHOLE = (
    "The rows are a whole truth table, and the saved rules fit every one. The held-out figures are "
    "of rules that lacked part of it, so they matter only if the labels are noisy."
)


def fit_all(learner: RulebookLearner) -> tuple[Model, list[Verdict]]:
    """The model of all the rows, and the proofs of its requirements."""
    options, point = learner.options, OperatingPoint.of(learner)
    model = learnt = learner.learn(learner.examples)
    if point is not None:
        model = point.applied(learnt, learner.examples, groups_of(learner.data))
        point.check(model)
    verdicts: list[Verdict] = []
    if options.required is not None:
        try:
            model, verdicts = certified(model, options.required)
        except NesyError as error:
            if point is None or not point.is_proved(learnt):
                raise
            raise type(error)(f"{error}\n{_CLASH}") from None
    assert model.fitted is not None
    warn_of_unpredicted(
        model.theory(),
        learner.examples,
        model.fitted.class_weights,
        learnt=options.learn,
        cutoff="absent" if point is None else "given",
    )
    return model, verdicts


def fit_plain(
    data: LabelledTable, validation: TableLike | None, options: RuleOptions, progress: bool
) -> Model:
    """The rules learn from all rows. Without a validation table, a second fit measures them."""
    learner = learner_for(data, options)
    examples, written, groups = learner.examples, learner.written, groups_of(learner.data)
    unseen = None if validation is None else data.validation(validation, written)
    if progress:
        size = f"{counted(len(examples), 'row')} of {counted(len(written.vocabulary), 'column')}"
        print(f"{'Learning from' if options.learn else 'Counting on'} {size}...", file=sys.stderr)
    model, verdicts = fit_all(learner)
    if unseen is not None:
        found = model.run(model.dataset(unseen.table))
        found.blanks.warn(unseen.table)
        scores = measured(found, unseen.labels, unseen.weights)
        return data.summarised(model, scores, unseen.title, verdicts)

    test = held_out(examples.labels, groups, options.seed) & (len(examples) >= _FEWEST_TO_SPLIT)
    theory, trial, rival = model.theory(), examples[test], model
    if test.any():
        if progress and options.learn:
            print("Learning again without a fifth of them, to measure...", file=sys.stderr)
        rival = learner.learn(seen := examples[~test])
        if point := OperatingPoint.of(learner):  # It too is chosen without the held-out rows.
            rival = point.applied(rival, seen, groups[~test])
    found = Predictions(rival.theory(), rival.fitted, Dataset(), (trial.cells, len(trial)))
    scores = measured(found, Categories(data.target.values, trial.labels), trial.weights)
    if not options.learn:
        title = "nothing was learnt; whoever wrote the rules may have seen these rows"
        return data.summarised(model, scores, title, verdicts)
    title = "rules learnt in the same way without them; the saved rules learnt from all rows"
    is_exact = (examples.predicted(theory) == examples.labels).all()
    is_whole = is_exact and scores.rows and scores.accuracy < 1 and is_truth_table(examples)
    notes = [_WHOLE] if is_whole else []
    if data.roles.groups is None and (copies := len(groups) - len(np.unique(groups))):
        notes.append(
            f"The table has {counted(copies, 'repeated row')}. No held-out row has a copy among "
            "those that were learnt from, unless its values are all common."
        )
    return data.summarised(model, scores, title, verdicts, notes=notes)
