"""The pass that adds the backward computation."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects.diagnostics import IrError, warn
from ....dialects.exchange import HostStoreOp
from ....dialects.exchange.transfers import SPILL
from ....dialects.graph import AssignOp, GradientOp, ReadOp, ReshapeOp, VariableOp, micro_batch_of
from ....dialects.module import passes_done, symbols_of
from ....dialects.names import from_words
from ....dialects.types import dtype_of, shape_of
from ....support.conventions.training import GRADIENT_SUFFIX
from ....support.dtypes import widened
from ....support.errors import ModelError, OptionError, UnsupportedError
from ...analysis.batch.membership import rounds_of
from ...analysis.blocks import end_of, main_block
from ...analysis.variables import variables_of
from ...base import Pass
from ...decompose import decompose
from ...needs import (
    A_LOSS,
    BEFORE_REDUCTION,
    BEFORE_SHARDING,
    NOT_DIFFERENTIATED,
    PROGRAM,
    RESIDENT_TRAINABLES,
    TRAINABLES,
)
from ...utils.inline import inline_calls
from ...utils.rewriting import apply_once, erase_dead, inherit
from ...utils.streams import loss_output
from .bounded_loops import GuardTrips
from .rules import RULES, UNREACHED, has_gradient
from .stored import Readback, readbacks
from .sweep import Sweep


@dataclass(frozen=True)
class DifferentiatePass(Pass):
    """Afterwards `graph.gradient` hands over the gradient of `loss` for each `trainable` variable.

    Each one stands where its gradient is first whole. New ops are marked `backward`, inherit from
    their forward op, and compute in f32 where that one has 16-bit floats. Calls are inlined first.
    For each percent-encoded name `w` in `fetch`, the gradient is also the output `w.grad`.
    Micro-batches add their shares of a gradient to a running sum, the first one first.

    A gradient passes from a load back to the store that it is certain to read. Any other load that
    stops one gets a warning, and so does a `trainable` variable that none reaches.
    """

    name = "graph-differentiate"
    needs = (
        *PROGRAM,
        NOT_DIFFERENTIATED,
        A_LOSS,
        TRAINABLES,
        RESIDENT_TRAINABLES,
        BEFORE_REDUCTION,
        BEFORE_SHARDING,
    )
    is_essential = True

    fetch: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        loss = loss_output(block)
        weights = {symbol: op for symbol, op in variables_of(module).items() if op.trainable}
        by_name = {weight.variable_name: weight for weight in weights.values()}
        wanted = dict.fromkeys(from_words(self.fetch))
        if frozen := [name for name in wanted if name not in by_name]:
            raise OptionError(
                f"cannot fetch {frozen[0] + GRADIENT_SUFFIX!r}: no weight {frozen[0]!r} trains; "
                "name it among the trainable ones"
            )
        inline_calls(module, block)
        decompose(module, kept=RULES)
        apply_once(module, GuardTrips())
        reads = _single_reads(block, weights)
        stored = list(readbacks(block))
        bridges = dict(_bridge(each) for each in stored if each.is_certain)
        forward = _last_micro_batch_first(list(block.ops))
        sweep = Sweep(end_of(block), loss, missing=[])
        emit = sweep.emit
        sweep.seed(loss.value, emit.constant(1, dtype_of(loss.value), shape_of(loss.value)))
        for read in sweep.run(forward, reads):
            weight, gradient = reads[read], sweep.gradients.take(read)
            if (name := weight.variable_name) in wanted:
                emit.builder.insert(HostStoreOp(name + GRADIENT_SUFFIX, gradient))
                del wanted[name]
            emit.builder.insert(GradientOp(weight, gradient))
            del weights[weight.sym_name.data]
        if sweep.missing:
            lines = [f"  {line}" for line in dict.fromkeys(reversed(sweep.missing))]
            heading = "these ops have no gradient; freeze the weights before them, or replace them:"
            raise UnsupportedError("\n".join([heading, *lines]))
        _report_cuts(module, stored, sweep, forward, loss.value)
        # Where the pass that chose them has run, training has named these already.
        for weight in () if "graph-choose-trainables" in passes_done(module) else weights.values():
            warn(f"{weight.variable_name!r} will not change, as {UNREACHED}", weight)
        for bridge, loaded in bridges.items():
            Rewriter.replace_op(bridge, [], [loaded])
        for name in wanted:
            type = by_name[name].type
            zeros = emit.constant(0, widened(dtype_of(type)), shape_of(type))
            emit.builder.insert(HostStoreOp(name + GRADIENT_SUFFIX, zeros))
        erase_dead(block.ops)


def _bridge(readback: Readback) -> tuple[Operation, SSAValue]:
    """Makes a load's users take a view of the stored value, which the sweep can follow."""
    loaded, (write,) = readback.value, readback.writes
    assert isinstance(loaded.owner, Operation)
    bridge = ReshapeOp(write.value, shape_of(loaded))
    inherit(bridge, loaded.owner)
    Rewriter.insert_op(bridge, InsertPoint.after(loaded.owner))
    loaded.replace_all_uses_with(bridge.result)
    return bridge, loaded


def _report_cuts(
    module: ModuleOp, stored: list[Readback], sweep: Sweep, forward: list[Operation], loss: SSAValue
) -> None:
    """Names each load that stands between a weight and the loss, and so stops a gradient."""
    if not (uncertain := [each for each in stored if not each.is_certain]):
        return
    reached, outer = {loss}, {inner: op for op in forward for inner in op.walk()}
    for op in reversed(forward):
        if any(result in reached and has_gradient(result) for result in op.results):
            reached.update(x for inner in op.walk() for x in inner.operands)
    for each in uncertain:
        if each.value in reached and any(sweep.varied_inputs(outer[op]) for op in each.writes):
            cut = f"no gradient flows back through @{each.op.symbol}"
            if SPILL in symbols_of(module)[each.op.symbol].attributes:
                raise IrError(
                    f"{cut}; run graph-differentiate before the pass that spills", each.op
                )
            warn(f"{cut}, as it is not certain which store this reads", each.op)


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
