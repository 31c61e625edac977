"""Running as one of several replicas. Only a job of several loads MPI."""

from .group import ALONE, HostShare, Replicas, join
from .network import Exchange, Network

__all__ = ["ALONE", "Exchange", "HostShare", "Network", "Replicas", "join"]
