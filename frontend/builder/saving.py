"""Saving a builder's program as IR text, with its arrays in a second file."""

from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.printer import Printer

from ...dialects.graph import BoundAttr, FileAttr, VariableOp
from ...support.dtypes import bytes_view
from ...support.files.ranges import FileRange
from ...support.sizes import PAGE, round_up
from . import Builder

if TYPE_CHECKING:
    from ...support.files.destinations import NewFile


def save_builder(builder: object, new_file: "NewFile") -> Path:
    """Writes both files through `new_file`, and returns the path of the IR."""
    assert isinstance(builder, Builder)
    module, (arrays, arrays_path) = builder.trace.module(), new_file()
    for op in module.ops:
        if isinstance(op, VariableOp) and isinstance(op.source, BoundAttr):
            offset = arrays.seek(round_up(arrays.tell(), PAGE))
            op.source = FileAttr(FileRange(str(arrays_path), offset))
            arrays.write(bytes_view(builder.trace.bound[op.variable_name]))
    # Locations are the lines of the user's program, which errors point to.
    Printer(text := StringIO(), print_debuginfo=True).print_op(module)
    file, path = new_file()
    file.write(text.getvalue().encode())
    return path
