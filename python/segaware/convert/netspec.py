"""Segmentation-aware layers for nets that are written with pycaffe's NetSpec."""

from collections import Counter
from typing import Any

from google.protobuf.json_format import MessageToDict

import caffe
from caffe import layers as L
from segaware.convert.branch import build_branch_spec
from segaware.convert.convolutions import build_hardness_spec
from segaware.convert.embedding_alignment import EmbeddingAligner
from segaware.convert.embedding_losses import LossConfig, build_loss_spec
from segaware.convert.layers import Layer
from segaware.graph.geometry import NetGeometry
from segaware.graph.names import make_unique_name
from segaware.graph.outputs import EMBEDDING
from segaware.graph.preprocessing import Preprocessing
from segaware.nets.blocks import Top
from segaware.nets.embeddings.vgg import DEFAULT_DIM
from segaware.utils.errors import UserError


class Embedding:
    """Adds the embedding branch to `spec`, and creates layers that it masks.

    `image` is BGR from 0 to 255, minus its mean, times `input_scale`. `rate` multiplies the
    branch's learning rates; 0 freezes it.
    """

    def __init__(
        self,
        spec: caffe.NetSpec,
        image: Top,
        dim: int = DEFAULT_DIM,
        rate: float = 1,
        input_scale: float = 1,
    ) -> None:
        self._spec = spec
        self._merge_spec(build_branch_spec(image, Preprocessing((), input_scale), dim, rate))
        self.top: Top = spec[EMBEDDING]
        # pycaffe's serialization state, which keeps generated blob names stable across calls.
        self._layers: dict[Any, Layer] = {}
        self._names: dict[Any, str] = {}
        self._counts: Counter[str] = Counter()
        self._tops = {EMBEDDING: self.top}
        self._geometry = NetGeometry(self._register_ancestors(image)[0])
        self._aligner = EmbeddingAligner(EMBEDDING, self._geometry, ())
        self._add_to_geometry(self.top)

    def at(self, blob: Top) -> Top:
        """Return the embedding resampled onto the grid of `blob`."""
        name = self._add_to_geometry(blob)
        aligned_blob, layers = self._aligner.align_to_blob(name, Layer())
        for layer in layers:
            fields = MessageToDict(layer, preserving_proto_field_name=True)
            params = {key: value for key, value in fields.items() if key.endswith("_param")}
            top = getattr(L, layer.type)(*(self._tops[name] for name in layer.bottom), **params)
            self._spec[make_unique_name(layer.name, self._spec.tops)] = self._tops[layer.name] = top
        return self._tops[aligned_blob]

    def conv(
        self, bottom: Top, hardness: float = 0, per_filter: bool = False, **arguments: Any
    ) -> Top:
        """Return a SegAwareConv built from the arguments of `L.Convolution`."""
        param = arguments.pop("param", [])
        param_specs = [param] if isinstance(param, dict) else list(param)
        convolution = arguments.pop("convolution_param", {}) | arguments
        param_specs += [{}] * (1 + convolution.get("bias_term", True) - len(param_specs))
        param_specs.append(
            build_hardness_spec(param_specs[0].get("lr_mult", 1), param_specs[0].get("name", ""))
        )
        seg_aware_param: dict[str, Any] = {"hardness_filler": {"value": hardness}}
        if per_filter:
            seg_aware_param["per_filter"] = True
        return L.SegAwareConv(
            bottom,
            self.at(bottom),
            param=param_specs,
            convolution_param=convolution,
            seg_aware_param=seg_aware_param,
        )

    def bilateral(
        self,
        bottom: Top,
        kernel_size: int = 9,
        dilation: int = 1,
        iterations: int = 1,
        hardness: float = 1,
    ) -> Top:
        return L.SegAwareBilateral(
            bottom,
            self.at(bottom),
            param=[build_hardness_spec(1, "")],
            convolution_param={"kernel_size": kernel_size, "dilation": dilation},
            seg_aware_param={"iterations": iterations, "hardness_filler": {"value": hardness}},
        )

    def add_losses(self, labels: Top, ignore_label: int = 255, normalization: str = "FULL") -> None:
        """Add the embedding's losses. `labels` must have the image's size.

        If the class loss is a sum over pixels, pass its `normalization`: BATCH_SIZE or NONE.
        """
        self._merge_spec(build_loss_spec(self.top, labels, LossConfig(ignore_label, normalization)))

    def _merge_spec(self, other_spec: caffe.NetSpec) -> None:
        if collisions := [name for name in other_spec.tops if name in self._spec.tops]:
            raise UserError(
                f"the NetSpec already has {collisions[0]}, a name that the embedding uses"
            )
        self._spec.tops.update(other_spec.tops)

    def _add_to_geometry(self, blob: Top) -> str:
        name, layers = self._register_ancestors(blob)
        for layer in layers:
            self._geometry.add_layer(layer)
        return name

    def _register_ancestors(self, blob: Top) -> tuple[str, list[Layer]]:
        """Return the name of `blob`, and its ancestor layers that were not yet registered."""
        known_count = len(self._layers)
        self._names = {top: name for name, top in self._spec.tops.items()} | self._names
        blob._to_proto(self._layers, self._names, self._counts)
        new_layers = list(self._layers.items())[known_count:]
        for function, layer in new_layers:
            self._tops.update(zip(layer.top, function.tops, strict=False))
        return self._layers[blob.fn].top[blob.n], [layer for _, layer in new_layers]
