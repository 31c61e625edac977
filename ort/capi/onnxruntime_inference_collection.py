"""The module that has onnxruntime's session, its values and its bindings."""

from abele.onnxruntime import InferenceSession, IOBinding, OrtDevice, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue"]
