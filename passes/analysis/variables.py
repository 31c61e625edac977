"""A module's variables: which there are, which are frozen, and which an op writes."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import graph
from ...dialects.exchange import transfers
from ...dialects.graph import VariableOp
from ...dialects.graph.literal import MAX_LITERAL_BYTES
from ...dialects.graph.marks import CONSTANT_NODE
from ...dialects.types import bytes_of
from .blocks import outside_bodies

SymbolWriteOp = graph.AssignOp | graph.AssignPartOp | transfers.StoreOp
"""The ops that write a variable or a remote buffer, or a stated part of one."""


def variables_of(module: ModuleOp) -> dict[str, VariableOp]:
    """The variables by their symbols, as reads name them."""
    return {op.sym_name.data: op for op in module.ops if isinstance(op, VariableOp)}


def frozen_variables(module: ModuleOp) -> dict[str, VariableOp]:
    """The variables that are marked `frozen`, by their symbols."""
    return {symbol: op for symbol, op in variables_of(module).items() if op.frozen}


def written_symbols(op: Operation) -> set[str]:
    """The variables and remote buffers that the op, or any inside it, changes."""
    return {x.symbol for x in outside_bodies(op) if isinstance(x, SymbolWriteOp | graph.AppendOp)}


def appended_symbols(op: Operation) -> set[str]:
    """The variables that are a decoder's cache."""
    return {inner.symbol for inner in outside_bodies(op) if isinstance(inner, graph.AppendOp)}


def is_literal_node(variable: graph.VariableOp) -> bool:
    """Whether the variable is a `Constant` node that, unless it trains, belongs in the IR."""
    return CONSTANT_NODE in variable.attributes and bytes_of(variable.type) <= MAX_LITERAL_BYTES
