"""The IPU targets: the mapping of data and work to tiles, and estimates of memory and cycles."""
