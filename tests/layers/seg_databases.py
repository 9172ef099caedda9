"""Databases written directly from the format's definition, and nets that read them."""

import io
import zlib

import lmdb
import numpy as np
import pytest
from PIL import Image
from support.layer_harness import LAYER_NAME, Net, format_layer

import caffe
from caffe.proto import caffe_pb2

MAX_SIZE, COLOR_STEP, VOID = (
    32,
    8,
    65535,
)  # COLOR_STEP is the increment per pixel in a coordinate record.


def create_record(image, labels, encoding="PNG", name="image"):
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, encoding)
    height, width = image.shape[:2]
    message = caffe_pb2.SegRecord(id=name, height=height, width=width, image=encoded.getvalue())
    if labels is not None:
        message.labels = zlib.compress(np.asarray(labels, "<u2").tobytes())
    return message


def write_database(path, records, classes=MAX_SIZE * MAX_SIZE, **fields):
    fields = {"format_version": 1, "count": len(records), "void_label": VOID} | fields
    names = [f"class {index}" for index in range(classes)]
    info = caffe_pb2.SegDatabaseInfo(class_name=names, palette=bytes(3 * classes), **fields)
    with lmdb.open(str(path), sync=False) as database, database.begin(write=True) as transaction:
        transaction.put(b"info", info.SerializeToString())
        for index, message in enumerate(records):
            transaction.put(b"%010d" % index, message.SerializeToString())
    return path


def create_coordinate_record(size, number=0):
    """Red, green and the label encode a pixel's coordinates. Blue is `number` + 1."""
    rows, columns = np.indices(size)
    image = np.stack([COLOR_STEP * columns, COLOR_STEP * rows, np.full(size, number + 1)], axis=-1)
    return create_record(image.astype(np.uint8), rows * MAX_SIZE + columns)


def write_coordinate_database(directory, image_sizes):
    return write_database(
        directory / "db", [create_coordinate_record(size, i) for i, size in enumerate(image_sizes)]
    )


def create_seg_data_layer(source, options="", transform=""):
    settings = f'top: "labels" seg_data_param {{ source: "{source}" {options} }}'
    return format_layer("SegData", [], f"{settings} transform_param {{ {transform} }}", top="image")


def read_samples(layers, count=1, phase="TRAIN", dtype=np.float32, seed=0):
    """Images and labels, with one entry for each sample."""
    caffe.set_random_seed(seed)
    net, images, labels = Net(layers, {}, dtype, phase), [], []
    for _ in range(count):
        net.net._forward(0, 0)
        images.extend(net.get_data("image"))
        labels.extend(net.get_data("labels")[:, 0])
    return images, labels


def assert_rejected(layers, cause, *expected_names):
    with pytest.raises(caffe.CaffeError, match=f"(?i){cause}") as error:
        read_samples(layers, 2)
    for name in LAYER_NAME, *expected_names:
        assert str(name) in str(error.value)
