"""An image pyramid made of layers, so that the deploy net's input is a single image."""

import caffe
from caffe import layers as L
from segaware.nets.blocks import Top, make_param_spec, make_window_param

# The `bilinear` filler's 3x3 kernel is (1, 2, 1) x (1, 2, 1) / 4: a binomial blur, times 4.
_BLUR_KERNEL_SUM = 4
# A band-pass level of a natural image has about a quarter of the image's standard deviation.
_BAND_GAIN = 4


def add_pyramid(spec: caffe.NetSpec, level_count: int, laplacian: bool) -> list[Top]:
    """Return the input of each level. Level i has stride 2^i.

    A Laplacian level has six channels: the band-pass image and the low-pass residual. Without the
    residual, only the coarsest level would have color information.
    """
    images = [spec.data]
    for level in range(1, level_count + laplacian):
        images.append(_add_gaussian_level(spec, level, images[-1]))
    if not laplacian:
        return images
    return [
        _add_laplacian_level(spec, level, images[level], images[level + 1])
        for level in range(level_count)
    ]


def _add_gaussian_level(spec: caffe.NetSpec, level: int, finer_image: Top) -> Top:
    blurred = spec[f"blur{level}"] = L.Convolution(
        finer_image,
        param=make_param_spec(0),
        convolution_param={
            "num_output": 3,
            "group": 3,
            "stride": 2,
            "bias_term": False,
            "weight_filler": {"type": "bilinear"},
            **make_window_param(3),
        },
    )
    spec[f"gaussian{level}"] = L.Power(blurred, scale=1 / _BLUR_KERNEL_SUM)
    return spec[f"gaussian{level}"]


def _add_laplacian_level(spec: caffe.NetSpec, level: int, image: Top, coarser_image: Top) -> Top:
    lowpass = spec[f"lowpass{level}"] = L.Interp(coarser_image, image)
    band = spec[f"band{level}"] = L.Eltwise(image, lowpass, coeff=[_BAND_GAIN, -_BAND_GAIN])
    spec[f"laplacian{level}"] = L.Concat(band, lowpass)
    return spec[f"laplacian{level}"]
