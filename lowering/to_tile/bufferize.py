"""Bufferization: the change of level, from tensors as values to steps on memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import exchange, graph, tile
from ...dialects.graph.marks import SPECULATIVE
from ...passes.analysis import AliasAnalysis
from ...passes.analysis.blocks import outside_bodies
from ...passes.analysis.levels import is_tile_ir
from ...passes.analysis.memory.unwritten import unwritten_reads
from ...passes.base import Pass
from . import rules as rules
from .buffers import Variables
from .function import FunctionLowering, storage_type
from .legalize import LegalizePass


@dataclass(frozen=True)
class BufferizePass(Pass):
    """Afterwards functions work on memrefs, in tile ops, and take their results as arguments.

    Reshapes, transposes, slices and broadcasts have become views. Results are written where they
    are wanted next: into outputs, variables and concatenations, and channels-last after a
    convolution. Constants have become frozen variables. Failing a better place, an in-place op
    writes over its operand if that lies as the result should.

    A transfer or a collective has become a start, and its function is marked `needs_waits`. Call
    marks stay. Run by itself, the pass applies `graph-legalize` first.
    """

    name = "graph-bufferize"
    needs = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # `rewrite` trusts the IR to be legal, since finding out takes as long as making it so.
        LegalizePass().rewrite(op)
        super().apply(ctx, op)

    def rewrite(self, module: ModuleOp) -> None:
        if is_tile_ir(module):
            return
        aliases = AliasAnalysis(module)
        for variable in list(module.ops):
            if isinstance(variable, graph.VariableOp):
                Rewriter.replace_op(variable, _lower_variable(variable))
        stores = Counter(
            op.resource for op in outside_bodies(module) if isinstance(op, exchange.HostStoreOp)
        )
        stored_once = {stream for stream, count in stores.items() if count == 1}
        variables = Variables(module)
        lowerings, lowered = list[FunctionLowering](), list[Operation]()
        for function in aliases.functions:
            lowerings.append(FunctionLowering(function, variables, aliases, stored_once))
            lowered.append(lowerings[-1].lowered())
        for old, new in zip(aliases.functions, lowered, strict=True):
            Rewriter.replace_op(old, new)
        _mark_undefined(module, [root for lowering in lowerings for root in lowering.undefined])


def _mark_undefined(module: ModuleOp, buffers: Sequence[SSAValue]) -> None:
    """Marks the buffers that start with any contents, unless steps fill them before all reads."""
    if buffers and unwritten_reads(module, AliasAnalysis(module)):
        for buffer in buffers:
            op = buffer.owner.parent_op() if isinstance(buffer.owner, Block) else buffer.owner
            if op is not None and not isinstance(op, tile.StateOp):
                op.attributes[tile.UNDEFINED] = UnitAttr()


def _lower_variable(variable: graph.VariableOp) -> tile.VariableOp:
    type, is_frozen = storage_type(variable.type), variable.frozen is not None
    lowered = tile.VariableOp(variable.variable_name, type, variable.source, is_frozen)
    lowered.sym_name, lowered.remote = variable.sym_name, variable.remote
    lowered.shard = variable.shard
    if mark := variable.attributes.get(SPECULATIVE):
        lowered.attributes[SPECULATIVE] = mark
    return lowered
