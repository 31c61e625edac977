"""The libraries of the extra `hf`. They need not be installed, so they have no static types."""

from importlib import import_module
from typing import Any

from ...support.errors import Error


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise Error(
            f"importing a model needs {error.name or name}; run: pip install 'abele[hf]'"
        ) from None


torch = _library("torch")
dispatch = _library("torch.utils._python_dispatch")
fake_tensors = _library("torch._subclasses.fake_tensor")
pytree = _library("torch.utils._pytree")
transformers = _library("transformers")
conversions = _library("transformers.conversion_mapping")
loading = _library("transformers.core_model_loading")
exporters = _library("transformers.exporters")
hub = _library("huggingface_hub")
ir = _library("onnx_ir")
optimizer = _library("onnxscript.optimizer")
