"""abele as an xDSL plugin: with abele installed, `xdsl-opt` knows its dialects and passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.target import Target

from ..compiler.pipeline import IMPORT_ONNX, ITEMS
from ..dialects.registry import OWN_DIALECTS
from ..frontend.mlir.fetch import FetchPass
from ..lowering.to_tile import LowerToTilePass
from ..passes.tile.ipu.multi_conv import PlanMultiConvPass
from ..passes.tile.ipu.profile import ChipProfile
from .reports.chip import storage_lines, summary_lines

T = TypeVar("T")


@dataclass(frozen=True)
class NumbaTarget(Target):
    """Finishes the lowering, and prints the kernels' source and the step table."""

    name = "numba"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from ..compiler.driver import lowered
        from ..lowering.numba import emit

        print(str(emit(lowered(module))).rstrip("\n"), file=output)


@dataclass(frozen=True)
class ChipProfileTarget(Target):
    """Prints the profile summary of a program that has been mapped onto an IPU."""

    name = "ipu-profile"

    storage: bool = False
    """Whether to list where each piece of storage lies."""

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        profile = ChipProfile(module)
        lines = [*summary_lines(profile), *(storage_lines(profile) if self.storage else ())]
        print("\n".join(lines), file=output)


@dataclass(frozen=True)
class DotTarget(Target):
    """Prints the module as a graph for Graphviz, grouped by phase and device."""

    name = "dot"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from .reports.dot import dot_text

        print(dot_text(module), file=output)


def _import_onnx() -> type[ModulePass]:
    # The onnx package takes longer to import than most pipelines take to run.
    from ..frontend.onnx.import_pass import ImportOnnxPass

    return ImportOnnxPass


def _factory(made: T) -> Callable[[], T]:
    return lambda: made


_PASSES: tuple[type[ModulePass], ...] = (
    *(item.kind for item in ITEMS),
    *LowerToTilePass.stages,
    # These are outside the pipeline.
    FetchPass,
    PlanMultiConvPass,
)

UNIVERSE = Universe(
    all_dialects={dialect.name: _factory(dialect) for dialect in OWN_DIALECTS},
    all_passes={IMPORT_ONNX: _import_onnx, **{kind.name: _factory(kind) for kind in _PASSES}},
    all_targets={kind.name: _factory(kind) for kind in (NumbaTarget, ChipProfileTarget, DotTarget)},
)
