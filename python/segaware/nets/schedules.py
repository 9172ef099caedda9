"""The training schedules of the thesis's nets."""

from dataclasses import dataclass, replace

from segaware.nets.options import Options


@dataclass(frozen=True)
class Schedule:
    baseline: Options
    embedding: Options
    # For the masked nets and their control.
    fine_tuning: Options
    # If given, the baseline and the fine-tuned nets all start from this run on COCO.
    pretraining: Options | None = None


_SHORT = Options(max_iter=800, batch_size=4, crop_size=225)
_THESIS = Options(batch_size=30, crop_size=321, lr=1e-3, lr_steps=3)

SCHEDULES = {
    "short": Schedule(
        baseline=_SHORT,
        embedding=Options(max_iter=400, batch_size=4, crop_size=129),
        fine_tuning=replace(_SHORT, max_iter=150, lr=1e-3),
    ),
    # Section 4.1.3. The embedding keeps our solver and rate: the thesis's 1e-6 belongs to another
    # scaling of the layers and of the loss.
    "thesis": Schedule(
        pretraining=replace(_THESIS, max_iter=24_000),
        baseline=replace(_THESIS, max_iter=6_000),
        embedding=Options(max_iter=20_000, batch_size=10, crop_size=321),
        fine_tuning=replace(_THESIS, max_iter=12_000, tune_embedding=True),
    ),
}
