"""Reading a run's JSON Lines logs."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from segaware.utils.paths import path_exists

METRICS_FILE, VALIDATION_FILE = "metrics.jsonl", "validation.jsonl"

LogEntry = dict[str, Any]


def read_log(path: Path) -> list[LogEntry]:
    """Return the complete entries. A killed process or a full disk may truncate the last one."""
    entries = []
    for line in path.read_bytes().splitlines() if path_exists(path) else ():
        with suppress(ValueError):
            entries.append(json.loads(line))
    return entries
