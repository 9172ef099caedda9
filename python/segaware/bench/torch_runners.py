"""Callables that run one pass of a job's net, in PyTorch or in ONNX Runtime."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segaware.bench.job import LEARNING_RATE, Job, format_blob_name, format_gradient_name
from segaware.bench.torch_net import Layer, merge_scale_layers, run_net
from segaware.bench.torch_windows import Method


@dataclass(frozen=True)
class TorchVariant:
    method: Method | None  # None for a net without masked layers or distances.
    channels_last: bool
    compiled: bool = False

    def __str__(self) -> str:
        layout = "channels last" if self.channels_last else "channels first"
        return ", ".join(filter(None, [self.method, layout, "compiled" * self.compiled]))


class TorchRunner:
    """One net in one variant, on the job's arguments."""

    def __init__(self, job: Job, layers: list[Layer], variant: TorchVariant) -> None:
        self.variant, self._job = variant, job
        gpu_index = job.device.gpu_index
        self._device = torch.device("cpu" if gpu_index is None else f"cuda:{gpu_index}")
        used_names = {name for layer in layers for name in layer["bottom"]}
        used_names |= {format_gradient_name(layer["top"][0]) for layer in layers}
        for layer in layers:
            # A plain layer omits the hardness of the masked layer that has its name.
            blob_count = {"Convolution": 2, "Pooling": 0}.get(layer["type"], 3)
            used_names |= {format_blob_name(layer["name"], index) for index in range(blob_count)}
        self._arguments = {
            name: self._create_tensor(array)
            for name, array in job.load_arrays("arguments").items()
            if name in used_names
        }
        expected_results = job.load_arrays("results")
        self._parameters = {
            format_gradient_name(name): tensor.requires_grad_()
            for name, tensor in self._arguments.items()
            if format_gradient_name(name) in expected_results
        }
        if job.has_update:
            self._optimizer = torch.optim.Adam(self._parameters.values(), LEARNING_RATE, fused=True)
        self._forward: Callable[[Mapping[str, Tensor]], dict[str, Tensor]] = partial(
            run_net, merge_scale_layers(layers), method=variant.method or "slices"
        )
        if variant.compiled:
            self._forward = torch.compile(self._forward, fullgraph=True, dynamic=False)

    def _create_tensor(self, array: Any) -> Tensor:
        tensor = torch.from_numpy(np.array(array)).to(self._device)
        if tensor.dim() == 4 and self.variant.channels_last:
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor

    def __call__(self) -> dict[str, Tensor]:
        is_bf16 = self._job.device.precision == "bf16"
        with (
            torch.set_grad_enabled(self._job.backward),
            torch.autocast(self._device.type, enabled=is_bf16, dtype=torch.bfloat16),
        ):
            results = self._forward(self._arguments)
        if self._job.backward:
            outputs, parameters = [*results.values()], [*self._parameters.values()]
            diffs = [self._arguments[format_gradient_name(name)] for name in results]
            if self._job.has_update:
                self._optimizer.zero_grad()
                torch.autograd.backward(outputs, diffs)
                self._optimizer.step()
                gradients = [parameter.grad for parameter in parameters]
            else:
                gradients = torch.autograd.grad(outputs, parameters, diffs)
            results |= zip(self._parameters, gradients, strict=True)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return results


class OnnxRunner(TorchRunner):
    """The forward pass, exported with constant weights and run by ONNX Runtime on the CPU."""

    def __init__(self, job: Job, layers: list[Layer], variant: TorchVariant) -> None:
        import onnxruntime

        super().__init__(job, layers, variant)
        input_name, path = layers[0]["bottom"][0], str(job.directory / "net.onnx")
        image, self._output_names = self._arguments[input_name], list(job.load_arrays("results"))
        module = torch.nn.Module()
        module.forward = lambda x: tuple(
            map(self._forward(self._arguments | {input_name: x}).get, self._output_names)
        )
        # The tracing exporter is deprecated, but needs no further package and takes a second.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module.eval(), (image,), path, input_names=["image"], dynamo=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its threads would otherwise keep spinning while the next backend is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs = {"image": image.numpy()}

    def __call__(self) -> dict[str, Tensor]:
        outputs = map(torch.from_numpy, self._session.run(None, self._inputs))
        return dict(zip(self._output_names, outputs, strict=True))
