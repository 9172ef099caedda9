"""The training loop: updates, snapshots, and the main process's progress bar and logs."""

import logging
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

import caffe
from segaware.checkpoints.logs import METRICS_FILE, VALIDATION_FILE
from segaware.checkpoints.model_directory import index_snapshots
from segaware.nets.definition import Definition
from segaware.training.distributed import ProcessGroup
from segaware.training.log import CURVES_FILE, RunLog
from segaware.training.resume_point import mark_snapshot_incomplete, remove_partial_files
from segaware.training.signals import StopRequest
from segaware.training.solver import NonFiniteError, Solver
from segaware.training.validation import format_validation, validate_snapshot
from segaware.utils.atomic_write import RESERVED_NAME, write_file
from segaware.utils.errors import UserError

logger = logging.getLogger(__name__)

_PLOT_INTERVAL_SECONDS = 30
_REDIRECTED_BAR_INTERVAL_SECONDS = 30
_LOSS_WINDOW_SIZE = 20


@dataclass(frozen=True)
class TrainingResult:
    snapshot: Path
    iteration: int
    signal: int  # The signal that stopped the run early, or 0.


@dataclass
class TrainingLoop:
    solver: Solver
    definition: Definition
    run_directory: Path
    validation_database: Path | None
    process_group: ProcessGroup
    stop_request: StopRequest

    def run_to_completion(self, progress: bool) -> TrainingResult:
        """Train from the solver's iteration to `max_iter`, or until a signal."""
        try:
            with closing(_Reporter(self, progress)) as reporter:
                signal = self._run_iterations(reporter)
        except NonFiniteError as error:
            with self.process_group.synchronize_errors():
                raise self._create_divergence_error(error) from None
        return TrainingResult(self.snapshot, self.solver.iteration, signal)

    @property
    def snapshot(self) -> Path:
        name = f"{self.definition.name}_iter_{self.solver.iteration}.caffemodel"
        return self.run_directory / name

    def _run_iterations(self, reporter: _Reporter) -> int:
        solver, schedule, group = self.solver, self.definition.solver, self.process_group
        # Every rank must take the same branches, so conditions depend only on gathered values.
        is_saved = group.gather_values(self.snapshot.with_suffix(".solverstate").exists())[0]
        while True:
            if is_saved:
                with group.synchronize_errors():
                    reporter.record_snapshot()
            signal = max(group.gather_values(self.stop_request.signal))
            if signal or solver.iteration >= schedule.max_iter:
                if is_saved:
                    return signal
                should_save = True
            else:
                learning_rate = solver.learning_rate
                reporter.record_update(solver.step(), learning_rate)
                should_save = schedule.snapshot > 0 and solver.iteration % schedule.snapshot == 0
            if should_save:
                self._save_snapshot()
            is_saved = should_save

    def _save_snapshot(self) -> None:
        with self.process_group.synchronize_errors():
            try:
                if self.process_group.is_main_process:
                    mark_snapshot_incomplete(self.snapshot)
                    self.solver.write_snapshot()
                    remove_partial_files(self.run_directory)
            except NonFiniteError as error:
                remove_partial_files(self.run_directory)
                raise self._create_divergence_error(error) from None
            except (caffe.CaffeError, OSError) as error:
                raise UserError(
                    f"{self.snapshot}: cannot be written ({error}). "
                    f"{self._describe_last_valid_snapshot()} "
                    f"Free disk space, then pass `resume` {self.run_directory}"
                ) from None

    def _create_divergence_error(self, cause: NonFiniteError) -> UserError:
        return UserError(
            f"training diverged after {self.solver.iteration} iterations: {cause}. "
            f"{self._describe_last_valid_snapshot()} Try a lower `lr`."
        )

    def _describe_last_valid_snapshot(self) -> str:
        """The current iteration is excluded: its snapshot failed, or its weights diverge."""
        states = index_snapshots(self.run_directory, ".solverstate")
        earlier = [iteration for iteration in states if iteration < self.solver.iteration]
        if not earlier:
            return "There is no earlier snapshot."
        return f"The last valid snapshot is {states[max(earlier)].with_suffix('.caffemodel')}."


class _Reporter:
    """The progress bar and the run directory's logs. It is inactive except on the main process."""

    def __init__(self, loop: TrainingLoop, progress: bool) -> None:
        is_active = loop.process_group.is_main_process
        self._loop, self._solver = loop, loop.solver
        self._log = RunLog(loop.run_directory, loop.solver.iteration) if is_active else None
        self._last_plot_time = time.monotonic()
        self._progress_bar = tqdm(
            desc=loop.definition.name,
            total=loop.definition.solver.max_iter,
            initial=loop.solver.iteration,
            mininterval=0.2 if sys.stderr.isatty() else _REDIRECTED_BAR_INTERVAL_SECONDS,
            maxinterval=_REDIRECTED_BAR_INTERVAL_SECONDS,
            dynamic_ncols=True,
            disable=not (is_active and progress),
        )

    def record_update(self, loss: float, learning_rate: float) -> None:
        if self._log is None:
            return
        values: dict[str, object] = {"loss": loss, "lr": learning_rate}
        if hardness := self._solver.get_hardness():
            values["hardness"] = hardness
        self._log.append_entry(METRICS_FILE, self._solver.iteration, values)
        losses = [entry["loss"] for entry in self._log.entries[METRICS_FILE][-_LOSS_WINDOW_SIZE:]]
        self._progress_bar.set_postfix_str(f"loss {sum(losses) / len(losses):.4f}", refresh=False)
        self._progress_bar.update()

    def record_snapshot(self) -> None:
        if self._log is None:
            return
        if hardness := self._solver.get_hardness():
            self._log.write_hardness(self._solver.iteration, hardness)
        self._record_validation(self._log)
        if time.monotonic() - self._last_plot_time > _PLOT_INTERVAL_SECONDS:
            self._write_curves(self._log)

    def close(self) -> None:
        self._progress_bar.close()
        if self._log is not None:
            self._log.close()
            self._write_curves(self._log)

    def _record_validation(self, log: RunLog) -> None:
        loop, iteration = self._loop, self._solver.iteration
        is_recorded = any(entry["iteration"] == iteration for entry in log.entries[VALIDATION_FILE])
        if loop.validation_database is None or is_recorded or loop.stop_request.signal:
            return
        scores = None
        with loop.stop_request.allow_interruption():
            scores = validate_snapshot(loop.snapshot, loop.validation_database)
        if scores:
            log.append_entry(VALIDATION_FILE, iteration, scores)
            with tqdm.external_write_mode():
                logger.info("Validation at %d: %s", iteration, format_validation(scores))

    def _write_curves(self, log: RunLog) -> None:
        from segaware.training.curves import plot_curves  # Matplotlib takes a second to load.

        if log.entries[METRICS_FILE]:
            png = plot_curves(log.entries[METRICS_FILE], log.entries[VALIDATION_FILE])
            try:
                write_file(self._loop.run_directory / CURVES_FILE, png, RESERVED_NAME)
            except UserError as error:  # It must not end the run, or replace the error that did.
                with tqdm.external_write_mode():
                    logger.warning("The training curves were not saved: %s", error)
        self._last_plot_time = time.monotonic()
