"""Lowering of loops, branches, checks and call marks."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import IntegerAttr, TensorType, i1
from xdsl.ir import Region, SSAValue
from xdsl.utils.hints import isa

from ....dialects import graph, tile
from ....dialects.names import label_of
from ....dialects.types import shape_of
from ....support.errors import UnsupportedError
from ..buffers import Buffer
from ..function import FunctionLowering, lowers, storage_type


def _integer(value: SSAValue, purpose: str) -> int:
    if isinstance(op := value.owner, arith.ConstantOp) and isa(op.value, IntegerAttr):
        return op.value.value.data
    raise UnsupportedError(f"{purpose} must be an integer arith.constant")


def _fresh(lowering: FunctionLowering, values: Sequence[SSAValue]) -> list[Buffer]:
    """Gives each value a new row-major buffer."""
    for value in values:
        lowering.steps.add(alloc := tile.AllocOp(storage_type(value.type)))
        lowering.buffers[value] = Buffer.whole(alloc.result)
    return [lowering[value] for value in values]


@contextmanager
def _inside(lowering: FunctionLowering, region: Region) -> Generator[None]:
    """Sends the steps that are added meanwhile into the region."""
    outer = lowering.steps
    lowering.steps = outer.inside(region)
    yield
    lowering.steps = outer


@lowers(graph.CallMarkOp)
def call_mark(lowering: FunctionLowering, op: graph.CallMarkOp) -> None:
    lowering.steps.block.add_op(graph.CallMarkOp(op.callee))


@lowers(graph.BindOp, graph.CheckOp)
def check(lowering: FunctionLowering, op: graph.BindOp | graph.CheckOp) -> None:
    steps, kind = lowering.steps, tile.BindOp if isinstance(op, graph.BindOp) else tile.CheckOp
    steps.add(kind(steps.label, steps.operand(lowering[op.value]), op.subject_name, *op.ends))
    if isinstance(op, graph.BindOp):
        lowering.unbound.remove(op.subject_name)


@lowers(arith.ConstantOp)
def scalar_constant(lowering: FunctionLowering, op: arith.ConstantOp) -> None:
    """Loop bounds leave no trace, and a condition becomes a boolean in memory."""
    if isinstance(op.result.type, TensorType):
        raise UnsupportedError("arith.constant is for scalars; write a tensor as graph.constant")
    if op.result.type == i1:
        flag = np.asarray(_integer(op.result, "a condition") != 0)
        lowering.buffers[op.result] = lowering.steps.constant(flag)


@lowers(tensor.ExtractOp)
def extract(lowering: FunctionLowering, op: tensor.ExtractOp) -> None:
    element = lowering[op.tensor]
    for axis, (index, size) in enumerate(zip(op.indices, shape_of(op.tensor), strict=True)):
        position = _integer(index, "an index of tensor.extract")
        if not 0 <= position < size:
            raise UnsupportedError(f"{label_of(op)}: index {position} is out of range")
        element = element.slice(axis, position, 1)
    lowering.buffers[op.result] = lowering.steps.copied(element.select([]))


@lowers(scf.ForOp)
def loop(lowering: FunctionLowering, op: scf.ForOp) -> None:
    """Adds a `tile.repeat`. Each loop-carried value keeps one buffer through all the trips."""
    start, stop, step = (_integer(bound, "a loop's bound") for bound in (op.lb, op.ub, op.step))
    if step <= 0:
        raise UnsupportedError(f"{label_of(op)}: a loop's step must be positive, got {step}")
    chains, (index, *arguments) = lowering.chains, op.body.block.args
    carried = [
        chains.reusable(initial, op) or _fresh(lowering, [result])[0]
        for initial, result in zip(op.iter_args, op.results, strict=True)
    ]
    for initial, argument, result, dest in zip(
        op.iter_args, arguments, op.results, carried, strict=True
    ):
        lowering.steps.copy(lowering[initial], dest)
        lowering.buffers[argument] = lowering.buffers[result] = dest
        chains.members |= {argument, result}
    lowering.steps.add(repeat := tile.RepeatOp(len(range(start, stop, step))))
    lowering.loops[index] = repeat.body.block.args[0], range(start, stop, step)
    with _inside(lowering, repeat.body):
        updates = lowering.lower_block(op.body.block)
        lowering.steps.label = label_of(op)
        # The copies must act at once, and an update may be a view of another carried value.
        roots = {dest.root for dest in carried}
        updates = [
            lowering.steps.copied(update) if update.root in roots and update != dest else update
            for update, dest in zip(updates, carried, strict=True)
        ]
        for update, dest in zip(updates, carried, strict=True):
            lowering.steps.copy(update, dest)


@lowers(scf.IfOp)
def branch(lowering: FunctionLowering, op: scf.IfOp) -> None:
    dests = _fresh(lowering, op.results)
    lowering.steps.add(lowered := tile.IfOp(lowering.steps.operand(lowering[op.cond])))
    for old, new in zip(op.regions, lowered.regions, strict=True):
        with _inside(lowering, new):
            results = lowering.lower_block(old.block) if old.blocks else []
            lowering.steps.label = label_of(op)
            for result, dest in zip(results, dests, strict=True):
                lowering.steps.copy(result, dest)
