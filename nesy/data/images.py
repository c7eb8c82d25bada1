"""Labelled images, and examples that are made of several."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Images:
    """`pixels` is `[..., height, width]`, from 0 to 1, and `classes` is `[...]`."""

    pixels: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: np.ndarray) -> "Images":
        return Images(self.pixels[index], self.classes[index])

    def split(self, share: float, rng: np.random.Generator) -> tuple["Images", "Images"]:
        """That share of each class, and the rest.

        Split before calling `groups`, or one image will turn up on both sides.
        """
        first = np.zeros(len(self), bool)
        for label in np.unique(self.classes):
            members = rng.permutation(np.flatnonzero(self.classes == label))
            first[members[: round(share * len(members))]] = True
        return self[first], self[~first]

    def groups(self, count: int, size: int, rng: np.random.Generator) -> "Images":
        """`[count, size]` images, drawn at random."""
        return self[rng.integers(len(self), size=(count, size))]


def handwritten_digits() -> Images:
    """The 1,797 digits of 8 x 8 pixels that come with scikit-learn (Alpaydin and Kaynak, UCI)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Images((digits.images / 16).astype(np.float32), digits.target.astype(np.int64))
