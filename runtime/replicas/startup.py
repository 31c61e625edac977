"""Chooses between a lone replica and an MPI job, and imports mpi4py only for a job."""

import sys
import warnings
from functools import cache

from ...support.errors import Error
from ...support.jobs import INSTALL_MPI, launched_job
from .group import ALONE, Replicas


def join() -> Replicas:
    """The replicas of the MPI job that this process is part of, or `ALONE` outside a job."""
    if (job := launched_job()) is None and "mpi4py.MPI" not in sys.modules:
        return ALONE
    alone = f"; or unset {job.variable}, for each process to train alone" if job else ""
    try:
        from .mpi import world_size
    except (ImportError, RuntimeError):  # mpi4py raises the latter if it finds no MPI library.
        raise Error(INSTALL_MPI + alone) from None
    found = world_size()
    if job is None:
        return _world() if found and found > 1 else ALONE
    if found is None:
        raise Error(
            "this process is a rank of an MPI job, but MPI is not initialized or has been "
            "finalized; open the session between MPI.Init_thread() and MPI.Finalize()"
        )
    if found < job.least_size or job.size not in (None, found):
        raise Error(
            f"the launcher started {job.size or 'several'} processes, but mpi4py sees {found}, so "
            "they belong to different MPI libraries; use the mpiexec that was installed beside "
            f"Python, or srun with the --mpi that suits it{alone}"
        )
    if found == 1:
        message = f"{job.variable} is set, but MPI sees no other rank, so this one trains alone"
        warnings.warn(message, stacklevel=3)
    return _world() if found > 1 else ALONE


@cache
def _world() -> Replicas:
    from .mpi import MpiReplicas

    return MpiReplicas()
