"""Building blocks of the generated nets. Each `add_` function adds named layers to a NetSpec."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import caffe
from caffe import layers as L
from caffe import params as P
from segaware.nets.options import Options
from segaware.utils.errors import UserError

type Top = Any  # pycaffe has no type annotations.

# A mask that a pretrained net has not seen changes its features, so a convolution's hardness
# starts at 0, where the layer is a plain convolution. This multiplier suits Adam, whose step size
# does not depend on the gradient's scale.
HARDNESS_LR_MULT = 0.1
# SGD's step is proportional to the gradient, which is tiny for a scalar that reweights a window.
SGD_HARDNESS_LR_MULT = 20


@dataclass(frozen=True)
class BuildContext:
    """The argument of a model's builder. `spec` already has the tops `data` and `label`."""

    spec: caffe.NetSpec
    model_name: str
    class_count: int
    options: Options
    # A key of `EMBEDDINGS`, or None if the net has no embedding.
    embedding_type: str | None

    def get_filtered_layers(self, filterable_layers: Collection[str]) -> tuple[str, ...]:
        """Return `options.filter_after`, which must be a subset of `filterable_layers`."""
        for name in self.options.filter_after or ():
            if name not in filterable_layers:
                raise UserError(
                    f"`filter_after`: {self.model_name} has {', '.join(filterable_layers)}; "
                    f"not '{name}'"
                )
        return self.options.filter_after or ()


class FeatureMap(NamedTuple):
    top: Top
    stride: int  # The distance between adjacent elements, in pixels of the input image.
    channel_count: int = 0  # Only backbones set this, for the initialization of the head.


@dataclass(frozen=True)
class SubsampledBlobCache:
    """The embedding and the labels at each stride, each subsampled at most once."""

    spec: caffe.NetSpec

    def get_embedding(self, stride: int) -> Top:
        return self._get_subsampled("embedding", stride)

    def get_labels(self, stride: int) -> Top:
        return self._get_subsampled("label", stride)

    def _get_subsampled(self, source: str, stride: int) -> Top:
        name = source if stride == 1 else f"{source}_by{stride}"
        if name not in self.spec.tops:
            # Prefer the next finer level: each consumer of a blob costs a gradient of its size.
            finer = self.spec.tops.get(f"{source}_by{stride / 2:g}")
            bottom, factor = (finer, 2) if finer else (self.spec[source], stride)
            self.spec[name] = L.Interp(bottom, shrink_factor=factor, mode=P.Interp.SUBSAMPLE)
        return self.spec[name]


def make_window_param(kernel_size: int, dilation: int = 1) -> dict[str, int]:
    """Return the `convolution_param` fields of a window that preserves the input's size."""
    param = {"kernel_size": kernel_size}
    if kernel_size > 1:
        param["pad"] = kernel_size // 2 * dilation
    if dilation > 1:
        param["dilation"] = dilation
    return param


def make_param_spec(lr_mult: float) -> dict[str, float]:
    """Return the `param` entry of a blob without weight decay."""
    return {"lr_mult": lr_mult, "decay_mult": 0}


def add_convolution(
    spec: caffe.NetSpec,
    name: str,
    bottom: Top,
    num_output: int,
    *,
    kernel_size: int = 3,
    dilation: int = 1,
    stride: int = 1,
    lr_mult: float = 1,
    weight_std: float | None = None,
    bias_term: bool = True,
    bias_std: float | None = None,
    embedding: Top | None = None,
    per_filter: bool = False,
    hardness: float = 0,
    hardness_lr_mult: float = HARDNESS_LR_MULT,
    shared_name: str | None = None,
) -> Top:
    """Add a Convolution, or a SegAwareConv if `embedding` is given.

    `lr_mult` scales the learning rates of all its blobs, so 0 freezes the layer. Layers with the
    same `shared_name` share their parameters.
    """
    filler = {"type": "msra"} if weight_std is None else {"type": "gaussian", "std": weight_std}
    convolution_param = {"num_output": num_output, "weight_filler": filler}
    convolution_param |= make_window_param(kernel_size, dilation)
    if stride > 1:
        convolution_param["stride"] = stride

    def make_blob_spec(blob_name: str, factor: float, decay_mult: int) -> dict[str, object]:
        sharing = {"name": f"{shared_name}_{blob_name}"} if shared_name else {}
        return {"lr_mult": factor * lr_mult, "decay_mult": decay_mult, **sharing}

    param_specs = [make_blob_spec("weights", 1, decay_mult=1)]
    if bias_term:
        param_specs.append(make_blob_spec("bias", 2, decay_mult=0))
        if bias_std:
            convolution_param["bias_filler"] = {"type": "gaussian", "std": bias_std}
    else:
        convolution_param["bias_term"] = False
    layer_params = {"param": param_specs, "convolution_param": convolution_param}
    if embedding is None:
        spec[name] = L.Convolution(bottom, **layer_params)
    else:
        param_specs.append(make_blob_spec("hardness", hardness_lr_mult, decay_mult=0))
        seg_aware_param: dict[str, object] = {"per_filter": True} if per_filter else {}
        if hardness:
            seg_aware_param["hardness_filler"] = {"value": hardness}
        if seg_aware_param:
            layer_params["seg_aware_param"] = seg_aware_param
        spec[name] = L.SegAwareConv(bottom, embedding, **layer_params)
    return spec[name]


def add_relu(spec: caffe.NetSpec, input_name: str, bottom: Top) -> Top:
    """Add the in-place layer `{input_name}_relu`."""
    spec[f"{input_name}_relu"] = L.ReLU(bottom, in_place=True)
    return spec[f"{input_name}_relu"]


def add_convolution_relu(
    spec: caffe.NetSpec, name: str, bottom: Top, num_output: int, **keywords: Any
) -> Top:
    return add_relu(spec, name, add_convolution(spec, name, bottom, num_output, **keywords))


def add_pooling(
    spec: caffe.NetSpec, name: str, bottom: Top, stride: int, method: str = "MAX"
) -> Top:
    """Add 3x3 pooling. FLOOR gives the size that Interp's `shrink_factor` does, for any input."""
    spec[name] = L.Pooling(
        bottom,
        pool=getattr(P.Pooling, method),
        kernel_size=3,
        stride=stride,
        pad=1,
        round_mode=P.Pooling.FLOOR,
    )
    return spec[name]


def add_class_loss(context: BuildContext) -> None:
    """Add the terms of `options.loss` on the tops `scores` and `label`."""
    spec, terms = context.spec, (context.options.loss or "cross-entropy").split("+")
    if "cross-entropy" in terms:
        # FULL divides by the pixel count, so the update does not depend on how a batch is split.
        spec.loss = L.SoftmaxWithLoss(spec.scores, spec.label, loss_param={"normalization": "FULL"})
    if "dice" in terms:
        spec.dice_loss = L.DiceLoss(spec.scores, spec.label)


def add_pair_loss(
    spec: caffe.NetSpec,
    name: str,
    features: Top,
    labels: Top,
    dilation: int,
    loss_weight: float,
    distance_unit: float = 1,
) -> None:
    """Add the thesis's Eq. 3.2 on 3x3 windows, with distances divided by `distance_unit`."""
    window = make_window_param(3, dilation)
    distances = spec[f"{name}_dist"] = L.Im2Dist(features, convolution_param=window)
    if distance_unit != 1:
        distances = spec[f"{name}_scaled"] = L.Power(distances, scale=1 / distance_unit)
    parities = spec[f"{name}_parity"] = L.Im2Parity(labels, convolution_param=window)
    spec[f"{name}_loss"] = L.EmbeddingLoss(
        distances,
        parities,
        balance=True,
        loss_weight=loss_weight,
        loss_param={"normalization": "FULL"},
    )
