"""Invalid input raises one error, and no file is written or overwritten."""

import pytest
from support.cli import run_cli, run_cli_expecting_error
from support.plain_nets import format_conv, format_input, format_layer, format_pool, save_net

HEAD = format_input(1, 3, 12, 13) + format_conv("a", "data")
NET = HEAD + format_pool("p", "a") + format_conv("b", "p", "kernel_size: 1")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", [], "has no layers"),
        ("layer {", [], "not a valid NetParameter"),
        ('base_lr: 0.1 net: "x"', [], "base_lr"),
        (NET + "layer { deletetop: true }", [], "segaware upgrade"),
        (NET + "layers { }", [], "mixes `layer {}` with the deprecated `layers {}`"),
        ('input: "data" input_dim: 1 ' + format_conv("a", "data"), [], "four input_dim values"),
        (format_input(1, 3, 9, 9), [], "no Convolution larger than 1x1"),
        (format_conv("a", "nothing"), [], "nothing"),
        (HEAD + format_conv("b", "typo"), [], "typo"),
        (HEAD + format_conv("b", "a", "kernel_size: 3 stride: 0"), [], "b"),
        (HEAD + format_conv("b", "a", "kernel_size: 30"), [], "larger than the padded input"),
        (format_input(1, 1, 5, 5, 5) + format_conv("a", "data"), [], "a is not a 2-D convolution"),
        (NET, ["--layers", "z*"], "z* matches none of a"),
        (NET, ["--layers", ""], "matches none of a"),
        (NET, ["--layers", "b"], "b is 1x1"),
        (NET, ["--layers", "p"], "p is of type Pooling"),
        (NET, ["--image", "x"], "no blob named x"),
        (NET, ["--image", "p"], "a comes before p"),
        (NET, ["--labels", "data"], "labels must have one channel"),
        (NET, ["--reinit", "x"], "no weights were given for a layer named x"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) and "layer {" not in value else "",
)
def test_convert_rejects_invalid_net_or_option(tmp_path, text, options, cause):
    path = tmp_path / "net.prototxt"
    path.write_text(text)
    message = run_cli_expecting_error("convert", path, "--out", tmp_path / "out", *options)
    assert message.startswith(f"{path}: ") and cause in message
    assert message.count("net.prototxt") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", ["--hardness=nan", "--embedding-dim=0", "--input-scale=0"])
def test_convert_rejects_out_of_range_option(tmp_path, option):
    files = save_net(tmp_path, NET)
    assert option.split("=")[0] in run_cli_expecting_error(
        "convert", *files, "--out", tmp_path / "out", option
    )


def test_convert_rejects_mismatched_weights(tmp_path):
    prototxt, caffemodel = save_net(tmp_path, NET)
    _, unrelated_weights = save_net(
        tmp_path, format_input(1, 3, 9, 9) + format_conv("z", "data"), "other"
    )
    _, wider_weights = save_net(
        tmp_path, HEAD + format_conv("b", "a", "kernel_size: 1", 7) + format_conv("z", "a"), "wider"
    )
    caffemodel.write_bytes(caffemodel.read_bytes()[:-30])
    for weights, cause in (
        (caffemodel, "truncated"),
        (tmp_path / "absent", "no such"),
        (unrelated_weights, "none of its layer names is in the net"),
        (wider_weights, "layer b has shape 7x4x1x1 + 7, but the net's has 4x4x1x1 + 4"),
    ):
        message = run_cli_expecting_error("convert", prototxt, weights, "--out", tmp_path / "out")
        assert message.startswith(f"{weights}: ") and cause in message
    stdout = run_cli("convert", prototxt, wider_weights, "--out", tmp_path / "out", "--reinit", "b")
    assert (
        "initialized by fillers: b\n" in stdout
        and f"Not used from {wider_weights}: b, z\n" in stdout
    )


def test_write_preserves_existing_files(tmp_path):
    files, output_directory = save_net(tmp_path, NET), tmp_path / "out"
    before = [path.read_bytes() for path in files]
    assert "is the original" in run_cli_expecting_error(
        "convert", *files, "--out", tmp_path, "--overwrite"
    )
    assert [path.read_bytes() for path in files] == before
    run_cli("convert", *files, "--out", output_directory)
    run_cli("convert", *files, "--out", output_directory)
    (output_directory / "net.prototxt").write_text("# edited")
    assert "set --overwrite" in run_cli_expecting_error(
        "convert", *files, "--out", output_directory
    )
    assert (output_directory / "net.prototxt").read_text() == "# edited"
    run_cli("convert", *files, "--out", output_directory, "--overwrite")
    assert "SegAwareConv" in (output_directory / "net.prototxt").read_text()


def test_unknown_layer_type_is_kept_and_reported(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(
        HEAD + format_layer('né\\"e', "Mine", "a") + format_conv("c", 'né\\"e'), encoding="utf-8"
    )
    assert 'cannot run: né"e (Mine)' in run_cli("convert", path, "--out", tmp_path / "out")
    assert 'bottom: "né\\"e"' in (tmp_path / "out/net.prototxt").read_text(encoding="utf-8")
