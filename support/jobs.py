"""What a process can tell about MPI without loading it."""

import os

INSTALL_MPI = "replicas need MPI; install it with: pip install 'abele[mpi]'"

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""Set by the launchers of MPICH and its kin, and by that of Open MPI."""


def job_size() -> int:
    """How many processes the `mpiexec` above this one started, or 1."""
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((max(int(size), 1) for size in sizes if size.isdecimal()), 1)
