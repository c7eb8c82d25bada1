"""The torch modules: circuit layers, encoders, reasoners, and the model that joins them."""

from nesy.logic.positions import Positions
from nesy.nn.circuit_layer import CircuitLayer, semantic_loss
from nesy.nn.concept_model import ConceptModel
from nesy.nn.concepts import Concepts
from nesy.nn.encoders.autoregressive import Autoregressive
from nesy.nn.encoders.cbm import CBM
from nesy.nn.encoders.cem import CEM
from nesy.nn.encoders.ecbm import ECBM
from nesy.nn.encoders.glancenet import GlanceNet
from nesy.nn.encoders.intcem import IntCEM
from nesy.nn.encoders.labelfree import LabelFree
from nesy.nn.encoders.labo import LaBo
from nesy.nn.encoders.mixcem import MixCEM
from nesy.nn.encoders.posthoc import PostHoc
from nesy.nn.encoders.probcbm import ProbCBM
from nesy.nn.encoders.shared import SharedEncoder
from nesy.nn.encoders.stochastic import Stochastic
from nesy.nn.encoders.whitening import Whitening
from nesy.nn.ensemble import Ensemble
from nesy.nn.interventions import intervention_curve, next_concept
from nesy.nn.mitigations import Reconstruction, diversity_loss, entropy_loss
from nesy.nn.programs.model import ProgramModel
from nesy.nn.reasoners.cmr import CMR
from nesy.nn.reasoners.custom import CustomReasoner
from nesy.nn.reasoners.dcr import DCR
from nesy.nn.reasoners.len import LEN
from nesy.nn.reasoners.linear import SENN, Linear
from nesy.nn.reasoners.rule_layer import RuleLayer

__all__ = [
    "CBM",
    "CEM",
    "CMR",
    "DCR",
    "ECBM",
    "LEN",
    "SENN",
    "Autoregressive",
    "CircuitLayer",
    "ConceptModel",
    "Concepts",
    "CustomReasoner",
    "Ensemble",
    "GlanceNet",
    "IntCEM",
    "LaBo",
    "LabelFree",
    "Linear",
    "MixCEM",
    "Positions",
    "PostHoc",
    "ProbCBM",
    "ProgramModel",
    "Reconstruction",
    "RuleLayer",
    "SharedEncoder",
    "Stochastic",
    "Whitening",
    "diversity_loss",
    "entropy_loss",
    "intervention_curve",
    "next_concept",
    "semantic_loss",
]
