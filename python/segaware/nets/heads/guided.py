"""Layers that an embedding guides (thesis section 5.2): score refinement and feature filters."""

from collections.abc import Mapping
from dataclasses import dataclass

import caffe
from caffe import layers as L
from segaware.nets.blocks import SubsampledBlobCache, Top, make_param_spec, make_window_param

# A filter's hardness is a scalar with a small gradient, and must move far from its initial value.
_HARDNESS_LR_MULT = 10
_CRF_STRIDE = 2


@dataclass(frozen=True)
class FilterWindow:
    """The mask of a SegAwareBilateral or a SegAwareCRF. None keeps the layer's default."""

    kernel_size: int
    dilation: int = 1  # In pixels of the input image, and at least one element of the bottom.
    iterations: int | None = None
    hardness: float | None = None

    def make_layer_params(self, stride: int = 1) -> dict[str, object]:
        """Return the layer's parameter messages, for a bottom at `stride`."""
        mask: dict[str, object] = {} if self.iterations is None else {"iterations": self.iterations}
        if self.hardness is not None:
            mask["hardness_filler"] = {"value": self.hardness}
        window = make_window_param(self.kernel_size, max(1, self.dilation // stride))
        return {"convolution_param": window, **({"seg_aware_param": mask} if mask else {})}


# The windows of `Options.head` in the small and scene-labeling nets.
SMALL_HEAD_WINDOWS = {
    "bilateral": FilterWindow(kernel_size=5, dilation=3, iterations=2),
    "crf": FilterWindow(kernel_size=5, dilation=4, iterations=3),
}
_FEATURE_WINDOW = FilterWindow(kernel_size=5)


def add_gated_filter(
    spec: caffe.NetSpec,
    name: str,
    features: Top,
    stride: int,
    window: FilterWindow = _FEATURE_WINDOW,
    *,
    gate_lr_mult: float = 1,
    hardness_lr_mult: float = _HARDNESS_LR_MULT,
    has_channel_gates: bool = True,
) -> Top:
    """Add x + gate * (filter(x) - x). The gate starts at 0, so trained weights remain valid.

    With `has_channel_gates`, a channel's gate is the sum of a per-channel value and the layer's
    scalar, which converges much faster.
    """
    filtered = spec[f"{name}_filter"] = L.SegAwareBilateral(
        features,
        SubsampledBlobCache(spec).get_embedding(stride),
        param=make_param_spec(hardness_lr_mult),
        **window.make_layer_params(stride),
    )
    difference = spec[f"{name}_change"] = L.Eltwise(filtered, features, coeff=[1, -1])
    terms = [features]
    if has_channel_gates:
        spec[f"{name}_gate"] = L.Scale(difference, filler={"value": 0}, param=make_param_spec(1))
        terms.append(spec[f"{name}_gate"])
    spec[f"{name}_layer_gate"] = L.Scale(
        difference, num_axes=0, filler={"value": 0}, param=make_param_spec(gate_lr_mult)
    )
    spec[f"{name}_filtered"] = L.Eltwise(*terms, spec[f"{name}_layer_gate"])
    return spec[f"{name}_filtered"]


def add_scores(
    spec: caffe.NetSpec, coarse_scores: Top, head: str | None, windows: Mapping[str, FilterWindow]
) -> None:
    """Add the blob `scores`, at the input's size, refined by `head`."""
    if head == "bilateral":
        _add_bilateral_head(spec, coarse_scores, windows[head])
    elif head == "crf":
        _add_crf_head(spec, coarse_scores, windows[head])
    else:
        spec.scores = L.Interp(coarse_scores, spec.data)


def _add_bilateral_head(spec: caffe.NetSpec, coarse_scores: Top, window: FilterWindow) -> None:
    spec.coarse_scores = L.Interp(coarse_scores, spec.data)
    spec.scores = L.SegAwareBilateral(
        spec.coarse_scores,
        spec.embedding,
        param=make_param_spec(_HARDNESS_LR_MULT),
        **window.make_layer_params(),
    )


def _add_crf_head(spec: caffe.NetSpec, coarse_scores: Top, window: FilterWindow) -> None:
    embedding = SubsampledBlobCache(spec).get_embedding(_CRF_STRIDE)
    spec.unaries = L.Interp(coarse_scores, embedding)
    spec.crf = L.SegAwareCRF(
        spec.unaries,
        embedding,
        # Weight decay would pull the compatibilities from a Potts model toward 0.
        param=[make_param_spec(lr_mult) for lr_mult in (1, 1, _HARDNESS_LR_MULT, 1)],
        **window.make_layer_params(_CRF_STRIDE),
    )
    spec.scores = L.Interp(spec.crf, spec.data)
