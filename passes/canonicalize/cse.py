"""Common subexpression elimination (CSE).

xDSL's `cse` does not serve: it tells ops apart by their tensors' names, and takes any write to
separate two reads.
"""

from collections import ChainMap
from collections.abc import Container, Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ...dialects import graph
from ...dialects.module import functions_of
from ..analysis.blocks import blocks_of
from ..analysis.matching import structure_of
from ..analysis.variables import frozen_variables


def eliminate_common_subexpressions(module: ModuleOp) -> bool:
    """Replaces each pure graph op by an equal one that dominates it. Says whether any was."""
    frozen = frozen_variables(module)
    blocks = (block for function in functions_of(module) for block in function.body.blocks)
    return sum(_merge_in(block, ChainMap(), frozen) for block in blocks) > 0


def _merge_in(block: Block, known: ChainMap[Hashable, Operation], frozen: Container[str]) -> int:
    merged = 0
    for op in block.ops:
        is_frozen_read = isinstance(op, graph.ReadOp) and op.symbol in frozen
        if not (is_frozen_read or isinstance(op, graph.TensorOp | graph.FusedOp)):
            merged += sum(_merge_in(inner, known.new_child(), frozen) for inner in blocks_of(op))
        elif (first := known.setdefault((structure_of(op), *op.operands), op)) is not op:
            for old, new in zip(op.results, first.results, strict=True):
                old.replace_all_uses_with(new)
            block.erase_op(op)
            merged += 1
    return merged
