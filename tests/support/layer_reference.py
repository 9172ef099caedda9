"""The layers in plain float64 NumPy: slow and unrolled, but a direct form of the formulas.

Blobs are N x C x H x W. A gradient function takes the top's gradient, then the forward arguments.
"""

import math
from dataclasses import dataclass

import numpy as np

SAME, DIFFERENT, NOT_COUNTED = 1, 0, -1
NORM_FLOOR = 1e-4


@dataclass(frozen=True)
class Window:
    """Each field is (y, x)."""

    kernel: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)

    @classmethod
    def create_square(cls, kernel=3, stride=1, pad=None, dilation=1):
        pad = dilation * (kernel - 1) // 2 if pad is None else pad
        return cls(*((value, value) for value in (kernel, stride, pad, dilation)))

    @property
    def taps(self):
        return self.kernel[0] * self.kernel[1]

    @property
    def center(self):
        return self.kernel[0] // 2 * self.kernel[1] + self.kernel[1] // 2

    def compute_output_size(self, size):
        axes = zip(size, self.kernel, self.stride, self.pad, self.dilation, strict=True)
        return tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)

    def _iterate_tap_slices(self, size):
        """For each tap, the rows and columns of the padded input that it reads."""
        for tap in np.ndindex(self.kernel):
            axes = zip(tap, self.compute_output_size(size), self.stride, self.dilation, strict=True)
            yield tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes)

    def unfold_windows(self, x):
        """N x C x K x Ho x Wo, with 0 in the padding."""
        padded = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in self.pad)])
        return np.stack(
            [padded[:, :, r, c] for r, c in self._iterate_tap_slices(x.shape[2:])], axis=2
        )

    def fold_windows(self, columns, size):
        """The transpose of `unfold_windows`."""
        (height, width), (top, left) = size, self.pad
        padded = np.zeros((*columns.shape[:2], height + 2 * top, width + 2 * left))
        for tap, (rows, cols) in enumerate(self._iterate_tap_slices(size)):
            padded[:, :, rows, cols] += columns[:, :, tap]
        return padded[:, :, top : top + height, left : left + width]

    def compute_inside_mask(self, size):
        """Return 1 x K x Ho x Wo flags: whether each tap is inside the image."""
        return self.unfold_windows(np.ones((1, 1, *size), bool))[0]

    def compute_paired_mask(self, size):
        inside = self.compute_inside_mask(size)
        return inside & inside[:, [self.center]]


@dataclass(frozen=True)
class Pooling:
    """The windows of upstream's Pooling. Each pair is (y, x)."""

    kernel: tuple[int, int] = (2, 2)
    stride: tuple[int, int] = (2, 2)
    pad: tuple[int, int] = (0, 0)
    round_mode: str = "CEIL"

    def _compute_covered_size(self, size):
        """The size of a padded input that the windows fill exactly."""
        round_function = {"CEIL": math.ceil, "FLOOR": math.floor}[self.round_mode]
        for n, k, s, p in zip(size, self.kernel, self.stride, self.pad, strict=True):
            last = round_function((n + 2 * p - k) / s)
            yield (last - (any(self.pad) and last * s >= n + p)) * s + k

    def unfold_windows(self, x):
        """N x C x K x Ho x Wo, with 0 outside the image."""
        height, width = self._compute_covered_size(x.shape[2:])
        padded = np.pad(x, [(0, 0), (0, 0), (self.pad[0], height), (self.pad[1], width)])
        return Window(self.kernel, self.stride, (0, 0)).unfold_windows(
            padded[:, :, :height, :width]
        )

    def fold_windows(self, columns, size):
        """The transpose of `unfold_windows`."""
        covered = Window(self.kernel, self.stride, (0, 0)).fold_windows(
            columns, [*self._compute_covered_size(size)]
        )
        padded = np.pad(covered, [(0, 0), (0, 0), (0, size[0]), (0, size[1])])
        return padded[:, :, self.pad[0] :, self.pad[1] :][:, :, : size[0], : size[1]]

    def compute_pixel_indices(self, size):
        """1 x 1 x K x Ho x Wo: each tap's index in its plane, or -1 outside."""
        return self.unfold_windows(np.arange(1.0, math.prod(size) + 1).reshape(1, 1, *size)) - 1


def _divide_or_zero(numerator, denominator):
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _compute_differences(embedding, window):
    taps = window.unfold_windows(embedding)
    return (taps[:, :, [window.center]] - taps) * window.compute_paired_mask(embedding.shape[2:])


def compute_distances(embedding, window, norm):
    differences = _compute_differences(embedding, window)
    if norm == "L1":
        return np.abs(differences).sum(axis=1)
    squares = np.square(differences).sum(axis=1)
    return {"L2": np.sqrt(squares), "SQUARED_L2": squares}[norm]


def compute_distances_gradient(top_diff, embedding, window, norm):
    differences = _compute_differences(embedding, window)
    if norm == "L1":
        slopes = np.sign(differences)
    elif norm == "L2":
        slopes = _divide_or_zero(differences, compute_distances(embedding, window, norm)[:, None])
    else:
        slopes = 2 * differences
    at_center = top_diff[:, None] * slopes
    columns = -at_center
    columns[:, :, window.center] += at_center.sum(axis=2)
    return window.fold_windows(columns, embedding.shape[2:])


def compute_parities(labels, window, ignore_label):
    taps = window.unfold_windows(labels)[:, 0]
    center = taps[:, [window.center]]
    counted = (
        window.compute_paired_mask(labels.shape[2:])
        & (taps != ignore_label)
        & (center != ignore_label)
    )
    return np.where(counted, np.where(taps == center, SAME, DIFFERENT), NOT_COUNTED).astype(float)


def _normalize_weights(weights, normalization):
    """A loss's weight on each entry after `loss_param`'s normalization."""
    divisor = {"VALID": weights.sum(), "FULL": weights.size, "BATCH_SIZE": len(weights), "NONE": 1}
    return _divide_or_zero(weights, divisor[normalization])


def _compute_pair_weights(parity, balance, normalization):
    weights = (parity != NOT_COUNTED).astype(float)
    for image, weight in zip(parity, weights, strict=True):
        categories = [image == SAME, image == DIFFERENT]
        if balance and all(is_in_category.any() for is_in_category in categories):
            half = weight.sum() / 2
            for is_in_category in categories:
                weight[is_in_category] = half / is_in_category.sum()
    return _normalize_weights(weights, normalization)


def _compute_hinges(distance, parity, alpha, beta):
    return np.maximum(np.where(parity == SAME, distance - alpha, beta - distance), 0)


def compute_embedding_loss(distance, parity, alpha, beta, balance, normalization):
    """Thesis Eq. 3.1 and 3.2."""
    weights = _compute_pair_weights(parity, balance, normalization)
    return np.sum(weights * _compute_hinges(distance, parity, alpha, beta))


def compute_embedding_loss_gradient(
    top_diff, distance, parity, alpha, beta, balance, normalization
):
    slopes = np.where(parity == SAME, 1, -1) * (_compute_hinges(distance, parity, alpha, beta) > 0)
    return top_diff * _compute_pair_weights(parity, balance, normalization) * slopes


@dataclass(frozen=True)
class Masking:
    norm: str = "L1"
    normalization: str = "MEAN"
    exclude_center: bool = False


def compute_mask(embedding, hardness, window, masking):
    """Return the N x K x Ho x Wo mask of thesis Eq. 3.3."""
    distance = compute_distances(embedding, window, masking.norm)
    inside = window.compute_inside_mask(embedding.shape[2:])
    if masking.exclude_center:
        inside[:, window.center] = False
    exponents = np.where(inside, -hardness * distance, -np.inf)
    if masking.normalization == "NONE":
        return np.exp(exponents)
    max_exponents = np.where(inside.any(axis=1), exponents.max(axis=1), 0)[:, None]
    affinities = np.exp(exponents - max_exponents)
    fractions = _divide_or_zero(affinities, affinities.sum(axis=1, keepdims=True))
    return fractions * {"SUM": 1, "MEAN": inside.sum(axis=1, keepdims=True)}[masking.normalization]


def compute_mask_gradients(top_diff, embedding, hardness, window, masking):
    """The gradients of the embedding and of the hardness."""
    weights = compute_mask(embedding, hardness, window, masking)
    if masking.normalization != "NONE":
        fractions = _divide_or_zero(weights, weights.sum(axis=1, keepdims=True))
        top_diff = top_diff - (fractions * top_diff).sum(axis=1, keepdims=True)
    exponents_diff = weights * top_diff
    hardness_diff = -np.sum(exponents_diff * compute_distances(embedding, window, masking.norm))
    embedding_diff = compute_distances_gradient(
        -hardness * exponents_diff, embedding, window, masking.norm
    )
    return embedding_diff, np.array([hardness_diff])


def compute_mask_derivative(weights, distance, masking):
    """A mask's derivative with respect to its hardness."""
    if masking.normalization != "NONE":
        fractions = _divide_or_zero(weights, weights.sum(axis=1, keepdims=True))
        distance = distance - (fractions * distance).sum(axis=1, keepdims=True)
    return -weights * distance


def _reshape_to_matrices(columns, weights):
    """Columns as N x G x (C/G K) x P, and weights as G x F/G x (C/G K)."""
    images, channels = columns.shape[:2]
    groups, depth = channels // weights.shape[1], weights[0].size
    return columns.reshape(images, groups, depth, -1), weights.reshape(groups, -1, depth)


def compute_convolution(x, tap_mask, weights, bias, window):
    """Thesis Eq. 3.5, given the mask. The weights' shape gives the groups."""
    columns, matrix = _reshape_to_matrices(window.unfold_windows(x) * tap_mask[:, None], weights)
    top = (matrix @ columns).reshape(len(x), len(weights), *window.compute_output_size(x.shape[2:]))
    return top + np.reshape(bias, (-1, 1, 1))


def compute_convolution_gradients(top_diff, x, tap_mask, weights, window):
    """The gradients of the input, the mask, the weights and the bias."""
    taps = window.unfold_windows(x)
    columns, matrix = _reshape_to_matrices(taps * tap_mask[:, None], weights)
    grouped_diff = top_diff.reshape(len(x), *matrix.shape[:2], -1)
    columns_diff = (matrix.swapaxes(-1, -2) @ grouped_diff).reshape(taps.shape)
    return (
        window.fold_windows(columns_diff * tap_mask[:, None], x.shape[2:]),
        (columns_diff * taps).sum(axis=1),
        (grouped_diff @ columns.swapaxes(-1, -2)).sum(axis=0).reshape(weights.shape),
        top_diff.sum(axis=(0, 2, 3)),
    )


def compute_deconvolution(x, weights, bias, window, groups):
    """The transpose of the convolution from the top to `x`, plus the bias."""
    axes = zip(x.shape[2:], window.kernel, window.stride, window.pad, window.dilation, strict=True)
    size = tuple(s * (n - 1) + d * (k - 1) + 1 - 2 * p for n, k, s, p, d in axes)
    zeros = np.zeros((len(x), groups * weights.shape[1], *size))
    top = compute_convolution_gradients(
        x, zeros, window.compute_inside_mask(size), weights, window
    )[0]
    return top + np.reshape(bias, (-1, 1, 1))


def compute_deconvolution_gradients(top_diff, x, weights, window):
    """The gradients of the input, the weights and the bias."""
    inside = window.compute_inside_mask(top_diff.shape[2:])
    return (
        compute_convolution(top_diff, inside, weights, 0, window),
        compute_convolution_gradients(x, top_diff, inside, weights, window)[2],
        top_diff.sum(axis=(0, 2, 3)),
    )


def broadcast_from_axis(operand, axis, ndim):
    """Reshape a scale or a bias so that its first axis is `axis` of an array with `ndim` axes."""
    return np.reshape(operand, np.shape(operand) + (1,) * (ndim - axis % ndim - np.ndim(operand)))


def sum_to_operand(array, axis, operand_shape):
    """The transpose of `broadcast_from_axis`."""
    first = axis % array.ndim
    return array.sum(axis=(*range(first), *range(first + len(operand_shape), array.ndim)))


def average_channels(x):
    return x.mean(axis=(0, *range(2, x.ndim)), keepdims=True)


def compute_statistics(x, stored_statistics):
    """Return the stored (mean, variance), or the batch's if `stored_statistics` is None."""
    if stored_statistics is not None:
        return (broadcast_from_axis(array, 1, x.ndim) for array in stored_statistics)
    mean = average_channels(x)
    return mean, average_channels((x - mean) ** 2)


def compute_batch_norm(x, stored_statistics, eps):
    mean, variance = compute_statistics(x, stored_statistics)
    return (x - mean) / np.sqrt(variance + eps)


def compute_batch_norm_gradient(top_diff, x, stored_statistics, eps):
    _, variance = compute_statistics(x, stored_statistics)
    if stored_statistics is None:
        top = compute_batch_norm(x, None, eps)
        top_diff = top_diff - average_channels(top_diff) - top * average_channels(top_diff * top)
    return top_diff / np.sqrt(variance + eps)


def compute_bilateral(x, tap_mask, window, iterations):
    """Thesis Eq. 3.4, given the mask."""
    for _ in range(iterations):
        x = (window.unfold_windows(x) * tap_mask[:, None]).sum(axis=2)
    return x


def compute_bilateral_gradients(top_diff, x, tap_mask, window, iterations):
    """The gradients of the input and of the mask."""
    diff, mask_diff = top_diff, np.zeros_like(tap_mask)
    for step_count in reversed(range(iterations)):
        taps = window.unfold_windows(compute_bilateral(x, tap_mask, window, step_count))
        mask_diff += (diff[:, :, None] * taps).sum(axis=1)
        diff = window.fold_windows(diff[:, :, None] * tap_mask[:, None], x.shape[2:])
    return diff, mask_diff


def build_interp_matrix(
    size, outputs=None, zoom=1, shrink=1, pad_beg=0, pad_end=0, subsample=False, align_corners=True
):
    """One axis of Interp, as an outputs x size matrix."""
    first, last = -pad_beg, size - 1 + pad_end
    if subsample:
        positions = np.arange(first, last + 1, shrink)
    elif not align_corners:
        cropped_size = last - first + 1
        stride = cropped_size / outputs if outputs else shrink / zoom
        centers = np.arange(outputs or cropped_size * zoom // shrink) + 0.5
        positions = np.clip(first + centers * stride - 0.5, first, last)
    else:
        positions = np.linspace(first, last, outputs or (last - first) // shrink * zoom + 1)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(size)), 0)


def compute_interp(x, rows, columns):
    return rows @ x @ columns.T


def compute_interp_gradient(top_diff, rows, columns):
    return rows.T @ top_diff @ columns


def compute_norm_pool(x, pooling):
    """The norms and the coefficients."""
    taps = pooling.unfold_windows(x)
    norms = np.linalg.norm(taps, axis=2)
    return norms, _divide_or_zero(taps, norms[:, :, None])


def compute_norm_pool_gradient(norms_diff, coefficients_diff, x, pooling):
    norms, coefficients = compute_norm_pool(x, pooling)
    projection = (coefficients * coefficients_diff).sum(axis=2, keepdims=True)
    orthogonal_diff = coefficients_diff - projection * coefficients
    orthogonal_diff *= ((norms > 0) / np.maximum(norms, NORM_FLOOR))[:, :, None]
    return pooling.fold_windows(
        coefficients * norms_diff[:, :, None] + orthogonal_diff, x.shape[2:]
    )


def compute_unpool(values, coefficients, pooling, size):
    return pooling.fold_windows(values[:, :, None] * coefficients, size)


def compute_unpool_gradients(top_diff, values, coefficients, pooling, size):
    """The gradients of the values and of the coefficients."""
    taps = pooling.unfold_windows(top_diff)
    return (taps * coefficients).sum(axis=2), taps * values[:, :, None]


def compute_softmax(scores):
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def compute_softmax_gradient(top_diff, probabilities):
    return probabilities * (top_diff - (probabilities * top_diff).sum(axis=1, keepdims=True))


def _mix_classes(compatibility, x):
    return np.einsum("ij,njhw->nihw", compatibility, x)


def compute_crf(unaries, terms, steps):
    """Mean field. Each term is (compatibility, mask, window)."""
    z = unaries
    for _ in range(steps):
        q = compute_softmax(z)
        z = unaries + sum(
            _mix_classes(a, compute_bilateral(q, m, window, 1)) for a, m, window in terms
        )
    return z


def compute_crf_gradients(top_diff, unaries, terms, steps):
    """The gradients of the unaries, of each term's compatibility, and of each term's mask."""
    diff, unaries_diff = top_diff, top_diff.copy()
    matrix_diffs, mask_diffs = [0] * len(terms), [0] * len(terms)
    for step_count in reversed(range(steps)):
        q, q_diff = compute_softmax(compute_crf(unaries, terms, step_count)), 0
        for i, (a, m, window) in enumerate(terms):
            matrix_diffs[i] += np.einsum("nihw,njhw->ij", diff, compute_bilateral(q, m, window, 1))
            from_term, mask_diff = compute_bilateral_gradients(
                _mix_classes(a.T, diff), q, m, window, 1
            )
            q_diff += from_term
            mask_diffs[i] += mask_diff
        diff = compute_softmax_gradient(q_diff, q)
        unaries_diff += diff
    return unaries_diff, matrix_diffs, mask_diffs


def _compute_weighted_targets(labels, class_weights, ignore_label, normalization):
    """One-hot labels times each pixel's normalized weight."""
    targets = (labels == np.arange(len(class_weights))[:, None, None]) & (labels != ignore_label)
    weights = (targets * np.reshape(class_weights, (-1, 1, 1))).sum(axis=1, keepdims=True)
    return targets * _normalize_weights(weights, normalization)


def compute_softmax_loss(scores, labels, class_weights, ignore_label, normalization):
    targets = _compute_weighted_targets(labels, class_weights, ignore_label, normalization)
    return -np.sum(targets * np.log(np.maximum(compute_softmax(scores), np.finfo(np.float32).tiny)))


def compute_softmax_loss_gradient(
    top_diff, scores, labels, class_weights, ignore_label, normalization
):
    targets = _compute_weighted_targets(labels, class_weights, ignore_label, normalization)
    return top_diff * (compute_softmax(scores) * targets.sum(axis=1, keepdims=True) - targets)


def _compute_dice_terms(scores, labels, ignore_label, smoothing, skip_absent_classes):
    """Return the one-hot labels, and N x C x 1 x 1 weights, coefficients and denominators."""
    is_counted = labels != ignore_label
    targets = (labels == np.arange(scores.shape[1])[:, None, None]) & is_counted
    predicted = compute_softmax(scores) * is_counted
    denominators = (predicted + targets).sum(axis=(2, 3), keepdims=True) + smoothing
    numerators = 2 * (predicted * targets).sum(axis=(2, 3), keepdims=True) + smoothing
    is_included = targets.any(axis=(2, 3), keepdims=True) | (not skip_absent_classes)
    weights = is_included / np.maximum(is_included.sum(axis=1, keepdims=True), 1) / len(scores)
    return targets, weights, numerators / denominators, denominators


def compute_dice_loss(scores, labels, *options):
    _, weights, coefficients, _ = _compute_dice_terms(scores, labels, *options)
    return np.sum(weights * (1 - coefficients))


def compute_dice_gradient(top_diff, scores, labels, ignore_label, *options):
    targets, weights, coefficients, denominators = _compute_dice_terms(
        scores, labels, ignore_label, *options
    )
    diff = weights * (coefficients - 2 * targets) / denominators * (labels != ignore_label)
    return top_diff * compute_softmax_gradient(diff, compute_softmax(scores))
