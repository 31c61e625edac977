"""Data on disk: named arrays in `.npz`, `.npy` and `.safetensors` files, and text."""
