"""The baseline backend of a measurement: finds PyTorch's fastest correct variant, and times it."""

import gc
import math
import os
from dataclasses import replace
from importlib.util import find_spec

import torch
from torch import Tensor

from segaware.bench.job import Job, time_call, time_fastest_call
from segaware.bench.system_info import read_available_bytes
from segaware.bench.torch_net import Layer
from segaware.bench.torch_runners import OnnxRunner, TorchRunner, TorchVariant
from segaware.utils.errors import UserError

# A variant that takes this long, and twice as long as the best so far, is not run a second time.
_SLOW_SECONDS = 0.5
# The im2col buffers that the "unfold" variant holds at once, without and with a backward pass.
_UNROLLED_COPY_COUNTS = (3, 5)


class TorchBackend:
    """Keeps the fastest of the variants tried for each column of the report."""

    def configure_library(self, thread_count: int, gpu_index: int | None) -> dict[str, str]:
        """Return the libraries' versions, or an empty dict if PyTorch cannot use the device."""
        torch.set_num_threads(thread_count)
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # No idle compiler processes.
        torch.backends.cudnn.benchmark = True
        if gpu_index is not None and gpu_index >= torch.cuda.device_count():
            return {}
        self._versions = {"torch": str(torch.__version__)}
        if gpu_index is None and find_spec("onnxruntime") and find_spec("onnx"):
            import onnxruntime

            self._versions["onnxruntime"] = onnxruntime.__version__
        return self._versions

    def prepare_job(self, job: Job, unrolled_bytes: int) -> None:
        self._job = job
        # A full GPU raises an error, but Linux would kill some process.
        required_bytes = _UNROLLED_COPY_COUNTS[job.backward] * unrolled_bytes
        self._can_unfold = (
            job.device.gpu_index is not None or required_bytes < read_available_bytes()
        )
        self._best_runners: dict[str, TorchRunner] = {}
        self._trials: dict[str, dict[str, float | str]] = {}
        is_tf32 = job.device.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_tf32

    def try_eager(self, layers: list[Layer]) -> None:
        self._try_variants("eager", layers, _list_variants(layers))

    def try_compiled(self, layers: list[Layer], all_variants: bool) -> None:
        torch.compiler.reset()
        best = [x.variant for column, x in self._best_runners.items() if column == "eager"]
        variants = _list_variants(layers) if all_variants else best
        self._try_variants("compiled", layers, [replace(x, compiled=True) for x in variants])

    def try_plain(self, layers: list[Layer]) -> None:
        """Time a net without masks. Its results differ from Caffe's, and are not compared."""
        self._try_variants("plain", layers, _list_variants(layers))

    def try_onnx_runtime(self, layers: list[Layer]) -> None:
        is_supported = not self._job.backward and self._job.device.precision == "float32"
        if is_supported and "onnxruntime" in self._versions:
            self._try_variants("onnxruntime", layers, [TorchVariant(None, False)], OnnxRunner)

    def get_best_variants(self) -> dict[str, str]:
        return {column: str(runner.variant) for column, runner in self._best_runners.items()}

    def get_trials(self) -> dict[str, dict[str, float | str]]:
        """Return, for each column and variant, its milliseconds or why it did not run."""
        return self._trials

    def time_pass(self, column: str) -> float:
        return time_fastest_call(self._best_runners[column])

    def release_memory(self) -> None:
        """Return the tensors and the allocator's cache to the GPU, for Caffe's next workload."""
        self._best_runners.clear()
        gc.collect()
        torch.cuda.empty_cache()

    def _try_variants(
        self,
        column: str,
        layers: list[Layer],
        variants: list[TorchVariant],
        runner_class: type[TorchRunner] = TorchRunner,
    ) -> None:
        trials, min_seconds = self._trials.setdefault(column, {}), math.inf
        for variant in variants:
            if variant.method == "unfold" and not self._can_unfold:
                trials[str(variant)] = "too little memory"
                continue
            try:
                runner = runner_class(self._job, layers, variant)
                seconds = self._time_first_pass(runner, compare=column != "plain")
                if variant.compiled or seconds < max(_SLOW_SECONDS, 2 * min_seconds):
                    seconds = time_fastest_call(runner)
            except RuntimeError as error:  # A full GPU, no compiler, or an unsupported layer.
                trials[str(variant)] = str(error).strip().partition("\n")[0]
                if isinstance(error, NotImplementedError):
                    return
                continue
            trials[str(variant)] = 1000 * seconds
            if seconds < min_seconds:
                self._best_runners[column], min_seconds = runner, seconds

    def _time_first_pass(self, runner: TorchRunner, compare: bool) -> float:
        results: dict[str, Tensor] = {}
        seconds = time_call(lambda: results.update(runner()))
        arrays = {name: tensor.detach().float().cpu().numpy() for name, tensor in results.items()}
        if compare and (mismatch := self._job.find_mismatch(arrays)):
            raise UserError(f"Caffe and PyTorch ({runner.variant}) disagree: {mismatch}")
        return seconds


def _list_variants(layers: list[Layer]) -> list[TorchVariant]:
    layer_types = {layer["type"] for layer in layers}
    if "SegAwareConv" in layer_types:
        variants = [
            TorchVariant(method, channels_last)
            for channels_last in (True, False)
            for method in ("slices", "stacked")
        ]
    elif layer_types & {"SegAwareBilateral", "Im2Dist"}:
        variants = [TorchVariant("slices", channels_last) for channels_last in (False, True)]
    else:
        return [TorchVariant(None, channels_last) for channels_last in (True, False)]
    return [*variants, TorchVariant("unfold", channels_last=False)]  # Columns have one layout.
