"""Reading and writing Caffe's text format, and selecting the layers of a phase."""

from collections.abc import Callable, Iterator
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import Message

from caffe.proto import caffe_pb2
from segaware.graph.foreign_layers import describe_fork_hint, reject_unsupported_fork
from segaware.utils.error_reporting import report_file_errors
from segaware.utils.errors import UserError

MAX_PROTOTXT_BYTES = 16 * 2**20


def read_prototxt[M: Message](
    path: Path, message: M, preprocess_text: Callable[[str], str] = str
) -> M:
    """Parse the file at `path` into `message`, and return `message`."""
    try:
        with report_file_errors(path, "read it"):
            if path.stat().st_size > MAX_PROTOTXT_BYTES:
                limit = f"{MAX_PROTOTXT_BYTES // 2**20} MB"
                raise UserError(f"{path}: not a prototxt file; it is over {limit}")
            text = path.read_text(encoding="utf-8-sig")
        reject_unsupported_fork(path, text)
        return text_format.Parse(preprocess_text(text), message)
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except text_format.ParseError as error:
        hint = describe_fork_hint(text, message, str(error))
        raise UserError(f"{path}: not a valid {message.DESCRIPTOR.name}: {error}{hint}") from None


def serialize_prototxt(message: Message) -> str:
    return text_format.MessageToString(message, as_utf8=True)


def format_absolute_path(path: Path) -> str:
    """Return `path` as an absolute path that a prototxt string can hold."""
    text = str(path.resolve())
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{text!a}: Caffe needs a path that is valid UTF-8") from None
    return text


def filter_layers_by_phase(
    net: caffe_pb2.NetParameter, phase: int
) -> Iterator[caffe_pb2.LayerParameter]:
    """Yield the layers whose include and exclude rules match `phase` and `net.state`."""
    stages, level = set(net.state.stage), net.state.level

    def matches_state(rule: caffe_pb2.NetStateRule) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or level >= rule.min_level)
            and (not rule.HasField("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    for layer in net.layer:
        if any(map(matches_state, layer.include or layer.exclude)) == bool(layer.include):
            yield layer
