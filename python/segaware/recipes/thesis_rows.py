"""The experiments of the recipe `thesis`: the rows of the thesis's Table 4.1, and ours."""

from dataclasses import dataclass

from segaware.recipes.experiment import Experiment
from segaware.recipes.thesis_nets import ThesisNets
from segaware.refine import dense

# It is compared with the others, but never selected as the best.
THIRD_PARTY_EXPERIMENT = "pydensecrf"
_PUBLISHED_MEAN_IOU_BY_DIM = {32: 66.84, 64: 66.98, 128: 67.01, 256: 67.02}


@dataclass(frozen=True)
class ThesisRow:
    experiment: Experiment
    # The thesis's result on the validation set of PASCAL VOC 2012.
    published_mean_iou: float | None = None
    needs_full: bool = False


def create_row_groups(nets: ThesisNets) -> dict[str, list[ThesisRow]]:
    """Return the rows that `config.full` selects, by group heading."""
    all_groups = {
        "Plain nets": _create_plain_rows(nets),
        "The control, with the thesis's 9x9 filter": _create_filter_rows(nets),
        "Segmentation-aware convolution": _create_masked_rows(nets),
        "The control, with our sharpening": _create_additional_refiner_rows(nets),
        "Our nets": _create_additional_net_rows(nets),
    }
    return {
        heading: [row for row in rows if nets.config.full or not row.needs_full]
        for heading, rows in all_groups.items()
    }


def _format_filter_spec(refiner: str = "bilateral", kernel_size: int = 9, passes: int = 1) -> str:
    """Return a spec in which only the hardness remains to be tuned."""
    return f"{refiner}:kernel={kernel_size},dilation=1,passes={passes}"


def _create_plain_rows(nets: ThesisNets) -> list[ThesisRow]:
    control = Experiment("control", "Control: trained as long as the masked nets", nets.control)
    return [ThesisRow(Experiment("deeplab", "Baseline", nets.baseline), 66.33), ThesisRow(control)]


def _create_filter_rows(nets: ThesisNets) -> list[ThesisRow]:
    rows = [ThesisRow(Experiment("rgb", "RGB", nets.control, _format_filter_spec("rgb")), 66.97)]
    for dim, published in _PUBLISHED_MEAN_IOU_BY_DIM.items():
        embedding = nets.create_embedding_stage(
            f"embedding-{dim}", embedding_dim=dim, supervision="final"
        )
        title = f"{dim} dimensions, one loss"
        experiment = Experiment(f"dim{dim}", title, nets.control, _format_filter_spec(), embedding)
        rows.append(ThesisRow(experiment, published, needs_full=True))
    for passes, title, published in (
        (1, "64 dimensions, multi-layer supervision", 67.00),
        (2, "The same, 2 passes", 67.36),
        (4, "The same, 4 passes", 67.68),
    ):
        spec, embedding = _format_filter_spec(passes=passes), nets.create_embedding_stage()
        experiment = Experiment(f"filter-x{passes}", title, nets.control, spec, embedding)
        rows.append(ThesisRow(experiment, published))
    return rows


def _create_masked_rows(nets: ThesisNets) -> list[ThesisRow]:
    fc6, masked = (nets.create_guided_stage(name, name) for name in ("segaware-fc6", "segaware"))
    convolutions = nets.create_guided_stage("convolutions", "segaware", mask_pooling=False)
    rows = [
        ThesisRow(Experiment("segaware-fc6", "fc6 alone", fc6), 67.40),
        ThesisRow(
            Experiment("convolutions", "The 14 convolutions", convolutions), 67.94, needs_full=True
        ),
        ThesisRow(Experiment("segaware", "All layers, with the average pooling", masked), 67.94),
    ]
    for size, passes, published in (9, 1, 68.00), (7, 2, 68.57), (5, 4, 68.52):
        title = f"All layers, {size}x{size} filter x{passes}"
        spec = _format_filter_spec(kernel_size=size, passes=passes)
        rows.append(ThesisRow(Experiment(f"segaware-filter{size}", title, masked, spec), published))
    return rows


def _create_additional_refiner_rows(nets: ThesisNets) -> list[ThesisRow]:
    control, embedding = nets.control, nets.create_embedding_stage()
    experiments = [
        Experiment("dilated-rgb", "Dilated filter, RGB", control, "rgb"),
        Experiment("dilated", "Dilated filter, learned", control, "bilateral", embedding),
        Experiment("crf-rgb", "SegAwareCRF, RGB", control, "rgb-crf"),
        Experiment("crf", "SegAwareCRF, learned", control, "crf", embedding),
    ]
    if dense.is_installed():
        title = "pydensecrf (not ours)"
        experiments.append(Experiment(THIRD_PARTY_EXPERIMENT, title, control, "pydensecrf"))
    return [ThesisRow(experiment) for experiment in experiments]


def _create_additional_net_rows(nets: ThesisNets) -> list[ThesisRow]:
    masked = nets.create_guided_stage("segaware", "segaware")
    fc6 = nets.create_guided_stage("firm-fc6", "segaware-fc6", mask_pooling=True, fc6_hardness=0.3)
    per_filter = nets.create_guided_stage("per-filter", "segaware", per_filter=True)
    filtered = nets.create_guided_stage(
        "feature-filter", "deeplab", filter_after=("conv5_3", "fc7")
    )
    default_experiments = [
        Experiment("segaware-crf", "All layers, 13x13 SegAwareCRF", masked, "crf:kernel=13"),
        Experiment("firm-fc6", "The average pooling, and fc6 from hardness 0.3", fc6),
        Experiment("firm-fc6-crf", "The same, 13x13 SegAwareCRF", fc6, "crf:kernel=13"),
    ]
    full_experiments = [
        Experiment("per-filter", "All layers, hardness per filter", per_filter),
        Experiment("feature-filter", "Filters after conv5_3 and fc7", filtered),
    ]
    return [
        *(ThesisRow(experiment) for experiment in default_experiments),
        *(ThesisRow(experiment, needs_full=True) for experiment in full_experiments),
    ]
