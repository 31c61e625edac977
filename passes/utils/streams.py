"""Turning a hand-written function with arguments and results into a program with host streams."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.hints import isa

from ...dialects import exchange
from ...dialects.module import entry_of
from ...support.conventions.training import LOSS
from ..analysis.blocks import end_of, outputs_of, returned_loss


def streams_to_host(module: ModuleOp) -> None:
    """Afterwards the entry function has host streams in place of tensor arguments and results.

    An input is named as its argument is, or else `arg0`, `arg1`, ...; the outputs are named
    `result0`, `result1`, ...
    """
    entry = entry_of(module)
    if entry is None or not isinstance(terminator := entry.body.block.last_op, func.ReturnOp):
        return
    block = entry.body.block
    if not all(isa(value.type, TensorType) for value in (*block.args, *terminator.operands)):
        return
    hints = [argument.name_hint for argument in block.args]
    for argument in reversed(block.args):
        assert isa(argument.type, TensorType)
        name = argument.name_hint if hints.count(argument.name_hint) == 1 else None
        load = exchange.HostLoadOp(name or f"arg{argument.index}", argument.type)
        Rewriter.insert_op(load, InsertPoint.at_start(block))
        argument.replace_all_uses_with(load.result)
        block.erase_arg(argument)
    for index, value in enumerate(terminator.operands):
        store = exchange.HostStoreOp(f"result{index}", value)
        Rewriter.insert_op(store, InsertPoint.before(terminator))
    terminator.operands = []
    entry.update_function_type()


def loss_output(block: Block) -> exchange.HostStoreOp:
    """The store to the output `loss`. A function that returns its loss is given one."""
    if (store := outputs_of(block).get(LOSS)) is None:
        returned = returned_loss(block)
        assert returned is not None
        Rewriter.insert_op(store := exchange.HostStoreOp(LOSS, returned), end_of(block))
    return store
