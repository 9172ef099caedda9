"""The samples that an image file stores, with the metadata that says how to display them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segaware.data.label_set import Color
from segaware.utils.errors import FileError

MAX_PIXELS = 250_000_000
_MAX_DIMENSION = 1_000_000  # libpng's limit, and so SegData's.


@dataclass(frozen=True)
class Raster:
    """`samples` is H x W (gray values or palette indices; bool for 1 bit) or H x W x 3 (RGB)."""

    format: str
    samples: NDArray[Any]
    max_value: int = 255  # The largest sample that the file's bit depth or header allows.
    palette: Sequence[Color] = ()
    alpha: NDArray[Any] | None = None  # H x W, from 0 to `alpha_max_value`.
    alpha_max_value: int = 255
    is_alpha_keyed: bool = False  # `alpha` comes from a transparent index or color, not a channel.
    is_premultiplied: bool = False
    is_zero_white: bool = False
    is_lossy: bool = False
    converted_from: str | None = None  # The file's color space, if `samples` were converted.
    is_transposed: bool = False  # The orientation tag swapped the width and the height.

    def apply_orientation(self, orientation: object) -> Raster:
        """Return the upright raster, given the value of the EXIF or TIFF orientation tag."""
        if orientation not in range(2, 9):
            return self
        is_transposed = orientation in (5, 6, 7, 8)
        row_step = -1 if orientation in (3, 4, 7, 8) else 1
        column_step = -1 if orientation in (2, 3, 6, 7) else 1

        def orient_array(array: NDArray[Any]) -> NDArray[Any]:
            array = array.swapaxes(0, 1) if is_transposed else array
            return np.ascontiguousarray(array[::row_step, ::column_step])

        alpha = None if self.alpha is None else orient_array(self.alpha)
        return replace(
            self, samples=orient_array(self.samples), alpha=alpha, is_transposed=is_transposed
        )


def split_alpha(channels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Split a gray, gray and alpha, RGB or RGBA array into its samples and its alpha."""
    if channels.ndim == 2 or channels.shape[2] == 3:
        return channels, None
    return channels[..., 0] if channels.shape[2] == 2 else channels[..., :3], channels[..., -1]


def validate_image_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_PIXELS or max(height, width) > _MAX_DIMENSION:
        raise FileError(
            name,
            f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels, or "
            f"of {_MAX_DIMENSION:,} pixels per axis. Downscale it or split it into tiles.",
        )


def validate_single_frame(name: object, frame_count: int) -> None:
    if frame_count > 1:
        raise FileError(name, "has several pages or frames. Save each as a separate file.")
