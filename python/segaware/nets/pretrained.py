"""Selecting the ImageNet weights that fit a net, among those that the registry lists.

The selection uses the net's layer names, so it also serves an edited definition or a solver file.
"""

from importlib import import_module
from pathlib import Path

from caffe.proto import caffe_pb2
from segaware.nets.backbones.vgg import VGG16_WEIGHTS
from segaware.nets.imagenet import FILE_NAME, PretrainedWeights, read_module_names
from segaware.nets.registry import MODELS
from segaware.utils.errors import UserError


def select_pretrained_weights(net: caffe_pb2.NetParameter | None) -> list[PretrainedWeights]:
    """Return the best match of each backbone that has layers in `net`, or else VGG-16."""
    return _match_backbones(net) or [VGG16_WEIGHTS]


def identify_weights_file(path: Path, net: caffe_pb2.NetParameter | None) -> PretrainedWeights:
    """Return the architecture of a local .safetensors file, whose depth must be that of `net`."""
    module_names, backbones = read_module_names(path), _list_backbones()
    for variants in backbones:
        for weights in variants:
            if weights.module_names != module_names:
                continue
            expected = _match_variant(variants, net)
            if expected not in (None, weights):
                raise UserError(
                    f"{path}: has the architecture of {weights.repository}, but the net has that "
                    f"of {expected.repository}; change the file or `backbone`"
                )
            return weights
    repositories = ", ".join(weights.repository for variants in backbones for weights in variants)
    raise UserError(f"{path}: not the {FILE_NAME} of a model with the layers of {repositories}")


def _list_backbones() -> list[tuple[PretrainedWeights, ...]]:
    """Return the variants of each backbone."""
    names = dict.fromkeys(name for model in MODELS.values() for name in model.pretrained_backbones)
    return [import_module(f"segaware.nets.backbones.{name}").PRETRAINED_WEIGHTS for name in names]


def _match_backbones(net: caffe_pb2.NetParameter | None) -> list[PretrainedWeights]:
    return list(filter(None, (_match_variant(variants, net) for variants in _list_backbones())))


def _match_variant(
    variants: tuple[PretrainedWeights, ...], net: caffe_pb2.NetParameter | None
) -> PretrainedWeights | None:
    """Return the variant whose layer names differ least from the net's, if they share any."""
    layer_names = set() if net is None else {layer.name for layer in net.layer}
    closest = min(variants, key=lambda weights: len(weights.layer_names ^ layer_names))
    return None if closest.layer_names.isdisjoint(layer_names) else closest
