"""SegAwareCRF gives the same results whichever work it stores, recomputes or skips."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest
from layers import cases
from support.layer_harness import assert_matches, create_case_net, run_case

SHAPE = (2, 4, 6, 9)
FROZEN_SPATIAL_MATRIX = "param { lr_mult: 1 } param { lr_mult: 0 } loss_weight: 1"
OTHER_RESULTS = ["top", "x", "embedding", "bilateral", "hardness", "spatial_hardness"]


@dataclass(frozen=True, kw_only=True)
class ZeroSpatialCRF(cases.SegAwareCRF):
    @cached_property
    def blobs(self):
        return cases.SegAwareCRF.blobs.func(self) | {"spatial": np.zeros((self.shape[1],) * 2)}


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
def test_gradients_match_the_reference_in_each_phase(phase, dtype):
    case = cases.SegAwareCRF(shape=SHAPE, iterations=3)
    assert_matches(run_case(create_case_net(case, dtype, phase=phase), case), case, dtype)


def test_zero_spatial_matrix_is_learned(dtype):
    case = ZeroSpatialCRF(shape=SHAPE)
    assert_matches(run_case(create_case_net(case, dtype), case), case, dtype)


def test_frozen_spatial_matrix_follows_its_values(dtype):
    zero_case, case = ZeroSpatialCRF(shape=SHAPE), cases.SegAwareCRF(shape=SHAPE)
    net = create_case_net(zero_case, dtype, FROZEN_SPATIAL_MATRIX, force_backward=False)
    assert_matches(run_case(net, zero_case), zero_case, dtype, OTHER_RESULTS)
    net.set_inputs(case.bottoms)
    net.set_params(case.blobs.values())
    for blob in net.get_params():
        blob.diff[...] = 0
    assert_matches(run_case(net, case), case, dtype, OTHER_RESULTS)
