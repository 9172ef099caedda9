"""The benchmark on tiny shapes. These check that it measures the right things, not how fast."""

import json
import os
import resource
import venv
from importlib.util import find_spec

import pytest
from support.cli import run_cli, run_cli_expecting_error, start_cli_process, wait_for_process

import caffe
from segaware.bench import measure, nets
from segaware.bench.workloads import WORKLOADS, BenchmarkConfig, Device, Workload
from segaware.utils.errors import UserError

QUICK = BenchmarkConfig(round_count=1, compiled="none")


@pytest.fixture(scope="module", name="baseline")
def start_baseline():
    python = os.environ.get("SEGAWARE_TEST_PYTORCH_PYTHON")
    if python is None and find_spec("torch") is None:
        pytest.skip("PyTorch, an optional extra, is not installed")
    with measure.start_baseline(None, python) as started:
        yield started


def test_command_prints_a_table_and_writes_json(tmp_path):
    path = tmp_path / "bench.json"
    text = run_cli("bench", "tiny", "--no-pytorch", "--rounds", 2, "--json", path)
    [workload] = json.loads(path.read_text())["rows"]
    assert f"| {WORKLOADS['tiny']} | " in text
    assert caffe.instruction_set() in text.splitlines()[0]
    for timing in workload["forward"], workload["forward_backward"]:
        assert len(timing["rounds_ms"]["segaware"]) == 2
        assert timing["ms"] == {"segaware": min(timing["rounds_ms"]["segaware"])}
        assert timing["peak_bytes"] > 0
        assert bool(timing["checked_against"]) == (len(caffe.instruction_sets()) > 1)


@pytest.mark.parametrize("arguments", [["conv9"], ["--rounds", "0"], ["--size", "-3"]], ids=str)
def test_invalid_argument_is_named(arguments):
    result = wait_for_process(start_cli_process("bench", *arguments))
    assert result.returncode == 2
    assert arguments[-1] in result.stderr.splitlines()[-1]


def test_missing_gpu_or_foreign_json_file_is_rejected_before_timing(tmp_path):
    no_gpu = run_cli_expecting_error("bench", "--gpu", 999)
    (tmp_path / "other.json").write_text('{"rows": []}')
    other_type = run_cli_expecting_error("bench", "--json", tmp_path / "other.json")
    assert "--gpu 999" in no_gpu and "other.json: exists" in other_type


def test_out_of_memory_workload_does_not_stop_others(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    path = tmp_path / "bench.json"
    options = ("--batch", 100, "--no-pytorch", "--rounds", 1, "--json", path)
    result = wait_for_process(
        start_cli_process("bench", "conv1", "tiny", *options, preexec_fn=limit_memory)
    )
    assert result.returncode == 1
    assert "- Not measured: conv1: " in result.stdout
    document = json.loads(path.read_text())
    assert [workload["name"] for workload in document["rows"]] == ["tiny"]
    assert len(document["out_of_memory"]) == 1


def test_interpreter_without_pytorch_is_named(tmp_path):
    venv.create(tmp_path)
    python = tmp_path / "bin/python"
    message = run_cli_expecting_error("bench", "tiny", "--pytorch-python", python)
    assert message.startswith(f"{python}: cannot run PyTorch: No module named")
    assert "absent" in run_cli_expecting_error(
        "bench", "tiny", "--pytorch-python", tmp_path / "absent"
    )


@pytest.mark.parametrize(
    "workload", [workload for workload in WORKLOADS.values() if not workload.is_whole_net], ids=str
)
def test_layer_workload_has_declared_shape(workload, tmp_path):
    (tmp_path / "net.prototxt").write_text(str(nets.build_net(workload, backward=True)))
    net = caffe.Net(str(tmp_path / "net.prototxt"), caffe.TRAIN)
    size = [-(-size // workload.stride) for size in workload.size]
    blob, channels = {
        "convolution": ("conv", workload.filter_count),
        "filter": ("filter", workload.channel_count),
        "loss": ("distances", workload.kernel_size**2),
    }[workload.category]
    assert list(net.blobs[blob].shape) == [workload.batch_size, channels, *size]


@pytest.mark.parametrize(
    ("workload", "columns", "variant_count"),
    [
        (Workload("a", "convolution", (7, 10), 3, 5, 5, 2, 2, batch_size=2), {"eager", "plain"}, 5),
        (Workload("b", "filter", (7, 10), 3, dilation=2, iterations=2), {"eager"}, 3),
        (Workload("c", "loss", (11, 18), kernel_size=5, batch_size=2), {"eager"}, 3),
        (Workload("small-segaware", "net", (18, 25), batch_size=2), {"eager"}, 5),
        (WORKLOADS["deeplab-resnet"].resize_input(33, 2), {"eager"}, 2),
        (WORKLOADS["mobilenet-v2"].resize_input(64, 4), {"eager"}, 2),
    ],
    ids=lambda value: getattr(value, "category", ""),
)
def test_every_pytorch_variant_agrees_with_caffe(workload, columns, variant_count, baseline):
    for timing in measure.measure_workload(workload, Device(), QUICK, baseline).timings.values():
        assert timing.checked_against == "PyTorch"
        assert timing.speedup.keys() - {"onnxruntime"} == columns
        trials = timing.trials["eager"]
        assert [type(outcome) for outcome in trials.values()] == [float] * variant_count
        assert timing.variants["eager"] == min(trials, key=trials.get)


def test_masked_net_is_timed_beside_plain_net(baseline):
    timings = measure.measure_workload(
        Workload("segaware", "net", (17, 17), plain_model="deeplab"), Device(), QUICK, baseline
    ).timings
    assert [timing.speedup.keys() for timing in timings.values()] == [
        {"eager", "plain", "plain_net"}
    ] * 2


def test_backend_mismatch_is_an_error(baseline, monkeypatch):
    build_net = nets.build_net

    def build_net_with_l2_norm(workload, backward):
        net = build_net(workload, backward)
        net.layer[-1].seg_aware_param.norm = caffe.params.SegAware.L2
        return net

    monkeypatch.setattr(nets, "build_net", build_net_with_l2_norm)
    with pytest.raises(UserError, match=r"tiny: Caffe and PyTorch .* disagree: conv differs"):
        measure.measure_workload(WORKLOADS["tiny"], Device(), QUICK, baseline)


CLASSIFIER = """
input: "image" input_dim: 1 input_dim: 3 input_dim: 8 input_dim: 8
layer { name: "a/conv" type: "Convolution" bottom: "image" top: "x"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "a/bn" type: "BatchNorm" bottom: "x" top: "x" }
layer { name: "a/scale" type: "Scale" bottom: "x" top: "x" scale_param { bias_term: true } }
layer { name: "a/relu" type: "ReLU" bottom: "x" top: "x" }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 3 } }
layer { name: "prob" type: "Softmax" bottom: "y" top: "prob" }
"""


def test_custom_classifier_is_timed(tmp_path):
    path = tmp_path / "custom.prototxt"
    path.write_text(CLASSIFIER)
    text = run_cli("bench", path, "--no-pytorch", "--rounds", 1, "--size", 9)
    assert "| whole custom net at 9x9, batch 4 " in text
    path.write_text(CLASSIFIER.replace('input: "image"', 'input: "image" input: "other"'))
    assert f"{path}: expected a deploy net" in run_cli_expecting_error("bench", path)


@pytest.mark.parametrize(
    ("name", "expected_count"), [("resnet50", 25_557_032), ("mobilenet-v2", 3_504_872)]
)
def test_classifier_has_published_parameter_count(name, expected_count):
    net = caffe.Net(nets.build_net(WORKLOADS[name].resize_input(32, 1), False), caffe.TEST)
    blobs = [blob for layer in net.layers if layer.type != "BatchNorm" for blob in layer.blobs]
    assert sum(blob.count for blob in blobs) == expected_count
