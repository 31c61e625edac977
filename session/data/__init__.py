"""Named arrays on disk: `.npz`, `.npy`, a folder of `.npy` files and `.safetensors`."""
