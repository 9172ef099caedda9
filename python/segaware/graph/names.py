"""Unique names for new blobs and layers."""

from collections.abc import Container, Iterable

from caffe.proto import caffe_pb2


def collect_names(layers: Iterable[caffe_pb2.LayerParameter]) -> set[str]:
    """Return the names of `layers` and of their bottoms and tops."""
    return {name for layer in layers for name in (layer.name, *layer.bottom, *layer.top)}


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Append underscores to `name` until it is not in `used_names`."""
    while name in used_names:
        name += "_"
    return name


def rename_blob(layers: Iterable[caffe_pb2.LayerParameter], old_name: str, new_name: str) -> None:
    """Rename a blob in place. `new_name` must be unused."""
    for layer in layers:
        for names in (layer.bottom, layer.top):
            names[:] = [new_name if name == old_name else name for name in names]
