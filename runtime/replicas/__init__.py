"""Running as one of several replicas. Only a job of several loads MPI."""

from .group import ALONE, HostShare, Replicas, join
from .network import CollectiveInfo, Network

__all__ = ["ALONE", "CollectiveInfo", "HostShare", "Network", "Replicas", "join"]
