"""Cutting a run into phases, and keeping on disk what the present phase does not use."""

from .assign import AssignPhasesPass
from .io_copies import CopyThroughIoTilesPass
from .locate import AnnotateLocationsPass, LocatePass
from .merge import MergeExchangesPass
from .mirror import MirrorPhasesPass
from .order import OrderPhasesPass
from .overlap import OverlapTransfersPass
from .rows import AssignRowsPass
from .schedule import SchedulePhasesPass
from .stream_activations import StreamActivationsPass
from .stream_variables import StreamVariablesPass

PHASING_PASSES = (
    AnnotateLocationsPass,
    AssignPhasesPass,
    MirrorPhasesPass,
    OrderPhasesPass,
    LocatePass,
    StreamVariablesPass,
    StreamActivationsPass,
    CopyThroughIoTilesPass,
    SchedulePhasesPass,
    OverlapTransfersPass,
    MergeExchangesPass,
    AssignRowsPass,
)

__all__ = [
    "PHASING_PASSES",
    "AnnotateLocationsPass",
    "AssignPhasesPass",
    "AssignRowsPass",
    "CopyThroughIoTilesPass",
    "LocatePass",
    "MergeExchangesPass",
    "MirrorPhasesPass",
    "OrderPhasesPass",
    "OverlapTransfersPass",
    "SchedulePhasesPass",
    "StreamActivationsPass",
    "StreamVariablesPass",
]
