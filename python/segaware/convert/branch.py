"""The generated nets' embedding branch, adapted to another net's input."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

import caffe
from caffe import layers as L
from segaware.convert.embedding_losses import LossConfig, build_loss_spec
from segaware.convert.layers import FROZEN, Layer, Net, create_layer
from segaware.convert.shape_inference import instantiate_net
from segaware.graph.names import collect_names
from segaware.graph.outputs import EMBEDDING
from segaware.graph.preprocessing import Preprocessing
from segaware.nets import imagenet
from segaware.nets.blocks import Top
from segaware.nets.embeddings.vgg import add_vgg_embedding
from segaware.nets.weights import Blobs

ADAPTER_LAYER = "emb_input"
NAME_PREFIX = "sa_"


def compute_adapter_blobs(
    source: Preprocessing, target: Preprocessing, channel_count: int
) -> Blobs:
    """Return the scale and bias that map `source` to `target`. An unknown mean is not shifted."""
    scale = np.full(channel_count, target.scale / source.scale, np.float32)
    if not source.mean or channel_count != 3:
        return [scale, np.zeros_like(scale)]
    shift = np.subtract(np.resize(source.mean, 3), np.resize(target.mean, 3))
    return [scale, (shift * target.scale).astype(np.float32)]


def build_branch_spec(
    image: Top, preprocessing: Preprocessing, dim: int, lr_mult: float
) -> caffe.NetSpec:
    """Build the branch. Its input scale is a weight, so snapshots transfer it to a deploy net."""
    scale, bias = compute_adapter_blobs(preprocessing, imagenet.PREPROCESSING, 3)
    spec = caffe.NetSpec()
    spec[ADAPTER_LAYER] = spec.data = L.Scale(
        image,
        param=[FROZEN, FROZEN],
        bias_term=True,
        filler={"value": float(scale[0])},
        bias_filler={"value": float(bias.mean())},
    )
    add_vgg_embedding(spec, dim, lr_mult)
    del spec.tops["data"]
    return spec


@dataclass(frozen=True)
class EmbeddingBranch:
    """Builds the branch as layers of a net. `prefix` avoids collisions with that net's names."""

    prefix: str

    @classmethod
    def create_with_unique_names(cls, used_names: Collection[str]) -> EmbeddingBranch:
        loss_layers = cls("").build_loss_layers("", LossConfig(has_unknown_rank=True))
        names = cls("").list_names() | collect_names(loss_layers) - {""}
        prefix = ""
        while any(prefix + name in used_names for name in names):
            prefix += NAME_PREFIX
        return cls(prefix)

    @property
    def embedding_blob(self) -> str:
        return self.prefix + EMBEDDING

    def list_names(self) -> set[str]:
        return collect_names(self.build_layers("", imagenet.PREPROCESSING, 1, 1)) - {""}

    def build_layers(
        self, image: str, preprocessing: Preprocessing, dim: int, lr_mult: float
    ) -> list[Layer]:
        source = L.Input()
        return self._convert_spec_to_layers(
            build_branch_spec(source, preprocessing, dim, lr_mult), {source: image}
        )

    def build_loss_layers(self, labels: str, config: LossConfig) -> list[Layer]:
        embedding_top, labels_top = L.Input(), L.Input()
        spec = build_loss_spec(embedding_top, labels_top, config)
        inputs = {embedding_top: self.embedding_blob, labels_top: labels}
        layers = self._convert_spec_to_layers(spec, inputs)
        for layer in layers:
            layer.include.add(phase=caffe.TRAIN)
        return layers

    def _convert_spec_to_layers(self, spec: caffe.NetSpec, inputs: dict[Top, str]) -> list[Layer]:
        named_spec = caffe.NetSpec()
        named_spec.tops.update({name: top for top, name in inputs.items()})
        named_spec.tops.update({self.prefix + name: top for name, top in spec.tops.items()})
        return [layer for layer in named_spec.to_proto().layer if layer.type != "Input"]


def initialize_weights(layers: list[Layer], channel_count: int, seed: int) -> dict[str, Blobs]:
    """Return the weights that the fillers of a branch's `layers` generate for `seed`."""
    shape = {"dim": [1, channel_count, 9, 9]}
    image = create_layer(layers[0].bottom[0], "Input", [], input_param={"shape": [shape]})
    branch_net = Net(layer=[image, *layers])
    for layer in branch_net.layer:
        layer.ClearField("include")
        layer.ClearField("exclude")
    caffe.set_random_seed(seed)
    net = instantiate_net(branch_net, caffe.TEST)
    return {name: [blob.data.copy() for blob in blobs] for name, blobs in net.params.items()}
