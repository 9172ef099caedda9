"""The Python names that a released manual shows keep their modules and their parameters."""

import annotationlib
import inspect
import pkgutil

import pytest

# The leading parameters of each callable, in order. Those after `*` may be in any position.
PARAMETERS = {
    "segaware.data:LabelSet.from_names": "",
    "segaware.data:Sample": "id image labels",
    "segaware.data:read_image": "",
    "segaware.data:write_database": "",
    "segaware.nets.model:Model.load": "",
    "segaware.nets.model:Model.scores": "",
    "segaware.nets.model:Model.embedding": "",
    "segaware.nets.device:use_device": "",
    "segaware.nets.configure:write_model": "",
    "segaware.nets.options:Options": "* layers",
    "segaware.nets.dictionary:Layers": (
        "stages * pyramid levels pooling classifier hidden dropout weight_scale bias_scale code"
    ),
    "segaware.nets.dictionary:Stage": (
        "filters * convolutions kernel stride pool pool_stride mirror_kernel weight_scale "
        "bias_scale"
    ),
    "segaware.evaluation:Predictor": "model * scales mirror sharpener",
    "segaware.evaluation:Predictor.labels": "",
    "segaware.evaluation:evaluate": "",
    "segaware.evaluation:colourise": "",
    "segaware.evaluation.scoring:model_counts": "* progress",
    "segaware.evaluation.tuning:Budget": "* images trials",
    "segaware.evaluation.tuning:fit": "",
    "segaware.refine.sharpener:Sharpener": "",
    "segaware.refine.sharpener:choose_sharpener": "",
    "segaware.report:Subject": "",
    "segaware.report:write_evaluation": "",
    "segaware.report.experiment:write_experiment": "folder title notes tables subjects",
    "segaware.report.experiment:Table": "",
    "segaware.convert:convert": "* embedding_weights",
    "segaware.convert:ConversionResult": "* net weights notes",
    "segaware.convert:ConversionResult.write": "",
    "segaware.convert:Settings": (
        "* layers hardness per_filter reinit embedding_dim tune_embedding image labels "
        "input_scale seed"
    ),
    "segaware.convert:Embedding": "spec image dim rate input_scale",
    "segaware.convert:Embedding.conv": "self bottom hardness per_filter",
    "segaware.convert:Embedding.bilateral": "self bottom kernel_size dilation iterations hardness",
    "segaware.convert:Embedding.at": "self blob",
    "segaware.convert:Embedding.add_losses": "self labels ignore_label",
    "segaware.upgrade:upgrade": "prototxt caffemodel deploy",
    "segaware.ops:distances": "embedding kernel * dilation norm",
    "segaware.ops:bilateral": "values embedding kernel * dilation hardness passes norm",
    "segaware.ops:convolve": (
        "values embedding weights bias * hardness stride dilation pad groups normalization norm"
    ),
    "segaware.ops:crf": (
        "scores embedding kernel * dilation hardness weight spatial_weight spatial_sigma "
        "spatial_kernel passes exclude_center norm"
    ),
    "segaware.ops:resize": "values",
    "segaware.ops:subsample": "values factor",
}
OTHER_NAMES = (
    "segaware:UserError",
    "segaware.data:Database.__getitem__",
    "segaware.data:Database.__enter__",
    "segaware.evaluation:Scores.mean_iou",
    "segaware.nets.examples",
    "segaware.nets.model:Model.label_set",
    "segaware.ops:Array",
    "caffe:SGDSolver.smoothed_loss",
    *("caffe:CaffeError", "caffe:Net.forward_only", "caffe:Net.share_diffs", "caffe:Net.lock"),
    *("caffe:set_precision", "caffe:threads", "caffe:instruction_sets", "caffe:instruction_set"),
    *("caffe:set_instruction_set", "caffe:gpu_count", "caffe:gpu_name", "caffe:synchronize"),
)


@pytest.mark.parametrize("name", PARAMETERS)
def test_callable_keeps_its_parameters(name):
    function = pkgutil.resolve_name(name)
    # Some annotations name types that are imported only for type checking.
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    leading, _, keywords = (part.split() for part in PARAMETERS[name].partition("*"))
    assert list(signature.parameters)[: len(leading)] == leading
    assert set(keywords) <= signature.parameters.keys()


@pytest.mark.parametrize("name", OTHER_NAMES)
def test_name_exists(name):
    pkgutil.resolve_name(name)
