"""The level of a module's IR: graph, tile, or allocated tile."""

from xdsl.dialects.builtin import MemRefType, ModuleOp

from ...dialects import tile
from ...dialects.module import functions_of


def is_tile_ir(module: ModuleOp) -> bool:
    """Whether the module has been bufferized: it has tile ops, or functions on memrefs."""
    functions = functions_of(module)
    kinds = {type(op) for holder in (module, *functions) for op in holder.body.ops}
    return any(kind.dialect_name() == tile.Tile.name for kind in kinds) or any(
        isinstance(each, MemRefType) for f in functions for each in f.function_type.inputs
    )


def has_offsets(module: ModuleOp) -> bool:
    """Whether any buffer has been allocated, after which live ranges must not change."""
    return any(isinstance(op, tile.AllocOp) and op.at is not None for op in module.walk())
