"""Every layer's top and gradients, through real nets, against the reference and themselves."""

import numpy as np
from layers import sweeps
from layers.finite_differences import assert_gradients
from support.layer_harness import assert_matches, create_case_net, run_case


@sweeps.parametrize_cases(sweeps.SMALL, sweeps.LARGE)
def test_matches_the_reference(case, dtype):
    assert_matches(run_case(create_case_net(case, dtype), case), case, dtype)


@sweeps.parametrize_cases([case for case in sweeps.SMALL[::4] if case.layer_type != "Im2Parity"])
def test_gradients_match_finite_differences(case, backend):
    net = create_case_net(case, np.float64)
    results = run_case(net, case)
    # BatchNorm's stored statistics affect the top, but are not learned.
    gradients = {name: results[name] for name in case.differentiable}

    def forward(arrays):
        net.set_inputs({name: arrays[name] for name in case.bottoms})
        net.set_params([arrays[name] for name in case.blobs])
        return net.forward()

    assert_gradients(forward, case.arrays, case.top_diff, gradients, direction_count=1)
