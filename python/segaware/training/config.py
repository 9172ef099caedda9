"""The configuration of a new run, and its conversion to and from `run.json`."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec
from google.protobuf import text_format

from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import RUN_METADATA_FILE
from segaware.checkpoints.run_metadata import RunMetadata, StoredDefinition, StoredOptions
from segaware.graph.prototxt import serialize_prototxt
from segaware.nets.definition import Definition
from segaware.nets.options import Options
from segaware.utils.stored_json import create_corrupt_file_error


@dataclass(frozen=True)
class TrainingConfig:
    model: str | Path | Definition  # A model's name, a solver's path, or a net with its solver.
    database: Path
    validation_database: Path | None = None
    weights: tuple[str, ...] = ()
    reinit: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)


def store_options(options: Options) -> StoredOptions:
    return StoredOptions(**_drop_none_values(asdict(_default_compensation(options, True))))


def restore_options(stored: StoredOptions) -> Options:
    options = Options.create_from_dict(_drop_none_values(msgspec.structs.asdict(stored)))
    return _default_compensation(options, False)


def _default_compensation(options: Options, default: bool) -> Options:
    is_unset = options.class_weights is not None and options.compensate_weights is None
    return replace(options, compensate_weights=default) if is_unset else options


def store_definition(definition: Definition) -> StoredDefinition:
    net, solver = serialize_prototxt(definition.net), serialize_prototxt(definition.solver)
    return StoredDefinition(net, solver, definition.output_blob)


def restore_config(
    metadata: RunMetadata,
    run_directory: Path,
    database: Path | None,
    validation_database: Path | None,
) -> TrainingConfig:
    """Return the run's configuration. A database path that is given overrides the stored one."""
    database = metadata.database.find_database(run_directory, database, "database")
    if reference := metadata.validation_database:
        validation_database = reference.find_database(
            run_directory, validation_database, "validation_database"
        )
    model: str | Definition = metadata.model
    if stored := metadata.definition:
        try:
            net = text_format.Parse(stored.net, caffe_pb2.NetParameter())
            solver = text_format.Parse(stored.solver, caffe_pb2.SolverParameter())
        except text_format.ParseError as error:
            raise create_corrupt_file_error(run_directory / RUN_METADATA_FILE, error) from None
        model = Definition(metadata.model, net, solver, stored.output_blob)
    options = restore_options(metadata.options)
    return TrainingConfig(
        model, database, validation_database, metadata.weights, metadata.reinit, options
    )


def _drop_none_values[T](fields: dict[str, T]) -> dict[str, T]:
    return {name: value for name, value in fields.items() if value is not None}
