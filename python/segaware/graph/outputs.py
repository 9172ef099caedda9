"""Finding a train net's class losses, and the blob that its deploy net predicts from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from caffe.proto import caffe_pb2
from segaware.graph.prototxt import filter_layers_by_phase
from segaware.graph.receptive_field import compute_blob_strides
from segaware.graph.topology import find_dependent_blobs, trace_first_bottoms
from segaware.graph.traits import LAYER_TRAITS, Layer, get_traits
from segaware.utils.errors import UserError

# The names of a deploy net's blobs.
DATA, SCORES, EMBEDDING = "data", "scores", "embedding"

_RESAMPLING_TYPES = frozenset(name for name, row in LAYER_TRAITS.items() if row.is_resampling)
_VIEW_TYPES = frozenset(name for name, row in LAYER_TRAITS.items() if row.shares_memory)


@dataclass(frozen=True)
class NetOutput:
    blob: str  # Its name in the train net.
    role: str  # Its name in the deploy net: SCORES or EMBEDDING.


def list_class_losses(layers: Iterable[Layer]) -> list[Layer]:
    """Return a train net's softmax losses or, without any, its sigmoid losses on the labels."""
    layers = list(layers)
    # An embedding's losses compare pairs of pixels, not classes.
    parity_blobs = [top for layer in layers if layer.type == "Im2Parity" for top in layer.top]
    pair_labels = find_dependent_blobs(layers, *parity_blobs)
    activations = [(layer, get_traits(layer.type).class_activation) for layer in layers]
    return [layer for layer, activation in activations if activation == "softmax"] or [
        layer
        for layer, activation in activations
        if activation == "sigmoid" and pair_labels.isdisjoint(layer.bottom)
    ]


def list_classified_blobs(layers: Iterable[Layer]) -> list[str]:
    """Return the blobs that a train net's class losses take as scores, the last loss's first."""
    return [loss.bottom[0] for loss in reversed(list_class_losses(layers)) if loss.bottom]


def map_scores_to_labels(layers: Sequence[Layer]) -> dict[str, str]:
    """Map the scores of each class loss to its labels, both before any Reshape or Flatten."""
    pairs = {}
    for loss in list_class_losses(layers):
        if len(loss.bottom) >= 2:
            scores, labels = (trace_first_bottoms(layers, b, _VIEW_TYPES) for b in loss.bottom[:2])
            pairs[scores[0]] = labels[0]
    return pairs


def list_embedding_blobs(layers: Sequence[Layer]) -> list[str]:
    """Return the blobs whose pairwise distances reach a loss."""
    loss_bottoms = {b for layer in layers if get_traits(layer.type).is_loss for b in layer.bottom}
    blobs = (
        layer.bottom[0]
        for layer in layers
        if layer.type == "Im2Dist"
        and layer.bottom
        and loss_bottoms & find_dependent_blobs(layers, *layer.top)
    )
    return list(dict.fromkeys(blobs))


def select_output(net: caffe_pb2.NetParameter, output_blob: str | None = None) -> NetOutput:
    """Return `output_blob`, else `scores`, else the loss input that all the others lead to.

    A net without class scores yields its embedding, which is selected in the same way.
    """
    train_layers, test_layers = (
        list(filter_layers_by_phase(net, phase)) for phase in (caffe_pb2.TRAIN, caffe_pb2.TEST)
    )
    available = {top for layer in test_layers for top in layer.top}
    loss_inputs = {
        SCORES: [blob for blob in map_scores_to_labels(train_layers) if blob in available],
        EMBEDDING: [blob for blob in list_embedding_blobs(train_layers) if blob in available],
    }
    name = net.name or "net"
    for role, candidates in loss_inputs.items():
        if output_blob is not None:
            related = _find_related_blobs(test_layers, candidates, role) & available
            if output_blob in related and (role == EMBEDDING or output_blob != EMBEDDING):
                return NetOutput(_find_upsampled_blob(test_layers, output_blob, candidates), role)
        elif role in available:
            return NetOutput(_find_upsampled_blob(test_layers, role, candidates), role)
        elif candidates:
            if len(final_blobs := _find_final_blobs(test_layers, candidates)) == 1:
                return NetOutput(final_blobs[0], role)
            raise UserError(
                f"{name}: has several losses, and no output is computed from all the others; set "
                f"`output_blob` to one of {', '.join(candidates)}"
            )
    candidates = [blob for role, blobs in loss_inputs.items() for blob in (*blobs, role)]
    if output_blob is not None and (choices := [b for b in candidates if b in available]):
        raise UserError(
            f"{name}: `output_blob` must be a TEST-phase blob that holds class scores or an "
            f"embedding, such as {', '.join(dict.fromkeys(choices))}; got {output_blob}"
        )
    raise UserError(
        f"{name}: the net needs a SoftmaxWithLoss or a SigmoidCrossEntropyLoss, or a "
        "blob named scores or embedding"
    )


def _find_upsampled_blob(layers: Sequence[Layer], blob: str, candidates: list[str]) -> str:
    """Return the loss input that `blob` is upsampled or cropped to, or else `blob`.

    That resampling is part of the trained function.
    """
    strides = compute_blob_strides(layers)
    for candidate in () if blob in candidates else candidates:
        is_finer = strides.get(candidate, ()) <= strides.get(blob, ())
        if is_finer and blob in trace_first_bottoms(layers, candidate, ("Interp", "Crop")):
            return candidate
    return blob


def _find_related_blobs(layers: Sequence[Layer], candidates: list[str], role: str) -> set[str]:
    """Return the blobs that may be an output in `role`.

    These are `candidates`, the blobs that they are resampled from, and post-processed scores.
    """
    chains = (trace_first_bottoms(layers, blob, _RESAMPLING_TYPES) for blob in candidates)
    blobs = {role}.union(*chains)
    return find_dependent_blobs(layers, *blobs) if role == SCORES else blobs


def _find_final_blobs(layers: Sequence[Layer], candidates: list[str]) -> list[str]:
    """Return the candidates that no other is computed from, ignoring resampling for a loss."""
    strides = compute_blob_strides(layers)
    by_root: dict[str, str] = {}
    # Of several resamplings of one blob, the one with the highest resolution is assigned last.
    for blob in sorted(candidates, key=lambda blob: strides.get(blob, ()), reverse=True):
        by_root[trace_first_bottoms(layers, blob, _RESAMPLING_TYPES)[0]] = blob
    return [
        blob
        for root, blob in by_root.items()
        if find_dependent_blobs(layers, root) & by_root.keys() == {root}
    ]
