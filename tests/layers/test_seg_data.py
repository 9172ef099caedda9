"""SegData, on databases that are written without `segaware.data`."""

import io
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from layers import solvers
from layers.seg_databases import (
    COLOR_STEP,
    MAX_SIZE,
    VOID,
    assert_rejected,
    create_coordinate_record,
    create_record,
    create_seg_data_layer,
    read_samples,
    write_coordinate_database,
    write_database,
)
from support.layer_harness import Net, assert_close

from caffe.proto import caffe_pb2

lmdb = pytest.importorskip("lmdb")
Image = pytest.importorskip("PIL.Image")
hypothesis = pytest.importorskip("hypothesis")
strategies = hypothesis.strategies

DETERMINISTIC_SETTINGS = hypothesis.settings(
    derandomize=True, database=None, deadline=None, max_examples=40
)
IMAGE_SIZES = strategies.tuples(strategies.integers(1, MAX_SIZE), strategies.integers(1, MAX_SIZE))


def get_record_indices(images):
    return [int(image[0].max()) - 1 for image in images]


def create_random_sample():
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (19, 26, 3), np.uint8), rng.choice([0, 255, 300, VOID], (19, 26))


@pytest.mark.parametrize("means", [[], [100], [104.5, 116.25, 122.75]], ids=str)
def test_image_is_bgr_minus_mean_times_scale(means, dtype, tmp_path):
    image, labels = create_random_sample()
    database = write_database(tmp_path / "db", [create_record(image, labels)])
    layers = create_seg_data_layer(database, transform=f"mean_value: {means} scale: 0.125")
    [actual_image], [actual_labels] = read_samples(layers, dtype=dtype)
    assert_close(
        actual_image, np.moveaxis(image[..., ::-1] - np.array(means or 0), 2, 0) / 8, dtype
    )
    np.testing.assert_array_equal(actual_labels, labels)


@pytest.mark.parametrize("is_gray", [False, True])
def test_jpeg_decoding_matches_pillow(is_gray, tmp_path):
    image, labels = create_random_sample()
    message = create_record(image[..., 0] if is_gray else image, labels, "JPEG")
    [actual], _ = read_samples(create_seg_data_layer(write_database(tmp_path / "db", [message])))
    decoded = np.asarray(Image.open(io.BytesIO(message.image)).convert("RGB"))
    np.testing.assert_allclose(actual, np.moveaxis(decoded[..., ::-1], 2, 0), atol=1)


def test_test_phase_cycles_through_whole_images_in_order(tmp_path):
    image_sizes = [(5, 9), (12, 3), (1, 1)]
    layers = create_seg_data_layer(
        write_coordinate_database(tmp_path, image_sizes),
        "min_scale: 2 max_scale: 3",
        "mirror: true",
    )
    images, labels = read_samples(layers, 9, "TEST")
    assert get_record_indices(images) == [0, 1, 2] * 3
    for actual, size in zip(labels, image_sizes * 3, strict=True):
        rows, columns = np.indices(size)
        np.testing.assert_array_equal(actual, rows * MAX_SIZE + columns)


def test_test_phase_crops_center(tmp_path):
    layers = create_seg_data_layer(
        write_coordinate_database(tmp_path, [(10, 15)]), transform="crop_size: 4"
    )
    _, [labels] = read_samples(layers, phase="TEST")
    assert divmod(labels[0, 0], MAX_SIZE) == (3, 5)


def test_padding_is_zero_after_the_mean_and_void(tmp_path):
    layers = create_seg_data_layer(
        write_coordinate_database(tmp_path, [(3, 9)]), transform="crop_size: 6 mean_value: 0.5"
    )
    for image, labels in zip(*read_samples(layers, 8), strict=True):
        assert (labels != VOID).sum() == 3 * 6
        np.testing.assert_array_equal(image == 0, [labels == VOID] * 3)


@DETERMINISTIC_SETTINGS
@hypothesis.given(
    image_sizes=strategies.lists(IMAGE_SIZES, min_size=1, max_size=3),
    crop=strategies.integers(0, 40),
    scales=strategies.sampled_from([(1, 1), (0.5, 1.5), (2, 2), (0.3, 0.3), (1, 4)]),
    mirror=strategies.booleans(),
    seed=strategies.integers(0, 2**31 - 1),
)
def test_image_and_labels_get_one_transform(image_sizes, crop, scales, mirror, seed):
    options = f"batch_size: {2 if crop else 1} min_scale: {scales[0]} max_scale: {scales[1]}"
    transform = f"crop_size: {crop} mirror: {str(mirror).lower()}"
    with tempfile.TemporaryDirectory() as directory:
        layers = create_seg_data_layer(
            write_coordinate_database(Path(directory), image_sizes), options, transform
        )
        images, all_labels = read_samples(layers, 3, seed=seed)
    # A label is the nearest pixel's, and so within half a pixel of where the image was sampled.
    tolerance = 0 if scales == (1, 1) else 0.5 + 1 / COLOR_STEP
    for (blue, green, red), labels in zip(images, all_labels, strict=True):
        is_labeled = labels != VOID
        np.testing.assert_array_equal(blue != 0, is_labeled)
        rows, columns = np.divmod(labels[is_labeled], MAX_SIZE)
        np.testing.assert_allclose(green[is_labeled] / COLOR_STEP, rows, rtol=0, atol=tolerance)
        np.testing.assert_allclose(red[is_labeled] / COLOR_STEP, columns, rtol=0, atol=tolerance)
        assert is_labeled.any()
        assert crop == 0 or labels.shape == (crop, crop)


def test_resizing_does_not_interpolate_labels(tmp_path):
    image, labels = create_random_sample()
    database = write_database(tmp_path / "db", [create_record(image, labels)])
    _, actual = read_samples(create_seg_data_layer(database, "min_scale: 0.5 max_scale: 2"), 10)
    assert {label for sample in actual for label in sample.flat} == set(labels.flat)


def test_scales_cover_their_range_and_keep_the_aspect(tmp_path):
    layers = create_seg_data_layer(
        write_coordinate_database(tmp_path, [(16, 32)]), "min_scale: 0.5 max_scale: 1.5"
    )
    heights, widths = np.transpose([labels.shape for labels in read_samples(layers, 100)[1]])
    assert 16 <= widths.min() < 20 and 44 < widths.max() <= 48
    assert np.abs(widths - 2 * heights).max() <= 1


@pytest.mark.parametrize("mirror", [False, True])
def test_crops_cover_all_offsets_and_mirror_only_if_enabled(mirror, tmp_path):
    transform = f"crop_size: 3 mirror: {str(mirror).lower()}"
    _, crops = read_samples(
        create_seg_data_layer(
            write_coordinate_database(tmp_path, [(4, 5)]), "batch_size: 50", transform
        ),
        4,
    )
    observed = {(*divmod(crop.min(), MAX_SIZE), crop[0, 0] > crop[0, 1]) for crop in crops}
    assert observed == {
        (y, x, flip) for y in range(2) for x in range(3) for flip in {False, mirror}
    }


@DETERMINISTIC_SETTINGS
@hypothesis.given(count=strategies.integers(1, 40), batch=strategies.integers(1, 5))
def test_epoch_contains_each_record_once(count, batch):
    with tempfile.TemporaryDirectory() as directory:
        database = write_coordinate_database(Path(directory), [(1, 1)] * count)
        images, _ = read_samples(
            create_seg_data_layer(database, f"batch_size: {batch}", "crop_size: 1"), count
        )
    for epoch in np.reshape(get_record_indices(images), (batch, count)):
        assert sorted(epoch) == list(range(count))


def test_shuffle_order_depends_on_epoch_and_seed(tmp_path):
    database = write_coordinate_database(tmp_path, [(1, 1)] * 12)

    def read_epochs(options="", **keywords):
        layers = create_seg_data_layer(database, f"batch_size: 12 {options}", "crop_size: 1")
        return np.reshape(
            get_record_indices(read_samples(layers, 2, **keywords)[0]), (2, 12)
        ).tolist()

    in_order, (first, second) = list(range(12)), read_epochs()
    assert in_order != first != second
    assert read_epochs() == [first, second] != read_epochs(seed=1)
    assert read_epochs("shuffle: false") == [in_order] * 2
    assert read_epochs("shuffle: true", phase="TEST")[0] != in_order


def create_augmenting_layer(database, batch):
    options = f"batch_size: {batch} min_scale: 0.5 max_scale: 1.5"
    return create_seg_data_layer(database, options, "crop_size: 9 mirror: true")


@hypothesis.settings(DETERMINISTIC_SETTINGS, max_examples=12)
@hypothesis.given(
    batch=strategies.integers(1, 3),
    iter_size=strategies.integers(1, 3),
    ranks=strategies.integers(1, 3),
    seed=strategies.integers(0, 2**31 - 1),
)
def test_samples_do_not_depend_on_how_the_batch_is_split(batch, iter_size, ranks, seed):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        database = write_coordinate_database(
            directory, [(20, 30), (7, 12), (32, 32), (15, 4), (9, 9)]
        )
        unsplit_layer = create_augmenting_layer(database, batch * iter_size * ranks)
        whole = solvers.collect_samples(directory, unsplit_layer, "image", 3, seed=seed)
        split = solvers.collect_samples(
            directory, create_augmenting_layer(database, batch), "image", 3, iter_size, ranks, seed
        )
    np.testing.assert_array_equal(split, whole)


def test_restored_solver_reads_same_samples(tmp_path):
    layers = create_augmenting_layer(
        write_coordinate_database(tmp_path, [(20, 30), (7, 12), (32, 32)]), 2
    )
    whole = solvers.collect_samples(tmp_path, layers, "image", 7)
    resumed = solvers.collect_samples_after_restore(
        tmp_path, layers, "image", snapshot_iteration=4, iteration_count=3
    )
    np.testing.assert_array_equal(resumed, whole[8:])


def test_two_nets_read_one_database_at_once(tmp_path):
    layers = create_seg_data_layer(write_coordinate_database(tmp_path, [(2, 2)] * 3))
    first, second = Net(layers, {}, phase="TEST"), Net(layers, {}, phase="TEST")
    assert get_record_indices([*first.forward("image"), *second.forward("image")]) == [0, 0]
    del first
    assert get_record_indices([*second.forward("image"), *second.forward("image")]) == [1, 2]


@pytest.mark.parametrize(
    ("options", "transform", "cause"),
    [
        ("batch_size: 0", "crop_size: 3", "batch_size"),
        ("batch_size: 2", "", "crop_size"),
        ("min_scale: 0", "", "min_scale"),
        ("min_scale: 2", "", "min_scale"),
        ("max_scale: nan", "", "max_scale"),
        ("min_scale: 1e9 max_scale: 1e9", "", "scale|large"),
        ("", "mean_value: [1, 2]", "mean_value"),
        ("", 'mean_file: "mean.binaryproto"', "mean_file"),
    ],
)
def test_invalid_parameter_is_rejected(options, transform, cause, tmp_path):
    assert_rejected(
        create_seg_data_layer(write_coordinate_database(tmp_path, [(4, 5)]), options, transform),
        cause,
    )


def test_missing_database_is_rejected_and_not_created(tmp_path):
    assert_rejected(
        create_seg_data_layer(tmp_path / "absent"), "open|exist|no such", tmp_path / "absent"
    )
    assert_rejected(create_seg_data_layer(tmp_path), "open|exist|no such|not a", tmp_path)
    assert not list(tmp_path.iterdir())


def test_foreign_lmdb_is_rejected(tmp_path):
    with lmdb.open(str(tmp_path)) as database, database.begin(write=True) as transaction:
        transaction.put(b"00000000", caffe_pb2.Datum(label=1).SerializeToString())
    assert_rejected(create_seg_data_layer(tmp_path), "segaware data build", tmp_path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format_version": 3}, "version|newer"),
        ({"count": 0}, "empty|no records|no images"),
        ({"count": 2}, "record"),
    ],
)
def test_invalid_database_info_is_rejected(fields, cause, tmp_path):
    database = write_database(tmp_path / "db", [create_coordinate_record((4, 5))], **fields)
    assert_rejected(create_seg_data_layer(database), cause, database)


def test_unlabeled_database_is_rejected_for_label_top(tmp_path):
    database = write_database(
        tmp_path / "db", [create_record(create_random_sample()[0], None)], labelled=False
    )
    assert_rejected(create_seg_data_layer(database), "label", database)


def test_label_out_of_range_is_rejected(tmp_path):
    image, labels = create_random_sample()
    database = write_database(
        tmp_path / "db", [create_record(image, labels, name="2007_32")], classes=300
    )
    assert_rejected(create_seg_data_layer(database), r"label\b.*300", database, "2007_32")


@pytest.mark.parametrize("encoding", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("field", "corrupt"),
    [
        ("image", lambda data: b"not an image"),
        ("image", lambda data: data[: len(data) * 3 // 4]),
        ("labels", lambda data: data[:-9]),
        ("labels", lambda data: zlib.compress(zlib.decompress(data)[:-2])),
        ("labels", lambda data: zlib.compress(zlib.decompress(data) + bytes(2))),
        ("height", lambda height: height + 1),
        ("height", lambda height: 0),
        ("width", lambda width: 2**31),
    ],
)
def test_corrupt_record_is_rejected(field, corrupt, encoding, tmp_path):
    message = create_record(*create_random_sample(), encoding, name="2007_32")
    setattr(message, field, corrupt(getattr(message, field)))
    database = write_database(tmp_path / "db", [message])
    assert_rejected(
        create_seg_data_layer(database), "image|label|size|damaged", database, "2007_32"
    )
