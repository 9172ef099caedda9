"""Checks gradients against central differences along random directions."""

import numpy as np

STEP = 1e-7


def assert_gradients(forward, arrays, top_diff, gradients, direction_count=2):
    """`forward` maps a dict like `arrays` to the top; `gradients` are those of sum(top_diff top).

    A wrong entry anywhere changes the derivative along a random direction. At an exact tie a
    distance is even in the step, so central differences give the 0 that the layers define.
    """
    rng = np.random.default_rng(0)
    rounding_error = 10 * np.finfo(float).eps / STEP * np.linalg.norm(top_diff * forward(arrays))
    for name, gradient in gradients.items():
        for _ in range(direction_count):
            direction = rng.standard_normal(gradient.shape)
            upper_top = forward(arrays | {name: arrays[name] + STEP * direction})
            lower_top = forward(arrays | {name: arrays[name] - STEP * direction})
            np.testing.assert_allclose(
                np.sum(gradient * direction),
                np.sum(top_diff * (upper_top - lower_top)) / (2 * STEP),
                rtol=0,
                atol=3e-5 * np.linalg.norm(gradient) + rounding_error,
                equal_nan=False,
                err_msg=name,
            )
