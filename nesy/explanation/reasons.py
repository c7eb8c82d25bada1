"""The part of a row that forces a decision."""

from nesy.circuit.circuit import Circuit
from nesy.logic.vocabulary import Value, World


def sufficient_reason(circuit: Circuit, world: World, output: str) -> dict[str, Value]:
    """Concept values that make the output hold whatever the others are. None can be left out.

    The output must hold in `world`. Counting is exact, so no rare exception is rounded away.
    """
    checked = circuit.vocabulary.checked(world)
    kept = {name: value for name, value in checked.items() if value is not None}
    completions = 1
    if circuit.model_count(output, evidence=kept) != completions:
        raise ValueError(f"{output} does not hold in {world}")
    for concept in circuit.vocabulary:
        others = {name: value for name, value in kept.items() if name != concept.name}
        if circuit.model_count(output, evidence=others) == completions * len(concept.values):
            kept, completions = others, completions * len(concept.values)
    return kept
