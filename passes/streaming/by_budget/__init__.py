"""The policy behind `--memory`: it streams what does not fit a number of bytes."""
