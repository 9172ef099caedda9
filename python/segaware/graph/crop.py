"""A data layer's crop, which is either a square `crop_size` or SegData's height and width."""

from typing import NamedTuple

from caffe.proto import caffe_pb2


class CropShape(NamedTuple):
    height: int
    width: int

    @classmethod
    def create_from_size(cls, size: int | tuple[int, int]) -> CropShape:
        return cls(*size) if isinstance(size, tuple) else cls(size, size)

    @property
    def pixel_count(self) -> int:
        return self.height * self.width

    def __str__(self) -> str:
        return str(self.height) if self.height == self.width else f"{self.height}x{self.width}"


def get_crop_shape(layer: caffe_pb2.LayerParameter) -> CropShape | None:
    size, param = layer.transform_param.crop_size, layer.seg_data_param
    shape = CropShape(param.crop_height or size, param.crop_width or size)
    return shape if shape.pixel_count else None


def set_crop_shape(layer: caffe_pb2.LayerParameter, shape: CropShape) -> None:
    param = layer.seg_data_param
    if shape.height == shape.width:
        layer.transform_param.crop_size = shape.height
        param.ClearField("crop_height")
        param.ClearField("crop_width")
    else:
        layer.transform_param.ClearField("crop_size")
        param.crop_height, param.crop_width = shape
