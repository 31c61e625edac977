"""Low-rank adaptation (LoRA; Hu et al., 2021): a trained product of two thin factors per layer."""
