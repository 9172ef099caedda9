import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from support.cli import run_cli_expecting_error
from support.data_files import (
    assert_labels,
    build_dataset,
    make_image,
    require_dataset,
    save_image,
    write_text,
)

from segaware.data.sources.coco_index import Annotation
from segaware.data.sources.coco_masks import AnnotationRasterizer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
CATEGORIES = [{"id": 90, "name": "kite"}, {"id": 3, "name": "car"}]


def make_box_annotation(left, top, right, bottom, category=3, **fields):
    polygon = [left, top, right, top, right, bottom, left, bottom]
    return {"id": 1, "image_id": 7, "category_id": category, "segmentation": [polygon]} | fields


def make_coco(root, annotations, split="train2017", image_id=7):
    name = f"{image_id:012}.jpg"
    save_image(make_image(6, 8), root / split / name)
    image = {"id": image_id, "file_name": name, "height": 6, "width": 8}
    document = {"images": [image], "annotations": annotations, "categories": CATEGORIES}
    return write_text(root / f"annotations/instances_{split}.json", json.dumps(document))


def rasterize_annotations(annotations, height=6, width=8, number_objects=False):
    annotations = [Annotation.create_from_dict(fields) for fields in annotations]
    return AnnotationRasterizer(
        "a", height, width, annotations, {3: 1, 90: 2}, 255, number_objects
    )(Path("j"))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(mask=arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_rasterizer_decodes_list_and_string_rle(mask):
    column_order = np.concatenate([[False], mask.T.ravel()])
    counts = np.diff(np.flatnonzero(np.diff(column_order)), prepend=0, append=mask.size).tolist()
    text = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    for form in (counts, text):
        annotation = make_box_annotation(
            0, 0, 0, 0, segmentation={"size": mask.shape, "counts": form}
        )
        result = rasterize_annotations(
            [annotation], *mask.shape
        )  # An empty mask is reported as not drawn.
        np.testing.assert_array_equal(result if mask.any() else result.labels, mask)


def test_rasterizer_draws_by_descending_area_over_crowds_in_any_order():
    crowd = make_box_annotation(
        0, 0, 0, 0, iscrowd=1, segmentation={"size": [6, 8], "counts": [0, 12, 36]}
    )
    annotations = [
        make_box_annotation(1, 0, 7, 5, 90),
        make_box_annotation(2, 1, 4, 3),
        make_box_annotation(3, 2, 5, 4, 90),
        crowd,
    ]
    classes, objects = np.zeros((2, 6, 8))
    classes[:, :2] = objects[:, :2] = 255
    for label, number, region in [
        (2, 1, np.s_[:5, 1:7]),
        (1, 2, np.s_[1:3, 2:4]),
        (2, 3, np.s_[2:4, 3:5]),
    ]:
        classes[region], objects[region] = label, number
    for order in permutations(annotations):
        np.testing.assert_array_equal(rasterize_annotations(order), classes)
        np.testing.assert_array_equal(rasterize_annotations(order, number_objects=True), objects)


def test_rasterizer_does_not_treat_two_point_polygon_as_box():
    annotation = make_box_annotation(1, 1, 3, 3)
    assert (
        rasterize_annotations(
            [annotation | {"segmentation": [[0, 0, 5, 5], *annotation["segmentation"]]}]
        ).sum()
        == 4
    )
    assert rasterize_annotations([annotation | {"segmentation": [[0, 0, 5, 5]]}]).labels.sum() == 0


def test_categories_with_gaps_become_consecutive_labels(tmp_path):
    make_coco(tmp_path, [make_box_annotation(0, 0, 8, 3, 90), make_box_annotation(0, 3, 8, 4, 3)])
    database = build_dataset("coco", tmp_path, tmp_path / "db")
    assert database.label_set.class_names == ("background", "car", "kite")
    assert_labels(database, {"000000000007": np.repeat([[2], [2], [2], [1], [0], [0]], 8, axis=1)})


def test_coco_instance_count_can_exceed_255(tmp_path):
    path = make_coco(
        tmp_path, [make_box_annotation(x, y, x + 1, y + 1) for x in range(20) for y in range(15)]
    )
    write_text(
        path, path.read_text().replace('"height": 6, "width": 8', '"height": 15, "width": 20')
    )
    save_image(make_image(15, 20), tmp_path / "train2017/000000000007.jpg")
    database = build_dataset("coco", path, tmp_path / "db", "--instances")
    assert database.instance_labels and database.label_set.void_label == 65535
    assert sorted(database[0].labels.flat) == list(range(1, 301))


@pytest.mark.parametrize(
    ("split", "ids"), [("val", [8]), ("val2017", [8]), ("trainval", [7, 8]), ("ids", [8, 7])]
)
def test_coco_split_selects_images(tmp_path, split, ids):
    make_coco(tmp_path, [make_box_annotation(0, 0, 2, 2)])
    make_coco(tmp_path, [make_box_annotation(0, 0, 2, 2, image_id=8)], "val2017", 8)
    split = write_text(tmp_path / "ids", "8\n000000000007.jpg") if split == "ids" else split
    database = build_dataset("coco", tmp_path, tmp_path / "db", "--split", split)
    assert [int(name) for name in database.ids] == ids


def test_coco_test_split_is_unlabeled(tmp_path):
    path = make_coco(tmp_path, [], "test2017")
    path.rename(path.with_name("image_info_test2017.json"))
    assert not build_dataset("coco", tmp_path, tmp_path / "db", "--split", "test").is_labeled


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"segmentation": []}, "a box is not enough"),
        ({"segmentation": [[0, 0, 1, 1, 2]]}, "not a list of x, y points"),
        ({"segmentation": [[0, 0, 1e9, 1, 2, 2]]}, "not a list of x, y points"),
        ({"segmentation": [["x", 0, 1, 1, 2, 2]]}, "malformed"),
        ({"segmentation": {"size": [8, 6], "counts": [48]}}, "has the size [8, 6]"),
        ({"segmentation": {"size": [6, 8], "counts": [3, 4]}}, "covers 7 pixels, not 48"),
        ({"segmentation": {"size": [6, 8], "counts": "34"}}, "covers 7 pixels, not 48"),
        ({"category_id": 4}, "unlisted category 4"),
        ({"image_id": 9}, "of image 9"),
    ],
)
def test_file_without_a_drawable_annotation_is_rejected(tmp_path, fields, cause):
    make_coco(tmp_path, [make_box_annotation(0, 0, 2, 2, id=55, **fields)])
    message = run_cli_expecting_error("data", "build", "coco", tmp_path, tmp_path / "db")
    assert "instances_train2017.json: annotation 55" in message and cause in message


@pytest.mark.parametrize("text", ['{"images": [', "[]", "{}", '{"annotations": [{"caption": ""}]}'])
def test_coco_rejects_other_json(tmp_path, text):
    path = write_text(tmp_path / "other.json", text)
    assert "other.json: " in run_cli_expecting_error("data", "build", "coco", path, tmp_path / "db")


def assert_matches_pycocotools(database, path, labels):
    """Compare the pixels that at most one object covers."""
    coco = COCO(path)
    for sample in database:
        annotations = [a for a in coco.imgToAnns[int(sample.id)] if a["category_id"] in labels]
        coverage, expected = np.zeros((2, *sample.labels.shape), np.uint16)
        for annotation in annotations:
            mask = coco.annToMask(annotation)
            coverage += mask
            expected[mask > 0] = 255 if annotation["iscrowd"] else labels[annotation["category_id"]]
        np.testing.assert_array_equal(sample.labels[coverage < 2], expected[coverage < 2])
        assert sample.labels[coverage > 0].all()


def test_real_coco_with_80_classes_matches_pycocotools(tmp_path):
    path = require_dataset("coco/annotations/instances_val2017.json")
    database = build_dataset("coco", require_dataset("coco"), tmp_path / "db", "--split", "val2017")
    assert (len(database), database.label_set.class_count) == (40, 81)
    assert database.info.void_pixels > 0
    ids = sorted(category["id"] for category in json.loads(path.read_text())["categories"])
    assert_matches_pycocotools(database, path, {c: label for label, c in enumerate(ids, 1)})


def test_real_coco_with_voc_classes_matches_pycocotools(tmp_path):
    ids = [5, 2, 16, 9, 44, 6, 3, 17, 62, 21, 67, 18, 19, 4, 1, 64, 20, 63, 7, 72]
    database = build_dataset("coco", require_dataset("coco"), tmp_path / "db", "--voc-classes")
    path = require_dataset("coco/annotations/instances_train2017.json")
    assert_matches_pycocotools(database, path, {c: label for label, c in enumerate(ids, 1)})


def test_real_rle_strings_match_pycocotools(tmp_path):
    path = require_dataset("coco_panoptic_sample/panoptic_coco_detection_format.json")
    database = build_dataset(
        "coco", path, tmp_path / "db", "--images", path.parent / "input_images"
    )
    ids = sorted(category["id"] for category in json.loads(path.read_text())["categories"])
    assert_matches_pycocotools(database, path, {c: label for label, c in enumerate(ids, 1)})


def edit_document(path, **fields):
    write_text(path, json.dumps(json.loads(path.read_text()) | fields))


def convert_numbers(value, convert):
    if isinstance(value, dict):
        return {key: convert_numbers(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [convert_numbers(item, convert) for item in value]
    return convert(value) if isinstance(value, int) else value


FIRST_COLUMN = {"size": [6, 8], "counts": [0, 6, 42]}


@pytest.mark.parametrize("convert", [str, float, "{}.0".format])
@pytest.mark.parametrize("key", ["images", "annotations", "categories"])
def test_coco_accepts_integers_as_strings_or_floats(tmp_path, convert, key):
    annotations = [
        make_box_annotation(2, 0, 8, 3, 90, iscrowd=0),
        make_box_annotation(0, 0, 0, 0, segmentation=FIRST_COLUMN),
    ]
    path = make_coco(tmp_path, annotations)
    edit_document(path, **{key: convert_numbers(json.loads(path.read_text())[key], convert)})
    assert_labels(
        build_dataset("coco", path, tmp_path / "db"),
        {"000000000007": rasterize_annotations(annotations)},
    )


@pytest.mark.parametrize("polygon_count", [0, 5])
def test_coco_requires_crowds_option_if_every_rle_is_a_crowd(tmp_path, polygon_count):
    crowd = make_box_annotation(0, 0, 0, 0, iscrowd=1, segmentation=FIRST_COLUMN)
    path = make_coco(tmp_path, [crowd] * 3 + [make_box_annotation(4, 4, 6, 6, 90)] * polygon_count)
    assert "--crowds objects" in run_cli_expecting_error(
        "data", "build", "coco", path, tmp_path / "db"
    )
    for option, label in [("objects", 1), ("void", 255)]:
        database = build_dataset("coco", path, tmp_path / option, "--crowds", option)
        assert database[0].labels[:, 0].tolist() == [label] * 6


def test_crowds_beside_objects_of_their_category_are_void(tmp_path):
    crowd = make_box_annotation(0, 0, 0, 0, iscrowd=1, segmentation=FIRST_COLUMN)
    path = make_coco(tmp_path, [crowd] * 3 + [make_box_annotation(4, 4, 6, 6)] * 5)
    assert build_dataset("coco", path, tmp_path / "db")[0].labels[:, 0].tolist() == [255] * 6


def test_background_ignore_and_repeated_names_are_not_extra_classes(tmp_path):
    annotations = [
        make_box_annotation(0, 0, 8, 6, 0),
        make_box_annotation(0, 0, 8, 1, 1),
        make_box_annotation(0, 1, 8, 2, 2),
        make_box_annotation(0, 2, 8, 3, 3),
    ]
    path = make_coco(tmp_path, annotations)
    names = ["_Background_", "car", "car", "ignore"]
    edit_document(path, categories=[{"id": i, "name": name} for i, name in enumerate(names)])
    database = build_dataset("coco", path, tmp_path / "db")
    assert database.label_set.class_names == ("background", "car")
    assert database[0].labels[:, 0].tolist() == [1, 1, 255, 0, 0, 0]
    instances = build_dataset("coco", path, tmp_path / "instances", "--instances")
    assert instances[0].labels[2:, 0].tolist() == [65535, 0, 0, 0]


def test_coco_reports_duplicate_category_id(tmp_path):
    path = make_coco(tmp_path, [make_box_annotation(0, 0, 2, 2)])
    edit_document(path, categories=[*CATEGORIES, {"id": 3, "name": "tree"}])
    message = run_cli_expecting_error("data", "build", "coco", path, tmp_path / "db")
    assert "'car' and 'tree' both have the id 3" in message


def test_normalized_coordinates_are_rejected(tmp_path):
    path = make_coco(
        tmp_path, [make_box_annotation(0.1, 0.1, 0.9, 0.9), make_box_annotation(0, 0, 1, 1)]
    )
    message = run_cli_expecting_error("data", "build", "coco", path, tmp_path / "db")
    assert "coordinates range from 0 to 1" in message


@pytest.mark.parametrize(
    "polygon", [[0, 0, 2, 0, 2, 2, 0, 2], [[0, 0], [2, 0], [2, 2], [0, 2]]], ids=["flat", "pairs"]
)
def test_polygon_without_outer_list_is_drawn(polygon):
    actual = rasterize_annotations([make_box_annotation(0, 0, 0, 0, segmentation=polygon)])
    np.testing.assert_array_equal(actual, rasterize_annotations([make_box_annotation(0, 0, 2, 2)]))


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"segmentation": []}, 255),
        ({"segmentation": None, "bbox": None}, 0),
        ({"segmentation": [[0, 3, 8, 6]]}, 255),
        ({"segmentation": [[0, 3, 4, 3, 8, 3]]}, 255),
        ({"segmentation": {"size": [6, 8], "counts": [3, 4]}}, 255),
        ({"category_id": 4}, 255),
        ({"image_id": 9}, 0),
    ],
)
def test_undrawable_annotation_is_counted_and_its_box_is_void(tmp_path, caplog, fields, label):
    invalid_annotation = make_box_annotation(0, 3, 8, 6, id=55, bbox=[0, 3, 8, 3]) | fields
    database = build_dataset(
        "coco",
        make_coco(tmp_path, [make_box_annotation(0, 0, 8, 2), invalid_annotation]),
        tmp_path / "db",
    )
    assert database[0].labels[:, 0].tolist() == [1, 1, 0, label, label, label]
    assert "1 of 2 annotations cannot be drawn" in database.info.description
    assert "annotation 55" in caplog.text


@pytest.mark.parametrize("name", [None, " "])
def test_category_without_a_name_is_rejected(tmp_path, name):
    path = make_coco(tmp_path, [make_box_annotation(0, 0, 2, 2)])
    edit_document(path, categories=[{"id": 3, "name": name}])
    assert "category 3 has no name" in run_cli_expecting_error(
        "data", "build", "coco", path, tmp_path / "db"
    )
