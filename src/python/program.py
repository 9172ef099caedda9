"""Upstream's `caffe` program, run inside Python so that nets may have Python layers."""

import os
import signal
import sys

from caffe import _caffe


def main() -> int:
    # Python's own handler would defer SIGINT until the program returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status: int = _caffe.run_program([os.fsencode(argument) for argument in sys.argv])
    return status
