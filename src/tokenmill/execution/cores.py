"""How many cores a process may use. In a container, that is often fewer than it can see."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Return the number of cores that this process may run on, within any CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    visible = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([visible, *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in cores, of this process's control group and of each group above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # cgroup v2 names no controllers. A container may see its own group as the top folder.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(ValueError):  # There is no such file, or it says "max".
                quota, period = map(int, " ".join(_read(folder / name) for name in files).split())
                yield quota / period


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
