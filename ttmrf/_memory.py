"""How much memory a query may use when the user sets no limit."""

import resource
import time
from functools import lru_cache
from pathlib import Path

# (limit, use) under control groups 2 and 1: a container's cap is far below its host's memory.
_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes"),
)


def default_memory_limit() -> int:
    """Return half of the bytes that are free, as read within the last second."""
    return _free_bytes(int(time.monotonic())) // 2


@lru_cache(maxsize=1)
def _free_bytes(second: int) -> int:
    import psutil  # slow to import, and not needed when the user gives a limit

    own = psutil.Process().memory_info()
    free = [psutil.virtual_memory().available]
    for kind, used in ((resource.RLIMIT_AS, own.vms), (resource.RLIMIT_DATA, own.rss)):
        cap = resource.getrlimit(kind)[0]
        if cap != resource.RLIM_INFINITY:
            free.append(cap - used)
    for limit_file, use_file in _CONTAINER_FILES:
        try:
            cap, used = int(Path(limit_file).read_text()), int(Path(use_file).read_text())
        except (OSError, ValueError):  # no such group, or its limit is "max"
            continue
        # The group's use counts file cache, which the kernel would give back.
        free.append(max(cap - used, (cap - own.rss) // 2))
    return max(min(free), 2**24)
