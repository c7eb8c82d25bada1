"""The torch modules: circuit layers, encoders, reasoners, and the model that joins them."""

from nesy.nn.circuit_layer import CircuitLayer, semantic_loss
from nesy.nn.concept_model import ConceptModel
from nesy.nn.encoders.shared import SharedEncoder
from nesy.nn.reasoners.cmr import CMR
from nesy.nn.reasoners.rule_layer import RuleLayer

__all__ = ["CMR", "CircuitLayer", "ConceptModel", "RuleLayer", "SharedEncoder", "semantic_loss"]
