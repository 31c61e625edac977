"""Reading ONNX files without their weights, and importing them into the graph dialect."""

from .import_pass import ImportOnnxPass, check_support
from .model import OnnxModel, read_model
from .weights import StoredTensor

__all__ = ["ImportOnnxPass", "OnnxModel", "StoredTensor", "check_support", "read_model"]
