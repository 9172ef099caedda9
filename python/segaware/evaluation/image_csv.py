"""Writing each image's scores as a row of a CSV file."""

import csv
import io
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from segaware.data import Database
from segaware.evaluation.counts import ImageCounts
from segaware.evaluation.metrics import Scores
from segaware.utils.atomic_write import define_marked_type, write_file

SCORES_CSV = define_marked_type("a CSV file of scores", b'"id","scored_pixels","mean_iou",')
_OVERALL_COLUMNS = "mean_iou", "mean_dice", "pixel_accuracy"
_CLASS_COLUMNS = "iou", "dice", "precision", "recall", "true_pixels", "predicted_pixels"
_ABSENT_CLASS_CELLS = None, None, None, None, 0, 0


def write_image_csv(
    path: Path,
    database: Database,
    counts: Iterable[ImageCounts],
    subsets: Mapping[str, Collection[int] | None] | None = None,
) -> None:
    """Write a row for each image. A score whose denominator is 0 is an empty cell.

    Each of `subsets` adds a column that is 1 for its image indices, or empty if they are unknown.

    A spreadsheet parses a cell as a formula, number or date even if it is quoted, by rules that
    depend on the locale. So no cell starts with a user's text: every id follows an apostrophe, and
    a class name follows the name of its metric.
    """
    class_names, subsets = database.label_set.class_names, subsets or {}
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_STRINGS)
    class_columns = (f"{metric}:{name}" for name in class_names for metric in _CLASS_COLUMNS)
    writer.writerow(["id", "scored_pixels", *_OVERALL_COLUMNS, *subsets, *class_columns])
    for index, (sample_id, image) in enumerate(zip(database.ids, counts, strict=True)):
        overall, by_class = _compute_cells(image, class_names)
        flags = (None if subset is None else int(index in subset) for subset in subsets.values())
        cells = (None if x is None or math.isnan(x) else x for x in (*overall, *flags, *by_class))
        writer.writerow([f"'{sample_id}", *cells])
    text = buffer.getvalue()
    # Without a byte order mark, Excel decodes the file in the system's legacy encoding.
    encoding = "ascii" if text.isascii() else "utf-8-sig"
    write_file(path, text.encode(encoding, "backslashreplace"), SCORES_CSV)


def _compute_cells(
    image: ImageCounts, class_names: Sequence[str]
) -> tuple[list[float], list[float | None]]:
    """Return the values of the overall columns, and those of the classes' columns."""
    present_names = tuple(class_names[label] for label in image.classes)
    scores = Scores(present_names, 1, image.confusion, image.overlaps)
    columns = scores.class_iou, scores.class_dice, scores.class_precision, scores.class_recall
    pixel_counts = image.confusion.sum(axis=1), image.confusion.sum(axis=0)
    rows = zip(*map(np.ndarray.tolist, (*columns, *pixel_counts)), strict=True)
    present = dict(zip(image.classes.tolist(), rows, strict=True))
    overall = [int(image.confusion.sum()), *(getattr(scores, key) for key in _OVERALL_COLUMNS)]
    labels = range(len(class_names))
    return overall, [cell for label in labels for cell in present.get(label, _ABSENT_CLASS_CELLS)]
