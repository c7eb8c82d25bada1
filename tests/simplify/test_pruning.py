import itertools

import numpy as np
import pytest

import nesy
from nesy.language.printing import theory_text
from nesy.simplify.pruning import prune

VOCABULARY = {"a": bool, "b": bool, "size": [1, 2, 3]}
ROWS = np.array(list(itertools.product(range(2), range(2), range(3))))


def pruned(text, rows, labels):
    theory = nesy.parse_theory(text, VOCABULARY, outputs={"y": [0, 1]})
    return theory_text(prune(theory, rows, np.array(labels)[:, None])).splitlines()


def test_needless_literals_and_wrong_unused_or_repeated_rules_go():
    text = """
        y = 1 if a and b and size = 1. y = 1 if a and b and size != 1 and size != 2.
        y = 1 if not a. y = 1 if size = 1 and size = 2.
        y = 0 if not a. y = 0 if not a. y = 0 if a and not b and size in {1, 2, 3}."""
    rules = pruned(text, ROWS, ROWS[:, 0] & ROWS[:, 1])
    assert rules == ["y = 0 if not a.", "y = 0 if not b.", "y = 1 if a and b."]


def test_rules_are_not_widened_into_conflict_where_there_is_no_data():
    text = "y = 0 if not a and not b. y = 1 if a and b."
    rules = pruned(text, np.array([[0, 0, 0], [1, 1, 0], [1, 0, 0]]), [0, 1, -1])
    assert rules == ["y = 0 if not b.", "y = 1 if b."]


def test_a_selector_that_is_needed_is_not_dropped():
    with pytest.raises(nesy.InputError, match="can both hold"):
        pruned("y = 0 if a. y = 1 if b.", np.array([[1, 0, 0], [0, 1, 0]]), [0, 1])
