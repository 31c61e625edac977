"""Batch serialization: computing a batch as several micro-batches, one after the other."""

from .order import OrderMicroBatchesPass, Schedule
from .serialize import Method, SerializeBatchPass, SerializeStepPass

__all__ = ["Method", "OrderMicroBatchesPass", "Schedule", "SerializeBatchPass", "SerializeStepPass"]
