"""Mapping a function in worker processes."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support.data_files import touch_and_get_pid, write_text

import caffe
from segaware import UserError
from segaware.utils.worker_pool import map_in_workers


def test_map_in_workers_uses_subprocesses_with_bounded_prefetch(tmp_path):
    paths = [tmp_path / str(index) for index in range(1000)]
    results = map_in_workers(touch_and_get_pid, paths, worker_count=2)
    assert next(results) != os.getpid()
    time.sleep(0.2)
    assert len(list(tmp_path.iterdir())) <= 24
    results.close()


def test_map_in_workers_reports_killed_worker():
    with pytest.raises(UserError, match="worker process was killed"):
        list(map_in_workers(signal.raise_signal, [signal.SIGKILL] * 99, worker_count=2))


def test_workers_ignore_sigint():
    assert (
        list(map_in_workers(signal.raise_signal, [signal.SIGINT] * 99, worker_count=2))
        == [None] * 99
    )
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_map_in_workers_does_not_fork_or_rerun_unguarded_script(tmp_path):
    script = write_text(
        tmp_path / "script.py",
        "import os\n"
        "from segaware.utils.worker_pool import map_in_workers\n"
        "os.register_at_fork(before=lambda: print('forked'))\n"
        "print('started')\n"
        "print(sum(map_in_workers(abs, range(100), worker_count=2)))\n",
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("started\n4950\n", "")


@pytest.mark.parametrize(("thread_count", "is_parallel"), [(1, False), (2, True)])
def test_worker_count_defaults_to_caffe_thread_count(
    tmp_path, monkeypatch, thread_count, is_parallel
):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(caffe, "threads", lambda: thread_count)
    pids = set(map_in_workers(touch_and_get_pid, [tmp_path / str(index) for index in range(200)]))
    assert len(pids) <= thread_count
    assert (os.getpid() not in pids) == is_parallel
