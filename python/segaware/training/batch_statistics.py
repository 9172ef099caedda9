"""Reporting the batch from which a run's BatchNorm layers compute their statistics."""

import logging

from caffe.proto import caffe_pb2
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.traits import uses_batch_statistics
from segaware.nets.definition import Definition
from segaware.training.distributed import ProcessGroup
from segaware.utils.error_reporting import format_truncated_list


def list_batch_statistics_layers(definition: Definition) -> list[str]:
    """Return the train net's layers that normalize by the statistics of each micro-batch."""
    layers = filter_layers_by_phase(definition.net, caffe_pb2.TRAIN)
    return [layer.name for layer in layers if uses_batch_statistics(layer, caffe_pb2.TRAIN)]


def get_statistics_batch_size(rank_definition: Definition) -> int | None:
    """Return the number of images per batch statistic, or None if no layer computes any."""
    if not list_batch_statistics_layers(rank_definition):
        return None
    return int(rank_definition.data_layer.seg_data_param.batch_size)


def log_batch_statistics(rank_definition: Definition, process_group: ProcessGroup) -> None:
    """Log the statistics' batch size, as a warning if it is less than `batch_size`."""
    if (image_count := get_statistics_batch_size(rank_definition)) is None:
        return
    batch_size = rank_definition.batch_size * process_group.world_size
    summary = f"BatchNorm computes statistics over {image_count} image{'s' * (image_count != 1)}"
    if image_count == batch_size:
        process_group.log_message(f"{summary}, the whole batch")
        return
    layer_names = format_truncated_list(list_batch_statistics_layers(rank_definition))
    process_group.log_message(
        f"{summary} (one micro-batch), not over the batch of {batch_size}, so the result depends "
        f"on `iter_size` and on the number of ranks. Its layers are {layer_names}",
        logging.WARNING,
    )
