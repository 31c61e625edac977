"""The pass that adds the backward computation."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects.exchange import HostStoreOp
from ....dialects.graph import AssignOp, GradientOp, ReadOp, VariableOp, micro_batch_of
from ....dialects.names import from_words
from ....dialects.types import dtype_of, shape_of
from ....support.dtypes import widened
from ....support.errors import ModelError, OptionError, UnsupportedError
from ....support.training import GRADIENT_SUFFIX, LOSS
from ...analysis.batches import rounds_of
from ...analysis.blocks import end_of, entry_block, outputs_of
from ...analysis.variables import variables_of
from ...base import Pass
from ...utils.inline import inline_calls
from ...utils.rewriting import erase_dead
from .sweep import Sweep


@dataclass(frozen=True)
class DifferentiatePass(Pass):
    """Afterwards `graph.gradient` hands over the gradient of `loss` for each `trainable` variable.

    Each one stands where its gradient is first whole. New ops are marked `backward`, inherit from
    their forward op, and compute in f32 where that one has 16-bit floats. Calls are inlined first.
    For each percent-encoded name `w` in `fetch`, the gradient is also the output `w.grad`.
    Micro-batches add their shares of a gradient to a running sum, the first one first.
    """

    name = "graph-differentiate"

    fetch: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        block = entry_block(module)
        if block is None or LOSS not in (outputs := outputs_of(block)):
            return
        if any(isinstance(op, GradientOp) for op in block.ops):
            return
        weights = {symbol: op for symbol, op in variables_of(module).items() if op.trainable}
        by_name = {weight.variable_name: weight for weight in weights.values()}
        wanted = dict.fromkeys(from_words(self.fetch))
        if frozen := [name for name in wanted if name not in by_name]:
            raise OptionError(
                f"cannot fetch {frozen[0] + GRADIENT_SUFFIX!r}: no weight {frozen[0]!r} trains; "
                "name it among the trainable ones"
            )
        inline_calls(module, block)
        reads = _single_reads(block, weights)
        forward, loss = _last_micro_batch_first(list(block.ops)), outputs[LOSS]
        sweep = Sweep(end_of(block), loss, missing=[])
        emit = sweep.emit
        sweep.seed(loss.value, emit.constant(1, dtype_of(loss.value), shape_of(loss.value)))
        for read in sweep.run(forward, reads):
            weight, gradient = reads[read], sweep.gradients.take(read)
            if (name := weight.variable_name) in wanted:
                emit.builder.insert(HostStoreOp(name + GRADIENT_SUFFIX, gradient))
                del wanted[name]
            emit.builder.insert(GradientOp(weight, gradient))
        if sweep.missing:
            lines = [f"  {line}" for line in dict.fromkeys(reversed(sweep.missing))]
            heading = "these ops have no gradient; freeze the weights before them, or replace them:"
            raise UnsupportedError("\n".join([heading, *lines]))
        for name in wanted:
            type = by_name[name].type
            zeros = emit.constant(0, widened(dtype_of(type)), shape_of(type))
            emit.builder.insert(HostStoreOp(name + GRADIENT_SUFFIX, zeros))
        erase_dead(block.ops)


def _last_micro_batch_first(ops: list[Operation]) -> list[Operation]:
    """The ops reordered, so that the reverse sweep meets independent micro-batches in order."""
    moved: dict[Operation, Operation] = {}
    positions = {op: position for position, op in enumerate(ops)}
    for members in rounds_of(ops):
        is_contiguous = positions[members[-1]] - positions[members[0]] < len(members)
        inside = set(members)
        if is_contiguous and all(
            micro_batch_of(use.operation) == micro_batch_of(op)
            for op in members
            for result in op.results
            for use in result.uses
            if use.operation in inside
        ):
            descending = sorted(members, key=lambda op: -(micro_batch_of(op) or 0))
            moved.update(zip(members, descending, strict=True))
    return [moved.get(op, op) for op in ops]


def _single_reads(block: Block, weights: dict[str, VariableOp]) -> dict[SSAValue, VariableOp]:
    """Leaves one read of each weight, outside all loops and branches."""
    first: dict[str, ReadOp] = {}
    for outer in list(block.ops):
        for op in list(outer.walk()):
            if isinstance(op, AssignOp) and op.symbol in weights:
                name = weights[op.symbol].variable_name
                raise ModelError(f"the program assigns {name!r}, so it cannot train; freeze it")
            if not isinstance(op, ReadOp) or op.symbol not in weights:
                continue
            if first.setdefault(op.symbol, op) is not op:
                Rewriter.replace_op(op, [], first[op.symbol].results)
            elif op is not outer:
                op.detach()
                Rewriter.insert_op(op, InsertPoint.before(outer))
    return {read.result: weights[symbol] for symbol, read in first.items()}
