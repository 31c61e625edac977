"""An ONNX model as the start of a compilation."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.module import new_module
from ...protocol.computed import FIRST_BOUND_UNDER_BUDGET
from ...protocol.model_files import ModelLayout, SerializedModel
from ...protocol.request import CompileRequest
from ...protocol.signature import Declarations
from ...support.conventions.lora import AdaptedLayer
from ...support.conventions.torch_names import ExportedParameter
from ...support.dims import Undecided
from ...support.errors import ModelError
from ...support.files.safetensors import HeaderEntry
from ...support.progress import report
from ..mlir.text import explaining
from ..source import Source, Weight
from .declarations import declarations_of
from .definitions.popart import ignored_attributes
from .exporting.branches import with_branches
from .exporting.layout import export_model, relinked
from .exporting.parameters import parameters_of
from .import_pass import ImportOnnxPass
from .model import read_model
from .survey import all_causes
from .unsupported import check_support


class OnnxSource(Source):
    """An ONNX file or `ModelProto`, which is read once and imported for each program."""

    is_onnx = True

    def __init__(self, origin: object):
        if not isinstance(origin, Path | ModelProto | SerializedModel):
            raise ModelError(
                f"the model must be a Builder, a path or an onnx.ModelProto, "
                f"got {type(origin).__name__}"
            )
        self._model = model = read_model(origin)
        self.format = f"ONNX, opset {model.opset}"
        self.signature, self.files = model.signature, [str(file) for file in model.files]
        self.op_counts, self.weights, self.bound = model.op_counts, model.weights, model.bound
        self.constants, self.marks = model.constants, model.marks
        self.warnings = ignored_attributes(model.skeleton)
        self.graph_bytes = model.skeleton.ByteSize()

    def check_supported(self) -> None:
        check_support(self._model)

    def refusal_causes(self) -> list[str]:
        return all_causes(self._model)

    def declarations(self) -> Declarations:
        return declarations_of(self._model)

    def importer(self, request: CompileRequest) -> ImportOnnxPass:
        training = request.training
        shapes = request.decoding.step_shapes if request.decoding else request.shapes
        importer = ImportOnnxPass.of(shapes, training.tensors if training else request.fetch)
        importer = importer.under(request.computed)
        if request.options.memory is not None:
            importer = replace(importer, first_bound=FIRST_BOUND_UNDER_BUDGET)
        if training is None:
            decodes = request.decoding is not None
            return replace(importer, check_shapes=request.signature is None, decodes=decodes)
        return replace(
            importer,
            mode="training" if training.optimizer else "evaluation",
            update_batch_norm=request.options.update_batch_norm,
        )

    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp:
        importer, *rest = passes
        assert isinstance(importer, ImportOnnxPass)
        while True:
            report(f"compiling: {importer.name}")
            importer.import_into(module := new_module(), self._model)
            try:
                return self.apply(module, rest)
            except Undecided as question:
                importer = importer.past(question)

    @property
    def tensors(self) -> Mapping[str, Weight]:
        return self._model.store.weights

    def fingerprint(self) -> str:
        return self._model.fingerprint()

    def export(self, new: Mapping[str, int], branches: Sequence[AdaptedLayer] = ()) -> ModelLayout:
        model = with_branches(self._model, branches) if branches else self._model
        return export_model(model, new)

    def parameters(self) -> dict[str, ExportedParameter]:
        return parameters_of(self._model)

    def relinked(self, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
        assert self._model.path is not None
        return relinked(self._model.path, file, entries)

    def explaining(self, when: str = "") -> AbstractContextManager[None]:
        return explaining(str(self._model.path or "the model"), when)
