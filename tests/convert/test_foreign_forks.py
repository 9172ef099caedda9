"""`convert`, `upgrade` and `train` give one message for a net of an unsupported fork."""

from pathlib import Path

import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import format_conv, format_input, format_layer

ZOO = Path(__file__).parents[3] / "shared" / "zoo"
HEAD = format_input(1, 3, 9, 9) + format_conv("a", "data")
BN_PARAM = 'bn_param { bn_mode: INFERENCE scale_filler { type: "constant" value: 1 } }'
DEEPLAB_V1 = """
layers { name: "data" type: IMAGE_SEG_DATA top: "data" image_data_param { label_type: PIXEL } }
layers { name: "conv5" type: CONVOLUTION bottom: "data" top: "conv5" strict_dim: false
         convolution_param { num_output: ${NUM_LABELS} hole: 2 kernel_size: 3 } }
layers { name: "relu5" type: RELU bottom: "conv5" top: "conv5" }  # type: BN }
layers { name: "zoom" type: INTERP bottom: "conv5" top: "zoom" interp_param { zoom_factor: 8 } }
"""
NETS = {
    "BN (bn0, bn1, bn2 and 2 more), Upsample (up)": HEAD
    + "".join(format_layer(f"bn{index}", "BN", "a", BN_PARAM, top="a") for index in range(5))
    + format_layer("up", "Upsample", "a", "upsample_param { scale: 2 }"),
    "BN (bn), SPPLike (other)": HEAD
    + format_layer("bn", "BN", "a")
    + format_layer("other", "SPPLike", "bn"),
    "IMAGE_SEG_DATA (data), hole (conv5), INTERP (zoom)": DEEPLAB_V1,
}


def collect_messages(directory, prototxt, database):
    solver, output_directory = directory / "solver.prototxt", directory / "out"
    solver.write_text(f'net: "{prototxt}" base_lr: 0.1 lr_policy: "fixed" max_iter: 1')
    commands = (("convert", prototxt), ("upgrade", prototxt), ("train", solver, "--data", database))
    messages = {run_cli_expecting_error(*args, "--out", output_directory) for args in commands}
    assert not output_directory.exists()
    return messages


@pytest.mark.parametrize("layers", NETS)
def test_unsupported_fork_gets_one_message(tmp_path, shapes_database, layers):
    path = tmp_path / "net.prototxt"
    path.write_text(NETS[layers])
    (message,) = collect_messages(tmp_path, path, shapes_database)
    assert message.startswith(f"{path}: ") and f"foreign layers are {layers}. " in message
    assert "segaware upgrade" not in message


@pytest.mark.skipif(not ZOO.is_dir(), reason="the published nets are not here")
@pytest.mark.parametrize(
    ("name", "types"), [("segnet", ("BN", "Upsample", "DenseImageData")), ("pspnet", ("BN",))]
)
def test_published_fork_gets_one_message(tmp_path, shapes_database, name, types):
    (path,) = (ZOO / name).glob("*.prototxt")
    (message,) = collect_messages(tmp_path, path, shapes_database)
    assert all(f"{layer_type} (" in message for layer_type in types) and len(message) < 600


def test_fork_keywords_in_names_and_comments_are_accepted(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(HEAD + format_conv("BN", "a") + format_conv("hole", "BN") + "# type: Upsample")
    for command in ("convert", "upgrade"):
        run_cli(command, path, "--out", tmp_path / command)


def test_layer_of_unrecognized_fork_is_named(tmp_path):
    path, output_option = tmp_path / "net.prototxt", ("--out", tmp_path / "out")
    path.write_text(HEAD + format_layer("b", "Warp", "a", 'warp_param { filler { type: "}" } }'))
    assert "foreign layers: Warp (b)" in run_cli_expecting_error("convert", path, *output_option)
    message = run_cli_expecting_error("upgrade", path, *output_option)
    assert "layer b (Warp): this layer type is not supported" in message
    run_cli("upgrade", path, *output_option, "--deploy", "a")


def test_upgrade_reports_misspelled_field_of_legacy_layer(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(HEAD + format_layer("b", "NormConv", "a a", "norm_conf_param { }"))
    message = run_cli_expecting_error("upgrade", path, "--out", tmp_path / "out")
    assert 'no field named "norm_conf_param"' in message and "segaware upgrade" not in message
