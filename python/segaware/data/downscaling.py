"""Downscaling a sample's image and labels to the same size."""

import numpy as np
from PIL import Image

from segaware.data.images import EncodedImage, decode_image, encode_pixels
from segaware.data.label_set import Labels


def downscale_sample(
    image: EncodedImage, labels: Labels | None, max_size: int
) -> tuple[EncodedImage, Labels | None]:
    """Keep the aspect ratio, and limit the longer axis to `max_size`. Never upscale.

    The image is filtered with anti-aliasing. Each label is the one at its pixel's center, which
    is also where the filter is centered, so the two stay aligned.
    """
    if max(image.shape) <= max_size:
        return image, labels
    height, width = (max(1, round(size * max_size / max(image.shape))) for size in image.shape)
    source = Image.fromarray(decode_image(image.data))
    pixels = np.asarray(source.resize((width, height), Image.Resampling.BICUBIC))
    if labels is not None:
        rows = (2 * np.arange(height) + 1) * image.shape[0] // (2 * height)
        columns = (2 * np.arange(width) + 1) * image.shape[1] // (2 * width)
        labels = labels[np.ix_(rows, columns)]
    return encode_pixels(pixels), labels
