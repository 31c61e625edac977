"""The symbols that ops use. No operand ties an op to the bind of such a symbol."""

from collections.abc import Iterable
from functools import lru_cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ...dialects.exchange.collectives import ReplicatedOp
from ...dialects.exchange.transfers import SPILL
from ...dialects.ranges import BindingOp
from ...dialects.specialization import open_sizes_in
from ...support.dims import Dim, Size, Symbol, symbols_in
from .blocks import outside_bodies
from .memory.aliasing import AliasAnalysis


@lru_cache(maxsize=1 << 12)
def _symbols_of(size: Dim) -> list[Symbol]:
    return symbols_in([size])


def names_in(sizes: Iterable[Size]) -> set[str]:
    """The names of the symbols in these sizes."""
    return {each.name for size in sizes if isinstance(size, Dim) for each in _symbols_of(size)}


def names_used_in(op: Operation) -> set[str]:
    """The names of the symbols that an op or its regions use."""
    return names_in(size for inner in op.walk() for size in open_sizes_in(inner))


def binds_among(ops: Iterable[Operation]) -> dict[str, BindingOp]:
    return {op.subject_name: op for op in ops if isinstance(op, BindingOp)}


def binds_before_changes(module: ModuleOp, entry: FuncOp) -> set[BindingOp]:
    """The binds that a run passes before it writes a variable, a lasting buffer or to a replica."""
    found: set[BindingOp] = set()
    if not binds_among(outside_bodies(entry)):
        return found
    aliases = AliasAnalysis(module)
    for op in entry.body.ops:
        roots = (access.place.root for access in aliases.accesses(op) if access.writes)
        written = (aliases.symbols[root] for root in roots if isinstance(root, str))
        is_shared = any(isinstance(inner, ReplicatedOp) for inner in op.walk())
        if is_shared or any(SPILL not in symbol.attributes for symbol in written):
            break
        found.update(binds_among(op.walk()).values())
    return found
