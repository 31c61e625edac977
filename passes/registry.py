"""Every pass of this folder but the allocator, which goes with lowering."""

from .base import Pass
from .convolution import (
    DecomposeConvPass,
    FoldScalesPass,
    FoldTrainedScalesPass,
    SpreadTapsPass,
    WinogradPass,
)
from .devices import CopyBetweenDevicesPass, PlacePass
from .fitting import FitScratchPass, FitVariablesPass
from .freeze import FreezePass
from .fuse import FuseAttentionPass, FuseElementwisePass, FuseEpiloguesPass
from .hoist import HoistPass
from .inplace import CheckAmbiguityPass, FunctionalizePass, InplacePass
from .ipu import EstimatePass, MapToTilesPass, PlanMultiConvPass, SetChipPass
from .micro_batches import OrderMicroBatchesPass, SerializeBatchPass, SerializeStepPass
from .outline import OutlinePass
from .pack_weights import PackWeightsPass
from .phasing import PHASING_PASSES
from .recognize import RecognizePass
from .replicas import REPLICA_PASSES
from .simplify import SimplifyPass
from .splitting import SinkWeightsPass, SplitTensorsPass
from .training import TRAINING_PASSES

PASSES: tuple[type[Pass], ...] = (
    CheckAmbiguityPass,
    FunctionalizePass,
    FreezePass,
    SimplifyPass,
    RecognizePass,
    PlacePass,
    SerializeBatchPass,
    OrderMicroBatchesPass,
    CopyBetweenDevicesPass,
    SerializeStepPass,
    DecomposeConvPass,
    FoldScalesPass,
    FoldTrainedScalesPass,
    SpreadTapsPass,
    WinogradPass,
    PackWeightsPass,
    HoistPass,
    FuseElementwisePass,
    FuseEpiloguesPass,
    FuseAttentionPass,
    *TRAINING_PASSES,
    *REPLICA_PASSES,
    *PHASING_PASSES,
    SinkWeightsPass,
    SplitTensorsPass,
    FitVariablesPass,
    FitScratchPass,
    OutlinePass,
    InplacePass,
    SetChipPass,
    PlanMultiConvPass,
    MapToTilesPass,
    EstimatePass,
)
