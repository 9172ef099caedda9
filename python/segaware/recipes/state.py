"""`recipe.json`: the options that a recipe's directory is fixed to, and each stage's duration."""

from pathlib import Path

import msgspec
from msgspec import field

from segaware.data import Database
from segaware.data.fingerprint import compute_fingerprint, matches_fingerprint
from segaware.nets.device import Device
from segaware.recipes.config import RecipeConfig
from segaware.utils.errors import UserError
from segaware.utils.paths import glob_directory, path_exists
from segaware.utils.stored_json import read_stored_json, write_stored_json

STATE_FILE = "recipe.json"
_FORMAT_VERSION = 2  # The fingerprints of version 1 do not cover pixels.


class FixedOptions(msgspec.Struct, frozen=True):
    """The options that must stay the same for one directory's results to be comparable.

    Errors show an attribute's name as that of the parameter to correct.
    """

    recipe: str = field(name="recipe")
    length: float = field(name="length")
    batch_size: int | None = field(name="batch")
    crop_size: int | None = field(name="crop")
    seed: int | None = field(name="seed")
    max_trials: int = field(name="trials")
    schedule: str = field(name="schedule")
    weights: str = field(name="weights")
    # The databases are stored as fingerprints, so that they can move.
    database: str = field(name="data")
    validation_database: str = field(name="val")
    coco_database: str | None = field(name="coco")
    precision: str = field(name="precision")


class StageDuration(msgspec.Struct):
    wall_seconds: float = field(name="seconds", default=0)
    cpu_seconds: float = field(name="processor_seconds", default=0)


class RecipeState(msgspec.Struct):
    fixed_options: FixedOptions = field(name="terms")
    # By `RecipeStage.key`, summed over all invocations.
    stage_durations: dict[str, StageDuration] = field(name="stages")
    full: bool = field(name="full", default=False)


def load_state(config: RecipeConfig, device: Device) -> RecipeState:
    """Return the directory's state, or a new one. Raise UserError if a fixed option differs.

    `full` stays set once it has been, because the results would otherwise lose rows.
    """
    directory, options = config.output_directory, _create_fixed_options(config, device)
    # An interrupted write may leave hidden files.
    file_names = {path.name for path in glob_directory(directory, "[!.]*")}
    if not path_exists(directory / STATE_FILE):
        if file_names:
            raise UserError(
                f"{directory}: is not empty and has no {STATE_FILE}; "
                "choose another `output_directory`"
            )
        return RecipeState(options, {}, config.full)
    stored = read_stored_json(directory / STATE_FILE, RecipeState, format_version=_FORMAT_VERSION)
    # Until a run exists, as after an error in `weights`, only the holdout split is fixed.
    has_runs = not file_names <= {STATE_FILE, config.training_split.parent.name}
    for name in options.__struct_fields__ if has_runs else ("database", "validation_database"):
        _validate_option(config, name, getattr(options, name), getattr(stored.fixed_options, name))
    return RecipeState(options, stored.stage_durations, config.full or (has_runs and stored.full))


def write_state(directory: Path, state: RecipeState) -> None:
    write_stored_json(directory / STATE_FILE, state, format_version=_FORMAT_VERSION)


def fingerprint_database(path: Path) -> str:
    with Database(path) as database:
        return compute_fingerprint(database)


def _create_fixed_options(config: RecipeConfig, device: Device) -> FixedOptions:
    coco_database = config.coco_database
    return FixedOptions(
        recipe=config.recipe,
        length=config.length,
        batch_size=config.batch_size,
        crop_size=config.crop_size,
        seed=config.seed,
        max_trials=config.max_trials,
        schedule=config.schedule,
        weights=config.weights,
        database=fingerprint_database(config.database),
        validation_database=fingerprint_database(config.validation_database),
        coco_database=fingerprint_database(coco_database) if coco_database else None,
        precision=device.precision,
    )


def _validate_option(config: RecipeConfig, name: str, actual: object, stored: object) -> None:
    if actual == stored:
        return
    database_paths = {
        "database": config.database,
        "validation_database": config.validation_database,
        "coco_database": config.coco_database,
    }
    if stored is None:
        description = f"no `{name}`"
    elif name in database_paths:
        if path := database_paths[name]:
            with Database(path) as database:
                if matches_fingerprint(database, str(stored)):  # A fingerprint of version 1.
                    return
        description = f"a different `{name}`"
    else:
        description = f"the recipe {stored}" if name == "recipe" else f"`{name}` {stored}"
    raise UserError(
        f"{config.output_directory}: was created with {description}; "
        "pass the original value, or choose another `output_directory`"
    )
