"""Maps tile IR onto an IPU: homes for data, tiles for work, memory and estimated cycles."""
