"""The public functions, which `segaware` exports and the command line calls."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

import caffe
from caffe.proto import caffe_pb2
from segaware.checkpoints.best_snapshot import SnapshotChoice, resolve_snapshot
from segaware.data import Database, LabelSet
from segaware.data.database import DatabaseArgument, get_database_path, open_database
from segaware.data.images import ImageInput, load_rgb_image
from segaware.data.label_set import validate_label_set
from segaware.evaluation.comparison import is_model_path
from segaware.evaluation.formatting import SCORES_JSON, write_scores_json
from segaware.evaluation.image_csv import SCORES_CSV, write_image_csv
from segaware.evaluation.predictor import Predictor, create_predictor
from segaware.evaluation.results import (
    GroupComparison,
    ModelComparison,
    ModelScores,
    compare_scored_models,
)
from segaware.evaluation.run_settings import collect_settings
from segaware.evaluation.scoring import check_same_classes, check_scorable, validate_output_paths
from segaware.evaluation.scoring_source import (
    ScoringSource,
    create_scoring_source,
    warn_if_selected,
)
from segaware.evaluation.tuned_model import TunedModel
from segaware.evaluation.tuning import Budget, TrialCallback, fit_and_store
from segaware.nets.configure import create_model_definition
from segaware.nets.definition import Definition
from segaware.nets.device import Precision, activate_device
from segaware.nets.model import Model
from segaware.nets.options import Options, OptionValues
from segaware.nets.providers import ScoreSource, describe_provider, validate_score_source
from segaware.nets.validation_phase import add_validation_phase
from segaware.refine.sharpener import EmbeddingArgument, RefineArgument
from segaware.refine.tuning_file import Metric, Tuning
from segaware.utils.arguments import convert_to_path, validate_count
from segaware.utils.atomic_write import FileType
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists

# `report` and `training` are imported on demand: they load Matplotlib, Jinja and tensorboardX.
if TYPE_CHECKING:
    from segaware.report import Subject

type ModelArgument = str | Path | ScoreSource
type TrainableModel = str | Path | Definition | caffe.NetSpec | caffe_pb2.NetParameter
type WeightsSource = str | Path | Model


def generate_net(
    name: str,
    class_count: int | None = None,
    *,
    database: DatabaseArgument | None = None,
    validation_database: DatabaseArgument | None = None,
    **options: Unpack[OptionValues],
) -> Definition:
    """Return the train net and the solver of the model `name`, as `segaware net` writes them.

    `definition.net` and `definition.solver` are Caffe's messages. Edit them in place, then pass the
    definition to `train_model`, or save it with `definition.write_prototxts(output_directory)`.

    With a `database`, the net reads it and has its classes. Without one, the net reads train.lmdb
    and has `class_count` classes (default: those of `validation_database`, or else 21). `options`
    are the options of `segaware net`, such as `crop_size`, `batch_size`, `max_iter` and
    `seg_aware`; each defaults to the model's value.

    With a `validation_database`, the net also has a TEST phase, and `caffe train` and `caffe test`
    print its mean IoU. `train_model` takes its own `validation_database` instead.
    """
    values = Options.create_from_dict(options)
    path = None if database is None else get_database_path(database)
    if validation_database is None:
        return create_model_definition(name, values, class_count, path)
    with open_database(validation_database, "validation_database") as opened:
        check_scorable(opened)
        if path is None:
            if class_count not in (None, actual := opened.label_set.class_count):
                raise UserError(
                    f"{opened.path}: has {actual} classes, but `class_count` is {class_count!r}"
                )
            class_count = actual
        definition = create_model_definition(name, values, class_count, path)
        if definition.label_set:
            check_same_classes(definition.label_set, opened)
        return add_validation_phase(definition, opened)


def train_model(
    model: TrainableModel | None = None,
    *,
    database: DatabaseArgument | None = None,
    output_directory: str | Path | None = None,
    validation_database: DatabaseArgument | None = None,
    weights: WeightsSource | Iterable[WeightsSource] = (),
    reinit: str | Iterable[str] = (),
    resume: str | Path | None = None,
    gpu: int | None = None,
    cpu: bool = False,
    precision: Precision | None = None,
    progress: bool = False,
    **options: Unpack[OptionValues],
) -> TunedModel:
    """Train a new run or resume one, as `segaware train` does, and return the trained model.

    On Ctrl-C, training saves a snapshot and then raises KeyboardInterrupt. Under mpirun, call this
    function on every rank.

    Args:
        model: A model's name, a solver's path, the result of `generate_net` with any edits, or a
            `NetSpec` or `NetParameter`, which is trained with Adam at a learning rate of 0.001.
        database: The training set.
        output_directory: The directory of the new run.
        validation_database: A set to score at each snapshot.
        weights: The initial weights: "imagenet", runs, snapshots or loaded models. A later source
            overrides an earlier one.
        reinit: The layers that start from their fillers, even if `weights` has them.
        resume: A run or one of its snapshots, to continue with the run's own settings. `database`
            and `validation_database` are then needed only if they have moved.
        gpu: The index of the GPU to train on. The default device is that of an earlier
            `use_device` call, or else a GPU if one works.
        cpu: Whether to train on the CPU.
        precision: The arithmetic of convolutions. A resumed run keeps its own by default.
        progress: Whether to show a progress bar on stderr.
        **options: The options of `segaware train`, such as `max_iter`, `batch_size`, `crop_size`,
            `lr` and `output_blob`. Each one that is given overrides the value in `model`.
    """
    from segaware.training.request import TrainingRequest, execute_request

    request = TrainingRequest(
        model=model,
        database=database,
        output_directory=output_directory,
        validation_database=validation_database,
        weights=weights,
        reinit=reinit,
        resume=resume,
        gpu=gpu,
        cpu=cpu,
        precision=precision,
        progress=progress,
        options=options,
    )
    return load_model(execute_request(request))


def load_model(path: str | Path, *, snapshot: SnapshotChoice | None = None) -> TunedModel:
    """Load a run's latest snapshot, or the snapshot at `path`.

    With `snapshot="best"`, load the run's snapshot with the highest validation mean IoU. The
    device is that of an earlier `use_device` call, or else a GPU if one works.
    """
    if not isinstance(path, str | Path):
        raise UserError(f"`path` must be a run or a snapshot, got {type(path).__name__}")
    activate_device()
    model = TunedModel.load(resolve_snapshot(Path(path), snapshot))
    return replace(model, is_best_snapshot=snapshot == "best")


def evaluate_model(
    model: ModelArgument,
    database: DatabaseArgument,
    *,
    snapshot: SnapshotChoice | None = None,
    refine: RefineArgument = None,
    offsets: bool = True,
    embedding: EmbeddingArgument = None,
    scales: Sequence[float] = (1.0,),
    mirror: bool = False,
    json_path: str | Path | None = None,
    csv_path: str | Path | None = None,
    report_path: str | Path | None = None,
    progress: bool = False,
) -> ModelScores:
    """Score `model` on `database`, as `segaware eval` does.

    Args:
        model: A run, a snapshot, or any object with `label_set` and `scores(image)`.
        database: The images and their ground truth.
        snapshot: For a run, "best" by validation mean IoU, or "last", which is the default.
        refine: A SPEC such as "crf" or "none", or the result of `tune_refiner`. The default is
            the run's stored tuning, if it has one.
        offsets: Whether to add the tuning's score offsets, which apply with every SPEC.
        embedding: The run, or the object with `embedding(image)`, that guides the refiner. The
            default is the one that the tuning used, or else the model itself.
        scales: The image scales whose probabilities are averaged.
        mirror: Whether to average with the mirrored image too.
        json_path: A file to write the scores to.
        csv_path: A file to write each image's scores to.
        report_path: An HTML file to write the report to.
        progress: Whether to show a progress bar on stderr.
    """
    _validate_output_paths(json_path, report_path, csv_path)
    with open_database(database) as opened:
        resolved = _resolve_model(model, snapshot)
        predictor = create_predictor(resolved, refine, embedding, scales, mirror, offsets)
        source = create_scoring_source(model, predictor, opened, progress)
        if report_path or csv_path:  # Only these need each image's counts to be retained.
            source = replace(source, counts=list(source.counts))
        scores = source.compute_scores(opened)
        if json_path:
            write_scores_json(scores.to_dict(), Path(json_path))
        if csv_path and (overlap := source.overlap):
            subsets = {
                "used_for_training": overlap.trained_indices,
                "used_for_tuning": overlap.tuned_indices,
                "used_for_selection": overlap.selection_indices,
            }
            write_image_csv(Path(csv_path), opened, source.counts, subsets)
        if report_path:
            from segaware.report import write_evaluation

            write_evaluation(_create_subject(source, opened), report_path)
    return scores


def compare_models(
    models: Sequence[ModelArgument],
    database: DatabaseArgument,
    *,
    snapshot: SnapshotChoice | None = None,
    refine: RefineArgument = None,
    refine_a: RefineArgument = None,
    refine_b: RefineArgument = None,
    offsets: bool = True,
    embedding: EmbeddingArgument = None,
    scales: Sequence[float] = (1.0,),
    mirror: bool = False,
    json_path: str | Path | None = None,
    report_path: str | Path | None = None,
    progress: bool = False,
) -> GroupComparison:
    """Compare two or more models, with confidence intervals, as `segaware compare` does.

    Each of `models` is a model or a directory of predictions. Runs that differ only in seed form a
    group, and each group is compared with the first.

    For two models, [A, B], the result is a `ModelComparison`, whose attributes such as `mean_iou`
    are B's score minus A's. `refine_a` and `refine_b` then override `refine` for one of them.
    `evaluate_model` describes the other parameters.
    """
    specs = _list_refine_arguments(models, refine, refine_a, refine_b)
    if snapshot and all(map(_is_prediction_directory, models)):
        raise UserError(f"{models[0]}: is not a run, so `snapshot` does not apply")
    _validate_output_paths(json_path, report_path)
    with open_database(database) as opened:
        sources, settings = [], []  # All are validated before any runs, so errors show at once.
        for model, spec in zip(models, specs, strict=True):
            predictor = None
            if not _is_prediction_directory(model):
                resolved = _resolve_model(model, snapshot)
                predictor = create_predictor(resolved, spec, embedding, scales, mirror, offsets)
            sources.append(create_scoring_source(model, predictor, opened, progress))
            settings.append(collect_settings(predictor, spec, offsets))
        counts, scores = [], []
        for index, source in enumerate(sources):
            counts.append(list(source.counts))
            sources[index] = replace(source, counts=counts[index])
            scores.append(sources[index].compute_scores(opened))
        comparison = compare_scored_models(scores, counts, settings)
        if json_path:
            write_scores_json(comparison.to_dict(), Path(json_path))
        if report_path:
            from segaware.report import write_comparison, write_group_comparison

            subjects = [_create_subject(source, opened) for source in sources]
            if isinstance(comparison, ModelComparison):
                write_comparison(subjects[0], subjects[1], comparison, report_path)
            else:
                write_group_comparison(subjects, comparison, report_path)
    return comparison


def tune_refiner(
    model: ModelArgument,
    database: DatabaseArgument,
    *,
    snapshot: SnapshotChoice | None = None,
    refine: str | None = None,
    embedding: EmbeddingArgument = None,
    metric: Metric = "mean_iou",
    image_count: int | None = None,
    max_trials: int = 40,
    scales: Sequence[float] = (1.0,),
    mirror: bool = False,
    on_trial: TrialCallback | None = None,
    progress: bool = False,
) -> Tuning:
    """Fit score offsets and then a refiner, and store them with the run, as `segaware tune` does.

    Cross-validation decides what is retained, and measures the refiner's gain over the offsets. A
    model that has no run stores nothing: pass the result as `refine` to `evaluate_model` or
    `compare_models`.

    Args:
        model: A run, a snapshot, or any object with `label_set` and `scores(image)`.
        database: Labeled images that the model was not trained on.
        snapshot: As for `evaluate_model`.
        refine: A SPEC, whose explicit settings stay fixed. The default is "crf", or "rgb-crf" if
            there is no embedding. With "none", only the offsets are fitted.
        embedding: As for `evaluate_model`.
        metric: The metric to maximize.
        image_count: The number of images to draw, at least 2. The default is up to 16 megapixels.
        max_trials: The maximum number of settings to try.
        scales: As for `evaluate_model`.
        mirror: As for `evaluate_model`.
        on_trial: Called with each refiner that is tried, and its score.
        progress: Whether to show a progress bar on stderr.
    """
    if image_count is not None:
        validate_count("image_count", image_count, minimum=2)  # For cross-validation.
    validate_count("max_trials", max_trials)
    with open_database(database) as opened:
        tuning = fit_and_store(
            Predictor(_resolve_model(model, snapshot), scales, mirror),
            opened,
            Budget(image_count, max_trials),
            refine,
            embedding,
            metric=metric,
            on_trial=on_trial,
            progress=progress,
        )
    warn_if_selected(tuning.snapshot_name, tuning.selection_image_count, len(tuning.image_digests))
    return tuning


def overlay_labels(image: ImageInput, labels: ArrayLike, label_set: LabelSet) -> Image.Image:
    """Return the class colors of H x W `labels`, blended over a grayscale copy of `image`."""
    from segaware.report.images import overlay_on_grayscale

    pixels, indices = load_rgb_image(image), np.asarray(labels)
    validate_label_set(label_set)
    if indices.shape != pixels.shape[:2] or indices.dtype.kind not in "biu":
        raise UserError(
            f"`labels` must be an integer array of the image's shape {pixels.shape[:2]}, got "
            f"shape {indices.shape} and dtype {indices.dtype}"
        )
    is_class = (indices >= 0) & (indices < label_set.class_count)
    indices = np.where(is_class, indices.astype(np.uint16), np.uint16(label_set.void_label))
    return Image.fromarray(overlay_on_grayscale(pixels, indices, label_set))


def _create_subject(source: ScoringSource, database: Database) -> Subject:
    from segaware.report import Subject

    path = Path(source.provenance.name)
    return Subject(path, database, list(source.counts), source.predictor, source.overlap)


def _resolve_model(model: ModelArgument, snapshot: SnapshotChoice | None) -> ScoreSource:
    if isinstance(model, str | Path):
        return load_model(model, snapshot=snapshot)
    validate_score_source(model)
    if snapshot is not None:
        raise UserError(
            f"`snapshot` needs a run's path, got the loaded model {describe_provider(model)}; pass "
            "it to load_model instead"
        )
    return model


def _list_refine_arguments(
    models: Sequence[ModelArgument],
    refine: RefineArgument,
    refine_a: RefineArgument,
    refine_b: RefineArgument,
) -> list[RefineArgument]:
    """Validate `models`, and return the `refine` argument of each."""
    is_sequence = isinstance(models, Sequence) and not isinstance(models, str)
    if not is_sequence or len(models) < 2:
        actual = len(models) if is_sequence else type(models).__name__
        raise UserError(f"`models` must be a list of at least 2 models, got {actual}")
    if len(models) > 2 and (refine_a or refine_b):
        raise UserError(f"`refine_a` and `refine_b` need exactly 2 models, got {len(models)}")
    for model in models:
        if isinstance(model, str | Path) and not path_exists(Path(model)):
            raise UserError(f"{model}: does not exist")
    for targets, spec in (models[:1], refine_a), (models[1:], refine_b), (models, refine):
        if spec not in (None, "none") and all(map(_is_prediction_directory, targets)):
            raise UserError(f"{targets[0]}: is not a run or a snapshot, so has no scores to refine")
    return [refine_a or refine, *[refine_b or refine] * (len(models) - 1)]


def _is_prediction_directory(model: ModelArgument) -> bool:
    return isinstance(model, str | Path) and not is_model_path(Path(model))


def _validate_output_paths(
    json_path: str | Path | None, report_path: str | Path | None, csv_path: str | Path | None = None
) -> None:
    outputs: dict[str, tuple[str | Path | None, FileType]] = {}
    if report_path is not None:
        from segaware.report.writer import REPORT_HTML

        if convert_to_path("report_path", report_path).suffix.lower() not in (".html", ".htm"):
            raise UserError(
                f"{report_path}: the report is a web page, so its name must end in .html"
            )
        outputs["report_path"] = report_path, REPORT_HTML
    validate_output_paths(
        **outputs, json_path=(json_path, SCORES_JSON), csv_path=(csv_path, SCORES_CSV)
    )
