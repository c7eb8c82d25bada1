from hypothesis import given, settings
from hypothesis import strategies as st

import nesy
from nesy.explanation.reasons import sufficient_reason
from tests.corpus import WORLDS, rulebooks


@settings(max_examples=40)
@given(rulebooks(), st.sampled_from(WORLDS))
def test_a_reason_forces_the_decision_and_no_part_of_it_does(book, world):
    decision = book.decide(world)
    output = "not decided(y)" if decision is None else f"y = {decision}"
    reason = sufficient_reason(nesy.Circuit.from_theory(book.theory), world, output)

    def forces(names):
        return all(
            book.decide(w) == decision for w in WORLDS if all(w[n] == world[n] for n in names)
        )

    assert reason.items() <= world.items()
    assert forces(reason)
    assert not any(forces(reason.keys() - {name}) for name in reason)
