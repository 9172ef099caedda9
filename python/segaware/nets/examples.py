"""The files in prototxt/. To regenerate them: python -m segaware.nets.examples prototxt"""

import sys
from pathlib import Path

from segaware.checkpoints.model_directory import SOLVER_FILE, TRAIN_NET_FILE
from segaware.nets.configure import create_model_definition
from segaware.nets.definition import serialize_prototxts
from segaware.nets.options import Options
from segaware.nets.registry import MODELS
from segaware.nets.schedules import SCHEDULES
from segaware.utils.atomic_write import RESERVED_NAME, write_file


def generate_example_files() -> dict[Path, str]:
    """Generate every model for PASCAL VOC. A VGG embedding is frozen, so it must be loaded."""
    files: dict[Path, str] = {}
    for name, model in MODELS.items():
        is_tunable = "tune_embedding" in model.embedding_options
        is_frozen = is_tunable and model.select_embedding(Options()) == "vgg"
        options = Options(tune_embedding=False if is_frozen else None)
        texts = serialize_prototxts(create_model_definition(name, options))
        files |= {Path(name, file_name): text for file_name, text in texts.items()}
    for run_name, (name, options) in _list_thesis_runs().items():
        texts = serialize_prototxts(create_model_definition(name, options))
        for file_name in (SOLVER_FILE, TRAIN_NET_FILE):
            files[Path("thesis", run_name, file_name)] = texts[file_name]
    return files


def _list_thesis_runs() -> dict[str, tuple[str, Options]]:
    schedule = SCHEDULES["thesis"]
    assert schedule.pretraining is not None
    return {
        "deeplab-coco": ("deeplab", schedule.pretraining),
        "deeplab": ("deeplab", schedule.baseline),
        "embedding": ("embedding", schedule.embedding),
        "segaware": ("segaware", schedule.fine_tuning),
    }


if __name__ == "__main__":
    for relative_path, text in generate_example_files().items():
        write_file(Path(sys.argv[1], relative_path), text, RESERVED_NAME)
