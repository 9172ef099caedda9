"""The arguments of `segaware.train_model`: their validation, and the run that they start."""

import signal
from dataclasses import dataclass
from pathlib import Path

import caffe
from caffe.proto import caffe_pb2
from segaware.checkpoints.run_metadata import read_run_metadata
from segaware.data.database import get_database_path
from segaware.nets.definition import Definition
from segaware.nets.device import Device, Precision, get_selected_device
from segaware.nets.model import Model
from segaware.nets.options import Options, OptionValues
from segaware.training.config import TrainingConfig
from segaware.training.distributed import ProcessGroup, join_process_group
from segaware.training.loop import TrainingResult
from segaware.training.resume_point import get_run_directory
from segaware.training.run import resume_run, start_run
from segaware.utils.arguments import convert_to_path, convert_to_tuple
from segaware.utils.errors import UserError


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """`segaware.train_model` documents the fields, which are not validated yet."""

    model: object
    database: object
    output_directory: object
    validation_database: object
    weights: object
    reinit: object
    resume: object
    gpu: int | None
    cpu: bool
    precision: Precision | None
    progress: bool
    options: OptionValues


def execute_request(request: TrainingRequest) -> Path:
    """Start or resume the run, on every rank of an MPI job, and return its final snapshot.

    After the snapshot that a signal causes, raise KeyboardInterrupt or, for SIGTERM, SystemExit.
    """
    with join_process_group() as process_group:
        execute = _start_requested_run if request.resume is None else _resume_requested_run
        result = execute(request, process_group)
    if result.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if result.signal:
        raise SystemExit(128 + result.signal)
    return result.snapshot


def _start_requested_run(request: TrainingRequest, group: ProcessGroup) -> TrainingResult:
    with group.synchronize_errors():
        database, validation_database = _convert_database_paths(request)
        if request.model is None or database is None or request.output_directory is None:
            raise UserError("pass a model with `database` and `output_directory`, or pass `resume`")
        run_directory = convert_to_path("output_directory", request.output_directory)
        options = Options.create_from_dict(request.options)
        config = TrainingConfig(
            _convert_model(request.model, options),
            database,
            validation_database,
            tuple(map(_convert_weights_source, convert_to_tuple(request.weights))),
            tuple(map(str, convert_to_tuple(request.reinit))),
            options,
        )
    device = _select_device(request, None, group)
    return start_run(config, run_directory, device, group, progress=request.progress)


def _resume_requested_run(request: TrainingRequest, group: ProcessGroup) -> TrainingResult:
    with group.synchronize_errors():
        run_or_snapshot = convert_to_path("resume", request.resume)
        _validate_resume_request(request)
        database, validation_database = _convert_database_paths(request)
        stored_precision = read_run_metadata(get_run_directory(run_or_snapshot)).precision
    device = _select_device(request, stored_precision, group)
    return resume_run(
        run_or_snapshot, database, validation_database, device, group, progress=request.progress
    )


def _validate_resume_request(request: TrainingRequest) -> None:
    values = {
        "output_directory": request.output_directory,
        "weights": convert_to_tuple(request.weights) or None,
        "reinit": convert_to_tuple(request.reinit) or None,
        **request.options,
    }
    names = [f"`{name}`" for name, value in values.items() if value is not None]
    if names := ["the model"] * (request.model is not None) + names:
        raise UserError(
            f"`resume` keeps the run's settings, so omit {', '.join(names)}. To continue with "
            f"other settings, start a new run with `weights` {request.resume}"
        )


def _select_device(
    request: TrainingRequest, stored_precision: str | None, group: ProcessGroup
) -> Device:
    """Select the requested device. By default, keep that of an earlier `use_device` call."""
    gpu, cpu, precision = request.gpu, request.cpu, request.precision or stored_precision
    previous_device = get_selected_device()
    if previous_device and gpu is None and not cpu:
        gpu, cpu = previous_device.gpu_index, not previous_device.is_gpu
    precision = precision or (previous_device.precision if previous_device else "float32")
    # Caffe's mode is per thread, so an unchanged device has to be selected again too.
    device = group.use_device(gpu, cpu, precision)
    if device != previous_device:
        group.log_message(f"Running on {device}", device.log_level)
    return device


def _convert_model(model: object, options: Options) -> str | Path | Definition:
    if isinstance(model, str | Path | Definition):
        return model
    if isinstance(model, caffe.NetSpec):
        model = model.to_proto()
    if not isinstance(model, caffe_pb2.NetParameter):
        raise UserError(
            "`model` must be a model's name, a solver's path, the result of generate_net, a "
            f"NetSpec or a NetParameter, got {type(model).__name__}"
        )
    if options.max_iter is None:
        raise UserError("`max_iter` is required for a net that has no solver")
    solver = caffe_pb2.SolverParameter(
        type="Adam", base_lr=1e-3, momentum=0.9, lr_policy="poly", power=0.9, snapshot=500
    )
    return Definition(model.name or "net", model, solver)


def _convert_database_paths(request: TrainingRequest) -> tuple[Path | None, Path | None]:
    database, validation = request.database, request.validation_database
    return (
        None if database is None else get_database_path(database),
        None if validation is None else get_database_path(validation, "validation_database"),
    )


def _convert_weights_source(source: object) -> str:
    if isinstance(source, Model):
        return str(source.snapshot)
    return source if isinstance(source, str) else str(convert_to_path("weights", source).absolute())
