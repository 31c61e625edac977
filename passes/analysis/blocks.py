"""Questions about blocks: the entry block, its outputs, and the regions of loops and branches."""

from collections.abc import Iterator

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from ...dialects.exchange import HostStoreOp
from ...dialects.module import entry_of
from ...dialects.types import dtype_of, is_tensor, size_of
from ...support.dtypes import is_float


def entry_block(module: ModuleOp) -> Block | None:
    entry = entry_of(module)
    return entry.body.block if entry else None


def main_block(module: ModuleOp) -> Block:
    """The entry block, for a pass that has an entry function among its needs."""
    block = entry_block(module)
    assert block is not None
    return block


def end_of(block: Block) -> InsertPoint:
    """The insertion point just before the block's terminator."""
    assert block.last_op is not None
    return InsertPoint.before(block.last_op)


def outputs_of(block: Block) -> dict[str, HostStoreOp]:
    """The last store to each output, which is the one that counts, in the order of the outputs."""
    return {op.stream_name: op for op in block.ops if isinstance(op, HostStoreOp)}


def returned_loss(block: Block) -> SSAValue | None:
    """The one value that the block returns, if that is a tensor of a single float."""
    match list(block.last_op.operands if block.last_op else ()):
        case [value] if is_tensor(value) and size_of(value) == 1 and is_float(dtype_of(value)):
            return value
        case _:
            return None


def inputs_of(op: Operation) -> Iterator[SSAValue]:
    """The operands, and the values that the op's regions take from around it."""
    yield from op.operands
    for region in op.regions:
        for inner in region.walk():
            yield from (value for value in inner.operands if not op.is_ancestor(value.owner))


def inner_blocks(op: Operation) -> list[Block]:
    """The body of a loop, or the arms of a branch."""
    regions = op.regions if isinstance(op, scf.ForOp | scf.IfOp) else ()
    return [block for region in regions for block in region.blocks]


def trip_count(op: Operation) -> int | None:
    """The number of iterations, if the op is a loop with constant bounds."""
    bounds = [
        owner.value.value.data
        for bound in ((op.lb, op.ub, op.step) if isinstance(op, scf.ForOp) else ())
        if isinstance(owner := bound.owner, arith.ConstantOp) and isa(owner.value, IntegerAttr)
    ]
    return len(range(*bounds)) if len(bounds) == 3 and bounds[2] > 0 else None
