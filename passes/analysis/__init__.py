"""Analyses: the questions that passes and lowerings ask about IR. None of them changes it."""

from .calls import initializers_of
from .expansion import CallExpansion
from .memory.aliasing import Access, AliasAnalysis
from .memory.hazards import VariableHazards
from .memory.liveness import Liveness, liveness_through_calls
from .memory.places import Place

__all__ = [
    "Access",
    "AliasAnalysis",
    "CallExpansion",
    "Liveness",
    "Place",
    "VariableHazards",
    "initializers_of",
    "liveness_through_calls",
]
