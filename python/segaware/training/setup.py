"""Resolving a run's configuration to a definition and its initial weights."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

from segaware.checkpoints.solver_files import list_solver_weights, resolve_solver_path
from segaware.data import Database
from segaware.nets.configure import DataLayerConfig, configure_definition
from segaware.nets.definition import Definition, create_definition, read_definition
from segaware.nets.generate import generate_for_weights, validate_applicable_options
from segaware.nets.options import Options
from segaware.nets.registry import MODELS
from segaware.nets.weights import Weights, read_weights
from segaware.training.config import TrainingConfig
from segaware.training.input_matching import match_preprocessing
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file


@dataclass(frozen=True)
class TrainingSetup:
    definition: Definition
    weights: list[Weights]
    notes: list[str]  # Lines for the loading report.


def is_model_name(model: object) -> bool:
    return isinstance(model, str) and model in MODELS


def create_training_setup(config: TrainingConfig, database: Database) -> TrainingSetup:
    options, notes = config.options, []
    if is_model_name(config.model):
        class_count = database.label_set.class_count
        definition, weights, options = generate_for_weights(
            str(config.model), class_count, options, config.weights, config.reinit
        )
        if options.tune_embedding is not None:
            state = "trains with the net" if options.tune_embedding else "is frozen"
            notes.append(f"The embedding {state}")
    else:
        definition, solver_weights = _load_custom_definition(config.model, options)
        sources = (*solver_weights, *config.weights)
        weights = [read_weights(source, net=definition.net) for source in sources]
    data_layer_config = DataLayerConfig.create_from_database(database)
    definition = configure_definition(definition, data_layer_config, options)
    notes += match_preprocessing(definition, weights, config.reinit)
    return TrainingSetup(definition, weights, notes)


def _load_custom_definition(
    model: str | Path | Definition, options: Options
) -> tuple[Definition, list[str]]:
    """Return a validated copy of a user's net and solver, and the paths in `solver.weights`."""
    if isinstance(model, Definition):
        # It is read as a solver file in the working directory that contains its net would be.
        path, solver = Path(model.name), copy.deepcopy(model.solver)
        solver.net_param.CopyFrom(model.net)
        validate_applicable_options("a net that is already defined", options)
        definition = replace(create_definition(solver, path), output_blob=model.output_blob)
    elif is_regular_file(path := Path(model)):
        validate_applicable_options(str(path), options)
        definition = read_definition(path)
    else:
        raise UserError(f"{path}: neither a solver file nor a model ({', '.join(MODELS)})")
    solver = definition.solver
    if options.max_iter is None and solver.max_iter < 1:
        raise UserError(f"{path}: the solver sets no max_iter; set it, or pass `max_iter`")
    if options.lr is None and not solver.HasField("base_lr"):
        raise UserError(f"{path}: the solver sets no base_lr; set it, or pass `lr`")
    names = list_solver_weights(solver)
    solver.ClearField("weights")
    return definition, [str(resolve_solver_path(name, path)) for name in names]
