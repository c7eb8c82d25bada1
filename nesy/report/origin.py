"""Which file a model or a table came from."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Origin:
    """A file's name and SHA-256. What was given in memory has neither."""

    name: str | None = None
    sha256: str | None = None

    @staticmethod
    def of(given: Any) -> "Origin":
        if not isinstance(given, str | os.PathLike):
            return Origin()
        if not os.path.isfile(given):  # A pipe cannot be read a second time.
            return Origin(Path(given).name)
        with open(given, "rb") as file:
            return Origin(Path(given).name, hashlib.file_digest(file, "sha256").hexdigest())
