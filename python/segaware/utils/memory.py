"""This process's memory limit, and the errors that a failed allocation raises.

The benchmark's PyTorch worker imports this module, so it has to run on Python 3.12.
"""

import os
import resource
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_ALLOCATION_FAILURE_PHRASES = (
    "host allocation of size",  # CaffeMallocHost
    "can't allocate memory",  # PyTorch on the CPU
    "out of memory",  # CUDA
    "ALLOC_FAILED",  # cuBLAS and cuDNN
)


def is_allocation_failure(error: BaseException) -> bool:
    """Caffe and PyTorch raise RuntimeError for every failure, so this has to match the message."""
    return isinstance(error, MemoryError) or any(
        phrase in str(error) for phrase in _ALLOCATION_FAILURE_PHRASES
    )


def read_memory_limit() -> int:
    """Return the minimum, in bytes, of the physical memory, RLIMIT_AS and the cgroup limits."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    for line in _read_kernel_file(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            for file_name in ("memory.max", "memory.limit_in_bytes"):  # cgroup v2, and v1.
                text = _read_kernel_file(_CGROUP_ROOT / controllers / ancestor / file_name)
                limits += [int(text)] if text.isdigit() else []
    return min(limits)


def _read_kernel_file(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
