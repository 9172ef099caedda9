"""Training runs: `start_run` creates one, and `resume_run` continues one."""

from segaware.training.config import TrainingConfig
from segaware.training.loop import TrainingResult
from segaware.training.run import resume_run, start_run

__all__ = ["TrainingConfig", "TrainingResult", "resume_run", "start_run"]
