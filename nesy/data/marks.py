"""Whether a table's decimal mark is the point or the comma."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from nesy.data.numbers import looks_numeric, parse_numbers
from nesy.errors import InputError, warn


class Marks:
    """`given` is the mark that the user named, and `trained` that of a model's training table."""

    def __init__(
        self, frame: pd.DataFrame, missing: set[str], given: str | None, trained: str | None
    ) -> None:
        self.given, self.trained = given, trained
        self._frame, self._missing = frame, missing
        self._has_semicolons = frame.attrs.get("separator") == ";"
        self._has_read_commas = False

    @property
    def to_remember(self) -> str | None:
        """What a model should know of the columns read so far, to read later tables alike."""
        return self.given or ("," if self._has_read_commas and "." not in self._shown else None)

    def parse(self, texts: Sequence[str], typed: Collection[str], column: str) -> np.ndarray:
        """The numbers, with NaN for a text that is none. `typed` cells were stored as numbers."""
        point, has_commas = parse_numbers(texts, "."), "," in "".join(texts)
        if self.given == "." or all(text in typed for text in texts):
            return point
        if not (has_commas or self._mark == "," or (not self._mark and self._may_group(texts))):
            return point
        comma = np.where([text in typed for text in texts], point, parse_numbers(texts, ","))
        lead = int(np.isnan(comma).sum() - np.isnan(point).sum())
        if self.given and has_commas:
            mark: str | None = ","
        elif lead:
            mark = "." if lead > 0 else ","
        elif not len(differing := np.flatnonzero(abs(point - comma) > 0)):
            return point
        elif not (mark := self._mark):
            at = differing[0]
            doubt = f"In {column}, {texts[at]!r} could be {point[at]:g} or {comma[at]:g}."
            if not (mark := self.trained):
                raise InputError(f"{doubt} Name the decimal mark with --decimal . or --decimal ,")
            warn(f"{doubt} Its mark is taken as {mark!r}, as in training. See --decimal.")
        self._has_read_commas |= mark == ","
        return comma if mark == "," else point

    def _may_group(self, texts: Sequence[str]) -> bool:
        """Whether 1.250 may be thousands: after a sign of decimal commas, or beside 950."""
        if self._has_semicolons or self.trained == "," or self._shown == {","}:
            return True
        return any(text[-4:-3] == "." and text.endswith("0") for text in texts) and any(
            text.isdecimal() and len(text) == 3 for text in texts
        )

    @property
    def _mark(self) -> str | None:
        """The mark that is beyond doubt. Alone, a column of "1,2" may be one of lists."""
        if self.given or len(self._shown) != 1:
            return self.given
        [mark] = self._shown
        return mark if mark == "." or self._has_semicolons or self.trained == "," else None

    @cached_property
    def _shown(self) -> set[str]:
        """The marks that some column's first rows have, and cannot be read without."""
        shown = set()
        for _, column in self._frame.head(1000).items():
            texts = list({x.strip() for x in column.tolist() if type(x) is str} - self._missing)
            if all(map(looks_numeric, texts)):
                readable = [m for m in ".," if not np.isnan(parse_numbers(texts, m)).any()]
                if len(readable) == 1 and readable[0] in "".join(texts):
                    shown.update(readable)
        return shown
