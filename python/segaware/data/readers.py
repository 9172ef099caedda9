"""The function that indexes each type of data set, by its name on the command line."""

from collections.abc import Callable

from segaware.data.build import DatasetIndex
from segaware.data.sources.camvid import index_camvid_dataset
from segaware.data.sources.cityscapes import index_cityscapes_dataset
from segaware.data.sources.coco import index_coco_dataset
from segaware.data.sources.directory import index_directory_dataset
from segaware.data.sources.list_file import index_list_dataset
from segaware.data.sources.sbd import index_sbd_dataset
from segaware.data.sources.stanford import index_stanford_dataset
from segaware.data.sources.voc import index_voc_dataset

READERS: dict[str, Callable[..., DatasetIndex]] = {
    "voc": index_voc_dataset,
    "sbd": index_sbd_dataset,
    "coco": index_coco_dataset,
    "stanford": index_stanford_dataset,
    "camvid": index_camvid_dataset,
    "cityscapes": index_cityscapes_dataset,
    "folder": index_directory_dataset,
    "list": index_list_dataset,
}
