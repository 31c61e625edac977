"""The passes that turn an imported model into a program, in their order.

The sessions and `abele run` apply exactly this list, and `abele plan --print-pipeline` prints it
for `abele-opt`. `import-onnx` comes before it, with the input shapes as its options.
"""

from collections.abc import Sequence

from xdsl.passes import ModulePass

from ..lowering.to_tile import LowerToTilePass
from ..passes.allocate import AllocatePass
from ..passes.decompose_conv import DecomposeConvPass
from ..passes.fold_scales import FoldScalesPass
from ..passes.freeze import FreezePass
from ..passes.fuse import FuseElementwisePass, FuseEpiloguesPass
from ..passes.hoist import HoistPass
from ..passes.pack_weights import PackWeightsPass
from ..passes.recognize import RecognizePass
from ..passes.simplify import SimplifyPass
from .options import Options

IMPORT_ONNX = "import-onnx"

LOWERING: tuple[ModulePass, ...] = (
    LowerToTilePass(),
    # Lifetimes are known only when every kernel and copy has its place in the order.
    AllocatePass(),
)
"""The passes without which IR cannot run. They do nothing when their work is done."""


def optimizations(options: Options) -> list[ModulePass]:
    """The passes on graph IR. Each keeps the results, and makes them cheaper."""
    passes: list[ModulePass | bool] = [
        # First, as all later passes treat only frozen weights as known.
        FreezePass(),
        # Leaves one spelling of each computation, which is all that patterns need match.
        SimplifyPass(),
        # Before anything merges a piece of a spelled-out op with its neighbours.
        options.fuse and RecognizePass(),
        # Before scales are folded and weights packed, which depend on the form of a convolution.
        DecomposeConvPass(),
        # Before packing, which hides the axes that a scale runs along.
        options.fuse and FoldScalesPass(),
        # After all that reshapes or rescales a weight.
        PackWeightsPass(),
        # After all that adds work on weights, and before fusion mixes it with each run's work.
        HoistPass(),
        # Late, since no pattern looks into a fused body.
        options.fuse and FuseElementwisePass(),
        # After elementwise fusion, so that a whole chain moves into an epilogue at once.
        options.fuse and FuseEpiloguesPass(),
    ]
    return [item for item in passes if isinstance(item, ModulePass)]


def pipeline(options: Options, done: Sequence[str] = ()) -> list[ModulePass]:
    """What is left to do for IR that has been through the passes `done`."""
    order = [item.name for item in (*optimizations(Options()), *LOWERING)]
    # A pass that was skipped stays skipped: the IR is past the point where it applies.
    reached = max((order.index(name) for name in done if name in order), default=-1)
    ahead = [item for item in optimizations(options) if order.index(item.name) > reached]
    return [*ahead, *LOWERING]


def pipeline_text(passes: Sequence[ModulePass]) -> str:
    """The passes as `abele-opt -p` takes them."""
    return ",".join(str(item.spec()) for item in passes)
