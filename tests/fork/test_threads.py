"""Calls on one net from several threads. A crash or a deadlock must not end the test session."""

import subprocess
import sys

import pytest

PREAMBLE = """
import pathlib, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import caffe

caffe.init_log(2, True)
NET = '''
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 8, 64, 64] } } }
layer { name: "c" type: "Convolution" bottom: "x" top: "y"
  convolution_param { num_output: 32 kernel_size: 3 weight_filler { type: "xavier" } } }
'''
pool = ThreadPoolExecutor(4)

def load_net(text=NET):
    pathlib.Path("net.prototxt").write_text(text)
    return caffe.Net("net.prototxt", caffe.TEST)

def load_solver():
    text = f'net_param {{ {NET} }} base_lr: 0.1 lr_policy: "fixed" max_iter: 100000'
    pathlib.Path("solver.prototxt").write_text(text)
    return caffe.get_solver("solver.prototxt")
"""

PROGRAMS = {
    "reshapes during passes": """
net = load_net()
def run(index):
    net.blobs["x"].reshape(1, 8, 10 + index, 200 - index)
    (net.forward, net.forward_only, net.reshape)[index % 3]()
list(pool.map(run, range(150)))
""",
    "each thread gets its own outputs": """
net = load_net()
inputs = [np.full((1, 8, 64, 64), value, np.float32) for value in range(40)]
expected = [net.forward(x=x)["y"].copy() for x in inputs]
assert np.shares_memory(net.forward()["y"], net.blobs["y"].data)
for method in (net.forward, net.forward_all):
    assert np.array_equal(list(pool.map(lambda x: method(x=x)["y"], inputs)), expected)
def run(x):
    with net.lock:
        net.blobs["x"].data[...] = x
        net.forward_only()
        return net.blobs["y"].data.copy()
assert np.array_equal(list(pool.map(run, inputs)), expected)
""",
    "a solver shares its net's lock": """
solver = load_solver()
def run(index):
    solver.net.blobs["x"].reshape(1, 8, 10 + index, 200 - index)
    solver.step(2) if index % 2 else solver.net.forward()
list(pool.map(run, range(100)))
assert solver.iter == 100
""",
    "a callback calls the net, and waits for a thread that reads a blob": """
solver, shapes = load_solver(), []
def read_shape():
    solver.net.forward()
    shapes.append(pool.submit(lambda: solver.net.blobs["y"].data.shape).result())
solver.add_callback(read_shape, read_shape)
solver.step(2)
assert shapes == [(1, 32, 62, 62)] * 4
""",
    "a Python layer fills its top in other threads": """
class Fill(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(4)
    def forward(self, bottom, top):
        list(pool.map(lambda i: top[0].data.put(i, i), range(4)))
net = load_net(NET + '''layer { name: "p" type: "Python" bottom: "y" top: "z"
  python_param { module: "__main__" layer: "Fill" } }''')
assert net.forward()["z"].tolist() == [0, 1, 2, 3]
""",
    "an error releases the locks": """
net = load_net()
net.blobs["x"].reshape(1, 7, 9, 9)
assert isinstance(pool.submit(net.forward).exception(), caffe.CaffeError)
net.blobs["x"].reshape(1, 8, 9, 9)
assert net.forward()["y"].shape == (1, 32, 7, 7)
""",
    "two nets run at the same time": """
nets, barrier = [load_net(), load_net()], threading.Barrier(2, timeout=60)
for net in nets:
    net.before_forward(lambda layer: barrier.wait())
list(pool.map(caffe.Net.forward, nets))
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_threads_neither_crash_nor_deadlock(tmp_path, name):
    command = [sys.executable, "-c", PREAMBLE + PROGRAMS[name]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
