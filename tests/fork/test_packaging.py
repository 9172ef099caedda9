"""Each way to install the committed project, tried outside the checkout. Each compiles Caffe."""

import os
import subprocess
import sys
import tarfile

import pytest
from support.build_paths import ROOT

pytestmark = pytest.mark.packaging

GAIN_LAYER = """
#include "caffe/layers/neuron_layer.hpp"
namespace caffe {
template <typename T> struct GainLayer : NeuronLayer<T> {
  using NeuronLayer<T>::NeuronLayer;
  using Blobs = const vector<Blob<T>*>&;
  void Forward_cpu(Blobs bottom, Blobs top) override {
    caffe_cpu_scale<T>(top[0]->count(), this->layer_param_.gain(), bottom[0]->cpu_data(),
                       top[0]->mutable_cpu_data());
  }
  void Backward_cpu(Blobs, const vector<bool>&, Blobs) override {}
};
REGISTER_LAYER_CLASS(Gain);
}
"""
NET_OF_BOTH = """
layer { type: "DummyData" top: "x"
  dummy_data_param { shape { dim: 1 dim: 1 dim: 4 dim: 4 } data_filler { value: 2 } } }
layer { type: "SegAwareBilateral" bottom: "x" bottom: "x" top: "filtered"
  convolution_param { kernel_size: 3 } }
layer { type: "Gain" bottom: "filtered" top: "gained" gain: 3 }
"""


def run_command(*command, cwd, **environment):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=clean | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(name="checkout")
def create_checkout(tmp_path):
    run_command("git", "clone", "--quiet", ROOT, "checkout", cwd=tmp_path)
    return tmp_path / "checkout"


@pytest.mark.parametrize("form", ["checkout", "git", "sdist", "wheel"])
def test_pip_install(tmp_path, checkout, form):
    source, environment = {"git": f"git+{checkout.as_uri()}"}.get(form, checkout), {}
    if form in ("sdist", "wheel"):
        run_command(
            sys.executable, "-m", "build", f"--{form}", "-o", tmp_path / "dist", cwd=checkout
        )
        [source] = (tmp_path / "dist").iterdir()
    if form == "sdist":
        with tarfile.open(source) as archive:
            assert any(name.endswith(".orig.tar.gz") for name in archive.getnames())
        environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    programs = tmp_path / "env/bin"
    run_command(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run_command(programs / "pip", "install", "--no-compile", source, cwd=tmp_path, **environment)
    assert not (tmp_path / "cache/segaware").exists()
    checkout.rename(tmp_path / "gone")

    where = run_command(
        programs / "python", "-c", "import caffe; print(caffe.__file__)", cwd=tmp_path
    )
    assert where.startswith(str(tmp_path / "env"))
    assert "1.0.0" in run_command(programs / "caffe", "--version", cwd=tmp_path)
    assert "mean IoU" in run_command(programs / "segaware", "demo", "--out", "demo", cwd=tmp_path)
    assert list((tmp_path / "demo").glob("*.png"))


def test_cmake_builds_a_users_own_tree_and_their_program_links_it(tmp_path, checkout, tarball):
    tree, example = tmp_path / "my-caffe", checkout / "examples/cpp"
    tree.mkdir()
    run_command("tar", "-xf", tarball, cwd=tree)
    proto = tree / "src/caffe/proto/caffe.proto"
    field = "  optional TileParameter tile_param = 138;\n"
    proto.write_text(proto.read_text().replace(field, f"{field}  optional float gain = 500;\n"))
    (tree / "src/caffe/layers/zoom_gain_layer.cpp").write_text(GAIN_LAYER)

    run_command("cmake", "-S", checkout, "-B", "build", f"-DCAFFE_SOURCE={tree}", cwd=tmp_path)
    run_command(
        "cmake", "--build", "build", "--parallel", str(os.process_cpu_count()), cwd=tmp_path
    )
    run_command("cmake", "--install", "build", "--prefix", "prefix", cwd=tmp_path)
    (tmp_path / "build").rename(tmp_path / "gone")
    assert "1.0.0" in run_command(tmp_path / "prefix/bin/caffe", "--version", cwd=tmp_path)

    run_command(
        "cmake", "-S", example, "-B", "app", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", cwd=tmp_path
    )
    run_command("cmake", "--build", "app", cwd=tmp_path)
    (tmp_path / "net.prototxt").write_text(NET_OF_BOTH)
    assert (
        run_command(tmp_path / "app/run_net", "net.prototxt", cwd=tmp_path)
        == "gained 1 1 4 4 (16): 6\n"
    )
