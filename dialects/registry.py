"""The dialects that abele's IR is made of."""

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, math, scf, tensor
from xdsl.universe import Universe

from .exchange import Exchange
from .graph import Graph
from .plugins import with_plugins
from .tile import Tile

OWN_DIALECTS = (Graph, Exchange, Tile)
BORROWED_DIALECTS = (builtin.Builtin, func.Func, scf.Scf, arith.Arith, math.Math, tensor.Tensor)


def new_context() -> Context:
    """A context with these dialects, and those of plugins."""
    context, dialects = Context(), (*BORROWED_DIALECTS, *OWN_DIALECTS)
    own = Universe(all_dialects={each.name: lambda each=each: each for each in dialects})
    for name, load in with_plugins(own).all_dialects.items():
        context.register_dialect(name, load)
    for dialect in dialects:
        context.load_registered_dialect(dialect.name)
    return context
