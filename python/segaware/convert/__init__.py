"""Converts the convolutions of any Caffe net into segmentation-aware ones."""

from segaware.convert.conversion import convert
from segaware.convert.netspec import Embedding
from segaware.convert.result import ConversionResult
from segaware.convert.settings import Settings

__all__ = ["ConversionResult", "Embedding", "Settings", "convert"]
