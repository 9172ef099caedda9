"""The atrous pyramid and the decoder of DeepLab v3+, narrowed and without normalization layers.

The segmentation-aware variant has the same convolutions. Its hardnesses, gates and CRF
compatibilities start at 0, so it initially computes the plain variant's function.
"""

from dataclasses import dataclass
from typing import Any

import caffe
from caffe import layers as L
from caffe import params as P
from segaware.nets.blocks import (
    FeatureMap,
    SubsampledBlobCache,
    Top,
    add_convolution,
    add_relu,
    make_param_spec,
)
from segaware.nets.heads.guided import FilterWindow, add_gated_filter

_CHANNEL_COUNT = 96
_SKIP_CHANNEL_COUNT = 32
# Dilations, here and in the windows below, are in pixels of the input image.
_ATROUS_DILATIONS = (48, 96)
_FEATURE_FILTERS = (FilterWindow(3, 16, hardness=3), FilterWindow(3, 8, hardness=3))
_CRF_WINDOW = FilterWindow(7, 12, iterations=3, hardness=3)
_SCORE_FILTERS = (FilterWindow(3, 4, hardness=3), FilterWindow(3, 2, hardness=3))
_SCORE_FILTER_STRIDE = 2

# For Adam at the backbone's rate of 5e-5: 5e-4 for the convolutions, and 1e-2 for the hardnesses,
# gates and compatibilities, which must move by about 1 within a few hundred updates.
_LR_MULT = 10
_MASK_LR_MULT = 200


@dataclass(frozen=True)
class DeepLabV3PlusHead:
    spec: caffe.NetSpec
    # If true, the net must already have the blob `embedding`.
    seg_aware: bool

    def add_scores(self, low_level: FeatureMap, high_level: FeatureMap, class_count: int) -> None:
        """Add the blob `scores`, at the input's size."""
        spec = self.spec
        top = self._add_decoder(self._add_atrous_pyramid(high_level), low_level)
        top = self._add_convolution("classifier", top, _CHANNEL_COUNT, class_count)
        if self.seg_aware:
            top = self._add_score_refinement(top, low_level.stride)
        spec.scores = L.Interp(top, spec.data)

    def _add_atrous_pyramid(self, features: FeatureMap) -> Top:
        spec, (bottom, stride, channel_count) = self.spec, features
        embedding = SubsampledBlobCache(spec).get_embedding(stride) if self.seg_aware else None
        branches = [self._add_hidden_layer("aspp_1x1", bottom, channel_count)]
        for number, dilation in enumerate(_ATROUS_DILATIONS, start=1):
            branch = self._add_hidden_layer(
                f"aspp_atrous{number}",
                bottom,
                channel_count,
                kernel_size=3,
                dilation=dilation // stride,
                embedding=embedding,
                hardness_lr_mult=_MASK_LR_MULT / _LR_MULT,
            )
            branches.append(branch)
        spec.aspp_pool = L.Pooling(bottom, pool=P.Pooling.AVE, global_pooling=True)
        pooled = self._add_hidden_layer("aspp_global", spec.aspp_pool, channel_count)
        spec.aspp_broadcast = L.Interp(pooled, bottom)
        branches.append(spec.aspp_broadcast)
        spec.aspp_concat = L.Concat(*branches)
        return self._add_hidden_layer("aspp", spec.aspp_concat, len(branches) * _CHANNEL_COUNT)

    def _add_decoder(self, pyramid: Top, low_level: FeatureMap) -> Top:
        spec = self.spec
        skip = self._add_hidden_layer(
            "decoder_skip", low_level.top, low_level.channel_count, _SKIP_CHANNEL_COUNT
        )
        top = spec.decoder_zoom = L.Interp(pyramid, skip)
        if self.seg_aware:
            top = self._add_filters("decoder", top, low_level.stride, _FEATURE_FILTERS)
        spec.decoder_concat = L.Concat(top, skip)
        return self._add_hidden_layer(
            "decoder", spec.decoder_concat, _CHANNEL_COUNT + _SKIP_CHANNEL_COUNT, kernel_size=3
        )

    def _add_score_refinement(self, scores: Top, stride: int) -> Top:
        spec, blobs = self.spec, SubsampledBlobCache(self.spec)
        spec.crf = L.SegAwareCRF(
            scores,
            blobs.get_embedding(stride),
            seg_aware_crf_param={"bilateral_weight": 0, "spatial_weight": 0},
            # The second and fourth blobs belong to the spatial kernel, which stays disabled.
            param=[make_param_spec(lr_mult) for lr_mult in (_MASK_LR_MULT, 0, _MASK_LR_MULT, 0)],
            **_CRF_WINDOW.make_layer_params(stride),
        )
        # On nested grids, two bilinear interpolations equal the plain variant's single one.
        spec.crf_zoom = L.Interp(spec.crf, blobs.get_embedding(_SCORE_FILTER_STRIDE))
        return self._add_filters("scores", spec.crf_zoom, _SCORE_FILTER_STRIDE, _SCORE_FILTERS)

    def _add_filters(
        self, prefix: str, top: Top, stride: int, windows: tuple[FilterWindow, ...]
    ) -> Top:
        for number, window in enumerate(windows, start=1):
            top = add_gated_filter(
                self.spec,
                f"{prefix}{number}",
                top,
                stride,
                window,
                gate_lr_mult=_MASK_LR_MULT,
                hardness_lr_mult=_MASK_LR_MULT,
                has_channel_gates=False,
            )
        return top

    def _add_hidden_layer(
        self,
        name: str,
        bottom: Top,
        input_channel_count: int,
        num_output: int = _CHANNEL_COUNT,
        **keywords: Any,
    ) -> Top:
        top = self._add_convolution(name, bottom, input_channel_count, num_output, **keywords)
        return add_relu(self.spec, name, top)

    def _add_convolution(
        self,
        name: str,
        bottom: Top,
        input_channel_count: int,
        num_output: int,
        kernel_size: int = 1,
        **keywords: Any,
    ) -> Top:
        # PyTorch's default variance, for which the learning rates were chosen.
        weight_std = (3 * input_channel_count * kernel_size**2) ** -0.5
        return add_convolution(
            self.spec,
            name,
            bottom,
            num_output,
            kernel_size=kernel_size,
            lr_mult=_LR_MULT,
            weight_std=weight_std,
            **keywords,
        )
