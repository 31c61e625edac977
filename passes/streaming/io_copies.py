"""Making each crossing between the compute tiles and the IO tiles an op."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from ...dialects.exchange.transfers import IoCopyOp
from ...dialects.graph import PLACEMENT, AssignOp, Tiles, place, placement_of
from ...dialects.types import most_elements_of
from ..analysis.blocks import inputs_of, main_block, without_terminator
from ..analysis.dependences import is_source
from ..base import Pass
from ..needs import PROGRAM
from ..utils.cloning import remap_operands
from ..utils.rewriting import apply_once


@dataclass
class InsertIoCopy(RewritePattern):
    """f(x) -> f(io_copy(x)), where just one of f and x is on the IO tiles"""

    crossings: Mapping[Operation, list[OpResult]]
    copies: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for value in self.crossings.get(op, ()):
            if value not in self.copies:
                copy, is_inward = IoCopyOp(value), _is_on_io_tiles(value.op)
                like = value.op if is_inward else op
                copy.attributes[PLACEMENT] = like.attributes[PLACEMENT]
                copy.location = like.location
                place(copy, tiles=None if is_inward else Tiles.IO)
                copy.result.name_hint = value.name_hint
                rewriter.insert(copy, InsertPoint.after(like) if is_inward else None)
                self.copies[value] = copy.result
            remap_operands(op, {value: self.copies[value]}, rewriter)


@dataclass(frozen=True)
class CopyThroughIoTilesPass(Pass):
    """Afterwards an op reads a tensor from the other set of tiles only through `exchange.io_copy`.

    There is one copy for each tensor. It is placed as the op on the IO tiles is: the producer on
    the way in, the first reader on the way out. Scalars, constants, inputs and resident variables
    can be reached from both sides.
    """

    name = "graph-copy-through-io-tiles"
    needs = PROGRAM

    def rewrite(self, module: ModuleOp) -> None:
        ops = without_terminator(main_block(module))
        if on_io := set(filter(_is_on_io_tiles, ops)):
            apply_once(module, InsertIoCopy({op: _crossing_inputs(op, on_io) for op in ops}))


def _is_on_io_tiles(op: Operation) -> bool:
    return placement_of(op).tiles is Tiles.IO


def _crossing_inputs(reader: Operation, on_io: set[Operation]) -> list[OpResult]:
    """The tensors that an op can reach only through a copy from the other set of tiles."""
    return [
        value
        for value in inputs_of(reader)
        if isinstance(value, OpResult) and (value.op in on_io) != (reader in on_io)
        if not (is_source(value.op) or isinstance(reader, IoCopyOp | AssignOp))
        if isa(value.type, TensorType) and most_elements_of(value) > 1
    ]
