"""The runtime of data parallelism. MPI is loaded only in a job of several replicas."""

from .group import ALONE, HostShare, Replicas
from .network import CollectiveInfo, Network
from .startup import join

__all__ = ["ALONE", "CollectiveInfo", "HostShare", "Network", "Replicas", "join"]
