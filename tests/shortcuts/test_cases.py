"""Counts and plans that were published, or worked out independently."""

import functools
import itertools
import json
import math
from fractions import Fraction
from pathlib import Path

import pytest

import nesy
from tests.shortcuts.tasks import rows_of, theory_for_case

HERE = Path(__file__).parent
CASES = {case["name"]: case for case in json.loads((HERE / "shortcut_counts.json").read_text())}
PLANS = json.loads((HERE / "annotation_plans.json").read_text())


@functools.cache
def theory(name):
    return theory_for_case(CASES[name])


def analyse(name, key, more=(), **options):
    case = CASES[name]
    prior = nesy.AlignmentPrior(
        family=key.removesuffix("_injective"), injective=key.endswith("injective"), **options
    )
    rows = rows_of(case["concepts"], case["support"])
    return nesy.find_shortcuts(theory(name), support=rows and [*rows, *more], prior=prior)


@pytest.mark.parametrize("name", CASES)
def test_counts(name):
    sizes = CASES[name]["concepts"]
    for key, count in CASES[name]["counts"].items():
        if key == "permuted_params_total":  # This counts some functions several times.
            continue
        found = analyse(name, key.removesuffix("_total"))
        free = {
            (sizes[concept] if key.startswith("shared") else concept, sizes[concept], value)
            for concept, values in found.unseen.items()
            for value in values
        }
        factor = math.prod(size for _, size, _ in free) if key.endswith("total") else 1
        assert (found.maps * factor, found.exact) == (count, True), key
        assert found.identified == (found.maps == 1)


@pytest.mark.parametrize("plan", [plan for plan in PLANS if "maps" in plan])
def test_plans(plan):
    found = analyse(plan["case"], plan["family"])
    assert found.maps == plan["maps"]
    assert len(found.annotate) == plan["min_value_annotations"]
    assert len(found.annotate_examples) == plan["min_example_annotations"]
    assert all(found.minimal.values())
    pinned = {name: [v for other, v in found.annotate if other == name] for name in "ab"}
    assert analyse(plan["case"], plan["family"], pinned=pinned).identified
    if "all_optimal_sets" in plan:
        assert sorted(value for _, value in found.annotate) in plan["all_optimal_sets"]
        values = range(CASES[plan["case"]]["concepts"]["a"])
        assert plan["all_optimal_sets"] == [
            list(chosen)
            for chosen in itertools.combinations(values, len(found.annotate))
            if analyse(plan["case"], "shared", pinned={"a": chosen}).identified
        ]
    for value, row in found.meanings["a"].items() if "all_maps" in plan else ():
        images = [image[value] for image in plan["all_maps"]]
        assert row == pytest.approx({x: images.count(x) / len(images) for x in images})
    if pairs := plan.get("single_extra_labelled_pairs_that_remove_every_shortcut"):
        [example] = found.new_examples
        assert sorted(example.values()) in pairs
        assert analyse(plan["case"], plan["family"], [example]).identified


@pytest.mark.parametrize("plan", [plan for plan in PLANS if "posterior_identity" in plan])
def test_posteriors(plan):
    found = analyse(
        plan["case"],
        plan["family"],
        annotated={"b": plan["annotated"]},
        error=float(Fraction(plan["annotation_error"])),
        moved=Fraction(plan["weight_per_moved_value"]),
    )
    assert found.posterior_intended == Fraction(plan["posterior_identity"])
