"""Narrow nets shaped like those that the 2017 fork and DeepLab v2 ship, with random weights."""

import numpy as np
from support.plain_nets import format_layer, format_pool, format_relu, load_net
from upgrade.legacy_caffe import write_legacy_weights

from segaware.upgrade import upgrade

WIDTH, CLASS_COUNT = 5, 4
PARAM_SPECS = "param { lr_mult: 1 decay_mult: 1 } param { lr_mult: 2 decay_mult: 0 }"


def format_window(kernel=3, dilation=1, pad=None):
    pad = kernel // 2 * dilation if pad is None else pad
    return f"kernel_size: {kernel} dilation: {dilation} pad: {pad}"


class LegacyNet:
    def __init__(self, text=""):
        self.text, self.weights, self.rng = text, {}, np.random.default_rng(0)

    def add_layer(self, name, layer_type, bottoms, settings="", **options):
        self.text += format_layer(name, layer_type, bottoms, settings, **options)
        return options.get("top", name)

    def save_files(self, directory):
        (directory / "old.prototxt").write_text(self.text)
        return directory / "old.prototxt", write_legacy_weights(
            directory / "old.caffemodel", self.weights
        )

    def upgrade_and_load(self, directory, deploy=None, phase=1):
        result = upgrade(*self.save_files(directory), deploy)
        return load_net(*result.write(directory / "new", overwrite=True), phase), "\n".join(
            result.notes
        )

    def add_data_layer(self, crop, layer_type="ImageSegData", extra_fields=""):
        source = 'root_folder: "/voc" source: "lists/train.txt" batch_size: 2 shuffle: true'
        transform = (
            f"mirror: true crop_size: {crop} mean_value: [104.008, 116.669, 122.675] {extra_fields}"
        )
        type_fields = "label_type: PIXEL }"
        if layer_type == "TwoImageData":
            type_fields = "} two_image_data_param { first_is_color: true second_is_color: false }"
        settings = f"transform_param {{ {transform} }} image_data_param {{ {source} {type_fields}"
        tops = "data label" + " data_dim" * (layer_type == "ImageSegData")
        self.add_layer("data", layer_type, "", settings + " include { phase: TRAIN }", top=tops)

    def add_conv(
        self,
        name,
        bottom,
        input_count,
        output_count=WIDTH,
        kernel=3,
        dilation=1,
        extra_fields="",
        param_specs=PARAM_SPECS,
    ):
        std = (2 / input_count / kernel**2) ** 0.5 / (50 if bottom.startswith("data") else 1)
        shape = output_count, input_count, kernel, kernel
        self.weights[name] = [
            self.rng.normal(0, std, shape).astype(np.float32),
            self.rng.normal(0, 0.1, output_count).astype(np.float32),
        ]
        settings = f"num_output: {output_count} {format_window(kernel, dilation)} {extra_fields}"
        return self.add_layer(
            name, "Convolution", bottom, f"convolution_param {{ {settings} }} {param_specs}"
        )

    def add_relu(self, blob):
        self.text += format_relu(blob)
        return blob

    def add_pool(self, name, bottom, stride=2, method="MAX"):
        self.text += format_pool(
            name, bottom, f"pool: {method} kernel_size: 3 pad: 1 stride: {stride}"
        )
        return name

    def add_interp(self, name, bottom, settings):
        return self.add_layer(name, "Interp", bottom, f"interp_param {{ {settings} }}")

    def add_scale(self, name, bottom, learned_value, filler_value=0.05):
        if learned_value is not None:
            self.weights[name] = [np.array(learned_value, np.float32)]
        filler = f'filler {{ type: "constant" value: {filler_value} }}'
        settings = f"scale_param {{ num_axes: 0 {filler} }} param {{ lr_mult: 3 decay_mult: 1 }}"
        return self.add_layer(name, "Scale", bottom, settings)

    def add_distances(self, name, bottom, window, settings="norm: L1"):
        fields = f"convolution_param {{ {window} }} im2dist_param {{ {settings} }}"
        return self.add_layer(name, "Im2dist", bottom, fields)

    def add_mask(self, name, weighted, channel_count, absolute=True):
        if absolute:
            weighted = self.add_layer(f"{name}_abs", "AbsVal", weighted)
        exp = "exp_param { scale: -1 } deletebottom: true"
        self.add_layer(f"{name}_exp", "Exp", weighted, exp, top=weighted)
        tiles = f"tile_param {{ axis: 1 tiles: {channel_count} }} deletetop: true"
        return self.add_layer(f"{name}_tiled", "Tile", weighted, tiles)

    def add_masked_columns(self, name, bottom, mask, window):
        ignored = "num_output: 9 bottom_is_im2col: true"
        self.add_layer(
            f"{name}_col", "Im2col", bottom, f"convolution_param {{ {window} {ignored} }}"
        )
        product = f'eltwise_param {{ operation: PROD }} pullsfrom: "{name}_col"'
        return self.add_layer(f"{name}_masked", "Eltwise", f"{mask} {name}_col", product)

    def add_chain(self, name, bottom, input_count, mask, dilation=1):
        columns = self.add_masked_columns(name, bottom, mask, format_window(3, dilation))
        self.add_conv(
            name, columns, input_count, dilation=dilation, extra_fields="bottom_is_im2col: true"
        )
        return name

    def add_filter(self, name, bottom, mask, window, channel_count=CLASS_COUNT, shift=1e-4):
        reduce = f"channel_reduce_param {{ num_channels: {channel_count} operation: SUM }}"
        if f'"{mask}_sum"' not in self.text:
            self.add_layer(f"{mask}_sum", "ChannelReduce", mask, reduce)
            self.add_layer(
                f"{mask}_more", "Power", f"{mask}_sum", f"power_param {{ shift: {shift} }}"
            )
            self.add_layer(f"{mask}_inverse", "Power", f"{mask}_more", "power_param { power: -1 }")
        self.add_layer(
            f"{name}_sum",
            "ChannelReduce",
            self.add_masked_columns(name, bottom, mask, window),
            reduce,
        )
        bottoms = f"{name}_sum {mask}_inverse"
        return self.add_layer(name, "Eltwise", bottoms, "eltwise_param { operation: PROD }")

    def add_embedding(self, size, name="emb"):
        parts, top = (
            [self.add_layer("rgb_emb", "Power", "data", "power_param { scale: 0.0039215 }")],
            "data",
        )
        for level, count in ((1, 2), (2, 2), (3, 3)):
            top = self.add_pool(f"emb_pool{level}", top) if level > 1 else top
            for index in range(1, count + 1):
                top = self.add_relu(
                    self.add_conv(f"emb{level}_{index}", top, 3 if top == "data" else WIDTH)
                )
            parts.append(self.add_interp(f"{top}_full", top, f"height: {size} width: {size}"))
        joined = self.add_layer("emb_concat", "Concat", " ".join(parts))
        return self.add_conv(name, joined, 3 + 3 * WIDTH, kernel=1)

    def add_class_loss(self, scores, shrink_factor):
        labels = self.add_interp(f"label_{scores}", "label", f"shrink_factor: {shrink_factor}")
        ignore = "ignore_label: 255"
        self.add_layer(
            f"loss_{scores}", "SoftmaxWithLoss", f"{scores} {labels}", f"loss_param {{ {ignore} }}"
        )
        settings = f"seg_accuracy_param {{ {ignore} }}"
        self.add_layer(f"accuracy_{scores}", "SegAccuracy", f"{scores} {labels}", settings)


def add_vgg_layers(net, size, shared=False):
    """With `shared`, as in the fork's test nets, each row of layers has one hardness."""
    emb, top = net.add_embedding(size), "data"
    rows = [(2, 1, 1), (2, 2, 1), (3, 4, 1), (3, 8, 1), (3, 8, 2), (1, 8, 12)]
    for row, (count, shrink_factor, dilation) in enumerate(rows, 1):
        embedding = (
            net.add_interp(f"emb_by{row}", emb, f"shrink_factor: {shrink_factor}")
            if shrink_factor > 1
            else emb
        )
        distances = net.add_distances(f"emb_dist{row}", embedding, format_window(3, dilation))
        for index in range(1, count + 1):
            name, input_count = (
                f"conv{row}_{index}" if row < 6 else "fc6",
                3 if top == "data" else WIDTH,
            )
            if not shared or index == 1 or row == 1:
                prefix = f"weighted_emb_dist{row}" + f"_{index}" * (row < 6 and index > shared)
                mask = net.add_mask(
                    prefix, net.add_scale(prefix, distances, net.rng.normal(0, 0.2)), input_count
                )
            top = net.add_relu(net.add_chain(name, top, input_count, mask, dilation))
        if row < 6:
            top = net.add_pool(f"pool{row}", top, 2 if row < 4 else 1)
        if row == 5:
            top = net.add_pool("pool5a", top, 1, "AVE")
    top = net.add_relu(
        net.add_conv("fc7", net.add_layer("drop6", "Dropout", top, top=top), WIDTH, kernel=1)
    )
    return net.add_conv("fc8_voc12", top, WIDTH, CLASS_COUNT, kernel=1)


def add_embs_layers(net, size, pad=1):
    emb = net.add_embedding(size, "weighted_avg")
    for dilation in (1, 2, 5):
        window = format_window(3, dilation, pad)
        distances = net.add_distances(f"dist{dilation}", emb, window)
        parities = net.add_layer(
            f"parity{dilation}", "Im2parity", "label", f"convolution_param {{ {window} }}"
        )
        margins = "dist_loss_param { alpha: 0.5 beta: 2 ignore_label: 255 }"
        settings = f"convolution_param {{ {window} }} {margins}"
        net.add_layer(f"loss{dilation}", "DistLoss", f"{distances} {parities}", settings)


def add_deeplab_v2_layers(net):
    """Three copies of a residual trunk that share weights, with atrous heads and a maximum."""
    scores = []
    for suffix, resize in (
        ("", ""),
        ("_075", "shrink_factor: 4 zoom_factor: 3"),
        ("_05", "shrink_factor: 2"),
    ):

        def add_shared_conv(
            name, bottom, input_count, output_count=WIDTH, suffix=suffix, **settings
        ):
            param_specs = f'param {{ name: "{name}_w" }} param {{ name: "{name}_b" }}'
            net.add_conv(
                name + suffix,
                bottom,
                input_count,
                output_count,
                param_specs=param_specs,
                **settings,
            )
            net.weights[name + suffix] = net.weights[name]
            return name + suffix

        top = net.add_interp(f"data{suffix}", "data", resize) if resize else "data"
        top = add_shared_conv("conv1", top, 3, kernel=7, extra_fields="stride: 2")
        frozen = "batch_norm_param { use_global_stats: true update_global_stats: false }"
        net.add_layer(
            f"bn{suffix}", "BatchNorm", top, frozen + " param { lr_mult: 0 }" * 3, top=top
        )
        net.weights[f"bn{suffix}"] = [np.full(n, 0.7, np.float32) for n in (WIDTH, WIDTH, 1)]
        top = add_shared_conv(
            "res3",
            net.add_pool(f"pool1{suffix}", net.add_relu(top)),
            WIDTH,
            extra_fields="stride: 2",
        )
        top = net.add_layer(
            f"res4{suffix}", "Eltwise", f"{top} {add_shared_conv('res4a', top, WIDTH, dilation=2)}"
        )
        heads = [
            add_shared_conv(f"fc1_c{d}", top, WIDTH, CLASS_COUNT, dilation=d)
            for d in (6, 12, 18, 24)
        ]
        top = net.add_layer(f"fc1{suffix}", "Eltwise", " ".join(heads))
        inverse_resizes = {"_075": "shrink_factor: 3 zoom_factor: 4", "_05": "zoom_factor: 2"}
        scores.append(
            net.add_interp(f"{top}_interp", top, inverse_resizes[suffix]) if suffix else top
        )
    return net.add_layer(
        "fc_fusion", "Eltwise", " ".join(scores), "eltwise_param { operation: MAX }"
    )


def add_res_layers(net, size):
    """Add DeepLab v2 with the mean-field head. Return the head's scores and embedding."""
    unary = net.add_interp("unary", add_deeplab_v2_layers(net), "zoom_factor: 4")
    emb = net.add_interp("emb_half", net.add_embedding(size), "shrink_factor: 2")
    shape = f"shape {{ dim: [1, 2, {size // 2 + 1}, {size // 2 + 1}] }}"
    net.add_layer(
        "xy", "DummyData", "", f'dummy_data_param {{ {shape} data_filler {{ type: "xy" }} }}'
    )
    features = f"{net.add_scale('scaled_emb', emb, 1.5)} {net.add_scale('scaled_xy', 'xy', 0.06)}"
    embeddings = (
        f"{net.add_layer('features', 'Concat', features)} {net.add_scale('scaled_xy2', 'xy', 0.4)}"
    )
    windows = "kernel_size: [13, 5] dilation: [3, 1] pad: [18, 2] scale: [1, 1] norm: [L1, L1]"
    settings = f"norm_conv_meanfield_param {{ num_iterations: 2 {windows} }}"
    net.weights["crf"] = list(
        net.rng.normal(size=(3, 1, 1, CLASS_COUNT, CLASS_COUNT)).astype(np.float32)
    )
    return net.add_layer("crf", "NormConvMeanfield", f"{unary} {unary} {embeddings}", settings), emb
