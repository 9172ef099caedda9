"""Running a recipe: validation, the plan, and then each stage that is not complete."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

from tqdm import tqdm

from segaware.data import Database
from segaware.data.holdout import split_holdout
from segaware.evaluation.scoring import check_same_classes, check_scorable
from segaware.nets.device import Device
from segaware.recipes.config import RECIPES, RecipeConfig
from segaware.recipes.stage import RecipeStage
from segaware.recipes.state import RecipeState, StageDuration, load_state, write_state
from segaware.recipes.time_estimation import TimeEstimator
from segaware.training.checks import check_writable
from segaware.utils.errors import UserError
from segaware.utils.locking import lock_directory
from segaware.utils.tables import format_text_table

logger = logging.getLogger(__name__)


def create_stages(config: RecipeConfig) -> list[RecipeStage]:
    module = import_module(f"segaware.recipes.{RECIPES[config.recipe].module}")
    stages: list[RecipeStage] = module.create_stages(config)
    return stages


def run_recipe(config: RecipeConfig, device: Device, plan_only: bool = False) -> None:
    """Run the incomplete stages. After RecipeInterruptedError, the same call resumes."""
    directory = config.output_directory
    _validate_databases(config)
    check_writable(directory)
    config = replace(config, full=load_state(config, device).full)
    stages = create_stages(config)
    _log_plan(stages, TimeEstimator(config))
    if plan_only:
        return
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory, f"{directory}: another process is running this recipe"):
        state = load_state(config, device)  # It may have changed before the lock was taken.
        write_state(directory, state)
        for number, stage in enumerate(stages, start=1):
            if not stage.is_complete():
                logger.info("\n[%d/%d] %s", number, len(stages), stage.title)
                with _record_duration(stage, state):
                    stage.run_remaining_work(device)


def _validate_databases(config: RecipeConfig) -> None:
    with Database(config.database) as training, Database(config.validation_database) as validation:
        check_scorable(training)
        check_scorable(validation)
        check_same_classes(training.label_set, validation)
        if len(validation) < 2:
            raise UserError(
                f"{validation.path}: confidence intervals need at least 2 images, "
                f"got {len(validation)}"
            )
        split_holdout(training, validation)


def _log_plan(stages: Sequence[RecipeStage], estimator: TimeEstimator) -> None:
    # `is_complete` may raise, so it is called before the nets are timed, which is slow.
    pending = [index for index, stage in enumerate(stages) if not stage.is_complete()]
    logger.info("Plan, with times estimated from one iteration of each net:")
    estimates = {index: stages[index].estimate_seconds(estimator) for index in pending}
    statuses = {
        index: tqdm.format_interval(seconds) if seconds else ""
        for index, seconds in estimates.items()
    }
    rows = [
        [f"{index + 1}.", stage.title, statuses.get(index, "done")]
        for index, stage in enumerate(stages)
    ]
    logger.info("%s", format_text_table(rows, text_columns=(1,), indent=1))
    minutes = f"{sum(estimates.values()) / 60:,.0f}"
    logger.info("About %s minutes are left. Stop at any time; the same command resumes.", minutes)


@contextmanager
def _record_duration(stage: RecipeStage, state: RecipeState) -> Iterator[None]:
    """Add the block's duration to the stage's stored total, even if the block raises."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    try:
        yield
    finally:
        total = state.stage_durations.setdefault(stage.key, StageDuration())
        total.wall_seconds = round(total.wall_seconds + time.perf_counter() - wall_start, 1)
        total.cpu_seconds = round(total.cpu_seconds + time.process_time() - cpu_start, 1)
        write_state(stage.config.output_directory, state)
