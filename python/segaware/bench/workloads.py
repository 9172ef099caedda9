"""The workloads that can be timed, and the conditions of a benchmark. Imports nothing heavy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Workload:
    name: str
    # A "net" is a model of the registry. A "classifier" is in `classifiers.py`, or in `prototxt`.
    category: Literal["convolution", "filter", "loss", "net", "classifier"]
    size: tuple[int, int]
    channel_count: int = 21  # Of the input. For a net, the class count.
    filter_count: int = 0
    kernel_size: int = 3
    stride: int = 1
    dilation: int = 1
    embedding_dim: int = 64
    iterations: int = 1
    batch_size: int = 1
    model: str | None = None  # The registry's key, if it is not `name`.
    seg_aware: bool = False  # The model's option of that name.
    has_update: bool = False  # Whether the backward pass is followed by an Adam update.
    prototxt: Path | None = None
    plain_model: str | None = None  # The registry's key of the same net without masks.

    @property
    def is_whole_net(self) -> bool:
        return self.category in ("net", "classifier")

    def resize_input(self, max_size: int | None, batch_size: int | None) -> "Workload":
        height, width = (min(size, max_size or size) for size in self.size)
        return replace(self, size=(height, width), batch_size=batch_size or self.batch_size)

    def __str__(self) -> str:
        window = f"{self.kernel_size}x{self.kernel_size}"
        description = {
            "convolution": f"{window} SegAwareConv, {self.channel_count} to {self.filter_count}",
            "filter": f"{window} filter, {self.channel_count} channels",
            "loss": f"{window} embedding loss",
        }.get(self.category, f"whole {self.name} net")
        labels = {"stride": "stride", "dilation": "dilation", "iterations": "iterations"}
        labels |= {"embedding_dim": "dimensions", "batch_size": "batch"}
        details = [
            f"{label} {getattr(self, field)}"
            for field, label in labels.items()
            if getattr(self, field) != getattr(Workload, field)
        ]
        details += ["with Adam"] * self.has_update
        return ", ".join([f"{description} at {self.size[0]}x{self.size[1]}", *details])


def create_classifier_workload(name: str, prototxt: Path | None = None) -> Workload:
    return Workload(name, "classifier", (224, 224), batch_size=4, prototxt=prototxt)


_DEEPLAB_RESNET = Workload("deeplab-resnet", "net", (225, 225), batch_size=4, has_update=True)

SUITES = {
    "main": (
        Workload("conv1", "convolution", (321, 321), 64, 64),
        Workload("conv3", "convolution", (81, 81), 256, 256),
        Workload("conv5", "convolution", (41, 41), 512, 512, dilation=2),
        Workload("fc6", "convolution", (41, 41), 512, 1024, dilation=12),
        Workload("filter", "filter", (321, 321), kernel_size=9),
        Workload("loss", "loss", (321, 321), kernel_size=9),
        Workload("segaware", "net", (321, 321), plain_model="deeplab"),
        Workload("deeplab", "net", (321, 321)),
    ),
    "residual": (
        create_classifier_workload("resnet50"),
        create_classifier_workload("mobilenet-v2"),
        _DEEPLAB_RESNET,
        replace(_DEEPLAB_RESNET, name="segaware-resnet", model="deeplab-resnet", seg_aware=True),
    ),
    # Shapes that no generated net has, and that the kernels were not tuned on.
    "untuned": (
        Workload("odd-channels", "convolution", (75, 75), 67, 93, embedding_dim=19),
        Workload("unequal-sides", "convolution", (46, 203), 96, 80),
        Workload("stride-2", "convolution", (112, 112), 64, 128, stride=2),
        Workload("5x5", "convolution", (64, 64), 96, 96, kernel_size=5),
        Workload("7x7", "convolution", (56, 56), 64, 64, kernel_size=7),
        Workload("batch-8", "convolution", (28, 28), 128, 128, batch_size=8),
        Workload("tiny", "convolution", (9, 9), 16, 16, embedding_dim=8),
        Workload("few-channels", "convolution", (360, 480), 20, 12, embedding_dim=12),
        Workload(
            "odd-filter",
            "filter",
            (94, 250),
            7,
            kernel_size=5,
            dilation=3,
            iterations=2,
            embedding_dim=19,
        ),
        Workload(
            "odd-loss", "loss", (50, 70), kernel_size=7, dilation=2, embedding_dim=19, batch_size=8
        ),
    ),
}
WORKLOADS = {workload.name: workload for suite in SUITES.values() for workload in suite}


@dataclass(frozen=True)
class Device:
    gpu_index: int | None = None  # None for the CPU.
    precision: str = "float32"
    instruction_set: str | None = None  # None for the best one.


@dataclass(frozen=True)
class BenchmarkConfig:
    round_count: int = 5
    # The PyTorch variants to compile. "best" is a layer's fastest eager variant, and no whole net.
    compiled: Literal["none", "best", "all"] = "best"
