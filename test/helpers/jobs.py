"""Starts MPI jobs that stay on this machine."""

import fcntl
import os
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

TESTS = Path(__file__).parents[1]
ABELE = [sys.executable, "-m", "abele.tools.main"]
SHARED_MEMORY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
LOOPBACK_TCP = SHARED_MEMORY | {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
PATIENCE = 900


def mpiexec(*arguments, network=SHARED_MEMORY):
    """As a user would start a job."""
    program = Path(sysconfig.get_path("scripts"), "mpiexec")
    command = [program, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", *arguments]
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [*map(str, command)],
        env=os.environ | network | {"PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def on_ranks(count, function, folder, network=SHARED_MEMORY):
    """Each rank's result of a function of `helpers.ranks`. A folder sees the job only once."""
    folder.mkdir(parents=True, exist_ok=True)
    results = [folder / f"{rank}.pickle" for rank in range(count)]
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all(map(Path.exists, results)):
            program = sys.executable, "-m", "helpers.ranks", function.__name__, folder
            ended = mpiexec("-n", count, *program, network=network)
            assert ended.returncode == 0, ended.stdout + ended.stderr
    return [pickle.loads(path.read_bytes()) for path in results]
