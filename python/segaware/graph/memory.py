"""The memory that a forward pass needs for each input pixel."""

import math
from collections.abc import Mapping, Sequence

from segaware.graph.receptive_field import compute_blob_strides, list_input_blobs
from segaware.graph.traits import Layer, get_traits
from segaware.graph.windows import parse_window


def estimate_peak_floats(layers: Sequence[Layer], channel_counts: Mapping[str, int]) -> float:
    """Return the most floats that `Net.forward_only` holds at once, for each input pixel."""
    densities = {name: float(1 / (y * x)) for name, (y, x) in compute_blob_strides(layers).items()}
    last_uses = {name: index for index, layer in enumerate(layers) for name in layer.bottom}
    live_blobs: dict[str, float] = {}
    peak = buffers = 0.0
    for index, layer in enumerate(layers):
        for name in layer.top:
            live_blobs[name] = channel_counts[name] * densities.get(name, 0)
        if layer.bottom and layer.top:
            has_window = layer.HasField("convolution_param")
            taps = math.prod(axis.kernel for axis in parse_window(layer)) if has_window else 1
            count_floats = get_traits(layer.type).count_buffer_floats
            floats = count_floats(layer, taps, channel_counts[layer.bottom[0]])
            buffers += floats * densities.get(layer.top[0], 0)
        peak = max(peak, sum(live_blobs.values()))
        live_blobs = {name: n for name, n in live_blobs.items() if last_uses.get(name) != index}
    # The input, the outputs of the previous pass and the layers' buffers are never freed.
    return peak + channel_counts[list_input_blobs(layers)[0]] + sum(live_blobs.values()) + buffers
