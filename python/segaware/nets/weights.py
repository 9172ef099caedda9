"""Reading weights, and loading them into a net by layer name."""

import copy
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

import caffe
from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import find_weights
from segaware.graph.preprocessing import Preprocessing
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.traits import SEG_AWARE_BILATERAL, SEG_AWARE_CONV, get_traits
from segaware.nets import imagenet
from segaware.nets.pretrained import identify_weights_file, select_pretrained_weights
from segaware.utils.errors import UserError

IMAGENET = "imagenet"
_MAX_PROTOBUF_BYTES = 2**31

Blobs = list[NDArray[np.float32]]


@dataclass(frozen=True)
class Weights:
    origin: str
    layers: dict[str, Blobs]
    # The preprocessing that they were trained with, if it is known.
    preprocessing: Preprocessing | None = None
    is_imagenet: bool = False
    # The layers whose last blob is a convolution's hardness.
    masked_layers: frozenset[str] = frozenset()
    # The layers of the net that wrote the file, without their blobs.
    definitions: tuple[caffe_pb2.LayerParameter, ...] = ()


@dataclass(frozen=True)
class LoadResult:
    """Layer names, by outcome. The keys of the dictionaries are the weights' origins."""

    loaded_layers: dict[str, list[str]]
    unexpected_layers: dict[str, list[str]]
    missing_layers: list[str]
    missing_hardness: list[str]
    dropped_hardness: list[str]

    def format_lines(self) -> list[str]:
        groups = [
            *((f"Loaded from {origin}", names) for origin, names in self.loaded_layers.items()),
            *((f"Not used from {path}", names) for path, names in self.unexpected_layers.items()),
            ("Not loaded, so starting from their fillers", self.missing_layers),
            ("Hardness not loaded, so starting from its filler", self.missing_hardness),
            ("Hardness dropped, as these are plain convolutions here", self.dropped_hardness),
        ]
        return [f"{title}: {_format_layer_list(names)}" for title, names in groups if names]


def resolve_weights_source(source: str) -> str:
    """Return a source that depends on neither the working directory nor later snapshots."""
    return source if source == IMAGENET else str(find_weights(Path(source)).absolute())


def compute_weights_digest(source: str | Path, net: caffe_pb2.NetParameter | None = None) -> str:
    """Return the SHA-256 of the file that `source` names, or `imagenet`'s revisions for `net`."""
    if source == IMAGENET:
        return "+".join(weights.revision for weights in select_pretrained_weights(net))
    path = find_weights(Path(source))
    status = path.stat()
    return _hash_file(path, status.st_ino, status.st_mtime_ns, status.st_size)


@cache
def _hash_file(path: Path, *cache_key: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_weights(
    source: str | Path,
    schema: type[Message] = caffe_pb2.NetParameter,
    *,
    net: caffe_pb2.NetParameter | None = None,
) -> Weights:
    """Read `imagenet`, a local .safetensors file of timm's, a run, or a snapshot.

    `imagenet` stands for the weights of the backbones in `net`, or of VGG-16 if `net` is None.
    """
    if source == IMAGENET:
        files = [(weights, weights.download_file()) for weights in select_pretrained_weights(net)]
    elif (path := find_weights(Path(source))).suffix == ".safetensors":
        files = [(identify_weights_file(path, net), path)]
    else:
        return _read_caffemodel(path, schema)
    layers: dict[str, Blobs] = {}
    for weights, path in files:
        layers |= weights.read_layers(path)
    return Weights(str(source), layers, imagenet.PREPROCESSING, is_imagenet=True)


def _read_caffemodel(path: Path, schema: type[Message]) -> Weights:
    net = _parse_caffemodel(path, schema)
    layers = {
        layer.name: [_convert_blob(blob, path, layer.name) for blob in layer.blobs]
        for layer in (*net.layer, *net.layers)
        if layer.blobs
    }
    if not layers:
        raise UserError(f"{path}: holds no weights")
    # A snapshot contains its whole train net, including the transform that it was trained with.
    data_layers = filter(_has_transform, (*net.layer, *net.layers))
    preprocessing = next(map(Preprocessing.create_from_data_layer, data_layers), None)
    masked_layers = frozenset(layer.name for layer in net.layer if layer.type == SEG_AWARE_CONV)
    for layer in net.layer:
        layer.ClearField("blobs")
    definitions = tuple(map(copy.deepcopy, net.layer))  # A reference would keep `net` in memory.
    return Weights(str(path), layers, preprocessing, False, masked_layers, definitions)


def _has_transform(layer: caffe_pb2.LayerParameter | caffe_pb2.V1LayerParameter) -> bool:
    """Caffe's own data layers read BGR from 0 to 255 too, so their `mean_value` is comparable."""
    transform = getattr(layer, "transform_param", None)  # A reduced `schema` lacks the field.
    return layer.type == "SegData" or (transform is not None and len(transform.mean_value) == 3)


def _parse_caffemodel(path: Path, schema: type[Message]) -> caffe_pb2.NetParameter:
    error = UserError(f"{path}: not a binary .caffemodel, or a truncated one")
    if path.stat().st_size >= _MAX_PROTOBUF_BYTES:
        raise error
    try:
        return schema.FromString(path.read_bytes())
    except DecodeError:
        raise error from None


def _convert_blob(blob: caffe_pb2.BlobProto, path: Path, layer_name: str) -> NDArray[np.float32]:
    legacy_shape = (blob.num, blob.channels, blob.height, blob.width)
    shape = legacy_shape if blob.HasField("num") else tuple(blob.shape.dim)
    values = np.array(blob.double_data or blob.data, np.float32)
    if values.size != np.prod(shape) or min(shape, default=0) < 0:
        raise UserError(f"{path}: layer {layer_name} is corrupt: {values.size} values for {shape}")
    if not np.isfinite(values).all():
        raise UserError(
            f"{path}: layer {layer_name} holds NaN or infinity; use an earlier snapshot"
        )
    return values.reshape(shape)


def select_sources(sources: Sequence[Weights], skip: Collection[str]) -> dict[str, Weights]:
    """Map each layer name that is not in `skip` to the last source that has it.

    ImageNet has the lowest priority in any position: it must never replace half of a trained
    embedding.
    """
    ordered = sorted(sources, key=lambda source: not source.is_imagenet)
    return {name: source for source in ordered for name in source.layers if name not in skip}


def load_weights(
    net: caffe.Net, sources: Sequence[Weights], skip: Collection[str] = ()
) -> LoadResult:
    """Fill the net's layers, except those in `skip`, as `select_sources` assigns them."""
    if unknown := [name for name in skip if name not in net.params]:
        raise UserError(f"`reinit`: the net has no layer with weights named {', '.join(unknown)}")
    sharing_layers = _find_sharing_layers(net)
    skip = {other for name in skip for other in sharing_layers[name]}
    for source in sources:
        if not any(name in net.params for name in source.layers):
            raise UserError(
                f"{source.origin}: matches no layer; it has {_format_first_names(source.layers)}, "
                f"and the net has {_format_first_names(net.params)}"
            )
    selected = select_sources(sources, skip)
    result = LoadResult({}, {}, [], [], [])
    for name in net.params:
        if name in selected:
            _load_layer(net, name, selected[name], result)
        elif selected.keys().isdisjoint(sharing_layers[name]):
            has_only_hardness = net.layer_dict[name].type == SEG_AWARE_BILATERAL
            (result.missing_hardness if has_only_hardness else result.missing_layers).append(name)
    for source in sources:
        used = result.loaded_layers.get(source.origin, [])
        if not source.is_imagenet:  # It has layers for several nets, and no net uses them all.
            result.unexpected_layers[source.origin] = [n for n in source.layers if n not in used]
    return result


def initialize_frozen_statistics(net: caffe.Net, net_param: caffe_pb2.NetParameter) -> None:
    """Give mean 0 and variance 1 to each frozen BatchNorm that has no stored statistics.

    BatchNorm has no filler, and with its initial variance of 0 it would divide by sqrt(eps).
    """
    for layer in filter_layers_by_phase(net_param, caffe_pb2.TRAIN):
        is_frozen = layer.batch_norm_param.use_global_stats
        if is_frozen and get_traits(layer.type).has_running_statistics:
            _, variance, weight_sum = net.params[layer.name]
            if not weight_sum.data.any():
                variance.data[...] = weight_sum.data[...] = 1


def _find_sharing_layers(net: caffe.Net) -> dict[str, list[str]]:
    """Map each layer with weights to the layers that share all its blobs, itself included."""
    addresses = {name: [b.data.ctypes.data for b in blobs] for name, blobs in net.params.items()}
    return {
        name: [other for other in addresses if addresses[other] == addresses[name]]
        for name in addresses
    }


def _load_layer(net: caffe.Net, name: str, source: Weights, result: LoadResult) -> None:
    targets, arrays = list(net.params[name]), source.layers[name]
    is_masked = net.layer_dict[name].type == SEG_AWARE_CONV
    if is_masked and name not in source.masked_layers:
        targets.pop()
        result.missing_hardness.append(name)
    elif name in source.masked_layers and not is_masked:
        arrays = arrays[:-1]
        result.dropped_hardness.append(name)
    elif is_masked and arrays[-1].size == 1:  # A scalar hardness initializes that of each filter.
        arrays = [*arrays[:-1], np.full(targets[-1].data.shape, arrays[-1].item(), np.float32)]
    expected, actual = [tuple(blob.shape) for blob in targets], [array.shape for array in arrays]
    if list(map(pad_legacy_shape, expected)) != list(map(pad_legacy_shape, actual)):
        raise UserError(
            f"{source.origin}: layer {name} has shape {format_shapes(actual)}, but the net's has "
            f"{format_shapes(expected)}; pass `reinit` {name} to train that layer from its filler"
        )
    for blob, array in zip(targets, arrays, strict=True):
        blob.data[...] = array.reshape(blob.data.shape)
    result.loaded_layers.setdefault(source.origin, []).append(name)


def pad_legacy_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Pad `shape` to four axes with leading ones, as older files store it."""
    return (1,) * (4 - len(shape)) + shape


def format_shapes(shapes: list[tuple[int, ...]]) -> str:
    return " + ".join("x".join(map(str, shape)) for shape in shapes)


def _format_first_names(names: Collection[str]) -> str:
    return ", ".join(list(names)[:4]) + (", ..." if len(names) > 4 else "")


def _format_layer_list(names: Sequence[str]) -> str:
    """List the names, but not `x_bn` or `x_scale` if `x` is listed: a ResNet has hundreds."""
    implied = {name + suffix for name in names for suffix in ("_bn", "_scale")}
    return ", ".join(name for name in names if name not in implied)
