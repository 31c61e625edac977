"""What passes and lowerings need to know about a whole function or module."""

from .aliasing import Access, AccessType, AliasAnalysis
from .calls import initializers_of
from .checks import check_module
from .expansion import CallExpansion
from .hazards import VariableHazards
from .liveness import Liveness, liveness_through_calls
from .places import Place
from .streams import streams_to_host

__all__ = [
    "Access",
    "AccessType",
    "AliasAnalysis",
    "CallExpansion",
    "Liveness",
    "Place",
    "VariableHazards",
    "check_module",
    "initializers_of",
    "liveness_through_calls",
    "streams_to_host",
]
