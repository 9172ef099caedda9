"""Window labels and error handling for upstream's `caffe.draw` and `draw_net.py`."""

import functools
import importlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from google.protobuf.text_format import ParseError


class DrawError(RuntimeError):
    """Graphviz is missing, or has failed."""


def import_pydot() -> ModuleType:
    try:
        return importlib.import_module("pydot")
    except ImportError:
        message = "drawing a net needs pydot; install it with `pip install pydot`"
        raise ModuleNotFoundError(message, name="pydot") from None


def describe_window(layer: Any) -> list[str]:
    """Return the label lines for the window of `layer`, or none if it has no window."""
    is_pooling = layer.HasField("pooling_param")
    if not (is_pooling or layer.HasField("convolution_param")):
        return []
    param = layer.pooling_param if is_pooling else layer.convolution_param
    if is_pooling and param.global_pooling:
        return ["global"]
    fields = {descriptor.name: value for descriptor, value in param.ListFields()}

    def format_field(name: str, prefix: str, default: int) -> str:
        values = fields.get(name, default)
        values = [values] if isinstance(values, int) else list(values)
        if f"{prefix}_h" in fields or f"{prefix}_w" in fields:
            values = [fields.get(f"{prefix}_{axis}", default) for axis in "hw"]
        return "x".join(map(str, values if len(set(values)) > 1 else values[:1]))

    lines = [
        f"kernel size: {format_field('kernel_size', 'kernel', 1)}",
        f"stride: {format_field('stride', 'stride', 1)}",
        f"pad: {format_field('pad', 'pad', 0)}",
    ]
    if (dilation := format_field("dilation", "dilation", 1)) != "1":
        lines.append(f"dilation: {dilation}")
    return lines


def render_graph(graph: Any, image_format: str) -> bytes:
    """Return a pydot graph in a format of Graphviz, or its source for the format "raw"."""
    source: bytes = graph.to_string().encode()
    if image_format == "raw":
        return source
    if (program := shutil.which("dot")) is None:
        raise DrawError(
            "drawing a net needs Graphviz's program dot, which is not on PATH; install it with "
            "`apt-get install graphviz`"
        )
    # pydot's own runner prints a failure to stdout, and then fails an assertion.
    result = subprocess.run([program, f"-T{image_format}"], input=source, capture_output=True)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip()
        raise DrawError(f"Graphviz cannot draw the net as {image_format!r}: {cause}")
    return result.stdout


def exit_on_error(main: Callable[[], None]) -> Callable[[], None]:
    """Make the `main` of draw_net.py report a user's error without a traceback."""

    @functools.wraps(main)
    def run_main() -> None:
        try:
            main()
        except (DrawError, ModuleNotFoundError, OSError, ParseError, ValueError) as error:
            sys.exit(f"draw_net.py: error: {error}")

    return run_main
