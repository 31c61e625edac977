"""Analyses: the questions that passes and lowerings ask about IR. None of them changes it."""

from .aliasing import Access, AliasAnalysis
from .calls import initializers_of
from .expansion import CallExpansion
from .hazards import VariableHazards
from .liveness import Liveness, liveness_through_calls
from .places import Place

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
