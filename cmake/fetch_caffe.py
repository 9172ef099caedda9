"""Find, download and verify the pinned upstream Caffe. Needs only the standard library."""

import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

VERSION = "1.0.0+git20180821.99bd997"
TARBALL = f"caffe_{VERSION}.orig.tar.gz"
SHA256 = "e0eb3f06794f7402c77b7dec8e8480273ee1a1bb192e9122b621a69d4147ad0c"
BUNDLED = Path(__file__).resolve().parents[1] / "third_party" / TARBALL
SUITES = {"debian": "bullseye main", "ubuntu": "focal universe"}


class SourceError(Exception):
    """Upstream's source is unavailable, or is not the pinned version."""


def find_source(override: str = "") -> Path:
    """Return a directory of upstream's source, or its verified tarball."""
    override = override or os.environ.get("CAFFE_SOURCE", "")
    if override and "://" not in override:
        path = Path(override).expanduser()
        try:
            path.stat()
        except OSError as error:
            raise SourceError(f"CAFFE_SOURCE is {override}: {error.strerror}") from error
        return path if path.is_dir() else _verify_tarball(path, override)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "segaware"
    if not override:
        for tarball in (BUNDLED, cache / TARBALL):
            if tarball.exists() and _compute_digest(tarball) == SHA256:
                return tarball
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        directory = Path(scratch)
        download = (
            _download_from_url(override, directory) if override else _download_from_apt(directory)
        )
        return _verify_tarball(download, override or TARBALL).replace(cache / TARBALL)


def _compute_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _verify_tarball(path: Path, name: str) -> Path:
    if _compute_digest(path) != SHA256:
        raise SourceError(
            f"{name} is not {TARBALL}: its SHA-256 should be {SHA256}. "
            "To build another copy of Caffe, unpack it and set CAFFE_SOURCE to the directory."
        )
    return path


def _download_from_url(url: str, directory: Path) -> Path:
    try:
        urllib.request.urlretrieve(url, directory / TARBALL)
    except OSError as error:
        raise SourceError(f"cannot download CAFFE_SOURCE {url}: {error}") from error
    return directory / TARBALL


def _create_fetch_error(cause: str) -> SourceError:
    return SourceError(
        f"cannot fetch Caffe: {cause}\nSet CAFFE_SOURCE to {TARBALL} (Debian's source package "
        "`caffe`), to a URL of it, or to a directory with BVLC Caffe at commit 99bd997."
    )


def _run_apt_get(directory: Path, *arguments: str) -> str:
    result = subprocess.run(["apt-get", *arguments], cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise _create_fetch_error(f"apt-get failed: {result.stderr.strip()}")
    return result.stdout


def _download_from_apt(directory: Path) -> Path:
    """Download from the mirror that the system's apt names, without touching apt's own state."""
    release = platform.freedesktop_os_release() if shutil.which("apt-get") else {}
    family = [release.get("ID", ""), *release.get("ID_LIKE", "").split()]
    suite = next((SUITES[name] for name in family if name in SUITES), None)
    if suite is None:
        raise _create_fetch_error("this system has no Debian or Ubuntu apt.")
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME")
    targets = _run_apt_get(
        directory, "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"
    )
    pairs = (line.partition(" ") for line in targets.splitlines())
    mirrors = dict.fromkeys(uri for name, _, uri in pairs if name in (codename, "stable"))

    for name in ("lists/partial", "parts", "cache"):
        (directory / name).mkdir(parents=True)
    options = [
        f"-oDir::Etc::SourceList={directory}/sources.list",
        f"-oDir::Etc::SourceParts={directory}/parts",
        f"-oDir::State::Lists={directory}/lists",
        f"-oDir::Cache={directory}/cache",
        "-oAcquire::Check-Valid-Until=false",
    ]
    failure = _create_fetch_error(f"apt names no mirror for {codename}.")
    for mirror in mirrors:
        # The suite's key may be missing here. The pinned SHA-256 verifies the file instead.
        (directory / "sources.list").write_text(f"deb-src [trusted=yes] {mirror} {suite}\n")
        try:
            _run_apt_get(directory, *options, "update")
            _run_apt_get(directory, *options, "source", "--download-only", "--tar-only", "caffe")
        except SourceError as error:
            failure = error
            continue
        if (directory / TARBALL).exists():
            return directory / TARBALL
        failure = _create_fetch_error(f"the mirror no longer has version {VERSION}.")
    raise failure
