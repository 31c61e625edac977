"""What a compilation starts from: a model that has been read, in any format."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass

from ..dialects.module import record_pass
from ..dialects.plugins import running_plugin_code
from ..dialects.registry import new_context
from ..passes.base import Pass
from ..passes.needs import ModuleFacts
from ..passes.verify import check_module
from ..protocol.adapter import Adapter
from ..protocol.model_files import ModelLayout
from ..protocol.request import CompileRequest
from ..protocol.signature import Declarations, Signature
from ..support.conventions.lora import AdaptedLayer
from ..support.conventions.torch_names import ExportedParameter
from ..support.dtypes import Array, DType, StaticShape
from ..support.errors import UnsupportedError
from ..support.files.safetensors import HeaderEntry
from ..support.plugins import package_of
from ..support.progress import report


class Weight(Protocol):
    """A stored tensor of a model: its type, and where its elements lie."""

    @property
    def shape(self) -> StaticShape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def source(self) -> Attribute: ...


class Source(ABC):
    """A model that has been read, and gives a new module for each compilation."""

    format: str
    signature: Signature
    files: list[str]
    """Every file that the results depend on."""
    op_counts: Counter[str]
    weights: Mapping[str, Weight]
    constants: Mapping[str, Weight] = {}
    """The floats that are part of the graph, and yet can train."""
    bound: Mapping[str, Array]
    """The weights that lie in memory, and in no file."""
    passes_done: Sequence[str] = ()
    facts: ModuleFacts | None = None
    """The facts about a source that is IR, which tell where it stands in the pipeline."""
    marks: frozenset[str] = frozenset()
    """Which it has of the attributes and ops that ask for passes, such as `recompute`."""
    warnings: Sequence[str] = ()
    """What the model states to no effect."""
    adapter: Adapter | None = None
    """The adapter that all its programs compute with."""
    is_onnx = False
    graph_bytes = 0
    """The size of what a source keeps of its file beside IR, which is all but the weights."""

    @abstractmethod
    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp:
        """A new module after these passes, which start with the `importer` if there is one."""

    @abstractmethod
    def explaining(self, when: str = "") -> AbstractContextManager[None]:
        """Reports xDSL's exceptions as errors in this source."""

    @abstractmethod
    def check_supported(self) -> None:
        """Raises `UnsupportedError`, listing all that evidently cannot be compiled."""

    def refusal_causes(self) -> list[str]:
        """A line for each cause of a refusal, those that take an import to find included."""
        try:
            self.check_supported()
        except UnsupportedError as error:
            return str(error).split("\n")
        return []

    def declarations(self) -> Declarations:
        """The model's metadata, and its inputs and outputs to the letter."""
        raise UnsupportedError("only an ONNX model has metadata; run IR by abele.InferenceSession")

    def importer(self, request: CompileRequest) -> ModulePass | None:
        """The pass that makes graph IR of the model, unless that is IR already."""
        return None

    @property
    def tensors(self) -> Mapping[str, Weight]:
        """The weights, and any tensors that are stored inside the graph."""
        return self.weights

    def fingerprint(self) -> str:
        """A hash that tells this model's graph from others, whatever the values of its weights."""
        return hashlib.sha256(ascii(sorted(self.op_counts.items())).encode()).hexdigest()

    def graph_text(self) -> str:
        """A text that is the same for two sources just if they compute alike from equal weights."""
        return self.fingerprint()

    def export(self, new: Mapping[str, int], branches: Sequence[AdaptedLayer] = ()) -> ModelLayout:
        """The model as ONNX, with a gap of so many bytes for each of the `new` weights."""
        raise UnsupportedError("only a model that came as ONNX can be written as ONNX")

    def parameters(self) -> dict[str, ExportedParameter]:
        """The weight of each parameter of the PyTorch module that the model was exported from."""
        raise UnsupportedError("the model did not come as ONNX")

    def relinked(self, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
        """The ONNX file, with these weights in the safetensors file of that name."""
        raise UnsupportedError("only a model that came as ONNX can be written as ONNX")

    def apply(self, module: ModuleOp, passes: Sequence[ModulePass]) -> ModuleOp:
        """Applies passes to one of this source's modules, in place."""
        context = new_context()
        for item in passes:
            report(f"compiling: {item.name}")
            with self.explaining(f"in {item.name}"):
                if package_of(type(item).__module__) == "abele":
                    item.apply(context, module)
                else:
                    _apply_foreign(item, context, module)
        return module


def _apply_foreign(item: ModulePass, context: Context, module: ModuleOp) -> None:
    """Applies a pass of a plugin or of xDSL, and verifies what it leaves, as kernels trust that."""
    with running_plugin_code(f"the pass {item.name}"):
        item.apply(context, module)
        check_module(module)
    if not isinstance(item, Pass):
        record_pass(module, item.name)
