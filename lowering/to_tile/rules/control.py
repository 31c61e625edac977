"""Lowering of loops, branches, checks and call marks."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import IntegerAttr, TensorType, i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.utils.hints import isa

from ....dialects import graph, tile
from ....dialects.names import label_of
from ....dialects.types import shape_of
from ....passes.analysis.blocks import induction_values, known_index
from ....support.errors import UnsupportedError
from ..buffers import Buffer, StepBuilder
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


def _lower_body(lowering: FunctionLowering, op: Operation, block: Block) -> list[Buffer]:
    """Lowers a block of the op, and gives what it yields. The next steps have the op's label."""
    yielded = lowering.lower_block(block)
    lowering.steps.label = label_of(op)
    return yielded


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
    """A condition becomes a boolean in memory. A loop reads its own bounds, so they add nothing."""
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


@lowers(graph.ExtentOp)
def extent(_lowering: FunctionLowering, _op: graph.ExtentOp) -> None:
    """Adds nothing: a loop reads its own bounds."""


def _carry(
    lowering: FunctionLowering, op: Operation, initial: Sequence[SSAValue], like: Sequence[SSAValue]
) -> list[Buffer]:
    """Gives each loop-carried value the one buffer that it keeps, filled for the first trip."""
    carried = [
        lowering.chains.reusable(value, op) or _fresh(lowering, [other])[0]
        for value, other in zip(initial, like, strict=True)
    ]
    for value, dest in zip(initial, carried, strict=True):
        lowering.steps.copy(lowering[value], dest)
    return carried


def _enter_chain(
    lowering: FunctionLowering, values: Sequence[SSAValue], buffers: Sequence[Buffer]
) -> None:
    lowering.buffers.update(zip(values, buffers, strict=True))
    lowering.chains.members.update(values)


def _copy_all(steps: StepBuilder, sources: Sequence[Buffer], dests: Sequence[Buffer]) -> None:
    """A parallel copy: a source may be a view of another one's destination."""
    roots = {dest.root for dest in dests}
    sources = [
        steps.copied(source) if source.root in roots and source != dest else source
        for source, dest in zip(sources, dests, strict=True)
    ]
    for source, dest in zip(sources, dests, strict=True):
        steps.copy(source, dest)


@lowers(scf.ForOp)
def loop(lowering: FunctionLowering, op: scf.ForOp) -> None:
    """for i, carried { body } -> repeat { body; copy what it yields over carried }"""
    if (values := induction_values(op)) is None:
        if isinstance(step := known_index(op.step), int) and step <= 0:
            raise UnsupportedError(f"{label_of(op)}: a loop's step must be positive, got {step}")
        raise UnsupportedError(
            "a loop's bound must be an integer arith.constant, or for its start and end a "
            "graph.extent; write any other loop as scf.while"
        )
    index, *arguments = op.body.block.args
    carried = _carry(lowering, op, op.iter_args, op.results)
    _enter_chain(lowering, [*arguments, *op.results], carried * 2)
    lowering.steps.add(repeat := tile.RepeatOp(values.size))
    lowering.loops[index] = repeat.body.block.args[0], values
    with _inside(lowering, repeat.body):
        _copy_all(lowering.steps, _lower_body(lowering, op, op.body.block), carried)


@lowers(scf.WhileOp)
def conditional_loop(lowering: FunctionLowering, op: scf.WhileOp) -> None:
    """while (test) body -> flag = true; while flag { flag = test; if flag { body } }

    A value that the test passes on in its own position keeps its buffer.
    """
    before, after = op.before_region.block, op.after_region.block
    assert before.last_op is not None
    carried = _carry(lowering, op, op.arguments, before.args)
    lowering.buffers.update(zip(before.args, carried, strict=True))
    passed = [
        lowering[value] if value in before.args[n : n + 1] else _fresh(lowering, [result])[0]
        for n, (value, result) in enumerate(zip(before.last_op.operands[1:], op.res, strict=True))
    ]
    _enter_chain(lowering, [*after.args, *op.results], passed * 2)
    flag = lowering.steps.copied(lowering.steps.constant(np.asarray(True)))
    lowering.steps.add(lowered := tile.WhileOp(flag.root))
    with _inside(lowering, lowered.body):
        tested = _lower_body(lowering, op, before)
        for source, dest in zip(tested, (flag, *passed), strict=True):
            lowering.steps.copy(source, dest)
        lowering.steps.add(trip := tile.IfOp(flag.root))
        with _inside(lowering, trip.then_body):
            _copy_all(lowering.steps, _lower_body(lowering, op, after), carried)


@lowers(scf.IfOp)
def branch(lowering: FunctionLowering, op: scf.IfOp) -> None:
    dests = _fresh(lowering, op.results)
    lowering.steps.add(lowered := tile.IfOp(lowering.steps.operand(lowering[op.cond])))
    for old, new in zip(op.regions, lowered.regions, strict=True):
        with _inside(lowering, new):
            results = _lower_body(lowering, op, old.block) if old.blocks else []
            for result, dest in zip(results, dests, strict=True):
                lowering.steps.copy(result, dest)
