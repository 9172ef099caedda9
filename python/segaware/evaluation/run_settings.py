"""The settings that a model's scores depend on, and grouping the runs that differ only in seed."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import msgspec

from caffe.proto import caffe_pb2
from segaware.checkpoints.model_directory import RUN_METADATA_FILE, SOLVER_FILE, TRAIN_NET_FILE
from segaware.checkpoints.run_metadata import DatabaseReference, read_run_metadata
from segaware.evaluation.predictor import Predictor
from segaware.evaluation.training_overlap import is_best_snapshot
from segaware.graph.prototxt import read_prototxt
from segaware.nets.providers import Provider, describe_provider, get_snapshot
from segaware.nets.weights import compute_weights_digest
from segaware.refine.sharpener import (
    TUNED,
    RefineArgument,
    find_model_tuning,
    get_model_directory,
)
from segaware.utils.errors import UserError
from segaware.utils.paths import is_regular_file

_SEED, _SNAPSHOT, _PROTOTXTS = "seed", "snapshot", "net and solver"


@dataclass(frozen=True)
class Setting:
    """Files are compared by a digest in `key`, and are shown by name in `text`."""

    key: Hashable
    text: str = field(compare=False)


type Settings = Mapping[str, Setting]

_DEFAULT = Setting(None, "default")
_EVALUATION_SETTINGS = _SNAPSHOT, "refine", "offsets", "embedding"


def collect_settings(
    predictor: Predictor | None, refine: RefineArgument = None, offsets: bool = True
) -> Settings:
    """Return the settings of training and of prediction. None means saved predictions.

    A tuned or selected value is described by its procedure, since its result varies with the seed.
    """
    if predictor is None:
        return {"model": _create_setting("predictions")}
    model, sharpener = predictor.model, predictor.sharpener
    snapshot, directory = get_snapshot(model), get_model_directory(model)
    settings = {"model": _create_setting("unknown" if directory else describe_provider(model))}
    if snapshot and directory:
        with suppress(UserError):  # Scoring does not require these files to be readable.
            settings |= _read_training_settings(directory, is_best_snapshot(model))
        iteration = snapshot.stem.rpartition("_iter_")[2]
        settings[_SNAPSHOT] = _create_setting("best" if is_best_snapshot(model) else iteration)
    is_tuned = refine in (None, TUNED)
    tuning = find_model_tuning(model) if is_tuned or offsets else None
    refiner = str(sharpener.refiner) if sharpener else "none"
    if tuning and is_tuned:
        refiner = f"{tuning.searched_spec or tuning.refiner.name}, tuned for {tuning.metric}"
    settings["refine"] = _create_setting(refiner)
    has_offsets = sharpener and sharpener.score_offsets
    if has_offsets or (offsets and is_tuned and tuning and tuning.offset_validation):
        settings["offsets"] = _create_setting("tuned")
    else:
        settings["offsets"] = _create_setting("none")
    embedder: Provider | None = sharpener.embedder if sharpener else None
    embedding = None if embedder is model else get_snapshot(embedder)
    if embedding := embedding or (tuning.embedding_snapshot if tuning and is_tuned else None):
        settings["embedding"] = Setting(compute_weights_digest(embedding), embedding.name)
    return settings


def find_differing_settings(models: Sequence[Settings]) -> dict[str, tuple[str, ...]]:
    """Map the name of each setting that differs to its text for each model."""
    differing = {}
    for name in dict.fromkeys(name for settings in models for name in settings):
        # Only a run has a seed, and only a run's omitted option has a default.
        values = [x.get(name, _DEFAULT if _SEED in x else Setting(None, "-")) for x in models]
        if len(set(values)) > 1:
            is_ambiguous = len({value.text for value in values}) < len(set(values))
            differing[name] = tuple(
                f"{value.text} {_compute_digest(value.key)}".strip() if is_ambiguous else value.text
                for value in values
            )
    # The digests are shown only if no option accounts for some difference between them.
    pairs = (_find_differing_names(a, b) for a, b in combinations(models, 2))
    if not any(names - {_SEED, *_EVALUATION_SETTINGS} == {_PROTOTXTS} for names in pairs):
        differing.pop(_PROTOTXTS, None)
    return differing


def group_by_seed(models: Sequence[Settings]) -> list[list[int]]:
    """Return groups of indices, in order of first occurrence.

    A repeated seed is not an independent training, so it starts another group.
    """
    groups: list[list[int]] = []
    for index, settings in enumerate(models):
        for group in groups:
            if all(_differs_only_in_seed(settings, models[other]) for other in group):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _differs_only_in_seed(a: Settings, b: Settings) -> bool:
    return _find_differing_names(a, b) == {_SEED} and _SEED in a and _SEED in b


def _find_differing_names(a: Settings, b: Settings) -> set[str]:
    return {name for name in {*a, *b} if a.get(name) != b.get(name)}


def _read_training_settings(directory: Path, is_best: bool) -> dict[str, Setting]:
    """Return nothing for a directory that `segaware train` did not write."""
    names = RUN_METADATA_FILE, SOLVER_FILE, TRAIN_NET_FILE
    if not all(is_regular_file(directory / name) for name in names):
        return {}
    metadata = read_run_metadata(directory)
    options = msgspec.to_builtins(metadata.options)
    options |= {"reinit": metadata.reinit or None, "precision": metadata.precision}
    settings = {"model": _create_setting(Path(metadata.model).name)}
    settings["data"] = _describe_database(metadata.database)
    if metadata.weights:
        text = ", ".join("/".join(Path(source).parts[-2:]) for source in metadata.weights)
        settings["weights"] = Setting(tuple(metadata.weights_digests or metadata.weights), text)
    if not is_best:  # Only the selection of the best snapshot depends on the interval.
        options.pop("snapshot_every", None)
    elif metadata.validation_database:
        settings["val"] = _describe_database(metadata.validation_database)
    settings |= {key: _create_setting(value) for key, value in options.items() if value is not None}
    solver = read_prototxt(directory / SOLVER_FILE, caffe_pb2.SolverParameter())
    settings[_SEED] = _create_setting(solver.random_seed)
    # The prototxt files reveal edits, and defaults that changed between releases.
    net = read_prototxt(directory / TRAIN_NET_FILE, caffe_pb2.NetParameter())
    for name in "random_seed", "net", "snapshot_prefix", "snapshot", "solver_mode", "device_id":
        solver.ClearField(name)
    for layer in net.layer:
        if layer.HasField("seg_data_param"):
            layer.seg_data_param.ClearField("source")
    settings[_PROTOTXTS] = _create_setting(_compute_digest((str(solver), str(net))))
    return settings


def _describe_database(reference: DatabaseReference) -> Setting:
    return Setting(reference.fingerprint, Path(reference.path).name)


def _create_setting(value: object) -> Setting:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return Setting(text, text)


def _compute_digest(value: object) -> str:
    return f"#{hashlib.sha256(ascii(value).encode()).hexdigest()[:8]}"
