"""The passes that choose how each convolution is computed."""
