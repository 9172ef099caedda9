"""A Caffe net, run in PyTorch. It supports the layers and options of the benchmark's nets."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from segaware.bench import torch_windows as windows
from segaware.bench.job import format_blob_name
from segaware.bench.torch_windows import Method, Window

Layer = Mapping[str, Any]  # A LayerParameter as a dict, without the fields left at their defaults.


def parse_window(layer: Layer) -> Window:
    fields = layer["convolution_param"]
    return Window(*(fields.get(name, [1])[0] for name in ("kernel_size", "stride", "dilation")))


def merge_scale_layers(layers: list[Layer]) -> list[Layer]:
    """Merge each in-place Scale into the BatchNorm before it, as PyTorch's BatchNorm2d has it."""
    merged: list[Layer] = []
    for layer in layers:
        follows_batch_norm = merged and merged[-1]["type"] == "BatchNorm"
        if layer["type"] == "Scale" and follows_batch_norm and layer["top"] == merged[-1]["top"]:
            merged[-1] = {**merged[-1], "scale_layer": layer["name"]}
        else:
            merged.append(layer)
    return merged


def run_net(layers: list[Layer], arguments: Mapping[str, Tensor], method: Method) -> dict[str, Any]:
    """Return the net's outputs for its inputs and parameters. A blob is freed after its last use.

    Raises NotImplementedError for an unsupported layer.
    """
    net_pass = _NetPass(arguments, method)
    last_use = {name: index for index, layer in enumerate(layers) for name in layer["bottom"]}
    values: dict[str, Any] = {}
    for index, layer in enumerate(layers):
        bottoms = [values[name] if name in values else arguments[name] for name in layer["bottom"]]
        for name in layer["bottom"]:
            if last_use[name] == index:
                values.pop(name, None)
        values[layer["top"][0]] = net_pass.apply_layer(layer, bottoms)
    return values


class _NetPass:
    def __init__(self, arguments: Mapping[str, Tensor], method: Method) -> None:
        self._arguments = arguments
        self._method = method
        # Layers with one embedding and one window share their distances.
        self._distances: dict[tuple[str, int, int, int], tuple[Tensor, Tensor]] = {}

    def apply_layer(self, layer: Layer, bottoms: list[Any]) -> Any:
        x, blobs = bottoms[0], self._get_blobs(layer["name"])
        match layer["type"]:
            case "SegAwareConv":
                weights, bias, hardness = blobs
                mask = self._compute_mask(layer, bottoms[1], hardness, "MEAN")
                window = parse_window(layer)
                return windows.convolve_masked(x, mask, weights, bias, window, self._method)
            case "SegAwareBilateral":
                mask = self._compute_mask(layer, bottoms[1], blobs[0], "SUM")
                for _ in range(layer["seg_aware_param"].get("iterations", 1)):
                    x = windows.apply_bilateral_filter(x, mask, parse_window(layer), self._method)
                return x
            case "Im2Dist":
                return windows.compute_distances(x, parse_window(layer), self._method)
            case "Im2Parity":
                void_label = layer.get("im2parity_param", {}).get("ignore_label", 255)
                return windows.compute_parities(x, parse_window(layer), void_label)
            case "Convolution":
                window, fields = parse_window(layer), layer["convolution_param"]
                pad, groups = fields.get("pad", [0])[0], fields.get("group", 1)
                bias = blobs[1] if len(blobs) > 1 else None
                return F.conv2d(x, blobs[0], bias, window.stride, pad, window.dilation, groups)
            case "InnerProduct":
                return F.linear(x.flatten(1), *blobs)
            case "BatchNorm":
                # The third blob, which divides the statistics, is 1 in a benchmark.
                fields = layer.get("batch_norm_param", {})
                return F.batch_norm(
                    x,
                    *blobs[:2],
                    *self._get_blobs(layer.get("scale_layer", "")),
                    training=not fields.get("use_global_stats", True),
                    eps=fields.get("eps", 1e-5),
                )
        return _apply_parameterless_layer(layer, bottoms)

    def _get_blobs(self, layer_name: str) -> list[Tensor]:
        names = (format_blob_name(layer_name, index) for index in range(3))
        return [self._arguments[name] for name in names if name in self._arguments]

    def _compute_mask(
        self, layer: Layer, embedding: Tensor, hardness: Tensor, default_normalization: str
    ) -> Tensor:
        window = parse_window(layer)
        key = layer["bottom"][1], window.kernel_size, window.stride, window.dilation
        if key not in self._distances:
            distances = windows.compute_distances(embedding, window, self._method)
            self._distances[key] = distances, windows.find_valid_taps(embedding, window)
        normalization = layer.get("seg_aware_param", {}).get("normalization", default_normalization)
        return windows.compute_mask(*self._distances[key], hardness, mean=normalization == "MEAN")


def _apply_parameterless_layer(layer: Layer, bottoms: list[Any]) -> Tensor:
    x = bottoms[0]
    match layer["type"]:
        case "ReLU":
            return x.relu_() if layer["top"] == layer["bottom"] else x.relu()
        case "Pooling":
            fields = layer["pooling_param"]
            pool = F.avg_pool2d if fields.get("pool") == "AVE" else F.max_pool2d
            if fields.get("global_pooling"):
                is_mean = fields.get("pool") == "AVE"
                return F.adaptive_avg_pool2d(x, 1) if is_mean else F.adaptive_max_pool2d(x, 1)
            window = fields["kernel_size"], fields.get("stride", 1), fields.get("pad", 0)
            return pool(x, *window, ceil_mode=fields.get("round_mode") != "FLOOR")
        case "Concat":
            return torch.cat(bottoms, 1)
        case "Power":
            return x * layer["power_param"]["scale"]
        case "Eltwise" if "coeff" not in layer.get("eltwise_param", {}):
            return sum(bottoms[1:], x)
        case "Eltwise":
            first, *others = layer["eltwise_param"]["coeff"]
            total = x * first
            for bottom, coefficient in zip(bottoms[1:], others, strict=True):
                total.add_(bottom, alpha=coefficient)
            return total
        case "Interp" if len(bottoms) == 2:
            return F.interpolate(x, bottoms[1].shape[2:], mode="bilinear", align_corners=True)
        case "Interp" if factor := layer["interp_param"].get("shrink_factor"):
            return x[:, :, ::factor, ::factor].clone()  # Dense, in the same memory format.
        case "SoftmaxWithLoss":
            return F.cross_entropy(x, bottoms[1][:, 0].long())
        case "EmbeddingLoss":
            return _compute_embedding_loss(layer, x, *bottoms[1])
    raise NotImplementedError(f"layer {layer['name']} has the unsupported type {layer['type']}")


def _compute_embedding_loss(
    layer: Layer, distances: Tensor, same: Tensor, different: Tensor
) -> Tensor:
    fields = layer.get("embedding_loss_param", {})
    hinges = (distances - fields.get("alpha", 0.5), fields.get("beta", 2) - distances)
    masks, image_axes = (same, different), (1, 2, 3)
    sums = torch.stack(
        [(hinge.relu() * mask).sum(image_axes) for hinge, mask in zip(hinges, masks, strict=True)]
    )
    counts = torch.stack([mask.sum(image_axes) for mask in masks])
    if fields.get("balance"):
        sums = sums * torch.where(counts.all(0), counts.sum(0) / (2 * counts.clamp(min=1)), 1)
    is_full = layer.get("loss_param", {}).get("normalization") == "FULL"
    return sums.sum() / (distances.numel() if is_full else counts.sum())
