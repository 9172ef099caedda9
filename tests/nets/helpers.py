"""Helpers for the tests of generated nets."""

import huggingface_hub
import pytest

import caffe
from segaware.nets.configure import DataLayerConfig, configure_definition
from segaware.nets.device import use_device
from segaware.nets.generate import generate_definition
from segaware.nets.imagenet import FILE_NAME
from segaware.nets.options import Options
from segaware.nets.weights import initialize_frozen_statistics
from segaware.training.distributed import ProcessGroup
from segaware.training.solver import Solver

CLASS_COUNT = 4  # That of the fixture `shapes_database`.


def create_definition(name, database="db", void_label=255, **option_values):
    options = Options(**option_values)
    config = DataLayerConfig(str(database), void_label, (1,) * CLASS_COUNT)
    return configure_definition(generate_definition(name, CLASS_COUNT, options), config, options)


def create_solver(definition, directory):
    use_device(cpu=True)
    solver = Solver(definition, directory, ProcessGroup())
    initialize_frozen_statistics(solver.net, definition.net)
    return solver


def create_deploy_net(definition):
    use_device(cpu=True)
    return caffe.Net(definition.build_deploy_net(), caffe.TEST)


def get_trainable_layers(net):
    return {layer.name: layer for layer in net.layer if layer.param}


def require_cached_weights(weights):
    """Return the path of `weights` in the Hugging Face cache, or skip the test."""
    path = huggingface_hub.try_to_load_from_cache(
        weights.repository, FILE_NAME, revision=weights.revision
    )
    if not isinstance(path, str):
        pytest.skip(f"{weights.repository} is not in the Hugging Face cache")
    return path
