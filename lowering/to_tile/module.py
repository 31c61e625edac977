"""The pass that lowers a module's variables and functions."""

from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.rewriter import Rewriter

from ...dialects import exchange, graph, tile
from ...dialects.graph.ops.storage import is_pure
from ...passes.analysis import AliasAnalysis
from ...passes.base import Pass
from ...passes.inplace.automatic import InplacePass
from ...passes.inplace.functionalize import functionalize
from ...passes.inplace.legality import Overwrites
from ...passes.utils.rewriting import apply_patterns
from ...passes.utils.streams import streams_to_host
from .buffers import Variables
from .calls import inline_calls, share_steps
from .function import FunctionLowering, storage_type
from .legalize import LEGALIZING_PATTERNS
from .preloads import advance_preloads
from .rules import (
    attention,
    collectives,
    control,
    convolution,
    linear,
    movement,
    nests,
    panels,
    training,
    transfers,
)

RULE_MODULES = (
    attention,
    collectives,
    control,
    convolution,
    linear,
    movement,
    nests,
    panels,
    training,
    transfers,
)
"""Importing these fills the table of lowerings."""


@dataclass(frozen=True)
class LowerToTilePass(Pass):
    """Afterwards only tile ops remain, in functions on memrefs.

    Reshapes, transposes, slices and broadcasts have become views. Results are written where they
    are wanted next: into outputs, variables and concatenations, and channels-last after a
    convolution. Constants have become frozen variables. Failing a better place, an in-place op
    writes over its operand if that lies as the result should.

    A call runs the very steps that its function's body would in its place. Calls whose steps are
    alike share a tile function, which takes all its buffers by reference.

    A load or a store has become a start and a wait. Preloads start ahead of their phase's work.
    """

    name = "lower-to-tile"
    needs_pure_ir: ClassVar[bool] = False
    stages: ClassVar[tuple[type[Pass], ...]] = ()

    def rewrite(self, module: ModuleOp) -> None:
        if any(map(_is_tile, module.walk())):
            return
        streams_to_host(module)
        if not _overwrites_only_the_dead(module):
            functionalize(module)
        advance_preloads(module)
        has_calls = any(isinstance(op, func.CallOp) for op in module.walk())
        inline_calls(module)
        if has_calls and not is_pure(module):
            # A function leaves its arguments alone, though a caller may be done with them.
            InplacePass().rewrite(module)
        apply_patterns(module, LEGALIZING_PATTERNS)
        aliases = AliasAnalysis(module)
        for variable in list(module.ops):
            if isinstance(variable, graph.VariableOp):
                Rewriter.replace_op(variable, _lower_variable(variable))
        stores = Counter(
            op.resource for op in module.walk() if isinstance(op, exchange.HostStoreOp)
        )
        stored_once = {stream for stream, count in stores.items() if count == 1}
        variables = Variables(module)
        lowered = [
            FunctionLowering(f, variables, aliases, stored_once).lowered()
            for f in aliases.functions
        ]
        for old, new in zip(aliases.functions, lowered, strict=True):
            Rewriter.replace_op(old, new)
        share_steps(module)
        if any(isinstance(op, tile.StartOp) for op in module.walk()):
            aliases = AliasAnalysis(module)
            for function in lowered:
                transfers.insert_waits(function.body.block, aliases)
        if any(isinstance(op, tile.StartCollectiveOp) for op in module.walk()):
            aliases = AliasAnalysis(module)
            for function in lowered:
                collectives.insert_joins(function.body.block, aliases)


def _overwrites_only_the_dead(module: ModuleOp) -> bool:
    """Lowering takes `inplace` as leave to overwrite, which it is only if nobody can tell."""
    if is_pure(module):
        return True
    aliases = AliasAnalysis(module)
    return all(Overwrites(function, aliases).are_all_allowed for function in aliases.functions)


def _is_tile(op: object) -> bool:
    if isinstance(op, func.FuncOp):
        return any(isinstance(type, MemRefType) for type in op.function_type.inputs)
    return isinstance(op, tile.StorageOp | tile.VariableOp)


def _lower_variable(variable: graph.VariableOp) -> tile.VariableOp:
    type, is_frozen = storage_type(variable.type), variable.frozen is not None
    lowered = tile.VariableOp(variable.variable_name, type, variable.source, is_frozen)
    lowered.sym_name, lowered.remote = variable.sym_name, variable.remote
    lowered.shard = variable.shard
    return lowered
