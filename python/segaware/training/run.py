"""Starting a run, and resuming one."""

import copy
import platform
import shlex
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import caffe
from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import DEPLOY_NET_FILE, SOLVER_FILE
from segaware.checkpoints.run_metadata import (
    DatabaseReference,
    RunMetadata,
    RunStart,
    read_run_metadata,
    write_run_metadata,
)
from segaware.checkpoints.training_images import write_training_images
from segaware.data import Database
from segaware.graph.crop import get_crop_shape
from segaware.graph.prototxt import format_absolute_path, read_prototxt
from segaware.nets.configure import require_labels
from segaware.nets.definition import Definition, read_definition, write_model_directory
from segaware.nets.device import Device
from segaware.nets.prior_bias import initialize_prior_bias
from segaware.nets.weights import (
    compute_weights_digest,
    initialize_frozen_statistics,
    load_weights,
    resolve_weights_source,
)
from segaware.training import checks
from segaware.training.batch_statistics import get_statistics_batch_size, log_batch_statistics
from segaware.training.config import (
    TrainingConfig,
    restore_config,
    store_definition,
    store_options,
)
from segaware.training.distributed import ProcessGroup
from segaware.training.log import EVENT_FILES
from segaware.training.loop import TrainingLoop, TrainingResult
from segaware.training.memory import InsufficientMemoryError
from segaware.training.resume_point import (
    archive_later_snapshots,
    find_resume_state,
    get_run_directory,
    remove_partial_files,
)
from segaware.training.setup import TrainingSetup, create_training_setup, is_model_name
from segaware.training.signals import StopRequest
from segaware.training.solver import Solver
from segaware.utils.locking import lock_directory
from segaware.utils.paths import glob_directory, path_exists


def start_run(
    config: TrainingConfig,
    run_directory: Path,
    device: Device,
    process_group: ProcessGroup | None = None,
    *,
    progress: bool = False,
) -> TrainingResult:
    """Train a new run. Every check of `config` comes before `run_directory` is created."""
    group, stop_request = process_group or ProcessGroup(), StopRequest()
    with ExitStack() as stack:
        with group.synchronize_errors():
            checks.check_output_directory_unused(run_directory)
            checks.check_writable(run_directory)
            config = replace(config, weights=tuple(map(resolve_weights_source, config.weights)))
            setup, solver, loading_report = _initialize_solver(
                config, run_directory, device, group, progress
            )
            is_new_directory = not path_exists(run_directory)
        stack.enter_context(stop_request.handle_signals())
        with group.synchronize_errors():
            if group.is_main_process:
                metadata = _create_run_metadata(
                    config, setup.definition, run_directory, device, loading_report
                )
                run_directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_lock_run(run_directory))
                # Another process may have written a run since the first check.
                checks.check_output_directory_unused(run_directory)
                # run.json comes first, because a resume can write the other files from it.
                _record_start(run_directory, metadata, solver, device, group)
                _write_model_files(run_directory, setup, config.database)
        loop = TrainingLoop(
            solver, setup.definition, run_directory, config.validation_database, group, stop_request
        )
        try:
            return _run_loop(loop, progress)
        except InsufficientMemoryError:
            # Caffe allocates GPU memory lazily, so the first update is the earliest check of it.
            if group.is_main_process and solver.iteration == 0:
                _remove_untrained_run(run_directory, is_new_directory)
            raise


def resume_run(
    run_or_snapshot: Path,
    database: Path | None,
    validation_database: Path | None,
    device: Device,
    process_group: ProcessGroup | None = None,
    *,
    progress: bool = False,
) -> TrainingResult:
    """Continue a run from its latest snapshot, or from the given snapshot.

    `database` and `validation_database` are needed only if the run's databases have moved.
    """
    group, stop_request = process_group or ProcessGroup(), StopRequest()
    run_directory = get_run_directory(run_or_snapshot)
    with ExitStack() as stack:
        with group.synchronize_errors():
            metadata = read_run_metadata(run_directory)
            if group.is_main_process:
                checks.check_writable(run_directory)
                stack.enter_context(_lock_run(run_directory))
            state = find_resume_state(run_or_snapshot)
            config = restore_config(metadata, run_directory, database, validation_database)
            if state:
                definition, solver = _restore_solver(state, config, device, group)
            else:
                group.log_message("The run has no snapshot yet, so it starts again")
                setup, solver, _ = _initialize_solver(
                    config, run_directory, device, group, progress
                )
                definition = setup.definition
                digests = _compute_weights_digests(config, definition)
                metadata = copy.replace(metadata, weights_digests=digests)
        stack.enter_context(stop_request.handle_signals())
        with group.synchronize_errors():
            if group.is_main_process:
                references = _create_database_references(config, run_directory)
                metadata = copy.replace(
                    metadata, database=references[0], validation_database=references[1]
                )
                _record_start(run_directory, metadata, solver, device, group)
                if run_directory != run_or_snapshot and (
                    archive := archive_later_snapshots(run_directory, solver.iteration)
                ):
                    group.log_message(
                        f"The later snapshots and a copy of the logs are now in {archive}"
                    )
                remove_partial_files(run_directory)
                if not state:
                    _write_model_files(run_directory, setup, config.database)
        loop = TrainingLoop(
            solver, definition, run_directory, config.validation_database, group, stop_request
        )
        return _run_loop(loop, progress)


def _initialize_solver(
    config: TrainingConfig, run_directory: Path, device: Device, group: ProcessGroup, progress: bool
) -> tuple[TrainingSetup, Solver, list[str]]:
    """Check `config`, and load the initial weights. The last result is the loading report."""
    with Database(config.database) as database:
        setup = create_training_setup(config, database)
        definition = setup.definition
        require_labels(definition, database)
        deploy_net = definition.build_deploy_net()
        if path := config.validation_database:
            checks.check_validation_set(path, definition, deploy_net, database.label_set)
        checks.check_void_label_ignored(definition, database)
        solver = _create_solver(definition, run_directory, device, group)
        checks.check_class_count(solver.net, definition, database)
        checks.check_deployable(deploy_net, solver.net, database)
        load_result = load_weights(solver.net, setup.weights, config.reinit)
        prior_notes = initialize_prior_bias(
            solver.net, definition.net, load_result.missing_layers, database.info.class_pixels
        )
        initialize_frozen_statistics(solver.net, setup.definition.net)
        checks.check_labels(database, group, progress)
    lines = load_result.format_lines()
    if not setup.weights:
        lines = ["No initial weights: every layer starts from its filler"]
    loading_report = [*lines, *prior_notes, *setup.notes]
    for line in loading_report:
        group.log_message(line)
    return setup, solver, loading_report


def _restore_solver(
    state: Path, config: TrainingConfig, device: Device, group: ProcessGroup
) -> tuple[Definition, Solver]:
    definition = read_definition(state.parent / SOLVER_FILE)
    definition.data_layer.seg_data_param.source = format_absolute_path(config.database)
    if path := config.validation_database:
        deploy_net = read_prototxt(state.with_name(DEPLOY_NET_FILE), caffe_pb2.NetParameter())
        with Database(config.database) as database:
            checks.check_validation_set(path, definition, deploy_net, database.label_set)
    solver = _create_solver(definition, state.parent, device, group)
    solver.restore_state(state)
    group.log_message(f"Resuming from {state}")
    return definition, solver


def _create_solver(
    definition: Definition, run_directory: Path, device: Device, group: ProcessGroup
) -> Solver:
    solver = Solver(definition, run_directory, group)
    if not device.is_gpu:
        solver.check_host_memory()
    return solver


def _run_loop(loop: TrainingLoop, progress: bool) -> TrainingResult:
    definition, group = loop.definition, loop.process_group
    loop.solver.broadcast_weights()
    group.log_message(
        f"Training {definition.name} for {definition.solver.max_iter} iterations: "
        f"batch {definition.batch_size}, crop {get_crop_shape(definition.data_layer) or 'none'}, "
        f"{definition.solver.type} at {definition.solver.base_lr:g}"
        + (f", on {group.world_size} ranks" if group.world_size > 1 else "")
    )
    log_batch_statistics(loop.solver.rank_definition, group)
    result = loop.run_to_completion(progress)
    group.log_message(f"Saved {result.snapshot}")
    if result.signal:
        quoted_directory = shlex.quote(str(loop.run_directory))
        group.log_message(f"Stopped. To continue: segaware train --resume {quoted_directory}")
    return result


def _create_run_metadata(
    config: TrainingConfig,
    definition: Definition,
    run_directory: Path,
    device: Device,
    loading_report: list[str],
) -> RunMetadata:
    model, stored_definition = config.model, None
    if isinstance(model, Definition):
        stored_definition = store_definition(model)
        model = model.name
    elif not is_model_name(model):
        model = Path(model).absolute()
    database, validation_database = _create_database_references(config, run_directory)
    return RunMetadata(
        model=str(model),
        database=database,
        validation_database=validation_database,
        weights=config.weights,
        reinit=config.reinit,
        options=store_options(config.options),
        precision=device.precision,
        loading_report=loading_report,
        starts=[],
        weights_digests=_compute_weights_digests(config, definition),
        definition=stored_definition,
    )


def _compute_weights_digests(config: TrainingConfig, definition: Definition) -> list[str]:
    return [compute_weights_digest(source, definition.net) for source in config.weights]


def _create_database_references(
    config: TrainingConfig, run_directory: Path
) -> tuple[DatabaseReference, DatabaseReference | None]:
    validation_path = config.validation_database
    return (
        DatabaseReference.create_from_path(config.database, run_directory),
        DatabaseReference.create_from_path(validation_path, run_directory)
        if validation_path
        else None,
    )


def _record_start(
    run_directory: Path, metadata: RunMetadata, solver: Solver, device: Device, group: ProcessGroup
) -> None:
    start = RunStart(
        iteration=solver.iteration,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        device=str(device),
        world_size=group.world_size,
        versions={
            **{package: version(package) for package in ("segaware", "numpy", "protobuf")},
            "caffe": caffe.__version__,
            "python": platform.python_version(),
            "system": platform.platform(),
        },
        statistics_batch_size=get_statistics_batch_size(solver.rank_definition),
    )
    write_run_metadata(run_directory, copy.replace(metadata, starts=[*metadata.starts, start]))


def _write_model_files(run_directory: Path, setup: TrainingSetup, database_path: Path) -> None:
    with Database(database_path) as database:
        write_training_images(run_directory, database, (source.origin for source in setup.weights))
        write_model_directory(
            run_directory, setup.definition, database.label_set, is_relocatable=True
        )


def _remove_untrained_run(run_directory: Path, is_new_directory: bool) -> None:
    for pattern in (EVENT_FILES, *checks.RUN_FILES):
        for path in glob_directory(run_directory, pattern):
            path.unlink()
    if is_new_directory:
        with suppress(OSError):  # Another process may have added a file.
            run_directory.rmdir()


def _lock_run(run_directory: Path) -> AbstractContextManager[None]:
    return lock_directory(run_directory, f"{run_directory}: another process is training this run")
