"""What passes and lowerings need to know about a whole function or module."""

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
