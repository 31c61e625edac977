"""Batch serialization: computing a batch as several micro-batches, one after the other."""
