"""The files that a solver names: its train net and its initial weights."""

import copy
from pathlib import Path

from caffe.proto import caffe_pb2
from segaware.graph.prototxt import read_prototxt
from segaware.utils.errors import UserError
from segaware.utils.paths import path_exists


def read_train_net(solver: caffe_pb2.SolverParameter, solver_path: Path) -> caffe_pb2.NetParameter:
    """Return a copy of the net that `solver` contains or names, with `train_state` merged in."""
    inline_fields = [name for name in ("net_param", "train_net_param") if solver.HasField(name)]
    if inline_fields:
        net = copy.deepcopy(getattr(solver, inline_fields[0]))
    elif name := solver.net or solver.train_net:
        net = read_prototxt(resolve_solver_path(name, solver_path), caffe_pb2.NetParameter())
    else:
        raise UserError(f'{solver_path}: the solver names no net; add net: "train.prototxt"')
    net.state.MergeFrom(solver.train_state)
    if not net.state.ListFields():
        net.ClearField("state")
    return net


def list_solver_weights(solver: caffe_pb2.SolverParameter) -> list[str]:
    """Return the file names in `solver.weights`, whose entries are comma-separated lists."""
    return [name.strip() for entry in solver.weights for name in entry.split(",")]


def resolve_solver_path(name: str, solver_path: Path) -> Path:
    """Resolve `name` against the solver's directory, or else the working directory like Caffe."""
    for path in (solver_path.parent / name, Path(name)):
        if path_exists(path):
            return path
    raise UserError(f"{solver_path}: it names {name}, which does not exist")
