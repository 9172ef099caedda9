"""Seeded sweeps of cases: many small odd geometries, and fewer that cross vectors and panels."""

import random

import pytest
from layers import cases
from support.layer_reference import Masking, Pooling, Window

NORMS = ["L1", "L2", "SQUARED_L2"]
NORMALIZATIONS = ["MEAN", "SUM", "NONE"]
LOSS_NORMALIZATIONS = ["VALID", "FULL", "BATCH_SIZE", "NONE"]

# (height, width, channels, filters), at and near multiples of the vector, tile and panel sizes.
LARGE_SIZES = [
    (1, 1, 150, 300),
    (1, 193, 65, 9),
    (191, 1, 64, 49),
    (12, 16, 129, 257),
    (7, 55, 33, 97),
    (17, 31, 147, 7),
    (24, 32, 16, 48),
    (33, 47, 17, 130),
    (41, 41, 70, 25),
    (5, 515, 3, 64),
    (65, 63, 9, 17),
    (81, 97, 1, 1),
]


def draw_axis(rng, size):
    """Kernel, stride, pad and dilation that give at least one output."""
    kernel, dilation = rng.choice([1, 2, 3, 3, 3, 4, 5, 7]), rng.choice([1, 1, 1, 2, 3, 5])
    extent = dilation * (kernel - 1)
    pad = rng.choice([0, extent // 2, extent // 2, rng.randint(0, extent + 2)])
    return kernel, rng.choice([1, 1, 1, 2, 3]), max(pad, (extent + 2 - size) // 2), dilation


def draw_size_keeping_axis(rng, size):
    kernel, dilation = rng.choice([1, 2, 3, 3, 4, 5, 7]), rng.choice([1, 1, 2, 3, 4])
    dilation *= 2 if dilation * (kernel - 1) % 2 else 1
    return kernel, 1, dilation * (kernel - 1) // 2, dilation


def draw_window(rng, size, axis=draw_axis):
    # Nets mostly use square windows that keep the size, and kernels have fast paths for them.
    if rng.random() < 0.4:
        return Window.create_square(rng.choice([3, 3, 3, 1, 5]), dilation=rng.choice([1, 1, 2, 12]))
    return Window(*zip(axis(rng, size[0]), axis(rng, size[1]), strict=True))


def draw_pooling_axis(rng, size):
    """Kernel, stride and pad that give at least one output. The stride may leave gaps."""
    kernel = rng.choice([1, 2, 2, 3, 3, 4, 5])
    pad = max(rng.choice([0, rng.randrange(kernel)]), (kernel + 1 - size) // 2)
    return kernel, rng.choice([1, 2, 2, 3, 4]), pad


def draw_pooling(rng, size):
    if rng.random() < 0.4:
        return rng.choice([cases.POOL_2X2, cases.POOL_3X3])
    axes = zip(draw_pooling_axis(rng, size[0]), draw_pooling_axis(rng, size[1]), strict=True)
    return Pooling(*axes, rng.choice(["CEIL", "FLOOR"]))


def draw_masking(rng):
    return {
        "masking": Masking(rng.choice(NORMS), rng.choice(NORMALIZATIONS), rng.random() < 0.3),
        "hardness": rng.choice([0.25, 0.75, 1.5, 3, -0.25, 0]),
    }


def draw_im2dist(rng, shape, filters):
    return cases.Im2Dist, {"window": draw_window(rng, shape[2:]), "norm": rng.choice(NORMS)}


def draw_im2parity(rng, shape, filters):
    return cases.Im2Parity, {
        "shape": (shape[0], 1, *shape[2:]),
        "window": draw_window(rng, shape[2:]),
        "ignore_label": rng.choice([255, 255, 0, 65535, -1]),
    }


def draw_embedding_loss(rng, shape, filters):
    alpha, beta = rng.choice([(0.5, 2), (0, 1), (1.25, 1.25), (0.25, 2.75)])
    return cases.EmbeddingLoss, {
        "alpha": alpha,
        "beta": beta,
        "balance": rng.random() < 0.5,
        "normalization": rng.choice(LOSS_NORMALIZATIONS),
    }


def draw_convolution(rng, shape, filters):
    images, channels, *size = shape
    groups = min(rng.choice([1, 1, 1, 2, 3, channels]), channels)
    return cases.Convolution, {
        "shape": (images, channels // groups * groups, *size),
        "window": draw_window(rng, size),
        "filters": max(filters // groups, 1) * groups,
        "groups": groups,
        "bias": rng.random() < 0.7,
    }


def draw_depthwise(rng, shape, filters):
    window = rng.choice(
        [draw_window(rng, shape[2:]), Window.create_square(rng.choice([3, 5]), stride=2)]
    )
    return cases.Convolution, {"window": window, "filters": shape[1], "groups": shape[1]}


def draw_pointwise(rng, shape, filters):
    stride = rng.choice([(1, 1), (1, 1), (2, 2), (1, 3)])
    window = Window(kernel=(1, 1), stride=stride, pad=(0, 0))
    return cases.Convolution, {"window": window, "filters": filters, "bias": rng.random() < 0.5}


def draw_deconvolution(rng, shape, filters):
    """The transpose of a convolution, so the top is about as large as `shape`."""
    family = rng.choice([draw_convolution, draw_convolution, draw_depthwise, draw_pointwise])
    options = {"shape": shape} | family(rng, shape, filters)[1]
    images, channels, *size = options["shape"]
    window = options["window"]
    axes = zip(window.compute_output_size(size), window.stride, strict=True)
    # With a stride, the smallest input would be cropped to nothing by the padding.
    input_size = [length + (stride > 1) for length, stride in axes]
    return cases.Deconvolution, options | {
        "shape": (images, options["filters"], *input_size),
        "filters": channels,
    }


def draw_batch_norm(rng, shape, filters):
    return cases.BatchNorm, {
        "shape": shape[: rng.choice([2, 3, 4, 4, 4])],
        "use_global_stats": rng.random() < 0.4,
    }


def draw_bias(rng, shape, filters):
    axes = [(1, 1)] * 4 + [(0, 0), (0, 1), (0, 2), (0, 4), (1, 3), (2, 1), (-2, 2), (3, 1)]
    axis, axis_count = rng.choice(axes)
    operand_is_bottom = axis_count > 0 and rng.random() < 0.4
    options = {"axis": axis, "axis_count": axis_count, "operand_is_bottom": operand_is_bottom}
    return cases.Bias, options


def draw_scale(rng, shape, filters):
    return cases.Scale, draw_bias(rng, shape, filters)[1] | {"bias": rng.random() < 0.6}


def draw_eltwise(rng, shape, filters):
    coefficients = rng.choices([1, 1, -1, 0.5, 0], k=rng.choice([2, 2, 3, 4, 5]))
    return cases.Eltwise, {"coefficients": tuple(coefficients)}


def draw_seg_aware_conv(rng, shape, filters):
    _, options = draw_convolution(rng, shape, filters)
    options["dimensions"] = rng.choice([1, 2, 3, 5, min(filters, 67)])
    return cases.SegAwareConv, options | draw_masking(rng)


def draw_per_filter_conv(rng, shape, filters):
    return cases.PerFilterConv, draw_seg_aware_conv(rng, shape, filters)[1]


def draw_seg_aware_crf(rng, shape, filters):
    return cases.SegAwareCRF, draw_masking(rng) | {
        "shape": (shape[0], min(shape[1] + 1, 21), *shape[2:]),
        "window": draw_window(rng, shape[2:], draw_size_keeping_axis),
        "dimensions": rng.choice([1, 2, 3, 5]),
        "iterations": rng.choice([1, 2, 3]),
        "spatial_kernel": rng.choice([1, 3, 5]),
    }


def draw_seg_aware_bilateral(rng, shape, filters):
    return cases.SegAwareBilateral, draw_masking(rng) | {
        "window": draw_window(rng, shape[2:], draw_size_keeping_axis),
        "dimensions": rng.choice([1, 2, 3, 5, min(filters, 67)]),
        "iterations": rng.choice([1, 1, 2, 3, 4]),
        "has_explicit_pad": rng.random() < 0.5,
    }


def draw_interp(rng, shape, filters):
    size = tuple(rng.randint(1, 2 * length + 3) for length in shape[2:])
    options = rng.choice(
        [
            {"zoom": rng.choice([1, 2, 3, 8])},
            {"shrink": rng.choice([1, 2, 3, 8])},
            {"shrink": rng.choice([1, 2, 3, 8]), "subsample": True},
            {"shrink": rng.randint(2, 4), "zoom": rng.randint(2, 4)},
            {"size": size},
            {"size": size, "size_from_bottom": True},
        ]
    )
    if min(shape[2:]) > 4 and rng.random() < 0.4:
        options |= {"pad_beg": -rng.randint(0, 2), "pad_end": -rng.randint(0, 2)}
    return cases.Interp, options | {"shape": (shape[0], min(shape[1], 7), *shape[2:])}


def draw_unaligned_interp(rng, shape, filters):
    _, options = draw_interp(rng, shape, filters)
    options |= {"align_corners": False, "subsample": False}
    if "shrink" in options:  # At least one pixel must remain.
        cropped_size = min(shape[2:]) + options.get("pad_beg", 0) + options.get("pad_end", 0)
        options["shrink"] = min(options["shrink"], cropped_size * options.get("zoom", 1))
    return cases.Interp, options


def draw_norm_pool(rng, shape, filters):
    return cases.NormPool, {
        "shape": (shape[0], min(shape[1], 19), *shape[2:]),
        "pooling": draw_pooling(rng, shape[2:]),
    }


def draw_unpool(rng, shape, filters):
    return cases.Unpool, draw_norm_pool(rng, shape, filters)[1] | {"indexed": rng.random() < 0.5}


def draw_softmax_with_loss(rng, shape, filters):
    return cases.SoftmaxWithLoss, {
        "weighted": rng.random() < 0.5,
        "ignore_label": rng.choice([255, 255, 0, -1, None]),
        "normalization": rng.choice(LOSS_NORMALIZATIONS),
    }


def draw_compensated_loss(rng, shape, filters):
    case_type, options = draw_softmax_with_loss(rng, shape, filters)
    return case_type, options | {"weighted": True, "compensated": True}


def draw_dice_loss(rng, shape, filters):
    return cases.DiceLoss, {
        "ignore_label": rng.choice([255, 255, 0, -1, None]),
        "smoothing": rng.choice([1, 0.125, 16]),
        "skip_absent_classes": rng.random() < 0.5,
    }


def _draw_case(family, seed, large_size=None):
    rng = random.Random(f"{family.__name__.removeprefix('draw_')} {seed} {large_size}")
    if large_size:
        images, (height, width, channels, filters) = rng.randint(1, 2), large_size
    else:
        images, channels, filters = rng.randint(1, 3), rng.randint(1, 6), rng.randint(1, 10)
        height, width = rng.randint(1, 9), rng.randint(1, 19)
    shape = (images, channels, height, width)
    case_type, options = family(rng, shape, filters)
    return case_type(**{"shape": shape, "seed": seed} | options)


def draw_small_cases(family, count):
    return [_draw_case(family, seed) for seed in range(count)]


def draw_large_cases(family):
    return [_draw_case(family, seed, size) for seed, size in enumerate(LARGE_SIZES)]


def _list_generated_net_cases():
    """The windows of the generated nets, on planes that have an interior."""
    square = Window.create_square
    return [
        cases.SegAwareConv(shape=(2, 3, 45, 49), filters=64, dimensions=64),
        cases.SegAwareConv(shape=(1, 64, 29, 33), filters=128, dimensions=64, hardness=-0.25),
        cases.SegAwareConv(shape=(2, 130, 21, 23), filters=150, window=square(dilation=2)),
        cases.SegAwareConv(shape=(1, 72, 29, 29), filters=290, window=square(dilation=12)),
        cases.SegAwareConv(shape=(8, 24, 13, 13), filters=40, window=square(7, stride=2)),
        cases.Convolution(shape=(2, 64, 29, 33), filters=64),
        cases.Convolution(shape=(1, 130, 41, 41), filters=136, window=square(dilation=2)),
        cases.Convolution(shape=(2, 700, 15, 15), filters=21, window=square(1)),
        cases.SegAwareBilateral(shape=(1, 21, 33, 41), dimensions=64, window=square(9)),
        cases.SegAwareBilateral(shape=(2, 8, 39, 37), window=square(9, dilation=4), iterations=2),
        cases.Im2Dist(shape=(1, 64, 35, 50), window=square(9)),
        cases.Im2Parity(shape=(2, 1, 35, 50), window=square(9)),
        cases.EmbeddingLoss(shape=(3, 81, 65, 65), balance=True),
        cases.Interp(shape=(1, 21, 11, 15), zoom=8),
    ]


def _list_winograd_cases():
    """Plain 3x3 convolutions large enough for Winograd's method, with ragged tiles and channels."""
    return [
        cases.Convolution(shape=shape, filters=filters, window=Window(pad=pad, dilation=dilation))
        for shape, filters, pad, dilation in [
            ((1, 64, 90, 71), 64, (1, 1), (1, 1)),
            ((2, 70, 53, 45), 83, (0, 0), (1, 1)),
            ((2, 96, 47, 42), 65, (2, 3), (2, 3)),
            ((1, 80, 61, 59), 100, (7, 4), (3, 1)),
            ((1, 67, 100, 97), 70, (1, 17), (1, 20)),
        ]
    ]


def _list_pointwise_cases():
    """Plain 1x1 convolutions on planes that a GPU multiplies without packing."""
    return [
        cases.Convolution(shape=shape, filters=filters, window=Window.create_square(1), bias=bias)
        for shape, filters, bias in [
            ((3, 5, 17, 19), 7, True),
            ((2, 33, 1, 257), 2, False),
            ((1, 1, 16, 16), 1, True),
        ]
    ]


def _list_backbone_cases():
    """Layers of ResNets, MobileNets and FCNs that cross the blocks of their kernels."""
    square = Window.create_square
    convolutions = [
        ((4, 530, 7, 7), 301, square(1), 1),
        ((3, 272, 14, 14), 264, square(1), 1),
        ((3, 260, 15, 13), 270, square(1, stride=2), 1),
        ((2, 16, 56, 56), 96, square(1), 1),
        ((2, 144, 28, 28), 24, square(1), 1),
        ((19, 300, 1, 1), 250, square(1), 1),
        ((2, 3, 64, 61), 64, square(7, stride=2), 1),
        ((2, 3, 40, 48), 32, square(3, stride=2), 1),
        ((3, 70, 15, 14), 75, square(3, stride=2), 1),
        ((4, 300, 7, 7), 270, square(3), 1),
        ((4, 160, 15, 15), 200, square(3, dilation=2), 1),
        ((3, 140, 15, 15), 70, square(3, dilation=6), 1),
        ((2, 150, 9, 11), 170, square(3, dilation=12), 1),
        ((2, 200, 8, 13), 190, Window((2, 5), (1, 2), (9, 12), (11, 5)), 1),
        ((1, 40, 19, 37), 36, square(3), 4),
        ((2, 2, 9, 700), 80, square(5), 1),
        ((2, 9, 112, 112), 9, square(3, stride=2), 9),
        ((4, 96, 7, 7), 96, square(3), 96),
        ((2, 33, 29, 29), 33, square(3, dilation=36), 33),
        ((1, 2, 5, 6), 2, square(3, dilation=600), 2),
    ]
    deconvolutions = [
        ((1, 21, 9, 11), 21, square(16, stride=8, pad=0), 1),
        ((2, 21, 16, 17), 21, square(4, stride=2, pad=0), 1),
        ((2, 6, 7, 9), 10, square(7, stride=4, pad=2), 2),
        ((2, 5, 3, 4), 5, square(64, stride=32, pad=16), 5),
        ((2, 19, 23, 21), 19, square(4, stride=2, pad=1), 19),
    ]
    return [
        case_type(shape=shape, filters=filters, window=window, groups=groups)
        for case_type, rows in [
            (cases.Convolution, convolutions),
            (cases.Deconvolution, deconvolutions),
        ]
        for shape, filters, window, groups in rows
    ] + [cases.BatchNorm(shape=(2, 3, 301, 299), input_mean=1000)]


def _list_inner_product_cases():
    """(rows, depth, outputs) that cross the blocks of a matrix product, and its vector cases."""
    sizes = [(1, 1, 1), (1, 777, 130), (130, 777, 1), (7, 1, 49), (9, 17, 47), (48, 256, 8)]
    sizes += [(193, 577, 65), (65, 1153, 385), (601, 33, 257), (5, 4100, 7), (3, 5, 4100)]
    return [
        cases.InnerProduct(shape=(rows, depth), outputs=outputs, transpose=transpose)
        for rows, depth, outputs in sizes
        for transpose in (False, True)
    ]


SMALL_COUNTS = {
    draw_im2dist: 30,
    draw_im2parity: 16,
    draw_embedding_loss: 16,
    draw_convolution: 24,
    draw_seg_aware_conv: 60,
    draw_seg_aware_bilateral: 40,
    draw_interp: 36,
    draw_unaligned_interp: 36,
    draw_softmax_with_loss: 16,
    draw_per_filter_conv: 32,
    draw_seg_aware_crf: 20,
    draw_norm_pool: 20,
    draw_unpool: 36,
}
SMALL = [case for family, count in SMALL_COUNTS.items() for case in draw_small_cases(family, count)]
SMALL += _list_pointwise_cases()
# The weight gradient of a per-filter convolution that is deep enough to be split by taps.
SMALL += [cases.PerFilterConv(shape=(2, 1, 65, 67), filters=2, dimensions=1)]
LARGE = [case for family in SMALL_COUNTS for case in draw_large_cases(family)]
LARGE += _list_generated_net_cases() + _list_winograd_cases() + _list_inner_product_cases()

ENGINE_COUNTS = {
    draw_depthwise: 24,
    draw_pointwise: 12,
    draw_deconvolution: 24,
    draw_batch_norm: 12,
    draw_bias: 12,
    draw_scale: 20,
    draw_eltwise: 8,
    draw_compensated_loss: 8,
    draw_dice_loss: 24,
}
SMALL += [
    case for family, count in ENGINE_COUNTS.items() for case in draw_small_cases(family, count)
]
LARGE += [
    case for family in ENGINE_COUNTS for case in draw_large_cases(family)
] + _list_backbone_cases()


def parametrize_cases(small_cases, large_cases=()):
    """Parametrize a test's `case` argument."""
    marked_cases = [(case, ()) for case in small_cases] + [
        (c, pytest.mark.large) for c in large_cases
    ]
    params = [
        pytest.param(case, marks=marks, id=f"{case.layer_type}-{index}")
        for index, (case, marks) in enumerate(marked_cases)
    ]
    return pytest.mark.parametrize("case", params)
