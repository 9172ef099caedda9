"""The embedding that a layer reads is aligned with that layer's input."""

import numpy as np
import pytest
from support.plain_nets import (
    format_conv,
    format_crop,
    format_deconv,
    format_fcn,
    format_input,
    format_layer,
    format_pool,
    load_net,
)

from segaware.convert import Settings, convert


def measure_coordinates(directory, text, shapes_database):
    """Yield the image coordinates that reach layer `last` through its input and its embedding.

    The image and the embedding are set to coordinate planes, and every layer averages, so the
    first bottom holds the positions that the net really samples.
    """
    path = directory / "net.prototxt"
    path.write_text(format_input(1, 3, 64, 64) + text)
    result = convert(path, settings=Settings(["last"], embedding_dim=3))
    net = load_net(*result.write(directory / "out", overwrite=True))
    names = list(net.layer_dict)
    start_layer = names[names.index("embedding") + 1]
    for name, blobs in net.params.items():
        if not name.startswith("emb"):
            weights, is_deconv = blobs[0].data, net.layer_dict[name].type == "Deconvolution"
            taps = [np.ones(size) / size for size in weights.shape[2:]]
            if is_deconv:  # Bilinear, for a kernel of twice the stride.
                taps = [1 - abs(2 * np.arange(len(t)) + 1 - len(t)) / len(t) for t in taps]
            weights[...] = np.eye(*weights.shape[:2])[..., None, None] * np.outer(*taps)
    for height, width in shapes_database:
        image = np.array([[np.ones((height, width)), *np.mgrid[:height, :width]]])
        net.blobs["data"].reshape(*image.shape)
        net.forward(data=image)
        net.blobs["embedding"].data[...] = image
        net.forward(start=start_layer)
        yield [net.blobs[bottom].data[0, :3] for bottom in net.bottom_names["last"]]


def assert_aligned(directory, text, shapes_database, tolerance=0.5):
    checked_count = 0
    for features, embedding in measure_coordinates(directory, text, shapes_database):
        # The measured position is valid only where no padding contributed.
        is_unpadded = np.abs(features[0] - 1) < 1e-4
        is_unpadded[-1:], is_unpadded[:, -1:] = (
            False,
            False,
        )  # Rounding up shortens the last window.
        assert (
            np.abs(embedding[:, is_unpadded] - features[:, is_unpadded]).max(initial=0)
            <= tolerance + 0.02
        )
        checked_count += is_unpadded.sum()
    return checked_count


def format_random_layer(rng, name, bottom):
    kernels, strides = rng.integers(1, 5, 2), rng.integers(1, 4, 2)
    if rng.random() < 0.5:
        dilation, pads = rng.integers(1, 3), rng.integers(0, 6, 2)
        extra_fields = f"dilation: {dilation}"
    else:
        kernels = np.maximum(kernels, strides)
        pads = rng.integers(0, kernels)
        extra_fields = f"pool: AVE round_mode: {rng.choice(['CEIL', 'FLOOR'])}"
    window = " ".join(
        f"{field}_h: {y} {field}_w: {x}"
        for field, (y, x) in (("kernel", kernels), ("stride", strides), ("pad", pads))
    )
    return (format_pool if "pool" in extra_fields else format_conv)(
        name, bottom, f"{window} {extra_fields}"
    )


@pytest.mark.parametrize("seed", range(25))
def test_alignment_with_random_strides_pads_and_rounding(tmp_path, seed):
    rng = np.random.default_rng(seed)
    text = "".join(format_random_layer(rng, *names) for names in (("a", "data"), "ba", "cb"))
    shapes = rng.integers(120, 140, (3, 2))
    assert assert_aligned(tmp_path, text + format_conv("last", "c"), shapes)


HALF = format_pool("half", "data", "pool: AVE kernel_size: 2 stride: 2")
QUARTER = HALF + format_pool("quarter", "half", "pool: AVE kernel_size: 3 stride: 2 pad: 1")
HALVING = "pooling_param { kernel_size: 2 stride: 2 }"
AVERAGING_FCN = format_fcn().replace("pooling_param {", "pooling_param { pool: AVE")
AVERAGING_FCN = AVERAGING_FCN.replace('"Eltwise"', '"Eltwise" eltwise_param { coeff: [0.5, 0.5] }')


def format_interp(settings, bottoms="quarter"):
    return format_layer("x", "Interp", bottoms, f"interp_param {{ {settings} }}")


@pytest.mark.parametrize(
    "text",
    [
        *(AVERAGING_FCN + format_layer("x", "ReLU", blob) for blob in ("pool2", "fuse", "cropped")),
        QUARTER + format_deconv("x", "quarter", "kernel_size: 4 stride: 2 pad: 1"),
        QUARTER + format_crop("x", "half quarter", "[3, 1]"),
        QUARTER + format_interp("zoom_factor: 4"),
        QUARTER + format_interp("zoom_factor: 2 pad_beg: -1 pad_end: -2"),
        QUARTER + format_interp("shrink_factor: 3 mode: SUBSAMPLE pad_beg: -1"),
        format_interp("shrink_factor: 4 zoom_factor: 3", "data"),
        format_interp("height: 20 width: 30", "data"),
        format_layer("x", "NormPool", "data", "pooling_param { kernel_size: 1 stride: 4 }"),
        QUARTER
        + format_layer("norms", "NormPool", "quarter", HALVING, top="norms mask")
        + format_layer("x", "Unpool", "norms mask quarter", HALVING),
    ],
    ids=range(12),
)
def test_alignment_after_deconvolution_crop_and_interp(tmp_path, text):
    assert assert_aligned(tmp_path, text + format_conv("last", "x"), [(101, 104), (106, 111)])


@pytest.mark.parametrize(
    "text",
    [
        QUARTER + format_interp("zoom_factor: 8"),
        QUARTER + format_interp("", "quarter data"),
        QUARTER + format_interp("height: 40 width: 40"),
        format_deconv("x", "data", "kernel_size: 4 stride: 2 pad: 1"),
    ],
    ids=range(4),
)
def test_alignment_after_stretching_is_within_one_coarse_pixel(tmp_path, text):
    assert assert_aligned(
        tmp_path, text + format_conv("last", "x"), [(65, 65), (70, 71)], tolerance=4
    )
