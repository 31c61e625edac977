"""Maps tile IR onto an IPU: assigns data and work to tiles, and estimates memory and cycles."""
