"""A pytest plugin that loads the host harness, whose path is in SEGAWARE_CUDA_HOST."""

import ctypes
import os

import caffe

# The harness finds libcaffe's functions through the binding, so it suits any build of Caffe.
ctypes.CDLL(caffe._caffe.__file__, ctypes.RTLD_GLOBAL)
ctypes.CDLL(os.environ["SEGAWARE_CUDA_HOST"])
