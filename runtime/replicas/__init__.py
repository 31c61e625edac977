"""Running as one of several replicas. Only a job of several loads MPI."""

from .group import ALONE, HostShare, Replicas
from .network import CollectiveInfo, Network
from .startup import join

__all__ = ["ALONE", "CollectiveInfo", "HostShare", "Network", "Replicas", "join"]
