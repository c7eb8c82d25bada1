"""Learning a scorecard whose terms test a table's own columns, and the choice of learner."""

from dataclasses import replace

import numpy as np

from nesy.base.options import option
from nesy.errors import InputError
from nesy.fitting.options import RuleOptions, no_learning
from nesy.fitting.reading import LabelledTable
from nesy.fitting.rulebook import RulebookLearner
from nesy.logic.formula import score_of
from nesy.logic.scoring import scoring_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Concept
from nesy.model.model import Model
from nesy.model.scores import class_named, rarer
from nesy.proofs.setting import read_setting
from nesy.training.examples import Examples
from nesy.training.scorecards.learning import ScoreGoal, learn_scorecard
from nesy.training.scorecards.required import learn_required_scorecard


def learner_for(data: LabelledTable, options: RuleOptions) -> RulebookLearner:
    return (ScorecardLearner if options.is_additive else RulebookLearner)(data, options)


class ScorecardLearner(RulebookLearner):
    """It starts and finishes as a rulebook's learner does, but what it searches for is scores."""

    def __init__(self, data: LabelledTable, options: RuleOptions) -> None:
        super().__init__(data, options)
        check_written(self.written, options)
        self._goal = goal_of(options, data.target, self.examples, self.goal.class_weights)
        if options.learn:
            self._goal.room(self.written)

    def search(self, examples: Examples) -> Theory:
        if not self.options.learn:
            return _linked(self.written)
        if self.requirements is None or self.options.required is None:
            return learn_scorecard(self.written, examples, self._goal)
        setting = read_setting(Model(self.written, self.data.fitted), self.options.required)
        return learn_required_scorecard(self.requirements, setting.properties, examples, self._goal)


def goal_of(
    options: RuleOptions, target: Concept, examples: Examples, class_weights: np.ndarray | None
) -> ScoreGoal:
    positive = rarer(np.bincount(examples.labels, examples.weights, len(target.values)))
    return ScoreGoal(
        max_rules=options.max_rules,
        max_literals=options.max_literals,
        points=options.points,
        class_weights=class_weights,
        positive=positive if options.positive is None else class_named(options.positive, target),
    )


def check_written(written: Theory, options: RuleOptions) -> None:
    """Raise unless scores can follow the written rules or, with no learning, are among them."""
    name = "The rules" if options.written is None else options.written.name
    if not options.learn:
        if scoring_of(written, written.outputs.names[0]) is None:
            raise InputError(
                f"With {no_learning()} the written rules are the model, and {name} is no "
                f"scorecard. Give two classes or more a score each, or leave out "
                f"{option('reasoner', 'linear')}."
            )
    elif any(score_of(rule.body) for rule in written.rules):
        raise InputError(
            f"{name} has scores, which decide every row, so no more can be learnt after them. To "
            f"keep the scorecard as it is written, give {no_learning()}."
        )
    elif any(rule.is_default for rule in written.rules):
        raise InputError(
            f"{name} ends in 'otherwise', which would leave no row for the scores. Take that rule "
            "out."
        )


def _linked(written: Theory) -> Theory:
    """With the links spelt out, so that the scores give the probabilities and no counts do."""
    scoring = scoring_of(written, written.outputs.names[0])
    assert scoring is not None
    return replace(written, links=tuple(scoring.links.values()))
