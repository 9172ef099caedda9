"""Records a blob of a solver's net on each pass, for any split of the batch."""

import numpy as np

import caffe


def create_solver(directory, layers, iter_size=1, seed=5):
    path = directory / "solver.prototxt"
    path.write_text(
        f'net_param {{ {layers} }} base_lr: 0 lr_policy: "fixed" iter_size: {iter_size} '
        f'random_seed: {seed} snapshot_prefix: "{directory / "snapshot"}" solver_mode: CPU'
    )
    return caffe.get_solver(str(path))


def record_blob(solver, blob, iteration_count):
    """Return `blob` after each forward pass: passes x batch x ..."""
    passes, last_layer = [], len(solver.net.layers) - 1

    def record_after_layer(index):
        if index == last_layer:
            passes.append(solver.net.blobs[blob].data.copy())

    solver.net.after_forward(record_after_layer)
    solver.step(iteration_count)
    return np.stack(passes)


def collect_samples(directory, layers, blob, iteration_count, iter_size=1, ranks=1, seed=5):
    """Return the samples of `blob` on all ranks, in the order of their sample numbers."""
    rank_samples = []
    try:
        caffe.set_multiprocess(ranks > 1)
        caffe.set_solver_count(ranks)
        for rank in range(ranks):
            caffe.set_solver_rank(rank)
            rank_samples.append(
                record_blob(
                    create_solver(directory, layers, iter_size, seed), blob, iteration_count
                )
            )
    finally:
        caffe.set_solver_rank(0)
        caffe.set_solver_count(1)
        caffe.set_multiprocess(False)
    passes = np.stack(rank_samples, axis=1)
    return passes.reshape(-1, *passes.shape[3:])


def collect_samples_after_restore(directory, layers, blob, snapshot_iteration, iteration_count):
    """Return the samples of a new solver that resumes from `snapshot_iteration`."""
    solver = create_solver(directory, layers)
    solver.step(snapshot_iteration)
    solver.snapshot()
    del solver
    solver = create_solver(directory, layers)
    solver.restore(str(directory / f"snapshot_iter_{snapshot_iteration}.solverstate"))
    return np.concatenate(record_blob(solver, blob, iteration_count))
