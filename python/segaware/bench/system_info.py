"""The processor's name and memory figures, from Linux's /proc."""

import platform
import re
from pathlib import Path

from segaware.utils.memory import read_memory_limit


def _read_field(path: str, name: str) -> str | None:
    match = re.search(rf"^{name}\s*:\s*(.+)$", Path(path).read_text(), re.MULTILINE)
    return match[1] if match else None


def _read_byte_count(path: str, name: str) -> int:
    return 1024 * int((_read_field(path, name) or "0").removesuffix("kB"))


def read_processor_name() -> str:
    return _read_field("/proc/cpuinfo", "model name") or platform.machine()


def read_peak_bytes() -> int:
    """Return this process's maximum resident size. getrusage's would include its parent's."""
    return _read_byte_count("/proc/self/status", "VmHWM")


def read_available_bytes() -> int:
    return min(_read_byte_count("/proc/meminfo", "MemAvailable"), read_memory_limit())
