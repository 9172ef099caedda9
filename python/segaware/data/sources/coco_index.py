"""Parsing a JSON file in COCO's format, as COCO and other labeling tools write it."""

import json
import marshal
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from segaware.data.text_files import read_text
from segaware.utils.errors import FileError

_INTEGER_TEXT = re.compile(r"\s*(-?[0-9]{1,30})(\.0*)?\s*")
_CROWD_FLAGS = {None: False, "": False, 0: False, 1: True, "false": False, "true": True}


class Annotation(NamedTuple):
    id: object
    category: object
    is_crowd: bool
    is_rle: bool
    # (segmentation, bbox), marshalled, because as Python floats COCO's would take gigabytes.
    packed_geometry: bytes

    @classmethod
    def create_from_dict(cls, fields: Mapping[str, Any]) -> Annotation:
        segmentation, flag = fields.get("segmentation"), normalize_id(fields.get("iscrowd"))
        is_crowd = _CROWD_FLAGS.get(flag.lower() if isinstance(flag, str) else flag)
        if is_crowd is None:
            raise ValueError(f"annotation {fields.get('id')} has iscrowd={flag!r}, expected 0 or 1")
        return cls(
            normalize_id(fields.get("id")),
            normalize_id(fields.get("category_id")),
            is_crowd,
            isinstance(segmentation, dict),
            marshal.dumps((segmentation, fields.get("bbox"))),
        )


class CocoImage(NamedTuple):
    id: object
    file_name: str
    height: int
    width: int


@dataclass(frozen=True)
class CocoIndex:
    path: Path
    images: Sequence[CocoImage]
    categories: Mapping[object, str]  # In the order of their ids.
    annotations: Mapping[object, Sequence[Annotation]]  # By image id.


def normalize_id(value: Any) -> Any:
    """Return 3 for 3.0, "3" and "3.0". The result is hashable, and text such as a UUID is kept."""
    if isinstance(value, list | dict):
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and (match := _INTEGER_TEXT.fullmatch(value)):
        return int(match[1])
    return value


def parse_integer(value: object, field_name: str) -> int:
    if not isinstance(number := normalize_id(value), int):
        raise ValueError(f"{field_name} is {value!r}, expected an integer")
    return number


def read_index(path: Path) -> CocoIndex:
    annotations: dict[object, list[Annotation]] = defaultdict(list)

    def add_annotation(fields: Mapping[str, Any]) -> None:
        annotations[normalize_id(fields.get("image_id"))].append(
            Annotation.create_from_dict(fields)
        )

    def compact_annotation(fields: dict[str, Any]) -> object:
        """Compact each annotation as soon as it is parsed, to bound the memory."""
        if "image_id" in fields and "category_id" in fields:
            add_annotation(fields)
            return None
        return fields

    try:
        document = json.loads(read_text(path), object_hook=compact_annotation)
        incomplete = [fields for fields in document.get("annotations") or () if fields]
        if incomplete and not annotations:
            raise FileError(
                path,
                "its annotations lack image_id or category_id. "
                "Use a file of instances, not of captions or panoptic segments.",
            )
        for fields in incomplete:
            add_annotation(fields)
        images, categories = _parse_images(document), _parse_categories(document)
    except KeyError as error:
        raise FileError(path, f"is not in COCO's format: the key {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(path, f"is not JSON in COCO's format: {error}") from error
    return CocoIndex(path, images, categories, dict(annotations))


def _parse_images(document: Mapping[str, Any]) -> list[CocoImage]:
    images: dict[object, CocoImage] = {}
    for fields in document["images"]:
        image_id, file_name = normalize_id(fields["id"]), fields["file_name"].replace("\\", "/")
        height, width = (
            parse_integer(fields[key], f"the {key} of {file_name}") for key in ("height", "width")
        )
        if min(height, width) < 1:
            raise ValueError(f"{file_name} has a height or width below 1")
        if first := images.get(image_id):
            raise ValueError(f"{first.file_name} and {file_name} both have the id {image_id!r}")
        images[image_id] = CocoImage(image_id, file_name, height, width)
    return list(images.values())


def _parse_categories(document: Mapping[str, Any]) -> dict[object, str]:
    names: dict[int, str] = {}
    for fields in document["categories"]:
        name = "" if fields["name"] is None else " ".join(str(fields["name"]).split())
        if not name:
            raise ValueError(f"the category {fields['id']!r} has no name")
        category_id = parse_integer(fields["id"], f"the id of the category '{name}'")
        if names.setdefault(category_id, name) != name:
            raise ValueError(
                f"the categories '{names[category_id]}' and '{name}' both have the id {category_id}"
            )
    return {category_id: names[category_id] for category_id in sorted(names)}
