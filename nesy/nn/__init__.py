"""The torch modules: circuit layers, encoders, reasoners, and the model that joins them."""

from nesy.nn.circuit_layer import CircuitLayer, semantic_loss
from nesy.nn.concept_model import ConceptModel
from nesy.nn.concepts import Concepts
from nesy.nn.encoders.cbm import CBM
from nesy.nn.encoders.cem import CEM
from nesy.nn.encoders.shared import SharedEncoder
from nesy.nn.ensemble import Ensemble
from nesy.nn.interventions import intervention_curve
from nesy.nn.mitigations import Reconstruction, diversity_loss, entropy_loss
from nesy.nn.programs.model import ProgramModel
from nesy.nn.reasoners.cmr import CMR
from nesy.nn.reasoners.dcr import DCR
from nesy.nn.reasoners.len import LEN
from nesy.nn.reasoners.linear import SENN, Linear
from nesy.nn.reasoners.rule_layer import RuleLayer

__all__ = [
    "CBM",
    "CEM",
    "CMR",
    "DCR",
    "LEN",
    "SENN",
    "CircuitLayer",
    "ConceptModel",
    "Concepts",
    "Ensemble",
    "Linear",
    "ProgramModel",
    "Reconstruction",
    "RuleLayer",
    "SharedEncoder",
    "diversity_loss",
    "entropy_loss",
    "intervention_curve",
    "semantic_loss",
]
