"""One octave convolution layer: its geometry, its program, and a float64 model to check it by."""
