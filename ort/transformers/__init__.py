"""The one part of onnxruntime's tools for transformers that optimum needs to run a model."""
