"""The deploy net, which is derived from the train net so that their layers cannot differ."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import caffe
from caffe.proto import caffe_pb2
from segaware.graph.crop import CropShape, get_crop_shape
from segaware.graph.input_alignment import DEFAULT_INPUT_SIZE, compute_input_alignment
from segaware.graph.names import collect_names, make_unique_name, rename_blob
from segaware.graph.output_alignment import PadAndCrop, Stretch, plan_output_alignment
from segaware.graph.outputs import DATA, EMBEDDING, SCORES, select_output
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.topology import find_ancestor_layers
from segaware.graph.traits import Layer, get_traits, uses_batch_statistics
from segaware.utils.caffe_logging import disable_caffe_logging
from segaware.utils.errors import UserError

# The layers that the train net lacks, by which `deploy_check` recognizes them.
PADDING_LAYER, OUTPUT_BLOB_LAYER = "pad_data", "output_blob"


def build_deploy_net(
    net: caffe_pb2.NetParameter, output_blob: str | None = None
) -> caffe_pb2.NetParameter:
    """Return the net from `data` to `scores`, or to `embedding` if it has no classes.

    `net` is a train net with a SegData layer. The output has the input's size, and each element
    is on the pixel whose label it was trained on. Raise UserError if that is impossible.
    """
    output = select_output(net, output_blob)
    train_layers = list(filter_layers_by_phase(net, caffe_pb2.TRAIN))
    try:
        layers = _slice_from_image(net, train_layers, output.blob)
        alignment = plan_output_alignment(layers, output.blob, train_layers)
    except UserError as error:
        raise UserError(f"{net.name or 'net'}: {error}") from None
    has_inner_embedding = (
        isinstance(alignment, PadAndCrop)
        and output.blob != EMBEDDING
        and any(EMBEDDING in layer.top for layer in layers)
        and plan_output_alignment(find_ancestor_layers(layers, EMBEDDING), EMBEDDING, ()) is None
    )
    builder = _DeployBuilder(layers, output.blob)
    builder.rename_image()
    if output_blob is not None:
        builder.append_to_output(OUTPUT_BLOB_LAYER, "Split")
    match alignment:
        case Stretch():
            builder.append_to_output(f"zoom_{output.role}", "Interp", [DATA])
        case PadAndCrop(padding, zoom_factor, offsets, input_alignment):
            shape = layers[0].input_param.shape[0]
            shape.dim[2:] = list(map(input_alignment.align_size, shape.dim[2:]))
            if padding:
                builder.pad_image(padding)
                if has_inner_embedding:
                    builder.crop_embedding(padding)
            if zoom_factor > 1:
                zoom = {"zoom_factor": zoom_factor}
                builder.append_to_output(f"zoom_{output.role}", "Interp", interp_param=zoom)
            crop = {"offset": offsets}
            builder.append_to_output(f"crop_{output.role}", "Crop", [DATA], crop_param=crop)
    builder.rename_output(output.role)
    return caffe_pb2.NetParameter(name=net.name, layer=builder.layers)


def validate_deploy_net(deploy_net: caffe_pb2.NetParameter, class_count: int) -> caffe.Net:
    """Return `deploy_net` set up in Caffe, or raise UserError if its output's shape is invalid.

    This covers layers whose geometry is unknown, such as a Reshape to the training batch size.
    """
    name, trial_net = deploy_net.name or "net", copy.deepcopy(deploy_net)
    for layer in trial_net.layer:
        for param in (layer.convolution_param, layer.inner_product_param):
            if param.HasField("weight_filler"):  # Random weights take seconds for a large net.
                param.ClearField("weight_filler")
    disable_caffe_logging()
    try:
        net = caffe.Net(trial_net, caffe.TEST)
    except caffe.CaffeError as error:
        raise UserError(f"{name}: cannot predict on one image: {error}") from None
    output = SCORES if SCORES in net.outputs else EMBEDDING
    shape = tuple(net.blobs[output].shape)
    if len(shape) != 4 or shape[0] != 1:
        raise UserError(f"{name}: expected 1 x C x H x W {output} for one image, got {shape}")
    # One channel is the logit of two classes.
    if output == SCORES and shape[1] != class_count and (shape[1], class_count) != (1, 2):
        raise UserError(
            f"{name}: the output has {shape[1]} channels, but the database has {class_count} "
            "classes; set `output_blob` to a blob of class scores"
        )
    return net


def copy_for_inference(layers: Iterable[Layer]) -> list[Layer]:
    """Copy `layers` without phase rules or loss weights, and with BatchNorm's stored statistics."""
    copies = list(map(copy.deepcopy, layers))
    for layer in copies:
        for field in ("include", "exclude", "phase", "loss_weight"):
            layer.ClearField(field)
        if uses_batch_statistics(layer, caffe_pb2.TEST):
            layer.batch_norm_param.use_global_stats = True
    return copies


def _slice_from_image(
    net: caffe_pb2.NetParameter, train_layers: Sequence[Layer], blob: str
) -> list[Layer]:
    """Return an Input for the image, followed by the TEST-phase layers that compute `blob`."""
    data_layer = next((layer for layer in train_layers if layer.type == "SegData"), None)
    if data_layer is None or not data_layer.top:
        raise UserError("the train net has no SegData layer")
    image, *labels = data_layer.top
    test_layers = copy_for_inference(
        layer
        for layer in filter_layers_by_phase(net, caffe_pb2.TEST)
        # The Input replaces any layer that creates the image, such as PadToStride.
        if not get_traits(layer.type).is_data_source
        and (image in layer.bottom or image not in layer.top)
    )
    for layer in test_layers:
        # As a size reference, the labels are equivalent to the image.
        is_spatial_crop = layer.type == "Crop" and layer.crop_param.axis % 4 >= 2
        if (is_spatial_crop or layer.type == "Interp") and labels and layer.bottom[1:] == labels:
            layer.bottom[1] = image
    layers = find_ancestor_layers(test_layers, blob)
    available = {image}
    for layer in layers:
        if missing := [name for name in layer.bottom if name not in available]:
            if missing[0] in labels:
                raise UserError(f"{blob} depends on the labels, so it cannot predict")
            raise UserError(
                f"layer {layer.name} reads {missing[0]}, which is not computed from the image in "
                f"the TEST phase, so {blob} cannot be predicted"
            )
        if layer.type == "Input":
            raise UserError(f"{blob} depends on the Input {layer.name}, so it cannot predict")
        available.update(layer.top)
    name = make_unique_name(DATA, {layer.name for layer in layers})
    input_layer = caffe_pb2.LayerParameter(name=name, type="Input", top=[image])
    layers.insert(0, input_layer)
    shape = get_crop_shape(data_layer) or CropShape.create_from_size(
        compute_input_alignment(layers).align_size(DEFAULT_INPUT_SIZE)
    )
    input_layer.input_param.shape.add(dim=[1, 3, *shape])
    return layers


class _DeployBuilder:
    """Adds layers and renames blobs, keeping all names unique. `layers[0]` is the Input."""

    def __init__(self, layers: list[Layer], output: str) -> None:
        self.layers, self._output = layers, output

    def rename_image(self) -> None:
        if (image := self.layers[0].top[0]) != DATA:
            self._release_name(DATA, f"inner_{DATA}")
            self._rename_blob(image, DATA)

    def rename_output(self, name: str) -> None:
        if self._output != name:
            self._release_name(name, f"coarse_{name}")
            self._rename_blob(self._output, name)

    def append_to_output(
        self, name: str, layer_type: str, other_bottoms: Sequence[str] = (), **fields: Any
    ) -> None:
        layer = self._create_layer(name, layer_type, [self._output, *other_bottoms], **fields)
        self.layers.append(layer)
        self._output = layer.top[0]

    def pad_image(self, padding: int) -> None:
        """Pad with zeros, which is the mean color. With a 1x1 window, Im2col does only that."""
        window = {"kernel_size": [1], "pad": [padding]}
        layer = self._create_layer(PADDING_LAYER, "Im2col", [DATA], convolution_param=window)
        rename_blob(self.layers[1:], DATA, layer.top[0])
        self.layers.insert(1, layer)

    def crop_embedding(self, padding: int) -> None:
        """Keep the blob `embedding` at the unpadded input's size."""
        bottoms = [self._release_name(EMBEDDING, f"padded_{EMBEDDING}"), DATA]
        crop = {"offset": [padding]}
        self.layers.append(
            self._create_layer(f"crop_{EMBEDDING}", "Crop", bottoms, crop_param=crop)
        )
        self.layers[-1].top[0] = EMBEDDING

    def _create_layer(self, name: str, layer_type: str, bottoms: list[str], **fields: Any) -> Layer:
        name = make_unique_name(name, collect_names(self.layers))
        return caffe_pb2.LayerParameter(
            name=name, type=layer_type, bottom=bottoms, top=[name], **fields
        )

    def _release_name(self, name: str, replacement: str) -> str:
        """Rename the blob `name`, if there is one, and return its new name."""
        replacement = make_unique_name(replacement, collect_names(self.layers))
        self._rename_blob(name, replacement)
        return replacement

    def _rename_blob(self, old_name: str, new_name: str) -> None:
        rename_blob(self.layers, old_name, new_name)
        if self._output == old_name:
            self._output = new_name
