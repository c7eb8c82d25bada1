import numpy as np

from nesy.alignment.confusion import Confusion
from nesy.logic.vocabulary import Concept


def test_a_value_is_misread_if_another_is_read_more_often():
    concept = Concept("size", ("small", "medium", "large", "unseen"))
    confusion = Confusion.of(concept, np.array([0, 0, 1, 1, 1, 2]), np.array([0, 1, 2, 2, 1, 2]))
    assert (confusion.accuracy, confusion.misread) == (0.5, {"medium": "large"})
