"""What a process can tell about MPI without loading it."""

import os

INSTALL_MPI = "replicas need MPI; install it with: pip install 'abele[mpi]'"

_PREFIXES = ("PMI_", "OMPI_COMM_WORLD_")
"""The prefixes of the environment variables that MPICH's and Open MPI's launchers set."""


def _number(name: str) -> int:
    texts = (os.environ.get(prefix + name, "") for prefix in _PREFIXES)
    return next((int(text) for text in texts if text.isdecimal()), 0)


def job_size() -> int:
    """The number of processes that the `mpiexec` above this one started, or 1."""
    return max(_number("SIZE"), 1)


def job_rank() -> int:
    return _number("RANK")
