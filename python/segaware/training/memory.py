"""The memory that an update needs."""

import caffe
from segaware.graph.crop import get_crop_shape
from segaware.graph.traits import get_traits
from segaware.nets.definition import Definition
from segaware.utils.errors import UserError
from segaware.utils.memory import read_memory_limit

_FLOAT_BYTES = 4


class InsufficientMemoryError(UserError):
    def __init__(self, definition: Definition, required_bytes: int, cause: str) -> None:
        layer = definition.data_layer
        super().__init__(
            f"{definition.name}: a micro-batch of {layer.seg_data_param.batch_size} at crop "
            f"{get_crop_shape(layer) or 'none'} needs at least "
            f"{required_bytes / 1e9:.1f} GB of memory, but {cause}. Lower `crop_size`"
            + (", or raise `iter_size`" if layer.seg_data_param.batch_size > 1 else "")
        )


def estimate_update_bytes(net: caffe.Net, pixel_ratio: float = 1) -> int:
    """Return a lower bound, from the blobs' shapes. Caffe allocates a blob at its first use.

    `pixel_ratio` extrapolates to a micro-batch with that many times as many pixels as `net` has.
    """
    # Indices are used because names need not be unique: all undeclared tops share one name.
    counts = [blob.count for blob in net._blobs]
    layers = {
        index: layer
        for index, layer in enumerate(net.layers)
        if not get_traits(layer.type).shares_memory
    }
    activation_count = sum(counts[top] for top in {t for i in layers for t in net._top_ids(i)})
    # Diffs share buffers, but those of one layer's tops and bottoms exist at the same time.
    diff_count = max(
        (
            sum(counts[blob] for blob in {*net._top_ids(index), *list(net._bottom_ids(index))[:1]})
            for index, layer in layers.items()
            if len(layer.blobs)
        ),
        default=0,
    )
    weight_count = sum(blob.count for layer in layers.values() for blob in layer.blobs)
    return int(_FLOAT_BYTES * (pixel_ratio * (activation_count + diff_count) + weight_count))


def check_host_memory(definition: Definition, net: caffe.Net) -> None:
    """Linux overcommits, so without this check the process would be killed without a message."""
    required_bytes, limit_bytes = estimate_update_bytes(net), read_memory_limit()
    if required_bytes > limit_bytes:
        cause = f"this process may use {limit_bytes / 1e9:.1f} GB"
        raise InsufficientMemoryError(definition, required_bytes, cause)
