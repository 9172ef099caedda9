"""Label overlays, and images of bounded size as data URLs."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from segaware.data.label_set import Labels, LabelSet, Pixels, colourise

MAX_SIZE = 400
MAX_BYTES = 60_000
ERROR_COLOR = (255, 40, 70)
_LABEL_OPACITY = 0.62
_JPEG_QUALITIES = (88, 75, 50, 25, 10, 1)  # At the lowest, even noise fits in MAX_BYTES.


@dataclass(frozen=True)
class InlineImage:
    caption: str
    url: str

    @classmethod
    def create_from_pixels(cls, caption: str, pixels: Pixels) -> InlineImage:
        image = Image.fromarray(downscale_image(pixels))
        for quality in _JPEG_QUALITIES:
            file = io.BytesIO()
            # Chroma subsampling would blur the edges between classes.
            image.save(file, "JPEG", quality=quality, subsampling=0)
            if file.tell() <= MAX_BYTES:
                break
        return cls(caption, f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}")


def downscale_image(pixels: Pixels) -> Pixels:
    height, width = _compute_display_size(pixels)
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def downscale_labels[Element: np.generic](array: NDArray[Element]) -> NDArray[Element]:
    """Resize to the size of `downscale_image`, by nearest-neighbor sampling."""
    rows, columns = (
        ((np.arange(new_size) + 0.5) * size / new_size).astype(np.intp)
        for new_size, size in zip(_compute_display_size(array), array.shape, strict=False)
    )
    resized: NDArray[Element] = array[np.ix_(rows, columns)]
    return resized


def overlay_on_grayscale(image: Pixels, labels: Labels, label_set: LabelSet) -> Pixels:
    """Blend the class colors over `image`, in grayscale so that it does not change their hue."""
    return _blend_images(_convert_to_grayscale(image), colourise(labels, label_set), _LABEL_OPACITY)


def highlight_errors(
    image: Pixels, ground_truth: Labels, prediction: Labels, void_label: int
) -> Pixels:
    is_error = (ground_truth != prediction) & (ground_truth != void_label)
    return _blend_images(
        _convert_to_grayscale(image), np.array(ERROR_COLOR, np.uint8), 0.75 * is_error[..., None]
    )


def _compute_display_size(array: NDArray[np.generic]) -> tuple[int, int]:
    scale = min(1, MAX_SIZE / max(array.shape[:2]))
    height, width = (max(1, round(size * scale)) for size in array.shape[:2])
    return height, width


def _convert_to_grayscale(image: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(image).convert("L").convert("RGB"))


def _blend_images(
    background: Pixels, foreground: Pixels, opacity: float | NDArray[np.float64]
) -> Pixels:
    return np.rint(background * (1 - opacity) + foreground * opacity).astype(np.uint8)
