"""Measure the memory of `segaware data build coco` on a generated set with COCO 2017's counts.

Usage: .venv/bin/python tools/coco_memory.py [--images N] [--workers N] [--scratch DIR]
The images are 64x48, so that it takes minutes. The annotations are as many and as long as COCO's.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

IMAGE_COUNT, ANNOTATION_COUNT, VAL_IMAGE_COUNT = 123_287, 896_782, 5_000
HEIGHT, WIDTH = 48, 64
POINT_COUNTS = range(8, 60)
LINKS_PER_FILE = 10_000  # File systems limit a file's hard links.


def make_segmentations(rng: np.random.Generator, count: int) -> list[str]:
    """Return JSON polygons. Each parse creates new objects, so reusing them saves no memory."""
    texts = []
    for _ in range(count):
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.choice(POINT_COUNTS)))
        circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        points = rng.uniform(20, 40, 2) + rng.uniform(2, 10) * circle
        texts.append(json.dumps([points.round(3).ravel().tolist()]))
    return texts


def write_split(root: Path, split: str, ids: range, rng: np.random.Generator) -> int:
    """Write the split's images and JSON file, and return its annotation count."""
    (root / split).mkdir()
    images = []
    for position, number in enumerate(ids):
        path = root / split / f"{number:012}.jpg"
        if position % LINKS_PER_FILE == 0:
            original = path
            Image.fromarray(rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)).save(path)
        else:
            path.hardlink_to(original)
        images.append(
            {"id": number, "file_name": path.name, "height": HEIGHT, "width": WIDTH, "license": 1}
            | {"coco_url": "u" * 57, "flickr_url": "u" * 66, "date_captured": "d" * 19}
        )
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    polygons = make_segmentations(rng, 2000)
    crowd = json.dumps({"size": [HEIGHT, WIDTH], "counts": [8] * (HEIGHT * WIDTH // 8)})
    count = round(len(ids) * ANNOTATION_COUNT / IMAGE_COUNT)
    with (root / "annotations" / f"instances_{split}.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for number, image in enumerate(rng.choice(ids, count)):
            is_crowd = number % 85 == 0
            segmentation = crowd if is_crowd else polygons[number % len(polygons)]
            file.write(
                f'{"," * bool(number)}{{"segmentation": {segmentation}, "area": 702.1057499999998,'
                f' "iscrowd": {int(is_crowd)}, "image_id": {image}, "id": {number},'
                f' "bbox": [17.07, 35.93, 38.65, 28.67], "category_id": {number % 80 + 1}}}'
            )
        file.write("]}")
    return count


def measure_process_tree_bytes(pid: int) -> int:
    """Return the PSS of a process and its children, which counts each shared page once."""
    total = 0
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout
    for member in [pid, *children.split()]:
        with suppress(OSError, IndexError):  # The process has exited.
            fields = Path(f"/proc/{member}/smaps_rollup").read_text().split("Pss:")
            total += 1024 * int(fields[1].split()[0])
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=IMAGE_COUNT)
    parser.add_argument("--workers", type=int, default=0, help="default: one per core")
    parser.add_argument(
        "--scratch", type=Path, help="a directory for about 1 GB of temporary files"
    )
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        root, val_count = Path(scratch), max(1, args.images * VAL_IMAGE_COUNT // IMAGE_COUNT)
        (root / "annotations").mkdir()
        count = write_split(root, "val2017", range(val_count), rng)
        count += write_split(root, "train2017", range(val_count, args.images), rng)
        size = sum(path.stat().st_size for path in root.glob("annotations/*"))
        print(f"{args.images:,} images, {count:,} annotations, {size / 1e6:.0f} MB of JSON")

        program = Path(sys.executable).with_name("segaware")
        options = ["--split", "trainval", "--crowds", "void", "--workers", str(args.workers)]
        start, sampled_peak = time.monotonic(), 0
        with subprocess.Popen(
            [program, "data", "build", "coco", root, root / "db", *options]
        ) as build:
            while build.poll() is None:
                sampled_peak = max(sampled_peak, measure_process_tree_bytes(build.pid))
                time.sleep(0.5)
        if build.returncode:
            sys.exit("the build failed")
        # Sampling could miss a short peak while the JSON is read. The kernel's record cannot.
        largest_process_peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        print(f"Built in {time.monotonic() - start:.0f} s")
        print(f"Peak of the largest process: {largest_process_peak / 1e9:.2f} GB")
        print(f"Peak of all processes together, sampled: {sampled_peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
