"""What our binding and patches add to pycaffe, or could have broken in it."""

import gc
import os
import signal
import sys
import types
import weakref

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe import layers as L
from caffe import params as P

INPUT = (
    'layer { name: "in" type: "Input" top: "x" top: "e" '
    "input_param { shape { dim: 1 dim: 2 dim: 5 dim: 6 } } }\n"
)
WINDOW = 'convolution_param { num_output: 3 kernel_size: 3 weight_filler { type: "xavier" } }'
PLAIN = INPUT + f'layer {{ name: "c" type: "Convolution" bottom: "x" top: "y" {WINDOW} }}\n'
AWARE = PLAIN.replace('"Convolution" bottom: "x"', '"SegAwareConv" bottom: "x" bottom: "e"')


@pytest.fixture(name="load_net")
def create_net_loader(tmp_path):
    def load_net(text, **options):
        path = tmp_path / "net.prototxt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return caffe.Net(path, caffe.TEST, **options)

    return load_net


@pytest.fixture(name="solver")
def create_solver(tmp_path):
    (tmp_path / "solver.prototxt").write_text(
        f'net_param {{ {PLAIN} }} base_lr: 0.1 lr_policy: "fixed" max_iter: 1000 '
        f'snapshot_prefix: "{tmp_path}/model"'
    )
    return caffe.get_solver(tmp_path / "solver.prototxt")


def test_failed_check_names_the_net_and_layer_and_leaves_caffe_usable(load_net):
    with pytest.raises(caffe.CaffeError, match=r"net.prototxt': layer 'c': .*Unknown layer type"):
        load_net(PLAIN.replace("Convolution", "Convolve"))
    net = load_net(PLAIN)
    net.blobs["x"].reshape(1, 7, 5, 6)
    with pytest.raises(caffe.CaffeError, match=r"^layer 'c': the input must be N x 2"):
        net.forward()
    net.blobs["x"].reshape(1, 2, 5, 6)
    assert net.forward()["y"].shape == (1, 3, 3, 4)


def test_rejected_reshape_leaves_blob_unchanged(load_net):
    blob = load_net(PLAIN).blobs["x"]
    with pytest.raises(caffe.CaffeError, match="INT_MAX"):
        blob.reshape(1 << 20, 1 << 20)
    assert blob.data.shape == (1, 2, 5, 6)


def test_array_outlives_a_reshape_of_its_blob(load_net):
    blob = load_net(PLAIN).blobs["x"]
    before = blob.data
    before[...] = 7
    blob.reshape(1, 2, 500, 600)
    blob.data[...] = 1
    assert (before == 7).all()


def test_failure_while_prefetching_is_raised_by_forward(load_net, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "good.png")
    (tmp_path / "list.txt").write_text(f"{tmp_path}/good.png 0\n{tmp_path}/absent.png 0\n")
    net = load_net(
        'layer { name: "d" type: "ImageData" top: "x" top: "y" '
        f'image_data_param {{ source: "{tmp_path}/list.txt" }} }}'
    )
    assert net.forward()["x"].shape == (1, 3, 4, 4)
    with pytest.raises(caffe.CaffeError, match=r"absent\.png"):
        net.forward()


def test_prototxt_error_gives_its_line(load_net):
    with pytest.raises(caffe.CaffeError, match=r"net.prototxt:2:\d+: .*kernel_sise"):
        load_net(PLAIN.replace("kernel_size", "kernel_sise"))


def test_prototxt_from_windows_loads(load_net):
    assert load_net(PLAIN.replace("\n", "\r\n").encode("utf-8-sig")).outputs == ["e", "y"]
    with pytest.raises(caffe.CaffeError, match="not text in UTF-8"):
        load_net(PLAIN.encode("utf-16"))


@pytest.mark.parametrize("content", [None, b"\x0a\xff\xff"])
def test_bad_weights_are_named(load_net, tmp_path, content):
    if content:
        (tmp_path / "w.caffemodel").write_bytes(content)
    with pytest.raises(caffe.CaffeError, match=r"w\.caffemodel"):
        load_net(PLAIN, weights=tmp_path / "w.caffemodel")


@pytest.mark.parametrize("save", ["save", "save_hdf5"])
def test_convolution_weights_load_into_seg_aware_conv(load_net, tmp_path, save):
    plain = load_net(PLAIN)
    getattr(plain, save)(tmp_path / "weights")
    aware = load_net(AWARE, weights=tmp_path / "weights")
    np.testing.assert_array_equal(aware.params["c"][0].data, plain.params["c"][0].data)
    assert aware.params["c"][2].data == 0


def test_hardness_is_not_loaded_as_bias(load_net, tmp_path):
    one_filter = AWARE.replace("num_output: 3", "num_output: 1")
    load_net(one_filter.replace("kernel_size", "bias_term: false kernel_size")).save(tmp_path / "w")
    with pytest.raises(caffe.CaffeError, match="number of blobs"):
        load_net(one_filter, weights=tmp_path / "w")


def test_saving_keeps_a_link_and_reports_a_full_disk(load_net, tmp_path):
    net = load_net(PLAIN)
    (tmp_path / "real").touch()
    (tmp_path / "link").symlink_to("real")
    net.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").stat().st_size > 200
    with pytest.raises(caffe.CaffeError, match="cannot write /dev/full: No space"):
        net.save("/dev/full")


def test_forward_only_gives_the_same_outputs_at_changing_sizes(load_net):
    net = load_net(
        AWARE + 'layer { name: "r" type: "ReLU" bottom: "y" top: "y" }'
        'layer { name: "s" type: "Eltwise" bottom: "y" bottom: "y" top: "sum" }'
    )
    random = np.random.default_rng(0)
    for side in (9, 5, 12):
        for name in net.inputs:
            net.blobs[name].reshape(1, 2, side, side)
            net.blobs[name].data[...] = random.normal(size=(1, 2, side, side))
        net.forward_only()
        lean = net.blobs["sum"].data.copy()
        assert lean.any() and not net.blobs["y"].data.any()
        np.testing.assert_array_equal(lean, net.forward()["sum"])


def test_python_layer_is_freed_with_its_net(load_net, monkeypatch):
    class Echo(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(1)

    monkeypatch.setitem(sys.modules, "echo", types.SimpleNamespace(Echo=Echo))
    net = load_net(
        'layer { name: "p" type: "Python" top: "y" python_param { module: "echo" layer: "Echo" } }'
    )
    assert isinstance(net.layers[0], Echo)
    with pytest.raises(caffe.CaffeError, match=r"layer 'p': .* no forward method"):
        net.forward()
    layer = weakref.ref(net.layers[0])
    del net
    gc.collect()
    assert layer() is None


@pytest.fixture(name="sigint_handler")
def install_sigint_handler():
    """A shell starts a background job with SIGINT ignored, and Python leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_solver(solver, sigint_handler):
    def send_interrupt():
        if solver.iter == 3:
            os.kill(os.getpid(), signal.SIGINT)

    solver.add_callback(send_interrupt, lambda: None)
    with pytest.raises(KeyboardInterrupt):
        solver.solve()
    assert solver.iter in (3, 4)


def test_corrupt_solver_state_is_rejected(solver, tmp_path):
    solver.snapshot()
    state = tmp_path / "model_iter_0.solverstate"
    state.write_bytes(state.read_bytes()[:-5])
    with pytest.raises(caffe.CaffeError, match=r"model_iter_0\.solverstate.*damaged"):
        solver.restore(state)


def test_net_spec_finds_our_parameters():
    distances = L.Im2Dist(L.Input(), norm=P.Im2Dist.L2, convolution_param={"kernel_size": 3})
    layers = L.Interp(distances, zoom_factor=2).to_proto().layer
    assert layers[1].im2dist_param.norm == P.Im2Dist.L2
    assert layers[2].interp_param.zoom_factor == 2


def test_io_loads_and_resizes_images(tmp_path):
    Image.new("RGB", (6, 4), (255, 0, 51)).save(tmp_path / "a.png")
    image = caffe.io.load_image(str(tmp_path / "a.png"))
    np.testing.assert_allclose(caffe.io.resize_image(image, (2, 3))[1, 1], [1, 0, 0.2], atol=1e-6)
    assert caffe.io.load_image(str(tmp_path / "a.png"), color=False).shape == (4, 6, 1)
