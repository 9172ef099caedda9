"""The fused update of SGD and Adam follows upstream's formulas, and other updates bypass it."""

import numpy as np
import pytest
from support.layer_harness import assert_close

import caffe

BASE_LR, WEIGHT_DECAY, MOMENTUM, MOMENTUM2, DELTA = 0.125, 0.25, 0.75, 0.875, 2**-10
# Name: (size, lr_mult, decay_mult). The largest blob is split between threads.
PARAMETERS = {"large": (100_003, 1, 1), "small": (3, 2, 0), "frozen": (17, 0, 1)}


def create_solver(directory, settings):
    layers = "".join(
        f'layer {{ name: "{name}" type: "Parameter" top: "{name}" '
        f"param {{ lr_mult: {lr_mult} decay_mult: {decay_mult} }} "
        f"parameter_param {{ shape {{ dim: {size} }} }} }}"
        for name, (size, lr_mult, decay_mult) in PARAMETERS.items()
    )
    path = directory / "solver.prototxt"
    path.write_text(
        f'net_param {{ {layers} }} lr_policy: "fixed" base_lr: {BASE_LR} momentum: {MOMENTUM} '
        f"weight_decay: {WEIGHT_DECAY} momentum2: {MOMENTUM2} delta: {DELTA} {settings}"
    )
    return caffe.get_solver(str(path))


def compute_step(solver_type, gradient, moments, rate, step_number):
    """Return what the solver subtracts from the values, and update `moments` in place."""
    if solver_type == "Adam":
        moments[0] = MOMENTUM * moments[0] + (1 - MOMENTUM) * gradient
        moments[1] = MOMENTUM2 * moments[1] + (1 - MOMENTUM2) * gradient**2
        correction = np.sqrt(1 - MOMENTUM2**step_number) / (1 - MOMENTUM**step_number)
        return rate * correction * moments[0] / (np.sqrt(moments[1]) + DELTA)
    previous, moments[0] = moments[0], MOMENTUM * moments[0] + rate * gradient
    if solver_type == "Nesterov":
        return (1 + MOMENTUM) * moments[0] - MOMENTUM * previous
    return moments[0]


@pytest.mark.parametrize("solver_type", ["SGD", "Adam", "Nesterov"])
@pytest.mark.parametrize("regularization", ["L1", "L2"])
@pytest.mark.parametrize(("iter_size", "clip_gradients"), [(1, -1), (4, -1), (2, 50)])
def test_update_matches_the_formula(
    solver_type, regularization, iter_size, clip_gradients, backend, tmp_path
):
    solver = create_solver(
        tmp_path,
        f'type: "{solver_type}" regularization_type: "{regularization}" iter_size: {iter_size} '
        f"clip_gradients: {clip_gradients}",
    )
    rng = np.random.default_rng(0)
    blobs = {name: solver.net.params[name][0] for name in PARAMETERS}
    moments = {name: [0, 0] for name in PARAMETERS}
    for step_number in (1, 2, 3):
        for blob in blobs.values():
            # The two terms of a gradient have one sign, so that their sum does not cancel.
            signs = rng.choice([-1, 1], blob.count)
            blob.data[...], blob.diff[...] = signs * rng.uniform(0.1, 2, (2, blob.count))
        inputs = {name: np.float64([blob.data, blob.diff]) for name, blob in blobs.items()}
        norm = np.sqrt(sum(np.sum(diff**2) for _, diff in inputs.values()))
        scale = (clip_gradients / norm if clip_gradients > 0 else 1) / iter_size
        solver.apply_update()
        assert solver.iter == step_number
        for name, (_, lr_mult, decay_mult) in PARAMETERS.items():
            values, diff = inputs[name]
            penalty = values if regularization == "L2" else np.sign(values)
            gradient = scale * diff + WEIGHT_DECAY * decay_mult * penalty
            rate = BASE_LR * lr_mult
            step = compute_step(solver_type, gradient, moments[name], rate, step_number)
            assert_close(blobs[name].diff, step, np.float32, name)
            assert_close(blobs[name].data, values - step, np.float32, name)
