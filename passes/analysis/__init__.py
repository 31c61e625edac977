"""What passes and lowerings need to know about a whole function or module."""

from .aliasing import Access, AliasAnalysis, Place
from .calls import initializers_of
from .checks import check_module
from .expansion import CallExpansion
from .hazards import VariableHazards
from .liveness import Liveness, liveness_through_calls
from .streams import streams_to_host

__all__ = [
    "Access",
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
