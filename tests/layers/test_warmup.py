"""The solver's `warmup_iter` ramps the learning rate up linearly."""

import numpy as np
import pytest

import caffe

# The loss is the parameter itself, so each update subtracts the learning rate.
LAYERS = """
layer { name: "w" type: "Parameter" top: "w" parameter_param { shape { dim: 1 } } }
layer { name: "loss" type: "Reduction" bottom: "w" top: "loss" loss_weight: 1 }
"""


def measure_learning_rates(directory, settings, iteration_count):
    path = directory / "solver.prototxt"
    path.write_text(f"net_param {{ {LAYERS} }} base_lr: 1 solver_mode: CPU {settings}")
    solver, values = caffe.get_solver(str(path)), [0.0]
    for _ in range(iteration_count):
        solver.step(1)
        values.append(float(solver.net.params["w"][0].data[0]))
    return -np.diff(values)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('lr_policy: "fixed"', [1, 1, 1]),
        ('lr_policy: "fixed" warmup_iter: 1', [1, 1, 1]),
        ('lr_policy: "fixed" warmup_iter: 4', [0.25, 0.5, 0.75, 1, 1, 1]),
        ('lr_policy: "poly" power: 1 max_iter: 4 warmup_iter: 2', [0.5, 0.75, 0.5, 0.25]),
    ],
)
def test_warmup_scales_the_policy(settings, expected, tmp_path):
    np.testing.assert_allclose(measure_learning_rates(tmp_path, settings, len(expected)), expected)


def test_warmup_rejects_a_negative_length(tmp_path):
    with pytest.raises(caffe.CaffeError, match="warmup_iter must be at least 0, got -1"):
        measure_learning_rates(tmp_path, 'lr_policy: "fixed" warmup_iter: -1', 1)
