"""Batch serialization: computing a batch as several micro-batches, one after the other.

`partitions` follows the batch through the ops, `analysis` groups the tiled ops into `segments`, and
the `patterns` replace each segment by clones or by a loop. `serialize` and `order` are passes.
"""
