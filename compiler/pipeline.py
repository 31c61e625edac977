"""The passes that turn an imported model into a program, in their order.

The sessions and `abele run` apply exactly this list, and `abele plan --print-pipeline` prints it
for `abele-opt`. `import-onnx` comes before it, with the input shapes as its options.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from xdsl.passes import ModulePass

from ..dialects.names import to_word, to_words
from ..lowering.to_tile import LowerToTilePass
from ..passes.batch_serialization.order import OrderMicroBatchesPass, Schedule
from ..passes.batch_serialization.serialize import SerializeBatchPass, SerializeStepPass
from ..passes.canonicalize.recognize import RecognizePass
from ..passes.canonicalize.simplify import SimplifyPass
from ..passes.convolution.decompose import DecomposeConvPass
from ..passes.convolution.spread_taps import SpreadTapsPass
from ..passes.convolution.winograd import WinogradPass
from ..passes.fuse.attention import FuseAttentionPass
from ..passes.fuse.elementwise import FuseElementwisePass
from ..passes.fuse.epilogues import FuseEpiloguesPass
from ..passes.inplace.ambiguity import CheckAmbiguityPass
from ..passes.inplace.automatic import InplacePass
from ..passes.inplace.functionalize import FunctionalizePass
from ..passes.outline.outline import OutlinePass
from ..passes.phasing.assign import AssignPhasesPass
from ..passes.phasing.device_copies import CopyBetweenDevicesPass
from ..passes.phasing.mirror import MirrorPhasesPass
from ..passes.phasing.order import OrderPhasesPass
from ..passes.phasing.place import PlacePass
from ..passes.phasing.schedule import SchedulePhasesPass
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
from ..passes.training.add_optimizer import AddOptimizerPass
from ..passes.training.autodiff.differentiate import DifferentiatePass
from ..passes.training.expand_random import ExpandRandomPass
from ..passes.training.loss import SelectLossPass
from ..passes.training.recompute import RecomputePass
from ..passes.training.trainables.choose import ChooseTrainablesPass
from ..passes.weights.fold_scales import FoldScalesPass, FoldTrainedScalesPass
from ..passes.weights.freeze import FreezePass
from ..passes.weights.hoist import HoistPass
from ..passes.weights.pack import PackWeightsPass
from ..protocol.options import Options, locations_of
from ..support.chips import HOST
from ..support.errors import ModelError, OptionError
from ..support.location import Location
from ..support.plan import Plan
from ..support.training import GRADIENT_SUFFIX, LOSS

IMPORT_ONNX = "import-onnx"

LOWERING: tuple[ModulePass, ...] = (
    LowerToTilePass(),
    # Lifetimes are known only when every kernel and copy has its place in the order.
    AllocatePass(),
)
"""The passes without which IR cannot run. They do nothing when their work is done."""

MAPPING: tuple[ModulePass, ...] = (MapToTilesPass(), EstimatePass())
"""The last passes for an IPU target. They change nothing that the host runs."""

_ESSENTIAL = (
    SelectLossPass,
    ChooseTrainablesPass,
    DifferentiatePass,
    AddOptimizerPass,
    ShareLossPass,
    ReducePass,
    ShardPass,
)
"""The passes that training cannot skip."""


@dataclass(frozen=True)
class Training:
    """What makes a model a training step or, without an optimizer, the evaluation beside one."""

    loss: str
    optimizer: AddOptimizerPass | None
    train: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()
    fetch: tuple[str, ...] = ()
    """The tensors, and the gradients as `w.grad`, to give beside the loss."""

    replicas: int = 1
    shard_limit: int = 0
    """The budget's choice: the state of weights with up to so many elements is sharded."""
    plans: tuple[tuple[str, Plan], ...] = ()
    """Those that a checkpoint has recorded, by the input shapes."""

    @property
    def evaluation(self) -> "Training":
        """The program that shares this one's variables, and changes none of them."""
        return replace(self, optimizer=None, plans=())

    @property
    def tensors(self) -> list[str]:
        return [name for name in self.fetch if name != LOSS and not name.endswith(GRADIENT_SUFFIX)]

    @property
    def gradients(self) -> list[str]:
        names = (name for name in self.fetch if name.endswith(GRADIENT_SUFFIX))
        return [name.removesuffix(GRADIENT_SUFFIX) for name in names]


_MAX_UNROLLED = 16
"""More micro-batches than this form a loop, unless the options say otherwise."""

_OVERLAPS = {
    "overlap-io": OverlapTransfersPass("io"),
    "overlap-compute": OverlapTransfersPass("compute"),
}

_Serializers = tuple[SerializeBatchPass | None, SerializeStepPass | None]


def _order_of_work(options: Options) -> Schedule:
    """An overlap schedule starts from the isomorphic one, and moves only transfers."""
    return "scheduler" if options.batch_schedule == "scheduler" else "isomorphic"


def _may_loop(options: Options) -> bool:
    return options.batch_context != "forward" and options.batch_schedule not in _OVERLAPS


def _serializers(options: Options) -> _Serializers:
    """The pass that cuts the batch before differentiation, or else the one that does so after."""
    if (count := options.micro_batches or 1) == 1:
        return None, None
    is_long = count > _MAX_UNROLLED and _may_loop(options)
    method = options.batch_method or ("loop" if is_long else "unroll-dynamic")
    flags = options.concat_on_device_change, options.concat_on_phase_change
    # The gradient of a loop would be a second loop, with every activation kept in between.
    if method == "loop" or options.batch_context == "backward":
        return None, SerializeStepPass(count, method, _order_of_work(options), *flags)
    return SerializeBatchPass(count, method, _order_of_work(options), *flags), None


def _planned(options: Options, plan: Plan) -> Options:
    """The options that a user could have given for the same micro-batches and recomputation."""
    return replace(
        options,
        micro_batches=options.micro_batches or plan.micro_batches,
        batch_method=options.batch_method
        or ("loop" if plan.loops and _may_loop(options) else None),
        recompute=plan.recompute != "none" if options.recompute is None else options.recompute,
        winograd=options.winograd and plan.winograd,
        outline=options.outline and plan.outline,
    )


def _collectives(
    options: Options, training: Training | None
) -> tuple[ReducePass | None, ShardPass | None]:
    """They follow from no plan, since replicas with different shapes must have the same."""
    if training is None or training.replicas == 1:
        return None, None
    rules, limit = locations_of(options), training.shard_limit
    reduce = ReducePass(training.replicas, large=limit)
    if (smallest := replace(rules, sharded_state=limit).smallest_shard) is None:
        return reduce, None
    shard = ShardPass.of(rules, options.io_tiles > 0)
    # A gradient that is to be scattered travels alone.
    reduce = replace(reduce, small=min(smallest, reduce.small))
    return reduce, replace(shard, replicas=training.replicas, state_up_to=limit)


def _slots(
    options: Options,
    training: Training | None,
    plan: Plan | None,
    serializers: _Serializers | None = None,
) -> list[ModulePass | bool | None]:
    """Each place in the order of the passes on graph IR, with its pass if that is wanted."""
    step = training if training and training.optimizer else None
    is_cheap = bool(plan and plan.recompute == "cheap" and options.recompute is None)
    options = _planned(options, plan) if plan else options
    forward, backward = serializers or _serializers(options)
    is_phased, rules = options.phases > 1, locations_of(options)
    kept = to_words(name for name, location in rules.own.items() if not location.remote)
    reduce, shard = _collectives(options, training)
    # With nothing that orders a remote variable's transfers, they are best made piece by piece.
    is_ordered = is_phased or options.io_tiles > 0 or options.batch_schedule in _OVERLAPS
    is_alone = training is None or training.replicas == 1
    leaves_streaming_to_plan = plan is not None and not is_ordered and is_alone
    return [
        # First, on the program as its author wrote it: even dead code counts.
        options.check_ambiguity and CheckAmbiguityPass(),
        # From here until ops are put in place again, every pass takes tensors for values.
        FunctionalizePass(),
        # While the tensors still have their names, and small weights are not yet constants.
        not rules.are_default and AnnotateLocationsPass.of(rules),
        # Before the rest, as it decides which outputs there are.
        training
        and SelectLossPass(to_word(training.loss), to_words(training.tensors), evaluation=not step),
        # Before freezing. Evaluation has it too, so that it reads the weights as they change.
        training and ChooseTrainablesPass(to_words(training.train), to_words(training.freeze)),
        # Early, as all later passes treat only frozen weights as known.
        FreezePass(),
        # Before simplification, which would blur a mean into a sum and a factor.
        reduce and ShareLossPass(reduce.replicas),
        # Leaves one spelling of each computation, which is all that patterns need match.
        SimplifyPass(),
        # Before anything merges a piece of a spelled-out op with its neighbours.
        options.fuse and RecognizePass(),
        # Before differentiation, whose work it changes, and before the batch is cut.
        step and options.fuse and FoldTrainedScalesPass(options.micro_batches or 1),
        # After recognition, which a boundary would stop.
        AssignPhasesPass(options.phases, options.stages),
        # Fills in what that and the user left open. Later ops inherit their placement.
        PlacePass(),
        # After placement, which bounds its segments.
        forward,
        # After recognition, as a whole op has a cheaper gradient than its pieces.
        step and DifferentiatePass(to_words(step.gradients)),
        # After differentiation, whose convolutions have every kind of window. Before scales are
        # folded and weights packed, which depend on the form of a convolution.
        DecomposeConvPass(),
        # Rules are written one at a time, so what they emit repeats itself.
        step and SimplifyPass(),
        # Before recomputation and the optimizer, which place their ops by this order.
        step and forward and OrderMicroBatchesPass(_order_of_work(options)),
        # When it is settled which activations the gradients read.
        step and options.recompute and RecomputePass(is_cheap),
        # After recomputation, which goes by forward phases. Updates inherit the mirrored ones.
        step and is_phased and MirrorPhasesPass(options.phases),
        # When gradients have their phases.
        reduce,
        # After recomputation, which reads weights again before they may change.
        step
        and step.optimizer
        and replace(step.optimizer, accumulation_steps=options.accumulation_steps),
        # After recomputation, which has one op to copy. Before fusion, which takes in the pieces.
        step and ExpandRandomPass(),
        # When all readers exist, so that forward and backward work share a copy.
        CopyBetweenDevicesPass(),
        # Before packing, which hides the axes that a scale runs along.
        options.fuse and FoldScalesPass(),
        # After the copies, at which it joins the batch. Before hoisting, which serves all clones.
        backward,
        # When all the work exists. What follows measures distances in this order.
        is_phased and OrderPhasesPass(options.stages),
        # After the batch is cut, so that a weight is loaded once for all micro-batches.
        not rules.are_default and LocatePass.of(rules, options.io_tiles > 0),
        # Before packing and hoisting, so that a streamed weight keeps its file's layout.
        not leaves_streaming_to_plan and StreamVariablesPass(),
        # After streaming, so that each load has its gather.
        shard,
        # After the variables, whose stores count as uses.
        StreamActivationsPass(),
        # When all transfers exist.
        options.io_tiles > 0 and CopyThroughIoTilesPass(),
        # After the copies, which have slots of their own.
        is_phased and SchedulePhasesPass(options.phase_schedule),
        # Inside the compute slots that this has gathered.
        _OVERLAPS.get(options.batch_schedule),
        # After the user's own transfers. A plan only adds those that its budget needs.
        plan and SinkWeightsPass(),
        # When each read stands at its user, so that a piece is used as soon as it is read.
        plan and SplitTensorsPass(plan.piece),
        # When it is known which pieces are read, and before anything is derived from them for good.
        plan and FitVariablesPass(plan.resident, kept),
        # After scales are folded, which it would stand in the way of.
        options.fuse and options.target == HOST and SpreadTapsPass(),
        # When shapes are final, and streamed kernels known. Before packing, which transforms them.
        options.winograd and options.target == HOST and WinogradPass(),
        # After all that reshapes or rescales a weight.
        PackWeightsPass(),
        # After all that adds work on weights, and before fusion mixes it with each run's work.
        HoistPass(),
        # Late, since no pattern looks into a fused body.
        options.fuse and FuseElementwisePass(),
        # After elementwise fusion, so that a whole chain moves into an epilogue at once.
        options.fuse and FuseEpiloguesPass(),
        # After epilogues, since the first matmul's is what scales and masks the scores.
        options.fuse and FuseAttentionPass(),
        # After fusion, which decides what reaches memory at all.
        plan and FitScratchPass(plan.scratch, plan.window, kept),
        # After fusion, which takes work out from between transfers.
        options.merge_exchange and MergeExchangesPass(),
        # When the order of the transfers is final.
        (plan or not rules.are_default) and AssignRowsPass(),
        # After fusion, which does not look across a call.
        options.outline and OutlinePass(options.outline_threshold),
        # Last, when the order of the ops and the operands of each kernel are final.
        options.inplace and InplacePass(),
    ]


def _ending(options: Options, done: Sequence[str]) -> list[ModulePass]:
    """The passes from graph IR on. IR that has been given a chip keeps it, and is checked anew."""
    if options.target == HOST and SetChipPass.name not in done:
        return [*LOWERING]
    chip = SetChipPass(options.target, io_tiles=options.io_tiles)
    return [
        # Before lowering, which keeps each step's device and tile set only for a chip.
        *([] if options.target == HOST else [chip]),
        *LOWERING,
        # After allocation, whose order of buffers each tile follows.
        *MAPPING,
    ]


def graph_passes(passes: Sequence[ModulePass]) -> list[ModulePass]:
    """The start of a pipeline, after which the IR is still graph IR."""
    return [*takewhile(lambda item: not isinstance(item, LowerToTilePass), passes)]


def _wanted(
    slots: Sequence[ModulePass | bool | None], ending: Sequence[ModulePass] = LOWERING
) -> list[ModulePass]:
    return [*(item for item in slots if isinstance(item, ModulePass)), *ending]


EVERY_PASS = _wanted(
    _slots(
        Options(
            recompute=True,
            phases=2,
            io_tiles=1,
            weights=Location(remote=True, sharded=True),
            batch_schedule="overlap-io",
        ),
        Training(LOSS, AddOptimizerPass(), replicas=2),
        Plan(winograd=True, outline=True),
        (SerializeBatchPass(), SerializeStepPass()),
    )
)
"""The longest pipeline, in which each place is filled."""


def pipeline(
    options: Options,
    done: Sequence[str] = (),
    training: Training | None = None,
    plan: Plan | None = None,
) -> list[ModulePass]:
    """What is left to do for IR that has been through the passes `done`."""
    if training is None and options.accumulation_steps > 1:
        raise OptionError(
            "accumulation_steps adds up gradients, so it needs training; leave it at 1"
        )
    order, slots = [item.name for item in EVERY_PASS], _slots(options, training, plan)
    # A pass that was skipped stays skipped: the IR is past the point where it applies.
    reached = max((order.index(name) for name in done if name in order), default=-1)
    for item in slots[: reached + 1]:
        if isinstance(item, _ESSENTIAL) and item.name not in done:
            raise ModelError(
                f"the IR is past the point for {item.name}, so it cannot train; print it after "
                f"{IMPORT_ONNX}"
            )
    if training and not training.optimizer and DifferentiatePass.name in done:
        raise ModelError(f"the IR is a training step; to evaluate, print it after {IMPORT_ONNX}")
    return _wanted(slots[reached + 1 :], _ending(options, done))


def pipeline_text(passes: Sequence[ModulePass]) -> str:
    """The passes as `abele-opt -p` takes them."""
    return ",".join(str(item.spec()) for item in passes)
