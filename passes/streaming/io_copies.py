"""Making each crossing between the compute tiles and the IO tiles an op."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.hints import isa

from ...dialects.graph import PLACEMENT, AssignOp, Tiles, place, placement_of
from ...dialects.transfers import IoCopyOp
from ...dialects.types import size_of
from ..analysis.blocks import entry_block, inputs_of
from ..analysis.dependences import body_of, is_source
from ..base import Pass
from .by_phase.timeline import substitute


@dataclass(frozen=True)
class CopyThroughIoTilesPass(Pass):
    """Afterwards an op reads a tensor from the other set of tiles only through `exchange.io_copy`.

    There is one copy for each tensor. It is placed as the op on the IO tiles is: the producer on
    the way in, the first reader on the way out. Scalars, constants, inputs and resident variables
    can be reached from both sides.
    """

    name = "graph-copy-through-io-tiles"

    def rewrite(self, module: ModuleOp) -> None:
        block, copies = entry_block(module), dict[SSAValue, SSAValue]()
        for op in body_of(block) if block else ():
            for value in list(inputs_of(op)):
                if isinstance(producer := value.owner, Operation) and _crosses(value, producer, op):
                    if value not in copies:
                        copies[value] = _copy(value, producer, op)
                    substitute([op], value, copies[value])


def _is_on_io_tiles(op: Operation) -> bool:
    return placement_of(op).tiles is Tiles.IO


def _crosses(value: SSAValue, producer: Operation, reader: Operation) -> bool:
    if _is_on_io_tiles(producer) == _is_on_io_tiles(reader) or is_source(producer):
        return False
    is_large = isa(value.type, TensorType) and size_of(value) > 1
    return is_large and not isinstance(reader, IoCopyOp | AssignOp)


def _copy(value: SSAValue, producer: Operation, reader: Operation) -> SSAValue:
    copy, is_inward = IoCopyOp(value), _is_on_io_tiles(producer)
    like = producer if is_inward else reader
    copy.attributes[PLACEMENT], copy.location = like.attributes[PLACEMENT], like.location
    place(copy, tiles=None if is_inward else Tiles.IO)
    copy.result.name_hint = value.name_hint
    Rewriter.insert_op(copy, InsertPoint.after(like) if is_inward else InsertPoint.before(like))
    return copy.result
