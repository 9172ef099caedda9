"""Training must see the pixels and labels that scoring and prediction see."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageFile
from support.data_files import (
    build_dataset,
    make_gray_image,
    make_image,
    make_labels,
    make_orientation_exif,
    save_image,
    write_text,
)

import caffe
from segaware.data import images

IMAGES = {
    "plain.jpg": (make_image(24, 33), {}),
    "progressive.jpg": (make_image(24, 33), {"progressive": True}),
    "adobe.jpg": (make_image(24, 33), {"keep_rgb": True}),
    "gray.jpg": (make_image(24, 33)[..., 0], {}),
    "cmyk.jpg": (Image.fromarray(make_image(24, 33)).convert("CMYK"), {}),
    "rotated.jpg": (make_image(33, 24), {"exif": make_orientation_exif(8)}),
    "deep.png": (make_image(24, 33)[..., 0].astype(np.uint16) * 257, {}),
}


def test_seg_data_returns_same_samples_as_database(tmp_path):
    write_text(tmp_path / "classes.txt", "a\nb\nc")
    for seed, (name, (image, options)) in enumerate(IMAGES.items()):
        save_image(image, tmp_path / "images" / name, **options)
        save_image(
            make_gray_image(make_labels([0, 1, 2, 255], 24, 33, seed)),
            tmp_path / f"masks/{name}.png",
        )
    lossless = imagecodecs.jpeg8_encode(make_image(24, 33)[..., 0].copy(), lossless=True)
    (tmp_path / "images/lossless.jpg").write_bytes(lossless)
    save_image(make_gray_image(make_labels([0, 1], 24, 33)), tmp_path / "masks/lossless.png")
    database = build_dataset("folder", tmp_path, tmp_path / "db")
    layer = 'name: "data" type: "SegData" top: "data" top: "label"'
    text = f'layer {{ {layer} seg_data_param {{ source: "{database.path}" }} }}'
    caffe.init_log(2, True)
    net = caffe.Net(str(write_text(tmp_path / "net.prototxt", text)), caffe.TEST)
    assert len(database) == len(IMAGES) + 1
    for sample in database:
        tops = net.forward()
        np.testing.assert_array_equal(tops["data"][0, ::-1].transpose(1, 2, 0), sample.image)
        np.testing.assert_array_equal(tops["label"][0, 0], sample.labels)


@pytest.mark.parametrize("size", [(1, 1), (9, 2), (24, 33), (131, 77)])
@pytest.mark.parametrize("subsampling", ["444", "422", "420", "440", "411"])
def test_jpeg_digest_matches_pillow_without_a_second_decode(
    tmp_path, monkeypatch, size, subsampling
):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    data = imagecodecs.jpeg8_encode(pixels, subsampling=subsampling)
    expected = images.compute_pixel_digest(images.decode_image(data))
    (tmp_path / "image.jpg").write_bytes(data)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("Pillow decoded it"))
    stored = images.encode_image_file(tmp_path / "image.jpg")
    assert (stored.data, stored.pixel_digest) == (data, expected)


@pytest.mark.parametrize("name", IMAGES)
def test_pixel_digest_matches_decoded_record(tmp_path, name):
    image, options = IMAGES[name]
    save_image(image, tmp_path / name, **options)
    stored = images.encode_image_file(tmp_path / name)
    assert stored.pixel_digest == images.compute_pixel_digest(images.decode_image(stored.data))
