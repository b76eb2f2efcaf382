"""The number of CPU cores that a process may use. This imports no torch, so the readers can use it."""

import os

from joblib import cpu_count


def cores() -> int:
    """The physical cores of this job or container, divided among the processes of a distributed run."""
    available = cpu_count(only_physical_cores=True)  # which heeds the affinity and a container's quota
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")  # not every cluster enforces this
    if granted.isdecimal():
        available = min(available, int(granted))
    local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, available // local_processes)
