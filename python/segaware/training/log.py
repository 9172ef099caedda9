"""A run's logs: JSON Lines files, and the same values as TensorBoard events."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from tensorboardX import RecordWriter
from tensorboardX.proto import event_pb2

from segaware.checkpoints.logs import METRICS_FILE, VALIDATION_FILE, LogEntry, read_log
from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists
from segaware.utils.stored_json import create_corrupt_file_error

HARDNESS_FILE, CURVES_FILE = "hardness.json", "curves.png"
LOG_FILES = (METRICS_FILE, VALIDATION_FILE, HARDNESS_FILE, CURVES_FILE)
# In a validation entry: the number of scored images, and of those that the run trained on.
COUNT_KEYS = IMAGE_COUNT, TRAINED_IMAGE_COUNT = "images", "trained_images"
EVENT_FILES = "events.out.tfevents.*.segaware"
_TAG_PREFIXES = {METRICS_FILE: "train", VALIDATION_FILE: "val"}


class _StoredHardness(msgspec.Struct):
    iteration: int = msgspec.field(name="iteration")
    hardness: dict[str, float] = msgspec.field(name="hardness")


def read_hardness(run_directory: Path) -> dict[str, float]:
    """Return each layer's mean hardness at the latest snapshot. A plain net has none."""
    path = run_directory / HARDNESS_FILE
    if not path_exists(path):
        return {}
    try:  # This file has no `format_version`, so it is not read through `stored_json`.
        return msgspec.json.decode(path.read_bytes(), type=_StoredHardness).hardness
    except msgspec.DecodeError as error:
        raise create_corrupt_file_error(path, error) from None


class RunLog:
    """Opens the logs and discards the entries after `iteration`, which the run will repeat."""

    def __init__(self, run_directory: Path, iteration: int) -> None:
        self._directory = run_directory
        self.entries = {
            name: [e for e in read_log(run_directory / name) if e["iteration"] <= iteration]
            for name in _TAG_PREFIXES
        }
        with self._translate_write_errors():
            for stale_path in run_directory.glob(EVENT_FILES):
                stale_path.unlink()
            events_name = EVENT_FILES.replace("*", str(int(time.time())))
            self._events = RecordWriter(str(run_directory.absolute() / events_name))
            header = event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2")
            self._events.write(header.SerializeToString())
            for name, entries in self.entries.items():
                if path_exists(path := run_directory / name):
                    write_file(path, "".join(map(_serialize_line, entries)), RESERVED_NAME)
                for entry in entries:
                    self._events.write(_serialize_event(name, entry))

    def append_entry(self, file_name: str, iteration: int, values: LogEntry) -> None:
        entry = {"iteration": iteration, "time": round(time.time(), 3), **values}
        self.entries[file_name].append(entry)
        with self._translate_write_errors():
            with (self._directory / file_name).open("a", encoding="utf-8") as file:
                file.write(_serialize_line(entry))
            self._events.write(_serialize_event(file_name, entry))
            self._events.flush()

    def write_hardness(self, iteration: int, hardness: dict[str, float]) -> None:
        text = (
            json.dumps(msgspec.to_builtins(_StoredHardness(iteration, hardness)), indent=2) + "\n"
        )
        write_file(self._directory / HARDNESS_FILE, text, RESERVED_NAME)

    def close(self) -> None:
        with suppress(OSError):  # Any buffered data is from a write that has already raised.
            self._events.close()

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"{self._directory}: cannot write the logs: {error.strerror}") from None


def _serialize_line(entry: LogEntry) -> str:
    return json.dumps(entry) + "\n"


def _serialize_event(file_name: str, entry: LogEntry) -> bytes:
    event = event_pb2.Event(wall_time=entry["time"], step=entry["iteration"])
    for key, value in entry.items():
        if isinstance(value, dict):
            for subkey, number in value.items():
                if number is not None:
                    event.summary.value.add(tag=f"{key}/{subkey}", simple_value=number)
        elif key not in ("iteration", "time", *COUNT_KEYS) and value is not None:
            event.summary.value.add(tag=f"{_TAG_PREFIXES[file_name]}/{key}", simple_value=value)
    return bytes(event.SerializeToString())
