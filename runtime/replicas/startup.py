"""Chooses between a lone replica and an MPI job, and imports mpi4py only for a job."""

import sys
from functools import cache

from ...support.errors import Error
from ...support.jobs import INSTALL_MPI, job_size
from .group import ALONE, Replicas


@cache
def join() -> Replicas:
    """The replicas of the MPI job that this process is part of, or `ALONE` outside a job."""
    if (size := job_size()) == 1 and "mpi4py.MPI" not in sys.modules:
        return ALONE
    try:
        from .mpi import MpiReplicas, world_size
    except (ImportError, RuntimeError):  # mpi4py raises the latter if it finds no MPI library.
        raise Error(INSTALL_MPI) from None
    if size > 1 and (found := world_size()) != size:
        raise Error(
            f"mpiexec started {size} processes, but mpi4py sees {found}, so they belong to "
            "different MPI libraries; use the mpiexec that was installed beside Python"
        )
    return MpiReplicas() if world_size() > 1 else ALONE
