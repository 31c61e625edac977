"""How a process learns that it is a rank of a job."""

import os
import subprocess
import sys

import pytest
from helpers import jobs

from abele.support.jobs import launched_job

ALLOCATION = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0"
SRUN = "SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2"


@pytest.mark.parametrize(
    ("variables", "rank_and_size"),
    [
        ("", None),
        ("PMI_RANK=0 PMI_SIZE=1", None),
        ("PMI_RANK=1 PMI_SIZE=2", (1, 2)),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 PMIX_RANK=1", (1, 3)),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", (0, 2)),
        ("PMI_ID=1", (1, None)),
        ("PMIX_RANK=0", (0, None)),
        ("PALS_RANKID=5 PALS_LOCAL_SIZE=2", (5, None)),
        (ALLOCATION, None),
        (f"{ALLOCATION} SLURM_STEP_NUM_TASKS=8 SLURM_STEP_ID=4294967290", None),
        (f"{ALLOCATION} SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1", None),
        (f"{ALLOCATION} SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", None),
        (SRUN, (2, 4)),
        (f"{SRUN} PMIX_RANK=2 PMIX_NAMESPACE=slurm.pmix.7.0", (2, 4)),
        (f"{SRUN} PMI_RANK=9 PMI_SIZE=16", (9, 16)),
        (f"{SRUN} PMI_ID=9", (9, None)),
    ],
)
def test_what_a_launcher_says(variables, rank_and_size, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(item.split("=") for item in variables.split()))
        job = launched_job()
    assert (job and (job.rank, job.size)) == rank_and_size


def test_ranks_that_are_not_told_their_number_find_each_other():
    script = "from abele.runtime.replicas import join; assert join().count == 2"
    ended = jobs.mpiexec("-pmi-port", "-n", 2, sys.executable, "-c", script)
    assert ended.returncode == 0, ended.stderr


def test_mpi_is_asked_only_while_it_runs_and_no_rank_trains_alone_in_silence():
    script = """if True:
        import os, mpi4py
        from unittest import TestCase, mock
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        from abele.runtime.replicas import ALONE, join
        from abele.support.errors import Error

        def refused(message, **variables):
            with mock.patch.dict(os.environ, variables):
                TestCase().assertRaisesRegex(Error, message, join)

        assert join() is ALONE
        refused("not initialized", PMIX_RANK="0")
        MPI.Init_thread()
        assert join() is ALONE
        refused("started several processes, but mpi4py sees 1", PMIX_RANK="1")
        refused("several", PALS_RANKID="0", PALS_LOCAL_SIZE="2")
        refused("started 4 .* unset SLURM_STEP_NUM_TASKS", SLURM_STEP_NUM_TASKS="4")
        with mock.patch.dict(os.environ, PMIX_RANK="0"):
            TestCase().assertWarnsRegex(UserWarning, "trains alone", join)
        MPI.Finalize()
        assert join() is ALONE"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | jobs.SHARED_MEMORY, check=True)
