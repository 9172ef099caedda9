"""The fused kernels on NumPy arrays, with no net. They run on Caffe's current device.

A map is H x W, C x H x W or N x C x H x W, of any real type. Results are new float32 arrays.
"""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

import caffe
from caffe.proto import caffe_pb2
from segaware.utils.caffe_logging import disable_caffe_logging
from segaware.utils.errors import UserError

__all__ = ["bilateral", "convolve", "crf", "distances", "resize", "subsample"]

type Array = NDArray[np.float32]
type PerAxis = int | tuple[int, int]  # One number, or (rows, columns).
type Norm = Literal["L1", "L2", "SQUARED_L2"]
type Normalization = Literal["MEAN", "SUM", "NONE"]

_INT32_MAX = 2**31 - 1


def distances(
    embedding: ArrayLike, kernel: PerAxis = 3, *, dilation: PerAxis = 1, norm: Norm = "L1"
) -> Array:
    """K x H x W: from each pixel to the K taps of its window, row by row. 0 outside the image."""
    layer = _create_layer("Im2Dist", convolution_param=_build_centered_window(kernel, dilation))
    layer.im2dist_param.norm = _parse_enum("norm", norm, caffe_pb2.Im2DistParameter.Norm)
    guide = _validate_map("embedding", embedding)
    return _apply_layer(layer, [guide], axes=max(3, guide.ndim))


def bilateral(
    values: ArrayLike,
    embedding: ArrayLike,
    kernel: PerAxis = 9,
    *,
    dilation: PerAxis = 1,
    hardness: float = 1,
    passes: int = 1,
    norm: Norm = "L1",
) -> Array:
    """Thesis Eq. 3.4: each window's mean, weighted by exp(-hardness * distance)."""
    layer = _create_layer(
        "SegAwareBilateral",
        convolution_param=_build_centered_window(kernel, dilation),
        seg_aware_param=_build_mask_param(norm, iterations=_validate_integer("passes", passes)),
    )
    inputs = _validate_maps("values", values, embedding)
    return _apply_layer(layer, inputs, [_validate_scalar("hardness", hardness)], inputs[0].ndim)


def convolve(
    values: ArrayLike,
    embedding: ArrayLike,
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    hardness: ArrayLike = 1,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    pad: PerAxis | None = None,
    groups: int = 1,
    norm: Norm = "L1",
    normalization: Normalization = "MEAN",
) -> Array:
    """Thesis Eq. 3.5, with F x C/groups x kh x kw weights. At hardness 0, a plain convolution.

    `hardness` is one number, or one for each filter. The default `pad` centers the window.
    """
    inputs, filters = (
        _validate_maps("values", values, embedding),
        _convert_to_float32("weights", weights),
    )
    channels, groups = _add_batch_axes(inputs[0]).shape[1], _validate_integer("groups", groups)
    if filters.ndim != 4 or filters.shape[1] * groups != channels or len(filters) % groups:
        raise UserError(
            f"for {channels} channels in {groups} group(s), weights must be F x "
            f"{channels / groups:g} x kh x kw, with F a multiple of the groups; not {filters.shape}"
        )
    count, kernel = len(filters), (filters.shape[2], filters.shape[3])
    biases = [] if bias is None else [_validate_shape("bias", bias, (count,))]
    hardnesses = _validate_shape("hardness", np.atleast_1d(hardness), (1,), (count,))
    window = (
        _build_centered_window(kernel, dilation)
        if pad is None
        else _build_window(kernel, dilation, pad)
    )
    window.update(stride=_validate_axis_pair("stride", stride), num_output=count, group=groups)
    normalizations = caffe_pb2.SegAwareParameter.Normalization
    layer = _create_layer(
        "SegAwareConv",
        convolution_param=window | {"bias_term": bool(biases)},
        seg_aware_param=_build_mask_param(
            norm,
            normalization=_parse_enum("normalization", normalization, normalizations),
            per_filter=len(hardnesses) > 1,
        ),
    )
    return _apply_layer(layer, inputs, [filters, *biases, hardnesses], max(3, inputs[0].ndim))


def crf(
    scores: ArrayLike,
    embedding: ArrayLike,
    kernel: PerAxis = 9,
    *,
    dilation: PerAxis = 4,
    hardness: float = 1,
    weight: ArrayLike = 4,
    spatial_weight: ArrayLike = 1,
    spatial_sigma: float = 1,
    spatial_kernel: int = 3,
    passes: int = 5,
    exclude_center: bool = True,
    norm: Norm = "L1",
) -> Array:
    """Mean field, from class scores to class scores, both before the softmax.

    Each weight is one number (a Potts model), or a C x C matrix whose entry (i, j) is the support
    that neighbors of class j give to class i. With `exclude_center`, a pixel does not support
    itself, so one that is unlike all its neighbors takes the class of the nearest ones.
    """
    inputs = _validate_maps("scores", scores, embedding)
    class_count = _add_batch_axes(inputs[0]).shape[1]
    if class_count < 2:
        raise UserError("scores need a channel for each class, and at least two classes")
    sigma = _validate_scalar("spatial_sigma", spatial_sigma)
    if sigma < 1e-3:
        raise UserError(f"spatial_sigma must be at least 0.001, not {spatial_sigma}")
    layer = _create_layer(
        "SegAwareCRF",
        convolution_param=_build_centered_window(kernel, dilation),
        seg_aware_param=_build_mask_param(
            norm,
            iterations=_validate_integer("passes", passes),
            exclude_center=bool(exclude_center),
        ),
        seg_aware_crf_param={
            "spatial_kernel_size": _validate_integer("spatial_kernel", spatial_kernel)
        },
    )
    blobs = [
        _build_compatibility_matrix("weight", weight, class_count),
        _build_compatibility_matrix("spatial_weight", spatial_weight, class_count),
        _validate_scalar("hardness", hardness),
        np.reciprocal(2 * sigma**2),
    ]
    return _apply_layer(layer, inputs, blobs, inputs[0].ndim)


def resize(values: ArrayLike, size: PerAxis) -> Array:
    """Bilinear, with aligned corners, to (height, width)."""
    height, width = _validate_axis_pair("size", size)
    array = _validate_map("values", values)
    layer = _create_layer("Interp", interp_param={"height": height, "width": width})
    return _apply_layer(layer, [array], axes=array.ndim)


def subsample(values: ArrayLike, factor: int) -> Array:
    """Every `factor`-th row and column. This keeps edges sharp, which resizing would blend."""
    array = _validate_map("values", values)
    settings = {"shrink_factor": _validate_integer("factor", factor), "mode": "SUBSAMPLE"}
    return _apply_layer(_create_layer("Interp", interp_param=settings), [array], axes=array.ndim)


def _create_layer(layer_type: str, **settings: dict[str, Any]) -> caffe_pb2.LayerParameter:
    return caffe_pb2.LayerParameter(name=layer_type, type=layer_type, **settings)


def _apply_layer(
    layer: caffe_pb2.LayerParameter,
    inputs: Sequence[Array],
    blobs: Sequence[Array] = (),
    axes: int = 4,
) -> Array:
    disable_caffe_logging()  # Layer setup logs on every call.
    try:
        top = caffe._caffe.apply_layer(
            layer.SerializeToString(), [_add_batch_axes(array) for array in inputs], list(blobs)
        )
    except caffe.CaffeError as error:
        raise UserError(f"{layer.type}: {error}") from None
    result: Array = top.data
    return result.reshape(result.shape[-axes:])


def _add_batch_axes(array: Array) -> Array:
    return array.reshape((1,) * (4 - array.ndim) + array.shape)


def _convert_to_float32(name: str, value: ArrayLike) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise UserError(f"{name} must hold real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):
        array = np.asarray(array, np.float32, order="C")
    if not np.isfinite(array).all():
        raise UserError(f"{name} holds NaN or infinity, which would spread to its neighbors")
    return array


def _validate_map(name: str, value: ArrayLike) -> Array:
    array = _convert_to_float32(name, value)
    if not 2 <= array.ndim <= 4 or not array.size:
        raise UserError(
            f"{name} must be H x W, C x H x W or N x C x H x W, and not empty; not {array.shape}"
        )
    return array


def _validate_maps(name: str, values: ArrayLike, embedding: ArrayLike) -> list[Array]:
    array, guide = _validate_map(name, values), _validate_map("embedding", embedding)
    if array.shape[-2:] != guide.shape[-2:] or len(_add_batch_axes(array)) != len(
        _add_batch_axes(guide)
    ):
        raise UserError(
            f"{name} {array.shape} and embedding {guide.shape} must agree in N, H and W. Channels "
            "come before H and W: np.moveaxis(image, -1, -3) puts them there"
        )
    return [array, guide]


def _validate_shape(name: str, value: ArrayLike, *shapes: tuple[int, ...]) -> Array:
    array = _convert_to_float32(name, value)
    if array.shape not in shapes:
        expected = " or ".join(f"of shape {shape}" if shape else "one number" for shape in shapes)
        raise UserError(f"{name} must be {expected}, not of shape {array.shape}")
    return array


def _validate_scalar(name: str, value: float) -> Array:
    return _validate_shape(name, value, ()).reshape(1)


def _build_compatibility_matrix(name: str, value: ArrayLike, class_count: int) -> Array:
    array = _validate_shape(name, value, (), (class_count, class_count))
    return array if array.ndim else array * np.eye(class_count, dtype=np.float32)


def _validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    if not hasattr(value, "__index__") or not minimum <= value <= _INT32_MAX:
        raise UserError(f"{name} must be an integer of at least {minimum}, got {value!r}")
    return operator.index(value)


def _validate_axis_pair(name: str, value: PerAxis, minimum: int = 1) -> list[int]:
    pair = np.atleast_1d(value).tolist()
    if len(pair) not in (1, 2):
        raise UserError(f"{name} must be one number, or (rows, columns); not {value!r}")
    return [_validate_integer(name, entry, minimum) for entry in (pair[0], pair[-1])]


def _build_window(kernel: PerAxis, dilation: PerAxis, pad: PerAxis) -> dict[str, Any]:
    return {
        "kernel_size": _validate_axis_pair("kernel", kernel),
        "dilation": _validate_axis_pair("dilation", dilation),
        "pad": _validate_axis_pair("pad", pad, minimum=0),
    }


def _build_centered_window(kernel: PerAxis, dilation: PerAxis) -> dict[str, Any]:
    (rows, columns), (dilation_y, dilation_x) = (
        _validate_axis_pair("kernel", kernel),
        _validate_axis_pair("dilation", dilation),
    )
    if not rows % 2 or not columns % 2:
        raise UserError(f"kernel sizes must be odd, got {rows}x{columns}")
    return _build_window(kernel, dilation, (rows // 2 * dilation_y, columns // 2 * dilation_x))


def _build_mask_param(norm: str, **fields: Any) -> dict[str, Any]:
    return {"norm": _parse_enum("norm", norm, caffe_pb2.SegAwareParameter.Norm), **fields}


def _parse_enum(name: str, value: str, enum: Any) -> int:
    if value not in (names := enum.keys()):
        raise UserError(f"{name} must be one of {', '.join(names)}; not {value!r}")
    return int(enum.Value(value))
