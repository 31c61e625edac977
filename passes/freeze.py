"""Finding the variables that never change."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ..dialects import graph
from ..dialects.interpreter import stored_value
from ..dialects.module import symbols_of
from ..dialects.types import size_of
from .analysis.blocks import written_symbols
from .base import Pass, apply_patterns
from .matching import frozen_variables

_MAX_INLINED_ELEMENTS = 64


def _changing_variables(module: ModuleOp) -> set[str]:
    """The symbols of the variables that must not be frozen."""
    variables = (op for op in module.ops if isinstance(op, graph.VariableOp))
    marked = {op.sym_name.data for op in variables if op.trainable or op.mutable}
    return marked | written_symbols(module)


@dataclass
class InlineSmallVariable(RewritePattern):
    """read(@v) -> constant, if @v is frozen, small, and stored in a file or in the IR"""

    frozen: Mapping[str, graph.VariableOp]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReadOp, rewriter: PatternRewriter) -> None:
        variable = self.frozen.get(op.symbol)
        if (
            variable is None
            or graph.is_remote(variable)
            or size_of(variable.type) > _MAX_INLINED_ELEMENTS
        ):
            return
        if isinstance(variable.source, graph.FileAttr | graph.LiteralAttr):
            rewriter.replace(op, graph.ConstantOp(stored_value(variable, {})))


def _references(root: Operation) -> Iterator[str]:
    for op in root.walk():
        for value in (*op.properties.values(), *op.attributes.values()):
            target = value.initializer if isinstance(value, graph.ComputedAttr) else value
            if isinstance(target, SymbolRefAttr):
                yield target.root_reference.data


def erase_unused_variables(module: ModuleOp) -> None:
    """Erases the frozen variables that nothing reads, with the functions that only they need."""
    symbols, counts = symbols_of(module), Counter(_references(module))
    unused = [symbol for symbol in frozen_variables(module) if not counts[symbol]]
    while unused:
        op = symbols.pop(unused.pop())
        for symbol in _references(op):
            counts[symbol] -= 1
            if not counts[symbol] and _is_disposable(symbols.get(symbol)):
                unused.append(symbol)
        module.body.block.erase_op(op)


def _is_disposable(op: Operation | None) -> bool:
    if isinstance(op, FuncOp):
        return op.sym_visibility == StringAttr("private")
    return isinstance(op, graph.VariableOp) and op.frozen is not None


@dataclass(frozen=True)
class FreezePass(Pass):
    """Afterwards every variable that nothing assigns is `frozen`, or gone if nothing reads it.

    Those of at most 64 elements, unless they are bound, computed or remote, have become constants.
    A `trainable` or `mutable` variable stays as it is.
    """

    name = "graph-freeze"

    def rewrite(self, module: ModuleOp) -> None:
        changing = _changing_variables(module)
        for op in module.ops:
            if isinstance(op, graph.VariableOp) and op.sym_name.data not in changing:
                op.frozen = UnitAttr()
        apply_patterns(module, [InlineSmallVariable(frozen_variables(module))])
        erase_unused_variables(module)
