"""The names and marks by which the training passes, and the session, find each other's work."""

from collections.abc import Callable, Iterable, Iterator
from math import inf

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.exchange import HostStoreOp
from ...dialects.graph import Emitter, LiteralAttr, VariableOp, micro_batch_of
from ...dialects.module import entry_of
from ...dialects.types import tensor_type
from ...support.dtypes import DType, Shape
from ...support.training import IGNORED_LABEL as IGNORED_LABEL
from ...support.training import LABELS as LABELS
from ...support.training import LOSS as LOSS
from ...support.training import PREDICTIONS as PREDICTIONS
from ...support.training import RATE as RATE
from ...support.training import SEED as SEED
from ...support.training import STEP as STEP
from ...support.training import TOTAL_STEPS as TOTAL_STEPS
from ...support.training import WARMUP_STEPS as WARMUP_STEPS
from ...support.training import state_name as state_name

GRADIENT_SUFFIX = ".grad"

BACKWARD = "backward"
"""The attribute on ops that compute gradients."""

RECOMPUTED = "recomputed"
"""The attribute on a copy of a forward op, which holds the number of its segment."""

UPDATE = "update"
"""The attribute on the optimizer's ops."""

DECLARED = "declared"
"""The attribute on a variable that its author declared as such, and no exporter."""


def state_variable(name: str, dtype: DType, shape: Shape = (), fill: float = 0) -> VariableOp:
    variable = VariableOp(name, tensor_type(shape, dtype), LiteralAttr.of(np.asarray(fill, dtype)))
    variable.mutable = UnitAttr()
    return variable


def variables_of(module: ModuleOp) -> dict[str, VariableOp]:
    """The variables by their symbols, as reads name them."""
    return {op.sym_name.data: op for op in module.ops if isinstance(op, VariableOp)}


def entry_block(module: ModuleOp) -> Block | None:
    entry = entry_of(module)
    return entry.body.block if entry else None


def outputs_of(block: Block) -> dict[str, HostStoreOp]:
    """The store that counts for each output, in the order of the outputs."""
    return {op.stream_name: op for op in block.ops if isinstance(op, HostStoreOp)}


def end_of(block: Block) -> InsertPoint:
    assert block.last_op is not None
    return InsertPoint.before(block.last_op)


def emitter_at(point: InsertPoint, *stamps: Callable[[Operation], None]) -> Emitter:
    """An emitter that shows each new op to the `stamps`."""
    return Emitter(Builder(point, operation_insertion_handler=list(stamps)))


def erase_dead(ops: Iterable[Operation]) -> None:
    for op in reversed(list(ops)):
        if is_trivially_dead(op):
            Rewriter.erase_op(op)


def inputs_of(op: Operation) -> Iterator[SSAValue]:
    """The operands, and the values that the op's regions take from around it."""
    yield from op.operands
    for region in op.regions:
        for inner in region.walk():
            yield from (value for value in inner.operands if not op.is_ancestor(value.owner))


def rounds_of(ops: Iterable[Operation]) -> list[list[Operation]]:
    """The ops of micro-batches, in runs that each go from the first micro-batch to the last."""
    rounds: list[list[Operation]] = []
    latest = inf
    for op in ops:
        if (number := micro_batch_of(op)) is not None:
            if number < latest:
                rounds.append([])
            rounds[-1].append(op)
            latest = number
    return rounds


def is_shared(value: SSAValue) -> bool:
    """Whether several micro-batches use the value."""
    numbers = (micro_batch_of(use.operation) for use in value.uses)
    first = next((number for number in numbers if number is not None), None)
    return any(number not in (None, first) for number in numbers)
