"""The stage that copies the best experiment's run with its tuning, for `eval` and `predict`."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import override

import msgspec
from msgspec import field

from segaware.nets.device import Device
from segaware.recipes.experiment import Experiment, select_best_experiment
from segaware.recipes.stage import RecipeStage
from segaware.refine.tuning_file import write_tuning
from segaware.training.resume_point import find_unused_path
from segaware.utils.atomic_write import remove_on_exit
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists
from segaware.utils.stored_json import read_stored_json, write_stored_json

logger = logging.getLogger(__name__)

_SELECTION_FILE = "choice.json"


class Selection(msgspec.Struct, frozen=True):
    """`choice.json`: the experiment that a directory is a copy of."""

    experiment_name: str = field(name="system")
    run_name: str = field(name="run")
    refiner_spec: str = field(name="refine")
    inputs: tuple[str, ...] = field(name="inputs")

    @classmethod
    def create_from_experiment(cls, experiment: Experiment) -> Selection:
        refiner_spec = str(experiment.load_tuning().refiner)
        return cls(experiment.name, experiment.net.name, refiner_spec, experiment.describe_inputs())


@dataclass(frozen=True)
class SelectionStage(RecipeStage):
    name: str
    candidates: tuple[Experiment, ...]

    @property
    @override
    def key(self) -> str:
        return f"keep the best on the held-out images, in {self.name}"

    @property
    @override
    def title(self) -> str:
        return f"copy the best experiment to {self.name}/"

    @property
    def run_directory(self) -> Path:
        return self.config.output_directory / self.name

    @property
    def best_experiment(self) -> Experiment:
        return select_best_experiment(self.candidates)

    @override
    def is_complete(self) -> bool:
        if not path_exists(self.run_directory):
            return False
        if not path_exists(path := self.run_directory / _SELECTION_FILE):
            raise UserError(
                f"{self.run_directory}: has no {_SELECTION_FILE}, so the recipe did not write it; "
                "move it elsewhere"
            )
        if not all(experiment.is_tuned() for experiment in self.candidates):
            return False
        expected = Selection.create_from_experiment(self.best_experiment)
        return read_stored_json(path, Selection) == expected

    @override
    def run_remaining_work(self, device: Device) -> None:
        best, directory = self.best_experiment, self.run_directory
        staging = directory.with_name(f".{self.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        with remove_on_exit(staging):
            shutil.copytree(best.net.run_directory, staging)
            write_tuning(staging, best.load_tuning().disable_if_no_gain())
            write_stored_json(staging / _SELECTION_FILE, Selection.create_from_experiment(best))
            if path_exists(directory):  # It may contain the user's files, so it is not deleted.
                archive = directory.rename(find_unused_path(directory))
                logger.info("The previous selection is now %s", archive)
            staging.rename(directory)
        logger.info("%s is %s: %s", directory, best.name, best.title)
