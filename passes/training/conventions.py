"""The names and marks by which the training passes, and the session, find each other's work."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.exchange import HostStoreOp
from ...dialects.graph import Emitter, LiteralAttr, VariableOp
from ...dialects.module import entry_of
from ...dialects.types import tensor_type
from ...support.dtypes import DType, Shape

LOSS = "loss"
LABELS = "labels"
PREDICTIONS = "loss.predictions"
GRADIENT_SUFFIX = ".grad"
IGNORED_LABEL = -100

STEP = "training.step"
"""The number of steps taken so far."""

SEED = "training.seed"
RATE = "training.rate"
WARMUP_STEPS = "training.warmup_steps"
TOTAL_STEPS = "training.total_steps"

BACKWARD = "backward"
"""The attribute on ops that compute gradients."""

RECOMPUTED = "recomputed"
"""The attribute on a copy of a forward op, which holds the number of its segment."""

UPDATE = "update"
"""The attribute on the optimizer's ops."""


def state_name(role: str, weight: str) -> str:
    """The variable in which an optimizer keeps something about a weight."""
    return f"optimizer.{role}.{weight}"


def accumulator_name(weight: str) -> str:
    """The variable in which a weight's gradients add up over several steps."""
    return f"accumulator.{weight}"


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
