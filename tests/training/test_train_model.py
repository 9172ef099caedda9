"""`segaware.train_model`: its input types, resuming, signals and threads."""

import logging
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.training import read_flat_weights, read_losses, run_training, write_custom_solver

import caffe
import segaware
from caffe import layers as L
from segaware import UserError
from segaware.checkpoints.model_directory import index_snapshots
from segaware.data import Database
from segaware.nets import device
from segaware.training.solver import Solver

TINY_OPTIONS = {"max_iter": 4, "batch_size": 2, "crop_size": 17}


@pytest.fixture(name="train")
def create_train_function(shapes_database, tmp_path):
    def train_tiny_model(model="small", name="run", **keywords):
        paths = {"database": str(shapes_database), "output_directory": str(tmp_path / name)}
        return segaware.train_model(model, **(paths | TINY_OPTIONS | keywords))

    return train_tiny_model


def assert_equal_weights(actual_run, expected_run):
    assert read_flat_weights(actual_run).tobytes() == read_flat_weights(expected_run).tobytes()


def build_net_spec():
    spec = caffe.NetSpec()
    spec.image, spec.label = L.SegData(ntop=2, transform_param={"mean_value": 128, "scale": 0.02})
    spec.logits = L.Convolution(spec.image, num_output=4, kernel_size=1)
    spec.loss = L.SoftmaxWithLoss(spec.logits, spec.label)
    return spec


@pytest.mark.parametrize("input_type", ["name", "definition", "solver path"])
def test_train_model_matches_command_line(train, shapes_database, tmp_path, input_type):
    model = {
        "name": lambda: "small-segaware",
        "definition": lambda: segaware.generate_net("small-segaware", class_count=4),
        "solver path": lambda: str(write_custom_solver(shapes_database, tmp_path / "net")),
    }[input_type]()
    trained_model = train(model)
    assert trained_model.snapshot == tmp_path / "run" / "small-segaware_iter_4.caffemodel"
    assert trained_model.predict_labels(np.zeros((5, 7, 3), np.uint8)).shape == (5, 7)
    assert_equal_weights(tmp_path / "run", run_training(shapes_database, tmp_path / "cli"))


def test_edits_to_definition_are_trained(shapes_database, tmp_path):
    definition = segaware.generate_net("small", class_count=4, crop_size=17)
    definition.get_layer("small1").convolution_param.num_output = 5
    definition.solver.max_iter, definition.solver.base_lr = 3, 0.02
    expected = definition.copy()
    model = segaware.train_model(definition, database=shapes_database, output_directory=tmp_path)
    assert model.net.params["small1"][0].shape[0] == 5
    assert len(read_losses(tmp_path)) == 3
    assert "base_lr: 0.02\n" in (tmp_path / "solver.prototxt").read_text()
    assert definition == expected


@pytest.mark.parametrize("convert_spec", [lambda spec: spec, caffe.NetSpec.to_proto])
def test_net_without_solver_trains(train, tmp_path, convert_spec):
    model = train(convert_spec(build_net_spec()), max_iter=30, batch_size=7, crop_size=41)
    losses = read_losses(tmp_path / "run")
    assert losses[-1] < losses[0]
    assert model.scores(np.zeros((5, 7, 3), np.uint8)).shape == (4, 5, 7)


def test_weights_accepts_model_path_or_sequence(train, shapes_database):
    source = train(name="source")
    for index, weights in enumerate((source, source.directory, [str(source.snapshot)])):
        with Database(shapes_database) as database:
            model = train(name=str(index), weights=weights, max_iter=0, database=database)
        assert_equal_weights(model.directory, source.directory)


def test_edited_definition_restarts_from_run_metadata_alone(train, tmp_path):
    definition = segaware.generate_net("small", class_count=4)
    definition.get_layer("small1").convolution_param.num_output = 5
    expected = train(definition)
    (tmp_path / "killed").mkdir()
    shutil.copy(tmp_path / "run" / "run.json", tmp_path / "killed")
    model = segaware.train_model(resume=str(tmp_path / "killed"))
    assert_equal_weights(model.directory, expected.directory)


@pytest.mark.parametrize(
    ("signal_number", "exception_type"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)],
)
def test_signal_saves_snapshot_then_raises(
    train, tmp_path, monkeypatch, signal_number, exception_type
):
    apply_update, previous_handler = Solver.step, signal.getsignal(signal_number)

    def signal_in_second_update(solver):
        if solver.iteration == 1:
            signal.raise_signal(signal_number)
        return apply_update(solver)

    with monkeypatch.context() as patch, pytest.raises(exception_type):
        patch.setattr(Solver, "step", signal_in_second_update)
        train()
    assert signal.getsignal(signal_number) == previous_handler
    assert list(index_snapshots(tmp_path / "run", ".solverstate")) == [2]
    model = segaware.train_model(resume=tmp_path / "run")
    assert_equal_weights(model.directory, train(name="uninterrupted").directory)


def test_training_works_outside_main_thread(train):
    with ThreadPoolExecutor(1) as executor:
        model = executor.submit(train).result()
    assert_equal_weights(model.directory, train(name="main").directory)


def test_training_logs_and_does_not_print(train, shapes_database, capfd, caplog):
    with caplog.at_level(logging.INFO, logger="segaware"):
        train(validation_database=shapes_database)
    assert capfd.readouterr().out == ""
    for text in ("Training small for 4 iterations", "Validation at 4: mean_iou", "Saved "):
        assert text in caplog.text


def test_precision_follows_use_device_and_resumed_run(train, tmp_path, monkeypatch):
    precisions = []
    monkeypatch.setattr(caffe, "set_precision", precisions.append)  # Not every CPU has bf16.
    monkeypatch.setattr(device, "_selected_device", None)
    device.use_device(cpu=True, precision="bf16")
    train()
    device.use_device(cpu=True)
    segaware.train_model(resume=tmp_path / "run")
    segaware.train_model(resume=tmp_path / "run", precision="float32")
    assert precisions == ["bf16", "bf16", "float32", "bf16", "float32"]


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"model": 5}, "`model` must be a model's name"),
        ({"model": None}, "pass a model with `database`"),
        ({"database": None}, "pass a model with `database`"),
        ({"output_directory": 3}, "`output_directory` must be a path, got int"),
        ({"weights": [3]}, "`weights` must be a path, got int"),
        ({"iterations": 3}, "unknown option 'iterations'"),
        ({"crop_size": 3}, "`crop_size` must be from 9"),
        ({"precision": "half"}, "`precision` must be one of float32, tf32, bf16, got 'half'"),
        ({"model": build_net_spec(), "max_iter": None}, "`max_iter` is required"),
        ({"model": build_net_spec(), "head": "crf"}, "`head` applies to"),
        ({"model": caffe.NetSpec()}, "needs exactly one SegData layer"),
        ({"resume": "run"}, "omit the model, `output_directory`, `max_iter`"),
    ],
)
def test_invalid_argument_is_refused(train, tmp_path, keywords, expected_message):
    with pytest.raises(UserError) as error:
        train(**keywords)
    assert expected_message in str(error.value)
    assert not (tmp_path / "run").exists()


def test_definition_with_other_class_count_is_refused(train):
    with pytest.raises(UserError, match="has 4 classes, but the net gives 21"):
        train(segaware.generate_net("small", class_count=21))
