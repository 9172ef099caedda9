"""A cache of bounded size for models' outputs and arrays derived from them."""

import hashlib
import io
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Pixels
from segaware.nets.model import FeatureMaps
from segaware.nets.providers import (
    OutputName,
    Provider,
    call_provider,
    compute_outputs,
    get_snapshot,
    validate_output,
)
from segaware.utils.error_reporting import report_file_errors

Arrays = Sequence[NDArray[Any]]


class OutputCache:
    """Stores up to `max_bytes` of arrays in `file`, or else in memory. It is not thread-safe.

    Nothing is evicted, because callers iterate over a data set repeatedly, which would evict every
    entry before its reuse. What does not fit is recomputed. Callers may modify returned arrays.
    """

    def __init__(self, max_bytes: int, file: IO[bytes] | None = None) -> None:
        self._free_bytes = max_bytes
        self._file = io.BytesIO() if file is None else file
        self._entries: dict[Hashable, tuple[int, int]] = {}  # File offset and array count.
        # Holding the provider prevents the reuse of its id(), which may be the key.
        self._registered: dict[Hashable, tuple[Provider, list[OutputName]]] = {}

    def get_arrays(self, key: Hashable, compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays stored under `key`, or else the result of `compute`."""
        if key in self._entries:
            return self._read_entry(key)
        arrays = compute()
        self._write_entry(key, arrays)
        return arrays

    def register_output(self, provider: Provider, name: OutputName) -> None:
        """Cache this output from every pass of `provider`, whichever output is requested."""
        _, names = self._registered.setdefault(_get_provider_key(provider), (provider, []))
        names.append(name)

    def get_outputs(
        self, provider: Provider, sample_id: str, image: Pixels, *names: OutputName
    ) -> list[FeatureMaps]:
        """Return what `compute_outputs` does. Only registered providers' outputs are cached."""
        provider_key = _get_provider_key(provider)
        if provider_key not in self._registered:
            return compute_outputs(provider, sample_id, image, *names)
        key = provider_key, sample_id, image.shape, hashlib.sha256(image.tobytes()).digest()
        outputs = {n: self._read_entry((key, n))[0] for n in names if (key, n) in self._entries}
        if len(outputs) < len(names):
            missing = [
                name
                for name in dict.fromkeys([*names, *self._registered[provider_key][1]])
                if (key, name) not in self._entries
            ]
            computed = call_provider(provider, sample_id, image, *missing)
            for name, output in zip(missing, computed, strict=True):
                self._write_entry((key, name), [output])
                outputs[name] = output
        for name in names:  # An invalid output is an error only for a caller that uses it.
            validate_output(provider, sample_id, image, name, outputs[name])
        return [outputs[name] for name in names]

    def _write_entry(self, key: Hashable, arrays: Arrays) -> None:
        if (size := sum(array.nbytes for array in arrays)) > self._free_bytes:
            return
        offset = self._file.seek(0, io.SEEK_END)
        for array in arrays:
            np.save(self._file, array)
        self._free_bytes -= size
        self._entries[key] = offset, len(arrays)

    def _read_entry(self, key: Hashable) -> Arrays:
        offset, array_count = self._entries[key]
        self._file.seek(offset)
        return [np.load(self._file) for _ in range(array_count)]


@contextmanager
def open_disk_cache(directory: Path | None, max_bytes: int) -> Iterator[OutputCache]:
    """Yield a cache in a scratch file in `directory`, or in the system's temporary directory.

    The file is unlinked at once, so that it does not outlive a killed process.
    """
    directory = directory or Path(tempfile.gettempdir())
    with (
        report_file_errors(directory, "write a scratch file"),
        tempfile.TemporaryFile(dir=directory) as file,
    ):
        yield OutputCache(max_bytes, file)


def _get_provider_key(provider: Provider) -> Hashable:
    """Models that were loaded from the same snapshot share their outputs."""
    snapshot = get_snapshot(provider)
    return (type(provider), snapshot.resolve()) if snapshot else id(provider)
