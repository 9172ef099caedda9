"""Run an earlier revision of segaware in the working directory, and record its results.

`generate_archive.py` starts this script with that revision on the path, so the imports and
attributes here have that revision's names.

The revision writes every file. To keep the archive small, `compact_snapshot` then reduces the
entropy of each snapshot's values, before the revision reads, hashes or scores the snapshot.
"""

import hashlib
import json
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from caffe.proto import caffe_pb2
from segaware import cli
from segaware.data import Database, LabelSet, Sample, write_database
from segaware.demo.shapes import LABEL_SET, make_samples
from segaware.evaluation import Predictor, tuning
from segaware.nets.model import Model
from segaware.refine.stored import write_tuning
from segaware.training.solver import Solver

MAX_DISTINCT_VALUES = 127
COMMANDS = {
    "train": "train small --data train.lmdb --val val.lmdb --out runs/finished --iterations 300 "
    "--batch 2 --crop 33 --seed 1 --snapshot-every 300 --class-weights balanced --scale 0.9 1.1",
    "train_interrupted": "train small-segaware --data train.lmdb --val val.lmdb "
    "--out runs/interrupted --weights runs/finished --iterations 8 --batch 2 --crop 33 --lr 0.001",
    "recipe": "recipe scene-labelling --data train.lmdb --val val.lmdb --length 0.0001 "
    "--batch 1 --crop 33 --trials 1",
}
# By run name: the refiner, and the run that supplies the embedding.
TUNINGS = {
    "tuned-rgb": ("rgb-crf", None),
    "tuned-embedding": ("crf", "runs/interrupted"),
    "tuned-classifier": ("purity", None),
}


def run_command(command, expected_status=0):
    assert cli.main(command.split()) == expected_status


def interrupt_command(command, step_count):
    """Deliver SIGINT during the command's update number `step_count`."""
    step = Solver.step
    counts = []

    def count_step(solver):
        counts.append(solver.iteration)
        # A recipe first times each net, with no signal handler installed.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            counts.clear()
        if len(counts) == step_count:
            signal.raise_signal(signal.SIGINT)
        return step(solver)

    with mock.patch.object(Solver, "step", count_step):
        run_command(command, 128 + signal.SIGINT)


def compact_blobs(blobs, is_periodic):
    """Keep 2 bits of each mantissa. With `is_periodic`, repeat the first values of each blob."""
    for blob in blobs:
        values = np.array(blob.data[:MAX_DISTINCT_VALUES] if is_periodic else blob.data, np.float32)
        values = (values.view(np.uint32) & 0xFFE00000).view(np.float32)
        blob.data[:] = np.resize(values, len(blob.data)).tolist()


def compact_snapshot(weights_path):
    is_recipe = weights_path.parts[0].startswith("recipe")  # Its nets have millions of weights.
    net = caffe_pb2.NetParameter.FromString(weights_path.read_bytes())
    compact_blobs([blob for layer in net.layer for blob in layer.blobs], is_recipe)
    weights_path.write_bytes(net.SerializeToString())
    state_path = weights_path.with_suffix(".solverstate")
    state = caffe_pb2.SolverState.FromString(state_path.read_bytes())
    compact_blobs(state.history, is_recipe or "finished" in weights_path.parts)
    state_path.write_bytes(state.SerializeToString())


def write_compact_snapshot(solver, write_snapshot=Solver.snapshot):
    existing_paths = set(Path().rglob("*.caffemodel"))
    write_snapshot(solver)
    for path in set(Path().rglob("*.caffemodel")) - existing_paths:
        compact_snapshot(path)


def write_shapes_databases():
    for name, count, seed in (("train", 10, 0), ("val", 4, 1)):
        samples = (replace(s, image=s.image & 0xE0) for s in make_samples(count, 40, seed))
        write_database(f"{name}.lmdb", LABEL_SET, samples, description=f"shapes, {name}")


def write_other_databases():
    """Cover JPEG records, non-ASCII text, mask values, 16-bit labels and missing labels."""
    image = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    mask = np.repeat([7, 23, 255], 16).reshape(6, 8).astype(np.uint8)
    for path, pixels in (("source/images/rue é.jpg", image), ("source/masks/rue é.png", mask)):
        Path(path).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(path)
    Path("source/classes.txt").write_text("7 café #804080\n23 道路 #4682b4\n255 void\n")
    run_command("data build folder source masks.lmdb")
    run_command("data build folder source unlabeled.lmdb --unlabelled")
    shutil.rmtree("source")
    label_set = LabelSet.from_names([f"class {index}" for index in range(300)])
    labels = np.repeat([0, 299, 65535], 16).reshape(6, 8).astype(np.uint16)
    write_database("wide.lmdb", label_set, [Sample("a/b", image, labels)])


def describe_database(path):
    def hash_array(array):
        return None if array is None else hashlib.sha256(array.tobytes()).hexdigest()[:16]

    with Database(path) as database:
        return {
            "label_set": vars(database.label_set),
            "description": database.info.description,
            "class_pixels": database.info.class_pixels,
            "samples": [[s.id, hash_array(s.image), hash_array(s.labels)] for s in database],
        }


def score_run(run_directory):
    run_command(f"eval {run_directory} --data val.lmdb --json scores.json")
    evaluation = json.loads(Path("scores.json").read_text())
    Path("scores.json").unlink()
    with Database("val.lmdb") as database:
        scores = Model.load(Path(run_directory)).scores(database[0].image)
    return {"evaluation": evaluation, "scores": scores[:, ::13, ::13].tolist()}


def write_tunings():
    """`segaware tune` would store `none` for some, because four images cannot show a gain."""
    for name, (spec, embedding) in TUNINGS.items():
        directory = Path(shutil.copytree("runs/finished", Path("runs", name)))
        with Database("val.lmdb") as database:
            predictor, budget = Predictor(Model.load(directory)), tuning.Budget(None, 2)
            result = tuning.fit(predictor, database, budget, spec, embedding and Path(embedding))
        write_tuning(directory, result)


def resume_copy():
    shutil.copytree("runs/interrupted", "runs/resumed")
    run_command("train --resume runs/resumed")
    lines = Path("runs/resumed/metrics.jsonl").read_text().splitlines()
    result = score_run("runs/resumed") | {"losses": [json.loads(line)["loss"] for line in lines]}
    shutil.rmtree("runs/resumed")
    return result


def write_recipes():
    """Each trial has 1 update and each final net 2, so update 3 is in `multiscale-final`."""
    interrupt_command(f"{COMMANDS['recipe']} --out recipe", step_count=3)
    shutil.copytree("recipe", "recipe-interrupted")
    run_command(f"{COMMANDS['recipe']} --out recipe")


def main():
    expected = {"commands": COMMANDS}
    write_shapes_databases()
    with mock.patch.object(Solver, "snapshot", write_compact_snapshot):
        run_command(COMMANDS["train"])
        if "--tuning-only" in sys.argv:
            run_command("tune runs/finished --data val.lmdb --refine rgb-crf --trials 8")
        else:
            write_other_databases()
            interrupt_command(COMMANDS["train_interrupted"], step_count=4)
            write_tunings()
            write_recipes()
    if "--tuning-only" not in sys.argv:
        expected["resumed"] = resume_copy()
    runs = [*Path().glob("runs/*"), *(path.parent for path in Path().glob("recipe/*/choice.json"))]
    expected["runs"] = {str(path): score_run(path) for path in sorted(runs)}
    expected["databases"] = {str(path): describe_database(path) for path in Path().rglob("*.lmdb")}
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
