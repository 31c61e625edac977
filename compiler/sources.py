"""What a compilation can start from: an ONNX model, or IR from any point in the pipeline."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from ..dialects.graph import ComputedAttr, VariableLike
from ..dialects.module import functions_of, passes_done, source_of
from ..dialects.registry import new_context
from ..dialects.types import dtype_of
from ..frontend.builder import Builder
from ..frontend.mlir.fetch import FetchPass
from ..frontend.mlir.inspection import files_of, signature_of
from ..frontend.mlir.text import IrText, check_written, explaining
from ..passes.inplace.ambiguity import CheckAmbiguityPass
from ..protocol.feeds import Shapes
from ..protocol.model_files import ModelFiles
from ..protocol.options import Options
from ..protocol.signature import Signature
from ..support.dtypes import Array, DType, Shape
from ..support.errors import ModelError, UnsupportedError
from ..support.messages import reason
from ..support.plan import Plan
from .pipeline import Training, pipeline

if TYPE_CHECKING:
    from onnx import ModelProto

Origin: TypeAlias = "Path | ModelProto | Builder"


class Weight(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def source(self) -> Attribute: ...


class Source(ABC):
    """A model that has been read, and can be compiled any number of times."""

    format: str
    signature: Signature
    files: list[str]
    """Every file that the results depend on."""
    op_counts: Counter[str]
    weights: Mapping[str, Weight]
    bound: Mapping[str, Array]
    """The weights that lie in memory, and in no file."""
    is_onnx = False

    @abstractmethod
    def check_supported(self) -> None:
        """Raises `UnsupportedError`, listing all that cannot be compiled."""

    @abstractmethod
    def passes(
        self,
        shapes: Shapes,
        fetch: Sequence[str],
        options: Options,
        training: Training | None = None,
        plan: Plan | None = None,
    ) -> list[ModulePass]:
        """The pipeline from this source to allocated tile IR. `training` has its own `fetch`."""

    @abstractmethod
    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp:
        """A new module, after a prefix of the pipeline."""

    @abstractmethod
    def explaining(self, when: str = "") -> AbstractContextManager[None]:
        """Reports xDSL's exceptions as errors in this source."""

    def with_known_inputs(
        self, shapes: Shapes, fetch: Sequence[str], arrays: Mapping[str, Array]
    ) -> Shapes:
        """`shapes`, with the elements of those of `arrays` that decide a shape."""
        return shapes

    def fingerprint(self) -> str:
        """Tells this model's graph from others, whatever the values of its weights."""
        return hashlib.sha256(ascii(sorted(self.op_counts.items())).encode()).hexdigest()

    def graph_text(self) -> str:
        """The same for two sources just if they compute alike from equal weights."""
        return self.fingerprint()

    def export(self, new: Mapping[str, int], data_name: str) -> ModelFiles:
        """The model as ONNX, with a gap of so many bytes for each of the `new` weights."""
        raise UnsupportedError("only a model that came as ONNX can be written as ONNX")

    def apply(self, module: ModuleOp, passes: Sequence[ModulePass]) -> ModuleOp:
        context = new_context()
        for item in passes:
            with self.explaining(f"in {item.name}"):
                item.apply(context, module)
        return module


@dataclass(frozen=True)
class _StoredVariable:
    op: VariableLike

    @property
    def shape(self) -> Shape:
        return self.op.whole_shape

    @property
    def dtype(self) -> DType:
        return dtype_of(self.op.type)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def source(self) -> Attribute:
        return self.op.source


class IrSource(Source):
    def __init__(
        self,
        module: ModuleOp,
        explain: Callable[[str], AbstractContextManager[None]],
        bound: Mapping[str, Array],
    ):
        self._module, self._explain, self.bound = module, explain, bound
        done = passes_done(module)
        self.format = f"IR after {done[-1]}" if done else "IR"
        with self.explaining():
            self.signature = signature_of(module)
        self.files = files_of(module)
        self.op_counts = Counter(op.name for op in module.body.walk())
        self.weights = {
            op.variable_name: _StoredVariable(op)
            for op in module.ops
            if isinstance(op, VariableLike) and not isinstance(op.source, ComputedAttr)
        }

    def check_supported(self) -> None:
        """Only lowering can tell, and it says which op it cannot lower."""

    def passes(
        self,
        shapes: Shapes,
        fetch: Sequence[str],
        options: Options,
        training: Training | None = None,
        plan: Plan | None = None,
    ) -> list[ModulePass]:
        passes = pipeline(options, passes_done(self._module), training, plan)
        if fetch:
            # The check sees the program as it was written.
            passes.insert(isinstance(passes[0], CheckAmbiguityPass), FetchPass.of(fetch))
        return passes

    def graph_text(self) -> str:
        return "\n".join(map(str, functions_of(self._module)))

    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp:
        return self.apply(self._module.clone(), passes)

    def explaining(self, when: str = "") -> AbstractContextManager[None]:
        return self._explain(when)


def open_source(origin: Origin, is_ir: bool = False) -> Source:
    if isinstance(origin, Builder):
        trace = origin.trace
        return IrSource(trace.module(), partial(explaining, "the builder"), dict(trace.bound))
    if isinstance(origin, Path) and (is_ir or origin.suffix.lower() == ".mlir"):
        text, module = _read_ir(origin)
        if (onnx_file := source_of(module)) is None:
            return IrSource(module, text.explaining, {})
        origin = Path(onnx_file)

    # Running IR does not need the onnx package, which is slow to import.
    from .onnx_source import OnnxSource

    return OnnxSource(origin)


def _read_ir(path: Path) -> tuple[IrText, ModuleOp]:
    try:
        text = IrText(str(path), path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {reason(error)}") from None
    with text.explaining():
        module = text.parse(new_context())
        check_written(module)
    text.label_by_line()
    return text, module
