"""The way back to files: a model with new weights or an adapter, and its names in PyTorch."""
