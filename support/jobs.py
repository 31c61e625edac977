"""The MPI job that a process belongs to, as its environment tells without loading MPI."""

import os
from typing import NamedTuple

INSTALL_MPI = "replicas need MPI; install it with: pip install 'abele[mpi]'"

_SLURM_SIZE = "SLURM_STEP_NUM_TASKS"
"""The tasks of an `srun`. `SLURM_NTASKS` is set throughout an allocation, and so proves nothing."""

_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, Flux, srun --mpi=pmi2
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH's mpirun_rsh
    ("PMI_ID", None),  # MPICH's mpiexec -pmi-port
    ("PALS_RANKID", None),
    ("PMIX_RANK", None),
    ("SLURM_PROCID", _SLURM_SIZE),
)
"""The environment variables in which launchers give a rank and, if they do, the job's size.

Slurm comes last, since the others may start their own daemons through `srun`.
"""

_LOCAL_SIZES = ("MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")
_SPECIAL_SLURM_STEPS = 0xFFFFFFF0
"""The numbers from which steps are a batch script or the shell of an allocation."""


class LaunchedJob(NamedTuple):
    """A job as its launcher has described it to this process."""

    variable: str
    """The environment variable by which the launcher was recognised."""

    rank: int
    size: int | None

    @property
    def least_size(self) -> int:
        return self.size or max(self.rank + 1, *(_number(name) or 0 for name in _LOCAL_SIZES))


def _number(variable: str) -> int | None:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else None


def _described_job() -> LaunchedJob | None:
    for rank_variable, size_variable in _LAUNCHERS:
        rank = _number(rank_variable)
        if rank_variable == "PMIX_RANK" and os.environ.get("PMIX_NAMESPACE", "")[:6] == "slurm.":
            size_variable = _SLURM_SIZE
        if size_variable == _SLURM_SIZE and _is_slurm_shell():
            continue
        if size_variable and (size := _number(size_variable)):
            return LaunchedJob(size_variable, rank or 0, size)
        if rank is not None and rank_variable != "SLURM_PROCID":
            return LaunchedJob(rank_variable, rank, None)
    return None


def _is_slurm_shell() -> bool:
    """Whether this is a batch script or a terminal, whose commands the step's other tasks lack."""
    is_special = (_number("SLURM_STEP_ID") or 0) >= _SPECIAL_SLURM_STEPS
    return is_special or "SLURM_PTY_PORT" in os.environ


def launched_job() -> LaunchedJob | None:
    """The job in which a launcher has started this process, unless it is known to be alone."""
    return job if (job := _described_job()) and job.size != 1 else None
