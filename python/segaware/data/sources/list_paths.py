"""Locating the files that a list file names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from segaware.data.sources.layout import require_directory
from segaware.utils.errors import FileError, UserError
from segaware.utils.paths import path_exists

_MAX_PROBED_IMAGES = 20
_ABSOLUTE_PATH = re.compile(r"(?:[A-Za-z]:)?/")  # Backslashes have been replaced by slashes.


@dataclass(frozen=True)
class PathResolver:
    root_directory: Path
    # The root directory's path on the machine that wrote the list, such as "/SegNet/CamVid/".
    foreign_prefix: str = ""

    def join_path(self, name: str) -> Path:
        """DeepLab's paths start with a slash although they are relative to the root."""
        return self.root_directory / name.removeprefix(self.foreign_prefix).lstrip("/")

    def resolve_path(self, name: str) -> Path:
        """Return the path below the root, unless only the absolute path `name` exists."""
        path = self.join_path(name)
        is_absolute = name.startswith("/") and not path.exists() and Path(name).exists()
        return Path(name) if is_absolute else path

    def finds_any_file(self, names: Sequence[str]) -> bool:
        return any(path_exists(self.resolve_path(name)) for name in names)


def find_path_resolver(
    list_path: Path, root_directory: Path | None, image_names: Sequence[str]
) -> PathResolver:
    """Return the resolver for `root_directory`, or for an inferred root if that is None."""
    if root_directory:
        require_directory(root_directory)
        resolver = PathResolver(root_directory)
        if any(path_exists(resolver.join_path(name)) for name in image_names):
            return resolver
        resolver = _find_foreign_prefix(root_directory, image_names) or resolver
        if resolver.finds_any_file(image_names):
            return resolver
    inferred = _infer_root(list_path, image_names[:_MAX_PROBED_IMAGES])
    hint = "Set `root_directory` to the directory that its paths are relative to."
    if root_directory:
        raise UserError(
            f"`root_directory` {root_directory}: contains none of the images that {list_path} "
            f"lists, such as {image_names[0]}. "
            + (f"They are in {inferred.root_directory}." if inferred else hint)
        )
    if inferred is None:
        raise FileError(
            list_path,
            f"cannot find {image_names[0]} from the list's directory or its ancestors. {hint}",
        )
    return inferred


def _infer_root(list_path: Path, image_names: Sequence[str]) -> PathResolver | None:
    """Try the list's directory, its ancestors, the working directory, then a foreign prefix."""
    ancestors = Path(os.path.abspath(list_path)).parents  # noqa: PTH100 (it must not follow links)
    for resolver in map(PathResolver, [*ancestors, Path.cwd()]):
        if resolver.finds_any_file(image_names):
            return resolver
    return _find_foreign_prefix(ancestors[0], image_names)


def _find_foreign_prefix(root_directory: Path, image_names: Sequence[str]) -> PathResolver | None:
    """Find the shortest prefix of an absolute path whose remainder is in `root_directory`.

    One prefix applies to every line, so an image is never replaced by a file that has the same
    name in another directory.
    """
    prefixes = [
        (name[: separator.end()], name)
        for name in filter(_ABSOLUTE_PATH.match, image_names[:_MAX_PROBED_IMAGES])
        for separator in re.finditer("/+", name)
    ]
    for prefix, name in sorted(prefixes, key=lambda item: len(item[0])):
        resolver = PathResolver(root_directory, prefix)
        if path_exists(resolver.join_path(name)):
            return resolver
    return None
