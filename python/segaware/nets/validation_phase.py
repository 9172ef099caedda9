"""The TEST phase with which `caffe train` and `caffe test` compute the scores of `eval`."""

import math
from collections.abc import Sequence

from caffe.proto import caffe_pb2
from segaware.data import Database
from segaware.graph.input_alignment import InputAlignment, compute_input_alignment
from segaware.graph.names import collect_names, make_unique_name
from segaware.graph.outputs import DATA, SCORES
from segaware.graph.prototxt import filter_layers_by_phase, format_absolute_path
from segaware.graph.topology import find_ancestor_layers
from segaware.graph.traits import Layer, uses_batch_statistics
from segaware.nets.definition import Definition
from segaware.utils.errors import UserError

_PREFIX = "val_"
_METRICS = ("mean_iou", "pixel_accuracy")


def add_validation_phase(definition: Definition, database: Database) -> Definition:
    """Return a copy whose TEST phase scores the deploy net's function on all of `database`.

    The layers that the deploy net has in common with the train net are in both phases, so an edit
    of one applies to both. All other layers of the train net are restricted to TRAIN.
    """
    definition = definition.copy()
    deploy_layers = find_ancestor_layers(definition.build_deploy_net().layer, SCORES)
    if not deploy_layers:
        raise UserError(
            f"`validation_database`: {definition.name} has no class scores, so it has no mean IoU"
        )
    alignment = compute_input_alignment(deploy_layers, SCORES)
    if alignment.is_fixed_size:
        raise UserError(
            f"`validation_database`: {definition.name} accepts only one input size, so a TEST "
            "phase cannot score whole images"
        )
    test_layers = {x.name: x for x in filter_layers_by_phase(definition.net, caffe_pb2.TEST)}
    shared = {x.name: test_layers[x.name] for x in deploy_layers[1:] if x.name in test_layers}
    builder = _PhaseBuilder(definition, format_absolute_path(database.path))
    builder.map_shared_blobs(deploy_layers, shared)
    first_shared = next(i for i, layer in enumerate(deploy_layers) if layer.name in shared)
    input_layers = builder.create_input_layers(alignment, deploy_layers[1:first_shared])
    output_layers = builder.create_output_layers(
        [layer for layer in deploy_layers[first_shared:] if layer.name not in shared]
    )

    layers = []
    train_names = {x.name for x in filter_layers_by_phase(definition.net, caffe_pb2.TRAIN)}
    for layer in definition.net.layer:
        if layer.name in shared and shared[layer.name] is layer:
            if uses_batch_statistics(layer, caffe_pb2.TEST):  # The default follows the phase.
                layer.batch_norm_param.ClearField("use_global_stats")
        elif layer.name not in train_names:
            continue
        elif test_layers.get(layer.name) is layer:
            _restrict_to_phase(layer, caffe_pb2.TRAIN)
        layers.append(layer)
    position = layers.index(definition.data_layer) + 1
    layers[position:position] = input_layers
    net = caffe_pb2.NetParameter(layer=[*layers, *output_layers])
    builder.silence_unused_tops(net)
    definition.net.ClearField("layer")
    definition.net.layer.extend(net.layer)

    solver = definition.solver
    solver.test_iter[:] = [len(database)]
    solver.test_interval = compute_test_interval(solver.max_iter, solver.snapshot)
    solver.test_initialization = False
    return definition


def compute_test_interval(max_iter: int, snapshot_interval: int) -> int:
    """Return the smallest divisor of `max_iter` that is at least `snapshot_interval`.

    Caffe tests the final weights only if `test_interval` divides `max_iter`.
    """
    divisors = (
        divisor
        for factor in range(1, math.isqrt(max_iter) + 1)
        if max_iter % factor == 0
        for divisor in (factor, max_iter // factor)
    )
    return min((d for d in divisors if d >= snapshot_interval > 0), default=max(max_iter, 1))


def _restrict_to_phase(layer: Layer, phase: int) -> None:
    layer.ClearField("include")
    layer.ClearField("exclude")
    layer.include.add(phase=phase)


class _PhaseBuilder:
    """Creates the TEST-only layers, with names that the train net does not use."""

    def __init__(self, definition: Definition, source: str) -> None:
        self._transform = definition.data_layer.transform_param
        self._source = source
        self._used_names = collect_names(definition.net.layer)
        self._blob_names: dict[str, str] = {}  # From the deploy net's name to the train net's.
        self._image, self._labels = self._reserve_name("image"), self._reserve_name("label")

    def map_shared_blobs(self, deploy_layers: Sequence[Layer], shared: dict[str, Layer]) -> None:
        for layer in deploy_layers[1:]:
            if original := shared.get(layer.name):
                names = (*layer.bottom, *layer.top), (*original.bottom, *original.top)
                self._blob_names.update(zip(*names, strict=True))

    def create_input_layers(
        self, alignment: InputAlignment, deploy_layers: Sequence[Layer]
    ) -> list[Layer]:
        transform = {"mean_value": self._transform.mean_value, "scale": self._transform.scale}
        data = self._create_layer(
            self._reserve_name("data"), "SegData", [], [self._image, self._labels]
        )
        data.MergeFrom(caffe_pb2.LayerParameter(transform_param=transform))
        data.seg_data_param.source = self._source
        pad = self._create_layer(
            self._reserve_name("pad"), "PadToStride", [self._image], [self._map_blob(DATA)]
        )
        pad.convolution_param.kernel_size.append(alignment.align_size(1))
        pad.convolution_param.stride.append(alignment.stride)
        return [data, pad, *map(self._copy_layer, deploy_layers)]

    def create_output_layers(self, deploy_layers: Sequence[Layer]) -> list[Layer]:
        layers = list(map(self._copy_layer, deploy_layers))
        unpadded = self._reserve_name("unpadded_scores")
        bottoms = [self._map_blob(SCORES), self._image]
        crop = self._create_layer(unpadded, "Crop", bottoms, [unpadded])
        tops = [make_unique_name(name, self._used_names) for name in _METRICS]
        metric = self._create_layer(tops[0], "MeanIoU", [unpadded, self._labels], tops)
        metric.seg_data_param.source = self._source
        return [*layers, crop, metric]

    def silence_unused_tops(self, net: caffe_pb2.NetParameter) -> None:
        """Caffe would print every element of a top that only TRAIN layers read."""
        *layers, metric = filter_layers_by_phase(net, caffe_pb2.TEST)
        bottoms = {name for layer in (*layers, metric) for name in layer.bottom}
        if unused := [name for layer in layers for name in layer.top if name not in bottoms]:
            name = self._reserve_name("silence")
            net.layer.append(self._create_layer(name, "Silence", unused, []))

    def _copy_layer(self, deploy_layer: Layer) -> Layer:
        layer = caffe_pb2.LayerParameter()
        layer.CopyFrom(deploy_layer)
        layer.name = make_unique_name(_PREFIX + layer.name, self._used_names)
        for names in (layer.bottom, layer.top):
            names[:] = list(map(self._map_blob, names))
        _restrict_to_phase(layer, caffe_pb2.TEST)
        return layer

    def _create_layer(
        self, name: str, layer_type: str, bottoms: list[str], tops: list[str]
    ) -> Layer:
        layer = caffe_pb2.LayerParameter(name=name, type=layer_type, bottom=bottoms, top=tops)
        _restrict_to_phase(layer, caffe_pb2.TEST)
        return layer

    def _map_blob(self, deploy_name: str) -> str:
        if deploy_name not in self._blob_names:
            self._blob_names[deploy_name] = self._reserve_name(deploy_name)
        return self._blob_names[deploy_name]

    def _reserve_name(self, name: str) -> str:
        name = make_unique_name(_PREFIX + name, self._used_names)
        self._used_names.add(name)
        return name
