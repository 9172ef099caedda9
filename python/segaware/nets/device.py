"""Selecting the device that Caffe runs on."""

import logging
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

import caffe
from segaware.utils.arguments import validate_boolean
from segaware.utils.caffe_logging import disable_caffe_logging
from segaware.utils.errors import UserError

logger = logging.getLogger(__name__)

Precision = Literal["float32", "tf32", "bf16"]


@dataclass(frozen=True)
class Device:
    name: str
    precision: str
    gpu_index: int | None = None
    is_fallback: bool = False  # Whether this is the CPU because CUDA failed.

    @property
    def log_level(self) -> int:
        """The level at which to report the selection."""
        return logging.WARNING if self.is_fallback else logging.INFO

    @property
    def is_gpu(self) -> bool:
        return self.gpu_index is not None

    def __str__(self) -> str:
        return f"{self.name}, in {self.precision}"


_selected_device: Device | None = None


def get_selected_device() -> Device | None:
    """Return the result of the last `use_device` call in this process, from any thread."""
    return _selected_device


def use_device(
    gpu: int | None = None, cpu: bool = False, precision: str = "float32", *, local_rank: int = 0
) -> Device:
    """Select the requested device, else a GPU if one works, else the CPU.

    `local_rank` is this process's index on its machine. Without `gpu`, ranks are assigned to the
    machine's GPUs round-robin.
    """
    global _selected_device
    _validate_device_arguments(gpu, cpu, precision)
    disable_caffe_logging()
    has_cuda = caffe._caffe.has_cuda()
    gpu_index, is_fallback = None, False
    if cpu or (gpu is None and not has_cuda):
        name = _use_cpu()
    elif not has_cuda:
        raise UserError(f"`gpu` {gpu}: this build has no CUDA; build with -DSEGAWARE_CUDA=ON")
    else:
        try:
            # Without any GPU, set_device reports the reason.
            gpu_index = local_rank % max(caffe.gpu_count(), 1) if gpu is None else gpu
            name = _use_gpu(gpu_index)
        except caffe.CaffeError as error:
            if gpu is not None:
                raise UserError(f"`gpu` {gpu}: {error}") from None
            name, gpu_index = f"{_use_cpu()}, as CUDA failed ({error})", None
            is_fallback = True
    caffe.set_precision(precision)
    _selected_device = Device(name, precision, gpu_index, is_fallback)
    return _selected_device


def activate_device() -> None:
    """Apply the last `use_device` call to this thread, or else select the default device."""
    if _selected_device is None:
        device = use_device()
        logger.log(device.log_level, "Running on %s", device)
    elif _selected_device.gpu_index is None:
        _use_cpu()
    else:
        _use_gpu(_selected_device.gpu_index)


def _validate_device_arguments(gpu: object, cpu: object, precision: object) -> None:
    validate_boolean("cpu", cpu)
    if gpu is not None and (not isinstance(gpu, Integral) or isinstance(gpu, bool)):
        raise UserError(f"`gpu` must be the index of a GPU, got {gpu!r}")
    if gpu is not None and cpu:
        raise UserError("pass either `gpu` or `cpu`, not both")
    if precision not in (choices := get_args(Precision)):
        raise UserError(f"`precision` must be one of {', '.join(choices)}, got {precision!r}")


def _use_gpu(index: int) -> str:
    if not -(2**31) <= index < 2**31:  # set_device takes a C int.
        raise UserError(f"`gpu` {index}: expected an index below {caffe.gpu_count()}")
    caffe.set_device(index)
    caffe.set_mode_gpu()
    return f"GPU {index} ({caffe.gpu_name(index)})"


def _use_cpu() -> str:
    caffe.set_mode_cpu()
    thread_count = caffe.threads()
    return f"the CPU ({caffe.instruction_set()}, {thread_count} thread{'s' * (thread_count != 1)})"
