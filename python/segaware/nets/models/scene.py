"""The layers that `multiscale` and `conv-deconv` build from a layer dictionary."""

from dataclasses import dataclass, replace

from caffe import layers as L
from caffe import params as P
from segaware.graph.input_alignment import MAX_STRIDE
from segaware.nets.blocks import (
    BuildContext,
    FeatureMap,
    SubsampledBlobCache,
    Top,
    add_class_loss,
    add_convolution,
    add_convolution_relu,
)
from segaware.nets.dictionary import Block, Layers, Stage
from segaware.nets.heads.guided import SMALL_HEAD_WINDOWS, add_scores
from segaware.utils.errors import UserError

_CLASSIFIER_STD = 0.01


def merge_layers(model_name: str, defaults: Layers, overrides: Layers | None) -> Layers:
    """Return `defaults` with the fields of `overrides` that are not None."""
    values = {key: value for key, value in vars(overrides or Layers()).items() if value is not None}
    for key in ("pyramid", "levels", "code"):
        if key in values and getattr(defaults, key) is None:
            raise UserError(f"`layers`: {model_name} has no {key}")
    layers = replace(defaults, **values)
    if layers.pyramid and any(stage.mirror_kernel for stage in layers.stages or ()):
        raise UserError(f"`layers`: {model_name} has no mirror_kernel")
    if "hidden" in values and layers.classifier == "linear":
        raise UserError('`layers`: hidden needs classifier = "two-layer"')
    return layers


def make_pooling_param(stage: Stage) -> dict[str, int]:
    return {
        "kernel_size": stage.pool,
        "stride": stage.effective_pool_stride,
        "pad": stage.pool // 2,
        "round_mode": P.Pooling.FLOOR,
    }


def _validate_stride(stride: int) -> int:
    if stride > MAX_STRIDE:
        raise UserError(
            f"`layers`: the strides, poolings and levels give a total stride of at least {stride}, "
            f"and the limit is {MAX_STRIDE}"
        )
    return stride


@dataclass(frozen=True)
class SceneNetBuilder:
    """With `seg_aware`, the blob `embedding` masks every learned window larger than 1x1."""

    context: BuildContext
    layers: Layers

    def add_block(
        self, prefix: str, features: FeatureMap, block: Block, stride: int = 1, suffix: str = ""
    ) -> FeatureMap:
        """Add a block's convolutions. In a pyramid, blocks with one `prefix` share weights."""
        spec, options, layers = self.context.spec, self.context.options, self.layers
        blobs, is_masked = SubsampledBlobCache(spec), options.seg_aware and block.kernel > 1
        for number in range(1, block.convolutions + 1):
            name = f"{prefix}_{number}"
            top = add_convolution_relu(
                spec,
                name + suffix,
                features.top,
                block.filters,
                kernel_size=block.kernel,
                stride=stride,
                weight_std=block.weight_scale or layers.weight_scale,
                bias_std=layers.bias_scale if block.bias_scale is None else block.bias_scale,
                embedding=blobs.get_embedding(features.stride) if is_masked else None,
                per_filter=bool(options.per_filter),
                shared_name=name if layers.pyramid else None,
            )
            features, stride = FeatureMap(top, _validate_stride(features.stride * stride)), 1
        return features

    def add_pooling(
        self, name: str, features: FeatureMap, stage: Stage, with_mask: bool
    ) -> tuple[FeatureMap, Top | None]:
        """Return the pooled features, and the mask or coefficients that unpool them, if any."""
        if stage.pool == 1:
            return features, None
        spec = self.context.spec
        layer_type = L.Pooling if self.layers.pooling == "max" else L.NormPool
        tops = layer_type(features.top, ntop=1 + with_mask, pooling_param=make_pooling_param(stage))
        pooled, mask = tops if with_mask else (tops, None)
        spec[name] = pooled
        if with_mask:
            spec[f"{name}_mask"] = mask
        stride = _validate_stride(features.stride * stage.effective_pool_stride)
        return FeatureMap(pooled, stride), mask

    def add_classifier(self, top: Top) -> None:
        """Add the classifier, the blob `scores` and its loss."""
        spec, layers = self.context.spec, self.layers
        if layers.dropout:
            top = spec.dropout = L.Dropout(top, dropout_ratio=layers.dropout)
        if layers.classifier == "two-layer":
            assert layers.hidden
            top = self.add_block("hidden", FeatureMap(top, 1), Block(layers.hidden, kernel=1)).top
        top = add_convolution(
            spec,
            "classifier",
            top,
            self.context.class_count,
            kernel_size=1,
            weight_std=layers.weight_scale or _CLASSIFIER_STD,
            bias_std=layers.bias_scale,
        )
        add_scores(spec, top, self.context.options.head, SMALL_HEAD_WINDOWS)
        add_class_loss(self.context)
