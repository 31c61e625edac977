"""Running as one of several replicas. Only a job of several loads MPI."""

from .group import ALONE, Replicas, Share, join
from .network import Exchange, Network

__all__ = ["ALONE", "Exchange", "Network", "Replicas", "Share", "join"]
