"""`segaware demo`."""

from PIL import Image
from support.cli import run_cli, run_cli_expecting_error


def parse_output(stdout):
    """Return each net's mean IoU and pixel accuracy by its title, and the figure's path."""
    *_, plain, masked, _, figure = stdout.splitlines()
    rows = [line.split() for line in (plain, masked)]
    scores = {title: list(map(float, values)) for title, *values in rows}
    return scores, figure.removeprefix("Figure: ")


def test_masked_net_beats_plain_net(tmp_path):
    # At 600 iterations the gain in mean IoU is 9.9 to 12.0 for seeds 0 to 4. At 400, the masked net
    # has not converged for every seed.
    scores, _ = parse_output(run_cli("demo", "--cpu", "--out", tmp_path, "--iterations", 600))
    plain_iou, plain_accuracy = scores["plain"]
    masked_iou, masked_accuracy = scores["segmentation-aware"]
    assert plain_iou > 75  # The baseline has learned the task too.
    assert masked_iou > plain_iou + 6
    assert masked_accuracy > plain_accuracy + 2


def test_demo_draws_figure_and_overwrites_nothing(tmp_path):
    (tmp_path / "demo.png").write_text("user's file")
    stdout = run_cli("demo", "--cpu", "--out", tmp_path, "--iterations", 3)
    scores, figure_path = parse_output(stdout)
    assert list(scores) == ["plain", "segmentation-aware"]
    assert (tmp_path / "demo.png").read_text() == "user's file"
    with Image.open(figure_path) as image:
        assert min(image.size) > 500


def test_invalid_option_fails_before_any_output(tmp_path):
    message = run_cli_expecting_error("demo", "--cpu", "--out", tmp_path, "--iterations", -1)
    assert message.startswith("--iterations must be from 0")
    assert not any(tmp_path.iterdir())
