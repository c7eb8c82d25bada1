"""The choice of learner for a plain table."""

from nesy.errors import InputError
from nesy.fitting.options import RuleOptions
from nesy.fitting.reading import LabelledTable
from nesy.fitting.rulebook import RulebookLearner


def learner_for(data: LabelledTable, options: RuleOptions) -> RulebookLearner:
    if options.is_additive:
        raise InputError("A linear reasoner needs concepts.")
    return RulebookLearner(data, options)
