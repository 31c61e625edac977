"""The rules for symbols that come from data: one bind for each, which dominates every use."""

from collections.abc import Iterator, Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from ...dialects import exchange, tile
from ...dialects.module import entry_of
from ...dialects.ranges import BindingOp
from ...dialects.specialization import open_sizes_in
from ...dialects.types import open_sizes_of
from ...support.dims import Size, symbols_in
from ..analysis.binds import binds_among, names_in, names_used_in
from ..analysis.blocks import blocks_of, outside_bodies
from ..analysis.calls import AnyCallOp, callee_name, callees_first, symbols_used_by
from .diagnostics import refuse


def check_binds(module: ModuleOp, symbols: Mapping[str, Operation]) -> None:
    binds, entry = dict[str, BindingOp](), entry_of(module)
    for op in (op for op in outside_bodies(module) if isinstance(op, BindingOp)):
        if entry is None or not entry.is_ancestor(op):
            refuse(op, "only the entry function may bind a size")
        if binds.setdefault(op.subject_name, op) is not op:
            refuse(op, f"the size {op.subject_name!r} is bound twice")
    if entry is None or not binds:
        return
    needs: dict[str, set[str]] = {}
    for function in (f for f in callees_first(symbols) if f is not entry):
        callees = (needs.get(name, ()) for _, name in symbols_used_by(function))
        needs[function.sym_name.data] = names_used_in(function).union(*callees)
    _check_block(entry.body.block, set(binds), needs)
    _check_ranges(entry, binds)


def _sizes_read_by(op: Operation) -> Iterator[Size]:
    """The sizes that the op needs when it runs. Storage is reserved at its capacity."""
    if isinstance(op, tile.ViewOp):
        yield from (op.shift, *(step for _, step in op.moves), *open_sizes_of(op.result))
    elif not isinstance(op, tile.AllocOp | tile.OutputOp):
        yield from open_sizes_in(op)


def _check_block(block: Block, unbound: set[str], needs: Mapping[str, set[str]]) -> None:
    for op in block.ops:
        used = names_in(_sizes_read_by(op))
        if isinstance(op, AnyCallOp):
            used |= needs[callee_name(op)]
        for name in sorted(used & unbound):
            refuse(op, f"the size {name!r} is used before its bind, or outside that one's block")
        for inner in blocks_of(op):
            _check_block(inner, unbound, needs)
        if isinstance(op, BindingOp):
            unbound = unbound - {op.subject_name}


def _check_ranges(entry: func.FuncOp, binds: Mapping[str, BindingOp]) -> None:
    """Checks that uses have their bind's range, and that the caller can learn a stream's shape."""
    lasting = binds_among(entry.body.ops)
    for op in entry.walk():
        for used in (x for x in symbols_in(open_sizes_in(op)) if x.name in binds):
            low, high = binds[name := used.name].ends
            if (used.low, used.high) != (low, high):
                refuse(op, f"the size {name!r} is bound in [{low}, {high}]")
            if isinstance(op, exchange.HostLoadOp | tile.InputOp):
                refuse(op, f"the size {name!r} is bound, and so no input can have it")
            if isinstance(op, exchange.HostStoreOp | tile.OutputOp) and name not in lasting:
                refuse(op, f"an output cannot have the size {name!r}, which a region binds")
