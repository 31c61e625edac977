"""A module's variables: which there are, which are frozen, and which an op writes."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import graph, transfers
from ...dialects.graph import VariableOp

SymbolWriteOp = graph.AssignOp | graph.AssignPartOp | transfers.StoreOp
"""The ops that write a variable or a remote buffer."""


def variables_of(module: ModuleOp) -> dict[str, VariableOp]:
    """The variables by their symbols, as reads name them."""
    return {op.sym_name.data: op for op in module.ops if isinstance(op, VariableOp)}


def frozen_variables(module: ModuleOp) -> dict[str, VariableOp]:
    """The variables that are marked `frozen`, by their symbols."""
    return {symbol: op for symbol, op in variables_of(module).items() if op.frozen}


def written_symbols(op: Operation) -> set[str]:
    """The variables and remote buffers that the op, or any inside it, changes."""
    return {inner.symbol for inner in op.walk() if isinstance(inner, SymbolWriteOp)}
