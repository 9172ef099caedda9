"""`data build folder` and `data build list`."""

import os
import subprocess

import numpy as np
import pytest
from PIL import Image
from support.cli import CLI_COMMAND, run_cli_expecting_error
from support.data_files import (
    assert_labels,
    build_dataset,
    make_dataset_directory,
    make_gray_image,
    make_image,
    make_labels,
    make_orientation_exif,
    make_palette_image,
    save_image,
    write_text,
)

from segaware.data import Database
from segaware.data.sources.voc_classes import VOC


def test_database_bytes_are_independent_of_mask_format(tmp_path):
    labels, colors = make_labels([0, 1]), np.array([(0, 0, 0), (250, 10, 10)], np.uint8)
    masks = {
        "palette.png": make_palette_image(labels, colors),
        "gray.bmp": make_gray_image(labels),
        "deep.tif": labels,
        "rgb.bmp": colors[labels],
        "rgba.tiff": Image.fromarray(colors[labels]).convert("RGBA"),
        "bits.png": labels > 0,
    }
    databases = set()
    for name, mask in masks.items():
        source = tmp_path / name / "set"
        write_text(source / "classes.txt", "background #000000\nroad #fa0a0a")
        save_image(make_image(), source / "images/a.jpg")
        save_image(mask, source / f"masks/a.{name.split('.')[1]}")
        assert_labels(build_dataset("folder", source, source / "db"), {"a": labels})
        databases.add((source / "db/data.mdb").read_bytes())
    assert len(databases) == 1


def test_file_names_may_have_spaces_accents_dots_directories_and_uppercase_suffixes(tmp_path):
    root = tmp_path / "mes données"
    pairs = {
        "IMG 1": ("IMG 1.JPG", "IMG 1.PNG"),
        "café": ("cafe\u0301.jpeg", "café.png"),
        "day/x": ("day/x.jpg", "day/x_mask.png"),
        "v1.2": ("v1.2.jpg", "v1.2.jpg.png"),
    }
    labels = {name: make_labels([0, 1, 2], seed=seed) for seed, name in enumerate(pairs)}
    for name, (image, mask) in pairs.items():
        save_image(make_image(), root / "Images" / image)
        save_image(make_gray_image(labels[name]), root / "labels" / mask)
    for clutter in ("._IMG 1.JPG", ".DS_Store", "Thumbs.db", "notes.txt"):
        write_text(root / "Images" / clutter, "x")
    classes = write_text(tmp_path / "names.txt", "a\nb\nc")
    assert_labels(build_dataset("folder", root, tmp_path / "db", "--classes", classes), labels)


def test_split_accepts_name_or_id_file_with_bom_and_crlf(tmp_path):
    labels = make_dataset_directory(tmp_path / "set", ["a", "b c", "é"])
    ids = write_text(tmp_path / "set/val.txt", "\ufeffé \r\n\r\nb c.png\r\n")
    for name, split in [("by name", "val"), ("by file", ids)]:
        database = build_dataset("folder", tmp_path / "set", tmp_path / name, "--split", split)
        assert_labels(database, {"é": labels["é"], "b c": labels["b c"]})


@pytest.mark.parametrize("layout", ["{split}/{content}", "{content}/{split}"])
def test_split_can_be_a_directory(tmp_path, layout):
    write_text(tmp_path / "classes.txt", "a\nb")
    for split in ("train", "val"):
        save_image(
            make_image(), tmp_path / layout.format(split=split, content="images") / f"{split}1.jpg"
        )
        save_image(
            make_labels([0, 1]),
            tmp_path / layout.format(split=split, content="masks") / f"{split}1.png",
        )
    assert build_dataset("folder", tmp_path, tmp_path / "db", "--split", "val").ids == ("val1",)


def test_unlabeled_option_stores_only_images(tmp_path):
    make_dataset_directory(tmp_path)
    assert build_dataset("folder", tmp_path, tmp_path / "db", "--unlabelled")[0].labels is None


def test_mask_must_match_image_after_exif_rotation(tmp_path):
    labels = make_dataset_directory(tmp_path, ["a"])
    save_image(np.rot90(make_image()), tmp_path / "images/a.png", exif=make_orientation_exif(6))
    database = build_dataset("folder", tmp_path, tmp_path / "db")
    assert_labels(database, labels)
    np.testing.assert_array_equal(database[0].image, make_image())
    save_image(make_gray_image(np.rot90(labels["a"])), tmp_path / "masks/a.png")
    message = run_cli_expecting_error("data", "build", "folder", tmp_path, tmp_path / "db2")
    assert "EXIF rotation. Rotate the labels too" in message


def test_inconsistent_palettes_require_class_colors(tmp_path):
    make_dataset_directory(tmp_path)
    labels, black, red, blue = make_labels([0, 1]), (0, 0, 0), (255, 0, 0), (0, 0, 255)
    save_image(make_palette_image(labels, [black, red]), tmp_path / "masks/a.png")
    save_image(make_palette_image(labels, [black, blue]), tmp_path / "masks/b.png")
    message = run_cli_expecting_error("data", "build", "folder", tmp_path, tmp_path / "db")
    assert "b.png: shows index 1 as #0000ff and other masks show it as #ff0000" in message
    write_text(tmp_path / "classes.txt", "background #000000\nroad #ff0000\nsky #0000ff")
    assert_labels(
        build_dataset("folder", tmp_path, tmp_path / "db"), {"a": labels, "b": 2 * labels}
    )


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda root: (root / "classes.txt").unlink(), [], "has no classes.txt"),
        (lambda root: (root / "masks").rename(root / "x"), [], "no directory 'masks'"),
        (lambda root: (root / "labels").mkdir(), [], "Choose with --masks"),
        (lambda root: save_image(make_image(), root / "images/a.jpg"), [], "all have the id 'a'"),
        (
            lambda root: write_text(root / "val.txt", "a\nz"),
            ["--split", "val"],
            "'z', which the split",
        ),
        (
            lambda root: write_text(root / "val.txt", "a\na"),
            ["--split", "val"],
            "a is on line 1 too",
        ),
        (
            lambda root: write_text(root / "val.txt", "id,set\na,val"),
            ["--split", "val"],
            "several column headings",
        ),
        (lambda root: write_text(root / "val.txt", "\n"), ["--split", "val"], "lists no ids"),
        (lambda root: write_text(root / "val.txt", "a"), ["--split", "vall"], "are: classes, val"),
    ],
)
def test_invalid_directory_error_names_cause(tmp_path, change, options, cause):
    make_dataset_directory(tmp_path)
    change(tmp_path)
    assert cause in run_cli_expecting_error(
        "data", "build", "folder", tmp_path, tmp_path / "db", *options
    )


@pytest.mark.parametrize(
    "line",
    [
        "/images/{0}.png /masks/{0}.png\n",
        "images/{0}.png\tmasks/{0}.png  \r\n\r\n",
        '"./images/{0}.png","./masks/{0}.png"\n',
        "images\\{0}.png masks\\{0}.png\r\n",
        "{root}/images/{0}.png {root}/masks/{0}.png\n",
    ],
)
def test_list_parses_each_line_syntax(tmp_path, line):
    labels = make_dataset_directory(tmp_path, ["z 1", "café", "a"])
    text = "\ufeff" + "".join(line.format(name, root=tmp_path) for name in labels)
    list_path = write_text(tmp_path / "train.txt", text)
    database = build_dataset("list", list_path, tmp_path / "db")
    assert_labels(database, labels)
    assert database.label_set.class_names == ("background", "road", "sky")


@pytest.mark.parametrize(("dataset_type", "source"), [("folder", "."), ("list", "train.txt")])
def test_build_preserves_accents_in_ascii_locale(tmp_path, dataset_type, source):
    labels = make_dataset_directory(tmp_path, ["café"], classes="a\nb\nforêt")
    write_text(tmp_path / "train.txt", "images/café.png masks/café.png")
    locale = {"LC_ALL": "C"}
    command = [*CLI_COMMAND, "data", "build", dataset_type, tmp_path / source, tmp_path / "db"]
    subprocess.run(command, env=os.environ | locale, check=True)
    assert_labels(Database(tmp_path / "db"), labels)


def test_list_root_is_inferred_or_explicit_and_classes_default_to_voc(tmp_path):
    labels = make_dataset_directory(tmp_path / "set")
    (tmp_path / "set/classes.txt").unlink()
    text = "image,mask\n/images/a.png /masks/a.png\n/images/b.png /masks/b.png"
    database = build_dataset(
        "list", write_text(tmp_path / "set/list/val.txt", text), tmp_path / "db1"
    )
    assert database.label_set == VOC
    assert "with VOC's classes" in database.info.description
    elsewhere = write_text(tmp_path / "val.txt", text)
    assert "--root" in run_cli_expecting_error("data", "build", "list", elsewhere, tmp_path / "db2")
    options = "--root", tmp_path / "set", "--split", write_text(tmp_path / "ids", "b")
    assert_labels(build_dataset("list", elsewhere, tmp_path / "db2", *options), {"b": labels["b"]})


def test_list_without_masks_is_unlabeled_and_duplicate_names_keep_directories(tmp_path):
    make_dataset_directory(tmp_path, ["x/1", "y/1"])
    list_path = write_text(tmp_path / "test.txt", "/images/x/1.png\n/images/y/1.png")
    database = build_dataset("list", list_path, tmp_path / "db")
    assert (database.ids, database.is_labeled) == (("x/1", "y/1"), False)


def test_list_reports_every_invalid_line(tmp_path):
    make_dataset_directory(tmp_path)
    pair = "images/a.png masks/a.png"
    lines = [pair, "nonsense", pair, "images/b.png", "images/c.png masks/b.png"]
    list_path = write_text(tmp_path / "train.txt", "\n".join(lines))
    message = run_cli_expecting_error("data", "build", "list", list_path, tmp_path / "db")
    for part in [
        "line 2: is not",
        "line 3: images/a.png is on",
        "line 4: has no mask",
        "c.png: cannot",
    ]:
        assert part in message


def test_list_rejects_binary_masks_with_default_voc_classes(tmp_path):
    save_image(make_image(), tmp_path / "a.jpg")
    save_image(make_gray_image(make_labels([0, 255])), tmp_path / "a.png")
    list_path = write_text(tmp_path / "train.txt", "a.jpg a.png")
    assert "If 255 is a class" in run_cli_expecting_error(
        "data", "build", "list", list_path, tmp_path / "db"
    )
    assert not (tmp_path / "db").exists()


@pytest.mark.parametrize("layout", ["{split}/{content}", "{content}/{split}"])
@pytest.mark.parametrize("explicit_options", [["images"], ["masks"], ["images", "masks"]])
def test_split_applies_to_explicit_directories(tmp_path, layout, explicit_options):
    write_text(tmp_path / "classes.txt", "a\nb")
    write_text(tmp_path / "val/notes", "")
    for split in ("train", "val"):
        save_image(
            make_image(), tmp_path / layout.format(split=split, content="images") / f"{split}1.jpg"
        )
        save_image(
            make_labels([0, 1]),
            tmp_path / layout.format(split=split, content="masks") / f"{split}1.png",
        )
    pattern = layout.removesuffix("/{split}")
    options = [
        f"--{k}={tmp_path / pattern.format(split='val', content=k)}" for k in explicit_options
    ]
    assert build_dataset("folder", tmp_path, tmp_path / "db", "--split", "val", *options).ids == (
        "val1",
    )


@pytest.mark.parametrize("split", ["val", ""])
def test_split_that_selects_nothing_is_rejected(tmp_path, split):
    make_dataset_directory(tmp_path)
    (tmp_path / "val").mkdir()
    options = "--split", split, "--images", tmp_path / "images", "--masks", tmp_path / "masks"
    message = run_cli_expecting_error(
        "data", "build", "folder", tmp_path, tmp_path / "db", *options
    )
    assert message.startswith("--split")


def test_hash_in_a_split_is_a_comment_unless_it_names_an_image(tmp_path):
    make_dataset_directory(tmp_path, ["#1", "a", "b #2", "c", "d/e"])
    write_text(
        tmp_path / "val.txt", "# ids\nFile name\n#1.png\na # blurred\nb #2 # dark\n#c\nd\\e.png"
    )
    database = build_dataset("folder", tmp_path, tmp_path / "db", "--split", "val")
    assert database.ids == ("#1", "a", "b #2", "d/e")


def test_hash_in_a_list_is_a_comment_unless_it_names_a_file(tmp_path):
    labels = make_dataset_directory(tmp_path, ["#1", "a", "b #2", "c"])
    lines = [
        "# image mask",
        "#1.png ../masks/#1.png",
        "a.png ../masks/a.png # was c.png",
        "b #2.png ../masks/b #2.png # dark",
        "#c.png ../masks/c.png",
    ]
    list_path = write_text(tmp_path / "images/list.txt", "\n".join(lines))
    del labels["c"]
    database = build_dataset(
        "list", list_path, tmp_path / "db", "--classes", tmp_path / "classes.txt"
    )
    assert_labels(database, labels)


def test_wrong_directory_error_is_one_line(tmp_path):
    names = make_dataset_directory(tmp_path, list("abcdefgh"))
    list_path = write_text(
        tmp_path / "l.txt", "".join(f"images/{n}.png masks/{n}.png\n" for n in names)
    )
    moved = write_text(tmp_path / "m.txt", list_path.read_text().replace("masks/", "labels/"))
    save_image(make_image(), tmp_path / "other/z.png")
    for dataset_type, source, options, cause in [
        ("list", list_path, ["--root", tmp_path / "other"], f"They are in {tmp_path}."),
        ("list", moved, [], "none of the 8 label files exists"),
        ("folder", tmp_path, ["--masks", tmp_path / "other"], "has no mask with the name"),
        ("folder", tmp_path, ["--split", list_path], "has none of the ids"),
    ]:
        message = run_cli_expecting_error(
            "data", "build", dataset_type, source, tmp_path / "db", *options
        )
        assert cause in message and message.count("\n") == 1


def test_list_table_is_read_by_its_headings(tmp_path):
    labels = make_dataset_directory(tmp_path)
    rows = [f"{index};masks/{name}.png;x;images/{name}.png" for index, name in enumerate(labels)]
    text = "\r\n".join(["sep=;", "Streets;;;", ";Mask path;note;Image path", *rows])
    assert_labels(
        build_dataset("list", write_text(tmp_path / "train.csv", text), tmp_path / "db"), labels
    )


@pytest.mark.parametrize(
    "prefix", ["/SegNet/CamVid/", "C:\\Users\\me\\images\\", "\\\\server\\a b\\"]
)
def test_list_with_absolute_paths_of_another_machine(tmp_path, prefix):
    labels = make_dataset_directory(tmp_path / "set")
    text = "".join(f"{prefix}images/{name}.png {prefix}masks/{name}.png\n" for name in labels)
    outside, inside = (write_text(tmp_path / name, text) for name in ("a.txt", "set/a.txt"))
    assert_labels(build_dataset("list", outside, tmp_path / "a", "--root", inside.parent), labels)
    assert_labels(build_dataset("list", inside, tmp_path / "b"), labels)


def test_list_root_takes_precedence_over_existing_absolute_paths(tmp_path):
    make_dataset_directory(tmp_path / "old", ["b", "a"])
    labels = make_dataset_directory(tmp_path / "new", ["a", "b"])
    text = "".join(f"{tmp_path}/old/images/{n}.png {tmp_path}/old/masks/{n}.png\n" for n in labels)
    list_path = write_text(tmp_path / "train.txt", text)
    database = build_dataset("list", list_path, tmp_path / "db", "--root", tmp_path / "new")
    assert_labels(database, labels)


def test_list_strips_same_prefix_from_images_and_masks(tmp_path):
    make_dataset_directory(tmp_path, ["a"])
    list_path = write_text(tmp_path / "train.txt", "/other/images/a.png /other/masks/a.png")
    command = "data", "build", "list", list_path, tmp_path / "db", "--root", tmp_path / "masks"
    assert "other/masks/a.png: cannot read" in run_cli_expecting_error(*command)
