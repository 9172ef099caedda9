"""The windowed layers in PyTorch, in each of the variants that a user might write."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

# "slices" works tap by tap on shifted views; "stacked" joins the masked views for one product;
# "unfold" unrolls every window. Only convolutions have a "stacked" variant.
Method = Literal["slices", "stacked", "unfold"]


@dataclass(frozen=True)
class Window:
    """Square, odd and padded by half its extent, so its center is always in the image."""

    kernel_size: int
    stride: int
    dilation: int

    @property
    def pad(self) -> int:
        return self.kernel_size // 2 * self.dilation

    def get_centers(self, x: Tensor) -> Tensor:
        return x if self.stride == 1 else x[:, :, :: self.stride, :: self.stride]

    def list_tap_views(self, x: Tensor, fill: float = 0) -> list[Tensor]:
        """One N x C x Ho x Wo view for each tap."""
        padded, (height, width) = F.pad(x, [self.pad] * 4, value=fill), x.shape[2:]
        offsets = range(0, 2 * self.pad + 1, self.dilation)
        return [
            padded[:, :, top : top + height : self.stride, left : left + width : self.stride]
            for top in offsets
            for left in offsets
        ]

    def unfold_windows(self, x: Tensor) -> Tensor:
        """N x C x K x Ho x Wo."""
        columns = F.unfold(x, self.kernel_size, self.dilation, self.pad, self.stride)
        return columns.view(*x.shape[:2], -1, *self.get_centers(x).shape[2:])


def find_valid_taps(x: Tensor, window: Window) -> Tensor:
    """1 x K x Ho x Wo: whether each tap is in the image."""
    return torch.cat(window.list_tap_views(x.new_ones(1, 1, *x.shape[2:], dtype=torch.bool)), 1)


def compute_distances(embedding: Tensor, window: Window, method: Method) -> Tensor:
    """L1. Taps outside the image hold values that a mask or a parity then discards."""
    centers = window.get_centers(embedding)
    if method == "unfold":
        return (window.unfold_windows(embedding) - centers[:, :, None]).abs().sum(1)
    taps = window.list_tap_views(embedding)
    zero = embedding.new_zeros(centers[:, 0].shape)
    per_tap = [
        zero if k == len(taps) // 2 else (t - centers).abs().sum(1) for k, t in enumerate(taps)
    ]
    return torch.stack(per_tap, 1)


def compute_mask(distance: Tensor, is_inside: Tensor, hardness: Tensor, mean: bool) -> Tensor:
    weights = torch.where(is_inside, -hardness * distance, -torch.inf).softmax(1)
    return weights * is_inside.sum(1, keepdim=True) if mean else weights


def convolve_masked(
    x: Tensor, tap_mask: Tensor, weights: Tensor, bias: Tensor, window: Window, method: Method
) -> Tensor:
    if method == "unfold":
        columns = (window.unfold_windows(x) * tap_mask[:, None]).flatten(1, 2).flatten(2)
        top = torch.baddbmm(bias[:, None], weights.flatten(1).expand(len(x), -1, -1), columns)
        return top.unflatten(2, tap_mask.shape[2:])
    taps = zip(window.list_tap_views(x), tap_mask.split(1, 1), strict=True)
    if method == "stacked":
        columns = torch.cat([tap * weight for tap, weight in taps], 1)
        return F.conv2d(columns, weights.permute(0, 2, 3, 1).flatten(1)[:, :, None, None], bias)
    top = None
    for (tap, weight), matrix in zip(taps, weights.flatten(2).unbind(2), strict=True):
        part = F.conv2d(tap * weight, matrix[:, :, None, None], bias if top is None else None)
        top = part if top is None else top.add_(part)
    return top


def apply_bilateral_filter(x: Tensor, tap_mask: Tensor, window: Window, method: Method) -> Tensor:
    if method == "unfold":
        return (window.unfold_windows(x) * tap_mask[:, None]).sum(2)
    top = torch.zeros_like(x)
    for tap, weight in zip(window.list_tap_views(x), tap_mask.split(1, 1), strict=True):
        top.addcmul_(tap, weight)
    return top


def compute_parities(labels: Tensor, window: Window, void_label: int) -> tuple[Tensor, Tensor]:
    """Where a pair is counted with the same label, and where with different ones."""
    taps, centers = (
        torch.cat(window.list_tap_views(labels, void_label), 1),
        window.get_centers(labels),
    )
    counted, equal = (taps != void_label) & (centers != void_label), taps == centers
    return counted & equal, counted & ~equal
