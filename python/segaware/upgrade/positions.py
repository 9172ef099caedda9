"""Translates DummyData with the "xy" filler, whose two channels are each pixel's column and row."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segaware.convert.layers import FROZEN, Layer, build_inline_blob, copy_state_rules, create_layer
from segaware.graph.names import collect_names, make_unique_name
from segaware.graph.topology import Node
from segaware.upgrade.translation import Translation, UnsupportedLayerError

_BATCH_NOTE = "Gives every image its positions; the old filler was correct only for the first"


def has_xy_filler(node: Node) -> bool:
    return any(filler.type == "xy" for filler in node.layer.dummy_data_param.data_filler)


def translate_xy_filler(node: Node) -> Translation:
    """Interpolate the coordinates of the four corners, to the layer's fixed size."""
    param, name = node.layer.dummy_data_param, node.name
    legacy_shape = [*param.num, *param.channels, *param.height, *param.width]
    shape = list(param.shape[0].dim) if param.shape else legacy_shape
    if len(node.layer.top) != 1 or len(shape) != 4 or shape[1] != 2:
        raise UnsupportedLayerError('the "xy" filler needs one top, of shape N x 2 x H x W')
    batch_size, _, height, width = shape
    corners = np.tile(_compute_corners(height, width), (batch_size, 1, 1, 1))
    source = create_layer(
        f"{name}_corners",
        "Parameter",
        [],
        param=[FROZEN],
        blobs=[build_inline_blob(corners)],
        parameter_param={"shape": {"dim": corners.shape}},
    )
    size = {"height": height, "width": width}
    planes = create_layer(name, "Interp", source.top, node.layer.top[0], interp_param=size)
    return Translation([source, planes], notes=[_BATCH_NOTE] * (batch_size > 1))


def resize_positions(layers: Sequence[Layer], names: Collection[str]) -> Iterator[Layer]:
    """Rebuild the positions in `names` whose Interp has been given a size reference.

    Their fixed corners would be correct for only one size.
    """
    resized = [layer for layer in layers if layer.name in names and len(layer.bottom) == 2]
    fixed_corners, used_names = [[layer.bottom[0]] for layer in resized], collect_names(layers)
    for layer in layers:
        if layer in resized:
            yield from _build_position_layers(layer, used_names)
        elif list(layer.top) not in fixed_corners:
            yield layer


def _build_position_layers(interp: Layer, used_names: Collection[str]) -> list[Layer]:
    """Compute coordinates in pixels, with the batch size, height and width of a reference blob."""
    reference, layers = interp.bottom[1], []

    def add_layer(suffix: str, layer_type: str, bottoms: list[str], **fields: Any) -> str:
        name = make_unique_name(f"{interp.name}_{suffix}", used_names)
        layers.append(create_layer(name, layer_type, bottoms, **fields))
        return name

    # A blob of N x 1 x 1 x 1 ones, which the Deconvolution expands to each image's unit corners.
    reduction = {"axis": 1, "coeff": 0}
    zeros = add_layer(
        "zeros", "Reduction", [reference], reduction_param=reduction, propagate_down=[False]
    )
    pixels = add_layer("pixel", "Reshape", [zeros], reshape_param={"shape": {"dim": [0, 1, 1, 1]}})
    ones = add_layer("ones", "Power", [pixels], power_param={"scale": 0, "shift": 1})
    corners = add_layer(
        "unit_corners",
        "Deconvolution",
        [ones],
        param=[FROZEN],
        blobs=[build_inline_blob(_compute_corners(2, 2)[None])],
        convolution_param={"num_output": 2, "kernel_size": [2], "bias_term": False},
    )
    # The ramps run from 0 to 1, so their values at pixel (1, 1) are 1 / (W - 1) and 1 / (H - 1).
    ramps = add_layer("ramps", "Interp", [corners, reference], propagate_down=[False, False])
    steps = add_layer("steps", "Crop", [ramps, ones], crop_param={"offset": [1]})
    extents = add_layer("extents", "Power", [steps], power_param={"power": -1})
    factors = add_layer("factors", "Interp", [extents, ramps])
    product = {"operation": "PROD"}
    layers.append(
        create_layer(interp.name, "Eltwise", [ramps, factors], interp.top[0], eltwise_param=product)
    )
    copy_state_rules(interp, layers)
    return layers


def _compute_corners(height: int, width: int) -> NDArray[np.int64]:
    """Return the columns and rows of the four corners, as a 2 x 2 x 2 array."""
    rows, columns = np.meshgrid([0, height - 1], [0, width - 1], indexing="ij")
    return np.array([columns, rows])
