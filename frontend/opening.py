"""Opens whatever a user gives as a model."""

from functools import partial
from pathlib import Path

from ..dialects.module import source_of
from ..dialects.plugins import load_plugins
from ..dialects.registry import new_context
from ..support.errors import ModelError
from ..support.messages import reason
from .builder import Builder
from .mlir.source import IrSource
from .mlir.text import IrText, check_written, explaining
from .source import Source


def open_source(origin: object, is_ir: bool = False) -> Source:
    """Reads a path, a `ModelProto` or a `Builder`. With `is_ir`, a path need not end in `.mlir`."""
    load_plugins()
    if isinstance(origin, Builder):
        trace = origin.trace
        return IrSource(trace.module(), partial(explaining, "the builder"), dict(trace.bound))
    if isinstance(origin, Path) and (is_ir or origin.suffix.lower() == ".mlir"):
        try:
            text = IrText(str(origin), origin.read_bytes())
        except OSError as error:
            raise ModelError(f"cannot read {origin}: {reason(error)}") from None
        with text.explaining():
            check_written(module := text.parse(new_context()))
        text.label_by_line()
        if (onnx_file := source_of(module)) is None:
            return IrSource(module, text.explaining, {})
        origin = Path(onnx_file)

    # Running IR does not need the onnx package, which is slow to import.
    from .onnx.source import OnnxSource

    return OnnxSource(origin)
