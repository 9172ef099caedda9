import json

import pytest

from segaware.bench.report import Measurement, Report, Timing


def create_timing(caffe_ms, trials=None, **baselines):
    rounds = {
        column: [2 * ms, ms, 3 * ms] for column, ms in ({"segaware": caffe_ms} | baselines).items()
    }
    return Timing(rounds, 123_400_000, "PyTorch", trials=trials or {})


@pytest.fixture(name="report")
def create_report():
    failed = {"compiled": {"slices, compiled": "no compiler", "unfold, compiled": 1.5}}
    rows = [
        Measurement(
            "a",
            "A",
            "float32",
            create_timing(10, eager=40, plain=8),
            create_timing(100, eager=200, plain=80),
        ),
        Measurement(
            "b",
            "B",
            "tf32",
            create_timing(1, eager=3, compiled=1.5),
            create_timing(2, failed, eager=9),
        ),
    ]
    return Report("segaware bench", "a machine", "2.0", rows)


def test_table_has_best_times_speed_ups_and_the_cost_over_plain(report):
    lines = [" ".join(line.split()) for line in report.to_markdown().splitlines()]
    assert lines[0] == "`segaware bench`: a machine; PyTorch 2.0."
    assert [line for line in lines if line.startswith(("| A", "| B"))] == [
        "| A | 10 / 100 | 123 / 123 | 40 / 200 (4.00x / 2.00x) | | 8 / 80 (1.25x / 1.25x) |",
        "| B, tf32 | 1 / 2 | 123 / 123 | 3 / 9 (3.00x / 4.50x) | 1.5 / - (1.50x / -) | |",
    ]


def test_worst_rows_and_the_variants_that_did_not_run_are_named(report):
    text = report.to_markdown()
    assert "eager, our worst speed-up: 3.00x forward (b, tf32), 2.00x with backward (a)." in text
    assert "- b, tf32, with backward: no torch.compile (slices, compiled): no compiler" in text
    assert "unfold" not in text


def test_json_holds_every_round_and_the_worst_ratios(report):
    document = json.loads(report.to_json())
    forward = document["rows"][0]["forward"]
    assert forward["rounds_ms"]["eager"] == [80, 40, 120]
    assert (forward["ms"]["segaware"], forward["speedup"]) == (10, {"eager": 4, "plain": 0.8})
    worst = {"column": "eager", "direction": "forward_backward", "row": "a", "speedup": 2}
    assert worst in document["worst"]
