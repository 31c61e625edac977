"""What passes and lowerings need to know about a whole function or module."""

from .aliasing import Access, AccessType, AliasAnalysis
from .checks import check_module
from .liveness import Liveness
from .places import Place
from .streams import streams_to_host

__all__ = [
    "Access",
    "AccessType",
    "AliasAnalysis",
    "Liveness",
    "Place",
    "check_module",
    "streams_to_host",
]
