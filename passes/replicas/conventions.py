"""The parts that the passes for replicas share: their option, the all-reduce, and the rank."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.exchange.collectives import AllReduceOp
from ...dialects.graph import BoundAttr, Emitter, VariableOp
from ...dialects.graph.expr import Expr
from ...dialects.names import node_location
from ...support.conventions.replicas import MAX_REPLICAS
from ...support.conventions.training import ACTIVE, REPLICA
from ...support.dtypes import INT64, is_float, widened
from ...support.errors import OptionError
from ..base import Pass
from ..utils.symbols import read_variable, state_variable


@dataclass(frozen=True)
class ReplicaPass(Pass):
    """The base of the passes that take a number of `replicas`. With one, they change nothing."""

    replicas: int = 2

    def __post_init__(self) -> None:
        if not 1 <= self.replicas <= MAX_REPLICAS:
            raise OptionError(f"replicas must be 1 to {MAX_REPLICAS}, got {self.replicas}")


def summed(x: Expr, replicas: int, label: str | None = None) -> Expr:
    """The sum over the replicas, taken in a type that is wide enough."""
    wide = x.cast(widened(x.dtype) if is_float(x.dtype) else INT64)
    op = AllReduceOp(wide.value, replicas)
    if label is not None:
        op.location = node_location(label)
    return x.wrap(x.emit.builder.insert(op).result).cast(x.dtype)


class ReplicaVariables:
    """The variables through which a program learns about its replica, declared when first read."""

    def __init__(self, module: ModuleOp):
        self._block = module.body.block
        self._known = {op.variable_name: op for op in module.ops if isinstance(op, VariableOp)}

    def rank(self, emit: Emitter) -> Expr:
        variable = state_variable(REPLICA, INT64)
        variable.source = BoundAttr()
        return self._read(variable, emit)

    def active(self, emit: Emitter) -> Expr:
        return self._read(state_variable(ACTIVE, INT64, fill=1), emit)

    def _read(self, variable: VariableOp, emit: Emitter) -> Expr:
        if (known := self._known.setdefault(variable.variable_name, variable)) is variable:
            Rewriter.insert_op(variable, InsertPoint.at_start(self._block))
        return read_variable(emit, known)
