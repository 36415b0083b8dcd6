"""Starts `ruddle serve` under Open MPI's mpirun, with all ranks on this machine."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from serving import PATIENCE, Server, wait_until

MPIRUN = os.environ.get("RUDDLE_MPIRUN") or shutil.which("mpirun.openmpi") or shutil.which("mpirun")
needs_mpirun = pytest.mark.skipif(not MPIRUN, reason="Open MPI's mpirun isn't installed")
# TCP, as between machines. Naming it also spares each start a search for other networks.
LAUNCH = "--allow-run-as-root --oversubscribe --bind-to none"
LAUNCH += " --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"


def mpirun(ruddle, each_ranks_flags, shared_flags, binaries=None, grace=0):
    """`grace` is the seconds that mpirun sleeps between its signals when it ends a job."""
    command = [MPIRUN, *LAUNCH.split(), "--mca", "odls_base_sigkill_timeout", grace]
    for rank, own in enumerate(each_ranks_flags):
        binary = binaries[rank] if binaries else ruddle.binary
        serve = [binary, "serve", "--port", 0, "--device", "cpu", "-t", 1, *shared_flags, *own]
        command += [":"] * (rank > 0) + ["-np", 1, *serve]
    return list(map(str, command))


def refusal(ruddle, each_ranks_flags, *shared_flags, **options):
    """The first error of a job that must not start."""
    command = mpirun(ruddle, each_ranks_flags, shared_flags, **options)
    result = subprocess.run(
        command, env=ruddle.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode != 0 and "ready at" not in result.stderr, result.stderr
    return next(line for line in result.stderr.splitlines() if line.startswith("error: "))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Job(Server):
    """As a context manager, it checks that SIGTERM to rank 0 ends all ranks cleanly."""

    def __init__(self, ruddle, each_ranks_flags, *shared_flags, **options):
        super().__init__(ruddle, command=mpirun(ruddle, each_ranks_flags, shared_flags, **options))
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        by_rank = {}
        for pid in (int(pid) for task in tasks for pid in task.read_text().split()):
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"OMPI_COMM_WORLD_RANK=")
            by_rank[int(variables[1].split(b"\0")[0])] = pid
        self.pids = [by_rank[rank] for rank in range(len(each_ranks_flags))]

    def stop(self):
        os.kill(self.pids[0], signal.SIGTERM)
        return self.wait()

    def wait(self):
        status = super().wait()
        wait_until(lambda: not any(map(is_alive, self.pids)), "all ranks to end")
        return status
