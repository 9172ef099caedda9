"""Control of Caffe's own log, which does not go through `logging`."""

import caffe


def disable_caffe_logging() -> None:
    """Suppress Caffe's INFO and WARNING lines. A failed check still raises, with its message."""
    caffe.init_log(2, True)
