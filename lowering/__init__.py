"""Changes of level: graph and exchange to tile, and tile to kernels and a step table."""
