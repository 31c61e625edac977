"""An ONNX model as the start of a compilation."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.module import new_module
from ..frontend.mlir.text import explaining
from ..frontend.onnx.export import export_model
from ..frontend.onnx.import_pass import ImportOnnxPass, check_support
from ..frontend.onnx.model import read_model
from ..protocol.feeds import KnownInput, Shapes
from ..protocol.model_files import ModelFiles
from ..protocol.options import Options
from ..support.dtypes import Array
from ..support.errors import ModelError, NeedsElementsError
from ..support.plan import Plan
from .pipeline import Training, pipeline
from .sources import Source


class OnnxSource(Source):
    is_onnx = True

    def __init__(self, origin: object):
        if not isinstance(origin, Path | ModelProto):
            raise ModelError(
                f"the model must be a Builder, a path or an onnx.ModelProto, "
                f"got {type(origin).__name__}"
            )
        self._model = model = read_model(origin)
        self.format = f"ONNX, opset {model.opset}"
        self.signature, self.files = model.signature, [str(file) for file in model.files]
        self.op_counts, self.weights, self.bound = model.op_counts, model.weights, model.bound

    def check_supported(self) -> None:
        check_support(self._model)

    def passes(
        self,
        shapes: Shapes,
        fetch: Sequence[str],
        options: Options,
        training: Training | None = None,
        plan: Plan | None = None,
    ) -> list[ModulePass]:
        importer = ImportOnnxPass.of(shapes, training.tensors if training else fetch)
        if training:
            mode = "training" if training.optimizer else "evaluation"
            importer = replace(importer, mode=mode, update_batch_norm=options.update_batch_norm)
        return [importer, *pipeline(options, training=training, plan=plan)]

    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp:
        importer, *rest = passes
        assert isinstance(importer, ImportOnnxPass)
        module = new_module()
        importer.import_into(module, self._model)
        return self.apply(module, rest)

    def with_known_inputs(
        self, shapes: Shapes, fetch: Sequence[str], arrays: Mapping[str, Array]
    ) -> Shapes:
        try:
            ImportOnnxPass.of(shapes, fetch).import_into(new_module(), self._model)
        except NeedsElementsError as error:
            if (array := arrays.get(error.input)) is None:
                raise
            known = {**shapes, error.input: KnownInput.of(array.shape, array)}
            return self.with_known_inputs(known, fetch, arrays)
        return shapes

    def fingerprint(self) -> str:
        return self._model.fingerprint()

    def export(self, new: Mapping[str, int], data_name: str) -> ModelFiles:
        return export_model(self._model, new, data_name)

    def explaining(self, when: str = "") -> AbstractContextManager[None]:
        return explaining(str(self._model.path or "the model"), when)
