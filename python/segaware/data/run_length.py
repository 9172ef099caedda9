"""Run-length encoding. A label map has few runs, so this is much faster than sorting it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


def find_runs(*arrays: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the flat start index and the length of each run in which all arrays are constant."""
    changes = np.zeros(arrays[0].size, bool)
    changes[:1] = True
    for array in arrays:
        flat = array.ravel()
        changes[1:] |= flat[1:] != flat[:-1]
    starts = np.flatnonzero(changes)
    return starts, np.diff(starts, append=changes.size)


@dataclass(frozen=True)
class RunLengthEncoding:
    """An array's sorted distinct `values`, and each run's index into them and its length."""

    values: NDArray[Any]
    value_indices: NDArray[np.intp]
    lengths: NDArray[np.intp]
    shape: tuple[int, ...]

    @classmethod
    def create_from_array(cls, array: NDArray[Any]) -> RunLengthEncoding:
        starts, lengths = find_runs(array)
        values, value_indices = np.unique(array.ravel()[starts], return_inverse=True)
        return cls(values, value_indices, lengths, array.shape)

    def count_values(self) -> NDArray[np.int64]:
        """Return the pixel count of each of `values`."""
        return np.bincount(self.value_indices, self.lengths).astype(np.int64)

    def map_values(self, labels: list[int]) -> NDArray[np.uint16]:
        """Return the decoded array, with `values[i]` replaced by `labels[i]`."""
        run_labels = np.array(labels, np.uint16)[self.value_indices]
        return np.repeat(run_labels, self.lengths).reshape(self.shape)
