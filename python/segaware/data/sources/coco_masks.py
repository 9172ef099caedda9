"""Rasterizing one image's COCO annotations as a label map."""

import marshal
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segaware.data.build import PartialLabels, SkippedAnnotation
from segaware.data.label_set import Labels
from segaware.data.raster import validate_image_size
from segaware.data.sources.coco_index import Annotation, parse_integer
from segaware.utils.errors import FileError

NORMALIZED_CAUSE = "its coordinates range from 0 to 1, but COCO's are in pixels"
_MAX_NORMALIZED_COORDINATE = 1.1  # An outline may overshoot the image.


@dataclass(frozen=True, slots=True)
class AnnotationRasterizer:
    """Where objects overlap, the smaller area takes precedence, then the higher label.

    Crowds, and the `bbox` of each annotation that cannot be rasterized, are void. Objects are
    drawn over void.
    """

    file_name: str
    height: int
    width: int
    annotations: Sequence[Annotation]
    labels: Mapping[object, int | None]  # By category id. None excludes the category.
    void_label: int
    number_objects: bool
    crowds_are_void: bool = True

    def __call__(self, annotation_file: Path) -> Labels | PartialLabels:
        validate_image_size(f"{annotation_file}, {self.file_name}", self.height, self.width)
        void_rles, objects, skipped = [], [], []
        for annotation in self.annotations:
            is_listed = annotation.category in self.labels
            label = self.labels.get(annotation.category, self.void_label)
            if label is None:
                continue
            segmentation, box = marshal.loads(annotation.packed_geometry)
            cause = None if is_listed else f"it has the unlisted category {annotation.category!r}"
            try:
                rle = _encode_segmentation(segmentation, self.height, self.width)
            except ValueError as error:
                cause, rle = str(error), _encode_box(box, self.height, self.width)
            if cause:
                name = f"{annotation_file}: annotation {annotation.id} of {self.file_name}"
                skipped.append(SkippedAnnotation(name, cause))
            if cause or label == self.void_label or (annotation.is_crowd and self.crowds_are_void):
                void_rles += [rle] if rle else []
            else:
                objects.append((label, rle))
        # The last key makes the order of the file's annotations irrelevant even in a tie.
        objects.sort(key=lambda o: (-int(coco_mask.area(o[1])), o[0], o[1]["counts"]))
        # The map is initialized to background, so drawing these would only erase void.
        objects = list(dropwhile(lambda o: o[0] == 0, objects))
        if self.number_objects:
            if len(objects) >= self.void_label:
                raise FileError(annotation_file, f"{self.file_name} has over 65,534 objects")
            objects = [(label and number, rle) for number, (label, rle) in enumerate(objects, 1)]
        labels = np.zeros((self.height, self.width), np.uint16, order="F")  # As RLEs decode.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' use of NumPy 2.
            for label, rle in [(self.void_label, rle) for rle in void_rles] + objects:
                np.copyto(labels, label, casting="unsafe", where=coco_mask.decode(rle).view(bool))
        labels = np.ascontiguousarray(labels)
        return PartialLabels(labels, skipped) if skipped else labels


def _encode_segmentation(segmentation: Any, height: int, width: int) -> Any:
    """Return pycocotools' RLE, or raise a `ValueError` that gives the cause."""
    if not segmentation:
        raise ValueError("it has no segmentation, and a box is not enough")
    try:
        encode = _encode_runs if isinstance(segmentation, dict) else _encode_polygons
        rle = encode(segmentation, height, width)
    except (TypeError, LookupError, OverflowError) as error:
        raise ValueError("its segmentation is malformed") from error
    if not coco_mask.area(rle):
        raise ValueError("it covers no pixel of the image")
    return rle


def _encode_box(box: Any, height: int, width: int) -> Any:
    """Return the RLE of `[x, y, width, height]`, or None if `box` is missing or malformed."""
    try:
        left, top, box_width, box_height = map(float, box)
        right, bottom = left + box_width, top + box_height
        return _encode_polygons(
            [[left, top, right, top, right, bottom, left, bottom]], height, width
        )
    except TypeError, ValueError, OverflowError:
        return None


def _encode_polygons(polygons: Sequence[Any], height: int, width: int) -> Any:
    if not isinstance(polygons, list):
        raise TypeError("expected a list of polygons")
    # Some tools omit the outer list, from [x, y, x, y, ...] or from [[x, y], [x, y], ...].
    if all(not isinstance(polygon, list) or len(polygon) == 2 for polygon in polygons):
        polygons = [polygons]
    try:
        arrays = [np.asarray(polygon, np.float64).ravel() for polygon in polygons]
    except ValueError as error:
        raise TypeError("expected numbers") from error
    # pycocotools walks each edge pixel by pixel, so a distant point would exhaust the memory.
    limit = 10 * max(height, width) + 1000
    coordinates = np.concatenate(arrays)
    extent = np.abs(coordinates).max(initial=0)
    if any(len(array) % 2 for array in arrays) or not extent <= limit:
        raise ValueError("a polygon is not a list of x, y points in or near the image")
    if extent <= _MAX_NORMALIZED_COORDINATE and (coordinates % 1).any():
        raise ValueError(NORMALIZED_CAUSE)
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    outlines = [array.tolist() for array in arrays if len(array) >= 6]
    if not outlines:
        raise ValueError("its polygons have fewer than three points")
    return coco_mask.merge(coco_mask.frPyObjects(outlines, height, width))


def _encode_runs(rle: Mapping[str, Any], height: int, width: int) -> Any:
    if [parse_integer(size, "its RLE's size") for size in rle["size"]] != [height, width]:
        raise ValueError(f"its RLE has the size {rle['size']}, not [{height}, {width}]")
    if isinstance(rle["counts"], str):
        counts = _unpack_counts(rle["counts"])
    else:
        counts = [parse_integer(count, "a count of its RLE") for count in rle["counts"]]
    # pycocotools does not check this, and leaves uncovered pixels uninitialized.
    if sum(counts) != height * width or min(counts) < 0:
        raise ValueError(f"its RLE covers {sum(counts)} pixels, not {height * width}")
    return coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)


def _unpack_counts(text: str) -> list[int]:
    """Decode 5 bits per character. From i = 3, count i is stored relative to count i - 2."""
    counts: list[int] = []
    count = shift = 0
    for character in text:
        bits = ord(character) - 48
        count |= (bits & 31) << shift
        shift += 5
        if shift > 40:
            raise ValueError("its RLE string is malformed")
        if not bits & 32:
            count -= (1 << shift) if bits & 16 else 0
            counts.append(count + (counts[-2] if len(counts) > 2 else 0))
            count = shift = 0
    return counts
