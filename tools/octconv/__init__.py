"""`abele-octconv`: compiles, runs and validates one octave convolution layer."""
