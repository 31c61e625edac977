"""Questions about a module at any level: its entry, its files and its signature."""

import os

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from ...dialects import tile
from ...dialects.exchange import HostStreamOp
from ...dialects.graph import FileAttr, LiteralAttr, UniformAttr, VariableLike
from ...dialects.module import MAIN, entry_of, symbols_of
from ...dialects.types import dtype_of, shape_of
from ...passes.analysis.calls import dependencies_first
from ...passes.utils.streams import streams_to_host
from ...protocol.signature import Signature, TensorInfo
from ...support.conventions.draws import Uniform
from ...support.errors import ModelError
from ...support.files.ranges import FileRange


def entry_function(module: ModuleOp) -> FuncOp:
    if (entry := entry_of(module)) is None:
        raise ModelError(f"there is nothing to run: the module needs a function @{MAIN}")
    return entry


def files_of(module: ModuleOp) -> list[str]:
    """The files that hold the module's weights."""
    sources = (op.source for op in module.ops if isinstance(op, VariableLike))
    paths = (source.data.path for source in sources if isinstance(source, FileAttr))
    return [os.path.abspath(path) for path in dict.fromkeys(paths)]


def initial_value_of(source: Attribute) -> FileRange | bytes | Uniform | None:
    """A stored variable's initial value as the runtime takes it: a range, bytes or a draw."""
    if isinstance(source, LiteralAttr):
        return source.elements.tobytes()
    return source.data if isinstance(source, FileAttr | UniformAttr) else None


def signature_of(module: ModuleOp) -> Signature:
    """The names, shapes and element types of the program's inputs and outputs."""
    module = module.clone()
    entry = entry_function(module)
    streams_to_host(module)
    inputs: dict[str, TensorInfo] = {}
    outputs: dict[str, TensorInfo] = {}
    # A stream in a function that nothing calls, or in none, is no part of the program.
    needed = set(dependencies_first(symbols_of(module), [entry.sym_name.data]))
    for op in (op for symbol in module.ops if symbol in needed for op in symbol.walk()):
        if isinstance(op, HostStreamOp | tile.StreamOp):
            (type,) = (*op.operand_types, *op.result_types)
            sizes = shape_of(type)
            shape = tuple(n if isinstance(n, int) else str(n) for n in sizes)
            info = TensorInfo(
                op.stream_name, dtype_of(type), shape, None if shape == sizes else sizes
            )
            (inputs if op.resource.is_input else outputs)[info.name] = info
    return Signature(tuple(inputs.values()), tuple(outputs.values()))
