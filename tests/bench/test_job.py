import numpy as np
import pytest

from segaware.bench.job import Job, format_gradient_name
from segaware.bench.worker import Worker
from segaware.bench.workloads import Device
from segaware.utils.errors import UserError

WEIGHTS, HARDNESS = format_gradient_name("conv[0]"), format_gradient_name("conv[2]")
RESULTS = {
    "conv": np.ones((2, 3), np.float32),
    "loss": np.array(2, np.float32),
    WEIGHTS: np.full((2, 3), 1e-9, np.float32),
    HARDNESS: np.ones(1, np.float32),
}


@pytest.fixture(name="job")
def create_job(tmp_path):
    job = Job(tmp_path, True, Device())
    job.save_arrays("results", RESULTS)
    return job


def test_rounding_is_not_a_mismatch(job):
    assert job.find_mismatch({name: array * 1.00001 for name, array in RESULTS.items()}) is None


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.parametrize("factor", [0, 1.05, np.nan])
def test_wrong_result_is_named_however_small_it_is(name, factor, job):
    assert job.find_mismatch(RESULTS | {name: RESULTS[name] * factor}).startswith(f"{name} differs")


def test_missing_or_misshapen_result_is_named(job):
    assert "loss" in job.find_mismatch({name: RESULTS[name] for name in RESULTS if name != "loss"})
    assert "shape" in job.find_mismatch(RESULTS | {"conv": RESULTS["conv"][:1]})


class RemoteObject:
    def read_file(self, path):
        return path.read_text()

    def exit_process(self):
        raise SystemExit(1)


def test_worker_survives_error_and_reports_exit(tmp_path):
    (tmp_path / "here").write_text("text")
    with Worker("bench.test_job.RemoteObject") as worker:
        with pytest.raises(UserError, match="absent"):
            worker.call_method("read_file", tmp_path / "absent")
        assert worker.call_method("read_file", tmp_path / "here") == "text"
        with pytest.raises(UserError, match="RemoteObject stopped"):
            worker.call_method("exit_process")
