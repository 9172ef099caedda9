"""Sharing the memory of gradients, or of activations, changes no result."""

import numpy as np
import pytest

import caffe
from segaware.bench.nets import build_net
from segaware.bench.workloads import Workload


def compute_gradients(path, shared, sizes):
    caffe.set_random_seed(0)
    net, rng = caffe.Net(path, caffe.TRAIN), np.random.default_rng(0)
    if shared:
        net.share_diffs()
    for size in sizes:
        for name, channels in ("data", 3), ("label", 1):
            net.blobs[name].reshape(1, channels, size, size)
            net.blobs[name].data[...] = rng.integers(3, size=(1, channels, size, size))
        net.forward()
        net.backward()
        if size == sizes[0]:
            buffer_count = len({blob.diff.ctypes.data for blob in net.blobs.values()})
    return [blob.diff for blobs in net.params.values() for blob in blobs], buffer_count


@pytest.mark.parametrize("model", ["embedding", "segaware", "small-segaware"])
def test_gradients_are_unchanged_as_the_input_shrinks_and_grows(model, tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(
        str(build_net(Workload(model, "net", (25, 25), channel_count=3), backward=True))
    )
    (separate, separate_buffer_count), (shared, buffer_count) = (
        compute_gradients(path, share, sizes=(25, 17, 33)) for share in (False, True)
    )
    assert buffer_count < separate_buffer_count
    for expected, actual in zip(separate, shared, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("model", ["segaware", "small-segaware"])
def test_pooled_activations_preserve_scores(model, tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(
        str(build_net(Workload(model, "net", (25, 25), channel_count=3), backward=False))
    )
    net, rng = caffe.Net(path, caffe.TEST), np.random.default_rng(0)
    for size in 25, 17, 33, 33:
        net.blobs["data"].reshape(1, 3, size, size)
        net.blobs["data"].data[...] = rng.normal(size=(1, 3, size, size))
        net.forward_only()
        pooled_scores = net.blobs["scores"].data.copy()
        np.testing.assert_array_equal(pooled_scores, net.forward()["scores"])
