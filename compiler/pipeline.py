"""The pipeline: every pass in its order, in five stages, each pass with when it runs and why there.

Sessions apply exactly these passes, and `abele plan --print-pipeline` prints them for `abele-opt`.
`import-onnx` comes before them, with the input shapes as its options.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from xdsl.passes import ModulePass

from ..dialects.dims import size_text
from ..dialects.names import to_word, to_words
from ..frontend.exact_weights import FindExactWeightsPass
from ..frontend.load_adapter import LoadAdapterPass
from ..frontend.mlir.fetch import FetchPass
from ..frontend.source import Source
from ..lowering.to_tile import LowerToTilePass
from ..passes import needs
from ..passes.base import Pass
from ..passes.batch_serialization.order import OrderMicroBatchesPass
from ..passes.batch_serialization.serialize import SerializeBatchPass, SerializeStepPass
from ..passes.canonicalize.recognize import RecognizePass
from ..passes.canonicalize.simplify import SimplifyPass
from ..passes.convolution.decompose import DecomposeConvPass
from ..passes.convolution.spread_taps import SpreadTapsPass
from ..passes.convolution.winograd import WinogradPass
from ..passes.decoding.batching import BatchTokensPass
from ..passes.decoding.cache import CacheInPlacePass
from ..passes.decoding.step import BindStepPass
from ..passes.decompose import DecomposePass
from ..passes.fuse.attention.fusion import FuseAttentionPass, RecognizeAttentionPass
from ..passes.fuse.elementwise import FuseElementwisePass
from ..passes.fuse.epilogues import FuseEpiloguesPass
from ..passes.inplace.ambiguity import CheckAmbiguityPass
from ..passes.inplace.automatic import InplacePass
from ..passes.inplace.functionalize import FunctionalizePass
from ..passes.lora.add import AddLoraPass
from ..passes.needs import ModuleFacts
from ..passes.outline.outline import OutlinePass
from ..passes.outline.selection import PRODUCT_WORTH
from ..passes.phasing.assign import AssignPhasesPass
from ..passes.phasing.device_copies import CopyBetweenDevicesPass
from ..passes.phasing.mirror import MirrorPhasesPass
from ..passes.phasing.order import OrderPhasesPass
from ..passes.phasing.place import PlacePass
from ..passes.phasing.schedule import SchedulePhasesPass
from ..passes.precision.bf16 import RoundToBf16Pass
from ..passes.quantization.expand import ExpandDequantizePass
from ..passes.quantization.fold import FoldDequantizePass
from ..passes.quantization.integer_layers import IntegerLayersPass
from ..passes.replicas.loss import ShareLossPass
from ..passes.replicas.reduce import ReducePass
from ..passes.replicas.shard import ShardPass
from ..passes.streaming.by_budget.fit_scratch import FitScratchPass
from ..passes.streaming.by_budget.fit_variables import FitVariablesPass
from ..passes.streaming.by_budget.sink_weights import SinkWeightsPass
from ..passes.streaming.by_budget.splitting.split import SplitTensorsPass
from ..passes.streaming.by_phase.locate import AnnotateLocationsPass, LocatePass
from ..passes.streaming.by_phase.stream_activations import StreamActivationsPass
from ..passes.streaming.by_phase.stream_variables import StreamVariablesPass
from ..passes.streaming.io_copies import CopyThroughIoTilesPass
from ..passes.streaming.merge import MergeExchangesPass
from ..passes.streaming.overlap import OverlapTransfersPass
from ..passes.streaming.rows import AssignRowsPass
from ..passes.tile.allocate import AllocatePass
from ..passes.tile.ipu.mapping import MapToTilesPass, SetChipPass
from ..passes.tile.ipu.profile import EstimatePass
from ..passes.tile.merge_products import MergeProductsPass
from ..passes.training.add_optimizer import AddOptimizerPass
from ..passes.training.autodiff.differentiate import DifferentiatePass
from ..passes.training.expand_random import ExpandRandomPass
from ..passes.training.loss import SelectLossPass
from ..passes.training.recompute import RecomputePass
from ..passes.training.trainables.choose import ChooseTrainablesPass
from ..passes.training.trainables.widen import WidenTrainablesPass
from ..passes.training.weigh_loss import WeighLossPass
from ..passes.weights.fold_scales import FoldScalesPass, FoldTrainedScalesPass
from ..passes.weights.freeze import FreezePass
from ..passes.weights.hoist import HoistPass
from ..passes.weights.narrow import NarrowWeightsPass
from ..passes.weights.pack import PackWeightsPass
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..support.conventions.decoding import TOKENS, WANTED
from ..support.errors import ModelError, OptionError
from ..support.plan import Plan
from . import config as when
from .config import Condition, PipelineConfig
from .extra_passes import ExtraPasses
from .resuming import Progress

IMPORT_ONNX = "import-onnx"


@dataclass(frozen=True)
class Item:
    """A pass at its position in the pipeline."""

    kind: type[Pass]
    condition: Condition = when.ALWAYS
    make: Callable[[PipelineConfig], ModulePass] | None = None
    """The pass with its options, if it has any."""


@dataclass(frozen=True)
class Stage:
    """A run of passes, and what holds of the IR after them."""

    name: str
    postcondition: str
    items: Sequence[Item]


def _select_loss(c: PipelineConfig) -> SelectLossPass:
    spec = c.training
    loss, kept = to_word(spec.loss), to_words(spec.tensors)
    return SelectLossPass(loss, kept, spec.optimizer is None, c.label_shape)


def _add_lora(c: PipelineConfig) -> AddLoraPass:
    spec, lora = c.training, c.training.lora
    assert lora is not None
    dropout = 0.0 if c.evaluates else lora.dropout
    targets, trained = to_words(lora.targets or ()), to_words(spec.train)
    return AddLoraPass(dropout, lora.rank, lora.alpha, targets, trained, spec.seed)


def _choose_trainables(c: PipelineConfig) -> ChooseTrainablesPass:
    return ChooseTrainablesPass(to_words(c.training.train), to_words(c.training.freeze))


def _bind_step(c: PipelineConfig) -> BindStepPass:
    assert c.decoding is not None
    x = c.decoding.decoder
    fills = [x.mask], [x.token_types], [x.positions, x.cache_position]
    words = (to_words(filter(None, names)) for names in fills)
    return BindStepPass(to_word(x.tokens), to_word(x.logits), *words)


def _cache_in_place(c: PipelineConfig) -> CacheInPlacePass:
    assert c.decoding is not None
    return CacheInPlacePass(c.decoding.capacity)


def _batch_tokens(c: PipelineConfig) -> BatchTokensPass:
    return BatchTokensPass(*(size_text(c.shapes[name][0]) for name in (TOKENS, WANTED)))


def _outline(c: PipelineConfig) -> OutlinePass:
    threshold = c.options.outline_threshold
    # A lone product in a function of its own could not be merged with its neighbours.
    return OutlinePass(max(threshold, 1.5 * PRODUCT_WORTH) if c.decoding else threshold)


def _differentiate(c: PipelineConfig) -> DifferentiatePass:
    return DifferentiatePass(to_words(c.training.gradients))


def _add_optimizer(c: PipelineConfig) -> AddOptimizerPass:
    optimizer, steps = c.training.optimizer, c.options.accumulation_steps
    assert optimizer is not None
    return AddOptimizerPass(
        rate=optimizer.lr, accumulation_steps=steps, deferred=c.defers_updates, **optimizer.formula
    )


# These two ignore the plan, so that replicas with different shapes issue the same collectives.
def _reduce(c: PipelineConfig) -> ReducePass:
    reduce = ReducePass(c.training.replicas, large=c.training.shard_limit)
    if c.smallest_shard is None:
        return reduce
    # A gradient that is to be scattered travels alone.
    return replace(reduce, small=min(c.smallest_shard, reduce.small))


def _shard(c: PipelineConfig) -> ShardPass:
    shard = ShardPass.of(c.locations, c.options.io_tiles > 0)
    return replace(shard, replicas=c.training.replicas, state_up_to=c.training.shard_limit)


def _fit_variables(c: PipelineConfig) -> FitVariablesPass:
    # Each piece of a cache costs a write for each token, so these are larger than a weight's.
    return FitVariablesPass(c.plan.resident, c.pinned, 6 * c.plan.piece if c.decoding else 0)


NORMALIZE = Stage(
    "normalize",
    "The IR is pure and simplified, and it is settled what the loss is and which weights train.",
    [
        # First, on the program as its author wrote it: even dead code counts.
        Item(CheckAmbiguityPass, when.CHECKS_AMBIGUITY),
        # From here until ops are put in place again, every pass takes tensors for values.
        Item(FunctionalizePass),
        # On the whole model, while its layers are as they were imported.
        Item(LoadAdapterPass, when.HAS_ADAPTER, lambda c: c.adapter or LoadAdapterPass()),
        # While the tensors still have their names, and small weights are not yet constants.
        Item(AnnotateLocationsPass, when.LOCATED, lambda c: AnnotateLocationsPass.of(c.locations)),
        # Before the rest, as it decides which outputs there are.
        Item(SelectLossPass, when.HAS_LOSS, _select_loss),
        # Before simplification, which folds the mask of ones.
        Item(BindStepPass, when.DECODES, _bind_step),
        # When it is known which layers reach the loss.
        Item(AddLoraPass, when.ADDS_LORA, _add_lora),
        # Before freezing. Evaluation has it too, so that it reads the weights as they change.
        Item(ChooseTrainablesPass, when.HAS_LOSS, _choose_trainables),
        # When it is known which weights train, as the others stay narrow.
        Item(WidenTrainablesPass, when.HAS_LOSS),
        # Early, as all later passes treat only frozen weights as known.
        Item(FreezePass),
        # Before simplification, which would blur a mean into a sum and a factor.
        Item(
            WeighLossPass,
            when.TRAINS & when.ACCUMULATES,
            lambda c: WeighLossPass(c.has_fixed_batch),
        ),
        # Likewise, and when the loss's weight is known.
        Item(ShareLossPass, when.REPLICATED, lambda c: ShareLossPass(c.training.replicas)),
        # Leaves one spelling of each computation, which is all that patterns need match.
        Item(SimplifyPass),
        # Before anything merges a part of a spelled-out op with its neighbours.
        Item(RecognizePass, when.FUSES | when.DECODES),
        # When the softmax is one op, and while the factors of attention are plain floats.
        Item(CacheInPlacePass, when.DECODES, _cache_in_place),
        # When all tokens have the same sizes. Before all that chooses a form by the rows.
        Item(BatchTokensPass, when.DECODES, _batch_tokens),
        # Batching leaves a reshape wherever two rules meet.
        Item(SimplifyPass, when.DECODES),
        # While both factors are still dequantised. Gradients need the floats.
        Item(IntegerLayersPass, when.FUSES & when.INFERS),
        # Before all that sizes, places or differentiates work, so that none meets the floats.
        Item(FoldDequantizePass),
        # Before phases or micro-batches cut it up, and before gradients would read its softmax.
        Item(RecognizeAttentionPass, when.TRAINS & when.FUSES & when.ON_HOST),
        # Before differentiation, whose work it changes, and before the batch is cut.
        Item(
            FoldTrainedScalesPass,
            when.TRAINS & when.FUSES,
            lambda c: FoldTrainedScalesPass(c.micro_batches),
        ),
        # When weights stand at their users, and before plans, which count the bytes that it saves.
        Item(
            FindExactWeightsPass,
            when.ON_HOST,
            lambda c: FindExactWeightsPass(uncached=c.options.memory is not None),
        ),
        # After recognition, which a boundary would stop.
        Item(AssignPhasesPass, make=lambda c: AssignPhasesPass(c.options.phases, c.options.stages)),
        # Fills in what that and the user left open. Later ops inherit their placement.
        Item(PlacePass),
    ],
)

DIFFERENTIATE = Stage(
    "differentiate",
    "All the work of a run is there as ops: micro-batches, gradients, recomputation and updates.",
    [
        # After placement, which bounds its segments.
        Item(
            SerializeBatchPass,
            when.SERIALIZES_EARLY,
            lambda c: SerializeBatchPass(*c.serialization),
        ),
        # After recognition, as a whole op has a cheaper gradient than its parts.
        Item(DifferentiatePass, when.TRAINS, _differentiate),
        # After differentiation, which may have a rule for the whole op. Before all that sizes work.
        Item(DecomposePass, when.DECOMPOSES),
        # After differentiation, whose convolutions have every kind of window. Before scales are
        # folded and weights packed, which depend on the form of a convolution.
        Item(DecomposeConvPass),
        # Gradient rules are applied one at a time, so what they emit repeats itself.
        Item(SimplifyPass, when.TRAINS),
        # Before recomputation and the optimizer, which place their ops by this order.
        Item(
            OrderMicroBatchesPass,
            when.TRAINS & when.SERIALIZES_EARLY,
            lambda c: OrderMicroBatchesPass(c.batch_order),
        ),
        # When all products exist, and before it is chosen which activations are kept or streamed.
        Item(RoundToBf16Pass, when.IN_BF16, lambda c: RoundToBf16Pass(c.options.winograd)),
        # When it is settled which activations the gradients read.
        Item(
            RecomputePass,
            when.TRAINS & when.RECOMPUTES,
            lambda c: RecomputePass(c.recomputes_cheaply, only_marked=not c.options.recompute),
        ),
        # After recomputation, which goes by forward phases. Updates inherit the mirrored ones.
        Item(
            MirrorPhasesPass,
            when.TRAINS & when.PHASED,
            lambda c: MirrorPhasesPass(c.options.phases),
        ),
        # When gradients have their phases.
        Item(ReducePass, when.REPLICATED, _reduce),
        # After recomputation, which reads weights again before they may change.
        Item(AddOptimizerPass, when.TRAINS, _add_optimizer),
        # After recomputation, which has one op to copy. Before fusion, which takes in the parts.
        Item(ExpandRandomPass, when.TRAINS | when.DRAWS),
        # When all readers exist, so that forward and backward work share a copy.
        Item(CopyBetweenDevicesPass),
        # Before packing, which hides the axes that a scale runs along.
        Item(FoldScalesPass, when.FUSES),
        # After the copies, at which it joins the batch. Before hoisting, which serves all clones.
        Item(
            SerializeStepPass, when.SERIALIZES_LATE, lambda c: SerializeStepPass(*c.serialization)
        ),
    ],
)

STREAM = Stage(
    "stream",
    "It is settled which variables lie on disk, and only transfers reach those.",
    [
        # When all the work exists. What follows measures distances in this order.
        Item(OrderPhasesPass, when.PHASED, lambda c: OrderPhasesPass(c.options.stages)),
        # After the batch is cut, so that a weight is loaded once for all micro-batches.
        Item(
            LocatePass, when.LOCATED, lambda c: LocatePass.of(c.locations, c.options.io_tiles > 0)
        ),
        # Before packing and hoisting, so that a streamed weight keeps its file's layout. Unless
        # something orders its transfers, a plan does better to make them piece by piece.
        Item(
            StreamVariablesPass,
            when.UNPLANNED | when.PHASED | when.HAS_IO_TILES | when.OVERLAPPED | when.REPLICATED,
        ),
        # After streaming, so that each load has its gather.
        Item(ShardPass, when.REPLICATED & when.SHARDS, _shard),
        # After the variables, whose stores count as uses.
        Item(StreamActivationsPass),
        # When all transfers exist.
        Item(CopyThroughIoTilesPass, when.HAS_IO_TILES),
        # After the copies, which have slots of their own.
        Item(
            SchedulePhasesPass, when.PHASED, lambda c: SchedulePhasesPass(c.options.phase_schedule)
        ),
        # Inside the compute slots that this has gathered.
        Item(
            OverlapTransfersPass,
            when.OVERLAPPED,
            lambda c: OverlapTransfersPass(when.OVERLAPS[c.options.batch_schedule]),
        ),
        # After the user's own transfers. A plan only adds those that its budget needs.
        Item(SinkWeightsPass, when.PLANNED),
        # When each read stands at its user, so that a piece is used as soon as it is read.
        Item(SplitTensorsPass, when.PLANNED, lambda c: SplitTensorsPass(c.plan.piece)),
        # When it is known which pieces are read, and before anything is derived from them for good.
        Item(FitVariablesPass, when.PLANNED, _fit_variables),
    ],
)

OPTIMIZE = Stage(
    "optimize",
    "Work on frozen weights is in initializers, and it is settled what each kernel computes.",
    [
        # After scales are folded, which it would stand in the way of.
        Item(SpreadTapsPass, when.FUSES & when.ON_HOST),
        # When shapes are final, and streamed kernels known. Before packing, which transforms them.
        Item(WinogradPass, when.USES_WINOGRAD & when.ON_HOST),
        # When it is known which weights are resident, and which are rescaled or transformed.
        Item(NarrowWeightsPass, when.ON_HOST),
        # After all that reshapes or rescales a weight. An evaluation shares its step's weights.
        Item(PackWeightsPass, make=lambda c: PackWeightsPass(wide_only=c.evaluates)),
        # After all that adds work on weights, and before fusion mixes it with each run's work.
        Item(HoistPass),
        # After hoisting, which would store the parts of a dequantised weight as floats.
        Item(ExpandDequantizePass),
        # Late, since no pattern looks into a fused body.
        Item(FuseElementwisePass, when.FUSES),
        # After elementwise fusion, so that a whole chain moves into an epilogue at once.
        Item(FuseEpiloguesPass, when.FUSES),
        # After epilogues, since the first matmul's is what scales and masks the scores.
        Item(FuseAttentionPass, when.FUSES),
        # After fusion, which decides what reaches memory at all.
        Item(
            FitScratchPass,
            when.PLANNED,
            lambda c: FitScratchPass(c.plan.scratch, c.plan.window, c.pinned),
        ),
        # After fusion, which takes work out from between transfers.
        Item(MergeExchangesPass, when.MERGES_EXCHANGES),
        # When the order of the transfers is final.
        Item(AssignRowsPass, when.PLANNED | when.LOCATED),
        # After fusion, which does not look across a call.
        Item(OutlinePass, when.OUTLINES, _outline),
        # Last, when the order of the ops and the operands of each kernel are final.
        Item(InplacePass, when.INPLACES),
    ],
)

LOWER = Stage(
    "lower",
    "Every step is a tile op, each transfer has its wait, and each buffer its address.",
    [
        # Before lowering, which keeps each step's device and tile set only for a chip.
        Item(
            SetChipPass,
            when.ON_CHIP,
            lambda c: SetChipPass(c.options.target, io_tiles=c.options.io_tiles),
        ),
        Item(LowerToTilePass),
        # A barrier shows only beside the short products of a decoding step.
        Item(MergeProductsPass, when.DECODES & when.FUSES & when.ON_HOST),
        # Live ranges are known only when every kernel and copy has its place in the order.
        Item(AllocatePass),
        # After allocation, whose order of buffers each tile follows.
        Item(MapToTilesPass, when.HAS_CHIP),
        Item(EstimatePass, when.HAS_CHIP),
    ],
)

STAGES = (NORMALIZE, DIFFERENTIATE, STREAM, OPTIMIZE, LOWER)
ITEMS = [item for stage in STAGES for item in stage.items]

LOWERING: tuple[ModulePass, ...] = (LowerToTilePass(), AllocatePass())
"""The passes without which IR cannot run. They do nothing when their work is done."""

MAPPING: tuple[ModulePass, ...] = (MapToTilesPass(), EstimatePass())
"""The last passes for an IPU target. They change nothing that the host runs."""

_KINDS: dict[str, type[ModulePass]] = {
    kind.name: kind for kind in (*(item.kind for item in ITEMS), *LowerToTilePass.stages, FetchPass)
}
PASS_NAMES = (IMPORT_ONNX, *_KINDS)
"""The names of all the passes that a session may apply."""


_SUPPLIERS = {
    needs.PHASES: {AssignPhasesPass},
    needs.MICRO_BATCHES: {SerializeBatchPass, SerializeStepPass},
}
"""The needs that only an option's pass supplies. Without that, what needs them is left out too."""


def _progress(done: Sequence[str], ir: ModuleFacts | None) -> Progress:
    return Progress([item.kind for item in ITEMS[: -len(LOWER.items)]], done, ir)


def pipeline(
    request: CompileRequest,
    plan: Plan | None = None,
    done: Sequence[str] = (),
    ir: ModuleFacts | None = None,
    marks: Container[str] = (),
    has_fixed_batch: bool = False,
    adapter: LoadAdapterPass | None = None,
) -> list[ModulePass]:
    """The passes that are left for IR which lists the passes `done`, and of which `ir` tells.

    A graph pass that was skipped stays skipped, as the IR is past the point where it applies.
    """
    progress = _progress(done, ir)
    has_chip = SetChipPass.name in done
    config = PipelineConfig(
        request, plan, has_chip, progress.own_phases, marks, has_fixed_batch, adapter
    )
    if not config.has_loss and config.options.accumulation_steps > 1:
        raise OptionError(
            "accumulation_steps adds up gradients, so it needs training; leave it at 1"
        )
    if request.decoding and (request.options.micro_batches or 1) > 1:
        raise OptionError("generation takes no micro_batches; set its batch size instead")
    wanted = [item for item in ITEMS if item.condition.holds(config)]
    for kind in (item.kind for item in wanted if item.kind.is_essential):
        if kind.name in progress.past - progress.done:
            raise ModelError(
                f"the IR is past the point for {kind.name}, so it cannot train; print it "
                f"after {IMPORT_ONNX}"
            )
    if (
        config.has_loss
        and not config.training.optimizer
        and DifferentiatePass.name in progress.done
    ):
        raise ModelError(f"the IR is a training step; to evaluate, print it after {IMPORT_ONNX}")
    left = [item for item in wanted if item.kind.name not in progress.past]
    if progress.own_phases and config.options.phases < 2:
        left = [item for item in left if item.kind is not AssignPhasesPass]
    for need, suppliers in _SUPPLIERS.items():
        if suppliers.isdisjoint(item.kind for item in left) and progress.lacks(need):
            left = [item for item in left if need not in item.kind.needs]
    return [item.make(config) if item.make else item.kind() for item in left]


def ignored_options(source: Source, options: Options) -> list[str]:
    """The options whose passes the source is past."""
    config = PipelineConfig(CompileRequest(options=options), None, False)
    progress = _progress(source.passes_done, source.facts)
    return progress.ignored_options(options, config.serializes_late)


def passes_for(
    source: Source, request: CompileRequest, plan: Plan | None = None
) -> list[ModulePass]:
    """All the passes from a source to allocated tile IR."""
    shapes = (info.shape for info in source.signature.inputs if info.shape != ())
    is_fixed = all(shape and isinstance(shape[0], int) for shape in shapes)
    passes = pipeline(
        request,
        plan,
        source.passes_done,
        source.facts,
        source.marks,
        is_fixed,
        _load_adapter(source, request),
    )
    if importer := source.importer(request):
        passes.insert(0, importer)
    elif request.fetch:
        # The check of ambiguity sees the program as it was written.
        passes.insert(position_of(CheckAmbiguityPass, passes) + 1, FetchPass.of(request.fetch))
    if request.options.extra_passes:
        return _extra_passes(source, request).placed_in(passes, [x.kind.name for x in LOWER.items])
    return passes


def _load_adapter(source: Source, request: CompileRequest) -> LoadAdapterPass | None:
    if (adapter := source.adapter) is None:
        return None
    trains = request.training and request.training.optimizer
    return LoadAdapterPass(
        dropout=float(adapter.setting("lora_dropout")) if trains else 0.0,
        path=to_word(str(adapter.folder)),
        model=to_word(source.files[0]) if source.is_onnx and source.files else "",
        partial=bool(request.fetch),
    )


def warn_of_unplaced_passes(
    source: Source, request: CompileRequest, passes: Sequence[ModulePass]
) -> None:
    """Warns of the extra passes that the final pipeline lacks. An evaluation is no such one."""
    if request.options.extra_passes and not (request.training and not request.training.optimizer):
        _extra_passes(source, request).warn_of_unplaced(passes)


def _extra_passes(source: Source, request: CompileRequest) -> ExtraPasses:
    return ExtraPasses(request.options.extra_passes, PASS_NAMES, _KINDS, source.passes_done)


def position_of(kind: type[ModulePass], passes: Sequence[ModulePass]) -> int:
    """The index of the first pass of this kind, or -1."""
    return next((n for n, item in enumerate(passes) if isinstance(item, kind)), -1)


def graph_passes(passes: Sequence[ModulePass]) -> Sequence[ModulePass]:
    """The start of a pipeline, after which the IR is still graph IR."""
    lowering = LowerToTilePass, *LowerToTilePass.stages
    return list(takewhile(lambda item: not isinstance(item, lowering), passes))


def host_passes(passes: Sequence[ModulePass]) -> list[ModulePass]:
    """The start of a pipeline, before `MAPPING`."""
    return list(takewhile(lambda item: item not in MAPPING, passes))


def pipeline_text(passes: Sequence[ModulePass]) -> str:
    """The passes as `abele-opt -p` takes them."""
    return ",".join(str(item.spec()) for item in passes)
