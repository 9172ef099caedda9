"""Converting an image to a net's input, as SegData does in training."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from caffe.proto import caffe_pb2


@dataclass(frozen=True)
class Preprocessing:
    """The input is (pixel - mean) * scale, with channels and means in BGR order."""

    mean: tuple[float, ...]
    scale: float

    @classmethod
    def create_from_data_layer(cls, data_layer: caffe_pb2.LayerParameter) -> Preprocessing:
        transform = data_layer.transform_param
        return cls(tuple(transform.mean_value) or (0.0,), transform.scale)

    def __str__(self) -> str:
        mean = ", ".join(f"{value:g}" for value in self.mean)
        return f"BGR from 0 to 255, minus ({mean}), times {self.scale:g}"

    def is_compatible_with(self, other: Preprocessing) -> bool:
        """Return whether weights trained with one would work with the other."""
        has_same_scale = abs(self.scale - other.scale) <= 0.05 * abs(self.scale)
        return has_same_scale and bool(np.allclose(self.mean, other.mean, atol=2))

    def transform_image(self, image_rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Convert H x W x 3 RGB bytes to the 3 x H x W input."""
        centered = image_rgb[:, :, ::-1] - np.array(self.mean, np.float32)
        scaled: NDArray[np.float32] = centered * np.float32(self.scale)
        return scaled.transpose(2, 0, 1)
