"""The dialects that abele's IR is made of."""

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, math, scf, tensor

from .exchange import Exchange
from .graph import Graph
from .tile import Tile

OWN_DIALECTS = (Graph, Exchange, Tile)
BORROWED_DIALECTS = (builtin.Builtin, func.Func, scf.Scf, arith.Arith, math.Math, tensor.Tensor)


def new_context() -> Context:
    context = Context()
    for dialect in (*BORROWED_DIALECTS, *OWN_DIALECTS):
        context.load_dialect(dialect)
    return context
