"""One class for each layer: its prototxt, seeded arrays, and the reference results."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from support import layer_reference as reference
from support.layer_reference import Masking, Pooling, Window

SAME_3X3 = Window.create_square(3)
POOL_2X2, POOL_3X3 = Pooling(), Pooling((3, 3), pad=(1, 1), round_mode="FLOOR")
MEAN_MASK, SUM_MASK = Masking(normalization="MEAN"), Masking(normalization="SUM")


def format_window(window, extra_fields="", pad=True):
    fields = {"kernel_size": window.kernel, "stride": window.stride, "dilation": window.dilation}
    if pad:
        fields["pad"] = window.pad
    text = " ".join(f"{name}: {y} {name}: {x}" for name, (y, x) in fields.items())
    return f"convolution_param {{ {text} {extra_fields} }}"


def format_pooling(pooling):
    fields = {"kernel": pooling.kernel, "stride": pooling.stride, "pad": pooling.pad}
    text = " ".join(f"{name}_h: {y} {name}_w: {x}" for name, (y, x) in fields.items())
    return f"pooling_param {{ {text} round_mode: {pooling.round_mode} }}"


def format_masking(masking, extra_fields=""):
    return (
        f"seg_aware_param {{ norm: {masking.norm} normalization: {masking.normalization} "
        f"exclude_center: {str(masking.exclude_center).lower()} {extra_fields} }}"
    )


def draw_normal(rng, shape, deviation=1.0):
    """Values that float32 holds exactly, so that one reference serves both precisions."""
    return (deviation * rng.standard_normal(shape)).astype(np.float32).astype(float)


def draw_embedding(rng, shape, norm):
    """Distances are near 1. Values lie on a grid, so a pair is equal or far from equal."""
    images, channels, height, width = shape
    distance_scale = channels if norm == "L1" else np.sqrt(channels)
    embedding = np.round(16 * rng.standard_normal(shape)) / 2 ** np.round(
        np.log2(16 * distance_scale)
    )
    is_flat = rng.random((images, 1, height, width)) < 0.2
    return np.where(is_flat, embedding[:, :, :1, :1], embedding)


@dataclass(frozen=True, kw_only=True)
class Case:
    """Subclasses define `layer_type`, `settings`, `bottoms`, `forward` and `backward`."""

    shape: tuple[int, ...]  # Of the first bottom.
    seed: int = 0

    def create_rng(self, stream):
        return np.random.default_rng([self.seed, *stream.encode()])

    @property
    def blobs(self):
        return {}

    @property
    def arrays(self):
        return self.bottoms | self.blobs

    @property
    def differentiable(self):
        return [name for name in self.expected if name != "top"]

    @cached_property
    def top(self):
        return self.forward(**self.arrays)

    @cached_property
    def top_diff(self):
        return draw_normal(self.create_rng("top_diff"), np.shape(self.top))

    @cached_property
    def expected(self):
        return {"top": self.top} | self.backward(self.top_diff, **self.arrays)

    def get_error_scale(self, name):
        """Return the magnitude of the terms that cancel in result `name`: its rounding scale."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class Im2Dist(Case):
    layer_type = "Im2Dist"
    window: Window = SAME_3X3
    norm: str = "L1"

    @property
    def settings(self):
        return f"{format_window(self.window)} im2dist_param {{ norm: {self.norm} }}"

    @cached_property
    def bottoms(self):
        return {"embedding": draw_embedding(self.create_rng("embedding"), self.shape, self.norm)}

    def forward(self, embedding):
        return reference.compute_distances(embedding, self.window, self.norm)

    def backward(self, diff, embedding):
        return {
            "embedding": reference.compute_distances_gradient(
                diff, embedding, self.window, self.norm
            )
        }


@dataclass(frozen=True, kw_only=True)
class Im2Parity(Case):
    layer_type = "Im2Parity"
    window: Window = SAME_3X3
    ignore_label: int = 255

    @property
    def settings(self):
        ignored = f"im2parity_param {{ ignore_label: {self.ignore_label} }}"
        return f"{format_window(self.window)} {ignored}"

    @cached_property
    def bottoms(self):
        return {"labels": self.create_rng("labels").choice([0.0, 1, 255, 256, 65535], self.shape)}

    def forward(self, labels):
        return reference.compute_parities(labels, self.window, self.ignore_label)

    def backward(self, diff, labels):
        return {}


@dataclass(frozen=True, kw_only=True)
class EmbeddingLoss(Case):
    layer_type = "EmbeddingLoss"
    alpha: float = 0.5
    beta: float = 2
    balance: bool = False
    normalization: str = "VALID"

    @property
    def settings(self):
        return (
            f"embedding_loss_param {{ alpha: {self.alpha} beta: {self.beta} "
            f"balance: {str(self.balance).lower()} }} "
            f"loss_param {{ normalization: {self.normalization} }}"
        )

    @cached_property
    def bottoms(self):
        rng = self.create_rng("bottoms")
        # Images differ in their distribution of parities, and some lack one parity.
        distributions = [(0.2, 0.1, 0.7), (0.1, 0.6, 0.3), (0.3, 0, 0.7), (0.5, 0.5, 0), (1, 0, 0)]
        probabilities = [distributions[0], *rng.choice(distributions, self.shape[0] - 1)]
        return {
            "distances": (rng.integers(0, 3 * 256, self.shape) + 0.5) / 256,  # Never at a margin.
            "parities": np.stack(
                [rng.choice([-1.0, 0, 1], self.shape[1:], p=p) for p in probabilities]
            ),
        }

    @property
    def options(self):
        return self.alpha, self.beta, self.balance, self.normalization

    def forward(self, distances, parities):
        return reference.compute_embedding_loss(distances, parities, *self.options)

    def backward(self, diff, distances, parities):
        gradient = reference.compute_embedding_loss_gradient(
            diff, distances, parities, *self.options
        )
        return {"distances": gradient}


@dataclass(frozen=True, kw_only=True)
class Convolution(Case):
    layer_type = "Convolution"
    window: Window = SAME_3X3
    filters: int = 4
    groups: int = 1
    bias: bool = True
    engine: str = "DEFAULT"

    @property
    def settings(self):
        return format_window(
            self.window,
            f"num_output: {self.filters} group: {self.groups} "
            f"bias_term: {str(self.bias).lower()} engine: {self.engine}",
        )

    @cached_property
    def bottoms(self):
        return {"x": draw_normal(self.create_rng("x"), self.shape)}

    @cached_property
    def blobs(self):
        rng, shape = self.create_rng("blobs"), (self.shape[1] // self.groups, *self.window.kernel)
        weights = {"weights": draw_normal(rng, (self.filters, *shape), np.prod(shape) ** -0.5)}
        return weights | ({"bias": draw_normal(rng, self.filters)} if self.bias else {})

    def forward(self, x, weights, bias=0):
        return reference.compute_convolution(
            x, self.window.compute_inside_mask(x.shape[2:]), weights, bias, self.window
        )

    def backward(self, diff, x, weights, bias=0):
        inside = self.window.compute_inside_mask(x.shape[2:])
        x, _, weights, bias = reference.compute_convolution_gradients(
            diff, x, inside, weights, self.window
        )
        return {"x": x, "weights": weights} | ({"bias": bias} if self.bias else {})

    def get_error_scale(self, name):
        return np.sqrt(self.top.size / self.filters) if name == "bias" else 0.1


@dataclass(frozen=True, kw_only=True)
class Deconvolution(Convolution):
    layer_type = "Deconvolution"

    @cached_property
    def blobs(self):
        rng, shape = self.create_rng("blobs"), (self.filters // self.groups, *self.window.kernel)
        deviation = (self.shape[1] // self.groups * self.window.taps) ** -0.5
        weights = {"weights": draw_normal(rng, (self.shape[1], *shape), deviation)}
        return weights | ({"bias": draw_normal(rng, self.filters)} if self.bias else {})

    def forward(self, x, weights, bias=0):
        return reference.compute_deconvolution(x, weights, bias, self.window, self.groups)

    def backward(self, diff, x, weights, bias=0):
        x, weights, bias = reference.compute_deconvolution_gradients(diff, x, weights, self.window)
        return {"x": x, "weights": weights} | ({"bias": bias} if self.bias else {})


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Case):
    layer_type = "BatchNorm"
    use_global_stats: bool = False
    eps: float = 2.0**-6
    input_mean: float = 1

    @property
    def settings(self):
        use_global_stats = str(self.use_global_stats).lower()
        return f"batch_norm_param {{ use_global_stats: {use_global_stats} eps: {self.eps} }}"

    @cached_property
    def bottoms(self):
        return {
            "x": np.round(64 * draw_normal(self.create_rng("x"), self.shape)) / 64 + self.input_mean
        }

    @cached_property
    def blobs(self):
        means, deviations = draw_normal(self.create_rng("blobs"), (2, self.shape[1]))
        return {"mean_sum": means, "variance_sum": abs(deviations), "weight_sum": np.array([1.5])}

    def get_stored_statistics(self, mean_sum, variance_sum, weight_sum):
        return (mean_sum / weight_sum, variance_sum / weight_sum) if self.use_global_stats else None

    def forward(self, x, **sums):
        return reference.compute_batch_norm(x, self.get_stored_statistics(**sums), self.eps)

    def backward(self, diff, x, **sums):
        statistics = self.get_stored_statistics(**sums)
        return {"x": reference.compute_batch_norm_gradient(diff, x, statistics, self.eps)}

    def get_error_scale(self, name):
        return self.input_mean


@dataclass(frozen=True, kw_only=True)
class Bias(Case):
    """The operand spans `axis_count` axes from `axis` on, and is a parameter or a second bottom."""

    layer_type = "Bias"
    operand_name = "bias"
    axis: int = 1
    axis_count: int = 1
    operand_is_bottom: bool = False

    @property
    def settings(self):
        return f"bias_param {{ axis: {self.axis} num_axes: {self.axis_count} }}"

    @property
    def operand_shape(self):
        return self.shape[self.axis :][: self.axis_count]

    def draw_operand(self, name):
        return {name: np.asarray(draw_normal(self.create_rng(name), self.operand_shape))}

    @cached_property
    def bottoms(self):
        operand = self.draw_operand(self.operand_name) if self.operand_is_bottom else {}
        return {"x": draw_normal(self.create_rng("x"), self.shape)} | operand

    @cached_property
    def blobs(self):
        return {} if self.operand_is_bottom else self.draw_operand(self.operand_name)

    def broadcast_operand(self, operand):
        return reference.broadcast_from_axis(operand, self.axis, len(self.shape))

    def sum_to_operand(self, array):
        return reference.sum_to_operand(array, self.axis, self.operand_shape)

    def forward(self, x, bias):
        return x + self.broadcast_operand(bias)

    def backward(self, diff, x, bias):
        return {"x": diff, "bias": self.sum_to_operand(diff)}

    def get_error_scale(self, name):
        return 0.1 if name in ("top", "x") else np.sqrt(self.top.size / np.prod(self.operand_shape))


@dataclass(frozen=True, kw_only=True)
class Scale(Bias):
    layer_type = "Scale"
    operand_name = "scale"
    bias: bool = True

    @property
    def settings(self):
        axes = f"axis: {self.axis} num_axes: {self.axis_count}"
        return f"scale_param {{ {axes} bias_term: {str(self.bias).lower()} }}"

    @cached_property
    def blobs(self):
        return super().blobs | (self.draw_operand("bias") if self.bias else {})

    def forward(self, x, scale, bias=0):
        return x * self.broadcast_operand(scale) + self.broadcast_operand(bias)

    def backward(self, diff, x, scale, bias=0):
        gradients = {
            "x": diff * self.broadcast_operand(scale),
            "scale": self.sum_to_operand(diff * x),
        }
        return gradients | ({"bias": self.sum_to_operand(diff)} if self.bias else {})


@dataclass(frozen=True, kw_only=True)
class Eltwise(Case):
    layer_type = "Eltwise"
    coefficients: tuple[float, ...] = (1, 1)

    @property
    def settings(self):
        return f"eltwise_param {{ coeff: {list(self.coefficients)} }}"

    @cached_property
    def bottoms(self):
        names = [f"x{index}" for index in range(len(self.coefficients))]
        return {name: draw_normal(self.create_rng(name), self.shape) for name in names}

    def forward(self, **bottoms):
        return sum(c * x for c, x in zip(self.coefficients, bottoms.values(), strict=True))

    def backward(self, diff, **bottoms):
        return {name: c * diff for c, name in zip(self.coefficients, bottoms, strict=True)}

    def get_error_scale(self, name):
        return 1.0


@dataclass(frozen=True, kw_only=True)
class Masked(Case):
    """Base class of the masked layers."""

    window: Window = SAME_3X3
    masking: Masking = MEAN_MASK
    dimensions: int = 3
    hardness: float = 0.75
    embedding_scale: float = 1

    @cached_property
    def bottoms(self):
        shape = (self.shape[0], self.dimensions, *self.shape[2:])
        embedding = draw_embedding(self.create_rng("embedding"), shape, self.masking.norm)
        return {
            "x": draw_normal(self.create_rng("x"), self.shape),
            "embedding": self.embedding_scale * embedding,
        }

    def compute_mask(self, embedding, hardness):
        return reference.compute_mask(embedding, hardness, self.window, self.masking)

    def compute_mask_gradients(self, diff, embedding, hardness):
        gradients = reference.compute_mask_gradients(
            diff, embedding, hardness, self.window, self.masking
        )
        return dict(zip(["embedding", "hardness"], gradients, strict=True))

    def get_error_scale(self, name):
        error_scales = {
            "hardness": np.linalg.norm(self.top_diff * self.top) * self.embedding_scale,
            "bias": np.sqrt(self.top[:, 0].size),
            "embedding": abs(self.hardness),
        }
        return error_scales.get(name, 0.1)


@dataclass(frozen=True, kw_only=True)
class SegAwareConv(Masked):
    layer_type = "SegAwareConv"
    filters: int = 4
    groups: int = 1
    bias: bool = True

    @cached_property
    def plain(self):
        """The Convolution that has the same input, weights and top gradient."""
        names = ["shape", "seed", "window", "filters", "groups", "bias"]
        return Convolution(**{name: getattr(self, name) for name in names})

    @property
    def settings(self):
        return f"{self.plain.settings} {format_masking(self.masking)}"

    @property
    def blobs(self):
        return self.plain.blobs | {"hardness": np.array([self.hardness], float)}

    def forward(self, x, embedding, weights, hardness, bias=0):
        return reference.compute_convolution(
            x, self.compute_mask(embedding, hardness), weights, bias, self.window
        )

    def backward(self, diff, x, embedding, weights, hardness, bias=0):
        x, mask, weights, bias = reference.compute_convolution_gradients(
            diff, x, self.compute_mask(embedding, hardness), weights, self.window
        )
        gradients = {"x": x, "weights": weights} | ({"bias": bias} if self.bias else {})
        return gradients | self.compute_mask_gradients(mask, embedding, hardness)


@dataclass(frozen=True, kw_only=True)
class PerFilterConv(SegAwareConv):
    """Each filter equals that of a layer with its hardness, which is one of three values."""

    @property
    def settings(self):
        return super().settings.replace("seg_aware_param {", "seg_aware_param { per_filter: true")

    @cached_property
    def blobs(self):
        hardness = self.create_rng("hardness").choice([self.hardness, 0.5, -0.25], self.filters)
        return SegAwareConv(**self.options).blobs | {"hardness": hardness}

    @property
    def options(self):
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def forward(self, hardness, **arrays):
        shared = super().forward
        return sum(
            shared(hardness=np.array([value]), **arrays) * (hardness == value)[:, None, None]
            for value in np.unique(hardness)
        )

    def backward(self, diff, hardness, x, embedding, weights, bias=0):
        total = {"hardness": np.zeros_like(hardness)}
        distances = reference.compute_distances(embedding, self.window, self.masking.norm)
        for value in np.unique(hardness):
            is_selected, shared_hardness = hardness == value, np.array([value])
            gradients = super().backward(
                diff * is_selected[:, None, None], x, embedding, weights, shared_hardness, bias
            )
            total |= {
                name: total.get(name, 0) + gradients[name]
                for name in gradients
                if name != "hardness"
            }
            mask = self.compute_mask(embedding, shared_hardness)
            slope = reference.compute_mask_derivative(mask, distances, self.masking)
            by_filter = diff * reference.compute_convolution(x, slope, weights, 0, self.window)
            total["hardness"][is_selected] = by_filter.sum(axis=(0, 2, 3))[is_selected]
        return total


@dataclass(frozen=True, kw_only=True)
class SegAwareCRF(Masked):
    layer_type = "SegAwareCRF"
    masking: Masking = SUM_MASK
    iterations: int = 2
    spatial_kernel: int = 3
    spatial_masking = Masking("SQUARED_L2", "SUM", exclude_center=True)

    @property
    def settings(self):
        masking = format_masking(self.masking, f"iterations: {self.iterations}")
        spatial = f"seg_aware_crf_param {{ spatial_kernel_size: {self.spatial_kernel} }}"
        return f"{format_window(self.window)} {masking} {spatial}"

    @cached_property
    def blobs(self):
        # Weak enough that a mask which sums to its taps does not make the steps chaotic.
        deviation = 1 if self.masking.normalization == "SUM" else 2 / self.window.taps
        classes = self.shape[1]
        return {
            "bilateral": draw_normal(self.create_rng("bilateral"), (classes, classes), deviation),
            "spatial": draw_normal(self.create_rng("spatial"), (classes, classes)),
            "hardness": np.array([self.hardness], float),
            "spatial_hardness": np.array([0.375]),
        }

    def build_spatial_mask_arguments(self, hardness):
        positions = np.tile(np.indices(self.shape[2:], float), (self.shape[0], 1, 1, 1))
        return positions, hardness, Window.create_square(self.spatial_kernel), self.spatial_masking

    def build_terms(self, embedding, bilateral, spatial, hardness, spatial_hardness):
        gaussian = reference.compute_mask(*self.build_spatial_mask_arguments(spatial_hardness))
        return [
            (bilateral, self.compute_mask(embedding, hardness), self.window),
            (spatial, gaussian, Window.create_square(self.spatial_kernel)),
        ]

    def forward(self, x, **arrays):
        return reference.compute_crf(x, self.build_terms(**arrays), self.iterations)

    def backward(self, diff, x, **arrays):
        x, matrices, masks = reference.compute_crf_gradients(
            diff, x, self.build_terms(**arrays), self.iterations
        )
        gaussian = self.build_spatial_mask_arguments(arrays["spatial_hardness"])
        return self.compute_mask_gradients(masks[0], arrays["embedding"], arrays["hardness"]) | {
            "x": x,
            "bilateral": matrices[0],
            "spatial": matrices[1],
            "spatial_hardness": reference.compute_mask_gradients(masks[1], *gaussian)[1],
        }

    def get_error_scale(self, name):
        return super().get_error_scale("hardness" if name == "spatial_hardness" else name)


@dataclass(frozen=True, kw_only=True)
class SegAwareBilateral(Masked):
    layer_type = "SegAwareBilateral"
    masking: Masking = SUM_MASK
    iterations: int = 1
    has_explicit_pad: bool = True

    @property
    def settings(self):
        masking = format_masking(self.masking, f"iterations: {self.iterations}")
        return f"{format_window(self.window, pad=self.has_explicit_pad)} {masking}"

    @property
    def blobs(self):
        return {"hardness": np.array([self.hardness], float)}

    def forward(self, x, embedding, hardness):
        return reference.compute_bilateral(
            x, self.compute_mask(embedding, hardness), self.window, self.iterations
        )

    def backward(self, diff, x, embedding, hardness):
        x, mask = reference.compute_bilateral_gradients(
            diff, x, self.compute_mask(embedding, hardness), self.window, self.iterations
        )
        return {"x": x} | self.compute_mask_gradients(mask, embedding, hardness)


@dataclass(frozen=True, kw_only=True)
class Interp(Case):
    layer_type = "Interp"
    zoom: int | None = None
    shrink: int | None = None
    size: tuple[int, int] | tuple[None, None] = (None, None)
    size_from_bottom: bool = False
    pad_beg: int = 0
    pad_end: int = 0
    subsample: bool = False
    align_corners: bool = True

    @property
    def settings(self):
        fields = {"zoom_factor": self.zoom, "shrink_factor": self.shrink}
        fields |= {"pad_beg": self.pad_beg, "pad_end": self.pad_end}
        fields["mode"] = "SUBSAMPLE" if self.subsample else None
        fields["align_corners"] = None if self.align_corners else "false"
        if not self.size_from_bottom:
            fields["height"], fields["width"] = self.size
        text = " ".join(f"{name}: {value}" for name, value in fields.items() if value)
        return f"interp_param {{ {text} }}"

    @cached_property
    def bottoms(self):
        like = {"like": np.zeros((self.shape[0], 2, *self.size))} if self.size_from_bottom else {}
        return {"x": draw_normal(self.create_rng("x"), self.shape)} | like

    @property
    def matrices(self):
        options = self.zoom or 1, self.shrink or 1, self.pad_beg, self.pad_end, self.subsample
        options += (self.align_corners,)
        axes = zip(self.shape[2:], self.size, strict=True)
        return [reference.build_interp_matrix(size, outputs, *options) for size, outputs in axes]

    def forward(self, x, like=None):
        return reference.compute_interp(x, *self.matrices)

    def backward(self, diff, x, like=None):
        return {"x": reference.compute_interp_gradient(diff, *self.matrices)}


@dataclass(frozen=True, kw_only=True)
class Pooled(Case):
    """Base class of NormPool and Unpool. `shape` is that of the pooling's input."""

    pooling: Pooling = POOL_2X2

    @property
    def settings(self):
        return format_pooling(self.pooling)


@dataclass(frozen=True, kw_only=True)
class NormPool(Pooled):
    """With one top. test_unpooling.py adds the second."""

    layer_type = "NormPool"

    @cached_property
    def bottoms(self):
        x = draw_normal(self.create_rng("x"), self.shape)
        return {"x": np.where(abs(x) < 0.25, 0, x)}  # A window's norm is 0 or at least 0.25.

    def forward(self, x):
        return reference.compute_norm_pool(x, self.pooling)[0]

    def backward(self, diff, x):
        return {"x": reference.compute_norm_pool_gradient(diff, 0, x, self.pooling)}


@dataclass(frozen=True, kw_only=True)
class Unpool(Pooled):
    layer_type = "Unpool"
    indexed: bool = False

    @cached_property
    def bottoms(self):
        rng, pixels = self.create_rng("bottoms"), self.pooling.compute_pixel_indices(self.shape[2:])
        mask = draw_normal(rng, (*self.shape[:2], *pixels.shape[2:]))
        if self.indexed:  # A tap in the padding gives -1.
            mask = np.take_along_axis(pixels, mask.argmax(axis=2, keepdims=True), 2)[:, :, 0]
        return {
            "values": draw_normal(rng, (*self.shape[:2], *pixels.shape[3:])),
            "mask": mask,
            "like": np.zeros(self.shape),
        }

    def build_arguments(self, mask):
        size = self.shape[2:]
        coefficients = (
            mask[:, :, None] == self.pooling.compute_pixel_indices(size) if self.indexed else mask
        )
        return coefficients, self.pooling, size

    def forward(self, values, mask, like):
        return reference.compute_unpool(values, *self.build_arguments(mask))

    def backward(self, diff, values, mask, like):
        values, mask = reference.compute_unpool_gradients(diff, values, *self.build_arguments(mask))
        return {"values": values} | ({} if self.indexed else {"mask": mask})


@dataclass(frozen=True, kw_only=True)
class SoftmaxWithLoss(Case):
    layer_type = "SoftmaxWithLoss"
    weighted: bool = False
    compensated: bool = False
    ignore_label: int | None = 255
    normalization: str = "VALID"

    @cached_property
    def class_weights(self):
        classes = self.shape[1]
        return (
            self.create_rng("weights").integers(0, 16, classes) / 4
            if self.weighted
            else [1] * classes
        )

    @property
    def settings(self):
        ignored = "" if self.ignore_label is None else f"ignore_label: {self.ignore_label}"
        weights = " ".join(f"class_weight: {weight}" for weight in self.class_weights)
        weights += " compensate_weights: true" * self.compensated
        return f"loss_param {{ {ignored} normalization: {self.normalization} }}" + (
            f" softmax_with_loss_param {{ {weights} }}" if self.weighted else ""
        )

    @cached_property
    def bottoms(self):
        rng = self.create_rng("bottoms")
        labels = rng.integers(0, self.shape[1], (self.shape[0], 1, *self.shape[2:])).astype(float)
        if self.ignore_label is not None:
            labels[rng.random(labels.shape) < 0.2] = self.ignore_label
        return {"scores": draw_normal(rng, self.shape, 3), "labels": labels}

    @property
    def options(self):
        return self.class_weights, self.ignore_label, self.normalization

    @property
    def offsets(self):
        weights = np.reshape(self.class_weights, (-1, 1, 1))
        return np.log(np.where(weights > 0, weights, 1)) if self.compensated else 0

    def forward(self, scores, labels):
        return reference.compute_softmax_loss(scores + self.offsets, labels, *self.options)

    def backward(self, diff, scores, labels):
        scores = scores + self.offsets
        return {
            "scores": reference.compute_softmax_loss_gradient(diff, scores, labels, *self.options)
        }

    def get_error_scale(self, name):
        return 0.1 if name == "top" else 0.1 / self.bottoms["labels"].size


@dataclass(frozen=True, kw_only=True)
class DiceLoss(Case):
    layer_type = "DiceLoss"
    ignore_label: int | None = 255
    smoothing: float = 1
    skip_absent_classes: bool = True

    @property
    def settings(self):
        ignored = "" if self.ignore_label is None else f"ignore_label: {self.ignore_label}"
        return (
            f"loss_param {{ {ignored} }} dice_loss_param {{ smoothing: {self.smoothing} "
            f"skip_absent_classes: {str(self.skip_absent_classes).lower()} }}"
        )

    @cached_property
    def bottoms(self):
        case = SoftmaxWithLoss(shape=self.shape, seed=self.seed, ignore_label=self.ignore_label)
        labels = case.bottoms["labels"]
        labels[0][labels[0] == 1] = 0  # The first image lacks a class.
        return case.bottoms

    @property
    def options(self):
        return self.ignore_label, self.smoothing, self.skip_absent_classes

    def forward(self, scores, labels):
        return reference.compute_dice_loss(scores, labels, *self.options)

    def backward(self, diff, scores, labels):
        return {"scores": reference.compute_dice_gradient(diff, scores, labels, *self.options)}

    def get_error_scale(self, name):
        return 0.1 if name == "top" else 0.1 / self.bottoms["labels"].size


@dataclass(frozen=True, kw_only=True)
class InnerProduct(Case):
    layer_type = "InnerProduct"
    outputs: int
    transpose: bool = False

    @property
    def settings(self):
        transpose = str(self.transpose).lower()
        return f"inner_product_param {{ num_output: {self.outputs} transpose: {transpose} }}"

    @cached_property
    def bottoms(self):
        return {"x": draw_normal(self.create_rng("x"), self.shape)}

    @cached_property
    def blobs(self):
        rng, depth = self.create_rng("blobs"), self.shape[1]
        weights = draw_normal(rng, (self.outputs, depth), depth**-0.5)
        return {"weights": self.apply_transpose(weights), "bias": draw_normal(rng, self.outputs)}

    def apply_transpose(self, weights):
        return weights.T if self.transpose else weights

    def forward(self, x, weights, bias):
        return x @ self.apply_transpose(weights).T + bias

    def backward(self, diff, x, weights, bias):
        return {
            "x": diff @ self.apply_transpose(weights),
            "weights": self.apply_transpose(diff.T @ x),
            "bias": diff.sum(axis=0),
        }

    def get_error_scale(self, name):
        return np.sqrt(self.shape[0]) if name == "bias" else 0.1
