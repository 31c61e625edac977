"""Questions about blocks: the entry block, its outputs, and the regions of loops and branches."""

from collections.abc import Iterator

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from ...dialects.dims import size_in
from ...dialects.exchange import HostStoreOp
from ...dialects.graph import AddOp, ExtentOp, FusedOp, TensorOp
from ...dialects.module import entry_of
from ...dialects.tile import CodeletOp
from ...dialects.types import dtype_of, is_tensor, size_of, tensor_type
from ...support.dims import Dim, Size, Span, greatest, upper
from ...support.dtypes import INT64, is_float
from .matching import splat_of

ScfLoopOp = scf.ForOp | scf.WhileOp
ScfOp = ScfLoopOp | scf.IfOp
HasScalarBody = TensorOp | FusedOp | CodeletOp


def entry_block(module: ModuleOp) -> Block | None:
    entry = entry_of(module)
    return entry.body.block if entry else None


def main_block(module: ModuleOp) -> Block:
    """The entry block, for a pass that has an entry function among its needs."""
    block = entry_block(module)
    assert block is not None
    return block


def without_terminator(block: Block) -> list[Operation]:
    return list(block.ops)[:-1]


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
    for region in () if isinstance(op, HasScalarBody) else op.regions:
        for inner in region.walk():
            yield from (value for value in inner.operands if not op.is_ancestor(value.owner))


def blocks_of(op: Operation) -> list[Block]:
    """The blocks of all the op's regions."""
    return [block for region in op.regions for block in region.blocks] if op.regions else []


def outside_bodies(root: Operation) -> Iterator[Operation]:
    """`Operation.walk` less the scalar bodies, which are half the ops of a training step."""
    yield root
    for block in () if isinstance(root, HasScalarBody) else blocks_of(root):
        for op in block.ops:
            if op.regions and not isinstance(op, HasScalarBody):
                yield from outside_bodies(op)
            else:
                yield op


def inner_blocks(op: Operation) -> list[Block]:
    """The blocks of a loop, or the arms of a branch."""
    return blocks_of(op) if isinstance(op, ScfOp) else []


def known_index(value: SSAValue) -> "Size | None":
    """The size that an integer `arith.constant` or a `graph.extent` stands for."""
    if isinstance(op := value.owner, arith.ConstantOp) and isa(op.value, IntegerAttr):
        return op.value.value.data
    return size_in(op.size) if isinstance(op, ExtentOp) else None


def index_op(size: Size) -> arith.ConstantOp | ExtentOp:
    """A new op whose `known_index` is this size."""
    if isinstance(size, Dim):
        return ExtentOp(size)
    return arith.ConstantOp(IntegerAttr(size, IndexType()))


def induction_values(op: scf.ForOp) -> Span | None:
    """The values of a loop's index, if its bounds are known and its step is a positive number."""
    start, stop, step = map(known_index, (op.lb, op.ub, op.step))
    if start is None or stop is None or not isinstance(step, int) or step <= 0:
        return None
    return Span(start, greatest((stop - start + step - 1) // step, 0), step)


def trip_count(op: Operation) -> int | None:
    """The most iterations, if the op is a loop with known bounds."""
    values = induction_values(op) if isinstance(op, scf.ForOp) else None
    return None if values is None else upper(values.size)


def counts_trips(initial: SSAValue, argument: SSAValue, update: SSAValue) -> bool:
    """Whether a loop-carried value is an i64 scalar that counts the trips from 0."""
    if argument.type != tensor_type((), INT64) or splat_of(initial) != 0:
        return False
    op, outer = update.owner, dict[SSAValue, SSAValue]()
    if isinstance(op, FusedOp) and (end := op.body.block.last_op):
        outer.update(zip(op.body.block.args, op.operands, strict=True))
        op = end.operands[op.results.index(update)].owner
    terms = [outer.get(x, x) for x in op.operands] if isinstance(op, AddOp | arith.AddiOp) else []
    return [known_index(x) or splat_of(x) for x in terms if x is not argument] == [1]
