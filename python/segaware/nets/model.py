"""A trained net, ready to run on images."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

import caffe
from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import (
    DEPLOY_NET_FILE,
    SOLVER_FILE,
    TRAIN_NET_FILE,
    find_model_directory,
    find_weights,
)
from segaware.checkpoints.model_metadata import ModelMetadata, read_model_metadata
from segaware.data import LabelSet
from segaware.data.images import ImageInput, load_rgb_image
from segaware.data.label_set import Pixels
from segaware.graph.deploy_check import (
    find_deploy_mismatch,
    is_sigmoid_output,
    list_phase_specific_layers,
)
from segaware.graph.input_alignment import (
    InputAlignment,
    compute_input_alignment,
    get_declared_size,
)
from segaware.graph.legacy_deploy import repair_legacy_deploy_net, restore_train_net
from segaware.graph.outputs import DATA, EMBEDDING, SCORES
from segaware.graph.prototxt import filter_layers_by_phase, read_prototxt
from segaware.graph.receptive_field import SizeMismatchError, compute_receptive_fields
from segaware.graph.traits import Layer, uses_batch_statistics
from segaware.nets.tiling import (
    Tile,
    TilingRequirements,
    compute_tiling_requirements,
    split_into_tiles,
    split_into_windows,
)
from segaware.nets.weights import Weights, load_weights, read_weights
from segaware.utils.arguments import convert_to_path
from segaware.utils.caffe_logging import disable_caffe_logging
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file

FeatureMaps = NDArray[np.float32]  # Channels x H x W

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """A deploy net with its weights. Threads may share one; its forward passes are serialized.

    An image is a path, a PIL image or an H x W x 3 uint8 RGB array, of any size.
    """

    net: caffe.Net
    metadata: ModelMetadata
    snapshot: Path
    directory: Path  # Contains model.json. The snapshot may be in a subdirectory.
    layers: tuple[Layer, ...]

    @classmethod
    def load(cls, run_or_snapshot: Path | str) -> Self:
        """Load a run's latest snapshot, or the given snapshot, on Caffe's current device."""
        snapshot = find_weights(convert_to_path("run_or_snapshot", run_or_snapshot))
        directory = find_model_directory(snapshot)
        metadata, deploy_path = read_model_metadata(directory), directory / DEPLOY_NET_FILE
        if not is_regular_file(deploy_path):
            raise UserError(f"{deploy_path}: missing, and the snapshot cannot run without it")
        disable_caffe_logging()
        weights = read_weights(str(snapshot))
        repaired_net = (
            _repair_deploy_net(directory, weights) if metadata.deploy_version < 2 else None
        )
        net = caffe.Net(repaired_net or str(deploy_path), caffe.TEST)
        deploy_net = repaired_net or read_prototxt(deploy_path, caffe_pb2.NetParameter())
        layers = tuple(filter_layers_by_phase(deploy_net, caffe_pb2.TEST))
        result = load_weights(net, [weights])
        if unmatched := result.missing_layers + result.missing_hardness + result.dropped_hardness:
            raise UserError(f"{snapshot}: does not match {deploy_path} in {', '.join(unmatched)}")
        _check_deploy_net(weights, layers, deploy_path)
        # train.prototxt may have been edited since model.json was written.
        if weights.preprocessing:
            metadata = replace(metadata, preprocessing=weights.preprocessing)
        return cls(net, metadata, snapshot, directory, layers)

    @property
    def label_set(self) -> LabelSet:
        return self.metadata.label_set

    @property
    def has_classes(self) -> bool:
        return SCORES in self.net.outputs

    @cached_property
    def has_embedding(self) -> bool:
        """Whether the net has a blob `embedding` at its input's size, as an output or not."""
        blobs = self.net.blobs
        with self.net.lock:
            return EMBEDDING in blobs and blobs[EMBEDDING].shape[2:] == blobs[DATA].shape[2:]

    @property
    def embedding_dim(self) -> int | None:
        return int(self.net.blobs[EMBEDDING].channels) if self.has_embedding else None

    @cached_property
    def input_alignment(self) -> InputAlignment:
        """The sizes to which an image is padded."""
        alignment = compute_input_alignment(self.layers, SCORES if self.has_classes else EMBEDDING)
        if alignment.is_fixed_size:
            return alignment
        if self._accepts_size(alignment.align_size(get_declared_size(self.layers) + 1)):
            return alignment
        return replace(alignment, is_fixed_size=True)

    @property
    def stride(self) -> int:
        return self.input_alignment.stride

    @cached_property
    def tiling_requirements(self) -> TilingRequirements | None:
        """None if the receptive field is global or unknown. The net then runs on whole images."""
        # NormPool's coefficients have a fifth axis, for the taps.
        channel_counts = {
            name: math.prod(list(blob.shape)[1:-2]) for name, blob in self.net.blobs.items()
        }
        outputs = [name for name in (SCORES, EMBEDDING) if name in self._output_names]
        return compute_tiling_requirements(
            self.layers, self.input_alignment, outputs, channel_counts
        )

    def scores(self, image_rgb: ImageInput) -> FeatureMaps:
        """Return the C x H x W class scores, before the softmax."""
        return self.compute_outputs(image_rgb, SCORES)[0]

    def score_sample(self, sample_id: str, image: ImageInput) -> FeatureMaps:
        """Implement `ScoreProvider`. A net needs only the image."""
        return self.scores(image)

    def embedding(self, image_rgb: ImageInput) -> FeatureMaps:
        """Return the E x H x W embedding."""
        return self.compute_outputs(image_rgb, EMBEDDING)[0]

    def compute_outputs(self, image_rgb: ImageInput, *names: str) -> list[FeatureMaps]:
        """Compute `scores`, `embedding` or both in one forward pass for each tile."""
        if missing := [name for name in names if name not in self._output_names]:
            raise UserError(
                f"{self.snapshot}: this model gives {', '.join(self._output_names)}, "
                f"not {missing[0]}"
            )
        image = load_rgb_image(image_rgb)
        height, width = image.shape[:2]
        with self.net.lock:
            results = {
                name: np.empty((self.net.blobs[name].channels, height, width), np.float32)
                for name in names
            }
            for tile in self._split_image(height, width):
                blobs = self._run_forward(image[tile.input_region], names)
                for name, result in results.items():
                    result[:, *tile.output_region] = blobs[name][0, :, *tile.valid_region]
                del blobs  # They would otherwise stay allocated during the next pass.
        if SCORES in results and len(results[SCORES]) == 1 < self.label_set.class_count:
            results[SCORES] = self._expand_logit(results[SCORES])
        return [results[name] for name in names]

    @cached_property
    def _output_names(self) -> list[str]:
        return list(dict.fromkeys([*self.net.outputs, *[EMBEDDING] * self.has_embedding]))

    def _accepts_size(self, size: int) -> bool:
        """Return whether the net reshapes to `size`. Caffe decides for layers without geometry."""
        with suppress(SizeMismatchError):
            if all(
                y.size and x.size for y, x in compute_receptive_fields(self.layers, size).values()
            ):
                return True
        with self.net.lock:
            data = self.net.blobs[DATA]
            original_shape = tuple(data.shape)
            data.reshape(1, 3, size, size)
            try:
                self.net.reshape()
                return all(self.net.blobs[name].num == 1 for name in self.net.outputs)
            except caffe.CaffeError:
                return False
            finally:
                data.reshape(*original_shape)
                self.net.reshape()

    def _split_image(self, height: int, width: int) -> list[Tile]:
        if not self.input_alignment.is_fixed_size:
            return split_into_tiles(height, width, self.tiling_requirements)
        data = self.net.blobs[DATA]
        return split_into_windows(height, width, (data.height, data.width))

    def _expand_logit(self, logit: FeatureMaps) -> FeatureMaps:
        """Return two classes' scores, since softmax(0, x) is (1 - sigmoid(x), sigmoid(x))."""
        if self.label_set.class_count != 2:
            raise UserError(
                f"{self.snapshot}: scores has 1 channel, which is the logit of 2 classes, but the "
                f"model has {self.label_set.class_count} classes"
            )
        if is_sigmoid_output(self.layers, SCORES):
            epsilon = np.finfo(np.float32).eps
            probability = logit.clip(epsilon, 1 - epsilon)
            logit = np.log(probability / (1 - probability))
        return np.concatenate([np.zeros_like(logit), logit])

    def _run_forward(self, image: Pixels, names: tuple[str, ...]) -> dict[str, FeatureMaps]:
        """Return views of the blobs `names`, for `image` padded at the bottom and right."""
        height, width = image.shape[:2]
        data, alignment = self.net.blobs[DATA], self.input_alignment
        if not alignment.is_fixed_size:
            data.reshape(1, 3, alignment.align_size(height), alignment.align_size(width))
        data.data[...] = 0
        data.data[0, :, :height, :width] = self.metadata.preprocessing.transform_image(image)
        self.net.forward_only(blobs=list(names))
        views = {name: self.net.blobs[name].data for name in names}
        for name, view in views.items():
            if view.ndim != 4 or view.shape[2] < height or view.shape[3] < width:
                raise UserError(
                    f"{self.directory / DEPLOY_NET_FILE}: expected {name} to have the size of "
                    f"{DATA}, {data.height} x {data.width}, got shape {view.shape}"
                )
        return views


def _read_optional_net(path: Path) -> caffe_pb2.NetParameter:
    """Return an empty net if `path` is missing or invalid."""
    try:
        return read_prototxt(path, caffe_pb2.NetParameter())
    except UserError:
        return caffe_pb2.NetParameter()


def _repair_deploy_net(directory: Path, weights: Weights) -> caffe_pb2.NetParameter | None:
    """Return a replacement for an earlier release's faulty deploy net. No file is changed."""
    path = directory / DEPLOY_NET_FILE
    train_nets = (
        _read_optional_net(directory / TRAIN_NET_FILE),
        restore_train_net(weights.definitions),
    )
    try:
        repaired_net = repair_legacy_deploy_net(_read_optional_net(path), train_nets)
    except UserError as error:
        raise UserError(
            f"{path}: an earlier release generated it, and it may not compute the trained function "
            f"({error}). Correct that cause in a new run that copies the weights: pass "
            f"{directory / SOLVER_FILE} to `segaware train`, with `weights` {weights.origin} and "
            "`max_iter` 0"
        ) from None
    if repaired_net:
        logger.warning(
            "%s: an earlier release generated it incorrectly, so a net that is rebuilt from the "
            "train net is used instead. Repeat any earlier scoring or tuning of this run.",
            path,
        )
    return repaired_net


def _check_deploy_net(weights: Weights, layers: tuple[Layer, ...], deploy_path: Path) -> None:
    phase_specific = list_phase_specific_layers(weights.definitions)
    # Only the train net's file lists its TEST layers, and a snapshot does not need that file.
    train_net = _read_optional_net(deploy_path.with_name(TRAIN_NET_FILE))
    phase_specific |= list_phase_specific_layers(train_net.layer)
    if mismatch := find_deploy_mismatch(
        weights.definitions, layers, weights.layers, phase_specific
    ):
        raise UserError(
            f"{weights.origin}: does not match {deploy_path}: {mismatch}. "
            f"Edit {deploy_path.name} to match the net that was trained."
        )
    if names := [x.name for x in layers if uses_batch_statistics(x, caffe_pb2.TEST)]:
        logger.warning(
            "%s: layer %s normalizes each image by its own statistics; remove "
            "use_global_stats: false to use the stored ones",
            deploy_path,
            names[0],
        )
