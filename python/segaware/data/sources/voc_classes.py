"""PASCAL VOC's classes, which SBD, COCO's subset and DeepLab's lists share."""

from segaware.data.label_mapping import LabelMapping
from segaware.data.label_set import LabelSet

_NAMES = """
    background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
    motorbike person pottedplant sheep sofa train tvmonitor
"""
VOC = LabelSet.from_names(_NAMES.split())
VOC_MAPPING = LabelMapping.create_from_label_set(VOC, "PASCAL VOC")
