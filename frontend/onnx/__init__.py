"""Reading ONNX files without their weights, and importing them into the graph dialect."""

from .import_pass import ImportOnnxPass
from .model import OnnxModel, read_model
from .weights import Weight

__all__ = ["ImportOnnxPass", "OnnxModel", "Weight", "read_model"]
