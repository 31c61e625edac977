"""Computations spelled out in graph ops, which the importer and the passes share."""
