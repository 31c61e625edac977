"""The symbols that ops use. No operand ties an op to the bind of such a symbol."""

from collections.abc import Iterable
from functools import lru_cache

from xdsl.ir import Operation

from ...dialects.ranges import BindingOp
from ...dialects.specialization import open_sizes_in
from ...support.dims import Dim, Size, Symbol, symbols_in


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
