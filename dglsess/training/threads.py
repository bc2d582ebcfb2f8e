"""torch's thread count. Its default follows the host's cores, which a container may not be allowed to use."""

import os
from contextlib import suppress
from pathlib import Path

import torch


def limit_thread_count() -> None:
    """Lower torch's thread count to `get_cpu_limit`, unless OMP_NUM_THREADS is set. Only the CLI calls this."""
    if not os.environ.get("OMP_NUM_THREADS") and (limit := get_cpu_limit()) < torch.get_num_threads():
        torch.set_num_threads(limit)


def get_cpu_limit(root: Path = Path("/")) -> int:
    """Return the whole CPUs that this process may use, by its affinity and the quotas of its cgroups.

    Args:
        root: The directory that holds `proc` and `sys`.
    """
    limits, mount = [os.process_cpu_count() or 1], root / "sys/fs/cgroup"
    memberships = ["0::/"]
    with suppress(OSError):
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):  # version 2 lists no controllers
            group = Path(path.lstrip("/"))
            for directory in (mount / ("cpu" if controllers else "") / each for each in (group, *group.parents)):
                names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                with suppress(OSError, ValueError):  # no quota is "max" in version 2, and -1 in version 1
                    quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
                    limits += [max(quota // period, 1)] if quota > 0 else []
    return min(limits)
