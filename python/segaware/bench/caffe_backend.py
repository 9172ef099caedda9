"""The Caffe backend of a measurement: the net in pycaffe, as users run it."""

from itertools import zip_longest

import numpy as np

import caffe
from caffe.proto import caffe_pb2
from segaware.bench.job import (
    LEARNING_RATE,
    Array,
    Job,
    format_blob_name,
    format_gradient_name,
    time_fastest_call,
)
from segaware.bench.system_info import read_peak_bytes
from segaware.graph.prototxt import read_prototxt
from segaware.graph.traits import get_traits
from segaware.nets.device import use_device
from segaware.utils.errors import UserError

_LABEL_COUNT, _LABEL_BLOCK_SIZE = 8, 8


class CaffeBackend:
    def prepare_job(self, job: Job) -> None:
        """Build the net on seeded arguments, and run it once."""
        device = job.device
        use_device(device.gpu_index, device.gpu_index is None, device.precision)
        if device.instruction_set:
            caffe.set_instruction_set(device.instruction_set)
        caffe.set_random_seed(0)
        self._job, self._net_param = job, read_prototxt(job.prototxt, caffe_pb2.NetParameter())
        if job.has_update:
            self._solver = caffe.get_solver(
                caffe_pb2.SolverParameter(
                    net_param=self._net_param, type="Adam", base_lr=LEARNING_RATE, lr_policy="fixed"
                )
            )
            self._net = self._solver.net
        else:
            self._net = caffe.Net(self._net_param, caffe.TRAIN if job.backward else caffe.TEST)
        self._net.share_diffs()  # As `segaware train` does.
        random = np.random.default_rng(0)
        self._fill_inputs(random)
        self._fill_normalization(random)
        self._run_net()

    def get_peak_bytes(self) -> int:
        return read_peak_bytes()

    def count_unrolled_bytes(self) -> int:
        """Return the size of im2col buffers for the bottoms of all masked layers and distances."""
        byte_count = 0
        for layer in self._net_param.layer:
            if get_traits(layer.type).is_seg_aware or layer.type == "Im2Dist":
                entry_count = sum(self._net.blobs[name].count for name in layer.bottom)
                byte_count += 4 * entry_count * layer.convolution_param.kernel_size[0] ** 2
        return byte_count

    def save_arrays(self) -> None:
        net, results = self._net, self._collect_results()
        for name, array in results.items():
            if not np.isfinite(array).all():
                raise UserError(f"{name} is not finite")
        arguments = {name: net.blobs[name].data for name in net.inputs}
        arguments |= {name: blob.data for name, blob in self._collect_parameters().items()}
        if self._job.backward:
            arguments |= {format_gradient_name(name): net.blobs[name].diff for name in net.outputs}
        self._job.save_arrays("arguments", arguments)
        self._job.save_arrays("results", results)

    def find_mismatch(self, job: Job) -> str | None:
        return job.find_mismatch(self._collect_results())

    def time_pass(self) -> float:
        return time_fastest_call(self.run_pass)

    def run_pass(self) -> None:
        if self._job.has_update:
            self._solver.step(1)
            caffe.synchronize()
        else:
            self._run_net()

    def _run_net(self) -> None:
        # pycaffe's forward() and backward() would copy their results from the GPU.
        net, last_index = self._net, len(self._net.layers) - 1
        if self._job.backward:
            net.clear_param_diffs()
            net._forward(0, last_index)
            net._backward(last_index, 0)
        else:
            net.forward_only()
        caffe.synchronize()

    def _fill_inputs(self, random: np.random.Generator) -> None:
        """Fill in place, so that no copy counts towards the peak memory."""
        for name in self._net.inputs:
            array = self._net.blobs[name].data
            if name == "label":
                rows, columns = np.indices(array.shape[2:], sparse=True)
                blocks = random.integers(_LABEL_COUNT, size=array.shape, dtype=np.uint8)
                array[...] = blocks[:, :, rows // _LABEL_BLOCK_SIZE, columns // _LABEL_BLOCK_SIZE]
            else:
                random.standard_normal(dtype=np.float32, out=array)
            if name == "embedding":
                array /= array.shape[1]  # L1 distances near 1, as a trained embedding's are.
        for name in self._net.outputs:
            if self._job.backward and not self._net.blob_loss_weights[name]:
                random.standard_normal(dtype=np.float32, out=self._net.blobs[name].diff)

    def _fill_normalization(self, random: np.random.Generator) -> None:
        """Give BatchNorm and Scale values like a trained net's, in place of their initial zeros."""
        ranges = {"BatchNorm": [(-0.1, 0.1), (0.8, 1.2), (1, 1)], "Scale": [(0.5, 1), (-0.1, 0.1)]}
        layers = list(self._net.layers)
        for layer, next_layer in zip_longest(layers, layers[1:]):
            for blob, (low, high) in zip(layer.blobs, ranges.get(layer.type, ()), strict=False):
                blob.data[...] = random.uniform(low, high, blob.data.shape)
                # A residual branch ends in small gains. Large ones would amplify rounding errors.
                if layer.type == "Scale" and next_layer and next_layer.type == "Eltwise":
                    blob.data[...] *= 0.2

    def _collect_parameters(self, learnable_only: bool = False) -> dict[str, caffe._caffe.Blob]:
        return {
            format_blob_name(name, index): blob
            for name, layer in self._net.layer_dict.items()
            if not (learnable_only and get_traits(layer.type).has_running_statistics)
            for index, blob in enumerate(layer.blobs)
        }

    def _collect_results(self) -> dict[str, Array]:
        net = self._net
        results = {name: net.blobs[name].data for name in net.outputs}
        if self._job.backward:
            blobs = self._collect_parameters(learnable_only=True)
            if "embedding" in net.inputs:  # A single layer. A whole net needs no image gradient.
                blobs |= {name: net.blobs[name] for name in net.inputs if name != "label"}
            results |= {format_gradient_name(name): blob.diff for name, blob in blobs.items()}
        return results
