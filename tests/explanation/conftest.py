import pytest

from nesy.explanation import searches
from nesy.proofs import space


@pytest.fixture(params=["listed", "z3"])
def either_way(request, monkeypatch):
    """Small models are enumerated, so they are also put through what large ones get."""
    searches._by_rules.cache_clear()
    if request.param == "z3":
        monkeypatch.setattr(space, "_MOST_LISTED", 0)
        monkeypatch.setattr(space, "_SAMPLES", 2)
        monkeypatch.setattr(space, "_NEAR_EACH", 1)
