import numpy as np
import pytest

from nesy.conversion.rounding import float32_cuts, last_failing


@pytest.mark.parametrize("strict", [False, True])
def test_a_cut_is_the_last_float64_that_passes_the_float32_test(strict):
    generator = np.random.default_rng(0)
    narrow = generator.integers(2**32, size=2000, dtype=np.uint32).view(np.float32)
    narrow = narrow[np.isfinite(narrow)].astype(float)
    largest, least = float(np.finfo(np.float32).max), 2.0**-149
    special = np.array([0, 1, 0.1, least, least / 3, 2.0**-126, 2**24 + 1, largest, 1e39, 1e300])
    thresholds = np.concatenate([narrow, narrow * (1 + 1e-8), special, -special])
    cuts = np.array(float32_cuts(thresholds, strict=strict))
    passes = np.less if strict else np.less_equal
    with np.errstate(over="ignore"):
        assert passes(cuts.astype(np.float32), thresholds).all()
        assert not passes(np.nextafter(cuts, np.inf).astype(np.float32), thresholds).any()


def test_only_an_overflow_fails_to_be_under_infinity():
    infinity = np.array([np.inf])
    assert float32_cuts(infinity) == [np.finfo(float).max]
    assert float32_cuts(infinity, strict=True) == [np.nextafter(2.0**128 - 2.0**103, 0)]


def test_bisection_finds_the_last_float():
    assert last_failing(lambda x: 1 + x > 1, "float64", 1) == 2.0**-53
    assert last_failing(lambda x: x >= 0.5, "float32", 1) == 0.5 - 2.0**-25
