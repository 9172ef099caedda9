"""What the backends of one measurement share: a directory of arrays, a comparison and a timer."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from segaware.bench.workloads import Device

Array = NDArray[np.float32]

# Small enough that the weights, and so the ReLUs' sparsity, stay as they are over the rounds.
LEARNING_RATE = 1e-9

# Relative errors, for outputs and for gradients. In a whole net, rounding flips a few ReLUs, maxima
# and signs, and each flip changes the gradients by far more than it does the outputs.
_TOLERANCES = {"float32": (1e-4, 2e-2), "tf32": (1e-2, 0.3), "bf16": (5e-2, 0.5)}
_GRADIENT_PREFIX = "gradient of "
_ROUND_SECONDS = 0.1


def format_gradient_name(name: str) -> str:
    return _GRADIENT_PREFIX + name


def format_blob_name(layer_name: str, index: int) -> str:
    return f"{layer_name}[{index}]"


@dataclass(frozen=True)
class Job:
    """One workload in one direction. `directory` holds the net, its arguments and results."""

    directory: Path
    backward: bool
    device: Device
    has_update: bool = False
    # Batch statistics cancel a preceding bias, whose gradient is then only rounding error.
    has_batch_statistics: bool = False

    @property
    def prototxt(self) -> Path:
        return self.directory / "net.prototxt"

    def save_arrays(self, group: str, arrays: Mapping[str, Array]) -> None:
        (self.directory / group).mkdir()
        for name, array in arrays.items():
            np.save(self.directory / group / f"{quote(name, safe='')}.npy", array)

    def load_arrays(self, group: str) -> dict[str, Array]:
        return {
            unquote(path.stem): np.load(path, mmap_mode="r", allow_pickle=False)
            for path in sorted((self.directory / group).iterdir())
        }

    def find_mismatch(self, results: Mapping[str, Array]) -> str | None:
        """Describe the first of `results` that differs from the saved one by more than rounding."""
        saved = self.load_arrays("results")
        if saved.keys() != results.keys():
            return f"only one backend has {', '.join(sorted(saved.keys() ^ results.keys()))}"
        norms = {name: _compute_norm(array) for name, array in saved.items()}
        # A gradient that is one sum, such as a hardness's, may cancel. Such gradients are compared
        # with their joint norm.
        sum_names = [
            name
            for name, array in saved.items()
            if name.startswith(_GRADIENT_PREFIX)
            and (array.size == 1 or (self.has_batch_statistics and array.ndim == 1))
        ]
        norms |= dict.fromkeys(sum_names, _compute_norm(np.array([norms[x] for x in sum_names])))
        for name, array in saved.items():
            if results[name].shape != array.shape:
                return f"{name} has shapes {array.shape} and {results[name].shape}"
            error = _compute_norm(results[name] - array)
            tolerance = _TOLERANCES[self.device.precision][name.startswith(_GRADIENT_PREFIX)]
            if not error <= tolerance * norms[name]:
                return f"{name} differs by {error:.3g} in a norm of {norms[name]:.3g}"
        return None


def _compute_norm(array: NDArray[np.floating]) -> float:
    # Not np.linalg.norm, which would wake a BLAS thread pool just before the timing.
    return float(np.sqrt(np.square(array).sum(dtype=np.float64)))


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_fastest_call(function: Callable[[], object]) -> float:
    """Return the minimum seconds of a call, repeating fast ones to warm caches and threads."""
    durations = [time_call(function)]
    deadline = time.perf_counter() + _ROUND_SECONDS - durations[0]
    while time.perf_counter() < deadline:
        durations.append(time_call(function))
    return min(durations)
