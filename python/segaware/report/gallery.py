"""The best and worst images of one subject, or those on which two subjects differ most."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segaware.data.label_set import Labels, LabelSet, Pixels
from segaware.evaluation.metrics import Floats
from segaware.report.images import (
    InlineImage,
    downscale_image,
    downscale_labels,
    highlight_errors,
    overlay_on_grayscale,
)
from segaware.report.subject import Subject

IMAGES_PER_GALLERY = 6
_MAX_LEGEND_CLASSES = 12


@dataclass(frozen=True)
class GalleryEntry:
    id: str
    iou: list[float]  # One for each subject.
    images: list[InlineImage]
    legend_classes: list[int]  # Largest first.


@dataclass(frozen=True)
class PredictedSample:
    """An image with its ground truth and predictions, at the display size."""

    index: int
    id: str
    image: Pixels
    ground_truth: Labels
    predictions: list[Labels]  # One for each subject.

    @classmethod
    def create_from_subjects(cls, subjects: Sequence[Subject], index: int) -> PredictedSample:
        sample = subjects[0].database[index]
        assert sample.labels is not None
        predictions = [
            downscale_labels(subject.get_prediction(index, sample)) for subject in subjects
        ]
        return cls(
            index,
            sample.id,
            downscale_image(sample.image),
            downscale_labels(sample.labels),
            predictions,
        )


def create_evaluation_galleries(subject: Subject) -> dict[str, list[GalleryEntry]]:
    worst, best = _select_extremes(subject.image_iou)
    return _create_galleries([subject], {"Best images": best, "Worst images": worst})


def create_comparison_galleries(a: Subject, b: Subject) -> dict[str, list[GalleryEntry]]:
    gain = b.image_iou - a.image_iou
    order = _argsort_finite(gain)
    gains = [index for index in reversed(order) if gain[index] > 0][:IMAGES_PER_GALLERY]
    losses = [index for index in order if gain[index] < 0][:IMAGES_PER_GALLERY]
    return _create_galleries([a, b], {"Where B gains most": gains, "Where B loses most": losses})


def _argsort_finite(values: Floats) -> list[int]:
    return [int(index) for index in np.argsort(values, kind="stable") if np.isfinite(values[index])]


def _select_extremes(values: Floats) -> tuple[list[int], list[int]]:
    """Return the indices of the lowest and the highest values: disjoint, most extreme first."""
    order = _argsort_finite(values)
    lowest = order[: min(IMAGES_PER_GALLERY, len(order) // 2)]
    return lowest, order[len(lowest) :][::-1][:IMAGES_PER_GALLERY]


def _create_galleries(
    subjects: Sequence[Subject], groups: dict[str, list[int]]
) -> dict[str, list[GalleryEntry]]:
    return {
        title: [
            create_gallery_entry(
                subjects, PredictedSample.create_from_subjects(subjects, index), "AB"
            )
            for index in group
        ]
        for title, group in groups.items()
    }


def create_gallery_entry(
    subjects: Sequence[Subject], sample: PredictedSample, captions: Sequence[str]
) -> GalleryEntry:
    """If there are several `subjects`, `captions` name their predictions."""
    label_set = subjects[0].database.label_set
    image, ground_truth, predictions = sample.image, sample.ground_truth, sample.predictions
    overlays = [overlay_on_grayscale(image, labels, label_set) for labels in predictions]
    panels = [
        ("Image", image),
        ("Ground truth", overlay_on_grayscale(image, ground_truth, label_set)),
    ]
    if len(subjects) == 1:
        errors = highlight_errors(image, ground_truth, predictions[0], label_set.void_label)
        panels += [("Prediction", overlays[0]), ("Errors", errors)]
    else:
        panels += zip(captions, overlays, strict=True)
    return GalleryEntry(
        sample.id,
        [float(subject.image_iou[sample.index]) for subject in subjects],
        [InlineImage.create_from_pixels(*panel) for panel in panels],
        list_largest_classes([sample], label_set, _MAX_LEGEND_CLASSES),
    )


def list_largest_classes(
    samples: Sequence[PredictedSample], label_set: LabelSet, limit: int
) -> list[int]:
    """Return the classes in the ground truth or the predictions, by decreasing area."""
    labels = np.concatenate([np.ravel([each.ground_truth, *each.predictions]) for each in samples])
    areas = np.bincount(labels)[: label_set.class_count]
    return [int(label) for label in np.argsort(-areas, kind="stable")[:limit] if areas[label]]
