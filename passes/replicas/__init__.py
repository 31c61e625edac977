"""Making one program of a training step for each of several replicas."""

from .loss import ShareLossPass
from .reduce import ReducePass

REPLICA_PASSES = (ShareLossPass, ReducePass)

__all__ = ["REPLICA_PASSES", "ReducePass", "ShareLossPass"]
