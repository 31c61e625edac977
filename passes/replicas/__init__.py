"""Making one program of a training step for each of several replicas."""

from .loss import ShareLossPass
from .reduce import ReducePass
from .shard import ShardPass

REPLICA_PASSES = (ShareLossPass, ReducePass, ShardPass)

__all__ = ["REPLICA_PASSES", "ReducePass", "ShardPass", "ShareLossPass"]
