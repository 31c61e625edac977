"""Finding the variables that never change."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.reference.interpreter import stored_value
from ...dialects.types import size_of
from ..analysis.variables import frozen_variables, is_literal_node, variables_of, written_symbols
from ..base import Pass
from ..utils.rewriting import apply_patterns
from ..utils.symbols import erase_unused_variables

_MAX_INLINED_ELEMENTS = 64


@dataclass
class InlineSmallVariable(RewritePattern):
    """read(@v) -> constant, if @v is frozen, small, and stored in a file or in the IR"""

    frozen: Mapping[str, graph.VariableOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReadOp, rewriter: PatternRewriter) -> None:
        variable = self.frozen.get(op.symbol)
        if variable is None or graph.is_remote(variable):
            return
        is_small = size_of(variable.type) <= _MAX_INLINED_ELEMENTS or is_literal_node(variable)
        if is_small and isinstance(variable.source, graph.FileAttr | graph.LiteralAttr):
            rewriter.replace(op, graph.ConstantOp(stored_value(variable, {})))


@dataclass(frozen=True)
class FreezePass(Pass):
    """Afterwards every variable that nothing assigns is `frozen`, or gone if nothing reads it.

    Those of at most 64 elements, unless they are bound, computed or remote, have become constants,
    as has a `constant_node` of at most 4 KiB. A `trainable` or `mutable` variable stays as it is.
    """

    name = "graph-freeze"

    def rewrite(self, module: ModuleOp) -> None:
        written = written_symbols(module)
        for symbol, op in variables_of(module).items():
            if not (op.trainable or op.mutable or symbol in written):
                op.frozen = UnitAttr()
        apply_patterns(module, [InlineSmallVariable(frozen_variables(module))])
        erase_unused_variables(module)
