import numpy as np
import pytest

from segaware import UserError
from segaware.refine import dense
from segaware.refine.spec import parse_spec


def test_pydensecrf_aligns_boundary_with_image_edge():
    pytest.importorskip("pydensecrf", reason="pydensecrf is optional")
    image = np.zeros((30, 40, 3), np.uint8)
    image[:, 20:] = 200
    image.flags.writeable = False
    is_predicted = np.broadcast_to(np.arange(40) >= 24, (30, 40))
    scores = np.stack([~is_predicted, is_predicted]).astype(np.float32)
    refiner = parse_spec("pydensecrf").refiner
    labels = refiner.refine_scores(scores, refiner.compute_guidance(image, None)).argmax(axis=0)
    np.testing.assert_array_equal(labels, image[..., 0] > 0)


def test_missing_pydensecrf_error_has_install_command(monkeypatch):
    monkeypatch.setattr(dense, "is_installed", lambda: False)
    with pytest.raises(UserError, match=r"pip install pydensecrf2.*--no-build-isolation"):
        parse_spec("pydensecrf")
