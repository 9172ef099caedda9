"""Upsample optical flow from 1/8 size with `segaware.ops`, guided by the image's colors.

Usage: python examples/upsample_flow.py MIDDLEBURY

MIDDLEBURY holds `other-data` and `other-gt-flow` from Baker et al., "A Database and Evaluation
Methodology for Optical Flow", IJCV 2011. Each sequence is upsampled with the settings that were
best on all the others.
"""

import argparse
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from segaware import ops
from segaware.data import read_image
from segaware.ops import Array

FACTOR = 8
HARDNESSES = (5, 10, 20)
SIGMAS = (1, 1.5, 2, 3)


@dataclass(frozen=True)
class FlowSequence:
    name: str
    colors: Array  # 3 x H x W, from 0 to 1.
    flow: Array  # 2 x H x W.
    known: NDArray[np.bool_]

    def subsample_flow(self) -> Array:
        """Every 8th vector. An unknown one takes the value of the nearest that is known."""
        unknown = ~self.known[::FACTOR, ::FACTOR]
        nearest = ndimage.distance_transform_edt(
            unknown, return_distances=False, return_indices=True
        )
        return ops.subsample(self.flow, FACTOR)[:, *nearest]

    def compute_end_point_error(self, flow: Array) -> float:
        return float(np.hypot(*(flow - self.flow))[self.known].mean())


def upsample_guided(coarse: Array, colors: Array, hardness: float, sigma: float) -> Array:
    """Joint bilateral upsampling: each pixel averages the nearby samples that look like it."""
    # The samples go into an array of zeros, with a last channel that marks where they are. Dividing
    # by that channel after filtering leaves a weighted mean of the samples alone.
    samples = np.zeros((len(coarse) + 1, *colors.shape[1:]), np.float32)
    samples[:-1, ::FACTOR, ::FACTOR] = coarse
    samples[-1, ::FACTOR, ::FACTOR] = 1
    # Any array is an embedding. This one holds color and position.
    embedding = np.concatenate([hardness * colors, np.indices(colors.shape[1:]) / sigma])
    filtered = ops.bilateral(samples, embedding, 2 * FACTOR + 1)
    # Bilinear upsampling takes over where no sample looks like the pixel.
    epsilon = 1e-6
    return (filtered[:-1] + epsilon * upsample_bilinear(coarse, colors.shape[1:])) / (
        filtered[-1] + epsilon
    )


def upsample_bilinear(coarse: Array, size: tuple[int, ...]) -> Array:
    return ops.resize(coarse, (size[0], size[1]))


def read_sequence(root: Path, name: str) -> FlowSequence:
    """Cropped to 8k + 1 pixels a side, so that the corners are samples."""
    path = root / "other-gt-flow" / name / "flow10.flo"
    _, width, height = np.fromfile(path, "<i4", 3)
    flow = np.fromfile(path, "<f4", offset=12).reshape(height, width, 2)
    image = read_image(root / "other-data" / name / "frame10.png")
    crop = slice(height - (height - 1) % FACTOR), slice(width - (width - 1) % FACTOR)
    flow, colors = np.moveaxis(flow[crop], -1, 0), np.moveaxis(image[crop], -1, 0)
    known = (np.abs(flow) < 1e9).all(axis=0)
    return FlowSequence(name, colors / np.float32(255), np.where(known, flow, 0), known)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="MIDDLEBURY")
    root = parser.parse_args().root
    names = sorted(path.parent.name for path in root.glob("other-gt-flow/*/flow10.flo"))
    if len(names) < 2:
        parser.error(f"{root}: needs at least two of other-gt-flow/*/flow10.flo")
    settings = list(product(HARDNESSES, SIGMAS))
    plain, guided = np.empty(len(names)), np.empty((len(names), len(settings)))
    for row, name in enumerate(names):
        sequence = read_sequence(root, name)
        coarse = sequence.subsample_flow()
        plain[row] = sequence.compute_end_point_error(
            upsample_bilinear(coarse, sequence.known.shape)
        )
        guided[row] = [
            sequence.compute_end_point_error(upsample_guided(coarse, sequence.colors, *setting))
            for setting in settings
        ]
    best_indices = (guided.sum(axis=0) - guided).argmin(axis=1)
    held_out = guided[np.arange(len(names)), best_indices]
    print(f"{'end-point error':16}{'bilinear':>9}{'guided':>9}  hardness, sigma")
    for name, before, after, index in zip(names, plain, held_out, best_indices, strict=True):
        print(f"{name:16}{before:9.4f}{after:9.4f}  {settings[index]}")
    print(f"{'mean':16}{plain.mean():9.4f}{held_out.mean():9.4f}")


if __name__ == "__main__":
    main()
