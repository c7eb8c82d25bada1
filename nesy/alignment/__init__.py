"""Whether concepts mean what their names say.

`nesy.audit` asks the usual questions at once. The tools here each ask one, and load on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nesy.alignment.definitions.abstraction import CausalModel, causal_abstraction
    from nesy.alignment.definitions.closures import concept_closure, sound_translations
    from nesy.alignment.definitions.equivariance import inference_equivariance
    from nesy.alignment.definitions.sufficiency import sufficient_concepts
    from nesy.alignment.definitions.transformations import concept_equivariance
    from nesy.alignment.probing.enough import completeness
    from nesy.alignment.probing.leaks import leakage
    from nesy.alignment.probing.sensitivity import tcav

_HOMES = {
    "CausalModel": "definitions.abstraction",
    "causal_abstraction": "definitions.abstraction",
    "completeness": "probing.enough",
    "concept_closure": "definitions.closures",
    "concept_equivariance": "definitions.transformations",
    "inference_equivariance": "definitions.equivariance",
    "leakage": "probing.leaks",
    "sound_translations": "definitions.closures",
    "sufficient_concepts": "definitions.sufficiency",
    "tcav": "probing.sensitivity",
}
__all__ = [
    "CausalModel",
    "causal_abstraction",
    "completeness",
    "concept_closure",
    "concept_equivariance",
    "inference_equivariance",
    "leakage",
    "sound_translations",
    "sufficient_concepts",
    "tcav",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
