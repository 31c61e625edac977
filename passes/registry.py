"""Every pass of this folder but the allocator, which goes with lowering."""

from .base import Pass
from .batch_serialization.order import OrderMicroBatchesPass
from .batch_serialization.serialize import SerializeBatchPass, SerializeStepPass
from .canonicalize.recognize import RecognizePass
from .canonicalize.simplify import SimplifyPass
from .convolution.decompose import DecomposeConvPass
from .convolution.spread_taps import SpreadTapsPass
from .convolution.winograd import WinogradPass
from .fuse.attention import FuseAttentionPass
from .fuse.elementwise import FuseElementwisePass
from .fuse.epilogues import FuseEpiloguesPass
from .inplace.ambiguity import CheckAmbiguityPass
from .inplace.automatic import InplacePass
from .inplace.functionalize import FunctionalizePass
from .outline.outline import OutlinePass
from .phasing.assign import AssignPhasesPass
from .phasing.device_copies import CopyBetweenDevicesPass
from .phasing.mirror import MirrorPhasesPass
from .phasing.order import OrderPhasesPass
from .phasing.place import PlacePass
from .phasing.schedule import SchedulePhasesPass
from .replicas.loss import ShareLossPass
from .replicas.reduce import ReducePass
from .replicas.shard import ShardPass
from .streaming.by_budget.fit_scratch import FitScratchPass
from .streaming.by_budget.fit_variables import FitVariablesPass
from .streaming.by_budget.sink_weights import SinkWeightsPass
from .streaming.by_budget.splitting.split import SplitTensorsPass
from .streaming.by_phase.locate import AnnotateLocationsPass, LocatePass
from .streaming.by_phase.stream_activations import StreamActivationsPass
from .streaming.by_phase.stream_variables import StreamVariablesPass
from .streaming.io_copies import CopyThroughIoTilesPass
from .streaming.merge import MergeExchangesPass
from .streaming.overlap import OverlapTransfersPass
from .streaming.rows import AssignRowsPass
from .tile.ipu.mapping import MapToTilesPass, SetChipPass
from .tile.ipu.multi_conv import PlanMultiConvPass
from .tile.ipu.profile import EstimatePass
from .training.add_optimizer import AddOptimizerPass
from .training.autodiff.differentiate import DifferentiatePass
from .training.expand_random import ExpandRandomPass
from .training.loss import SelectLossPass
from .training.recompute import RecomputePass
from .training.trainables.choose import ChooseTrainablesPass
from .weights.fold_scales import FoldScalesPass, FoldTrainedScalesPass
from .weights.freeze import FreezePass
from .weights.hoist import HoistPass
from .weights.pack import PackWeightsPass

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
    SelectLossPass,
    ChooseTrainablesPass,
    DifferentiatePass,
    RecomputePass,
    AddOptimizerPass,
    ExpandRandomPass,
    ShareLossPass,
    ReducePass,
    ShardPass,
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
